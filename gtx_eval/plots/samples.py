"""Figures of one sample with its mask and attribution."""

from collections.abc import Mapping, Sequence
from typing import Literal

from matplotlib.figure import Figure

from gtx_eval.plots.fonts import apply_fonts
from gtx_eval.plots.plot_data import Coverage, PlotData, TokenizerOutput, TokenOffsets, read_attribution
from gtx_eval.plots.registry import get_modality_plot
from gtx_eval.plots.style import use_style


def plot_sample(
    modality: str,
    x: object,
    mask: object = None,
    attribution: object = None,
    *,
    title: str | None = None,
    sign: Literal["abs", "positive", "raw"] = "abs",
    covers: Coverage = "full",
    feature_names: Sequence[str] | None = None,
    offsets: TokenOffsets | None = None,
    encoding: TokenizerOutput | None = None,
    prompt: str | None = None,
) -> Figure:
    """Draw one sample, optionally with its ground-truth mask and an attribution map.

    Args:
        modality: "series", "image", "text", "graph" or "grid".
        x: The input, as a dataset stores it. For a series, one row or an array of shape (time, sensors).
        mask: The sample's `explanation`.
        attribution: One attribution map, in any format that `score` accepts.
        title: The title of the figure.
        sign: Whether to draw magnitudes ("abs"), only positive values ("positive") or signed values ("raw").
        covers: The region of an image or grid that `attribution` spans, as for `score`.
        feature_names: The names of the sensors, node features or bands.
        offsets: The (start, end) character offsets of each token, for an attribution of tokens.
        encoding: A fast tokenizer's output for this sample, as an alternative to `offsets`.
        prompt: The string that was tokenized, if the context is only a part of it.

    Returns:
        A figure that is not registered with pyplot.

    Raises:
        InvalidInputError: If `modality` is unknown, `mask` or `attribution` does not match the shape of `x`, or a graph
            has more than 1,000 nodes.

    Example:
        >>> figure = plot_sample("series", [0.1, 0.9], [False, True], [0.2, 0.7], feature_names=["flow", "level"])
        >>> figure.savefig("row.png")
    """
    modality_plot = get_modality_plot(modality)
    data = PlotData(
        x=x,
        mask=mask,
        attribution=read_attribution(attribution, sign),
        covers=covers,
        feature_names=feature_names,
        offsets=offsets,
        encoding=encoding,
        prompt=prompt,
    )
    with use_style():
        figure = Figure(layout="constrained")
        modality_plot.draw(figure, data)
        if title:
            figure.suptitle(title)
        return apply_fonts(figure)


def plot_row(
    modality: str,
    row: Mapping[str, object],
    attribution: object = None,
    *,
    title: str | None = None,
    sign: Literal["abs", "positive", "raw"] = "abs",
    covers: Coverage = "full",
    feature_names: Sequence[str] | None = None,
    offsets: TokenOffsets | None = None,
    encoding: TokenizerOutput | None = None,
    prompt: str | None = None,
) -> Figure:
    """Draw a dataset row or a series window with its ground-truth mask, and optionally an attribution map.

    Args:
        modality: "series", "image", "text", "graph" or "grid".
        row: A mapping with `x`, and optionally `explanation`, `annotated` and `id`.
        attribution: One attribution map, in any format that `score` accepts.
        title: The title of the figure. By default, the row's id. An empty string omits it.
        sign: See `plot_sample`.
        covers: See `plot_sample`.
        feature_names: See `plot_sample`.
        offsets: See `plot_sample`.
        encoding: See `plot_sample`.
        prompt: See `plot_sample`.

    Returns:
        A figure that is not registered with pyplot.

    Raises:
        InvalidInputError: In the same cases as `plot_sample`.

    Example:
        >>> row = {"id": "row-7", "x": [0.1, 0.9], "explanation": [False, True]}
        >>> plot_row("series", row, [0.2, 0.7]).savefig("row.png")
    """
    mask = row.get("explanation") if row.get("annotated", True) else None
    return plot_sample(
        modality,
        row["x"],
        mask,
        attribution,
        title=str(row.get("id", "")) if title is None else title,
        sign=sign,
        covers=covers,
        feature_names=feature_names,
        offsets=offsets,
        encoding=encoding,
        prompt=prompt,
    )
