"""Reader for question-answering files in SQuAD's JSON format."""

from collections.abc import Iterator
from pathlib import Path

from conversion.files import read_json
from conversion.parsed import Span, TextSample
from hub_datasets.catalog.config import JsonObject
from hub_datasets.errors import InvalidInputError


def read_squad_samples(path: Path) -> Iterator[TextSample]:
    """Yield one sample for each question, grouped by article.

    The first answer is the mask, and the others are its alternatives.
    """
    document = read_json(path)
    try:
        for article_number, article in enumerate(document["data"], start=1):
            group = str(article.get("title") or f"{path.stem}/{article_number}")
            for paragraph in article["paragraphs"]:
                for entry in paragraph["qas"]:
                    yield _parse_question(entry, paragraph["context"], group, path)
    except KeyError as error:
        raise InvalidInputError(f"{path} is not in SQuAD's format: the key {error} is missing") from error
    except (TypeError, AttributeError) as error:
        raise InvalidInputError(f"{path} is not in SQuAD's format: {error}") from error


def _parse_question(entry: JsonObject, context: object, group: str, path: Path) -> TextSample:
    question_id = str(entry["id"])
    if not (isinstance(context, str) and isinstance(entry["question"], str)):
        raise TypeError(f"question {question_id} or its context is not text")
    spans = [_parse_answer(answer, context, question_id, path) for answer in entry["answers"]]
    masks = [[span] for span in dict.fromkeys(spans)]
    if entry.get("is_impossible", not masks) == bool(masks):
        raise InvalidInputError(f"{path}, question {question_id}: is_impossible contradicts its {len(spans)} answers")
    return {
        "id": question_id,
        "x": {"question": entry["question"], "context": context},
        "y": int(bool(masks)),
        "explanation": masks[0] if masks else [],
        "alternatives": masks[1:],
        "group": group,
    }


def _parse_answer(answer: JsonObject, context: str, question_id: str, path: Path) -> Span:
    """Return the answer's span, and validate that the context has the answer's text there."""
    start = answer["answer_start"]
    if type(start) is not int:
        offset = str(start).removesuffix(".0")  # pandas may export an integer as a float
        start = int(offset) if offset.isdecimal() else -1
    expected_text = answer["text"]
    if start < 0 or not isinstance(expected_text, str):
        raise TypeError(f"question {question_id} needs a text and an integer answer_start, got {str(answer)[:80]}")
    end = start + len(expected_text)
    actual_text = context[start:end]
    if not expected_text or actual_text != expected_text:
        raise InvalidInputError(
            f"{path}, question {question_id}: the span at {start} reads {actual_text[:60]!r}, "
            f"not {expected_text[:60]!r}"
        )
    return start, end
