"""Synthetic copies of HAI, SWaT and WADI, with the publishers' headers, time ranges, time gaps and format errors.

`python -m benchmarks.replicas hai DIRECTORY` writes one at full size. No value comes from a real plant. Each sensor is
constant, binary, or a noisy sum of two sinusoids, and an attack moves its targets out of their normal range.
"""

import argparse
import csv
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray
lazy import openpyxl

PLANT_TABLE_DIRECTORY = Path(__file__).parents[1] / "conversion/sources/plants"
SECOND = np.timedelta64(1, "s")
_BLOCK_ROWS = 20_000
_PERIOD_SECONDS = (1801, 3607, 613, 7919, 1213, 431, 2711)


@dataclass(frozen=True)
class ReplicaFile:
    """One of the publisher's files. It is independent of the reader's declarations, so that tests detect a mismatch."""

    stem: str
    first_time: str
    row_count: int
    gap_row: int = 0  # the first row after a time gap
    gap_seconds: int = 0


class Attack(NamedTuple):
    start: np.datetime64
    end: np.datetime64
    targets: list[str]


FILES = {
    "hai": [
        ReplicaFile("train1", "2021-07-11 10:00:00", 93_601),
        ReplicaFile("train2", "2021-07-17 00:00:01", 201_600),
        ReplicaFile("train3", "2021-07-23 18:00:01", 126_000),
        ReplicaFile("train4", "2021-07-26 12:00:00", 86_401),
        ReplicaFile("train5", "2021-08-02 15:00:01", 237_600),
        ReplicaFile("train6", "2021-08-06 09:00:01", 259_200),
        ReplicaFile("test1", "2021-07-10 00:00:01", 86_400),
        ReplicaFile("test2", "2021-07-13 16:00:01", 82_800),
        ReplicaFile("test3", "2021-07-14 17:40:01", 62_400),
        ReplicaFile("test4", "2021-07-15 12:00:01", 129_600),
    ],
    "swat": [
        ReplicaFile("SWaT_Dataset_Normal_v0", "2015-12-22 16:00:00", 496_800),
        ReplicaFile("SWaT_Dataset_Attack_v0", "2015-12-28 10:00:00", 449_919, gap_row=299_000, gap_seconds=81),
    ],
    "wadi": [
        ReplicaFile("WADI_14days", "2017-09-25 18:00:00", 1_209_601),
        ReplicaFile("WADI_attackdata", "2017-10-09 18:00:00", 172_801),
    ],
    "wadi_a2": [
        ReplicaFile("WADI_14days_new", "2017-09-25 18:00:00", 784_571, gap_row=335_999, gap_seconds=264_000),
        ReplicaFile("WADI_attackdataLABLE", "2017-10-09 18:00:00", 172_801),
    ],
}
_SWAT_PADDED_COLUMNS = {"Timestamp", "MV101", "AIT201", "MV201", "P201", "P202", "P204", "MV303"}
_WADI_PREFIX = "\\\\WIN-25J4RO10SBF\\LOG_DATA\\SUTD_WADI\\LOG_DATA\\"
_WADI_PREAMBLE = [
    "Created: 10/9/2017 6:05:57.359 PM",
    "Number of rows: 1.2096E+6",
    "Interpolation interval: 1 seconds",
    "",
]
_WADI_EMPTY_COLUMNS = ("2_LS_001_AL", "2_LS_002_AL", "2_P_001_STATUS", "2_P_002_STATUS")
_WADI_INCOMPLETE_COLUMNS = ("1_AIT_002_PV", "1_AIT_004_PV", "2B_AIT_004_PV", "3_AIT_002_PV", "3_AIT_004_PV")
# The first and last row of each positive range in the labels of release A2, according to fkie-cad/ipal_datasets.
_WADI_A2_POSITIVE_RANGES = (
    *((5103, 6603), (59053, 59643), (60903, 62643), (63043, 63893), (70773, 71443), (74900, 75598), (85203, 85783)),
    *((108453, 108655), (147303, 147390), (148677, 149483), (149749, 150423), (151143, 151503), (152163, 152739)),
    (163593, 164223),
)
_WADI_A2_ATTACK_13_START = np.datetime64("2017-10-11 00:07:33")  # according to the label column


