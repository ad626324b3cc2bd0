"""The exceptions that report a fault in a user's input or environment.

The command line prints these without a traceback. Any other exception, except an `OSError` and the scorer's
`ScoringError`, is a programming error and keeps its traceback.
"""

from collections.abc import Iterable

from hub_datasets.suggestions import find_closest_name


class GtxError(Exception):
    """Base class of the errors that a user can correct."""


class InvalidInputError(GtxError, ValueError):
    """An argument, or the content of a user's file, is invalid or ambiguous."""


class CorruptFileError(GtxError, ValueError):
    """A file that GTX wrote is missing, truncated or does not match its checksum."""


class FormatVersionError(GtxError, ValueError):
    """A dataset directory or run has a format version that this release cannot read."""


class HubError(GtxError, OSError):
    """A request to the Hugging Face Hub failed."""


class MissingDependencyError(GtxError, ImportError):
    """An optional dependency, such as torch or Dask, is not installed."""


def suggest_name(name: str, choices: Iterable[str]) -> str:
    """Return " Did you mean X?" for the choice nearest to a mistyped `name`, or "" if none is near."""
    closest_name = find_closest_name(name, choices)
    return f" Did you mean {closest_name}?" if closest_name else ""
