"""Reader for the Server Machine Dataset: the publisher's four directories of text files, plain or gzipped."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from conversion.formats.anomaly_intervals import (
    annotate_rows,
    make_feature_names,
    read_anomaly_intervals,
    validate_labels,
)
from conversion.parsed import Chunk, Parsed
from hub_datasets.catalog import Config
from hub_datasets.catalog.smd import SMD_DIRECTORIES
from hub_datasets.errors import InvalidInputError

_FEATURE_COUNT = 38
_TEST_DIRECTORIES = SMD_DIRECTORIES[1:]  # inputs, labels and masks


def read_smd(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[Chunk]]:
    """Read the machines in `source`, with one domain for each machine."""
    if (source / "ServerMachineDataset").is_dir():
        source /= "ServerMachineDataset"
    paths = {
        (path.name.split(".")[0], directory_name): path
        for pattern in ("machine-*.txt.gz", "machine-*.txt")
        for directory_name in SMD_DIRECTORIES
        for path in (source / directory_name).glob(pattern)
    }
    if not paths:
        raise InvalidInputError(f"{source} has no train/ or test/ directory of machine-*.txt files. {config.access}")
    machines = sorted({machine for machine, _ in paths})
    for machine in machines:
        missing_directories = [name for name in _TEST_DIRECTORIES if (machine, name) not in paths]
        if 0 < len(missing_directories) < len(_TEST_DIRECTORIES):
            missing_path = source / missing_directories[0] / f"{machine}.txt"
            raise InvalidInputError(f"{missing_path} is missing: test rows need their labels and masks")

    def iter_chunks() -> Iterator[Chunk]:
        for machine in machines:
            if (machine, "train") in paths:
                x = _read_matrix(paths[machine, "train"], _FEATURE_COUNT)
                yield Chunk(x, np.zeros(len(x), bool), domain=machine, source_split="train")
            if (machine, "test") in paths:
                inputs_path, labels_path, intervals_path = (paths[machine, name] for name in _TEST_DIRECTORIES)
                yield _read_test_chunk(machine, inputs_path, labels_path, intervals_path)

    feature_names = make_feature_names(_FEATURE_COUNT)
    return [Parsed(config, iter_chunks(), feature_names=feature_names, files=list(paths.values()))]


def _read_test_chunk(machine: str, inputs_path: Path, labels_path: Path, intervals_path: Path) -> Chunk:
    x = _read_matrix(inputs_path, _FEATURE_COUNT)
    y = _read_matrix(labels_path, 1)[:, 0]
    validate_labels(y, len(x), labels_path, inputs_path)
    intervals = read_anomaly_intervals(intervals_path, *x.shape, includes_end=False)
    masks, event_ids = annotate_rows(intervals, y, _FEATURE_COUNT, machine)
    return Chunk(x, y, domain=machine, source_split="test", explanation=masks, event=event_ids)


def _read_matrix(path: Path, column_count: int) -> NDArray[np.float64]:
    """Read a CSV file of numbers that has no header and no missing value."""
    column_types = {str(index): pa.float64() for index in range(column_count)}
    read_options = pyarrow.csv.ReadOptions(column_names=list(column_types))
    convert_options = pyarrow.csv.ConvertOptions(column_types=column_types, null_values=[])
    try:
        table = pyarrow.csv.read_csv(path, read_options, convert_options=convert_options)
    except (pa.ArrowInvalid, OSError) as error:
        raise InvalidInputError(
            f"{path} is truncated, or not rows of {column_count} numbers: {str(error)[:120]}"
        ) from error
    return np.stack([column.to_numpy() for column in table.columns]).T
