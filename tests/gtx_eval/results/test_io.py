"""Reading stored runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import precision_recall_curve

import gtx_eval
from gtx_eval.report import write_report
from tests.small_runs import get_metric_value, run_small_benchmark

FIXTURES = Path(__file__).parents[2] / "fixtures"
WITHOUT_TORCH = """
import sys
for name in ("torch", "captum", "transformers"):
    sys.modules[name] = None
import gtx_eval
from gtx_eval import *
assert hasattr(gtx_eval, "run") and hasattr(gtx_eval, "Contrast")
print(len(load_run("run_format_1").results), len(load_shift("shift_format_1").summary))
calls = [lambda: run("plant"), lambda: load_run("run_format_1").model()]
calls += [lambda: iauc(None, None), lambda: Contrast(None, "image")]
for call in calls:
    try:
        call()
    except ImportError as error:
        print(error)
"""


@pytest.fixture
def stored_run(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Path("run_format_1")


def test_load_run_restores_everything_of_format_1(stored_run):
    run = gtx_eval.load_run(stored_run)
    precision, recall, _ = precision_recall_curve(np.ravel(run.samples()["masks"]), np.ravel(run.maps("intg")))
    expected_f1 = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-12))
    assert get_metric_value(run, "intg", "f1") == pytest.approx(expected_f1) == pytest.approx(6 / 11)
    (problem,) = run.problems()
    assert run.model()(problem.inputs).shape == (6, 2)

    write_report([stored_run], Path("report"))
    assert "0.545" in Path("report/report.html").read_text()


@pytest.mark.parametrize("name", ["results.csv", "run.json"])
def test_load_run_rejects_changed_number(stored_run, name):
    path = stored_run / name
    path.write_bytes(path.read_bytes().replace(b"0.5", b"0.9", 1))
    with pytest.raises(ValueError, match=f"{name} is not as the run wrote it"):
        gtx_eval.load_run(stored_run)


def test_loaders_reject_run_of_other_command(stored_run):
    with pytest.raises(ValueError, match="open it with load_shift"):
        gtx_eval.load_run("shift_format_1")
    with pytest.raises(ValueError, match="open it with load_run"):
        gtx_eval.load_shift(stored_run)


def test_load_run_reads_tables_without_torch(stored_run):
    process = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], capture_output=True, text=True)
    counts, *messages = process.stdout.splitlines() or [process.stderr]
    assert counts == "106 34"
    assert [message.endswith('needs torch: pip install "gtx-eval[torch]"') for message in messages] == [True] * 4


@pytest.mark.usefixtures("no_report")
def test_run_stores_no_absolute_path_and_can_be_moved(demo_data, tmp_path, monkeypatch):
    project = tmp_path / "project"
    shutil.copytree(demo_data, project / "data")
    monkeypatch.chdir(project)
    expected_ids = run_small_benchmark(project / "data", project / "runs/demo", models="lr").samples()["ids"]
    assert os.fspath(tmp_path) not in (project / "runs/demo/run.json").read_text()

    shutil.copytree("runs/demo", tmp_path / "moved_alone")
    assert gtx_eval.load_run(tmp_path / "moved_alone").samples()["ids"] == expected_ids
    monkeypatch.chdir(tmp_path)
    project.rename("renamed")
    assert gtx_eval.load_run("renamed/runs/demo").samples()["ids"] == expected_ids
    with pytest.raises(ValueError, match="pass data="):
        gtx_eval.load_run("moved_alone").samples()
    assert gtx_eval.load_run("moved_alone", data="renamed/data").samples()["ids"] == expected_ids
