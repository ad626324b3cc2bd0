"""`gtx export` writes files on which `gtx score` gives the run's numbers."""

import json
import shlex

import pytest
from typer.testing import CliRunner

import gtx_eval
from gtx_eval.bench.map_export import make_file_stems
from gtx_eval.cli.main import app
from tests.small_runs import get_metric_value, run_small_benchmark
from tests.test_modality_conformance import SHARED_SIZES, WRITERS

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.mark.parametrize(
    ("modality", "options"),
    [
        ("series", {"level": "event", "sign": "raw"}),
        ("image", {"normalize": "max"}),
        ("text", {"level": "word", "sign": "positive"}),
        ("graph", {"seed": 1, "split": "validation"}),
    ],
)
def test_score_command_gives_numbers_of_run_on_exported_maps(modality, options, tmp_path, monkeypatch):
    monkeypatch.setattr("gtx_eval.cli.run.tune_process", lambda: None)
    model = WRITERS[modality](tmp_path / "gtx")
    model_options = []
    if callable(model):
        model = f"{model.__module__}:{model.__name__}"
        model_options = ["--model", model]
    options = options | SHARED_SIZES | {"samples": 5, "image_size": 48, "faithfulness_samples": 0}
    run = gtx_eval.run("own", data=tmp_path / "gtx", out=tmp_path / "run", models=model, methods="intg", **options)

    export = CliRunner().invoke(app, ["export", str(run.folder), *model_options], catch_exceptions=False)
    arguments = shlex.split(export.stdout.partition("Score with: gtx ")[2])
    result = CliRunner().invoke(app, [*arguments, "--json", "--intervals"], catch_exceptions=False)
    scores = json.loads(result.stdout)
    for metric in ("f1", "average_precision", "auroc", "sample_average_precision", "n_samples", "n_groups"):
        assert scores[metric] == pytest.approx(get_metric_value(run, "intg", metric), rel=1e-9), metric
    assert scores["auroc_ci_low"] == pytest.approx(get_metric_value(run, "intg", "auroc", "ci_low"))


def test_export_maps_keeps_file_that_gtx_did_not_write(demo_data, tmp_path):
    run = run_small_benchmark(demo_data, tmp_path, models="lr", faithfulness_samples=0)
    path = run.export_maps()[0].paths["grad"]
    assert path == tmp_path / "maps/lr/grad.parquet"
    path.write_text("edited")
    with pytest.raises(ValueError, match=r"grad\.parquet was edited"):
        run.export_maps()
    assert path.read_text() == "edited"


def test_make_file_stems_gives_distinct_relative_names():
    stems = make_file_stems(["../a/b", "A:B", "intg(steps=5)", ".."])
    assert list(stems.values()) == ["a_b", "A_B-2", "intg_steps=5", "unnamed"]
