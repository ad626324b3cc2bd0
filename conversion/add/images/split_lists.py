"""Text files that list the images of a split, such as YOLO's train.txt and Pascal VOC's ImageSets."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from conversion.add.images.paths import ImageIndex, find_split_word
from conversion.add.images.records import ImageRecord
from conversion.formats.text_files import read_lines
from hub_datasets.errors import InvalidInputError

LIST_SOURCE = "lists"  # in place of a column of splits


def find_split_lists(files: Sequence[Path], *, has_mask_files: bool) -> list[Path]:
    """Return the files named like train.txt. Of VOC's lists, only those of the annotations' task are returned."""
    paths = [path for path in files if path.suffix.lower() == ".txt" and find_split_word(path.stem) == path.stem]
    voc_task = "Segmentation" if has_mask_files else "Main"
    return [path for path in paths if path.parts[-3:-1] == ("ImageSets", voc_task)] or paths


def apply_split_lists(paths: Sequence[Path], index: ImageIndex, records: Mapping[Path, ImageRecord]) -> list[Path]:
    """Record the split of each listed image, and return the files that list any."""
    list_paths: dict[Path, Path] = {}  # by image
    for list_path in paths:
        for line in filter(None, read_lines(list_path)):
            # A label may follow the name.
            image_path = index.find_image(line, list_path) or index.find_image(line.split()[0], list_path)
            if image_path is None or image_path not in records:
                continue
            first_list_path = list_paths.setdefault(image_path, list_path)
            if first_list_path.stem != list_path.stem:
                raise InvalidInputError(
                    f"{image_path} is listed in {first_list_path} and in {list_path}: "
                    "remove it from one, or pass --split none to allocate the splits by group"
                )
            records[image_path].source_splits[LIST_SOURCE] = list_path.stem
    return sorted(set(list_paths.values()))
