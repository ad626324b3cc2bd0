import inspect
import signal
from pathlib import Path
from unittest.mock import create_autospec

import pandas as pd
import pytest
from typer.testing import CliRunner

import gtx_eval
from gtx_eval.cli.main import app
from tests.gtx_eval.report.records import RUN_DIRECTORY, SHIFT_DIRECTORY, SHIFT_RECORD, replace_dataset, store_record
from tests.small_runs import SMALL_RUN_ARGUMENTS, run_small_benchmark

USER_METHODS = """
import os, pathlib, signal

def explain(model, inputs, target):
    if pathlib.Path("kill").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    return inputs

def broken(model, inputs, target):
    raise RuntimeError("[bold]no")
"""
SHARED_KEYWORDS = {
    "data": "ours",
    "out": Path("output"),
    "preset": "paper",
    "seed": 1,
    "revision": "v1",
    "device": "cpu",
    "scheduler": "tcp://127.0.0.1:1",
    "samples": 2,
    "steps": 3,
    "perturbations": 4,
    "train_steps": 5,
    "judged": 6,
    "window": 7,
    "image_size": 8,
}


def get_cache_mtimes(run_directory):
    return {path.name: path.stat().st_mtime_ns for path in run_directory.glob("*/*.safetensors")}


def assert_forwards_options(monkeypatch, command, run_directory, keywords, other_arguments, other_keywords):
    """Check that `command` sets every parameter of its Python function but `progress`.

    Each of `keywords` has an option of the same name. `other_arguments` must result in `other_keywords`.
    """
    parameter_names = set(inspect.signature(getattr(gtx_eval, command)).parameters)
    function = create_autospec(getattr(gtx_eval, command))
    function.return_value.folder = run_directory
    monkeypatch.setattr(gtx_eval, command, function)
    monkeypatch.setattr("gtx_eval.cli.run.tune_process", lambda: None)
    options = [f"--{name.replace('_', '-')}={value}" for name, value in keywords.items()]
    result = CliRunner().invoke(app, [command, "demo", *options, *other_arguments.split()], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    function.assert_called_once_with("demo", **keywords, **other_keywords)
    assert parameter_names == {"name", "progress", *keywords, *other_keywords}


def test_run_command_forwards_every_option(monkeypatch):
    keywords = {"folds": 9, "split": "validation", "normalize": "max", "draws": 10, "negatives": 0.5, "max_steps": 11}
    keywords |= {
        "repeats": 12,
        "faithfulness_samples": 13,
        "splits": "source",
        "prompt": "{context}",
        "level": "sensor",
        "sign": "raw",
    }
    other_arguments = (
        "--model lr --method grad --maps mine.npy --fine-tune --linear-probe --select --include-restricted-inputs "
        "--metrics ndcg,iou --metrics hit_rate"
    )
    other_keywords = {
        "models": ["lr"],
        "methods": ["grad"],
        "maps": [Path("mine.npy")],
        "fine_tune": True,
        "linear_probe": True,
        "select": True,
        "metrics": ["ndcg", "iou", "hit_rate"],
        "include_restricted_inputs": True,
    }
    keywords |= SHARED_KEYWORDS
    assert_forwards_options(monkeypatch, "run", RUN_DIRECTORY, keywords, other_arguments, other_keywords)


def test_shift_command_forwards_every_option(monkeypatch):
    keywords = {"model": "mine:build", "repeats": 9, "search": 10, "inserted": 11, "pairs": 12}
    other_arguments = (
        "--algorithm dre --held-out a --method lime --set dre_lambda=3 --reference 1,0.5 --include-restricted-inputs"
    )
    other_keywords = {
        "algorithms": ["dre"],
        "held_out": ["a"],
        "methods": ["lime"],
        "hyperparameters": {"dre_lambda": 3},
        "reference": [1, 0.5],
        "include_restricted_inputs": True,
    }
    keywords |= SHARED_KEYWORDS
    assert_forwards_options(monkeypatch, "shift", SHIFT_DIRECTORY, keywords, other_arguments, other_keywords)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--set=dre_lambda", "--set takes NAME=NUMBER, got 'dre_lambda'"),
        ("--reference=1;2", "--reference takes comma-separated numbers, got '1;2'"),
    ],
)
def test_shift_command_rejects_malformed_option(gtx, option, message):
    assert gtx("shift", "own", option).stderr == f"error: {message}\n"


@pytest.mark.parametrize(("options", "figure_count"), [([], 0), (["--include-restricted-inputs"], 1)])
def test_report_command_draws_restricted_inputs_only_on_request(options, figure_count, tmp_path):
    store_record(replace_dataset(SHIFT_RECORD, is_restricted=True), tmp_path)
    result = CliRunner().invoke(app, ["report", str(tmp_path), "--out", str(tmp_path), *options])
    assert result.stdout == f"Wrote {tmp_path / 'report.html'}\n"
    assert (tmp_path / "report.html").read_text().count("<figure>") == figure_count


def test_run_command_resumes_after_kill_and_exits_with_1_on_failure(gtx, demo_data, tmp_path):
    run_directory = tmp_path / "runs/demo"
    (tmp_path / "mine.py").write_text(USER_METHODS)
    (tmp_path / "kill").touch()
    methods = ["--method", "grad", "--method", "mine:explain", "--method", "mine:broken"]
    command = ["run", "demo", "--data", demo_data, "--model", "lr", *methods, *SMALL_RUN_ARGUMENTS]
    assert gtx(*command, cwd=tmp_path).returncode == -signal.SIGKILL
    mtimes_after_kill = get_cache_mtimes(run_directory)
    assert len(mtimes_after_kill) == 3

    (tmp_path / "kill").unlink()
    result = gtx(*command, cwd=tmp_path)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert "error: lr: mine:broken: RuntimeError: [bold]no" in result.stderr
    assert "synthetic" in result.stdout
    assert "do not show that the model beats chance" in " ".join(result.stdout.split())
    assert "Reused from an earlier run: lr: training" in result.stdout
    assert mtimes_after_kill.items() < get_cache_mtimes(run_directory).items()
    assert {"grad", "mine:explain"} < set(pd.read_csv(run_directory / "results.csv")["method"])


@pytest.mark.usefixtures("small_pipeline")
def test_run_names_file_and_keeps_previous_results_when_disk_is_full(demo_data, tmp_path):
    run_small_benchmark(demo_data, tmp_path)
    previous_results = (tmp_path / "results.csv").read_bytes()
    (tmp_path / ".results.csv.partial").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"results\.csv: No space left"):
        run_small_benchmark(demo_data, tmp_path, methods=["intg"])
    assert (tmp_path / "results.csv").read_bytes() == previous_results
