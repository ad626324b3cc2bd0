"""Tables that give each image a label, domain, group or split."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from conversion.add.images.paths import ImageIndex
from conversion.add.images.records import DIRECTORY_SOURCE, ROLES, ImageRecord, Role
from conversion.add.values import validate_required_column
from conversion.tables import Table, read_text_columns
from hub_datasets.errors import InvalidInputError

COLUMN_SOURCE = "column"  # the key in `ImageRecord.source_splits` of a table's value

_DEFAULT_COLUMNS = {
    "image": ("image", "file", "file_name", "path", "image_path", "image_id", "id", "name"),
    "mask": ("mask", "mask_path", "mask_file"),
    "label": ("label", "class", "category", "y"),
    "domain": ("domain",),
    "group": ("group",),
    "split": ("split",),
}
_TABLE_FILE_NAMES = ("labels.csv", "labels.tsv", "labels.xlsx", "metadata.csv")


def find_label_table(root: Path, files: Sequence[Path]) -> Path | None:
    return next((path for path in files if path.name.lower() in _TABLE_FILE_NAMES and path.parent == root), None)


def select_columns(table: Table, requested_columns: Mapping[str, str | None]) -> dict[str, str]:
    """Return the column of each role that has one: the requested column, or else one with a conventional name."""
    columns = {
        role: table.select_column(requested_columns.get(role), *default_names)
        for role, default_names in _DEFAULT_COLUMNS.items()
        if requested_columns.get(role) != DIRECTORY_SOURCE
    }
    if columns.get("image") is None:
        raise InvalidInputError(
            f"{table.name} has no column of images: name one of {', '.join(table.names)} with --image"
        )
    return {role: column for role, column in columns.items() if column}


def join_table(
    source: object,
    index: ImageIndex,
    records: Mapping[Path, ImageRecord],
    requested_columns: Mapping[str, str | None],
    encoding: str,
) -> tuple[set[Path], dict[Role, str]]:
    """Copy each row of the table `source` to the record of its image.

    Returns:
        The images that the table lists, and the column of each role.
    """
    image_column = requested_columns.get("image")
    expected_columns = [image_column] if image_column else _DEFAULT_COLUMNS["image"]
    table, cells, row_numbers = read_text_columns(source, expected_columns, encoding=encoding)
    if not row_numbers:
        raise InvalidInputError(f"{table.name} holds no rows")
    columns = select_columns(table, requested_columns)
    role_columns = {role: columns[role] for role in ROLES if role in columns}
    if not role_columns and "split" not in columns:
        raise InvalidInputError(
            f"{table.name} has no column of labels: name one of {', '.join(table.names)} with --label"
        )
    values = {
        role: validate_required_column(table, cells[column], row_numbers, column)
        for role, column in columns.items()
        if role not in ("mask", "split")
    }

    listed_paths: set[Path] = set()
    for row_index, name in enumerate(values["image"]):
        path = index.find_image(name, Path(table.name))
        if path is None or path not in records or path in listed_paths:
            problem = "is listed twice" if path in listed_paths else f"is not among the images of {index.root}"
            raise InvalidInputError(f"{table.format_location(row_numbers[row_index])}: {name!r} {problem}")
        listed_paths.add(path)
        for role in role_columns:
            setattr(records[path], role, values[role][row_index])
        split = cells[columns["split"]][row_index].strip() if "split" in columns else ""
        if split:
            records[path].source_splits[COLUMN_SOURCE] = split
    return listed_paths, role_columns
