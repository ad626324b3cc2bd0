"""The scorer's exception and warning."""

from collections.abc import Iterator
from contextlib import contextmanager


class ScoringError(ValueError):
    """The attributions, masks or options passed to the scorer are invalid or ambiguous."""


class ScoreWarning(UserWarning):
    """A metric is undefined, or its confidence interval is unreliable."""


@contextmanager
def prefix_errors(prefix: object) -> Iterator[None]:
    """Prepend `prefix`, such as a path or a method name, to the message of any `ScoringError`."""
    try:
        yield
    except ScoringError as error:
        raise ScoringError(f"{prefix}: {error}") from None
