import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

import conversion
import gtx_eval
import hub_datasets
from conversion.add import add_text
from gtx_eval.cli.main import app
from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs.text import find_words
from tests.gtx_eval.scoring.oracles import assert_matches

pytestmark = pytest.mark.filterwarnings("ignore::gtx_eval.ScoreWarning")


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("données brutes") / "gtx"
    conversion.convert("demo", out=directory)
    return directory


@pytest.fixture
def run_score(data_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, config="demo"):
        command = ["score", *arguments, "--config", config, "--data", str(data_directory)]
        output = CliRunner().invoke(app, command, catch_exceptions=False).stdout
        return json.loads(output) if "--json" in arguments else output

    return invoke


def load_split(data_directory, split="test"):
    dataset = hub_datasets.load("demo", data_directory)[split]
    return dataset, dataset.with_format("numpy")["x"][:] - 0.5, np.array(dataset["id"][:])


def test_cli_score_matches_score_without_torch(data_directory, tmp_path):
    dataset, attributions, _ = load_split(data_directory)
    np.save(tmp_path / "maps.npy", attributions)
    code = "import sys; sys.modules['torch'] = None; from gtx_eval.cli.main import main; main()"
    arguments = [
        "score",
        tmp_path / "maps.npy",
        "--config",
        "demo",
        "--data",
        data_directory,
        "--json",
        "--sign",
        "raw",
    ]
    report = json.loads(
        subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, check=True).stdout
    )
    assert_matches(report, gtx_eval.score(attributions, dataset, sign="raw"))
    assert report["options"]["sign"] == "raw" and "matched by order" in report["notes"][0]


def test_cli_score_matches_shuffled_subset_by_id(data_directory, run_score):
    dataset, attributions, ids = load_split(data_directory)
    indices = np.random.default_rng(0).permutation(len(ids))[:2000]
    pd.DataFrame({"id": ids[indices], "attributions": list(attributions[indices])}).to_parquet("some.parquet")
    _, validation, _ = load_split(data_directory, "validation")
    np.save("validation.npy", validation)
    report = run_score(
        "some.parquet", "--json", "--metrics", "f1,ndcg", "--validation", "validation.npy", "--by", "event"
    )
    pair = validation, load_split(data_directory, "validation")[0]
    assert_matches(
        report, gtx_eval.score(attributions[indices], dataset.select(indices), metrics=["f1", "ndcg"], validation=pair)
    )
    assert report["notes"] == [f"A subset: 2,000 of the split's {len(ids):,} samples."]
    assert sum(row["n_samples"] for row in report["means"]) == report["n_samples"]


def test_cli_score_infers_window_size_from_shape(data_directory, run_score):
    windows = hub_datasets.windows(load_split(data_directory)[0], 10, stride=7)
    np.save("ordered.npy", windows[:]["x"])
    np.savez("named.npz", attributions=windows[:]["x"], id=windows.ids.astype(str))
    expected = gtx_eval.score(windows[:]["x"], windows, level="event")
    assert_matches(run_score("ordered.npy", "--json", "--stride", "7", "--level", "event"), expected)
    assert_matches(run_score("named.npz", "--json", "--level", "event"), expected)


def test_cli_score_compares_files_on_common_samples(data_directory, run_score):
    dataset, attributions, ids = load_split(data_directory)
    np.savez("[red]a.npz", attributions=attributions[:6000], id=ids[:6000])
    np.savez("b.npz", attributions=np.ones_like(attributions[:999:-1]), id=ids[:999:-1])
    report = run_score("[red]a.npz", "b.npz", "--json", "--resamples", "50")
    shared = {"a": attributions[1000:6000], "b": np.ones_like(attributions[1000:6000])}
    expected = gtx_eval.compare(shared, dataset.select(range(1000, 6000)), resamples=50)
    assert pd.DataFrame(report["comparison"])["ci_low"].tolist() == pytest.approx(expected["ci_low"].tolist())
    output = run_score("[red]a.npz", "b.npz", "--resamples", "50")
    assert all(part in output for part in ("synthetic", "[red]a.npz", "p_holm", "A subset: 5,000", "Too few groups"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), r"maps.npz: unknown ids 'nobody'"),
        (("--split", "dev"), "no split 'dev'"),
        (("--covers", "half"), "--covers must be full"),
        (("--resamples", "10000000000"), "must be at most 1,000,000"),
        (("--covers", "0,0,inf,inf"), "must be finite"),
        (("--metrics", "f2"), "unknown metric 'f2'"),
    ],
)
def test_cli_score_rejects_invalid_arguments(run_score, arguments, message):
    np.savez("maps.npz", attributions=np.ones((1, 3)), id=["nobody"])
    with pytest.raises(ScoringError, match=message):
        run_score("maps.npz", *arguments)


