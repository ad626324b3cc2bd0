"""The output of a reader, which is the input of the conversion pipeline."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from conversion.splits import SplitName
from hub_datasets.catalog import Config

type Span = tuple[int, int]  # character offsets; the end is exclusive
type ImageSource = Path | bytes
type MaskSource = Path | bytes | NDArray[np.bool_] | None
type GridArrays = tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.bool_]]


class Sample(TypedDict):
    """The keys that the samples of every modality except series have."""

    id: str
    y: NotRequired[int]  # the class index; required unless the task is regression
    group: NotRequired[str]  # samples of one group go to one split; default: `id`
    domain: NotRequired[str]  # default: the config's name
    source_split: NotRequired[str | None]  # the publisher's split
    split: NotRequired[SplitName | None]  # the user's own assignment, which is kept


class ImageSample(Sample):
    """An image. A function in `x` or `explanation` is called when the sample is written.

    A mask in bytes is the output of `encode_mask`. Without a mask, a negative gets an empty one, and any other sample
    is unannotated.
    """

    x: ImageSource | Callable[[], ImageSource]
    explanation: MaskSource | Callable[[], MaskSource]
    defect: NotRequired[str | None]


class TextInput(TypedDict):
    question: str
    context: str


class TextSample(Sample):
    """A text. Its masks are spans of the context."""

    x: TextInput
    explanation: list[Span] | None
    alternatives: NotRequired[list[list[Span]]]  # other valid masks


class GraphInput(TypedDict):
    node_features: NDArray[np.number]  # (nodes, features)
    edge_index: NDArray[np.integer]  # (2, edges)
    edge_features: NDArray[np.number]  # (edges, edge features)


class GraphSample(Sample):
    """A graph. Its masks have one element for each node."""

    x: GraphInput
    explanation: NDArray[np.bool_] | None
    alternatives: NotRequired[NDArray[np.bool_]]  # other valid masks, (masks, nodes)


class GridSample(Sample):
    """A raster patch. `read()` returns `x` (channels, height, width), `y` and `valid` (both height, width)."""

    read: Callable[[], GridArrays]


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one recording of a series. A recording's chunks must be in time order.

    Attributes:
        x: Inputs of shape (rows, features), float32 or float64, with NaN for a missing value. A reader that has stored
            them on disk passes a function that loads them.
        y: Labels of shape (rows,), 0 or 1.
        domain: The machine or site.
        source_split: The publisher's split.
        recording: The file or run, if `source_split` has several. Ids number the rows within it.
        explanation: Masks of shape (rows, features). A positive row with an empty mask is unannotated.
        timestamp: Times of shape (rows,).
        event: Each row's event id or None. The ids of overlapping events are joined by ";".
        group: A user-defined group, which replaces the groups that are formed around events.
        split: The user's own assignment, which is kept.
    """

    x: NDArray[np.floating] | Callable[[], NDArray[np.floating]]
    y: NDArray[np.number | np.bool_]
    domain: str
    source_split: str | None = None
    recording: str = ""
    explanation: NDArray[np.bool_] | None = None
    timestamp: NDArray[np.datetime64] | None = None
    event: Sequence[str | None] | NDArray[np.object_] | pa.Array | None = None
    group: str | None = None
    split: SplitName | None = None


@dataclass
class Parsed[SampleT = Any]:
    """The samples and metadata of one config.

    A generator in `samples` may extend `files` and `notes`, and set `partial`, while it runs.

    Attributes:
        config: The dataset's record. Its modality determines the type of the samples.
        samples: `Chunk`s for a series; otherwise `ImageSample`s, `TextSample`s, `GraphSample`s or `GridSample`s.
        feature_names: The names of the sensors, channels or node features.
        class_names: The class names, indexed by label.
        shape: The dimensions that the column types depend on, other than the number of features.
        reference: The known importance of each feature.
        test_splits: The values of `source_split` that form the `test` split. If empty, `test` is allocated by group.
        files: The source files, whose checksums are stored in the manifest.
        notes: Sentences for the summary and the card. They are published, so they must contain no local path.
        partial: Whether the source is incomplete. Having fewer rows than `config.expected` implies it.
        pixel_range: The values that become black and white in images of more than 8 bits.
    """

    config: Config
    samples: Iterable[SampleT]
    feature_names: Sequence[str] = ()
    class_names: Sequence[str] = ()
    shape: Sequence[int] = ()
    reference: Sequence[float] = ()
    test_splits: Sequence[str] = ()
    files: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    partial: bool = False
    pixel_range: tuple[float, float] | None = None
