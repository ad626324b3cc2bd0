"""A pandas script that writes the same columns as `gtx convert` and `gtx add series`, for timing comparisons.

It is vectorised throughout, parses directly to float32, passes complete arrays to Arrow and validates nothing.
Usage: python pandas_series.py hai|swat|own EVENTS OUT FILE...
"""

import hashlib
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


def _read_frame(dataset: str, path: str) -> pd.DataFrame:
    if dataset == "swat":
        frame = pd.read_excel(path, header=1, engine="openpyxl").rename(columns=str.strip)
        frame["timestamp"] = pd.to_datetime(frame.pop("Timestamp").str.strip(), format="%d/%m/%Y %I:%M:%S %p")
        frame["Attack"] = frame.pop("Normal/Attack") != "Normal"
    else:
        frame = pd.read_csv(path, dtype=defaultdict(lambda: "float32", timestamp="str"))
        frame["timestamp"] = pd.to_datetime(frame["timestamp"], format="ISO8601")
    return frame


def _find_group_starts(y: np.ndarray) -> np.ndarray:
    """Mark the first row of each group: an attack with 1,000 rows on either side, or a block of 5,000 other rows."""
    is_near_attack = pd.Series(y).rolling(2001, center=True, min_periods=1).max().to_numpy() > 0
    return np.r_[True, is_near_attack[1:] != is_near_attack[:-1]] | (~is_near_attack & (np.arange(len(y)) % 5000 == 0))


def main(dataset: str, events_path: str, output_directory: str, *paths: str) -> None:
    source_splits = ["test" if "test" in path or "Attack" in path else "train" for path in paths]
    frame = pd.concat([_read_frame(dataset, path) for path in paths], keys=source_splits)
    if not frame["timestamp"].is_monotonic_increasing:
        frame = frame.sort_values("timestamp", kind="stable")
    sensors = frame.columns.drop(["timestamp", "Attack"], errors="ignore")
    times = frame["timestamp"].to_numpy()
    x = frame[sensors].to_numpy(np.float32)
    masks = np.zeros(x.shape, bool)
    event = np.full(len(x), None)
    for row in pd.read_csv(events_path, parse_dates=["start", "end"]).dropna(subset="targets").itertuples():
        event_rows = slice(
            times.searchsorted(row.start.to_datetime64()), times.searchsorted(row.end.to_datetime64(), "right")
        )
        masks[event_rows, sensors.get_indexer(row.targets.split(";"))] = True
        event[event_rows] = str(row.id)
    has_mask = masks.any(1)
    y = (frame["Attack"].to_numpy() if "Attack" in frame else has_mask).astype(np.int64)

    is_group_start = _find_group_starts(y)
    group = np.cumsum(is_group_start) - 1
    segment = np.cumsum(is_group_start | np.r_[False, np.diff(times) > np.timedelta64(1, "s")]) - 1
    groups = pd.Series(y).groupby(group).max().to_frame("y")
    groups["hash"] = [hashlib.sha256(f"{dataset}/{index}".encode()).hexdigest() for index in groups.index]
    split = np.digitize(groups.groupby("y")["hash"].rank(pct=True), [0.7, 0.8], right=True)[group]

    train = pd.DataFrame(x[split == 0], copy=False)
    minimum = train.min().to_numpy()
    value_range = (train.max() - train.min()).replace(0, 1).to_numpy()
    mean = train.mean()
    x = np.where(np.isnan(x), mean.to_numpy(np.float32), x)
    x -= minimum
    x /= value_range
    metadata = pd.DataFrame(
        {
            "y": y,
            "annotated": has_mask | (y == 0),
            "id": f"{dataset}/" + pd.Series(np.arange(len(y))).astype("str"),
            "group": f"{dataset}/" + pd.Series(group).astype("str"),
            "domain": dataset,
            "source_split": frame.index.get_level_values(0),
            "timestamp": times,
            "event": pd.array(event, "str"),
            "segment": segment,
        }
    )
    Path(output_directory).mkdir(exist_ok=True)
    for index, name in enumerate(("train", "validation", "test")):
        rows = split == index
        table = pa.Table.from_pandas(metadata[rows], preserve_index=False)
        for column, values in (("x", x), ("explanation", masks)):
            table = table.append_column(column, pa.FixedSizeListArray.from_arrays(values[rows].ravel(), len(sensors)))
        pq.write_table(table, Path(output_directory, f"{name}.parquet"))


if __name__ == "__main__":
    main(*sys.argv[1:])
