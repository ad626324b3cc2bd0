"""Reader for MVTec AD. Each category is a separate config."""

from pathlib import Path

from conversion.archives import unpacked
from conversion.files import list_visible_files
from conversion.parsed import ImageSample, Parsed
from hub_datasets.catalog import CONFIGS, Config
from hub_datasets.errors import InvalidInputError


def read_mvtec(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[ImageSample]]:
    """Read the categories of `config` from the archive, the dataset's directory or one category's directory."""
    category_configs = {
        name.removeprefix("mvtec_"): candidate
        for name, candidate in CONFIGS.items()
        if name != "mvtec" and config.name in (name, candidate.collection)
    }

    def is_in_requested_category(member_path: str) -> bool:
        return any(part in category_configs for part in Path(member_path).parts)

    root = unpacked(source, temporary_directory, config, include=is_in_requested_category)
    candidates = [root.resolve(), root, *sorted(root.glob("*/*/")), *sorted(root.glob("*/"))]
    directories = {directory.name.lower(): directory for directory in candidates if _is_category_directory(directory)}
    has_known_category = any(f"mvtec_{name}" in CONFIGS for name in directories)
    if len(category_configs) == 1 and _is_category_directory(root) and not has_known_category:
        directories = dict.fromkeys(category_configs, root)  # the requested category's directory was renamed

    parsed_categories = [
        _read_category(category_config, category, directories[category])
        for category, category_config in category_configs.items()
        if category in directories
    ]
    if not parsed_categories:
        example = next(iter(category_configs))
        raise InvalidInputError(f"{source} has no directory like {example}/ with train/ or test/. {config.access}")
    return parsed_categories


def _is_category_directory(directory: Path) -> bool:
    return (directory / "train").is_dir() or (directory / "test").is_dir()


def _read_category(config: Config, category: str, directory: Path) -> Parsed[ImageSample]:
    samples = []
    paths = []
    for image_path in _list_png_files(directory / "train") + _list_png_files(directory / "test"):
        source_split, defect = image_path.parts[-3:-1]
        is_defective = defect != "good"
        paths.append(image_path)
        mask_path = None
        if is_defective:
            mask_path = directory / "ground_truth" / defect / f"{image_path.stem}_mask.png"
            if not mask_path.is_file():
                raise InvalidInputError(f"{image_path} is defective, but its mask {mask_path} is missing")
            paths.append(mask_path)
        samples.append(
            ImageSample(
                id=f"{category}/{source_split}/{defect}/{image_path.stem}",
                x=image_path,
                y=int(is_defective),
                explanation=mask_path,
                domain=category,
                source_split=source_split,
                defect=defect,
            )
        )
    unused_masks = set(_list_png_files(directory / "ground_truth")) - set(paths)
    notes = [f"{len(unused_masks):,} masks have no image, and were left out."] if unused_masks else []
    return Parsed(config, samples, files=paths, notes=notes)


def _list_png_files(directory: Path) -> list[Path]:
    """List the files `directory/DEFECT/*.png` in sorted order."""
    if not directory.is_dir():
        return []
    depth = len(directory.parts) + 2
    paths = list_visible_files(directory)  # those of one depth are sorted
    return [path for path in paths if path.suffix.lower() == ".png" and len(path.parts) == depth]
