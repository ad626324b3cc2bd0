"""The exports of text annotation tools that are not plain records of a text, a label and spans."""

from collections.abc import Sequence
from typing import NamedTuple

from conversion.files import JsonValue
from conversion.messages import prefix_errors
from conversion.tables.json import JsonRecords
from hub_datasets.catalog.config import JsonObject
from hub_datasets.errors import InvalidInputError

ALTERNATIVES_KEY = "alternative spans"
_PRODIGY_ANSWERS = ("accept", "reject", "ignore")


class FlattenedExport(NamedTuple):
    """Plain records, the tool that exported them if it is known, and the number of records without an annotation."""

    records: JsonRecords
    tool: str | None = None
    omitted_count: int = 0


def flatten_export(export: JsonRecords, source_name: str) -> FlattenedExport:
    """Convert Label Studio's and Prodigy's records to plain ones. Any other records are returned unchanged.

    A task that was skipped or rejected has no known label, so it is omitted.
    """
    objects = [record for record in export.records if isinstance(record, dict)]
    if not objects or len(objects) < len(export.records):
        return FlattenedExport(export)
    if all(isinstance(task.get("data"), dict) and isinstance(task.get("annotations"), list) for task in objects):
        tool = "Label Studio"
        flatten_task = _flatten_label_studio_task
    elif all(task.get("answer") in _PRODIGY_ANSWERS and "question" not in task for task in objects):
        tool = "Prodigy"
        flatten_task = _flatten_prodigy_task
    else:
        return FlattenedExport(export)

    records: list[JsonValue] = []
    numbers = []
    for number, task in zip(export.numbers, objects, strict=True):
        with prefix_errors(f"{source_name}, {export.unit} {number}"):
            record = flatten_task(task)
        if record is not None:
            records.append(record)
            numbers.append(number)
    return FlattenedExport(JsonRecords(records, numbers, export.unit), tool, len(objects) - len(records))


def _flatten_prodigy_task(task: JsonObject) -> JsonObject | None:
    if task["answer"] != "accept":
        return None
    record = {key: value for key, value in task.items() if key != "answer"}
    if task.get("accept"):  # the selected options of the choice interface
        record["label"] = task["accept"]
    return record


def _flatten_label_studio_task(task: JsonObject) -> JsonObject | None:
    """Take the first annotation's spans as the mask, and those of further annotations as alternatives."""
    try:
        annotations = [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]
        values = [
            [result["value"] for result in annotation["result"] if "value" in result] for annotation in annotations
        ]
        masks = [[value for value in annotation_values if "start" in value] for annotation_values in values]
        choices = [_get_choices(annotation_values) for annotation_values in values]
    except (KeyError, TypeError, AttributeError) as error:
        raise InvalidInputError(f"not a Label Studio task ({type(error).__name__}: {error})") from None
    if not annotations:
        return None
    if any(choice != choices[0] for choice in choices) or (not choices[0] and any(masks) and not all(masks)):
        raise InvalidInputError("its annotations disagree on the label: export one annotation for each task")
    record = {"id": task.get("id"), **task["data"], "spans": masks[0], ALTERNATIVES_KEY: masks[1:]}
    if record["id"] is None:
        del record["id"]
    if choices[0]:
        record["label"] = choices[0]
    return record


def _get_choices(values: Sequence[JsonObject]) -> list[JsonValue]:
    """Return the classes chosen for the whole text. A choice with `start` belongs to one span."""
    return [choice for value in values if "start" not in value for choice in value.get("choices", ())]
