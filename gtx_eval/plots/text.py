"""The plot of a text: monospaced characters, with the attribution as their background and the mask as boxes."""

import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gtx_eval.plots.plot_data import PlotData, validate_shape
from gtx_eval.plots.style import MASK_COLOR, add_legend, make_color_scale
from gtx_eval.scoring.inputs.offsets import read_encoding_offsets, read_offsets, to_context_offsets
from gtx_eval.scoring.inputs.text import find_words, read_spans
lazy from hub_datasets.errors import InvalidInputError

_COLUMN_COUNT = 92
_MIN_LINE_COUNT = 5
_MAX_CHARACTER_COUNT = 1600
_FONT_FAMILY = "DejaVu Sans Mono"
_FONT_SIZE = 9
_COLUMN_WIDTH_INCHES = 0.602 * _FONT_SIZE / 72  # The advance width of `_FONT_FAMILY` is 0.602 em.
_LINE_HEIGHT_INCHES = 0.23
_BOX_HALF_HEIGHT = 0.42  # In lines.


@dataclass(frozen=True)
class _TextLayout:
    """The position of each character: its line, and the columns of its two edges as (characters, 2)."""

    line_indices: NDArray[np.int64]
    edges: NDArray[np.float64]

    @property
    def line_count(self) -> int:
        return int(self.line_indices.max(initial=0)) + 1


def _get_character_width(character: str) -> float:
    """Return the width in columns. Combining and formatting characters have none."""
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 1.7 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def _is_right_to_left(text: str) -> bool:
    directions = [unicodedata.bidirectional(character) for character in text]
    return directions.count("AL") + directions.count("R") > directions.count("L")


