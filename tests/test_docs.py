"""Every ```python block of a page runs, in order. A ```py block is a fragment."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import conversion
import gtx_eval
from gtx_eval.cli.main import app
from tests.gtx_eval.models.tiny_language_models import save_language_model

ROOT = Path(__file__).parents[1]
CODE_BLOCK_PATTERN = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
OUTPUT_BLOCK_PATTERN = re.compile(r"^```text\n(.*?)^```", re.DOTALL | re.MULTILINE)
DECIMAL_PATTERN = re.compile(r"-?\d+\.\d+")
ALL_PAGES = (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
PAGES = [page for page in ALL_PAGES if CODE_BLOCK_PATTERN.search(page.read_text())]
TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
MODEL_NAMES = ("microsoft/resnet-18", "distilbert/distilbert-base-cased-distilled-squad")

pytestmark = pytest.mark.usefixtures("small_pipeline")


def get_mvtec_source(raw_dir, directory):
    return raw_dir / "mvtec_ad"


def get_benzene_source(raw_dir, directory):
    return raw_dir / "graph_attribution"


def write_squad_source(raw_dir, directory):
    content = json.loads((raw_dir / "squad/dev-v1.1.json").read_bytes())
    (directory / "dev-v1.1.json").write_text(json.dumps(content | {"data": content["data"][1:4]}))
    return directory


def write_hatexplain_source(raw_dir, directory):
    (posts_path,) = (raw_dir / "hatexplain").rglob("dataset.json")
    divisions = json.loads(posts_path.with_name("post_id_divisions.json").read_bytes())
    (directory / "post_id_divisions.json").write_text(json.dumps({name: ids[:256] for name, ids in divisions.items()}))
    shutil.copy(posts_path, directory)
    return directory


def write_smd_source(raw_dir, directory):
    for path in (raw_dir / "smd").glob("*/machine-2-[12].*"):
        (directory / path.parent.name).mkdir(exist_ok=True)
        shutil.copy(path, directory / path.parent.name)
    return directory


def save_tiny_encoder(directory):
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "a", "is"]
    BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(directory)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(directory)


def save_tiny_chat_model(directory):
    save_language_model("llama", directory)


RAW_SOURCES = {
    "mvtec_bottle": get_mvtec_source,
    "benzene": get_benzene_source,
    "squad": write_squad_source,
    "hatexplain": write_hatexplain_source,
    "smd": write_smd_source,
}
# `from_pretrained` prefers a directory of the model's name to the Hub, so these replace the models that pages name.
TINY_MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": save_tiny_encoder,
    "HuggingFaceTB/SmolLM2-135M-Instruct": save_tiny_chat_model,
}


def check_tutorial(variables, output):
    assert OUTPUT_BLOCK_PATTERN.findall(TUTORIAL)[2].split() == output.split()


def check_captum_recipe(variables, output):
    scores = variables["scores"]
    assert scores["n_samples"] == len(variables["attacked_rows"])
    assert scores["n_groups"] == len(set(variables["attacked_rows"]["group"]))
    assert scores["auroc"] > 0.65


def check_trainer_recipe(variables, output):
    before, after = [entry for entry in variables["trainer"].state.log_history if "eval_rationale_ap" in entry]
    assert 0 < before["eval_rationale_ap_chance"] == after["eval_rationale_ap_chance"] < 1
    assert 0 < before["eval_rationale_ap"] != after["eval_rationale_ap"]


def check_language_model_recipe(variables, output):
    scores = variables["scores"]
    assert (scores["n_samples"], scores["n_empty_masks"], scores["n_marked_outside"]) == (4, 0, 0)
    assert all(attribution.any() for attribution in variables["attributions"])


def check_smd_recipe(variables, output):
    assert variables["comparison"].set_index("metric").loc["hit_rate", "value_a"] > 0.4
    assert set(variables["run"].record.samples["domain"]) == {"machine-2-1", "machine-2-2"}


def check_paper_recipe(variables, output):
    assert not variables["run"].failures
    assert variables["verification"].recomputed_counts["benzene"] >= 4
    assert not variables["verification"].problems
    table = Path("leaderboard/leaderboard.tex").read_text()
    assert all(f"\n{name} & " in table for name in (variables["best"], "intg", "random (baseline)"))


PAGE_CHECKS = {
    "recipe-paper.md": check_paper_recipe,
    "tutorial.md": check_tutorial,
    "recipe-captum.md": check_captum_recipe,
    "recipe-trainer.md": check_trainer_recipe,
    "recipe-language-model.md": check_language_model_recipe,
    "recipe-smd.md": check_smd_recipe,
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_examples_run(page, demo_data, tmp_path, tmp_path_factory, monkeypatch, request, pretrained, capsys):
    code = "\n".join(CODE_BLOCK_PATTERN.findall(page.read_text()))
    shutil.copytree(demo_data.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for config_name, prepare_source in RAW_SOURCES.items():
        if f'"{config_name}"' in code:
            source = prepare_source(request.getfixturevalue("raw_dir"), tmp_path_factory.mktemp("source"))
            conversion.convert(config_name, source)
    for model_name in MODEL_NAMES:
        if model_name in code:
            pretrained(model_name)
    for model_name, save_model in TINY_MODELS.items():
        if model_name in code:
            save_model(tmp_path / model_name)
    (tmp_path / "page.py").write_text(code)
    variables = runpy.run_path("page.py")
    for variable in variables.values():
        if isinstance(variable, gtx_eval.Run | gtx_eval.Shift):
            assert not variable.failures
    if page.name in PAGE_CHECKS:
        PAGE_CHECKS[page.name](variables, capsys.readouterr().out)


def test_demo_script_prints_output_of_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scores = runpy.run_path(str(ROOT / "examples/demo.py"))["scores"]
    assert scores["f1"] > 1.3 * scores["f1_chance"]
    assert scores["auroc"] > 0.65
    actual = capsys.readouterr().out
    expected = OUTPUT_BLOCK_PATTERN.findall(TUTORIAL)[0]
    assert DECIMAL_PATTERN.sub("", actual).split() == DECIMAL_PATTERN.sub("", expected).split()
    # Training rounds differently on another processor.
    expected_values = [float(number) for number in DECIMAL_PATTERN.findall(expected)]
    assert [float(number) for number in DECIMAL_PATTERN.findall(actual)] == pytest.approx(expected_values, abs=0.06)


def parse_ranking(output):
    """Return the printed F1 and AP of each row in the first table."""
    table = output.partition("other metrics")[0]
    return {name: scores for name, *scores in re.findall(r"^(\S+)[ a-z()]* (\d\.\d{3}) .*?(\d\.\d{3})", table, re.M)}


def test_run_commands_print_tables_of_tutorial(demo_data, tmp_path, monkeypatch):
    """The model is barely trained, so only the text, the names of the rows and the model-free scores must match."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gtx_eval.cli.run.prepare_process", lambda: None)
    (tmp_path / "mine.py").write_text(CODE_BLOCK_PATTERN.findall(TUTORIAL)[-1])
    demo_command, method_command = re.findall(r"gtx (run [^`\n]+)", TUTORIAL)
    assert f"gtx {demo_command}\n" in (ROOT / "Makefile").read_text()
    sizes = ["--data", str(demo_data), "--train-steps=1", "--steps=2", "--max-steps=2", "--faithfulness-samples=0"]
    for command in (demo_command, method_command):
        result = CliRunner().invoke(app, [*shlex.split(command), *sizes], catch_exceptions=False)
        assert result.exit_code == 0, result.output

    _, demo_output, _, method_output = OUTPUT_BLOCK_PATTERN.findall(TUTORIAL)
    expected = parse_ranking(demo_output + method_output)
    actual = parse_ranking(result.stdout)
    assert actual.keys() == expected.keys()
    for name in ("deviation", "recent_deviation", "random", "chance"):
        assert actual[name] == expected[name]
    for pattern in (r"on [\d,]+ test samples", r"\d+ samples from .*? F1\.", r"Brackets.*?\."):
        assert re.search(pattern, " ".join(demo_output.split()))[0] in " ".join(result.stdout.split())
