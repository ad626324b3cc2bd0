"""`add_grids`."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from conversion.add.config import make_user_config
from conversion.add.grids.patches import Patches, cut_rasters, read_patches, to_numeric_array
from conversion.add.grids.roles import ArrayRoles, assign_roles
from conversion.add.grids.samples import make_samples
from conversion.add.grids.sources import ArraySet, read_array_sets
from conversion.add.grids.specification import GridSpecification
from conversion.add.specification import build_by_specification
from conversion.add.values import to_numpy
from conversion.messages import format_truncated_list, prefix_errors
from conversion.parsed import GridSample, Parsed
from conversion.tables import match_column_name
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.manifest import Manifest
from hub_datasets.storage.notes import Note
from hub_datasets.storage.store import DatasetRoot


def add_grids(
    name: str,
    source: object,
    targets: str | ArrayLike | None = None,
    *,
    valid: str | ArrayLike | None = None,
    domain: str | ArrayLike | None = None,
    group: str | ArrayLike | None = None,
    split: str | ArrayLike | None = None,
    channels: Sequence[str] | None = None,
    reference: Sequence[float] | Mapping[str, float] | None = None,
    patch_size: int = 16,
    blocks: tuple[int, int] | None = None,
    nodata: float | None = None,
    licence: str = "",
    credit: str = "",
    synthetic: bool = False,
    out: DatasetRoot = "gtx",
    progress: bool = False,
    dry_run: bool = False,
    on_specification: Callable[[GridSpecification], None] | None = None,
) -> Manifest | GridSpecification:
    """Add your own grids to a dataset directory as the config `name`, or replace it.

    Args:
        name: The config's name.
        source: An array of shape (patches, channels, height, width); a dict of arrays; or one or more .npz files or
            directories of .npy files. Those hold either `patches` or rasters of one size. The next five arguments are
            arrays, or names of arrays in the source.
        targets: The value to predict in each cell: of shape (patches, height, width), or a raster.
        valid: Likewise, and not 0 where a cell counts. A cell that lacks a channel or the target never counts.
        domain: Each patch's region, or a raster of regions, of which each patch takes the most frequent.
        group: Likewise, for patches that must stay in one split. Identical patches are always one group.
        split: Likewise, for your own train, validation and test splits. "none" ignores those in the source.
        channels: The channels' names. For rasters, those to use; by default, all that have no other role.
        reference: The known importance of each channel, with its sign: in order, or by name.
        patch_size: The side of the patches that rasters are cut into.
        blocks: The rows and columns of rectangles into which rasters are divided, as domains.
        nodata: A value that stands for a missing one, as NaN does.
        licence: An id such as "cc-by-4.0". Without an open licence, the data is not redistributable.
        credit: Who made the data.
        synthetic: Whether summaries and the card say that the data is simulated.
        out: The dataset directory.
        progress: Whether to show a progress bar.
        dry_run: Whether to validate the data and return the specification, without writing.
        on_specification: A function that is called with the specification before anything is written.

    Returns:
        The new manifest, or with `dry_run` the specification.

    Raises:
        InvalidInputError: An array is absent or has the wrong shape, or a file is corrupt or larger than memory.
        OSError: A source cannot be read, or `out` cannot be written.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(60, 3, 16, 16))
        >>> add_grids("land", x, x[:, 0] - x[:, 1], channels=["people", "slope", "noise"]).shape
        (16, 16)
    """
    config = make_user_config(name, "grid", "regression", licence, credit, synthetic=synthetic)
    split_keyword = split if isinstance(split, str) and split in ("none", "file") else None
    arguments = {
        "targets": targets,
        "valid": valid,
        "domain": domain,
        "group": group,
        "split": None if split_keyword else split,
        "channels": channels,
        "reference": reference,
    }
    array_sets = read_array_sets(source, infer_splits=split_keyword != "none")
    notes: list[str] = []
    role_sets = []
    patch_sets = []
    for array_set in array_sets:
        with prefix_errors(array_set.location):
            roles = assign_roles(array_set.arrays, arguments, ignored_roles=["split"] if split_keyword else [])
            patches = _make_patches(array_set, roles, patch_size, blocks, nodata)
            role_sets.append(roles)
            patch_sets.append((array_set, patches))
            _validate_channels(patches, patch_sets[0][1])

    first_set, first_patches = patch_sets[0]
    with prefix_errors(first_set.location):
        reference_vector = _make_reference_vector(role_sets[0].values.get("reference"), first_patches.channels)
    edge_cell_count = sum(patches.edge_cell_count or 0 for _, patches in patch_sets)
    if edge_cell_count:
        notes.append(f"{edge_cell_count:,} cells at the right and bottom edges fill no patch, and were left out.")
    if first_patches.edge_cell_count is None and role_sets[0].unassigned:
        notes.append(Note("Some arrays were not used.", format_truncated_list(role_sets[0].unassigned, limit=50)))
    samples = make_samples(patch_sets, notes)

    role_names = role_sets[0].names
    specification = GridSpecification(
        layout="patches" if first_patches.edge_cell_count is None else "rasters",
        patch_count=len(samples),
        patch_shape=first_patches.y.shape[1:],
        targets=role_names["targets"],
        valid=role_names.get("valid"),
        domain=role_names.get("domain"),
        blocks=blocks,
        group=role_names.get("group"),
        split=role_names.get("split", "file" if first_set.split else None),
        channels=tuple(first_patches.channels),
        reference=reference_vector,
        nodata=nodata,
    )
    parsed = Parsed[GridSample](
        config,
        samples,
        feature_names=specification.channels,
        shape=specification.patch_shape,
        reference=specification.reference,
        files=[file for array_set in array_sets for file in array_set.files],
        notes=notes,
    )
    return build_by_specification(
        lambda temporary_directory: (specification, lambda: parsed),
        out=out,
        progress=progress,
        dry_run=dry_run,
        on_specification=on_specification,
    )


def _make_patches(
    array_set: ArraySet, roles: ArrayRoles, patch_size: int, blocks: tuple[int, int] | None, nodata: float | None
) -> Patches:
    if "patches" in roles.values and to_numpy(roles.values["patches"]).ndim >= 3:
        if blocks:
            raise InvalidInputError("`blocks` (--blocks) divides rasters, but these are patches: pass their `domain`")
        return read_patches(roles, nodata)
    rasters = array_set.arrays
    if "channels" not in roles.values:
        channel_names = set(roles.unassigned)
        if to_numpy(roles.values.get("patches")).ndim == 2:  # a raster named x is a channel like the others
            channel_names.add(roles.names["patches"])
        rasters = {name: raster for name, raster in rasters.items() if name in channel_names}
    return cut_rasters(roles, rasters, patch_size=patch_size, blocks=blocks, nodata=nodata)


def _validate_channels(patches: Patches, first_patches: Patches) -> None:
    """Validate that the channel names are distinct, and that all sets have the same channels and patch shape."""
    if len(set(patches.channels)) < len(patches.channels):
        raise InvalidInputError(f"two of `channels` have the same name: {format_truncated_list(patches.channels)}")
    if patches.channels != first_patches.channels or patches.x.shape[1:] != first_patches.x.shape[1:]:
        raise InvalidInputError(
            f"expected patches like the first source's, of shape {first_patches.x.shape[1:]} with the channels "
            f"{format_truncated_list(first_patches.channels)}; got {patches.x.shape[1:]} with "
            f"{format_truncated_list(patches.channels)}"
        )


def _make_reference_vector(reference: object, channels: Sequence[str]) -> tuple[float, ...]:
    if reference is None:
        return ()
    if hasattr(reference, "items"):  # a dict or a pandas Series
        values = {match_column_name(name, channels, noun="channel"): value for name, value in reference.items()}
        missing_channels = [channel for channel in channels if channel not in values]
        if missing_channels:
            raise InvalidInputError(f"`reference` has no value for {format_truncated_list(missing_channels)}")
        reference = [values[channel] for channel in channels]
    vector = to_numeric_array(reference, "reference", (len(channels),)).astype(float)
    if not (np.isfinite(vector).all() and vector.any()):
        raise InvalidInputError(f"`reference` (--reference) must be finite and not all 0, got {vector.tolist()}")
    return tuple(vector.tolist())
