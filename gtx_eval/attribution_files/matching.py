"""Matching of a file's attributions to samples: by id if the file has ids, and otherwise by order."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from gtx_eval.attribution_files.attribution_file import AttributionFile, format_names
from gtx_eval.scoring.errors import ScoringError


def is_matched_by_id(file: AttributionFile, sample_ids: Iterable[str]) -> bool:
    """Check whether the file has ids. Inferred ids count only if at least one of them is among `sample_ids`."""
    if file.ids is None:
        return False
    return not file.ids_are_inferred or not set(file.ids).isdisjoint(sample_ids)


def _append_hint(message: str, hint: str) -> str:
    return f"{message}. {hint}" if hint else message


def _resolve_ids(file: AttributionFile, sample_ids: Sequence[str], mismatch_hint: str = "") -> Sequence[str]:
    """Return the sample id of every attribution in `file`."""
    if file.ids is not None and is_matched_by_id(file, sample_ids):
        return file.ids
    if len(file.attributions) != len(sample_ids):
        message = (
            f"it has {len(file.attributions):,} attributions and no ids, but there are {len(sample_ids):,} samples. "
            "Save an id with every attribution"
        )
        raise ScoringError(_append_hint(message, mismatch_hint))
    return sample_ids


def _check_unique(ids: Sequence[str], window_keys: Iterable[str] | None = None) -> None:
    """Raise if an id is repeated. Token windows of one text may share an id if their `window_keys` differ."""
    counts = Counter(zip(ids, [""] * len(ids) if window_keys is None else window_keys, strict=True))
    if repeated_ids := [sample_id for (sample_id, _), count in counts.items() if count > 1]:
        raise ScoringError(f"repeated ids {format_names(repeated_ids)}")


def find_sample_indices(file: AttributionFile, sample_ids: Sequence[str], mismatch_hint: str = "") -> np.ndarray:
    """Return, for every attribution in `file`, the index of its sample. The file may cover a subset of the samples.

    `mismatch_hint` is a sentence that ends the error if the file does not fit `sample_ids`.

    Raises:
        ScoringError: If an id is unknown or repeated, or a file without ids has the wrong length.
    """
    ids = _resolve_ids(file, sample_ids, mismatch_hint)
    if ids is sample_ids:
        return np.arange(len(sample_ids))
    index_by_id = {sample_id: index for index, sample_id in enumerate(sample_ids)}
    if unknown_ids := [sample_id for sample_id in dict.fromkeys(ids) if sample_id not in index_by_id]:
        message = f"unknown ids {format_names(unknown_ids)}. The first sample is {format_names(sample_ids[:1])}"
        raise ScoringError(_append_hint(message, mismatch_hint))
    window_keys = None
    if file.offsets is not None:
        window_keys = [str(np.array(offsets, object).tolist()) for offsets in file.offsets]
    _check_unique(ids, window_keys)
    return np.array([index_by_id[sample_id] for sample_id in ids])


def find_attribution_indices(file: AttributionFile, sample_ids: Sequence[str]) -> np.ndarray:
    """Return, for every sample, the index of its attribution in `file`. The file may cover further samples.

    Raises:
        ScoringError: If a sample has no attribution, an id is repeated, or a file without ids has the wrong length.
    """
    ids = _resolve_ids(file, sample_ids)
    _check_unique(ids)
    index_by_id = {sample_id: index for index, sample_id in enumerate(ids)}
    if missing_ids := [sample_id for sample_id in sample_ids if sample_id not in index_by_id]:
        raise ScoringError(
            f"no attribution for {len(missing_ids):,} of the {len(sample_ids):,} samples: {format_names(missing_ids)}"
        )
    return np.array([index_by_id[sample_id] for sample_id in sample_ids], np.intp)
