"""The scorer's keyword arguments: their types, defaults and validation."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, wraps
from numbers import Integral
from typing import Literal, TypedDict, cast, get_args
lazy from difflib import get_close_matches

from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.metrics import COUNT_KEYS, HELD_OUT_PREFIX, METRICS, Kind, Requirement
from gtx_eval.scoring.types import Covers, SamplesLike, TokenizerOutput, Validation

Sign = Literal["abs", "positive", "raw"]
Channels = Literal["sum", "max", "l2"]
Normalize = Literal["max"]
Level = Literal["feature", "sensor", "event", "word"]
Pool = Literal["max", "sum"]
Match = Literal["best", "union", "first"]


class ScoreOptions(TypedDict, total=False):
    """The keywords of `score` that apply to all batches. None selects the default."""

    sign: Sign | None
    channels: Channels | None
    channel_axis: int | None
    normalize: Normalize | None
    level: Level | None
    pool: Pool | None
    sensor_axis: int | None
    match: Match | None
    metrics: str | Iterable[str] | None
    threshold: float | None
    validation: Validation | None
    held_out_threshold: float | None
    intervals: bool | None
    resamples: int | None
    confidence: float | None
    seed: int | None
    curves: bool | int | None
    memory_budget: int | None
    spill_dir: str | os.PathLike[str] | None


class BatchArguments(TypedDict, total=False):
    """The keywords of `score` that describe the samples of one batch."""

    covers: Covers | None
    encoding: TokenizerOutput | None
    offsets: SamplesLike | None
    contexts: SamplesLike | None
    prompts: SamplesLike | None
    valid: SamplesLike | None
    alternatives: SamplesLike | None
    groups: SamplesLike | None
    ids: SamplesLike | None
    events: SamplesLike | None
    labels: Mapping[str, SamplesLike] | None


_OPTION_NAMES = tuple(ScoreOptions.__annotations__)
BATCH_ARGUMENT_NAMES = tuple(BatchArguments.__annotations__)
_CHOICES = {
    "sign": get_args(Sign),
    "channels": get_args(Channels),
    "normalize": (None, *get_args(Normalize)),
    "level": get_args(Level),
    "pool": get_args(Pool),
    "match": get_args(Match),
}
# These options are applied to a batch when it is added, so they cannot change afterwards.
PREPROCESSING_OPTION_NAMES = (*_CHOICES, "channel_axis", "sensor_axis")
_STORAGE_OPTION_NAMES = ("memory_budget", "spill_dir")  # these do not affect the result
_NUMBER_TYPES = {"threshold": float, "held_out_threshold": float, "confidence": float, "memory_budget": int}
_MIN_INTEGER_VALUES = {"resamples": 2, "seed": 0, "memory_budget": 1, "curves": 0}
_MAX_RESAMPLES = 1_000_000


def _list_default_metrics() -> tuple[str, ...]:
    return tuple(name for name, metric in METRICS.items() if metric.default)


@dataclass(frozen=True)
class Options:
    """A complete and validated set of options. `score` documents the fields."""

    sign: Sign = "abs"
    channels: Channels = "sum"
    channel_axis: int | None = None
    normalize: Normalize | None = None
    level: Level = "feature"
    pool: Pool = "max"
    sensor_axis: int = -1
    match: Match = "best"
    metrics: tuple[str, ...] = field(default_factory=_list_default_metrics)
    threshold: float | None = None
    held_out_threshold: float | None = None
    intervals: bool = False
    resamples: int = 1000
    confidence: float = 0.95
    seed: int = 0
    curves: bool | int = False
    memory_budget: int = 2**30
    spill_dir: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if value not in choices:
                raise ScoringError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
        for name, minimum in _MIN_INTEGER_VALUES.items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < minimum:
                raise ScoringError(f"{name} must be an integer of at least {minimum}, got {value!r}")
        if self.resamples > _MAX_RESAMPLES:
            raise ScoringError(f"resamples (--resamples) must be at most {_MAX_RESAMPLES:,}, got {self.resamples:,}")
        if not 0 < self.confidence < 1:
            raise ScoringError(f"confidence must be between 0 and 1, got {self.confidence}")
        for prefix, threshold in self.fixed_thresholds.items():
            if math.isnan(threshold):
                raise ScoringError(f"{prefix}threshold is NaN: none can be fitted on samples whose masks are all empty")

    def select_metrics(self, *kinds: Kind) -> list[str]:
        """Return the names of the requested metrics that have one of `kinds`."""
        return [name for name in self.metrics if METRICS[name].kind in kinds]

    @property
    def fixed_thresholds(self) -> dict[str, float]:
        """The thresholds that are not fitted on the scored samples, by the prefix of their keys in the result."""
        thresholds = {"": self.threshold, HELD_OUT_PREFIX: self.held_out_threshold}
        return {prefix: threshold for prefix, threshold in thresholds.items() if threshold is not None}

    @cached_property
    def sequence_metrics(self) -> list[str]:
        """The requested metrics that accept only one-dimensional samples."""
        return [name for name in self.metrics if Requirement.SEQUENCES in METRICS[name].requires]

    @cached_property
    def needs_regions(self) -> bool:
        """Whether a metric needs the connected regions of the masks."""
        return any(Requirement.REGIONS in METRICS[name].requires for name in self.metrics)

    @property
    def needs_sweep(self) -> bool:
        """Whether the scores of all samples must be sorted together."""
        return bool(self.curves or self.select_metrics(Kind.THRESHOLD, Kind.POOLED, Kind.SPANS))

    @property
    def needs_samples(self) -> bool:
        """Whether `compute` reads the scores a second time, sample by sample."""
        if self.select_metrics(Kind.SPANS, Kind.SHARED_FPR):
            return True
        return bool(self.intervals and self.select_metrics(Kind.THRESHOLD, Kind.POOLED))

    def to_dict(self) -> dict[str, object]:
        """Return the options that affect the result."""
        return {item.name: getattr(self, item.name) for item in fields(self) if item.name not in _STORAGE_OPTION_NAMES}


def _check_names(noun: str, names: Iterable[str], known_names: Sequence[str]) -> None:
    for name in names:
        if name not in known_names:
            matches = get_close_matches(str(name), known_names, n=1)
            hint = f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(known_names)}"
            raise ScoringError(f"unknown {noun} {name!r}: {hint}")


def _parse_metrics(metrics: object, has_held_out_threshold: bool) -> tuple[str, ...]:
    """Return the distinct metric names. Any key of the result is accepted, so counts are dropped."""
    if not isinstance(metrics, Iterable):
        raise ScoringError(f"metrics must be a name or a list of names, got {metrics!r:.60}")
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    if has_held_out_threshold:
        names = [str(name).removeprefix(HELD_OUT_PREFIX) for name in names]
    _check_names("metric", names, [*METRICS, *COUNT_KEYS])
    return tuple(name for name in dict.fromkeys(names) if name in METRICS)


def call_with_keywords[Result](function: Callable[..., Result], keywords: Mapping[str, object]) -> Result:
    """Call `function` with keywords whose types are unknown statically. The scorer validates them at run time."""
    return function(**keywords)


def drop_none[Value](arguments: Mapping[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in arguments.items() if value is not None}


def split_options(keywords: Mapping[str, object]) -> tuple[ScoreOptions, BatchArguments]:
    """Separate the options for all batches from the arguments of one batch, and drop those that are None.

    Raises:
        ScoringError: If a keyword or metric is unknown, a number is invalid, or a label has a reserved name.
    """
    _check_names("option", keywords, _OPTION_NAMES + BATCH_ARGUMENT_NAMES)
    keywords = drop_none(keywords)
    if not keywords:
        return {}, {}
    options = {name: value for name, value in keywords.items() if name not in BATCH_ARGUMENT_NAMES}
    arguments = cast(BatchArguments, {name: value for name, value in keywords.items() if name not in options})
    if "metrics" in options:
        has_held_out_threshold = "validation" in options or "held_out_threshold" in options
        options["metrics"] = _parse_metrics(options["metrics"], has_held_out_threshold)
    for name in options.keys() & _NUMBER_TYPES.keys():
        try:
            options[name] = _NUMBER_TYPES[name](options[name])
        except TypeError, ValueError, OverflowError:
            raise ScoringError(f"{name} must be a number, got {options[name]!r:.60}") from None
    labels = arguments.get("labels")
    if labels is not None:
        for name in labels:
            if name in METRICS or name in ("n_features", "n_marked"):
                raise ScoringError(f"labels has the key {name!r}, which is the name of a column of results")
    return cast(ScoreOptions, options), arguments


def check_keyword(name: str, accepted_names: Sequence[str]) -> None:
    """Raise if the keyword `name` is not accepted, and say where it belongs or which name is similar."""
    if name in accepted_names:
        return
    if name in BATCH_ARGUMENT_NAMES:
        raise ScoringError(f"{name} is a per-batch argument: pass it to Alignment.update() or add_batch()")
    if name in _OPTION_NAMES:
        raise ScoringError(f"{name} applies to all batches: pass it to Alignment()")
    _check_names("option", [name], _OPTION_NAMES + BATCH_ARGUMENT_NAMES)


def validate_keywords[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate `function` to report a keyword that it does not accept with `check_keyword`."""
    code = function.__code__  # `inspect.signature` would evaluate the annotations, and so import pandas
    accepted_names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

    @wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        for name in sorted(kwargs.keys() - accepted_names):
            check_keyword(name, accepted_names)
        return function(*args, **kwargs)

    return call_function
