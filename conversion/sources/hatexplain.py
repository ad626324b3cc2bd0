"""Reader for HateXplain. The posts are offensive, so no message quotes one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from conversion.files import JsonValue, read_json
from conversion.formats.word_marks import combine_word_marks
from conversion.messages import format_count
from conversion.parsed import Parsed, Span, TextSample
from conversion.sources.lookup import find_source_files
from conversion.splits import SplitName
from hub_datasets.catalog import Config
from hub_datasets.errors import InvalidInputError

_POSTS_FILE = "dataset.json"
_DIVISIONS_FILE = "post_id_divisions.json"
_CLASS_NAMES = ("hatespeech", "normal", "offensive")  # in the publisher's order
_SPLITS: dict[str, SplitName] = {"train": "train", "val": "validation", "test": "test"}
_PLATFORMS = ("gab", "twitter")
_OVERLONG_RATIONALE_POST_ID = "24439295_gab"  # one of its rationales has a surplus element


def read_hatexplain(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[TextSample]]:
    """Read the posts that the publisher assigned to a split, with one domain for each platform."""
    paths = find_source_files(config, source)
    for file_name in (_POSTS_FILE, _DIVISIONS_FILE):
        if file_name not in paths:
            raise InvalidInputError(f"{source}: {file_name} is missing. {config.access}")
    posts = read_json(paths[_POSTS_FILE])
    if not isinstance(posts, dict):
        raise InvalidInputError(f"{paths[_POSTS_FILE]}: expected an object of posts by id, got {type(posts).__name__}")

    samples = []
    groups_by_text: dict[tuple[str, str], str] = {}
    for source_split, post_id in _iter_post_ids(paths[_DIVISIONS_FILE]):
        sample = _parse_post(post_id, posts.get(post_id), paths[_POSTS_FILE])
        sample["group"] = groups_by_text.setdefault((sample["x"]["context"], source_split), post_id)
        sample["source_split"] = source_split
        sample["split"] = _SPLITS[source_split]
        samples.append(sample)

    notes = []
    if unassigned_count := len(posts) - len(samples):
        notes.append(f"{format_count(unassigned_count, 'post')} in none of the publisher's splits: left out.")
    split_counts = Counter(text for text, _ in groups_by_text)
    if shared_count := sum(count > 1 for count in split_counts.values()):
        notes.append(f"{format_count(shared_count, 'text')} in more than one of the publisher's splits: kept in each.")
    files = list(paths.values())
    return [Parsed(config, samples, class_names=_CLASS_NAMES, test_splits=["test"], files=files, notes=notes)]


def _iter_post_ids(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the publisher's split and the id of each post."""
    divisions = read_json(path)
    for source_split in _SPLITS:
        post_ids = divisions.get(source_split) if isinstance(divisions, dict) else None
        if not isinstance(post_ids, list):
            raise InvalidInputError(f"{path}: expected a list of post ids under the key {source_split!r}")
        for post_id in post_ids:
            yield source_split, str(post_id)


def _parse_post(post_id: str, post: JsonValue, path: Path) -> TextSample:
    location = f"{path}, post {post_id}"
    if post is None:
        raise InvalidInputError(f"{location}: it is listed in {_DIVISIONS_FILE}, but is missing")
    try:
        tokens = post["post_tokens"]
        context = " ".join(tokens)
        label_counts = Counter(annotator["label"] for annotator in post["annotators"])
        rationales = post["rationales"]
        if post_id == _OVERLONG_RATIONALE_POST_ID:
            rationales = [marks[: len(tokens)] for marks in rationales]
        has_valid_rationales = all(len(marks) == len(tokens) and set(marks) <= {0, 1} for marks in rationales)
    except (LookupError, TypeError) as error:
        raise InvalidInputError(f"{location}: expected the lists post_tokens, annotators and rationales") from error
    if not has_valid_rationales:
        raise InvalidInputError(f"{location}: a rationale must have a 0 or 1 for each of the {len(tokens)} tokens")
    label = next((name for name in _CLASS_NAMES if 2 * label_counts[name] > label_counts.total()), None)
    if label is None:
        raise InvalidInputError(f"{location}: expected a majority for one of the labels {', '.join(_CLASS_NAMES)}")

    explanation, alternatives = combine_word_marks(_locate_tokens(tokens), rationales)
    return TextSample(
        id=post_id,
        x={"question": "", "context": context},
        y=_CLASS_NAMES.index(label),
        explanation=explanation,
        alternatives=alternatives,
        domain=next((platform for platform in _PLATFORMS if platform in post_id.split("_")), "unknown"),
    )


def _locate_tokens(tokens: Sequence[str]) -> list[Span]:
    """Return each token's span in the tokens joined by spaces. A token may itself contain a space."""
    spans = []
    start = 0
    for token in tokens:
        spans.append((start, start + len(token)))
        start += len(token) + 1
    return spans
