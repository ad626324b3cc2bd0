import pytest

from hub_datasets.suggestions import find_closest_name


@pytest.mark.parametrize(("name", "expected"), [("sqad", "SQuAD"), ("MVTEK", "mvtec"), ("imagenet", None)])
def test_find_closest_name_returns_original_spelling_or_none(name, expected):
    assert find_closest_name(name, ["SQuAD", "mvtec"]) == expected


def test_find_closest_name_applies_normalize_and_min_similarity():
    assert find_closest_name("ab", ["  ab  "], normalize=str.strip, min_similarity=1) == "  ab  "
    assert find_closest_name("ab", ["  ab  "], min_similarity=1) is None
