import atexit
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# The libraries read these at import. Only downloaded models outlive a run: a cached dataset could hide a fault.
os.environ.setdefault("HF_HUB_CACHE", str(Path(os.environ.get("HF_HOME", Path.home() / ".cache/huggingface")) / "hub"))
os.environ["HF_HOME"] = tempfile.mkdtemp(prefix="gtx-tests-")
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["MPLBACKEND"] = "Agg"
os.environ.setdefault("OMP_NUM_THREADS", "1")
atexit.register(shutil.rmtree, os.environ["HF_HOME"], ignore_errors=True)

settings.register_profile("gtx", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("gtx")


@pytest.fixture(scope="session")
def skip_or_fail():
    """Call with a reason: it skips the test on a developer's machine, and fails it in CI."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def raw_dir(skip_or_fail):
    directory = os.environ.get("GTX_RAW_DIR")
    if not directory or not Path(directory).is_dir():
        skip_or_fail("needs real data: set GTX_RAW_DIR to the directory that CONTRIBUTING.md describes")
    return Path(directory)


@pytest.fixture(scope="session")
def pretrained(skip_or_fail):
    """Call with a Hub model's name: it gives the name back once the model is downloaded."""
    from huggingface_hub import snapshot_download

    def download(name):
        try:
            snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.safetensors"])
        except Exception as error:
            skip_or_fail(f"needs the pretrained model {name}: {error}")
        return name

    return download


@pytest.fixture(scope="session")
def gtx():
    """Run the command in a process of its own, as a user would."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "gtx_eval.cli", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, **options)

    return run


@pytest.fixture(scope="session")
def demo_data(tmp_path_factory):
    import conversion

    directory = tmp_path_factory.mktemp("data") / "gtx"
    conversion.convert("demo", out=directory)
    return directory


@pytest.fixture
def no_report(monkeypatch):
    """Drawing takes most of a small run's time."""
    monkeypatch.setattr("gtx_eval.bench.pipeline.write_report", lambda *arguments, **options: None)


@pytest.fixture
def small_pipeline(no_report, monkeypatch):
    """Shrink the costs that no option of a run controls: the LSTM, the validation set and the bootstrap."""
    from gtx_eval.bench.evaluation import alignment
    from gtx_eval.tasks import classifier, series_models

    small_lstm = functools.partial(series_models.LSTMClassifier, width=16, layer_count=1)
    monkeypatch.setattr(series_models, "LSTMClassifier", small_lstm)
    monkeypatch.setattr(classifier, "_VALIDATION_BATCH_COUNT", 2)
    monkeypatch.setattr(alignment, "score", functools.partial(alignment.score, resamples=100))
