from copy import deepcopy

import numpy as np
import pytest
import torch
from transformers import AutoModelForQuestionAnswering, BertConfig, BertModel, BertTokenizer

import conversion
import hub_datasets
from conversion.add import add_text
from gtx_eval.tasks import InputConfig, TrainingConfig, text_models
from hub_datasets.errors import InvalidInputError
from tests.gtx_eval.tasks.synthetic_data import make_keyword_texts, prepare_test_split
from tests.small_runs import get_metric_value, run_small_benchmark

QUESTION_ANSWERING_MODEL = "distilbert/distilbert-base-cased-distilled-squad"


@pytest.fixture
def tiny_bert(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "end", "of", "it", "good", "bad", "which", "?"]
    BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(tmp_path / "bert")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(tmp_path / "bert")
    return str(tmp_path / "bert")


def test_adapter_predicts_each_window_once_without_train_split(tmp_path, tiny_bert):
    texts, spans = make_keyword_texts(1000)
    add_text("verdicts", texts, spans=spans, question=["which ?"] * 40, out=tmp_path / "gtx")
    split = prepare_test_split("verdicts", tmp_path / "gtx", InputConfig(tokenizer=tiny_bert), has_train=False)
    model = AutoModelForQuestionAnswering.from_pretrained(tiny_bert)
    calls = []
    model.register_forward_hook(lambda *arguments: calls.append(1))
    adapter = split.adapt_model(model)

    (problem,) = adapter.make_problems(np.array([1]))
    feature_map = adapter.to_feature_map(1, -np.ones(problem.inputs.shape[1:]))

    assert len(calls) == len(split.samples.get_window_indices(1)) > 1
    assert feature_map.magnitude.shape == split.samples.get_map_shape(1)
    assert set(feature_map.magnitude) == {0, 16}
    np.testing.assert_array_equal(feature_map.signed, -feature_map.magnitude)
    with pytest.raises(InvalidInputError, match="no train split"):
        problem.train()


@pytest.mark.usefixtures("no_report")
def test_run_predicts_spans_that_overlap_masks_on_squad(raw_dir, tmp_path, pretrained):
    conversion.convert("squad", raw_dir / "squad", tmp_path / "gtx")
    options = {"models": pretrained(QUESTION_ANSWERING_MODEL), "methods": ["grad", "predicted_span"], "judged": 20}
    options["faithfulness_samples"] = 0
    run = run_small_benchmark(tmp_path / "gtx", tmp_path / "run", "squad", **options)
    assert get_metric_value(run, "model", "exact_match") >= 0.6
    assert (
        get_metric_value(run, "predicted_span", "sample_auroc") > 0.75
        and get_metric_value(run, "grad", "sample_auroc") > 0.75
    )
    assert "overlap" in set(run.results["method"]) and not (tmp_path / "run/checkpoints").exists()
    with pytest.raises(ValueError, match="folds cannot retrain"):
        run_small_benchmark(tmp_path / "gtx", tmp_path / "run", "squad", folds=2, **options)


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(("question", "length", "metric"), [("which ?", 1000, "exact_match"), (None, 20, "auroc")])
def test_run_fine_tunes_base_model_and_maps_windows_to_context(
    tmp_path, tiny_bert, monkeypatch, question, length, metric
):
    config = TrainingConfig(steps=1, batch_size=4, learning_rate=1e-2, validation_count=1)
    monkeypatch.setitem(text_models._TRAINING_CONFIGS, "quick", config)
    texts, spans = make_keyword_texts(length)
    annotations = {"question": [question] * 40} if question else {"label": ["bad", "good"] * 20}
    add_text("verdicts", texts, spans=spans, **annotations, out=tmp_path / "gtx")
    options = {"models": tiny_bert, "methods": ["intg", "lime"], "train_steps": 80, "samples": 2, "perturbations": 1}
    run = run_small_benchmark(tmp_path / "gtx", tmp_path / "run", "verdicts", **options)
    assert not run.failures
    assert get_metric_value(run, "model", metric) == 1 and get_metric_value(run, "intg", "pointing_game") >= 0.5
    contexts = {row["id"]: row["x"]["context"] for row in hub_datasets.load("verdicts", tmp_path / "gtx")["test"]}
    assert [len(array) for array in run.maps("lime")] == [len(contexts[name].split()) for name in run.samples()["ids"]]


@pytest.mark.usefixtures("no_report")
def test_run_predicts_different_spans_for_models_with_same_head(tmp_path, tiny_bert):
    texts, spans = make_keyword_texts(40)
    add_text("verdicts", texts, spans=spans, question=["which ?"] * 40, out=tmp_path / "gtx")
    first = AutoModelForQuestionAnswering.from_pretrained(tiny_bert)
    second = deepcopy(first)
    torch.nn.init.normal_(second.bert.embeddings.position_embeddings.weight)
    run = run_small_benchmark(
        tmp_path / "gtx", tmp_path / "run", "verdicts", models={"a": first, "b": second}, methods=["predicted_span"]
    )
    assert not np.array_equal(*(np.concatenate(run.maps("predicted_span", name)) for name in "ab"))
