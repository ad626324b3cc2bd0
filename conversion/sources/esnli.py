"""Reader for e-SNLI. A context is the premise, a newline and the hypothesis, so that one mask covers both."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from conversion.formats.word_marks import combine_word_marks
from conversion.messages import format_count
from conversion.parsed import Parsed, TextSample
from conversion.sources.lookup import find_source_files
from conversion.splits import SplitName
from conversion.tables.reader import open_table
from hub_datasets.catalog import Config
from hub_datasets.errors import InvalidInputError

_CLASS_NAMES = ("entailment", "neutral", "contradiction")
_SPLITS: dict[str, SplitName] = {"train": "train", "dev": "validation", "test": "test"}
_ANNOTATOR_COUNTS = {"train": 1, "dev": 3, "test": 3}
_SENTENCE_COLUMNS = ("Sentence1", "Sentence2")
_WORD = re.compile(r"\S+")
# The id 123.jpg#2r1n has a photograph, its caption and a hypothesis. A few ids, such as vg_len4r5e, have no photograph.
_ID_SUFFIX = re.compile(r"(#\d+)?r\d+[enc]$")


def read_esnli(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[TextSample]]:
    """Read the files in `source`. Without a training file, `dev` is divided into `train` and `validation`."""
    paths = find_source_files(config, source)
    source_splits = {path: Path(file_name).stem.split("_")[1] for file_name, path in paths.items()}
    samples = []
    for path, source_split in source_splits.items():
        pairs = list(_read_pairs(path, source_split))
        if not pairs:
            raise InvalidInputError(f"{path} is truncated: it has a header and no sentence pair")
        samples.extend(pairs)

    notes = []
    if set(source_splits.values()) == {"dev", "test"}:
        notes.append("The source has no training file, so `train` and `validation` are parts of the publisher's dev.")
    split_counts = Counter(group.partition("/")[2] for group in {sample["group"] for sample in samples})
    if shared_count := sum(count > 1 for count in split_counts.values()):
        photographs = format_count(shared_count, "photograph")
        notes.append(f"{photographs} described in more than one of the publisher's splits: one group in each.")
    files = list(paths.values())
    return [Parsed(config, samples, class_names=_CLASS_NAMES, test_splits=["test"], files=files, notes=notes)]


def _read_pairs(path: Path, source_split: str) -> Iterator[TextSample]:
    marked_columns = [
        f"{sentence_column}_marked_{annotator}"
        for annotator in range(1, _ANNOTATOR_COUNTS[source_split] + 1)
        for sentence_column in _SENTENCE_COLUMNS
    ]
    expected_columns = ["pairID", "gold_label", *_SENTENCE_COLUMNS, *marked_columns]
    table = open_table(path, expected_columns)
    column_names = [table.require_column(name) for name in expected_columns]
    for batch in table.iter_batches():
        columns = [batch.get_text(name).to_pylist() for name in column_names]
        for row_number, *cells in zip(batch.row_numbers.tolist(), *columns, strict=True):
            try:
                yield _parse_pair(cells, source_split)
            except InvalidInputError as error:
                raise InvalidInputError(f"{table.format_location(row_number)}: {error}") from None


def _parse_pair(cells: Sequence[str], source_split: str) -> TextSample:
    pair_id, label, premise, hypothesis, *marked_sentences = cells
    if label not in _CLASS_NAMES:
        raise InvalidInputError(f"`gold_label` must be one of {', '.join(_CLASS_NAMES)}, got {label[:40]!r}")
    context = f"{premise}\n{hypothesis}"
    words = _split_words(context)
    annotations = [
        _parse_marks(words, f"{marked_premise} {marked_hypothesis}")
        for marked_premise, marked_hypothesis in zip(marked_sentences[::2], marked_sentences[1::2], strict=True)
        if all(marked_sentences)  # a few training pairs lack a marked copy, so their mask is unknown
    ]
    explanation, alternatives = combine_word_marks([match.span() for match in _WORD.finditer(context)], annotations)
    return TextSample(
        id=pair_id,
        x={"question": "", "context": context},
        y=_CLASS_NAMES.index(label),
        explanation=explanation,
        alternatives=alternatives,
        group=f"{source_split}/{_ID_SUFFIX.sub('', pair_id)}",
        domain="en",
        source_split=source_split,
        split=_SPLITS[source_split],
    )


def _split_words(text: str) -> list[str]:
    """Split `text` into comparable words. A marked copy differs from its sentence in white space and quotes."""
    return text.replace('"', "'").split()


def _parse_marks(words: Sequence[str], marked_text: str) -> list[bool]:
    """Return whether each of `words` is written as `*word*` in `marked_text`."""
    marked_words = _split_words(marked_text)
    if len(marked_words) != len(words):
        raise InvalidInputError(f"the sentences have {len(words)} words, but a marked copy has {len(marked_words)}")
    marks = []
    for word, marked_word in zip(words, marked_words, strict=True):
        copied_word = word.removesuffix("\\")  # the copies lack a sentence's trailing backslash
        is_marked = marked_word not in (word, copied_word)
        if is_marked and marked_word not in (f"*{word}*", f"*{copied_word}*"):
            raise InvalidInputError(f"a marked copy has {marked_word[:40]!r} in place of {word[:40]!r}")
        marks.append(is_marked)
    return marks