def test_cli_score_is_optimal_for_directory_of_real_masks(data_directory, run_score, raw_dir, tmp_path):
    conversion.convert("mvtec_bottle", raw_dir / "mvtec_ad", data_directory)
    for row in hub_datasets.load("mvtec_bottle", data_directory)["test"].filter(lambda y: y == 1, input_columns="y"):
        (tmp_path / "maps" / row["id"]).parent.mkdir(parents=True, exist_ok=True)
        row["explanation"].resize((128, 128), Image.Resampling.BOX).save(tmp_path / "maps" / f"{row['id']}.png")
    assert run_score("maps", "--json", "--covers", "full", "--metric", "aupro", config="mvtec_bottle")["aupro"] > 0.99
    with pytest.raises(ScoringError, match=r"maps: sample 0 \(id 'bottle/.*covers='full'"):
        run_score("maps", config="mvtec_bottle")


def test_cli_score_is_equal_for_token_and_character_scores(data_directory, run_score, raw_dir):
    conversion.convert("xquad", raw_dir / "xquad", data_directory)
    by_character = {}
    by_token = []
    for row in hub_datasets.load("xquad", data_directory)["test"].shuffle(0).select(range(40)):
        scores = np.zeros(len(row["x"]["context"]))
        words = find_words(row["x"]["context"])
        scores[row["explanation"][0]["start"] : row["explanation"][0]["end"]] = 1
        by_character[row["id"]] = scores
        for part in (words[:50], words[40:]):  # two overlapping token windows
            attributions = [scores[start:end].max() for start, end in part]
            by_token.append({"id": row["id"], "attributions": attributions, "offsets": part.tolist()})
    np.savez("characters.npz", **by_character)
    pd.DataFrame(by_token).to_parquet("tokens.parquet")
    report = run_score("characters.npz", "tokens.parquet", "--json", "--level", "word", config="xquad")["results"]
    assert report["characters.npz"] == report["tokens.parquet"]
    assert_matches(report["tokens.parquet"], {"f1": 1, "n_samples": 40})


def test_cli_score_rejects_windows_longer_than_any_segment(data_directory, run_score):
    np.save("long.npy", load_split(data_directory)[1][None])
    with pytest.raises(ScoringError, match=r"long\.npy: .* no segment"):
        run_score("long.npy")


def test_cli_score_reads_sensor_axis_and_prints_curves(data_directory, run_score):
    windows = hub_datasets.windows(load_split(data_directory)[0], 7, 50)
    attributions = windows[:]["x"]
    np.save("transposed.npy", attributions.swapaxes(1, 2))
    arguments = ["transposed.npy", "--stride", "50", "--level", "sensor"]
    with pytest.raises(ScoringError, match="Transpose them, or pass --sensor-axis 1"):
        run_score(*arguments)
    expected = gtx_eval.score(attributions, windows, level="sensor", curves=True)
    report = run_score(*arguments, "--sensor-axis", "1", "--curves", "--json")
    assert_matches(report, expected)
    assert report["pr_curve"] == expected.pr_curve.to_dict("list")
    assert "ROC curve" in run_score(*arguments, "--sensor-axis", "1", "--curve-points", "3")
    np.save("classes.npy", np.stack([attributions] * 3, axis=-1))
    with pytest.raises(ScoringError, match="select one"):
        run_score("classes.npy", "--stride", "50")


def test_cli_score_locates_contexts_in_saved_prompts(data_directory, run_score):
    texts = [f"Film {index} is fine" for index in range(10, 20)]
    add_text("films", texts, [0, 1] * 5, [[(11, 15)]] * 10, out=data_directory)
    test = hub_datasets.load("films", data_directory)["test"]
    columns = {"id": list(test["id"]), "prompts": [f"Text: {x['context']}" for x in test["x"]]}
    columns |= {"attributions": [[9, 0, 1]] * len(test), "offsets": [[(0, 5), (5, 16), (16, 21)]] * len(test)}
    pd.DataFrame(columns).to_parquet("prompts.parquet")
    assert run_score("prompts.parquet", "--json", config="films")["f1"] == 1
    pd.DataFrame(columns).drop(columns="prompts").to_parquet("offsets.parquet")
    with pytest.raises(ScoringError, match="prompts"):
        run_score("offsets.parquet", config="films")


def test_cli_score_imports_neither_datasets_nor_pandas(data_directory, run_score, tmp_path):
    dataset, _, _ = load_split(data_directory)
    np.save(tmp_path / "windows.npy", hub_datasets.windows(dataset, 10)[:]["x"])
    arguments = ["score", "windows.npy", "--json", "--config", "demo", "--data", str(data_directory)]
    command = [sys.executable, "-X", "importtime", "-m", "gtx_eval.cli", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "pyarrow.lib" in imported_modules
    assert not {"datasets.arrow_dataset", "pandas.core.frame"} & imported_modules
    assert json.loads(process.stdout) == run_score("windows.npy", "--json")


@pytest.mark.parametrize("has_ids", [True, False])
def test_cli_score_suggests_source_splits_for_publishers_test_set(run_score, data_directory, has_ids):
    rows = hub_datasets.load("demo", data_directory, splits="source")["test"].with_format("numpy")[:]
    ids = {"id": rows["id"].astype(str)} if has_ids else {}
    np.savez("maps.npz", attributions=rows["x"], **ids)
    with pytest.raises(ScoringError, match="stored test split: for the publisher's, pass --splits source"):
        run_score("maps.npz")
    assert run_score("maps.npz", "--splits", "source", "--json")["data"]["n_matched"] == len(rows["x"])
