"""The published suites and their reference results."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

import gtx_eval
from benchmarks.results_page import PAGE_PATH, render_results_page
from gtx_eval.bench.suite.methods import applies_to, list_baseline_names, restore_built_in_method
from gtx_eval.bench.suite.models import download_model
from gtx_eval.cli.main import app
from gtx_eval.explain import METHODS
from gtx_eval.models.vit import ViTClassifier
from gtx_eval.suites.registry import REFERENCE_DIRECTORY, TASK_DIRECTORY
from gtx_eval.suites.result_store import read_reference_results
from hub_datasets.errors import InvalidInputError

SUITES = gtx_eval.list_suites()
SUITE = SUITES["gtx-v1"]


def read_references(suite_name):
    return {result.method.name: result for result in read_reference_results(SUITES[suite_name])}


def test_suite_has_enough_groups_and_small_weights():
    assert SUITE.group_count >= 1500
    assert sum(path.stat().st_size for path in TASK_DIRECTORY.glob("*.safetensors")) < 5e6


@pytest.mark.parametrize("task", SUITE.tasks.values(), ids=SUITE.tasks)
def test_task_separates_test_validation_and_training(task):
    assert task.performance.ci_low > task.performance.chance
    assert task.validation_samples
    assert {sample.group for sample in task.samples}.isdisjoint(sample.group for sample in task.validation_samples)
    for sample in (*task.samples, *task.validation_samples):
        assert 0 < sample.chance <= 1
        assert {sample.id, sample.id[:-10]}.isdisjoint(task.training_ids)
        assert task.cross_fitting_folds.get(sample.id, sample.fold) == sample.fold
    for suite in SUITES.values():
        assert len(task.expected_outputs.keys() & set(suite.tasks[task.name].ids)) == 4


def test_tasks_of_one_config_have_same_groups():
    for a, b in (("squad", "squad_generative"), ("oxford_pets", "oxford_pets_vit")):
        assert [sample.group for sample in SUITE.tasks[a].samples] == [
            sample.group for sample in SUITE.tasks[b].samples
        ]


def test_reference_results_on_mini_suite_are_prefixes():
    mini_results = read_references("gtx-v1-mini")
    assert len(mini_results) == len(list(REFERENCE_DIRECTORY.glob("gtx-v1-mini/*.json")))
    assert {result.method.implementation for result in mini_results.values()} == {*METHODS, *list_baseline_names()}
    assert mini_results.keys() >= {*list_baseline_names()}
    for name, result in read_references("gtx-v1").items():
        for task_name, table in result.tasks.items():
            assert applies_to(restore_built_in_method(result.method), SUITE.tasks[task_name])
            mini_table = mini_results[name].tasks[task_name]
            pd.testing.assert_frame_equal(mini_table, table.head(len(mini_table)))


def test_results_page_is_current():
    assert PAGE_PATH.read_text("utf-8") == render_results_page(), "run `python -m benchmarks.results_page`"


def test_vit_reproduces_forward_pass_of_its_weights():
    """The oracle is torch's own encoder layer, which takes timm's fused projection as it is."""
    directory = download_model(SUITE.tasks["oxford_pets_vit"])
    weights = load_file(f"{directory}/model.safetensors")
    images = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    patches = torch.conv2d(images, weights["patch_embed.proj.weight"], weights["patch_embed.proj.bias"], 16)
    tokens = torch.cat([weights["cls_token"], patches.flatten(2).mT], 1) + weights["pos_embed"]
    layer = torch.nn.TransformerEncoderLayer(192, 3, 768, 0, "gelu", 1e-6, batch_first=True, norm_first=True)
    names = {"self_attn.in_proj_": "attn.qkv.", "self_attn.out_proj": "attn.proj", "linear": "mlp.fc"}
    for index in range(12):
        keys = {key: re.sub("|".join(names), lambda match: names[match[0]], key) for key in layer.state_dict()}
        layer.load_state_dict({key: weights[f"blocks.{index}.{name}"] for key, name in keys.items()})
        tokens = layer(tokens).detach()
    expected = torch.layer_norm(tokens[:, 0], [192], weights["norm.weight"], weights["norm.bias"], 1e-6)
    model = ViTClassifier(2, directory).eval()
    model.head = torch.nn.Identity()
    torch.testing.assert_close(model(images), expected, atol=1e-3, rtol=1e-3)


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gtx_eval.cli.suite.prepare_process", lambda: None)

    def run(command, *arguments, exit_code=0):
        result = CliRunner().invoke(app, [*command.split(), *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run


def test_users_method_reproduces_reference_result(run_command, raw_dir, tmp_path):
    (tmp_path / "my_gradient.py").write_text(
        "import torch\n"
        "def explain(model, inputs, target):\n"
        "    return torch.autograd.grad(model(inputs)[:, 1].sum(), inputs)[0]\n"
    )
    assert "squad_generative" in run_command("suite list")
    run_command("suite prepare gtx-v1 --task hai --source", f"hai={raw_dir / 'hai'}")
    run_command("suite run gtx-v1-mini --task hai --method my_gradient:explain")
    assert "Only 1 of the suite's 18 tasks" in run_command("leaderboard results")
    values = pd.read_csv("leaderboard/leaderboard.csv").query("task == 'overall'").set_index(["method", "metric"])
    pd.testing.assert_frame_equal(values.loc["my_gradient:explain"], values.loc["grad"], rtol=1e-3)

    document = json.loads((REFERENCE_DIRECTORY / "gtx-v1/intg.json").read_bytes())
    (tmp_path / "intg.json").write_text(json.dumps(document))
    assert "Every recomputed value agrees" in run_command("suite verify intg.json --samples 17 --task hai")
    document["tasks"]["hai"]["metrics"]["model_gain"][5] = 0.5
    (tmp_path / "intg.json").write_text(json.dumps(document))
    assert "tasks.hai.metrics.model_gain[5]" in run_command("suite verify intg.json --samples 17", exit_code=1)


def test_text_maps_are_scored_by_word_and_must_cover_context(run_command, raw_dir, tmp_path):
    source = raw_dir / "squad/dev-v1.1.json"
    run_command("suite prepare gtx-v1-mini --task squad --source", f"squad={source}")
    ids = SUITES["gtx-v1-mini"].tasks["squad"].ids
    paragraphs = [
        paragraph for article in json.loads(source.read_bytes())["data"] for paragraph in article["paragraphs"]
    ]
    rows = []
    for paragraph in paragraphs:
        for question in (question for question in paragraph["qas"] if question["id"] in ids):
            answer = question["answers"][0]
            offsets = [list(word.span()) for word in re.finditer(r"\w+|\S", paragraph["context"])]
            start = answer["answer_start"]
            scores = [float(start < last and first < start + len(answer["text"])) for first, last in offsets]
            rows.append({"id": question["id"], "attributions": scores, "offsets": offsets})
    pd.DataFrame(rows).to_parquet(tmp_path / "squad.parquet")
    run = gtx_eval.run_suite("gtx-v1-mini", "oracle", maps=tmp_path)
    np.testing.assert_array_equal(gtx_eval.read_result(run.paths["oracle"]).tasks["squad"], 1)

    rows[0] |= {"attributions": rows[0]["attributions"][:-3], "offsets": rows[0]["offsets"][:-3]}
    pd.DataFrame(rows).to_parquet(tmp_path / "squad.parquet")
    with pytest.raises(InvalidInputError, match="must cover every word"):
        gtx_eval.run_suite("gtx-v1-mini", "oracle", maps=tmp_path)
