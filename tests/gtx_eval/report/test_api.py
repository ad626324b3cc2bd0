import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from gtx_eval.report import print_results, write_report
from gtx_eval.results.records import ReusedJobs
from hub_datasets.errors import CorruptFileError, InvalidInputError
from tests.gtx_eval.report.records import (
    RUN_DIRECTORY,
    RUN_RECORD,
    SHIFT_DIRECTORY,
    SHIFT_RECORD,
    replace_dataset,
    replace_model,
    store_record,
)

RESTRICTION_NOTICE = "may not be redistributed"


def copy_as_config(source_directory, run_directory, config_name):
    """Copy a format-1 run, as if it had been made on the config `config_name`."""
    shutil.copytree(source_directory, run_directory)
    document = json.loads((run_directory / "run.json").read_text())
    document.pop("sha256", None)
    document["config"] = config_name
    document["data"]["name"] = config_name
    (run_directory / "run.json").write_text(json.dumps(document))
    return run_directory


def test_write_report_joins_runs_and_shift_runs_without_torch(tmp_path):
    other_record = replace_dataset(RUN_RECORD.drop_examples(), digest="other")
    run_directories = [RUN_DIRECTORY, store_record(other_record, tmp_path / "other"), SHIFT_DIRECTORY]
    code = "import sys; sys.modules['torch'] = None; from gtx_eval.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", code, "report", *run_directories, "--out", tmp_path], check=True)
    page = (tmp_path / "report.html").read_text()
    for heading in ("Methods by dataset", "<h2>plant, lr (other)</h2>", "<h2>machines, grad: a held out</h2>"):
        assert heading in page
    assert (tmp_path / "table.tex").read_text().count(r"\begin{tabular}") == 1 + 2 * 2 + 2


@pytest.mark.parametrize("source_directory", [RUN_DIRECTORY, SHIFT_DIRECTORY], ids=["run", "shift"])
@pytest.mark.parametrize("include_restricted_inputs", [False, True])
def test_write_report_draws_restricted_inputs_only_on_request(source_directory, include_restricted_inputs, tmp_path):
    run_directory = copy_as_config(source_directory, tmp_path / "run", "swat")
    page = write_report([run_directory], tmp_path, include_restricted_inputs=include_restricted_inputs).read_text()
    assert ("<figure>" in page) == include_restricted_inputs
    assert (RESTRICTION_NOTICE in page) != include_restricted_inputs


def test_write_report_explains_missing_examples_when_run_stores_none(tmp_path):
    store_record(replace_dataset(SHIFT_RECORD.drop_examples(), is_restricted=True), tmp_path)
    assert RESTRICTION_NOTICE in write_report([tmp_path], tmp_path, include_restricted_inputs=True).read_text()


def test_write_report_archives_other_tables_and_logs_directory(tmp_path, caplog):
    record = replace(replace_model(RUN_RECORD, methods={}), pairs=RUN_RECORD.pairs[:0])  # no figures to draw
    first_directory = store_record(record, tmp_path / "first")
    second_directory = store_record(replace_dataset(record, name="other"), tmp_path / "second")
    write_report([first_directory], tmp_path)
    write_report([first_directory], tmp_path)
    assert not caplog.messages
    first_table = (tmp_path / "table.md").read_text()
    write_report([second_directory], tmp_path)
    assert (tmp_path / "previous/1/table.md").read_text() == first_table
    assert str(tmp_path / "previous/1") in caplog.text


def test_write_report_refuses_to_replace_users_file(tmp_path):
    (tmp_path / "table.tex").write_text("mine")
    with pytest.raises(InvalidInputError, match=r"table\.tex exists and was not written by gtx"):
        write_report([SHIFT_DIRECTORY], tmp_path)
    assert (tmp_path / "table.tex").read_text() == "mine"


def test_write_report_rejects_corrupt_or_missing_run(tmp_path):
    run_directory = store_record(RUN_RECORD, tmp_path / "run")
    os.truncate(run_directory / "examples.npz", 100)
    with pytest.raises(CorruptFileError, match="a file of this run is corrupt"):
        write_report([run_directory], tmp_path)
    with pytest.raises(InvalidInputError, match="expected a finished run"):
        write_report([tmp_path], tmp_path)


@pytest.mark.parametrize("run_directories", [[], "runs/demo", RUN_DIRECTORY])
def test_write_report_requires_list_of_directories(run_directories, tmp_path):
    with pytest.raises(InvalidInputError, match="`run_directories` must be a list"):
        write_report(run_directories, tmp_path)


@pytest.mark.parametrize(
    ("record", "title"), [(RUN_RECORD, "plant, lr"), (SHIFT_RECORD, "machines, grad: a held out")], ids=["run", "shift"]
)
def test_print_results_prints_table_reuse_and_failures(record, title, tmp_path, capsys):
    assert not print_results(store_record(record, tmp_path / "first"))
    output = capsys.readouterr().out
    assert output.startswith(title)
    assert "Reused" not in output

    reused = [
        ReusedJobs(stage="training", model="lr", method=None, reused_count=1, job_count=1),
        ReusedJobs(stage="attribution", model="lr", method="grad", reused_count=2, job_count=3),
    ]
    assert print_results(store_record(replace(record, reused=reused, failures={"mine": "no"}), tmp_path / "second"))
    captured = capsys.readouterr()
    assert "Reused from an earlier run: lr: training, grad (2 of 3 jobs).\n" in captured.out
    assert captured.err == "error: mine: no\n"


def test_write_report_saves_figures_as_pdf_and_deletes_outdated_ones(tmp_path):
    record = replace_dataset(RUN_RECORD.drop_examples(), name="../My plant")
    write_report([store_record(record, tmp_path / "first")], tmp_path, pdf=True)
    paths = sorted((tmp_path / "figures").iterdir())
    assert [path.name for path in paths] == ["01-my-plant-lr-ranking.pdf", "02-my-plant-lr-curves.pdf"]
    content = paths[0].read_bytes()
    assert content.startswith(b"%PDF-")
    assert b"/Type3" not in content

    (tmp_path / "figures/mine.pdf").write_text("mine")
    write_report([store_record(RUN_RECORD.drop_examples(), tmp_path / "second")], tmp_path)
    assert [path.name for path in (tmp_path / "figures").iterdir()] == ["mine.pdf"]
    assert (tmp_path / "previous/1/figures" / paths[0].name).read_bytes() == content
