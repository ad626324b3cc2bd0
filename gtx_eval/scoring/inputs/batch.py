"""The arguments of one `Alignment.update` call, converted to a `Batch`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from numbers import Number

import numpy as np

from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs.arrays import (
    NullableMasks,
    check_sample_count,
    is_sample_sequence,
    to_labels,
    to_sample_sequence,
    to_samples,
)
from gtx_eval.scoring.inputs.containers import align_frames, unwrap_explanation, unwrap_tuple
from gtx_eval.scoring.inputs.images import is_image
from gtx_eval.scoring.inputs.precision import Precision, get_precision
from gtx_eval.scoring.inputs.references import (
    LABEL_COLUMNS,
    read_contexts,
    read_label_columns,
    read_stored_columns,
    unpack_references,
)
from gtx_eval.scoring.inputs.spatial import ParsedCovers, has_box_per_sample, read_covers
from gtx_eval.scoring.options import Options
from gtx_eval.scoring.types import SampleSequence, TokenSequence

_LABEL_BY_ARGUMENT = {"ids": "id", "groups": "group", "events": "event"}
_OVERFLOW_KEY = "overflow_to_sample_mapping"


@dataclass(frozen=True)
class _Encoding:
    """What the scorer reads of a fast tokenizer's output."""

    windows: Sequence[TokenSequence]
    text_indices: object | None  # the text of every window, if long texts overflowed into several windows


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Per-sample sequences. For text, `attributions`, `offsets` and `valid` have one entry per token window.

    Attributes:
        is_series: Whether the masks are known to be rows or windows of a series, which have no channel axis.
        precision: The type of the attributions, if it has 16 bits.
        source_indices: The index of every sample in the caller's batch, for error messages. None if they are equal.
    """

    attributions: Iterable[object]
    masks: SampleSequence
    labels: dict[str, np.ndarray] = field(default_factory=dict)
    covers: ParsedCovers | None = None
    valid: SampleSequence | None = None
    alternatives: SampleSequence | None = None
    encoding: _Encoding | None = None
    offsets: SampleSequence | None = None
    contexts: SampleSequence | None = None
    prompts: SampleSequence | None = None
    is_series: bool = False
    precision: Precision | None = None
    source_indices: Sequence[int] | None = None

    def make_sample_error(self, index: int, cause: Exception | str) -> ScoringError:
        """Return an error whose message names the sample at `index`, and its id if it has one."""
        if self.source_indices is not None:
            index = self.source_indices[index]
        id_text = f" (id {str(self.labels['id'][index])!r})" if "id" in self.labels else ""
        return ScoringError(f"sample {index}{id_text}: {cause}")

    @contextmanager
    def locate_errors(self, index: int) -> Iterator[None]:
        """Add the sample at `index` to the message of any `ScoringError`."""
        try:
            yield
        except ScoringError as error:
            raise self.make_sample_error(index, error) from None


def as_one_sample(
    attribution: object, mask: object, arguments: Mapping[str, object]
) -> tuple[list[object], object, dict[str, object]]:
    """Add a sample axis to the attribution, the mask and the per-sample `arguments` of a single sample."""
    mask, batch_arguments = unpack_references(mask, arguments)
    for name, value in batch_arguments.items():
        if name == "labels":
            batch_arguments[name] = {label: [item] for label, item in read_label_columns(value).items()}
        elif name not in ("covers", "encoding") and value is not None:
            batch_arguments[name] = [value]
    is_dataset = hasattr(mask, "column_names")
    return [attribution], mask if is_dataset else [mask], batch_arguments


def _is_single_sample(samples: object) -> bool:
    """Check whether the items of `samples` are scalars."""
    if not isinstance(samples, np.ndarray | list | tuple) or not len(samples):
        return False
    return isinstance(samples[0], Number) or getattr(samples[0], "ndim", None) == 0


def _add_sample_axis(
    attributions: object, masks: object, arguments: Mapping[str, object]
) -> tuple[object, object, dict[str, object]]:
    """Return the arguments as a batch, even if they describe a single sample."""
    if not (is_image(attributions) or is_image(masks)):
        samples = to_samples(attributions)
        if not _is_single_sample(samples):
            return samples, masks, dict(arguments)
    samples, masks, arguments = as_one_sample(attributions, masks, arguments)
    return align_frames(samples, masks, "attributions"), masks, arguments


def _read_masks(masks: object, annotated: object | None) -> SampleSequence:
    """Convert the masks, with null where `annotated` is false. A batch of tensors cannot contain a null itself."""
    samples = to_sample_sequence(masks)
    if annotated is None or isinstance(samples, NullableMasks):
        return samples
    is_annotated = np.asarray(to_sample_sequence(annotated), bool)
    check_sample_count("annotated flags", len(is_annotated), len(samples))
    if is_annotated.all():
        return samples
    if isinstance(samples, np.ndarray) and samples.dtype != object:
        return NullableMasks(samples, is_annotated)
    return [mask if has_mask else None for mask, has_mask in zip(samples, is_annotated, strict=True)]


def _read_labels(stored: Mapping[str, object], arguments: Mapping[str, object]) -> dict[str, np.ndarray]:
    """Collect the label columns. An argument takes precedence over a stored column."""
    columns = {name: stored[name] for name in LABEL_COLUMNS if name in stored}
    columns |= read_label_columns(arguments.get("labels"))
    columns |= {label: arguments[name] for name, label in _LABEL_BY_ARGUMENT.items() if name in arguments}
    labels = {name: to_labels(column) for name, column in columns.items()}
    if "event" in stored and labels["event"].dtype.kind in "OU":  # a dataset stores "" for a row outside any event
        labels["event"] = np.where(labels["event"] == "", np.array(None), labels["event"])
    return labels


def _read_encoding(encoding: object) -> _Encoding | None:
    if encoding is None:
        return None
    windows = getattr(encoding, "encodings", None)
    if windows is None or not isinstance(encoding, Mapping):
        raise ScoringError("encoding must be a fast tokenizer's unmodified output; otherwise pass offsets=")
    return _Encoding(windows, encoding.get(_OVERFLOW_KEY))


def _unwrap_captum_tuple(attributions: object, masks: SampleSequence, token_windows: SampleSequence | None) -> object:
    if not isinstance(attributions, tuple) or not len(masks):
        return attributions
    if token_windows is not None and len(token_windows):
        first_window = token_windows[0]
        token_shape = (len(first_window),) if is_sample_sequence(first_window) else None
        return unwrap_tuple(attributions, len(token_windows), token_shape)
    first_mask = masks[0]
    if hasattr(first_mask, "shape"):
        return unwrap_tuple(attributions, len(masks), tuple(first_mask.shape))
    mask_shape = np.asarray(first_mask, object).shape if isinstance(first_mask, list) else None
    return unwrap_tuple(attributions, len(masks), mask_shape)


def _peek_precision(attributions: Iterable[object]) -> tuple[Iterable[object], Precision | None]:
    """Return the attributions, with an iterator's first item restored, and the 16-bit type of the first, if any."""
    if isinstance(attributions, np.ndarray) and attributions.dtype != object:
        return attributions, get_precision(attributions)
    iterator = iter(attributions)
    first_items = list(islice(iterator, 1))
    precision = get_precision(first_items[0]) if first_items else None
    if hasattr(attributions, "__len__"):
        return attributions, precision
    return chain(first_items, iterator), precision


