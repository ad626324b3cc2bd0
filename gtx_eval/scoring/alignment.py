"""The scorer's entry points: the function `score`, and the accumulator `Alignment` that implements it."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self, Unpack

import numpy as np

from gtx_eval.scoring.errors import ScoreWarning, ScoringError
from gtx_eval.scoring.inputs.batch import read_batch
from gtx_eval.scoring.inputs.references import read_label_columns, unpack_references
from gtx_eval.scoring.inputs.spatial import has_box_per_sample, read_covers
from gtx_eval.scoring.kernels.spill import SpillFile
from gtx_eval.scoring.metrics import Kind
from gtx_eval.scoring.options import (
    PREPROCESSING_OPTION_NAMES,
    BatchArguments,
    Channels,
    Level,
    Match,
    Normalize,
    Options,
    Pool,
    ScoreOptions,
    Sign,
    call_with_keywords,
    check_keyword,
    drop_none,
    split_options,
    validate_keywords,
)
from gtx_eval.scoring.result import Scores
from gtx_eval.scoring.state import AccumulatorState
from gtx_eval.scoring.summary import compute_scores
from gtx_eval.scoring.types import Covers, MasksLike, SamplesLike, TokenizerOutput, Validation

_PACKAGE_DIRECTORY = str(Path(__file__).parent)
_VALIDATION_REMEDY = "score the validation samples with their own options, and pass that result as validation"


def _score_validation_samples(
    validation: tuple[SamplesLike, MasksLike], options: Options, covers: Covers | None
) -> Scores:
    if len(validation) != 2:
        raise ScoringError(
            f"validation must be (attributions, masks), got {len(validation)} items: {_VALIDATION_REMEDY}"
        )
    _, arguments = unpack_references(validation[1], {})
    if "covers" in arguments:
        covers = None
    elif has_box_per_sample(read_covers(covers)):
        raise ScoringError(f"covers has one box per scored sample: {_VALIDATION_REMEDY}")
    preprocessing = {name: getattr(options, name) for name in PREPROCESSING_OPTION_NAMES}
    return score(*validation, metrics=["threshold"], covers=covers, **preprocessing)


def _fit_threshold(validation: Validation, options: Options, covers: Covers | None) -> float:
    """Return the threshold with the best F1 on the validation samples."""
    if isinstance(validation, tuple | list):
        validation = _score_validation_samples(validation, options, covers)
    if not isinstance(validation, Mapping):
        try:
            return float(validation)
        except TypeError, ValueError:
            raise ScoringError(
                f"validation must be (attributions, masks), a result or a number, got {validation!r:.60}"
            ) from None
    for name, value in getattr(validation, "options", {}).items():
        if name in PREPROCESSING_OPTION_NAMES and value != getattr(options, name):
            raise ScoringError(
                f"validation was scored with {name}={value!r}, so its threshold does not apply to "
                f"{name}={getattr(options, name)!r}"
            )
    if "threshold" not in validation:
        raise ScoringError("the validation result has no threshold: add 'threshold' to its metrics")
    return validation["threshold"]


def _override_options(options: Options | None, overrides: ScoreOptions, covers: Covers | None) -> Options:
    """Apply the `overrides` that are not None to `options` or the defaults, and fit the `validation` threshold."""
    overrides, _ = split_options(overrides)
    validation = overrides.pop("validation", None)
    options = call_with_keywords(Options if options is None else partial(replace, options), overrides)
    if validation is None:
        return options
    return replace(options, held_out_threshold=_fit_threshold(validation, options, covers))


class Alignment:
    """An accumulator that scores batches one at a time, with the same result as one call of `score`.

    It takes the options of `score`. The arguments that describe samples go to `update`, but `covers` may be passed
    here for all batches. Above `memory_budget` bytes, scores move to a temporary file. An accumulator can be pickled,
    so several processes can each fill one and `merge` them.

    Attributes:
        options: The validated options.

    Raises:
        ScoringError: If an option is invalid.

    Example:
        >>> alignment = Alignment(metrics=["auroc"])
        >>> alignment.update([[0.9, 0.1]], [[1, 0]]).update([[0.2, 0.8]], [[0, 1]]).compute()["auroc"]
        1.0
    """

    @validate_keywords
    def __init__(
        self,
        *,
        sign: Sign = "abs",
        channels: Channels = "sum",
        channel_axis: int | None = None,
        normalize: Normalize | None = None,
        level: Level = "feature",
        pool: Pool = "max",
        sensor_axis: int = -1,
        match: Match = "best",
        metrics: str | Iterable[str] | None = None,
        threshold: float | None = None,
        validation: Validation | None = None,
        held_out_threshold: float | None = None,
        intervals: bool = False,
        resamples: int = 1000,
        confidence: float = 0.95,
        seed: int = 0,
        curves: bool | int = False,
        memory_budget: int = 2**30,
        spill_dir: str | os.PathLike[str] | None = None,
        covers: Covers | None = None,
    ) -> None:
        overrides = ScoreOptions(
            sign=sign,
            channels=channels,
            channel_axis=channel_axis,
            normalize=normalize,
            level=level,
            pool=pool,
            sensor_axis=sensor_axis,
            match=match,
            metrics=metrics,
            threshold=threshold,
            validation=validation,
            held_out_threshold=held_out_threshold,
            intervals=intervals,
            resamples=resamples,
            confidence=confidence,
            seed=seed,
            curves=curves,
            memory_budget=memory_budget,
            spill_dir=spill_dir,
        )
        self.options = _override_options(None, overrides, covers)
        self._default_covers = read_covers(covers)
        self._used_covers: set[str | float] = set()
        self._state = AccumulatorState(self.options, SpillFile(self.options.spill_dir), self.options.needs_samples)

    def __len__(self) -> int:
        """Return the number of samples added, including those with a null mask."""
        return self._state.n_samples + len(self._state.pending_samples) + self._state.n_unannotated

    @validate_keywords
    def update(
        self,
        attributions: SamplesLike,
        masks: MasksLike,
        *,
        covers: Covers | None = None,
        encoding: TokenizerOutput | None = None,
        offsets: SamplesLike | None = None,
        contexts: SamplesLike | None = None,
        prompts: SamplesLike | None = None,
        valid: SamplesLike | None = None,
        alternatives: SamplesLike | None = None,
        groups: SamplesLike | None = None,
        ids: SamplesLike | None = None,
        events: SamplesLike | None = None,
        labels: Mapping[str, SamplesLike] | None = None,
    ) -> Self:
        """Add a batch. The arguments are those of `score`.

        Returns:
            This accumulator.

        Raises:
            ScoringError: If the batch is invalid. The accumulator is then unchanged.
        """
        _, arguments = split_options(
            BatchArguments(
                covers=covers,
                encoding=encoding,
                offsets=offsets,
                contexts=contexts,
                prompts=prompts,
                valid=valid,
                alternatives=alternatives,
                groups=groups,
                ids=ids,
                events=events,
                labels=labels,
            )
        )
        self._add_batch(attributions, *unpack_references(masks, arguments))
        return self

    def _add_batch(self, attributions: object, masks: object, arguments: Mapping[str, object]) -> None:
        batch = read_batch(attributions, masks, {"covers": self._default_covers, **arguments}, self.options)
        batch_state = self._state.create_empty()
        batch_state.retains_samples |= "groups" in arguments  # so that `compute` can still add intervals
        batch_state.add_batch(batch)
        self._state.merge_state(batch_state)
        if batch.covers is not None:
            self._used_covers.add("boxes" if isinstance(batch.covers, np.ndarray) else batch.covers)

    def merge(self, other: Alignment) -> Self:
        """Add the samples of another accumulator.

        Args:
            other: An accumulator with the same options. It is not modified.

        Returns:
            This accumulator.

        Raises:
            ScoringError: If the options differ.
        """
        other_options = other.options.to_dict()
        for name, value in self.options.to_dict().items():
            if value != other_options[name]:
                raise ScoringError(f"cannot merge results with {name}={value!r} and {name}={other_options[name]!r}")
        for sorter in other._state.sorters:
            sorter.freeze_buffers()
        self._state.merge_state(other._state)
        self._used_covers |= other._used_covers
        return self

    def resolve(self, **overrides: Unpack[ScoreOptions]) -> Options:
        """Return the options that `compute(**overrides)` would use.

        Raises:
            ScoringError: If an override needs data that was not stored when the batches were added.
        """
        for name in overrides:
            check_keyword(name, tuple(ScoreOptions.__annotations__))
        initial = self.options
        resolved = _override_options(initial, overrides, self._default_covers)
        conflicts = [name for name in PREPROCESSING_OPTION_NAMES if getattr(resolved, name) != getattr(initial, name)]
        if (
            set(resolved.select_metrics(Kind.SAMPLE_RANKING, Kind.SAMPLE)).difference(initial.metrics)
            or (resolved.needs_regions and not initial.needs_regions)
            or (resolved.needs_sweep and not initial.needs_sweep)
        ):
            conflicts.append("curves" if overrides.get("metrics") is None else "metrics")
        if resolved.needs_samples and not self._state.has_all_samples:
            conflicts.append("intervals" if overrides.get("intervals") else "metrics")
        if conflicts:
            raise ScoringError(
                f"{conflicts[0]}={overrides.get(conflicts[0])!r} comes too late, because batches are scored when they "
                "are added. Pass it to Alignment() or evaluate.load()"
            )
        return resolved

    @validate_keywords
    def compute(
        self,
        *,
        sign: Sign | None = None,
        channels: Channels | None = None,
        channel_axis: int | None = None,
        normalize: Normalize | None = None,
        level: Level | None = None,
        pool: Pool | None = None,
        sensor_axis: int | None = None,
        match: Match | None = None,
        metrics: str | Iterable[str] | None = None,
        threshold: float | None = None,
        validation: Validation | None = None,
        held_out_threshold: float | None = None,
        intervals: bool | None = None,
        resamples: int | None = None,
        confidence: float | None = None,
        seed: int | None = None,
        curves: bool | int | None = None,
        memory_budget: int | None = None,
        spill_dir: str | os.PathLike[str] | None = None,
        warn: bool = True,
    ) -> Scores:
        """Compute the result for the samples added so far. The accumulator can be updated afterwards.

        The keywords are those of `score`, and None keeps the accumulator's option. The thresholds, `curves` and the
        bootstrap options can be changed, and `metrics` can be reduced. `intervals` can be enabled if the batches had
        `groups`. The options that transform the attributions, such as `sign`, must equal the accumulator's.

        Returns:
            The same result as `score`.

        Raises:
            ScoringError: If an option is invalid, or needs data that was not stored.
        """
        overrides = ScoreOptions(
            sign=sign,
            channels=channels,
            channel_axis=channel_axis,
            normalize=normalize,
            level=level,
            pool=pool,
            sensor_axis=sensor_axis,
            match=match,
            metrics=metrics,
            threshold=threshold,
            validation=validation,
            held_out_threshold=held_out_threshold,
            intervals=intervals,
            resamples=resamples,
            confidence=confidence,
            seed=seed,
            curves=curves,
            memory_budget=memory_budget,
            spill_dir=spill_dir,
        )
        options = self.resolve(**overrides) if drop_none(overrides) else self.options
        used_covers = sorted(self._used_covers, key=str)
        covers = used_covers if len(used_covers) > 1 else next(iter(used_covers), None)
        scores = compute_scores(self._state.finalize(), options, covers)
        if warn:
            for note in scores.notes:
                warnings.warn(note, ScoreWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
        return scores


@validate_keywords
def score(
    attributions: SamplesLike,
    masks: MasksLike,
    *,
    sign: Sign = "abs",
    channels: Channels = "sum",
    channel_axis: int | None = None,
    normalize: Normalize | None = None,
    level: Level = "feature",
    pool: Pool = "max",
    sensor_axis: int = -1,
    match: Match = "best",
    metrics: str | Iterable[str] | None = None,
    threshold: float | None = None,
    validation: Validation | None = None,
    held_out_threshold: float | None = None,
    intervals: bool = False,
    resamples: int = 1000,
    confidence: float = 0.95,
    seed: int = 0,
    curves: bool | int = False,
    memory_budget: int = 2**30,
    spill_dir: str | os.PathLike[str] | None = None,
    covers: Covers | None = None,
    encoding: TokenizerOutput | None = None,
    offsets: SamplesLike | None = None,
    contexts: SamplesLike | None = None,
    prompts: SamplesLike | None = None,
    valid: SamplesLike | None = None,
    alternatives: SamplesLike | None = None,
    groups: SamplesLike | None = None,
    ids: SamplesLike | None = None,
    events: SamplesLike | None = None,
    labels: Mapping[str, SamplesLike] | None = None,
    warn: bool = True,
) -> Scores:
    """Score attributions against ground-truth masks.

    Args:
        attributions: Arrays, tensors, lists or images. The first axis is the sample, and a flat list is one sample.
        masks: The ground truth in the same forms, a stored `explanation` column, or the dataset itself. A null mask is
            skipped. A dict with the key `masks` can also contain the per-sample arguments, from `covers` to `labels`.
        sign: Score the magnitudes (`"abs"`), set negative values to 0 (`"positive"`), or keep the signs (`"raw"`).
        channels: How to pool the channel axis, after `sign` is applied.
        channel_axis: The axis to pool, where axis 0 is the sample. By default, an image's channel axis is detected.
        normalize: `"max"` divides every sample's scores by their largest magnitude.
        level: The unit that is scored: a feature, a sensor in a window, a sensor in an event, or a word.
        pool: How to pool the scores within a sensor, event or word.
        sensor_axis: The sensor axis of a batch of windows.
        match: Which of several valid masks to use: the one with the highest AP, their union, or the first.
        metrics: Names from `METRICS`. By default, those with `default=True`.
        threshold: Scores at or above it are predicted. By default, the threshold with the best F1.
        validation: `(attributions, masks)` on which to fit a threshold, their result, or the threshold itself.
            It adds the threshold metrics at that threshold, with the prefix `held_out_`.
        held_out_threshold: A threshold that is already fitted, as recorded in `Scores.options`.
        intervals: Whether to add standard errors and confidence intervals, by resampling groups.
        resamples: The number of bootstrap resamples, from 2 to 1,000,000.
        confidence: The confidence level of the intervals.
        seed: The seed of the resamples.
        curves: Whether to compute `pr_curve` and `roc_curve`, or their number of recall steps.
        memory_budget: The bytes of scores to keep in memory before they move to a temporary file.
        spill_dir: The directory of that file. By default, the system's temporary directory.
        covers: The part of the mask that an image's attribution spans: `"full"`, the fraction of a centre crop, or a
            `(left, top, right, bottom)` box in pixels, for all samples or for every sample.
        encoding: A fast tokenizer's output, to score tokens against character spans.
        offsets: Instead of `encoding`, a `(start, end)` for every token, or None for a token outside the context.
        contexts: The texts to which the spans refer. A dataset passed as `masks` supplies them.
        prompts: The texts that were tokenized, if every context is only a part of its prompt.
        valid: Masks of the features to score, for example to exclude padding.
        alternatives: For every sample, a list of further valid masks.
        groups: The independent group of every sample, which is the unit of resampling.
        ids: The id of every sample. Token windows with one id are scored as one text.
        events: The event of every sample, for `level="event"`.
        labels: Further per-sample columns by name, for `Scores.samples` and `Scores.means`.
        warn: Whether to emit the result's `notes` as `ScoreWarning`.

    Returns:
        A dict of metric values and counts, with NaN for an undefined metric.

    Raises:
        ScoringError: If an option is invalid, or the attributions do not fit the masks.

    Example:
        >>> score([0.9, 0.8, 0.1, 0.0], [1, 0, 1, 0], threshold=0.5)["f1"]
        0.5
    """
    _, batch_arguments = split_options(
        BatchArguments(
            covers=covers,
            encoding=encoding,
            offsets=offsets,
            contexts=contexts,
            prompts=prompts,
            valid=valid,
            alternatives=alternatives,
            groups=groups,
            ids=ids,
            events=events,
            labels=labels,
        )
    )
    sample_masks, arguments = unpack_references(masks, batch_arguments)
    if "valid" in arguments and isinstance(validation, tuple | list) and len(validation) == 2:
        _, validation_arguments = unpack_references(validation[1], {})
        if "valid" not in validation_arguments:
            raise ScoringError(f"valid describes only the scored samples: {_VALIDATION_REMEDY}")
    alignment = Alignment(
        sign=sign,
        channels=channels,
        channel_axis=channel_axis,
        normalize=normalize,
        level=level,
        pool=pool,
        sensor_axis=sensor_axis,
        match=match,
        metrics=metrics,
        threshold=threshold,
        validation=validation,
        held_out_threshold=held_out_threshold,
        intervals=intervals,
        resamples=resamples,
        confidence=confidence,
        seed=seed,
        curves=curves,
        memory_budget=memory_budget,
        spill_dir=spill_dir,
        covers=read_covers(arguments.pop("covers", None)),
    )
    if "groups" in arguments and not alignment.options.needs_samples:
        # Groups passed as a label do not make the accumulator retain the scores for later intervals.
        arguments["labels"] = read_label_columns(arguments.get("labels")) | {"group": arguments.pop("groups")}
    alignment._add_batch(attributions, sample_masks, arguments)
    return alignment.compute(warn=warn)
