import re
import shutil
from dataclasses import replace

import pytest
from PIL import Image
from typer.testing import CliRunner

from conversion import build, convert
from gtx_eval.cli.browse import app
from hub_datasets.errors import InvalidInputError
from tests.small_configs import make_graphs, make_series, make_squad_article, write_mvtec, write_squad


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("browse")
    root = directory / "gtx"
    parsed = make_series()
    build(replace(parsed, config=replace(parsed.config, licence="[red]mine[/red]\x1b[2J")), root)
    build(make_graphs(), root)
    convert("mvtec", write_mvtec(directory / "raw"), root)
    convert(
        "squad",
        write_squad(directory / "dev-v1.1.json", make_squad_article("t", " Red fox", ("q", [("fox", 5)]))),
        root,
    )
    convert("demo_grids", out=root)
    return root


def run_command(root, *arguments):
    """Run a command on `root`, and return its output with runs of spaces collapsed."""
    result = CliRunner().invoke(app, [*map(str, arguments), "--data", str(root)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return re.sub(" +", " ", result.output)


def test_verify_passes_after_convert_and_fails_after_truncation(gtx, tmp_path):
    convert_result = gtx("convert", "demo", cwd=tmp_path)
    assert "Synthetic data." in convert_result.stdout
    assert 'load_dataset("gtx", "demo")' in convert_result.stdout
    assert gtx("verify", cwd=tmp_path).stdout == "demo: ok\n"

    (shard_path,) = tmp_path.glob("gtx/demo/test-*")
    shard_path.write_bytes(shard_path.read_bytes()[:-1])
    verify_result = gtx("verify", cwd=tmp_path)
    assert f"{shard_path.name} is missing or corrupt" in verify_result.stdout
    assert (verify_result.returncode, verify_result.stderr) == (1, "error: 1 of 1 configs failed: demo\n")


def test_list_shows_built_in_and_user_configs(root):
    output = run_command(root, "list")
    assert "mvtec_bottle image cc-by-nc-sa-4.0 10 rows, partial" in output
    assert "demo synthetic series apache-2.0 no" in output
    assert "plant series [red]mine[/red] [2J, restricted 9,000 rows" in output


def test_list_shows_built_in_configs_without_dataset_directory(tmp_path):
    assert "smd series mit no" in run_command(tmp_path / "missing", "list")


def test_list_marks_config_with_corrupt_manifest(root, tmp_path):
    root_copy = shutil.copytree(root, tmp_path / "gtx")
    next(root_copy.glob("squad/manifest-*")).write_text("{")
    output = run_command(root_copy, "list")
    assert "squad text cc-by-sa-4.0 corrupt" in output
    assert "9,000 rows" in output


def test_info_prints_sample_and_mask_counts(root):
    output = run_command(root, "info", "plant")
    assert "all 9,000 100 8,900 1.11%" in output
    assert "all 80 20 240 80 1.00 33.33%" in output
    assert "0.80 per positive, or 26.67%" in output
    assert "Features (3): a, b, c" in output


@pytest.mark.parametrize("name", ["plant", "mvtec", "squad", "graphs", "demo_grids"])
def test_show_plots_every_modality(root, tmp_path, name):
    run_command(root, "show", name, "--out", tmp_path / "sample.png")
    assert len(Image.open(tmp_path / "sample.png").getcolors(1 << 24)) > 20


def test_show_selects_first_row_of_event_by_index(root, tmp_path):
    outputs = [run_command(root, "show", "plant", "--index", index, "--out", tmp_path / "a.png") for index in (0, 3)]
    assert len(set(outputs)) == 2
    assert all(re.search(r"site/all/00000\d[05]00 ", output) for output in outputs)


def test_show_selects_row_by_id(root, tmp_path):
    output = run_command(root, "show", "mvtec", "--id", "bottle/train/good/002", "--out", tmp_path / "a.png")
    assert "train/good/002" in output


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--index", 4, "--index must be less than 4"),
        ("--id", "x", "no row with the id 'x'"),
        ("--split", "dev", "must be one of train, validation, test, got 'dev'"),
        ("--out", "sample.txt", "--out must end in an image suffix"),
    ],
)
def test_show_rejects_invalid_option(root, option, value, message):
    with pytest.raises(InvalidInputError, match=message):
        run_command(root, "show", "plant", option, value)
