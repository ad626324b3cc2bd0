"""The `contrast` method, which attributes an output to a sample's differences from similar normal samples."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

lazy import torch
lazy from torch import Tensor, nn

from gtx_eval.dependencies import require_torch
from gtx_eval.explain.contrast_config import ContrastConfig, get_contrast_config
lazy from gtx_eval.explain.budget import AttributionBudget
lazy from gtx_eval.explain.contrast_evidence import TargetModel, compute_contrast
lazy from gtx_eval.explain.inference import use_eval_mode
lazy from gtx_eval.explain.problem import Problem, TrainingData
lazy from hub_datasets.errors import InvalidInputError


class Contrast:
    """Attributes a model's output to the differences between a sample and the most similar normal samples.

    Each keyword-only argument defaults to the modality's setting, which was selected on validation data.

    Args:
        forward_func: Maps a batch of inputs to (batch, outputs) or (batch,).
        modality: "series" (batch, time, sensors), "image" (batch, channels, height, width), "text" (batch, tokens,
            width: embeddings) or "graph" (batch, nodes, features).
        train: Training inputs and their labels, for series and images. The normal samples are those of another class
            than the target, or of class 0 for a model with one output.
        layout: The names of one sample's axes.
        neighbours: The axes of a batch along which sensitivities and attributions are smoothed.
        references: The number of nearest normal samples that make the reference. 0 uses `baselines`.
        layer: For images, the submodule in whose (batch, channels, height, width) output patches are compared. By
            default it is found from a module's structure. A plain function without one is compared in pixels.
        standardise: Whether to measure each sensor in its standard deviations over the normal samples.
        least_deviation: The lower bound of that standard deviation.
        power: The exponent of the model's sensitivity. 0 ignores the model.
        reach: The width of the Gaussian that smooths the sensitivity. Infinity averages over `neighbours`.
        smoothing: The width of the Gaussian that smooths the result.
        time_weight_sigma: For series, the width of the Gaussian that smooths the time steps' weights. A step's weight
            is the mean evidence of its sensors. 0 weights all steps equally.
        side: The side length that `reach` and `smoothing` apply to. They are scaled to the input's, unless this is 0.
        relative: Whether to scale each attribution to a maximum of 1.
        signed: Whether to return the positive part of integrated gradients, averaged over channels, instead.

    Raises:
        InvalidInputError: If `modality` is unknown, or `train` is required and missing.

    Example:
        >>> model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(50 * 8, 2))
        >>> train = torch.randn(200, 50, 8), torch.randint(2, (200,))
        >>> Contrast(model, "series", train).attribute(torch.randn(4, 50, 8), target=1).shape
        torch.Size([4, 50, 8])
    """

    def __init__(
        self,
        forward_func: Callable[..., Tensor],
        modality: Literal["series", "image", "text", "graph"],
        train: TrainingData | None = None,
        *,
        layout: tuple[str, ...] | None = None,
        neighbours: tuple[int, ...] | None = None,
        references: int | None = None,
        layer: nn.Module | None = None,
        standardise: bool | None = None,
        least_deviation: float | None = None,
        power: float | None = None,
        reach: float | None = None,
        smoothing: float | None = None,
        time_weight_sigma: float | None = None,
        side: int | None = None,
        relative: bool | None = None,
        signed: bool | None = None,
    ) -> None:
        require_torch("Contrast")
        defaults = get_contrast_config(modality)
        self.forward_func = forward_func
        self.train = train
        self.layer = layer
        self.config = replace(
            defaults,
            axis_names=defaults.axis_names if layout is None else layout,
            smoothing_axes=defaults.smoothing_axes if neighbours is None else neighbours,
            neighbor_count=defaults.neighbor_count if references is None else references,
            standardize=defaults.standardize if standardise is None else standardise,
            min_std=defaults.min_std if least_deviation is None else least_deviation,
            sensitivity_exponent=defaults.sensitivity_exponent if power is None else power,
            sensitivity_sigma=defaults.sensitivity_sigma if reach is None else reach,
            attribution_sigma=defaults.attribution_sigma if smoothing is None else smoothing,
            time_weight_sigma=defaults.time_weight_sigma if time_weight_sigma is None else time_weight_sigma,
            sigma_side_length=defaults.sigma_side_length if side is None else side,
            normalize=defaults.normalize if relative is None else relative,
            use_signed_gradient=defaults.use_signed_gradient if signed is None else signed,
        )
        if train is None and self.config.requires_training_data:
            raise InvalidInputError(
                f"Contrast compares {modality} data with normal samples: pass train=(inputs, labels)."
            )

    def attribute(
        self,
        inputs: Tensor,
        target: int | Tensor | None = None,
        baselines: Tensor | float = 0.0,
        additional_forward_args: tuple[object, ...] = (),
        n_steps: int = 10,
        internal_batch_size: int = 16,
    ) -> Tensor:
        """Compute the attributions of a batch.

        Args:
            inputs: A batch in the modality's layout.
            target: The index of the output to explain, for all samples or per sample. Optional for a single output.
            baselines: The baseline for text and graphs, such as the embeddings with the context masked.
            additional_forward_args: Further arguments of the model. A tensor must have one row per sample.
            n_steps: The number of gradient evaluations on the path from the baseline to each sample.
            internal_batch_size: The number of inputs in one forward pass.

        Returns:
            Non-negative attributions with the shape of `inputs`.

        Raises:
            InvalidInputError: If `inputs` has another layout, `target` is required and missing, or `train` has no
                normal sample of the inputs' shape.
        """
        if inputs.dim() != 1 + len(self.config.axis_names):
            raise InvalidInputError(
                f"`inputs` must have shape (batch, {', '.join(self.config.axis_names)}), got {tuple(inputs.shape)}."
            )
        targets = torch.as_tensor(0 if target is None else target, device=inputs.device).expand(len(inputs))
        model = TargetModel(
            network=self.forward_func,
            targets=targets,
            forward_args=additional_forward_args,
            batch_size=internal_batch_size,
        )
        with use_eval_mode(self.forward_func):
            with torch.no_grad():
                output_count = self.forward_func(inputs[:1], *model.select_arguments(targets.new_zeros(1))).numel()
            if target is None and output_count != 1:
                raise InvalidInputError(f"`target` is required, because the model has {output_count} outputs.")
            return compute_contrast(
                model,
                inputs.detach(),
                config=self.config,
                train=self.train if self.config.requires_training_data else None,
                # A single output is the score of class 1.
                labels=torch.ones_like(targets) if output_count == 1 else targets,
                baselines=baselines,
                step_count=n_steps,
                layer=self.layer,
            )


def explain_with_contrast(problem: Problem, budget: AttributionBudget, config: ContrastConfig | None = None) -> Tensor:
    """Apply `contrast` with half of `budget.steps`, by default with the config of the problem's modality."""
    config = config or get_contrast_config(problem.modality)
    model = TargetModel(
        network=problem.model, targets=problem.target, forward_args=problem.forward_args, batch_size=problem.batch_size
    )
    return compute_contrast(
        model,
        problem.inputs.detach(),
        config=config,
        train=problem.train() if config.requires_training_data else None,
        labels=problem.target,
        baselines=problem.baselines,
        step_count=budget.steps // 2,
    )
