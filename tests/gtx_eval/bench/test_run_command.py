"""Runs of several configs, and repeated runs that are answered from their stored results."""

import shutil
import subprocess
import sys

import pytest

import conversion
import gtx_eval
from gtx_eval.bench import fingerprint
from gtx_eval.results.files import write_outputs
from tests.small_configs import make_graphs
from tests.small_runs import SMALL_RUN_ARGUMENTS, SMALL_RUN_OPTIONS, run_small_benchmark

OPTIONS = {"models": "lr", "faithfulness_samples": 0}


class PipelineStartedError(Exception):
    pass


def write_empty_report(run_directories, output_directory, **options):
    write_outputs(output_directory, {"report.html": b"page"})


def raise_pipeline_started(protocol, on_success):
    raise PipelineStartedError


@pytest.fixture(scope="module")
def original_run(demo_data, tmp_path_factory):
    """Return the directory of a finished run, and a copy from which it is restored."""
    directory = tmp_path_factory.mktemp("fingerprint")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("gtx_eval.bench.pipeline.write_report", write_empty_report)
        run_small_benchmark(demo_data, directory / "run", **OPTIONS)
    return directory / "run", shutil.copytree(directory / "run", directory / "copy")


@pytest.fixture
def run_directory(original_run, monkeypatch):
    """Return the directory of a finished run. Any later run that needs the pipeline raises."""
    directory, copy = original_run
    shutil.rmtree(directory)
    monkeypatch.setattr("gtx_eval.bench.run_command.execute_pipeline", raise_pipeline_started)
    return shutil.copytree(copy, directory)


def test_run_skips_pipeline_when_nothing_changed(demo_data, run_directory):
    run = run_small_benchmark(demo_data, run_directory, **OPTIONS)
    assert len(run.maps("grad")) == SMALL_RUN_OPTIONS["samples"]


@pytest.mark.parametrize(
    "change",
    [{"seed": 1}, {"methods": ["intg"]}, {"methods": {"grad": "intg"}}, {"models": "lstm"}, {"metrics": "ndcg"}],
)
def test_run_starts_pipeline_when_option_changes(demo_data, run_directory, change):
    with pytest.raises(PipelineStartedError):
        run_small_benchmark(demo_data, run_directory, **OPTIONS | change)


@pytest.mark.parametrize("pattern", ["results.csv", "report.html", "cache/*.json", "cache/*rs", "checkpoints/*"])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_run_starts_pipeline_when_file_is_corrupt_or_deleted(demo_data, run_directory, pattern, is_deleted):
    for path in list(run_directory.glob(pattern)):
        if is_deleted:
            path.unlink()
        else:
            path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(PipelineStartedError):
        run_small_benchmark(demo_data, run_directory, **OPTIONS)


def test_run_starts_pipeline_when_library_is_installed(demo_data, run_directory, tmp_path, monkeypatch):
    (tmp_path / "library-2.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(fingerprint, "_hash_installation", fingerprint._hash_installation.__wrapped__)
    with pytest.raises(PipelineStartedError):
        run_small_benchmark(demo_data, run_directory, **OPTIONS)


def test_is_run_current_is_false_when_hub_model_has_new_revision(run_directory, monkeypatch):
    commit = "first"
    monkeypatch.setattr(fingerprint, "hf_hub_download", lambda name, file_name: f"snapshots/{commit}/{file_name}")
    fingerprint.write_fingerprint(run_directory, "key", fingerprint.find_hub_revisions(["owner/model"]))
    assert fingerprint.is_run_current(run_directory, "key")
    commit = "second"
    assert not fingerprint.is_run_current(run_directory, "key")
    assert fingerprint.find_hub_revisions([str(run_directory)]) is None


def test_run_command_imports_no_torch_when_results_are_current(demo_data, tmp_path):
    arguments = [
        "run",
        "demo",
        "--data",
        demo_data,
        "--model=lr",
        "--method=grad",
        *SMALL_RUN_ARGUMENTS,
    ]
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import gtx_eval.cli.__main__"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    outputs = [subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True) for _ in range(2)]
    assert "runs/demo is up to date" in outputs[1].stderr
    assert outputs[1].stdout.splitlines()[:-1] == outputs[0].stdout.splitlines()[:-1]
    assert not {"torch", "datasets", "matplotlib"} & set(outputs[1].stdout.splitlines()[-1].split())


@pytest.mark.usefixtures("no_report")
def test_run_joins_several_configs_and_checks_all_before_training(demo_data, tmp_path, monkeypatch):
    data = shutil.copytree(demo_data, tmp_path / "gtx")
    conversion.build(make_graphs("graphs", count=60), data)
    options = {**SMALL_RUN_OPTIONS, "data": data, "out": tmp_path / "runs", "train_steps": 2, "faithfulness_samples": 0}
    with pytest.raises(ValueError, match="lr: unknown model 'lr'"):
        gtx_eval.run(["demo", "graphs"], models="lr", **options)
    with pytest.raises(ValueError, match="grad_cam does not apply"):
        gtx_eval.run(["demo", "graphs"], methods="grad_cam", **options)
    assert not (tmp_path / "runs").exists()

    monkeypatch.setattr("gtx_eval.report.api.render_page", lambda *arguments, **options: ("page", {}))
    runs = gtx_eval.run(["demo", "graphs"], methods="grad", **options)
    assert {name: run.folder for name, run in runs.items()} == {name: tmp_path / "runs" / name for name in runs}
    overview = (tmp_path / "runs/report/overview.csv").read_text()
    assert "demo" in overview
    assert "graphs" in overview
