"""The settings that determine the numbers of a run. docs/benchmark.md and docs/shift.md describe each option."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

type Preset = Literal["quick", "paper"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings that `gtx run` and `gtx shift` share.

    Attributes:
        preset: The preset that supplied the defaults.
        seed: The seed of training, sampling, methods and intervals.
        sample_count: Samples to explain (`samples`).
        evaluation_sample_count: Samples for the model's own performance (`judged`).
        steps: Gradients along a path.
        max_steps: The limit up to which integrated gradients adds steps.
        perturbations: The limit on model calls per feature group, for LIME and SHAP.
        train_steps: Training steps, or None for the model's own schedule.
        window: Rows in a series window.
        image_size: Side length of a model's input image.
        use_model_image_size: Whether a Hub model's own size takes precedence over `image_size`.
        repeat_count: Training seeds, counting up from `seed` (`repeats`).
    """

    preset: Preset
    seed: int
    sample_count: int
    evaluation_sample_count: int
    steps: int
    max_steps: int
    perturbations: int
    train_steps: int | None
    window: int
    image_size: int
    use_model_image_size: bool
    repeat_count: int = 1

    @property
    def seeds(self) -> range:
        """The training seeds."""
        return range(self.seed, self.seed + self.repeat_count)


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """The settings of `gtx run`.

    Attributes:
        draw_count: Repetitions of the sampling (`draws`).
        negative_fraction: The fraction of negatives in a draw, or None for the split's own (`negatives`).
        split: The split that is explained.
        fold_count: Cross-validation folds, or None for the stored splits (`folds`).
        fine_tune: Whether a model that already has its task's head is trained.
        normalize: "max" scales each map to a peak of 1 before scoring.
        splits: "source" selects the publisher's splits instead of the stored ones.
        linear_probe: Whether a linear head is fitted on a frozen backbone.
        prompt: The template of a generative model's input, or None for the default template.
        metrics: The scorer's metrics that are computed in addition to its defaults.
        level: The scorer's `level`.
        sign: The scorer's `sign`.
        select: Whether, of several variants of a method, only the best on validation is reported.
        faithfulness_sample_count: Samples for the faithfulness metrics, or None for the preset's fraction of the
            samples (`faithfulness_samples`).
    """

    draw_count: int
    negative_fraction: float | None
    split: Literal["test", "validation"]
    fold_count: int | None
    fine_tune: bool
    normalize: Literal["max"] | None
    # A stored run may lack these, and then had their defaults.
    splits: Literal["stored", "source"] = "stored"
    linear_probe: bool = False
    prompt: str | None = None
    metrics: tuple[str, ...] = ()
    level: Literal["feature", "sensor", "event", "word"] = "feature"
    sign: Literal["abs", "positive", "raw"] = "abs"
    select: bool = False
    faithfulness_sample_count: int | None = None


@dataclass(frozen=True, kw_only=True)
class ShiftSettings(Settings):
    """The settings of `gtx shift`.

    Attributes:
        model: The model's name.
        validation_count: Validations during one training.
        insertion_sample_count: Samples for iAUC (`inserted`).
        pair_count: Pairs for DEC (`pairs`).
        hyperparameters: The values that the user fixed.
        search_trial_count: Hyperparameter settings per algorithm, held-out domain and seed (`search`).
    """

    train_steps: int
    model: str
    validation_count: int
    insertion_sample_count: int
    pair_count: int
    hyperparameters: Mapping[str, float]
    search_trial_count: int


# The name of a field in run.json, in the Python API and on the command line, where it differs from the field's own.
OPTION_NAMES = {
    "sample_count": "samples",
    "evaluation_sample_count": "judged",
    "draw_count": "draws",
    "negative_fraction": "negatives",
    "fold_count": "folds",
    "faithfulness_sample_count": "faithfulness_samples",
    "validation_count": "checks",
    "insertion_sample_count": "inserted",
    "pair_count": "pairs",
    "repeat_count": "repeats",
    "search_trial_count": "search",
}


def to_options(settings: Settings) -> dict[str, object]:
    """Return the settings by the names that users see."""
    return {OPTION_NAMES.get(name, name): value for name, value in vars(settings).items()}


def from_options[SettingsType: Settings](
    settings_type: type[SettingsType], options: Mapping[str, object]
) -> SettingsType:
    """Create settings from values under the names that users see."""
    field_names = {option_name: field_name for field_name, option_name in OPTION_NAMES.items()}
    values = {name: tuple(value) if isinstance(value, list) else value for name, value in options.items()}
    return settings_type(**{field_names.get(name, name): value for name, value in values.items()})  # type: ignore[arg-type]
