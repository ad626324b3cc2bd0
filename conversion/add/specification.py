"""The two steps of every `gtx add`: infer an explicit specification, then read the files by it."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from conversion.parsed import Parsed
from conversion.pipeline import build
from hub_datasets.storage.manifest import Manifest
from hub_datasets.storage.store import DatasetRoot


class Specification(Protocol):
    """How a user's files are read. It names the user's columns and files, so it is shown but never stored."""

    def describe(self) -> Mapping[str, str]:
        """Return each field's value, by the option that sets it, such as `{"--label": "stars"}`."""


def build_by_specification[SpecificationT: Specification](
    infer_specification: Callable[[Path], tuple[SpecificationT, Callable[[], Parsed]]],
    *,
    out: DatasetRoot,
    raw: bool = False,
    progress: bool,
    dry_run: bool,
    on_specification: Callable[[SpecificationT], None] | None,
) -> Manifest | SpecificationT:
    """Infer a specification, and unless `dry_run` is set, read the data by it and add it to `out`.

    Args:
        infer_specification: Takes a temporary directory, and returns the specification and a function that reads by it.
        out: The dataset directory. A dry run does not create it.
        raw: For a series, write `NAME_raw`.
        progress: Whether to show a progress bar.
        dry_run: Return the specification, and write nothing.
        on_specification: Called with the specification before the data is read.

    Returns:
        The new manifest, or in a dry run the specification.
    """

    def infer_and_report(temporary_directory: Path) -> tuple[SpecificationT, Callable[[], Parsed]]:
        specification, read = infer_specification(temporary_directory)
        if on_specification is not None:
            on_specification(specification)
        return specification, read

    if dry_run:
        with tempfile.TemporaryDirectory(prefix="gtx-") as temporary_directory:
            return infer_and_report(Path(temporary_directory))[0]
    return build(lambda temporary_directory: infer_and_report(temporary_directory)[1](), out, raw, progress)
