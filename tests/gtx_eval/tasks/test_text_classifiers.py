"""Padded batches, token deletion, sentence pairs and linear probes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers as hf
from captum.attr import IntegratedGradients, LayerIntegratedGradients

import hub_datasets
from conversion.add import add_text
from gtx_eval.explain import AttributionBudget, attribute
from gtx_eval.models.inference import freeze_model
from gtx_eval.models.text_probe import ProbeClassifier, load_backbone
from gtx_eval.models.transformer import ensure_pad_token, load_classifier
from gtx_eval.tasks import InputConfig
from gtx_eval.tasks.text import TextSplit
from gtx_eval.tasks.text_training import fit_probe
from tests.gtx_eval.models.tiny_models import ENCODER, TEXT_FAMILIES, save_text_model
from tests.gtx_eval.tasks.synthetic_data import make_keyword_texts, prepare_test_split
from tests.small_runs import get_metric_value, run_small_benchmark

FAMILIES = ("bert", *TEXT_FAMILIES)
INDICES = np.arange(4)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data") / "gtx"
    texts, spans = make_keyword_texts(12)
    add_text("verdicts", texts, spans=spans, label=["bad", "good"] * 20, out=directory)
    pairs = [f"{text}\n{'the ' * (index % 3)}end" for index, text in enumerate(texts)]
    add_text("pairs", pairs, spans=spans, label=["bad", "good"] * 20, out=directory)
    return directory


@pytest.fixture(scope="module")
def model_names(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "end", "of", "it", "good", "bad"]
    hf.BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(directory)
    torch.manual_seed(0)
    config = hf.BertConfig(vocab_size=len(words), intermediate_size=16, initializer_range=0.2, **ENCODER)
    hf.BertModel(config).save_pretrained(directory)
    names = {family: save_text_model(family, tmp_path_factory.mktemp(family)) for family in TEXT_FAMILIES}
    return {"bert": str(directory), **names}


def make_adapter(data, model_name):
    split = prepare_test_split("verdicts", data, InputConfig(tokenizer=model_name))
    torch.manual_seed(0)
    return split.adapt_model(freeze_model(ensure_pad_token(load_classifier(model_name, 2), split.samples.tokenizer)))


def prepare_pairs(data, model_name):
    manifest = hub_datasets.read_manifest("pairs", data)
    manifest = replace(manifest, config=replace(manifest.config, reader="esnli"))
    return TextSplit(hub_datasets.load("pairs", data)["train"], manifest, InputConfig(tokenizer=model_name), None)


@pytest.mark.parametrize("family", FAMILIES)
def test_padded_problem_matches_token_ids_and_single_samples(data, model_names, family):
    adapter = make_adapter(data, model_names[family])
    samples = adapter.split.samples
    (problem,) = adapter.make_problems(INDICES, center_logits=False)
    outputs = problem.model(problem.inputs, *problem.forward_args)
    attributions = attribute("grad", problem, AttributionBudget()).attributions.numpy()

    assert not problem.valid_mask.all()
    for index in INDICES.tolist():
        expected_logits = adapter.model(**samples.tokenizer(samples.get_text(index)["context"], return_tensors="pt"))
        torch.testing.assert_close(outputs[index], expected_logits.logits[0])
        (single_problem,) = adapter.make_problems(INDICES[[index]], center_logits=False)
        expected = attribute("grad", single_problem, AttributionBudget()).attributions[0].numpy()
        np.testing.assert_allclose(
            adapter.to_feature_map(index, attributions[index]).magnitude,
            adapter.to_feature_map(index, expected).magnitude,
            rtol=1e-3,
        )


def test_layer_integrated_gradients_is_complete_at_embedding_layer_of_distilbert(data, model_names):
    split = make_adapter(data, model_names["bert"]).split
    config = hf.DistilBertConfig(vocab_size=11, dim=16, hidden_dim=16, n_layers=1, n_heads=2, initializer_range=0.2)
    network = freeze_model(hf.DistilBertForSequenceClassification(config))
    (problem,) = split.adapt_model(network).make_problems(INDICES[:1])
    activations = []
    problem.layer.register_forward_hook(lambda module, arguments, output: activations.append(output))
    outputs, baseline_outputs = (problem.model(x, *problem.forward_args) for x in (problem.inputs, problem.baselines))

    attributions = attribute(LayerIntegratedGradients, problem, AttributionBudget()).attributions

    torch.testing.assert_close(activations[0], network.distilbert.embeddings(problem.input_ids))
    expected = float((outputs - baseline_outputs)[0, problem.target])
    assert float(attributions.sum()) == pytest.approx(expected, rel=0.02)


def test_intg_on_padded_problem_matches_captum_on_single_texts(data, model_names):
    adapter = make_adapter(data, model_names["bert"])
    (problem,) = adapter.make_problems(INDICES, center_logits=False)
    actual = attribute("intg", problem, AttributionBudget(steps=50, max_steps=50)).attributions
    explainer = IntegratedGradients(lambda embeddings: adapter.model(inputs_embeds=embeddings).logits)
    for index, length in enumerate(problem.valid_mask.sum(1)):
        inputs = problem.inputs[[index], :length]
        expected = explainer.attribute(inputs, problem.baselines[[index], :length], problem.target[index])
        torch.testing.assert_close(actual[[index], :length], expected, rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_classify_without_tokens_matches_shortened_text(data, model_names, family):
    adapter = make_adapter(data, model_names[family])
    samples = adapter.split.samples
    words = np.array(samples.get_text(0)["context"].split())
    positions = np.arange(len(words))
    keep = np.stack([positions >= 0, positions % 2 == 0, positions == 3, positions < 0])

    logits = adapter.classify_without_tokens(0, torch.from_numpy(keep))

    for row, is_kept in zip(logits[:3], keep[:3], strict=True):
        inputs = samples.tokenizer(" ".join(words[is_kept]), return_tensors="pt")
        torch.testing.assert_close(row, adapter.model(**inputs).logits[0])
    assert logits[3].isfinite().all()


@pytest.mark.parametrize("family", ["bert", "bart"])
def test_get_window_matches_pair_encoding_of_tokenizer(data, model_names, family):
    samples = prepare_pairs(data, model_names[family]).samples
    for index in INDICES.tolist():
        premise, hypothesis = samples.get_text(index)["context"].split("\n")
        expected = samples.tokenizer(premise, hypothesis)
        window = samples.get_window(index)
        assert window.input_ids.tolist() == expected["input_ids"]
        assert window.token_type_ids[window.is_context].tolist() == [
            i for i in expected.sequence_ids() if i is not None
        ]
        np.testing.assert_array_equal(window.offsets[window.is_context], samples.get_offsets(index))


@pytest.mark.parametrize("family", FAMILIES)
def test_fit_probe_separates_pairs_and_keeps_backbone(data, model_names, family):
    split = prepare_pairs(data, model_names[family])
    backbone = load_backbone(model_names[family])
    probe = ProbeClassifier(backbone, 2, is_pair=True, uses_token_types=family == "bert").eval()
    indices = np.arange(len(split.table))

    fit_probe(probe, split, None)

    (problem,) = split.adapt_model(probe).make_problems(indices)
    predictions = problem.model(problem.inputs, *problem.forward_args).argmax(1)
    assert np.mean(predictions.numpy() == split.samples.get_labels(indices)) > 0.9
    torch.testing.assert_close(backbone.state_dict(), load_backbone(model_names[family]).state_dict(), rtol=0, atol=0)


@pytest.mark.usefixtures("no_report")
def test_run_fits_same_probe_for_every_seed(data, model_names, tmp_path):
    methods = ["grad", "attention_rollout", "captum.attr:LayerIntegratedGradients(n_steps=2)"]
    options = {"models": model_names["bert"], "linear_probe": True, "samples": 2}
    run = run_small_benchmark(data, tmp_path / "first", "verdicts", methods=methods, **options)
    other_run = run_small_benchmark(data, tmp_path / "second", "verdicts", seed=1, **options)
    assert not run.failures
    assert get_metric_value(run, "model", "auroc") > 0.8
    torch.testing.assert_close(run.model().state_dict(), other_run.model().state_dict(), rtol=0, atol=0)
