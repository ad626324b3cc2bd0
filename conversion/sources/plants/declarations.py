"""The files, columns and attacks of each plant."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from conversion.formats.events import Event, parse_targets
from conversion.tables import read_text_columns

_DATA_DIRECTORY = Path(__file__).parent


@dataclass(frozen=True)
class PlantFile:
    """One of the publisher's files, with its published size and time range."""

    stem: str
    source_split: str
    row_count: int
    first_time: str
    last_time: str
    has_labels: bool = True  # whether it has the plant's label column, if the plant has one
    fallback: PlantFile | None = None  # another version, which is read if this one is absent

    @property
    def time_range(self) -> tuple[np.datetime64, np.datetime64]:
        return np.datetime64(self.first_time, "us"), np.datetime64(self.last_time, "us")


@dataclass(frozen=True, kw_only=True)
class Plant:
    """One release of a testbed's data.

    Attributes:
        name: The domain, and the key of the plant's sensor and attack tables.
        files: The publisher's files.
        time_columns: The timestamp column, or the date and time columns.
        label_column: The label column. If None, the attack table determines the labels.
        label_values: The label of each value of `label_column`, in lower case.
        counter_column: A column that counts seconds from 1.
        release_directory: This release's directory, if the publisher distributes several releases together.
        other_releases: The release that each column or file name identifies.
        unlabeled_attack_ids: The attacks that `label_column` is known to omit.
    """

    name: str
    files: tuple[PlantFile, ...]
    time_columns: tuple[str, ...]
    label_column: str | None = None
    label_values: Mapping[str, int] = field(default_factory=dict)
    counter_column: str | None = None
    release_directory: str = ""
    other_releases: Mapping[str, str] = field(default_factory=dict)
    unlabeled_attack_ids: tuple[str, ...] = ()


_HAI = Plant(
    name="hai",
    files=(
        PlantFile(
            "train1", "train", row_count=93_601, first_time="2021-07-11 10:00:00", last_time="2021-07-12 12:00:00"
        ),
        PlantFile(
            "train2", "train", row_count=201_600, first_time="2021-07-17 00:00:01", last_time="2021-07-19 08:00:00"
        ),
        PlantFile(
            "train3", "train", row_count=126_000, first_time="2021-07-23 18:00:01", last_time="2021-07-25 05:00:00"
        ),
        PlantFile(
            "train4", "train", row_count=86_401, first_time="2021-07-26 12:00:00", last_time="2021-07-27 12:00:00"
        ),
        PlantFile(
            "train5", "train", row_count=237_600, first_time="2021-08-02 15:00:01", last_time="2021-08-05 09:00:00"
        ),
        PlantFile(
            "train6", "train", row_count=259_200, first_time="2021-08-06 09:00:01", last_time="2021-08-09 09:00:00"
        ),
        PlantFile("test1", "test", row_count=86_400, first_time="2021-07-10 00:00:01", last_time="2021-07-11 00:00:00"),
        PlantFile("test2", "test", row_count=82_800, first_time="2021-07-13 16:00:01", last_time="2021-07-14 15:00:00"),
        PlantFile("test3", "test", row_count=62_400, first_time="2021-07-14 17:40:01", last_time="2021-07-15 11:00:00"),
        PlantFile(
            "test4", "test", row_count=129_600, first_time="2021-07-15 12:00:01", last_time="2021-07-17 00:00:00"
        ),
    ),
    time_columns=("timestamp",),
    label_column="Attack",
    label_values={"0": 0, "1": 1},
    release_directory="hai-22.04",
    other_releases={
        "P2_Emgy": "HAI 20.07",
        "P2_CO_rpm": "HAI 21.03",
        "x1001_05_SETPOINT_OUT": "HAI 23.05",
        "hai-train1": "HAI 23.05",
        "hai-test1": "HAI 23.05",
    },
)

_SWAT_NORMAL_V1 = PlantFile(
    "SWaT_Dataset_Normal_v1",
    "train",
    row_count=495_000,
    first_time="2015-12-22 16:30:00",
    last_time="2015-12-28 09:59:59",
)
_SWAT = Plant(
    name="swat",
    files=(
        PlantFile(
            "SWaT_Dataset_Normal_v0",
            "train",
            row_count=496_800,
            first_time="2015-12-22 16:00:00",
            last_time="2015-12-28 09:59:59",
            fallback=_SWAT_NORMAL_V1,
        ),
        PlantFile(
            "SWaT_Dataset_Attack_v0",
            "test",
            row_count=449_919,
            first_time="2015-12-28 10:00:00",
            last_time="2016-01-02 14:59:59",
        ),
    ),
    time_columns=("Timestamp",),
    label_column="Normal/Attack",
    label_values={"normal": 0, "attack": 1},
)

_WADI = Plant(
    name="wadi",
    files=(
        PlantFile(
            "WADI_14days",
            "train",
            row_count=1_209_601,
            first_time="2017-09-25 18:00:00",
            last_time="2017-10-09 18:00:00",
        ),
        PlantFile(
            "WADI_attackdata",
            "test",
            row_count=172_801,
            first_time="2017-10-09 18:00:00",
            last_time="2017-10-11 18:00:00",
        ),
    ),
    time_columns=("Date", "Time"),
    counter_column="Row",
    other_releases=dict.fromkeys(
        ("WADI_14days_new", "WADI_attackdataLABLE", "Attack LABLE (1:No Attack, -1:Attack)"),
        "WADI A2, which converts as wadi_a2",
    ),
)

_WADI_A2 = replace(
    _WADI,
    files=(
        replace(_WADI.files[0], stem="WADI_14days_new", row_count=784_571, has_labels=False),
        replace(_WADI.files[1], stem="WADI_attackdataLABLE"),
    ),
    label_column="Attack LABLE (1:No Attack, -1:Attack)",
    label_values={"1": 0, "-1": 1},
    other_releases=dict.fromkeys(("WADI_14days", "WADI_attackdata"), "WADI A1, which converts as wadi"),
    unlabeled_attack_ids=("13",),
)

PLANTS = {"hai": _HAI, "swat": _SWAT, "wadi": _WADI, "wadi_a2": _WADI_A2}


def read_sensor_names(plant: Plant) -> list[str]:
    _, columns, _ = read_text_columns(_DATA_DIRECTORY / "sensors.csv")
    return [
        name for plant_name, name in zip(columns["plant"], columns["name"], strict=True) if plant_name == plant.name
    ]


def read_attacks(plant: Plant) -> tuple[list[Event], set[str]]:
    """Return the attacks, and the ids of those whose targets are disputed."""
    _, columns, _ = read_text_columns(_DATA_DIRECTORY / f"{plant.name}_attacks.csv", ["targets"])
    sensor_names = read_sensor_names(plant)
    attacks = []
    disputed_ids = set()
    for index, attack_id in enumerate(columns["id"]):
        location = f"attack {attack_id}"
        attacks.append(
            Event(
                id=attack_id,
                start=np.datetime64(columns["start"][index], "us"),
                end=np.datetime64(columns["end"][index], "us"),
                targets=parse_targets(columns["targets"][index], sensor_names, location),
                location=location,
            )
        )
        if columns["disputed"][index]:
            disputed_ids.add(attack_id)
    return attacks, disputed_ids
