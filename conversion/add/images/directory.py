"""Reading a directory of images, with its annotations, tables and lists of splits."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from conversion.add.images import annotation_files
from conversion.add.images.label_table import find_label_table, join_table
from conversion.add.images.listing import DirectoryListing, list_directory
from conversion.add.images.paths import ImageIndex, ImagePathInfo, make_ids
from conversion.add.images.records import (
    DEFAULT_DOMAIN,
    DIRECTORY_SOURCE,
    ROLES,
    AnnotationFormat,
    ImageCollection,
    ImageRecord,
    Role,
    find_normal_labels,
    note_omitted,
)
from conversion.add.images.split_lists import apply_split_lists, find_split_lists
from conversion.formats.annotations import AnnotatedImage
from conversion.formats.coco import is_coco_file
from conversion.formats.voc import BoxOrigin, apply_box_origin, infer_box_origin, read_mask_classes
from conversion.tables.cells import format_cell
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.split_names import parse_split_name


@dataclass(frozen=True, kw_only=True)
class DirectoryOptions:
    """The arguments of `add_images` that apply to a directory. None means that the value is inferred.

    Attributes:
        mask_directory: The argument `masks`.
        annotations: Annotation files, or directories of them.
        annotation_format: The format to read.
        box_origin: The first coordinate of a Pascal VOC box.
        table: The argument `labels`.
        columns: The column or COCO key for "image", "label", "domain", "group" and "split".
        use_split_lists: Whether files such as train.txt are read.
        normal: The label of normal images.
        encoding: The encoding of `table`.
    """

    mask_directory: Path | None
    annotations: Sequence[Path]
    annotation_format: AnnotationFormat | None
    box_origin: BoxOrigin | None
    table: object
    columns: Mapping[str, str | None]
    use_split_lists: bool
    normal: str | None
    encoding: str


def read_directory(root: Path, options: DirectoryOptions, notes: list[str]) -> ImageCollection:
    """Find the images under `root`, and the annotations, label, domain, group and split of each."""
    mask_directory = options.mask_directory
    if mask_directory is not None and not mask_directory.is_dir():
        mask_directory = root / mask_directory
    listing = list_directory(root, mask_directory, notes)
    index = ImageIndex(root, listing.images)
    records = _make_records(listing)
    collection = ImageCollection(records=[], is_voc_layout=listing.is_voc_layout)

    _attach_annotations(collection, listing, index, records, options, notes)
    if collection.annotation_format == "coco":
        annotated_paths = {path for path, record in records.items() if record.shapes}
        records = _retain_records(records, annotated_paths, "the annotations", notes)
    if options.use_split_lists:
        split_lists = find_split_lists(listing.other_files, has_mask_files=collection.annotation_format == "masks")
        split_lists = apply_split_lists(split_lists, index, records)
        collection.metadata_files.extend(split_lists)
        # Without a list of training images, the unlisted images are the training images.
        if any(parse_split_name(path.stem) == "train" for path in split_lists):
            listed_paths = {path for path, record in records.items() if record.source_splits}
            records = _retain_records(records, listed_paths, "any split", notes)
    _apply_directory_roles(collection, list(records.values()), options)

    table = find_label_table(root, listing.other_files) if options.table is None else options.table
    if table is not None:
        listed_paths, role_columns = join_table(table, index, records, options.columns, options.encoding)
        records = _retain_records(records, listed_paths, "the table", notes)
        collection.role_sources.update(role_columns)
        if isinstance(table, str | PathLike):
            collection.metadata_files.append(Path(table))
    collection.records = list(records.values())
    for role in ROLES:
        _apply_requested_role(collection, role, options.columns[role], has_table=table is not None)
    return collection


def _make_records(listing: DirectoryListing) -> dict[Path, ImageRecord]:
    """Make a record for each image. Its innermost directory is its label, and the others are its domain."""
    directories = _get_distinguishing_directories(listing.images)
    root_depth = len(listing.root.parts)
    ids = make_ids([Path(*path.parts[root_depth:]) for path in listing.images])
    records = {}
    for (path, info), image_id in zip(listing.images.items(), ids, strict=True):
        *outer_names, directory_name = directories[path] or [""]
        records[path] = ImageRecord(
            id=image_id,
            image=path,
            label=directory_name,
            domain="/".join(outer_names) or DEFAULT_DOMAIN,
            directory_name=directory_name,
            source_splits={DIRECTORY_SOURCE: info.split} if info.split else {},
        )
    return records


def _get_distinguishing_directories(images: Mapping[Path, ImagePathInfo]) -> dict[Path, tuple[str, ...]]:
    """Remove the directories that contain every image, and those that are only named after their image."""
    directories = {path: info.directories for path, info in images.items()}
    if all(info.directories[-1:] == (info.stem,) for info in images.values()):
        directories = {path: names[:-1] for path, names in directories.items()}
    common_count = 0
    for names_at_depth in zip(*set(directories.values()), strict=False):
        if len(set(names_at_depth)) > 1:
            break
        common_count += 1
    return {path: names[common_count:] for path, names in directories.items()}


def _attach_annotations(
    collection: ImageCollection,
    listing: DirectoryListing,
    index: ImageIndex,
    records: Mapping[Path, ImageRecord],
    options: DirectoryOptions,
    notes: list[str],
) -> None:
    """Add the masks or shapes to `records`, and describe their format in `collection`."""
    base_directories = annotation_files.list_annotation_files(options.annotations)
    if not options.annotations:
        base_directories = dict.fromkeys(listing.other_files, listing.root)
    annotation_format = options.annotation_format or _infer_format(listing, list(base_directories), options)
    collection.annotation_format = annotation_format
    if annotation_format is None:
        return

    if annotation_format == "masks":
        is_directory_per_image = annotation_files.attach_masks(listing, records, notes)
        if is_directory_per_image:
            for record in records.values():
                _remove_innermost_directory(record)
        if listing.is_voc_layout:
            collection.mask_values = read_mask_classes(listing.other_files)
        return

    if listing.masks:
        notes.append(f"The annotations give the masks, so {len(listing.masks):,} mask files were not used.")
    if annotation_format == "coco":
        coco_files = [path for path in base_directories if path in options.annotations or is_coco_file(path)]
        annotation_files.attach_coco_shapes(index, records, coco_files, notes)
        collection.metadata_files.extend(coco_files)
    else:
        files = annotation_files.attach_sidecar_shapes(listing, records, base_directories, annotation_format, notes)
        collection.metadata_files.extend(files)
    if annotation_format == "voc":
        shapes = [record.shapes for record in records.values() if record.shapes]
        collection.box_origin = infer_box_origin(shapes) if options.box_origin is None else options.box_origin
        apply_box_origin(shapes, collection.box_origin)


def _infer_format(
    listing: DirectoryListing, files: Sequence[Path], options: DirectoryOptions
) -> AnnotationFormat | None:
    if options.annotations:
        # If no file has a known format, COCO's reader reports what the first one lacks.
        return annotation_files.infer_annotation_format(files, mask_files=[]) or "coco"
    if options.mask_directory is not None:
        return "masks"
    return annotation_files.infer_annotation_format(files, list(listing.masks))


def _remove_innermost_directory(record: ImageRecord) -> None:
    """Take the label and domain from the directories above one that contains only this image."""
    if record.label != record.id.rpartition("/")[2]:  # otherwise `_make_records` has removed it
        outer_names, _, record.label = ("" if record.domain == DEFAULT_DOMAIN else record.domain).rpartition("/")
        record.domain = outer_names or DEFAULT_DOMAIN


def _apply_directory_roles(
    collection: ImageCollection, records: Sequence[ImageRecord], options: DirectoryOptions
) -> None:
    """Clear the labels and domains that directories gave, where the annotations or options take precedence."""
    # Shapes name their own classes. Beside sidecars, a directory such as good/ holds the images that have none.
    has_normal_directory = bool(find_normal_labels((record.label for record in records), options.normal))
    has_own_classes = collection.annotation_format == "coco" or (
        collection.annotation_format not in (None, "masks") and not has_normal_directory
    )
    is_directory_reassigned = DIRECTORY_SOURCE in (options.columns["domain"], options.columns["group"])
    for record in records:
        if has_own_classes or is_directory_reassigned:
            record.label = ""
        if has_own_classes:
            record.domain = DEFAULT_DOMAIN
    if any(record.label for record in records):
        collection.role_sources["label"] = DIRECTORY_SOURCE
    if any(record.domain != DEFAULT_DOMAIN for record in records):
        collection.role_sources["domain"] = "the outer directories"


def _apply_requested_role(collection: ImageCollection, role: Role, source: str | None, *, has_table: bool) -> None:
    """Set `role` in every record from its directory or from the COCO key `source`. `join_table` handles columns."""
    if source == DIRECTORY_SOURCE:
        collection.role_sources[role] = DIRECTORY_SOURCE
        for record in collection.records:
            if not record.directory_name:
                raise InvalidInputError(f"{record.id} is in no directory that distinguishes it from the other images")
            setattr(record, role, record.directory_name)
    elif source is not None and not has_table:
        collection.role_sources[role] = source
        for record in collection.records:
            if record.shapes is None or collection.annotation_format != "coco":
                raise InvalidInputError(f"{source!r} names a column, but there is no table: pass it with --labels")
            setattr(record, role, _get_coco_value(record.shapes, source))


def _get_coco_value(image: AnnotatedImage, key: str) -> str:
    value = format_cell(image.record.get(key)).strip()
    if not value:
        raise InvalidInputError(
            f"{image.annotation_path}: {image.name} has no {key!r}; its keys are {', '.join(image.record)}"
        )
    return value


def _retain_records(
    records: Mapping[Path, ImageRecord], listed_paths: Collection[Path], list_description: str, notes: list[str]
) -> dict[Path, ImageRecord]:
    omitted_ids = [record.id for path, record in records.items() if path not in listed_paths]
    note_omitted(notes, omitted_ids, "image", f"not listed in {list_description}")
    return {path: record for path, record in records.items() if path in listed_paths}
