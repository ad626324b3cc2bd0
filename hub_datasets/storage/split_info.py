"""The metadata that a loaded split carries through `select`, `filter` and pickling."""

from dataclasses import dataclass, field

from datasets import DatasetInfo


@dataclass
class SplitInfo(DatasetInfo):
    """The `info` of a split, with the properties of its config that decoding its rows depends on.

    Attributes:
        pixel_range: The manifest's `pixel_range`.
        config_cache_files: The Arrow files of all splits, from which a range that the manifest lacks is derived.
    """

    pixel_range: tuple[float, float] | None = None
    config_cache_files: list[str] = field(default_factory=list)