def _iterate_unbreakable_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the words, split at the line width. In Chinese, each character is a word."""
    for word_start, word_end in find_words(text).tolist():
        for start in range(word_start, word_end, _COLUMN_COUNT):
            yield start, min(word_end, start + _COLUMN_COUNT)


def _draw_wrapped_text(axes: Axes, text: str, first_line: int, color: str) -> _TextLayout:
    """Draw `text` with word wrapping. Consecutive whitespace occupies one column."""
    widths = np.array([_get_character_width(character) for character in text])
    line_indices = np.full(len(text), first_line)
    start_columns = np.zeros(len(text))
    is_right_to_left = _is_right_to_left(text)
    line = first_line
    column = 0.0
    previous_end = 0
    for start, end in _iterate_unbreakable_spans(text):
        if start > previous_end:
            line_indices[previous_end:start] = line
            start_columns[previous_end:start] = column
            column += 1
        span_width = widths[start:end].sum()
        if column + span_width > _COLUMN_COUNT:
            line += 1
            column = 0.0
        line_indices[start:end] = line
        start_columns[start:end] = column + widths[start:end].cumsum() - widths[start:end]
        left = _COLUMN_COUNT - column - span_width if is_right_to_left else column
        # Measuring every word for the figure's layout would dominate the rendering time.
        axes.text(left, line + 0.2, text[start:end], family=_FONT_FAMILY, size=_FONT_SIZE, color=color, in_layout=False)
        column += span_width
        previous_end = end
    line_indices[previous_end:] = line
    start_columns[previous_end:] = column
    edges = np.column_stack([start_columns, start_columns + widths])
    return _TextLayout(line_indices, _COLUMN_COUNT - edges if is_right_to_left else edges)


def _compute_boxes(
    values: NDArray[np.floating | np.bool_], layout: _TextLayout
) -> tuple[list[NDArray[np.float64]], list[float]]:
    """Return the corners and the value of each run of characters with the same line and the same nonzero value."""
    boxes = []
    box_values = []
    for (line, value), indices in groupby(
        range(len(values)), lambda index: (layout.line_indices[index], values[index])
    ):
        if not value:
            continue
        edges = layout.edges[list(indices)]
        left = edges.min()
        right = edges.max()
        top = line - _BOX_HALF_HEIGHT
        bottom = line + _BOX_HALF_HEIGHT
        boxes.append(np.array([(left, top), (right, top), (right, bottom), (left, bottom)]))
        box_values.append(value)
    return boxes, box_values


def _to_character_attributions(data: PlotData, context: str) -> NDArray[np.floating]:
    """Return one attribution per character of `context`, which is 0 if `data` has no attribution."""
    attribution = data.attribution
    if attribution is None:
        return np.zeros(len(context))
    if data.encoding is None and data.offsets is None:
        if attribution.shape != (len(context),):
            raise InvalidInputError(
                f"`attribution` must have one value for each of the {len(context)} characters, "
                f"got shape {attribution.shape}. For an attribution of tokens, pass `offsets` or `encoding`."
            )
        return attribution
    encoding = None if data.encoding is None else data.encoding.encodings[0]
    offsets = read_offsets(data.offsets) if encoding is None else read_encoding_offsets(encoding)
    offsets = to_context_offsets(offsets, encoding, context, data.prompt)
    validate_shape("attribution", attribution, (len(offsets),))
    character_attributions = np.zeros(len(context))
    # Where tokens overlap, the one with the largest magnitude is written last.
    for token_index in np.abs(attribution).argsort():
        start, end = offsets[token_index]
        character_attributions[start:end] = attribution[token_index]
    return character_attributions


def _to_character_mask(mask: object, character_count: int) -> NDArray[np.bool_]:
    character_mask = np.zeros(character_count, bool)
    if mask is not None:
        for start, end in read_spans(mask):
            character_mask[start:end] = True
    return character_mask


def _select_visible_range(mask: NDArray[np.bool_], attributions: NDArray[np.floating]) -> slice:
    """Select the characters around the start of the mask or, if it is empty, around the highest attribution."""
    if len(mask) <= _MAX_CHARACTER_COUNT:
        return slice(0, len(mask))
    # The appended 0 selects the end of the text if all attributions are negative.
    anchor = mask.argmax() if mask.any() else np.append(attributions, 0).argmax()
    start = int(np.clip(anchor - _MAX_CHARACTER_COUNT // 3, 0, len(mask) - _MAX_CHARACTER_COUNT))
    return slice(start, start + _MAX_CHARACTER_COUNT)


def _read_question_and_context(x: object) -> tuple[str | None, str]:
    if isinstance(x, Mapping):
        return x.get("question"), x["context"]
    if isinstance(x, str):
        return None, x
    raise InvalidInputError(f"`x` must be a string or a mapping with `context`, got {type(x).__name__}.")


def _draw_passage(axes: Axes, data: PlotData, min_line_count: int) -> tuple[ScalarMappable | None, tuple[float, float]]:
    """Draw the question and the context. Return the color scale, and the width and height that `axes` needs."""
    question, context = _read_question_and_context(data.x)
    mask = _to_character_mask(data.mask, len(context))
    attributions = _to_character_attributions(data, context)
    visible = _select_visible_range(mask, attributions)

    axes.set_axis_off()
    if len(context) > _MAX_CHARACTER_COUNT:
        axes.set_title(f"Characters {visible.start:,} to {visible.stop:,} of {len(context):,}", loc="left", color="0.4")
    first_context_line = 0
    if question:
        question_layout = _draw_wrapped_text(axes, question[:_MAX_CHARACTER_COUNT], first_line=0, color="navy")
        first_context_line = question_layout.line_count + 1
    layout = _draw_wrapped_text(axes, context[visible], first_line=first_context_line, color="black")

    color_scale = None
    if data.attribution is not None:
        color_scale = make_color_scale(attributions)
        attribution_boxes, box_values = _compute_boxes(attributions[visible], layout)
        colors = color_scale.to_rgba(np.array(box_values), alpha=0.55)
        axes.add_collection(PolyCollection(attribution_boxes, facecolors=colors, zorder=1))
    mask_boxes, _ = _compute_boxes(mask[visible], layout)
    axes.add_collection(PolyCollection(mask_boxes, facecolors="none", edgecolors=MASK_COLOR, linewidths=1.6, zorder=2))

    line_count = max(min_line_count, layout.line_count)
    axes.set(xlim=(-0.5, _COLUMN_COUNT + 0.5), ylim=(line_count - 0.4, -0.6))
    return color_scale, (_COLUMN_WIDTH_INCHES * (_COLUMN_COUNT + 1), _LINE_HEIGHT_INCHES * line_count)


def draw_text(figure: Figure, data: PlotData) -> None:
    """Draw the question, if there is one, above the visible range of the context."""
    axes = figure.subplots()
    color_scale, (width, height) = _draw_passage(axes, data, _MIN_LINE_COUNT)
    margin_inches = 0.15 if color_scale is None else 1
    figure.set_size_inches(width + margin_inches, height + 0.8)
    add_legend(figure, axes, color_scale, has_mask=data.mask is not None)


def draw_text_panel(panel: Axes, data: PlotData) -> tuple[float, float]:
    """Draw the passage without a legend."""
    _, size_inches = _draw_passage(panel, data, min_line_count=1)
    return size_inches
