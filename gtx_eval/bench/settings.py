"""The presets, and the validation of the settings of both commands."""

import math
from collections.abc import Iterable, Mapping
from typing import get_args

from gtx_eval.bench.training.search import SHARED_HYPERPARAMETERS, validate_hyperparameters
from gtx_eval.explain import AttributionBudget
from gtx_eval.results.settings import Preset, RunSettings, Settings, ShiftSettings, from_options, to_options
from gtx_eval.scoring.metrics import METRICS
from gtx_eval.scoring.options import Level, Sign
from gtx_eval.tasks import BenchmarkSupport, ModelSpec, ShiftSupport
from hub_datasets import Config
from hub_datasets.errors import InvalidInputError, suggest_name

type Options = Mapping[str, object]

_ALL_SAMPLES = 10**9
_SHARED_PRESETS: dict[Preset, Options] = {"quick": {"perturbations": 512}, "paper": {"perturbations": 1024}}
_RUN_DEFAULTS: Options = {
    "split": "test",
    "folds": None,
    "train_steps": None,
    "fine_tune": False,
    "window": 100,
    "image_size": 256,
    "normalize": None,
}
_RUN_PRESETS: dict[Preset, Options] = {
    "quick": {"negatives": 0.0, "draws": 1, "steps": 20, "max_steps": 20, "judged": 200},
    "paper": {"negatives": None, "samples": 100, "draws": 20, "steps": 32, "max_steps": 1024, "judged": 2000},
}
_SHIFT_DEFAULTS: Options = {"repeats": 1, "search": 1, "steps": 20, "window": 100, "image_size": 224}
_SHIFT_PRESETS: dict[Preset, Options] = {
    "quick": {"checks": 4, "judged": 400, "samples": 64, "inserted": 12, "pairs": 96},
    "paper": {
        "train_steps": 5000,
        "checks": 25,
        "judged": _ALL_SAMPLES,
        "samples": 1000,
        "inserted": _ALL_SAMPLES,
        "pairs": 5000,
    },
}
_MODALITY_BY_LEVEL = {"sensor": "series", "event": "series", "word": "text"}
_MIN_VALUES = {
    "seed": 0,
    "samples": 1,
    "draws": 1,
    "steps": 2,
    "max_steps": 2,
    "perturbations": 1,
    "judged": 2,
    "faithfulness_samples": 0,
    "folds": 2,
    "train_steps": 1,
    "window": 1,
    "image_size": 32,
    "repeats": 1,
    "search": 1,
    "inserted": 1,
    "pairs": 1,
}


def make_run_settings(
    support: BenchmarkSupport, preset: Preset, options: Options, model_specs: Iterable[ModelSpec] = ()
) -> RunSettings:
    """Combine the preset with the `options` that are not None, which use the keywords of `gtx_eval.run`.

    Each size of the preset is the lowest that the modality or any of `model_specs` sets.
    """
    _validate_choice("preset", preset, get_args(Preset.__value__))
    defaults: dict[str, object] = {**_RUN_DEFAULTS, **_RUN_PRESETS[preset], **support.presets.get(preset, {})}
    for model_spec in model_specs:
        for name, limit in model_spec.presets.get(preset, {}).items():
            size = defaults.get(name)
            defaults[name] = min(size, limit) if isinstance(size, int | float) else limit
    metrics = _select_extra_metrics(options.get("metrics"))
    if "aupimo" in metrics and not defaults["negatives"]:
        defaults["negatives"] = None  # its false positive rate is that of the normal samples
    settings = from_options(RunSettings, _merge_options(preset, defaults, {**options, "metrics": metrics}))
    _validate_minimums(settings)
    _validate_choice("split", settings.split, ("test", "validation"))
    _validate_choice("normalize", settings.normalize, (None, "max"))
    _validate_choice("splits", settings.splits, ("stored", "source"))
    _validate_choice("level", settings.level, get_args(Level))
    _validate_choice("sign", settings.sign, get_args(Sign))
    if settings.fine_tune and settings.linear_probe:
        raise InvalidInputError("linear_probe freezes the backbone and fine_tune trains it: pass only one")
    if settings.fold_count and settings.splits == "source":
        raise InvalidInputError("folds define their own splits, so splits must be 'stored', got 'source'")
    if settings.select and settings.split != "test":
        raise InvalidInputError(f"select chooses on validation, so split must be 'test', got {settings.split!r}")
    if settings.select and settings.fold_count:
        raise InvalidInputError("select cannot be combined with folds: one fold's validation groups are another's test")
    if settings.negative_fraction is not None and not 0 <= settings.negative_fraction < 1:
        raise InvalidInputError(f"negatives must be in [0, 1), got {settings.negative_fraction}")
    if settings.fold_count and settings.split != "test":
        raise InvalidInputError(f"folds test every group, so split must be 'test', got {settings.split!r}")
    return settings


def validate_level(level: str, config: Config) -> None:
    """Check that the config's samples have the unit that `level` scores."""
    expected_modality = _MODALITY_BY_LEVEL.get(level, config.modality)
    if config.modality != expected_modality:
        raise InvalidInputError(f"level {level!r} needs {expected_modality} data, got {config.modality} data")


def make_shift_settings(support: ShiftSupport, preset: Preset, options: Options) -> ShiftSettings:
    """Combine the preset with the `options` that are not None, which use the keywords of `gtx_eval.shift`."""
    _validate_choice("preset", preset, get_args(Preset.__value__))
    sizes = {name: value for name, value in support.presets[preset].items() if name not in SHARED_HYPERPARAMETERS}
    values = _merge_options(preset, {**_SHIFT_DEFAULTS, **_SHIFT_PRESETS[preset], **sizes}, options)
    settings = from_options(ShiftSettings, values | {"max_steps": values["steps"]})
    _validate_minimums(settings)
    validate_hyperparameters(settings.hyperparameters)
    return settings


def get_attribution_budget(settings: Settings) -> AttributionBudget:
    """Return the settings that attribution methods read."""
    return AttributionBudget(steps=settings.steps, max_steps=settings.max_steps, perturbations=settings.perturbations)


def _select_extra_metrics(requested_names: object) -> tuple[str, ...]:
    """Return the requested metrics that the scorer does not compute by default, in the order of its registry."""
    names = list(requested_names) if isinstance(requested_names, Iterable) else []
    for name in names:
        if name not in METRICS:
            raise InvalidInputError(
                f"metrics must be among {', '.join(METRICS)}, got {name!r}.{suggest_name(str(name), METRICS)}"
            )
    return tuple(name for name, metric in METRICS.items() if name in names and not metric.default)


def _merge_options(preset: Preset, defaults: Options, options: Options) -> dict[str, object]:
    overrides = {name: value for name, value in options.items() if value is not None}
    return {
        "preset": preset,
        "use_model_image_size": "image_size" not in overrides,
        **_SHARED_PRESETS[preset],
        **defaults,
        **overrides,
    }


def _validate_minimums(settings: Settings) -> None:
    for name, value in to_options(settings).items():
        minimum = _MIN_VALUES.get(name, -math.inf)
        if isinstance(value, int | float) and value < minimum:
            raise InvalidInputError(f"{name} must be at least {minimum}, got {value}")


def _validate_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise InvalidInputError(f"{name} must be {' or '.join(map(repr, choices))}, got {value!r}")