def _read_table(file_name: str) -> list[dict[str, str]]:
    with (PLANT_TABLE_DIRECTORY / file_name).open() as file:
        return list(csv.DictReader(file))


def _read_sensor_names(plant: str) -> list[str]:
    return [row["name"] for row in _read_table("sensors.csv") if row["plant"] == plant.removesuffix("_a2")]


def read_attacks(plant: str) -> list[Attack]:
    rows = _read_table(f"{plant.removesuffix('_a2')}_attacks.csv")
    return [Attack(np.datetime64(row["start"]), np.datetime64(row["end"]), row["targets"].split(";")) for row in rows]


def make_timestamps(
    plant: str, file: ReplicaFile, margin: int | None = None, fraction: float = 1
) -> NDArray[np.datetime64]:
    """Return the timestamps of the first `fraction` of a file's rows.

    With `margin`, retain only the rows within that many seconds of the boundaries of the file, its gap and each attack.
    """
    seconds = np.arange(round(file.row_count * fraction))
    seconds[file.gap_row :] += file.gap_seconds
    timestamps = np.datetime64(file.first_time) + seconds * SECOND
    if margin is None:
        return timestamps
    boundaries = [timestamps[0], timestamps[-1], timestamps[file.gap_row], _WADI_A2_ATTACK_13_START]
    for attack in read_attacks(plant):
        boundaries += [attack.start, attack.end]
    is_retained = np.zeros(len(timestamps), bool)
    for boundary in boundaries:
        start, stop = np.searchsorted(timestamps, [boundary - margin * SECOND, boundary + margin * SECOND])
        is_retained[start:stop] = True
    return timestamps[is_retained]


