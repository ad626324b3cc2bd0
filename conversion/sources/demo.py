"""A synthetic plant: three pumping stations whose sensors follow two latent loads.

An attack falsifies one or two readings and does not affect the process. A false reading stays within the sensor's
normal range, so it is detectable only from its disagreement with the other sensors.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from conversion.parsed import Chunk, Parsed
from hub_datasets.catalog import Config

STATIONS = ("north", "east", "west")
NOISE_STD = 0.04  # the standard deviation, relative to a sensor's amplitude
_ATTACKS_PER_STATION = 30
_MEAN_ATTACK_INTERVAL_ROWS = 420
_NORMAL_ROWS = 4_000
_ATTACK_ROWS = (_ATTACKS_PER_STATION + 1) * _MEAN_ATTACK_INTERVAL_ROWS


class _Sensor(NamedTuple):
    mean: float
    amplitude: float
    demand_weight: float
    supply_weight: float


_SENSORS = {
    "inlet_flow": _Sensor(mean=40.0, amplitude=8.0, demand_weight=0.3, supply_weight=0.7),
    "inlet_pressure": _Sensor(mean=2.4, amplitude=0.4, demand_weight=-0.3, supply_weight=0.7),
    "tank_level": _Sensor(mean=620.0, amplitude=110.0, demand_weight=-0.5, supply_weight=0.5),
    "pump_speed": _Sensor(mean=1450.0, amplitude=260.0, demand_weight=1.0, supply_weight=0.0),
    "pump_current": _Sensor(mean=18.0, amplitude=4.0, demand_weight=0.8, supply_weight=-0.2),
    "pump_temperature": _Sensor(mean=55.0, amplitude=6.0, demand_weight=0.6, supply_weight=-0.4),
    "valve_position": _Sensor(mean=50.0, amplitude=30.0, demand_weight=0.0, supply_weight=-1.0),
    "outlet_flow": _Sensor(mean=38.0, amplitude=9.0, demand_weight=0.8, supply_weight=0.2),
    "outlet_pressure": _Sensor(mean=5.1, amplitude=0.7, demand_weight=-0.7, supply_weight=0.3),
    "chlorine": _Sensor(mean=1.1, amplitude=0.2, demand_weight=-0.5, supply_weight=-0.5),
}


def read_demo(config: Config, source: Path, temporary_directory: Path) -> list[Parsed[Chunk]]:
    """Simulate one normal recording and one with attacks for each station."""
    chunks = []
    for seed, station in enumerate(STATIONS):
        rng = np.random.RandomState(seed)  # unlike `Generator`, its stream is the same in every NumPy release
        chunks.append(_simulate_recording(rng, station, "normal", _NORMAL_ROWS, attack_count=0, date="2024-03-04"))
        chunks.append(
            _simulate_recording(
                rng, station, "attack", _ATTACK_ROWS, attack_count=_ATTACKS_PER_STATION, date="2024-03-05"
            )
        )
    return [Parsed(config, chunks, feature_names=list(_SENSORS))]


def _simulate_recording(
    rng: np.random.RandomState, station: str, source_split: str, row_count: int, *, attack_count: int, date: str
) -> Chunk:
    sensor_count = len(_SENSORS)
    means, amplitudes, *load_weights = np.array(list(_SENSORS.values())).T
    demand = _simulate_load(rng, row_count)
    supply = _simulate_load(rng, row_count)
    readings = np.column_stack([demand, supply]) @ load_weights
    readings *= rng.uniform(0.95, 1.05, sensor_count)

    masks = np.zeros(readings.shape, bool)
    event_ids = np.full(row_count, None)
    for attack_index in range(attack_count):
        start = (attack_index + 1) * _MEAN_ATTACK_INTERVAL_ROWS + rng.randint(-40, 40)
        rows = slice(start, start + rng.randint(60, 120))
        # The first target cycles through the sensors, so that all of them are attacked.
        targets = {attack_index % sensor_count, *rng.choice(sensor_count, rng.randint(2))}
        for sensor_index in sorted(targets):
            readings[rows, sensor_index] = _falsify_readings(rng, readings[rows, sensor_index])
            masks[rows, sensor_index] = True
        event_ids[rows] = f"{station}-{attack_index + 1:02d}"

    readings += NOISE_STD * rng.standard_normal(readings.shape)
    return Chunk(
        x=(means + amplitudes * readings).round(4),
        y=np.asarray(masks.any(axis=1)),
        domain=station,
        source_split=source_split,
        explanation=masks,
        timestamp=np.datetime64(date, "s") + np.arange(row_count).astype("timedelta64[s]"),
        event=event_ids,
    )


def _simulate_load(rng: np.random.RandomState, row_count: int) -> NDArray[np.float64]:
    """Simulate a smooth signal in (-1, 1) from four sinusoids."""
    periods = rng.uniform(150, 900, (4, 1))
    phases = rng.uniform(0, 2 * np.pi, (4, 1))
    sinusoids = np.sin(2 * np.pi * np.arange(row_count) / periods + phases)
    return np.asarray(np.tanh(0.7 * sinusoids.sum(axis=0)))


def _falsify_readings(rng: np.random.RandomState, readings: NDArray[np.float64]) -> NDArray[np.float64]:
    """Shift `readings` towards and past the middle of their range. Half of the attacks also make them constant."""
    shift = -np.sign(readings.mean()) * rng.uniform(0.6, 0.9)
    falsified = readings + shift if rng.rand() < 0.5 else np.full(len(readings), readings.mean() + shift)
    return np.asarray(falsified.clip(-0.8, 0.8))
