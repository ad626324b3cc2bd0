import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

from conversion.add import add_images
from gtx_eval.tasks import InputConfig, ModelOptions, get_modality_adapter, image_probe
from gtx_eval.tasks.linear_probe import DEFAULT_L2_PENALTY
from hub_datasets.errors import InvalidInputError
from tests.gtx_eval.models.tiny_models import save_image_model
from tests.gtx_eval.tasks.synthetic_data import make_spotted_images, prepare_test_split
from tests.small_runs import get_metric_value, run_small_benchmark


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data") / "gtx"
    add_images("spots", *make_spotted_images(40), out=directory)
    return directory


@pytest.fixture(scope="module")
def split(data):
    return prepare_test_split("spots", data, InputConfig(image_size=48))


def resolve_probe(model, split):
    support = get_modality_adapter("image").benchmark
    return support.resolve_model(model, split.samples.manifest, ModelOptions(linear_probe=True))


def build_pooling_model(output_count):
    return nn.Sequential(nn.AdaptiveMaxPool2d(2), nn.Flatten(), nn.Linear(12, output_count))


@pytest.mark.parametrize("output_count", [1, 2])
def test_fit_probe_matches_scikit_learn_on_backbone_features(split, output_count):
    model = build_pooling_model(output_count)
    image_probe.fit_probe(model, split.train, None)
    indices = np.arange(len(split.train.table))
    features = model[:2](split.train.inputs(indices)).double().numpy()
    features = (features - features.mean(0)) / np.sqrt(features.var(0) + 0.01 * features.var(0).mean())
    oracle = LogisticRegression(alpha=DEFAULT_L2_PENALTY * len(indices), class_weight="balanced", tol=1e-10)
    expected = oracle.fit(features, split.train.table["y"]).decision_function(features)
    np.testing.assert_allclose(2 * model(split.train.inputs(indices))[:, -1].detach(), expected, atol=1e-3)


@pytest.mark.parametrize("family", ["resnet", "vit", "dinov2"])
def test_fit_probe_keeps_backbone_and_ignores_seed_and_batch_size(split, tmp_path, monkeypatch, family):
    spec = resolve_probe(save_image_model(family, tmp_path), split)
    outputs = []
    for seed, batch_size in [(0, 8), (1, 3)]:
        monkeypatch.setattr(image_probe, "get_batch_size", lambda device, size=batch_size: size)
        torch.manual_seed(seed)
        model = spec.build(split).eval()
        for parameter in model.network.classifier.parameters():
            nn.init.normal_(parameter)
        initial = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        spec.fit(model, split.train, split)
        changed_names = [name for name, tensor in model.state_dict().items() if not tensor.equal(initial[name])]
        assert len(changed_names) == 2 and all("classifier" in name for name in changed_names)
        outputs.append(model(split.inputs(np.arange(4))))
    torch.testing.assert_close(*outputs, atol=2e-3, rtol=0)


@pytest.mark.usefixtures("no_report")
def test_run_fits_and_restores_linear_probe(data, tmp_path):
    name = save_image_model("resnet", tmp_path / "model")
    run = run_small_benchmark(data, tmp_path / "run", "spots", models=name, linear_probe=True, samples=2)
    assert not run.failures
    assert get_metric_value(run, "model", "auroc") == 1
    (problem,) = run.problems()
    assert problem.model(problem.inputs).argmax(1).tolist() == [1, 1]


def test_linear_probe_rejects_model_without_linear_head(split):
    with pytest.raises(InvalidInputError, match="needs a classifier"):
        resolve_probe("fastflow", split)
    with pytest.raises(InvalidInputError, match=r"ends in an nn\.Linear"):
        image_probe.fit_probe(nn.Sequential(build_pooling_model(2), nn.Softmax(1)), split.train, None)
