import numpy as np
import pandas as pd
import pytest

from conversion.add import add_series
from tests.conversion.series_rows import read_series_rows


@pytest.fixture
def readings():
    """Three sensors, every 10 minutes from 2024-01-12 20:00."""
    values = np.random.default_rng(0).normal(size=(60, 3)).round(2) * [1, 1000, 1]
    times = pd.date_range("2024-01-12 20:00", periods=60, freq="10min")
    return pd.DataFrame(values, columns=["flow", "tank level", "valve"]).assign(time=times)


@pytest.fixture
def events(readings):
    """Three events, which cover rows 5 to 9, 40 and 41."""
    times = readings.time.to_numpy()
    return pd.DataFrame({"start": times[[5, 7, 40]], "end": times[[8, 9, 41]], "targets": ["flow", "valve;flow", ""]})


@pytest.fixture
def add_raw(tmp_path):
    """A function that calls `add_series`, unscaled by default, and returns the manifest and the stored rows."""

    def add(source, events=None, raw=True, **options):
        manifest = add_series("own", source, events, out=tmp_path / "gtx", raw=raw, **options)
        return manifest, read_series_rows(tmp_path / "gtx", manifest)

    return add


@pytest.fixture
def write_csv(tmp_path):
    def write(frame, name, index=False, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        frame.to_csv(path, index=index, **options)
        return path

    return write
