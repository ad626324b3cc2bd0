"""The plain text files that accompany annotations: labels, class names and lists of images."""

from pathlib import Path

from hub_datasets.errors import InvalidInputError


def read_lines(path: Path) -> list[str]:
    """Return the stripped lines of a UTF-8 file, including the empty ones."""
    try:
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"{path}: expected UTF-8 text, got an invalid byte at offset {error.start}") from None
