"""The settings of `contrast` for each modality."""

from dataclasses import dataclass

lazy from hub_datasets.errors import InvalidInputError


@dataclass(frozen=True, kw_only=True)
class ContrastConfig:
    """The settings of `contrast` for one modality, selected on validation data.

    Attributes:
        axis_names: The axes of one sample.
        smoothing_axes: The axes of a batch along which sensitivities and attributions are smoothed.
        neighbor_count: The number of nearest normal samples that make the reference. With 0, it is the baseline.
        use_middle_layer: Whether images are compared patch by patch, in a layer of the model. Otherwise the reference
            is the median of the neighbours.
        standardize: Whether each sensor is measured in its standard deviations over the normal samples.
        min_std: The lower bound of that standard deviation, for sensors with a range of about 1.
        sensitivity_exponent: The weight of the model's sensitivity relative to the distance from the reference.
        is_directional: Whether only gradients along which a difference raises the output count as sensitivity.
        sensitivity_sigma: The width of the Gaussian that smooths the sensitivity. Infinity averages over the axes.
        attribution_sigma: The width of the Gaussian that smooths the result.
        time_weight_sigma: If nonzero, each time step is weighted by the mean evidence of all its sensors, smoothed by a
            Gaussian of this width.
        sigma_side_length: If nonzero, these widths apply to this side length, and are scaled to the input's.
        normalize: Whether each attribution is scaled to a maximum of 1.
        use_signed_gradient: Whether the result is the positive part of integrated gradients, averaged over channels.
    """

    axis_names: tuple[str, ...]
    smoothing_axes: tuple[int, ...] = ()
    neighbor_count: int = 0
    use_middle_layer: bool = False
    standardize: bool = False
    min_std: float = 0.01
    sensitivity_exponent: float = 0.5
    is_directional: bool = False
    sensitivity_sigma: float = 0.0
    attribution_sigma: float = 0.0
    time_weight_sigma: float = 0.0
    sigma_side_length: int = 0
    normalize: bool = False
    use_signed_gradient: bool = False

    @property
    def requires_training_data(self) -> bool:
        return bool(self.neighbor_count) or self.standardize


CONTRAST_CONFIGS = {
    "series": ContrastConfig(
        axis_names=("time", "sensors"),
        smoothing_axes=(1,),
        neighbor_count=32,
        standardize=True,
        sensitivity_exponent=1,
        attribution_sigma=6,
        time_weight_sigma=2,
    ),
    "image": ContrastConfig(
        axis_names=("channels", "height", "width"),
        smoothing_axes=(2, 3),
        neighbor_count=32,
        use_middle_layer=True,
        is_directional=True,
        attribution_sigma=6,
        sigma_side_length=256,
    ),
    "text": ContrastConfig(axis_names=("tokens", "width"), smoothing_axes=(1,), attribution_sigma=0.85, normalize=True),
    "graph": ContrastConfig(axis_names=("nodes", "features"), use_signed_gradient=True),
}


def get_contrast_config(modality: str) -> ContrastConfig:
    """Return the settings of `modality`."""
    if modality not in CONTRAST_CONFIGS:
        raise InvalidInputError(f"`modality` must be one of {', '.join(CONTRAST_CONFIGS)}, got {modality!r}.")
    return CONTRAST_CONFIGS[modality]
