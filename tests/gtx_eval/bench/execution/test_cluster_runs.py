"""Complete runs on worker processes. The tests share one cluster, since each worker takes seconds to import torch."""

import pandas as pd
import pytest

import gtx_eval
from tests.loopback_cluster import start_cluster
from tests.small_runs import run_small_benchmark

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def cluster():
    with start_cluster(n_workers=2, threads_per_worker=2, processes=True) as cluster:
        yield cluster


def test_run_on_cluster_matches_local_run(cluster, demo_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "client_only.py").write_text("import torch\ndef noise(m, x, t):\n    return torch.rand_like(x)\n")
    options = {
        "models": ["lr", "lstm"],
        "methods": ["intg", "shap", "contrast", "client_only:noise"],
        "window": 2,
        "train_steps": 3,
        "samples": 40,
        "faithfulness_samples": 4,
        "perturbations": 8,
    }
    task_count = cluster.scheduler.n_tasks
    remote = run_small_benchmark(demo_data, "remote", scheduler=cluster.scheduler_address, **options)
    assert cluster.scheduler.n_tasks > task_count + 10
    assert not remote.failures
    local = run_small_benchmark(demo_data, "local", **options)
    pd.testing.assert_frame_equal(remote.results, local.results, check_exact=True)


def test_shift_on_cluster_matches_local_study(cluster, demo_data, tmp_path):
    sizes = {"window": 2, "train_steps": 3, "judged": 12, "samples": 4, "inserted": 2, "pairs": 4}
    options = {"data": demo_data, "algorithms": ["erm", "dre"], "held_out": "north", "repeats": 2, **sizes}
    remote = gtx_eval.shift("demo", out=tmp_path / "remote", scheduler=cluster.scheduler_address, **options)
    assert not remote.failures
    local = gtx_eval.shift("demo", out=tmp_path / "local", **options)
    pd.testing.assert_frame_equal(remote.results, local.results, check_exact=True)
