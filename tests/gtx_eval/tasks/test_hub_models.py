"""Runs with Hub models of each family."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf

import gtx_eval
import hub_datasets
from conversion.add import add_images, add_text
from gtx_eval.models.transformer import EmbeddingNetwork
from gtx_eval.tasks import TrainingConfig, text_models
from tests.gtx_eval.models.tiny_models import (
    STATISTICS,
    TEXT_FAMILIES,
    save_image_model,
    save_text_model,
)
from tests.gtx_eval.tasks.synthetic_data import make_keyword_texts, make_spotted_images
from tests.small_runs import get_metric_value, run_small_benchmark

pytestmark = pytest.mark.usefixtures("no_report")

FORMAT_1_RUN = Path(__file__).parents[2] / "fixtures" / "run_format_1"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data") / "gtx"
    add_images("spots", *make_spotted_images(40), out=directory)
    texts, spans = make_keyword_texts(8)
    add_text("verdicts", texts, spans=spans, label=["bad", "good"] * 20, out=directory)
    add_text("questions", texts, spans=spans, question=["which ?"] * 40, out=directory)
    texts = [sentence + " </s>" * (index % 3) for index, sentence in enumerate(texts)]
    add_text("end_tokens", texts, spans=spans, label=["bad", "good"] * 20, out=directory)
    return directory


def run_image_model(data, directory, family="vit", **options):
    name = save_image_model(family, directory / "model")
    return run_small_benchmark(data, directory / "run", "spots", models=name, train_steps=2, samples=2, **options)


def test_run_uses_and_records_processor_inputs_for_hub_model(data, tmp_path):
    run = run_image_model(data, tmp_path, methods=["grad_cam", "intg"])
    assert not run.failures
    (model_info,) = run.record.models.values()
    assert model_info.preprocessing["image_size"] == 48
    assert model_info.preprocessing["mean"] == pytest.approx(STATISTICS["image_mean"])
    assert model_info.preprocessing["grad_cam_layer"].endswith(".1.layernorm_before")
    assert [array.shape for array in run.maps("grad_cam")] == [(4, 4), (4, 4)]

    rows = {row["id"]: row["x"] for row in hub_datasets.load("spots", data)["test"]}
    processor = hf.AutoImageProcessor.from_pretrained(tmp_path / "model")
    expected = processor([rows[name] for name in run.samples()["ids"]], return_tensors="pt")["pixel_values"]
    # The recorded preprocessing applies even after the model's processor has changed.
    hf.ViTImageProcessorPil().save_pretrained(tmp_path / "model")
    (problem,) = gtx_eval.load_run(tmp_path / "run").problems()
    torch.testing.assert_close(problem.inputs, expected)


def test_stored_run_uses_imagenet_statistics_without_recorded_preprocessing(data, tmp_path):
    run = run_image_model(data, tmp_path, "dinov2", image_size=32)
    ((model_name, model_info),) = run.record.models.items()
    assert model_info.preprocessing["image_size"] == 32
    assert all(info.preprocessing is None for info in gtx_eval.load_run(FORMAT_1_RUN).record.models.values())
    format_1_record = replace(run.record, models={model_name: replace(model_info, preprocessing=None)})
    format_1_run = replace(run, record=format_1_record)

    (problem,) = format_1_run.problems()

    assert problem.inputs.shape[2:] == (32, 32)
    assert float(problem.inputs[:, 0].max()) == pytest.approx((1 - 0.485) / 0.229, abs=1e-5)
    assert format_1_run.model().network_size == (96, 96)


def test_shift_trains_vit_and_explains_it_with_grad_cam(tmp_path):
    add_images("spots", *make_spotted_images(90), domain=["a"] * 30 + ["b"] * 30 + ["c"] * 30, out=tmp_path / "gtx")
    study = gtx_eval.shift(
        "spots",
        data=tmp_path / "gtx",
        out=tmp_path / "study",
        model=save_image_model("vit", tmp_path / "model"),
        algorithms="erm",
        held_out="c",
        methods="grad_cam",
        train_steps=2,
        samples=4,
        inserted=2,
        pairs=4,
        progress=False,
    )
    assert not study.failures
    grad_cam_results = study.results.query("method == 'grad_cam'").dropna(subset="value")
    assert {"dec", "iauc", "auroc"} <= set(grad_cam_results["metric"])
    assert study.record.held_out["c"].example.attributions["grad_cam"]["erm"].any()
    images = study.samples().inputs(np.arange(2))
    assert images.shape == (2, 3, 48, 48)
    assert study.model()(images).shape == (2, 2)


def test_run_includes_predicted_span_when_methods_are_named(data, tmp_path):
    name = save_text_model("gpt2", tmp_path / "model")
    run = run_small_benchmark(
        data, tmp_path / "run", "questions", models=name, methods=["grad"], train_steps=1, samples=2
    )
    assert {"grad", "predicted_span"} <= set(run.results["method"])
    assert all(array.any() for array in run.maps("predicted_span"))


@pytest.mark.parametrize("family", TEXT_FAMILIES)
def test_run_trains_and_explains_text_classifier_with_all_methods(data, tmp_path, monkeypatch, family):
    config = TrainingConfig(steps=1, batch_size=8, learning_rate=1e-2, validation_count=1)
    monkeypatch.setitem(text_models._TRAINING_CONFIGS, "quick", config)
    methods = ["grad", "intg", "lime", "shap", "gradient_shap", "contrast"]
    name = save_text_model(family, tmp_path / "model")
    run = run_small_benchmark(
        data, tmp_path / "run", "verdicts", models=name, methods=methods, train_steps=60, samples=2
    )
    assert not run.failures
    assert get_metric_value(run, "model", "auroc") == 1
    assert get_metric_value(run, "shap", "pointing_game") >= 0.5


@pytest.mark.parametrize("family", TEXT_FAMILIES)
@pytest.mark.parametrize("config", ["questions", "end_tokens"])
def test_run_explains_text_model_on_questions_and_texts_with_end_tokens(data, tmp_path, family, config):
    name = save_text_model(family, tmp_path / "model")
    run = run_small_benchmark(data, tmp_path / "run", config, models=name, train_steps=1, samples=2)
    assert not run.failures
    assert all(array.any() for array in run.maps("grad"))


def test_run_refuses_text_model_before_training_when_it_rejects_embeddings(data, tmp_path, monkeypatch):
    def reject_embeddings(self, embeddings, options):
        raise NotImplementedError("no embeddings")

    monkeypatch.setattr(EmbeddingNetwork, "_run_on_ids", reject_embeddings)
    with pytest.raises(ValueError, match=r"BartForSequenceClassification cannot be explained.*no embeddings"):
        run_small_benchmark(data, tmp_path / "run", "verdicts", models=save_text_model("bart", tmp_path / "model"))
    assert not list(tmp_path.glob("run/checkpoints/*"))


def test_run_gives_user_method_attention_weights_and_second_derivatives(data, tmp_path):
    def curvature(model, inputs, target, network):
        (attention,) = network(inputs_embeds=inputs, output_attentions=True).attentions
        (gradient,) = torch.autograd.grad(model(inputs)[:, 1].sum(), inputs, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), inputs)[0] * attention[:, 0, -1, :, None]

    name = save_text_model("gpt2", tmp_path / "model")
    run = run_small_benchmark(
        data, tmp_path / "run", "verdicts", models=name, methods=[curvature], train_steps=1, samples=2
    )
    assert not run.failures
    assert all(array.any() for array in run.maps("curvature"))
