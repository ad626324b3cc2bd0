"""The hyperparameters of `gtx shift`: their defaults, their valid ranges, and their distributions in a search."""

import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from gtx_eval.bench.training.algorithms import ALGORITHMS
from gtx_eval.results.settings import ShiftSettings
from gtx_eval.tasks import ShiftSupport
from hub_datasets.errors import InvalidInputError

type _Distribution = Callable[[np.random.Generator], float]

SHARED_HYPERPARAMETERS = ("learning_rate", "batch_size", "dropout")
_PAPER_TRAIN_STEPS = 5000
_QUICK_BATCH_SIZE = 8


@dataclass(frozen=True)
class _Hyperparameter:
    """A default, a distribution for searches, and the valid range: [minimum, limit), closed if `includes_limit`."""

    default: float
    sample: _Distribution
    minimum: float = 0
    limit: float = math.inf
    includes_limit: bool = False
    is_integer: bool = False


def _make_log_uniform(base: float, low_exponent: float, high_exponent: float) -> _Distribution:
    return lambda generator: math.pow(base, generator.uniform(low_exponent, high_exponent))


_HYPERPARAMETERS = {
    # The modality supplies the learning rate's default and distribution.
    "learning_rate": _Hyperparameter(math.nan, lambda generator: math.nan, minimum=1e-12),
    "batch_size": _Hyperparameter(32, _make_log_uniform(2, 3, 6), minimum=2, is_integer=True),
    "dropout": _Hyperparameter(0, lambda generator: float(generator.choice([0, 0.1, 0.5])), limit=1),
    "groupdro_eta": _Hyperparameter(0.01, _make_log_uniform(10, -3, -1)),
    "irm_lambda": _Hyperparameter(100, _make_log_uniform(10, -1, 5)),
    "irm_warmup": _Hyperparameter(500, _make_log_uniform(10, 0, 4), is_integer=True),
    "mixup_alpha": _Hyperparameter(0.2, _make_log_uniform(10, -1, 1), minimum=1e-12),
    "cgc_lambda": _Hyperparameter(1, _make_log_uniform(10, -3, 1)),
    "dre_lambda": _Hyperparameter(1, _make_log_uniform(10, -3, 1)),
    "dre_gamma": _Hyperparameter(0.1, _make_log_uniform(10, -3, 1)),
    "dre_released_gamma": _Hyperparameter(0.5, _make_log_uniform(10, -3, 1)),
    "mask_lambda": _Hyperparameter(1, _make_log_uniform(10, -1, 1)),
    # This is an annotation budget, which a search does not vary.
    "mask_fraction": _Hyperparameter(1, lambda generator: 1, minimum=1e-6, limit=1, includes_limit=True),
}


def validate_hyperparameters(values: Mapping[str, float]) -> None:
    """Check that each name is known and each value is in its range."""
    for name, value in values.items():
        if name not in _HYPERPARAMETERS:
            raise InvalidInputError(f"unknown hyperparameter {name!r}: expected one of {', '.join(_HYPERPARAMETERS)}")
        definition = _HYPERPARAMETERS[name]
        is_within_limit = value <= definition.limit if definition.includes_limit else value < definition.limit
        if value < definition.minimum or not is_within_limit or (definition.is_integer and value % 1):
            expected = "an integer" if definition.is_integer else "a number"
            bracket = "]" if definition.includes_limit else ")"
            raise InvalidInputError(
                f"{name} must be {expected} in [{definition.minimum:g}, {definition.limit:g}{bracket}, got {value:g}"
            )


def choose_hyperparameters(
    support: ShiftSupport, settings: ShiftSettings, algorithm: str, seed: int, trial_index: int
) -> dict[str, float]:
    """Return the hyperparameters of one trial of a search. Trial 0 has the defaults.

    Each hyperparameter has its own random stream, so that all algorithms try the same learning rates and batch sizes.
    """
    defaults: dict[str, str | float] = {name: definition.default for name, definition in _HYPERPARAMETERS.items()}
    if settings.preset == "quick":
        defaults["batch_size"] = _QUICK_BATCH_SIZE
    defaults.update(support.presets[settings.preset])
    distributions = {name: definition.sample for name, definition in _HYPERPARAMETERS.items()}
    distributions["learning_rate"] = _make_log_uniform(10, *support.learning_rate_exponents)

    values: dict[str, float] = {}
    for name in (*SHARED_HYPERPARAMETERS, *ALGORITHMS[algorithm].hyperparameter_names):
        generator = np.random.default_rng([seed, trial_index, zlib.crc32(name.encode())])
        value = distributions[name](generator) if trial_index else float(defaults[name])
        if name == "irm_warmup":
            # A shorter training keeps the same fraction, or it would end before the penalty began.
            value *= settings.train_steps / _PAPER_TRAIN_STEPS
        value = settings.hyperparameters.get(name, value)
        values[name] = int(value) if _HYPERPARAMETERS[name].is_integer else float(value)
    return values