def simulate_sensors(timestamps: NDArray[np.datetime64], sensor_count: int) -> NDArray[np.float32]:
    """Simulate normal values of shape (sensors, rows), approximately in [0, 1]. They depend only on the timestamp."""
    sensor_parameters = np.random.default_rng(0).random((sensor_count, 3))
    seconds = (timestamps - np.datetime64("2015-01-01")) / SECOND
    sinusoids = np.sin(2 * np.pi * seconds / np.array(_PERIOD_SECONDS)[:, None])
    noise = np.random.default_rng(1).normal(0, 0.02, 100_003).astype(np.float32)
    noise_indices = seconds.astype(np.int64)
    values = np.empty((sensor_count, len(timestamps)), np.float32)
    for index, (type_quantile, weight, _) in enumerate(sensor_parameters):
        first_sinusoid = sinusoids[index % len(sinusoids)]
        second_sinusoid = sinusoids[index // len(sinusoids) % len(sinusoids)]
        signal = 0.5 + 0.4 * (weight * first_sinusoid + (1 - weight) * second_sinusoid)
        if type_quantile < 0.2:
            values[index] = 0
        elif type_quantile < 0.35:
            values[index] = signal > 0.5
        else:
            values[index] = signal + noise[(noise_indices + 997 * index) % len(noise)]
    return values


def scale_readings(values: NDArray[np.float32]) -> list[pa.Array]:
    """Scale each sensor by a power of ten, and round to four decimals as a data logger does."""
    scales = 10.0 ** np.random.default_rng(2).integers(0, 4, (len(values), 1))
    return [pa.array(column, from_pandas=True) for column in np.round(values * scales, 4)]


def simulate_plant(plant: str, timestamps: NDArray[np.datetime64]) -> tuple[list[pa.Array], NDArray[np.bool_]]:
    """Return the sensor columns, and whether each row is under attack."""
    sensor_names = _read_sensor_names(plant)
    values = simulate_sensors(timestamps, len(sensor_names))
    is_attacked = np.zeros(len(timestamps), bool)
    for attack in read_attacks(plant):
        rows = slice(np.searchsorted(timestamps, attack.start), np.searchsorted(timestamps, attack.end, side="right"))
        is_attacked[rows] = True
        values[[sensor_names.index(name) for name in attack.targets if name], rows] += 1
    if plant.startswith("wadi"):
        values[[sensor_names.index(name) for name in _WADI_EMPTY_COLUMNS]] = np.nan
        is_start_of_day = timestamps.astype(np.int64) % 86_400 < 6
        for name in _WADI_INCOMPLETE_COLUMNS:
            values[sensor_names.index(name), is_start_of_day] = np.nan
    return scale_readings(values), is_attacked


def _format_timestamps(timestamps: NDArray[np.datetime64], template: str) -> pa.Array:
    """Format `timestamps` by a `str.format` template with the fields `time` and `hour12`, and an optional "%M:%S".

    The template is evaluated once for each distinct hour. Unlike `strftime`, it can omit leading zeros.
    """
    hours, hour_indices = np.unique(timestamps.astype("datetime64[h]"), return_inverse=True)

    def format_hours(part: str) -> pa.Array:
        strings = [part.format(time=hour, hour12=(hour.hour - 1) % 12 + 1) for hour in hours.tolist()]
        return pa.array(strings).take(hour_indices)

    prefix, separator, suffix = template.partition("%M:%S")
    if not separator:
        return format_hours(template)
    minutes_and_seconds = pc.utf8_slice_codeunits(pa.array(timestamps).cast(pa.string()), 14, 19)
    return pc.binary_join_element_wise(format_hours(prefix), minutes_and_seconds, format_hours(suffix), "")


def _make_header_rows(plant: str, file: ReplicaFile) -> list[list[str]]:
    """Return the rows above the data. The last one has the column names."""
    sensor_names = _read_sensor_names(plant)
    if plant == "hai":
        return [["timestamp", *sensor_names, "Attack"]]
    if plant == "swat":
        names = ["Timestamp", *sensor_names, "Normal/Attack"]
        return [[""] * len(names), [f" {name}" if name in _SWAT_PADDED_COLUMNS else name for name in names]]
    if plant == "wadi":
        preamble = [[line] for line in _WADI_PREAMBLE] if file.stem == "WADI_14days" else []
        return [*preamble, ["Row", "Date", "Time", *(_WADI_PREFIX + name for name in sensor_names)]]
    if file.stem == "WADI_14days_new":
        return [["Row", "Date", "Time", *sensor_names]]
    names = ["Row ", "Date ", "Time", *sensor_names, "Attack LABLE (1:No Attack, -1:Attack)"]
    return [[str(index) for index in range(len(names))], names]


def _make_columns(plant: str, file: ReplicaFile, timestamps: NDArray[np.datetime64]) -> list[pa.Array]:
    """Return the data columns for `timestamps`, in the publisher's format."""
    sensor_columns, is_attacked = simulate_plant(plant, timestamps)
    elapsed_seconds = (timestamps - np.datetime64(file.first_time)).astype(np.int64)
    if plant == "hai":
        return [pa.array(timestamps), *sensor_columns, pa.array(is_attacked.astype(int))]
    if plant == "swat":
        labels = np.where(is_attacked, np.where(elapsed_seconds % 1500 == 254, "A ttack", "Attack"), "Normal")
        times = _format_timestamps(timestamps, " {time.day}/{time.month}/{time.year} {hour12}:%M:%S {time:%p}")
        return [times, *sensor_columns, pa.array(labels)]

    row_numbers = pa.array(elapsed_seconds + 1)
    if plant == "wadi":
        dates = _format_timestamps(timestamps, "{time.month}/{time.day}/{time.year}")
        times = _format_timestamps(timestamps, "{hour12}:%M:%S.000 {time:%p}")
        return [row_numbers, dates, times, *sensor_columns]
    dates = _format_timestamps(timestamps, "{time.month}/{time.day}/{time:%y}")
    columns = [row_numbers, dates, _format_timestamps(timestamps, "%M:%S.0"), *sensor_columns]
    if file.stem == "WADI_14days_new":
        return columns
    is_positive = np.zeros(len(timestamps), bool)
    for first_row, last_row in _WADI_A2_POSITIVE_RANGES:
        is_positive |= (elapsed_seconds >= first_row) & (elapsed_seconds <= last_row)
    return [*columns, pa.array(np.where(is_positive, -1, 1))]


def write_csv(
    path: Path, header_rows: list[list[str]], blocks: Iterable[list[pa.Array]], line_end: str = "\r\n"
) -> None:
    """Write `header_rows`, then the columns of each block without quotes."""
    with path.open("w", newline="") as text_file:
        # The `csv` module would write a row of one empty cell as a pair of quotes.
        csv.writer(text_file, lineterminator=line_end).writerows([] if row == [""] else row for row in header_rows)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none", eol=line_end)
    with path.open("ab") as file:
        for columns in blocks:
            pyarrow.csv.write_csv(pa.table(columns, names=[""] * len(columns)), file, options)


def _write_workbook(path: Path, header_rows: list[list[str]], blocks: Iterable[list[pa.Array]], row_count: int) -> None:
    """Write an empty workbook with openpyxl, and replace its sheet with XML from Arrow, which is many times faster."""
    openpyxl.Workbook().save(path)
    with zipfile.ZipFile(path) as template:
        other_members = {name: template.read(name) for name in template.namelist() if not name.endswith("sheet1.xml")}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in other_members.items():
            archive.writestr(name, content)
        with archive.open("xl/worksheets/sheet1.xml", "w", force_zip64=True) as sheet:
            sheet.write(b'<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">')
            # Excel writes the sheet's dimension. Without it, openpyxl reads the sheet twice.
            sheet.write(f'<dimension ref="A1:BA{len(header_rows) + row_count}"/><sheetData>'.encode())
            sheet.write(_format_xml_rows([pa.array([name]) for name in header_rows[-1]], len(header_rows)))
            row_number = len(header_rows) + 1
            for columns in blocks:
                sheet.write(_format_xml_rows(columns, row_number))
                row_number += len(columns[0])
            sheet.write(b"</sheetData></worksheet>")


def _format_xml_rows(columns: list[pa.Array], first_row_number: int) -> bytes:
    row_numbers = pa.array(first_row_number + np.arange(len(columns[0]))).cast(pa.string())
    parts = ['<row r="', row_numbers, '">']
    for column_number, cells in enumerate(columns, start=1):
        parts += [f'<c r="{openpyxl.utils.get_column_letter(column_number)}', row_numbers]
        if pa.types.is_string(cells.type):
            parts += ['" t="inlineStr"><is><t xml:space="preserve">', cells, "</t></is></c>"]
        else:
            parts += ['"><v>', cells.cast(pa.string()), "</v></c>"]
    return "".join(pc.binary_join_element_wise(*parts, "</row>", "").to_pylist()).encode()


def iter_blocks(timestamps: NDArray[np.datetime64]) -> Iterator[NDArray[np.datetime64]]:
    """Split `timestamps` into blocks, to bound the memory of a simulation."""
    return (timestamps[start : start + _BLOCK_ROWS] for start in range(0, len(timestamps), _BLOCK_ROWS))


def write_file(plant: str, file: ReplicaFile, timestamps: NDArray[np.datetime64], path: Path) -> None:
    """Write one file as CSV, or as a workbook if the suffix of `path` is ".xlsx"."""
    header_rows = _make_header_rows(plant, file)
    blocks = (_make_columns(plant, file, block) for block in iter_blocks(timestamps))
    if path.suffix == ".xlsx":
        _write_workbook(path, header_rows, blocks, len(timestamps))
        return
    write_csv(path, header_rows, blocks)
    if file.stem == "WADI_attackdataLABLE":  # the published file ends with two empty rows
        with path.open("ab") as output:
            output.write((b"," * 130 + b"\r\n") * 2)


def write_replica(
    plant: str,
    output_directory: Path,
    suffix: str = ".csv",
    margin: int | None = None,
    fraction: float = 1,
    rows_per_second: int = 1,
) -> Path:
    """Write every file of `plant`, and return `output_directory`.

    `margin` and `fraction` reduce the size as in `make_timestamps`. `rows_per_second` applies to HAI only.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    for file in FILES[plant]:
        timestamps = make_timestamps(plant, file, margin, fraction)
        if rows_per_second > 1:
            offsets = np.arange(rows_per_second) * np.timedelta64(1000 // rows_per_second, "ms")
            timestamps = (timestamps[:, None] + offsets).ravel()
        write_file(plant, file, timestamps, output_directory / f"{file.stem}{suffix}")
    return output_directory


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a synthetic copy of a plant's files, at full size.")
    parser.add_argument("plant", choices=FILES)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--workbooks", action="store_true", help="for swat: .xlsx, as iTrust distributes it")
    arguments = parser.parse_args()
    write_replica(arguments.plant, arguments.output_directory, ".xlsx" if arguments.workbooks else ".csv")
