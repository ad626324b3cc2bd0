"""Formatting of error messages and notes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from hub_datasets.errors import InvalidInputError


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or plural, such as "1,200 patches"."""
    if count == 1:
        return f"1 {noun}"
    suffix = "es" if noun.endswith(("ch", "s")) else "s"
    return f"{count:,} {noun}{suffix}"


def format_truncated_list(names: Iterable[str], limit: int = 8) -> str:
    """Join the first `limit` names with commas and count the others. Unprintable names are escaped."""
    escaped_names = [name if name.isprintable() else repr(name) for name in names]
    text = ", ".join(escaped_names[:limit])
    if len(escaped_names) > limit:
        text += f" and {len(escaped_names) - limit} more"
    return text


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prepend `location`, unless it is None or empty, to the message of an `InvalidInputError`."""
    try:
        yield
    except InvalidInputError as error:
        if not location:
            raise
        raise InvalidInputError(f"{location}: {error}") from None
