import numpy as np
import pytest
import torch
from torch import nn

from conversion.add import add_images
from gtx_eval.models.resnet import RESNET_18
from gtx_eval.tasks import InputConfig, ModelOptions, TrainingConfig, get_modality_adapter
from tests.gtx_eval.models.tiny_models import save_image_model
from tests.gtx_eval.tasks.synthetic_data import make_spotted_images, prepare_test_split
from tests.small_runs import get_metric_value, run_small_benchmark

INDICES = np.arange(4)


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data") / "gtx"
    add_images("spots", *make_spotted_images(40), out=directory)
    return prepare_test_split("spots", directory, InputConfig(image_size=48))


def build_linear_model(input_shape, n_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(np.prod(input_shape), n_classes))


def test_flip_applies_to_training_batches_only(split):
    spec = get_modality_adapter("image").benchmark.resolve_model(
        build_linear_model, split.samples.manifest, ModelOptions()
    )
    model = spec.build(split).train()
    batches = []
    model.register_forward_pre_hook(lambda module, arguments: batches.append(arguments[0]))
    config = TrainingConfig(steps=1, batch_size=64, learning_rate=1)
    objective = spec.make_objective(model, split, split, config, np.random.default_rng(0))
    torch.manual_seed(0)
    objective.compute_training_loss()
    objective.compute_validation_loss()
    split.adapt_model(model).compute_outputs(INDICES)

    images = split.inputs(np.arange(len(split.table)))
    flip_counts = [sum(any(torch.equal(row.flip(2), image) for image in images) for row in batch) for batch in batches]
    assert 16 < flip_counts[0] < 48
    assert flip_counts[1:] == [0, 0]


@pytest.mark.parametrize("center_logits", [False, True])
def test_make_problems_keeps_vit_layer_on_forward_path(split, tmp_path, center_logits):
    name = save_image_model("vit", tmp_path)
    model = get_modality_adapter("image").shift.resolve_model(name, split.samples.manifest, 0).build(split).eval()
    (problem,) = split.adapt_model(model).make_problems(INDICES, center_logits=center_logits)
    shapes = []
    problem.layer.register_forward_hook(lambda module, arguments, output: shapes.append(output.shape[2:]))
    expected = model(problem.inputs)
    if center_logits:
        expected = expected - expected.mean(1, keepdim=True)
    torch.testing.assert_close(problem.model(problem.inputs), expected)
    assert shapes == [(4, 4)]


@pytest.mark.parametrize("shape", [(3, 5, 5), (5, 5, 3)])
def test_to_feature_map_sums_channels_with_and_without_sign(split, shape):
    feature_map = split.to_feature_map(0, np.full(shape, -1.0))
    np.testing.assert_array_equal(feature_map.magnitude, np.full((5, 5), 3))
    np.testing.assert_array_equal(feature_map.signed, np.full((5, 5), -3))


@pytest.mark.usefixtures("small_pipeline")
def test_run_trains_model_per_domain_and_scores_at_mask_size(tmp_path, pretrained):
    pretrained(RESNET_18)
    add_images("spots", *make_spotted_images(60), domain=["a"] * 30 + ["b"] * 30, out=tmp_path / "gtx")
    options = {
        "models": ["fastflow", "resnet"],
        "methods": ["grad_cam", "contrast"],
        "image_size": 32,
        "train_steps": 8,
        "faithfulness_samples": 1,
    }
    run = run_small_benchmark(tmp_path / "gtx", tmp_path / "run", "spots", **options)
    assert not run.failures
    assert [checkpoint.domain for checkpoint in run.record.models["fastflow"].checkpoints] == ["a", "b"]
    assert set(run.record.samples["n_features"]) == {48 * 48}
    assert get_metric_value(run, "model", "pixel_auroc") > 0.7
    assert run.results.query("metric == 'auroc' and method in ('deviation', 'contrast')")["value"].min() > 0.9
    flows = [run.model("fastflow", domain=domain).flows[0].steps[0].offset for domain in "ab"]
    assert flows[0].any() and not torch.equal(*flows)


def test_run_reports_accuracy_and_deletion_gap_without_masks(tmp_path, pretrained):
    labels = np.arange(30) % 3
    images = np.eye(3, dtype=np.uint8)[labels, None, None] * make_spotted_images(30, 32)[0] * 2
    add_images("colours", images, labels, task="classification", out=tmp_path / "gtx")
    run = run_small_benchmark(
        tmp_path / "gtx", tmp_path / "run", "colours", models=pretrained(RESNET_18), image_size=32, train_steps=15
    )
    assert set(run.results["metric"]) == {"accuracy", "deletion_gap", "model_calls", "n_faithfulness_samples"}
    assert get_metric_value(run, "model", "accuracy") > 0.6
    assert "samples without masks" in (tmp_path / "run/report.html").read_text()
    assert "no mask metrics" in " ".join(run.record.notes)


@pytest.mark.usefixtures("no_report")
def test_run_skips_and_reports_domain_with_one_class(tmp_path):
    images, labels, masks = make_spotted_images(60)
    is_included = (np.arange(60) < 30) | (labels == 0)
    add_images(
        "spots",
        images[is_included],
        labels[is_included],
        masks[is_included],
        domain=["a"] * 30 + ["b"] * 15,
        out=tmp_path / "gtx",
    )
    models = {"mine": lambda: torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 1))}
    run = run_small_benchmark(tmp_path / "gtx", tmp_path / "run", "spots", models=models, image_size=32)
    assert any("b is left out: a supervised model needs two classes" in note for note in run.record.notes)
    assert set(run.record.samples["domain"]) == {"a"}
