"""The exception by which a filter declines a file."""


class UnsupportedLayoutError(Exception):
    """The file uses a variant of its format that the filter cannot rewrite, so it must be transcoded."""
