"""Readers for SQuAD, XQuAD and CUAD."""

import re
from collections.abc import Iterator
from pathlib import Path

from conversion.archives import unpacked
from conversion.formats.squad import read_squad_samples
from conversion.parsed import Parsed, TextSample
from conversion.sources.lookup import find_source_files
from hub_datasets.catalog import Config
from hub_datasets.errors import InvalidInputError

_CUAD_SPLITS = {"train_separate_questions.json": "train", "test.json": "test"}


def read_squad(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[TextSample]]:
    """Read SQuAD 1.1 or 2.0. The publisher's `dev` set becomes the `test` split."""
    paths = find_source_files(config, source)

    def iter_samples() -> Iterator[TextSample]:
        for file_name, path in paths.items():
            source_split = file_name.split("-")[0]  # such as dev-v1.1.json
            for sample in read_squad_samples(path):
                sample["domain"] = "en"
                sample["source_split"] = source_split
                yield sample

    return [Parsed(config, iter_samples(), test_splits=["dev"], files=list(paths.values()))]


def read_xquad(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[TextSample]]:
    """Read XQuAD, with one domain for each language. The translations of an article are one group."""
    paths = find_source_files(config, source)

    def iter_samples() -> Iterator[TextSample]:
        for file_name, path in paths.items():
            language = file_name.split(".")[1]  # such as xquad.de.json
            for sample in read_squad_samples(path):
                sample["id"] = f"{language}/{sample['id']}"  # translations have the same question id
                sample["domain"] = language
                sample["source_split"] = "test"
                yield sample

    return [Parsed(config, iter_samples(), test_splits=["test"], files=list(paths.values()))]


def read_cuad(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[TextSample]]:
    """Read CUAD, whose answers to one question are parts of one clause and not alternatives.

    The training file has a separate entry for each part, with an index appended to the id.
    """
    paths = find_source_files(config, unpacked(source, temporary_directory, config), list(_CUAD_SPLITS))
    clauses: dict[tuple[str, str], TextSample] = {}
    for file_name, path in paths.items():
        source_split = _CUAD_SPLITS[file_name]
        for entry in read_squad_samples(path):
            clause_id = re.sub(r"_\d+$", "", entry["id"]) if source_split == "train" else entry["id"]
            empty_clause = TextSample(
                id=clause_id, x=entry["x"], explanation=[], group=entry["group"], domain="en", source_split=source_split
            )
            clause = clauses.setdefault((source_split, clause_id), empty_clause)
            if clause["x"] != entry["x"]:
                raise InvalidInputError(f"{path}: the entries of {clause_id} differ in their question or contract")
            masks = [clause["explanation"], entry["explanation"], *entry["alternatives"]]
            clause["explanation"] = [span for mask in masks if mask for span in mask]
            clause["y"] = int(bool(clause["explanation"]))
    return [Parsed(config, clauses.values(), test_splits=["test"], files=list(paths.values()))]
