import time

import pytest

from tests.loopback_hub import hub  # noqa: F401
from tests.publishing import build_series_config


@pytest.fixture(autouse=True)
def sleep_durations(hub, monkeypatch):  # noqa: F811
    """Use the loopback Hub, and record the delays between retries without sleeping."""
    durations = []
    sleep = time.sleep
    # Shorter delays are the polling intervals of file locks.
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(seconds) if seconds < 0.5 else durations.append(seconds))
    return durations


@pytest.fixture
def data(tmp_path):
    """A dataset directory with the configs `plant` and `pump`."""
    directory = tmp_path / "María's work" / "gtx"
    build_series_config(directory, "plant")
    build_series_config(directory, "pump", seed=1)
    return directory
