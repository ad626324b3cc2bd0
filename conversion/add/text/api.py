"""`add_text`."""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path

from conversion.add.config import make_user_config
from conversion.add.specification import build_by_specification
from conversion.add.text.columns import ColumnChoice
from conversion.add.text.samples import read_text_samples
from conversion.add.text.specification import TextOptions, TextSpecification, infer_text_specification
from conversion.files import require_file
from conversion.formats.offsets import OFFSET_UNITS, OffsetUnit
from conversion.formats.spans import SpanFormat
from conversion.parsed import Parsed
from hub_datasets.errors import InvalidInputError
from hub_datasets.storage.manifest import Manifest
from hub_datasets.storage.store import DatasetRoot


def add_text(
    name: str,
    source: str | PathLike[str] | Iterable[object],
    label: ColumnChoice = None,
    spans: ColumnChoice = None,
    *,
    text: str | None = None,
    question: ColumnChoice = None,
    id: ColumnChoice = None,
    domain: ColumnChoice = None,
    group: ColumnChoice = None,
    split: ColumnChoice = None,
    class_names: Sequence[str] | None = None,
    span_format: SpanFormat | None = None,
    offsets: OffsetUnit | None = None,
    end_included: bool = False,
    sheet: str | None = None,
    encoding: str = "utf-8",
    licence: str = "",
    credit: str = "",
    synthetic: bool = False,
    out: DatasetRoot = "gtx",
    progress: bool = False,
    dry_run: bool = False,
    on_specification: Callable[[TextSpecification], None] | None = None,
) -> Manifest | TextSpecification:
    """Add your own texts to a dataset directory as the config `name`, or replace it.

    With labels the task is classification, and the spans are rationales. Without labels it is answering if there are
    questions, and otherwise detection. For any column, "none" ignores the default one.

    Args:
        name: The new config's name.
        source: A file or a list of `Path`s (SQuAD JSON, JSON Lines, JSON, CSV, Excel or Parquet), a DataFrame, a list
            of dicts, or a list of texts.
        label: The column of labels, if it has an unusual name, or one label for each text.
        spans: The same for each text's spans, such as [(0, 5), (9, 14)] or ["quoted words"].
        text: The column of texts, if it has an unusual name.
        question: The column of questions, or the questions.
        id: The column of ids, or the ids. By default, the rows' positions.
        domain: The column that names the language or site, the values, or "file" for each file's name.
        group: The same for rows that must stay in one split. By default, those with the same text.
        split: The column that assigns rows to train, validation and test, or the values. By default, a column named
            `split`, or else the names of the files or their directories. "none" assigns the splits by group.
        class_names: The classes in order. Labels may then be their indices.
        span_format: "spans" if a list of numbers is a start and an end, or "positions" if it lists every marked
            position. By default, inferred.
        offsets: What the spans' numbers count, from 0. By default, characters, unless the spans contradict that.
        end_included: Whether a span's end is its last position, instead of the one after.
        sheet: The workbook's sheet, if several hold a table.
        encoding: The encoding of text files.
        licence: Such as "cc-by-4.0". Without an open licence, the data is not redistributable.
        credit: Who wrote and labelled the data.
        synthetic: Whether summaries and the card say that the data is simulated.
        out: The dataset directory.
        progress: Whether to show a progress bar.
        dry_run: Return the specification, and write nothing.
        on_specification: Called with the specification before the samples are read by it.

    Returns:
        The new manifest, or in a dry run the specification.

    Raises:
        InvalidInputError: A row is invalid, or the data has two plausible readings. The message names the option that
            settles it. Nothing is written.
        OSError: A file cannot be read, or `out` cannot be written.

    Example:
        >>> manifest = add_text("reviews", ["A superb film.", "A dull film."], ["good", "bad"], [["superb"], ["dull"]])
        >>> manifest.class_names
        ('bad', 'good')
    """
    make_user_config(name, "text", "classification")  # rejects an invalid name before any work
    if offsets is not None and offsets not in OFFSET_UNITS:
        raise InvalidInputError(f"offsets must be one of {', '.join(OFFSET_UNITS)}, got {offsets!r}")
    if span_format not in (None, "spans", "positions"):
        raise InvalidInputError(f"span_format must be 'spans' or 'positions', got {span_format!r}")
    sources: list[object] = [source]
    if isinstance(source, list | tuple) and source and all(isinstance(item, PathLike) for item in source):
        sources = list(source)
    paths = [Path(item) for item in sources if isinstance(item, str | PathLike)]
    for path in paths:
        require_file(path)
    options = TextOptions(
        choices={
            "text": text,
            "label": label,
            "spans": spans,
            "question": question,
            "id": id,
            "domain": domain,
            "group": group,
            "split": split,
        },
        span_format=span_format,
        offset_unit=offsets,
        is_end_included=end_included,
        encoding=encoding,
        sheet=sheet,
    )

    def infer_specification(temporary_directory: Path) -> tuple[TextSpecification, Callable[[], Parsed]]:
        notes: list[str] = []
        specification, source_rows = infer_text_specification(sources, options, notes)

        def read_samples() -> Parsed:
            samples, classes = read_text_samples(specification, source_rows, class_names, notes)
            source_rows.clear()  # frees the rows before the samples are written
            has_masks = any(sample["explanation"] for sample in samples)
            mask_origin = "The spans that its author marked." if has_masks else ""
            config = make_user_config(
                name, "text", specification.task, licence, credit, masks=mask_origin, synthetic=synthetic
            )
            return Parsed(config, samples, class_names=classes, files=paths, notes=notes)

        return specification, read_samples

    return build_by_specification(
        infer_specification, out=out, progress=progress, dry_run=dry_run, on_specification=on_specification
    )
