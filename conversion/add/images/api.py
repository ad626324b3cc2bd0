"""The function that adds a user's images to a dataset directory."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import get_args

lazy from numpy.typing import ArrayLike

from conversion.add.config import make_user_config
from conversion.add.images.arrays import read_arrays, read_dataframe
from conversion.add.images.directory import DirectoryOptions, read_directory
from conversion.add.images.inference import ImageOptions, infer_samples
from conversion.add.images.label_table import COLUMN_SOURCE
from conversion.add.images.listing import require_image_member
from conversion.add.images.masks import IgnoreValue
from conversion.add.images.pixel_range import validate_pixel_range
from conversion.add.images.records import AnnotationFormat, ImageCollection
from conversion.add.images.samples import ImageTask
from conversion.add.images.specification import ImageSpecification
from conversion.add.images.split_lists import LIST_SOURCE
from conversion.add.images.splits import SPLIT_KEYWORDS
from conversion.add.specification import build_by_specification
from conversion.archives import is_archive, unpacked
from conversion.formats.mask_images import MaskPolarity, parse_mask_value
from conversion.formats.voc import BoxOrigin
from conversion.parsed import ImageSample, Parsed
from hub_datasets.catalog import Config
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.manifest import Manifest
from hub_datasets.storage.store import DatasetRoot

type _FilePath = str | PathLike[str]


def add_images(
    name: str,
    source: object,
    labels: object = None,
    masks: object = None,
    *,
    annotations: _FilePath | Sequence[_FilePath] = (),
    annotation_format: AnnotationFormat | None = None,
    box_origin: BoxOrigin | None = None,
    image: str | None = None,
    label: str | None = None,
    domain: str | ArrayLike | None = None,
    group: str | ArrayLike | None = None,
    split: str | ArrayLike | None = None,
    task: ImageTask | None = None,
    normal: str | None = None,
    class_names: Sequence[str] | None = None,
    mask_values: Mapping[int | str, str] | None = None,
    mask_polarity: MaskPolarity | None = None,
    ignore_value: IgnoreValue | None = None,
    maskless_normal: bool = False,
    pixel_range: Sequence[float] | None = None,
    encoding: str = "utf-8",
    licence: str = "",
    credit: str = "",
    synthetic: bool = False,
    out: DatasetRoot = "gtx",
    progress: bool = False,
    dry_run: bool = False,
    on_specification: Callable[[ImageSpecification], None] | None = None,
) -> Manifest | ImageSpecification:
    """Add your own images to the dataset directory as the config `name`, or replace it.

    Args:
        name: The new config's name.
        source: A directory or its archive, a DataFrame with a column of images, or an array or list of images. An
            image is a path, a file's bytes, a PIL image, or pixels: integers to 255 or floats to 1, with the channels
            first or last, or one channel of uint16.
        labels: One for each image. With a directory, a file or DataFrame that lists images and their labels.
        masks: One for each image, or None where it is unknown. With a directory, the directory of masks.
        annotations: Annotation files or their directories, if they are outside `source` or only some should be read.
        annotation_format: The format to read, if `source` has several.
        box_origin: The coordinate of the first pixel in Pascal VOC boxes. By default 1, unless a box starts at 0.
        image: The table's column of images, if it has an unusual name.
        label: Its column of labels, a key of COCO's image records, or "folder" for the name of each image's directory.
        domain: The same for the camera or site, or one value for each image.
        group: The same for images that must stay in one split. Copies of one image always do.
        split: Your own splits: a column, one value for each image, "folder", "lists" for files such as train.txt,
            "annotations" for the names of COCO files, or "none" to have them assigned by group.
        task: By default, detection if a class is normal or there are no classes.
        normal: The label of images with nothing to explain, if it is not "good", "normal" or "ok".
        class_names: The classes in order. Labels may then be their indices.
        mask_values: The only pixel values or colours that are marked, each with its class's name or "".
        mask_polarity: Whether the masks' background is black or white. Required if it could be white.
        ignore_value: The mask value of unlabelled pixels, which are not marked, or "none". By default 255 for Pascal
            VOC's masks.
        maskless_normal: Whether an image with neither a mask nor a label is normal.
        pixel_range: The values that become black and white in images of more than 8 bits. By default, the minimum and
            maximum over all such images.
        encoding: The encoding of the table of labels.
        licence: Such as "cc-by-4.0". Without an open one, the data is not redistributable.
        credit: Who made and labelled the data.
        synthetic: Whether summaries and the card state that the data is simulated.
        out: The dataset directory.
        progress: Whether to show a progress bar.
        dry_run: Whether to return the specification and write nothing.
        on_specification: Called with the specification before the images are written.

    Returns:
        The new manifest or, with `dry_run`, the specification by which `source` would be read.

    Raises:
        InvalidInputError: An argument or file is invalid, or `source` can be read in two ways.
        OSError: A file cannot be read, or `out` cannot be written.

    Example:
        >>> images = np.random.default_rng(0).random((40, 3, 64, 64))
        >>> add_images("pets", images, ["cat", "dog"] * 20).class_names
        ('cat', 'dog')
    """
    draft_config = make_user_config(name, "image", "detection")  # rejects an invalid name before any file is read
    _validate_choice("task", task, get_args(ImageTask.__value__))
    _validate_choice("annotation_format", annotation_format, get_args(AnnotationFormat.__value__))
    _validate_choice("box_origin", box_origin, get_args(BoxOrigin.__value__))
    _validate_choice("mask_polarity", mask_polarity, get_args(MaskPolarity.__value__))
    if not (isinstance(ignore_value, int) or ignore_value in (None, "none")):
        raise InvalidInputError(f"`ignore_value` (--ignore-value) must be an integer or 'none', got {ignore_value!r}")
    for mask_value in mask_values or ():
        parse_mask_value(mask_value)

    split_source = None if split is None else COLUMN_SOURCE
    if isinstance(split, str) and split in SPLIT_KEYWORDS:
        split_source = split
        split = None
    options = ImageOptions(
        task=task,
        normal=None if normal is None else str(normal),
        class_names=class_names,
        maskless_normal=maskless_normal,
        mask_values=dict(mask_values or {}),
        mask_polarity=mask_polarity,
        ignore_value=ignore_value,
        pixel_range=None if pixel_range is None else validate_pixel_range(pixel_range),
        split_source=split_source,
    )
    roles: dict[str, object] = {"image": image, "label": label, "domain": domain, "group": group, "split": split}
    annotation_paths = [Path(annotations)] if isinstance(annotations, str | PathLike) else list(map(Path, annotations))

    def read_source(temporary_directory: Path, notes: list[str]) -> ImageCollection:
        if not isinstance(source, str | PathLike):
            if annotation_paths:
                raise InvalidInputError("`annotations` requires a directory of images as `source`")
            return _read_objects(source, roles | {"mask": masks, "label": label if labels is None else labels})
        if not isinstance(masks, str | PathLike | None):
            raise InvalidInputError(f"with a directory, `masks` must be a directory too, got {type(masks).__name__}")
        directory_options = DirectoryOptions(
            mask_directory=None if masks is None else Path(masks),
            annotations=annotation_paths,
            annotation_format=annotation_format,
            box_origin=box_origin,
            table=labels,
            columns={role: _require_column_name(role, value) for role, value in roles.items()},
            use_split_lists=split_source in (None, LIST_SOURCE),
            normal=options.normal,
            encoding=encoding,
        )
        return read_directory(_open_source(Path(source), temporary_directory, draft_config), directory_options, notes)

    def infer_specification(temporary_directory: Path) -> tuple[ImageSpecification, Callable[[], Parsed[ImageSample]]]:
        notes: list[str] = []
        collection = read_source(temporary_directory, notes)
        result = infer_samples(collection, options, temporary_directory, notes)
        mask_description = "The regions that its author marked." if collection.annotation_format else ""
        config = make_user_config(
            name, "image", result.specification.task, licence, credit, masks=mask_description, synthetic=synthetic
        )
        files = collection.list_files()
        if isinstance(source, str | PathLike) and is_archive(Path(source)):
            files = [Path(source)]
        parsed = Parsed(
            config,
            result.samples,
            class_names=result.class_names,
            pixel_range=result.specification.pixel_range,
            files=files,
            notes=notes,
        )
        return result.specification, lambda: parsed

    return build_by_specification(
        infer_specification, out=out, progress=progress, dry_run=dry_run, on_specification=on_specification
    )


def _validate_choice(parameter: str, value: object, choices: Sequence[object]) -> None:
    if value is not None and value not in choices:
        option = f"--{parameter.replace('_', '-')}"
        raise InvalidInputError(f"`{parameter}` ({option}) must be one of {list(choices)}, got {value!r}")


def _require_column_name(role: str, value: object) -> str | None:
    if not isinstance(value, str | None):
        raise InvalidInputError(
            f"with a directory, `{role}` must name a column of the table of labels, a COCO key or 'folder', "
            f"got {type(value).__name__}"
        )
    return value


def _open_source(source: Path, temporary_directory: Path, config: Config) -> Path:
    """Return the directory `source`, or extract the archive `source`."""
    if is_archive(source):
        require_image_member(source)
        return unpacked(source, temporary_directory, config)
    if not source.is_dir():
        problem = "not a directory of images, or a zip or tar archive" if source.exists() else "no such directory"
        raise FileNotFoundError(f"{source}: {problem}")
    return source


def _read_objects(source: object, arguments: Mapping[str, object]) -> ImageCollection:
    if hasattr(source, "to_pandas"):
        source = source.to_pandas()
    return read_dataframe(source, arguments) if hasattr(source, "columns") else read_arrays(source, arguments)
