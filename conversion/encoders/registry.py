"""The encoder of each modality."""

from collections.abc import Callable
from pathlib import Path

from conversion.encoders.graph import plan_graph_shards
from conversion.encoders.grid import plan_grid_shards
from conversion.encoders.image import plan_image_shards
from conversion.encoders.series import plan_series_shards
from conversion.encoders.text import plan_text_shards
from conversion.parsed import Parsed
from conversion.writer import ShardPlan
from hub_datasets.storage.manifest import Manifest

# The arguments are the reader's output, the manifest without shards, and a temporary directory.
type Encoder = Callable[[Parsed, Manifest, Path], ShardPlan]

ENCODERS: dict[str, Encoder] = {
    "graph": plan_graph_shards,
    "grid": plan_grid_shards,
    "image": plan_image_shards,
    "series": plan_series_shards,
    "text": plan_text_shards,
}
