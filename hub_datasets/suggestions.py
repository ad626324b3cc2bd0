"""The search behind the "did you mean" hints of error messages."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches


def find_closest_name(
    name: str, candidates: Iterable[str], *, normalize: Callable[[str], str] = str.lower, min_similarity: float = 0.6
) -> str | None:
    """Return the candidate that is most similar to `name`, or None if none reaches `min_similarity`.

    The similarity is `difflib`'s ratio, in [0, 1], of the two names after `normalize`.
    """
    candidates_by_key = {normalize(candidate): candidate for candidate in candidates}
    keys = get_close_matches(normalize(name), candidates_by_key, n=1, cutoff=min_similarity)
    return candidates_by_key[keys[0]] if keys else None
