"""One sample with its mask and each method's attribution: a figure, or for a text the highlighted passages."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gtx_eval.plots import plot_comparison
from gtx_eval.report.leaderboard import Leaderboard
from gtx_eval.results.records import DatasetInfo, Example

# The characters that a passage shows on each side of the mask and of the attribution's peak.
_MARGIN_CHARACTERS = 500


@dataclass(frozen=True, kw_only=True)
class TextSegment:
    """Consecutive characters with one style. `intensity` is their attribution, from 0 to 1."""

    text: str
    intensity: float
    is_in_mask: bool


@dataclass(frozen=True)
class HighlightedText:
    """A question, and the relevant segments of its context under each method's title."""

    question: str
    passages: Mapping[str, Sequence[TextSegment]]


@dataclass(frozen=True)
class ExampleGroup:
    """One sample's examples, by the label of their method."""

    examples: Mapping[str, Example]
    dataset: DatasetInfo

    @property
    def first_example(self) -> Example:
        return next(iter(self.examples.values()))

    @property
    def caption(self) -> str:
        """The sample's id, with its rank if the methods agree on it."""
        ranks = {example.rank for example in self.examples.values() if math.isfinite(example.average_precision)}
        sample_id = self.first_example.sample_id
        return f"{ranks.pop().capitalize()}: {sample_id}" if len(ranks) == 1 else sample_id

    @property
    def prediction(self) -> object:
        """The model's answer, or None if it generates no text."""
        return self.first_example.sample.get("prediction")

    def highlight_text(self) -> HighlightedText | None:
        """Return the highlighted passages of a text, or None for any other sample."""
        sample = self.first_example.sample
        match sample:
            case {"x": {"question": question, "context": str(context)}, "offsets": offsets}:
                spans = sample["explanation"]
                mask_spans = [(span["start"], span["end"]) for span in spans] if isinstance(spans, list) else []
                token_offsets = np.asarray(offsets).tolist()
                passages = {}
                for title, attribution in self._get_attributions().items():
                    intensities = _compute_intensities(attribution, token_offsets, len(context))
                    passages[title] = _split_segments(context, intensities, mask_spans)
                return HighlightedText(str(question or ""), passages)
        return None

    def plot_methods(self) -> Figure:
        """Draw the methods side by side."""
        sample = self.first_example.sample
        return plot_comparison(
            self.dataset.modality,
            sample["x"],
            sample["explanation"],
            self._get_attributions(),
            sign="raw",
            feature_names=self.dataset.feature_names,
            offsets=np.asarray(sample["offsets"]) if "offsets" in sample else None,
        )

    def _get_attributions(self) -> dict[str, NDArray[np.floating]]:
        """Return each map by its title: the method's label, and the map's average precision if there is a mask."""
        attributions = {}
        for label, example in self.examples.items():
            has_precision = math.isfinite(example.average_precision)
            title = f"{label}, AP {example.average_precision:.2f}" if has_precision else label
            attributions[title] = example.attribution
        return attributions


_ELLIPSIS = TextSegment(text=" … ", intensity=0, is_in_mask=False)


def group_examples(leaderboard: Leaderboard) -> list[ExampleGroup]:
    """Group the stored examples by sample, with the methods in ranked order."""
    examples_by_sample: dict[str, dict[str, Example]] = defaultdict(dict)
    for row in leaderboard.ranked_rows:
        for example in row.info.examples:
            examples_by_sample[example.sample_id].setdefault(row.label, example)
    return [ExampleGroup(examples, leaderboard.record.dataset) for examples in examples_by_sample.values()]


def _compute_intensities(
    attribution: NDArray[np.floating], offsets: Sequence[Sequence[int]], character_count: int
) -> NDArray[np.float64]:
    """Return each character's largest token attribution, relative to the peak and rounded to two decimals."""
    peak = float(attribution.max(initial=0)) or 1.0
    intensities = np.zeros(character_count)
    for (start, end), value in zip(offsets, attribution.tolist(), strict=True):
        intensities[start:end] = np.maximum(intensities[start:end], round(value / peak, 2))
    return intensities


def _split_segments(
    context: str, intensities: NDArray[np.float64], mask_spans: Sequence[tuple[int, int]]
) -> list[TextSegment]:
    """Split `context` wherever its style changes, and replace what is far from the mask and the peak by an ellipsis."""
    is_in_mask = np.zeros(len(context), bool)
    for start, end in mask_spans:
        is_in_mask[start:end] = True
    peak_index = int(intensities.argmax())
    is_visible = np.zeros(len(context), bool)
    for start, end in [*mask_spans, (peak_index, peak_index)]:
        is_visible[max(0, start - _MARGIN_CHARACTERS) : end + _MARGIN_CHARACTERS] = True

    styles = np.stack([is_visible, is_in_mask, np.where(is_visible, intensities, 0)])
    change_indices = np.flatnonzero(np.diff(styles).any(axis=0)) + 1
    segments = []
    for start, end in itertools.pairwise([0, *change_indices.tolist(), len(context)]):
        if is_visible[start]:
            text = context[start:end]
            segments.append(TextSegment(text=text, intensity=intensities[start], is_in_mask=bool(is_in_mask[start])))
        else:
            segments.append(_ELLIPSIS)
    return segments
