import datasets
import pytest

from conversion import build
from tests.small_configs import make_series


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Build a dataset directory with the config `plant`, and use an empty cache."""
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    build(make_series(), tmp_path / "gtx")
    return tmp_path / "gtx"