def _check_sample_counts(batch: Batch) -> None:
    sequences: dict[str, SampleSequence | None] = {f"{name} labels": labels for name, labels in batch.labels.items()}
    sequences |= {"alternatives": batch.alternatives, "contexts": batch.contexts, "prompts": batch.prompts}
    if has_box_per_sample(batch.covers):
        sequences["boxes"] = batch.covers
    for name, sequence in sequences.items():
        if sequence is not None:
            check_sample_count(name, len(sequence), len(batch.masks))


def read_batch(attributions: object, masks: object, arguments: Mapping[str, object], options: Options) -> Batch:
    """Convert the arguments of `Alignment.update`, after `unpack_references`."""
    attributions = align_frames(unwrap_explanation(attributions, masks), masks, "attributions")
    if "valid" in arguments:
        arguments = {**arguments, "valid": align_frames(arguments["valid"], masks, "valid")}
    attributions, masks, arguments = _add_sample_axis(attributions, masks, arguments)

    is_text = "encoding" in arguments or "offsets" in arguments
    stored = read_stored_columns(masks, is_text, needs_labels=is_text or options.intervals or options.level == "event")
    sample_masks = _read_masks(stored.get("explanation", masks), stored.get("annotated"))
    if "x" in stored and "contexts" not in arguments:
        arguments["contexts"] = read_contexts(stored["x"])
    sequences = {}
    for name in ("valid", "alternatives", "offsets", "contexts", "prompts"):
        value = arguments.get(name, stored.get(name))
        sequences[name] = None if value is None else to_sample_sequence(value)

    encoding = _read_encoding(arguments.get("encoding"))
    token_windows = sequences["offsets"] if encoding is None else encoding.windows
    samples, precision = _peek_precision(to_samples(_unwrap_captum_tuple(attributions, sample_masks, token_windows)))
    batch = Batch(
        attributions=samples,
        masks=sample_masks,
        labels=_read_labels(stored, arguments),
        covers=read_covers(arguments.get("covers")),
        valid=sequences["valid"],
        alternatives=sequences["alternatives"],
        encoding=encoding,
        offsets=sequences["offsets"],
        contexts=sequences["contexts"],
        prompts=sequences["prompts"],
        is_series="event" in stored and "annotated" in stored,
        precision=precision,
    )
    _check_sample_counts(batch)
    return batch
