"""The explicit description of how `add_grids` reads a user's arrays."""

from dataclasses import dataclass
from typing import Literal

from conversion.messages import format_truncated_list

_MAX_LISTED_CHANNELS = 500


@dataclass(frozen=True, kw_only=True)
class GridSpecification:
    """How grids are read. A role's value is the name of its array, "an argument", or None if it has no array.

    Attributes:
        layout: Whether the source holds patches, or rasters that are cut into patches.
        patch_count: The number of patches.
        patch_shape: The height and width of a patch.
        targets: The values to predict.
        valid: The mask of the cells that count.
        domain: The regions.
        blocks: The rows and columns of the rectangles that replace `domain`.
        group: The groups.
        split: The user's splits, or "file" if the names of the files or arrays denote them.
        channels: The names of the channels.
        reference: The known importance of each channel, or an empty tuple.
        nodata: The value that stands for a missing one.
    """

    layout: Literal["patches", "rasters"]
    patch_count: int
    patch_shape: tuple[int, ...]
    targets: str
    valid: str | None
    domain: str | None
    blocks: tuple[int, int] | None
    group: str | None
    split: str | None
    channels: tuple[str, ...]
    reference: tuple[float, ...]
    nodata: float | None

    def describe(self) -> dict[str, str]:
        """Return each field's value, by the option that sets it."""
        patches = f"{self.patch_count:,} patches of {'x'.join(map(str, self.patch_shape))} cells"
        fields = {"--source": patches}
        if self.layout == "rasters":
            fields = {
                "--source": f"rasters, cut into {patches}",
                "--patch-size": str(self.patch_shape[0]),
                "--blocks": "x".join(map(str, self.blocks)) if self.blocks else "none",
            }
        return fields | {
            "--channel": format_truncated_list(self.channels, _MAX_LISTED_CHANNELS),
            "--target": self.targets,
            "--valid": self.valid or "none: every cell without a missing value",
            "--domain": self.domain or "none",
            "--group": self.group or "none: each patch with its identical copies",
            "--split": self.split or "none: assigned by group",
            "--reference": ",".join(f"{value:g}" for value in self.reference) or "none",
            "--nodata": "none" if self.nodata is None else f"{self.nodata:g}",
        }
