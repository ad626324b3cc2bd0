"""Patches of one set of arrays: as the user saved them, or cut from rasters."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from conversion.add.grids.roles import ArrayRoles
from conversion.add.values import to_numpy, validate_per_sample_values
from conversion.parsed import GridArrays
from conversion.tables import match_column_name
from hub_datasets.errors import InvalidInputError

_METADATA_ROLES = ("domain", "group", "split")


@dataclass(frozen=True, kw_only=True)
class Patches:
    """Patches with their metadata.

    Attributes:
        x: The inputs, of shape (patches, channels, height, width).
        y: The targets, of shape (patches, height, width).
        valid: An array of that shape which is not 0 where a cell counts, or None.
        nodata: The value that stands for a missing one.
        channels: The names of the channels.
        ids: The id of each patch.
        metadata: For "domain", "group" and "split", each patch's value, or an empty list.
        edge_cell_count: For rasters, the number of cells that are in no patch. None for saved patches.
    """

    x: NDArray[np.generic]
    y: NDArray[np.generic]
    valid: NDArray[np.generic] | None
    nodata: float | None
    channels: list[str]
    ids: list[str]
    metadata: dict[str, list[str]]
    edge_cell_count: int | None = None

    def read(self, index: int | slice) -> GridArrays:
        """Return `x` and `y` with 0 for a missing value, and the mask of the cells that count."""
        x, has_x = self._fill_missing(self.x[index])
        y, has_y = self._fill_missing(self.y[index])
        is_valid = np.logical_and(has_x.all(axis=-3), has_y)
        if self.valid is not None:
            is_valid &= self._fill_missing(self.valid[index])[0] != 0
        return x, y, is_valid

    def _fill_missing(self, values: NDArray[np.generic]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        with np.errstate(over="ignore"):
            floats = np.array(values, np.float32)
            is_present = np.isfinite(floats)
            if self.nodata is not None:
                is_present &= floats != np.float32(self.nodata)
        floats[~is_present] = 0
        return floats, is_present


def to_numeric_array(values: object, name: str, shape: tuple[int, ...] | None = None) -> NDArray[np.generic]:
    """Convert `values` to numbers, with NaN for a masked element. Axes of length 1 may differ from `shape`."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    array = to_numpy(values)
    if array.dtype.kind not in "biuf":
        raise InvalidInputError(f"`{name}` must hold numbers, got {array.dtype}")
    if shape is None:
        return array
    if array.squeeze().shape != tuple(length for length in shape if length != 1):
        raise InvalidInputError(f"`{name}` must have the shape {shape}, got {array.shape}")
    return array.reshape(shape)


def read_patches(roles: ArrayRoles, nodata: float | None) -> Patches:
    """Validate patches that the user has cut."""
    x = to_numeric_array(roles.values["patches"], "patches")
    y = to_numeric_array(roles.values["targets"], "targets")
    if x.ndim != 4 or not x.size or x.shape[2:] != y.shape[-2:]:
        raise InvalidInputError(
            "`patches` must be (patches, channels, height, width) and `targets` (patches, height, width), "
            f"got {x.shape} and {y.shape}"
        )
    shape = (len(x), *x.shape[2:])
    channels = validate_per_sample_values(roles.values.get("channels"), x.shape[1], "channels")
    return Patches(
        x=x,
        y=to_numeric_array(y, "targets", shape),
        valid=to_numeric_array(roles.values["valid"], "valid", shape) if "valid" in roles.values else None,
        nodata=nodata,
        channels=channels or [f"channel_{index}" for index in range(x.shape[1])],
        ids=[f"{index:06d}" for index in range(len(x))],
        metadata={role: validate_per_sample_values(roles.values.get(role), len(x), role) for role in _METADATA_ROLES},
    )


def cut_rasters(
    roles: ArrayRoles,
    rasters: Mapping[str, object],
    *,
    patch_size: int,
    blocks: tuple[int, int] | None,
    nodata: float | None,
) -> Patches:
    """Cut complete patches that do not overlap, row by row from the top left. The channels are among `rasters`."""
    target = to_numeric_array(roles.values["targets"], "targets").squeeze()
    if target.ndim != 2:
        raise InvalidInputError(f"without an array named patches, `targets` must be a raster, got {target.shape}")
    if not 0 < patch_size <= min(target.shape):
        raise InvalidInputError(f"`patch_size` (--patch-size) must be in [1, {min(target.shape)}], got {patch_size}")
    row_count, column_count = (length // patch_size for length in target.shape)
    positions = list(np.ndindex(row_count, column_count))
    requested_channels = to_numpy(roles.values.get("channels", list(rasters))).astype(str).ravel().tolist()
    channels = [match_column_name(name, list(rasters), noun="array") for name in requested_channels]
    if not channels:
        raise InvalidInputError("no raster is left to predict the target from")

    def cut_raster(raster: NDArray[np.generic], name: str) -> NDArray[np.generic]:
        if raster.shape != target.shape:
            raise InvalidInputError(f"`{name}` must have the target's shape, {target.shape}, got {raster.shape}")
        cropped = raster[: row_count * patch_size, : column_count * patch_size]
        tiles = cropped.reshape(row_count, patch_size, column_count, patch_size).swapaxes(1, 2)
        return tiles.reshape(-1, patch_size, patch_size)

    def cut_numbers(values: object, name: str) -> NDArray[np.generic]:
        return cut_raster(to_numeric_array(values, name, target.shape), name)

    metadata = {}
    for role in _METADATA_ROLES:
        values = roles.values.get(role)
        if to_numpy(values).ndim == 2:
            values = [_find_most_frequent(tile, nodata) for tile in cut_raster(to_numpy(values), role)]
        metadata[role] = validate_per_sample_values(values, len(positions), role)
    if blocks:
        if metadata["domain"]:
            raise InvalidInputError("pass either `blocks` (--blocks) or a `domain` array, not both")
        metadata["domain"] = _name_blocks(blocks, row_count, column_count)

    return Patches(
        x=np.stack([cut_numbers(rasters[name], name) for name in channels], axis=1),
        y=cut_raster(target, "targets"),
        valid=cut_numbers(roles.values["valid"], "valid") if "valid" in roles.values else None,
        nodata=nodata,
        channels=channels,
        ids=[f"{row * patch_size:05d}_{column * patch_size:05d}" for row, column in positions],
        metadata=metadata,
        edge_cell_count=target.size - len(positions) * patch_size**2,
    )


def _find_most_frequent(tile: NDArray[np.generic], nodata: float | None) -> object:
    is_present = (tile == tile) & (tile != nodata)  # NaN differs from itself
    values, counts = np.unique(tile[is_present], return_counts=True)
    return values[counts.argmax()] if len(values) else "none"


def _name_blocks(blocks: tuple[int, int], row_count: int, column_count: int) -> list[str]:
    """Return the name of each patch's rectangle, in a division into `blocks` rows and columns."""
    block_rows, block_columns = blocks
    if not (0 < block_rows <= row_count and 0 < block_columns <= column_count):
        raise InvalidInputError(
            f"`blocks` (--blocks) must be from 1x1 to {row_count}x{column_count}, got {block_rows}x{block_columns}"
        )
    return [
        f"block_{row * block_rows // row_count}_{column * block_columns // column_count}"
        for row, column in np.ndindex(row_count, column_count)
    ]
