"""CUDA against the CPU. The other tests of runs and studies also use CUDA where it is available."""

import numpy as np
import pytest
import torch

import conversion
import gtx_eval
import hub_datasets
from conversion.add import add_text
from gtx_eval.explain import METHODS
from gtx_eval.models.resnet import RESNET_18
from tests.gtx_eval.models.tiny_models import save_text_model
from tests.gtx_eval.tasks.synthetic_data import make_keyword_texts
from tests.small_configs import make_graphs

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.usefixtures("no_report"),
]

DEVICE = "cuda"
SMALL_SIZES = {"samples": 2, "judged": 10, "steps": 4, "perturbations": 8, "window": 8, "image_size": 64}
MAX_RELATIVE_DIFFERENCE = 0.01
SMALL_VARIANTS = {"rise": "rise(masks=64)", "learned_mask": "learned_mask(iterations=5)"}
RUN_CASES = [("demo", "lr"), ("demo", "lstm"), ("graphs", "gnn"), ("demo_shortcut", "resnet")]


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory, pretrained):
    pretrained(RESNET_18)
    directory = tmp_path_factory.mktemp("data") / "gtx"
    for config_name in ("demo", "demo_shortcut", "demo_grids"):
        conversion.convert(config_name, out=directory)
    conversion.build(make_graphs(count=60), directory)
    texts, spans = make_keyword_texts(8)
    add_text("labeled_texts", texts, spans=spans, label=["bad", "good"] * 20, out=directory)
    add_text("questions", texts, spans=spans, question=["which ?"] * 40, out=directory)
    return directory


@pytest.fixture
def run_benchmark(dataset_directory, tmp_path_factory):
    """Return a function that runs a small benchmark in a new directory, and asserts that no job failed."""

    def run_benchmark(config_name, model, methods, device=DEVICE):
        run = gtx_eval.run(
            config_name,
            data=dataset_directory,
            out=tmp_path_factory.mktemp("run"),
            models={"tested": model},
            methods=methods,
            device=device,
            train_steps=10,
            max_steps=SMALL_SIZES["steps"],
            progress=False,
            **SMALL_SIZES,
        )
        assert not run.failures
        assert run.record.device == device
        return run

    return run_benchmark


def list_applicable_methods(config_name, dataset_directory):
    """List the methods of a config. Only its text models are transformers, which the attention methods need."""
    config = hub_datasets.read_manifest(config_name, dataset_directory).config
    names = [name for name, method in METHODS.items() if method.applies_to(config)]
    names = [name for name in names if config.modality == "text" or not name.startswith("attention")]
    return [SMALL_VARIANTS.get(name, name) for name in names]


def get_cudnn_flags():
    cudnn = torch.backends.cudnn
    return {name: getattr(cudnn, name) for name in ("enabled", "benchmark", "deterministic", "allow_tf32")}


@pytest.mark.parametrize(("config_name", "model_name"), RUN_CASES)
def test_run_trains_identical_weights_when_repeated(run_benchmark, config_name, model_name):
    first_model = run_benchmark(config_name, model_name, ["grad"]).model()
    second_model = run_benchmark(config_name, model_name, ["grad"]).model()
    torch.testing.assert_close(first_model.state_dict(), second_model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("config_name", "model_name"), RUN_CASES)
def test_run_matches_cpu_attributions_for_same_weights(run_benchmark, dataset_directory, config_name, model_name):
    model = run_benchmark(config_name, model_name, ["grad"]).model()
    methods = list_applicable_methods(config_name, dataset_directory)
    cuda_run = run_benchmark(config_name, model, methods)
    cpu_run = run_benchmark(config_name, model, methods, device="cpu")
    for method in methods:
        for actual, expected in zip(cuda_run.maps(method), cpu_run.maps(method), strict=True):
            assert np.linalg.norm(actual - expected) <= MAX_RELATIVE_DIFFERENCE * np.linalg.norm(expected), method


def test_run_explains_forecaster_as_on_cpu(run_benchmark):
    cuda_run = run_benchmark("demo", "forecaster", ["intg"])
    cpu_run = run_benchmark("demo", "forecaster", ["intg"], device="cpu")
    for actual, expected in zip(cuda_run.maps("intg"), cpu_run.maps("intg"), strict=True):
        assert np.linalg.norm(actual - expected) <= MAX_RELATIVE_DIFFERENCE * np.linalg.norm(expected)


@pytest.mark.parametrize("config_name", ["labeled_texts", "questions"])
def test_run_trains_and_explains_text_model(run_benchmark, dataset_directory, tmp_path, config_name):
    methods = list_applicable_methods(config_name, dataset_directory)
    run = run_benchmark(config_name, save_text_model("gpt2", tmp_path), methods)
    assert set(methods) <= set(run.results["method"])
    assert all(array.any() for array in run.maps("grad"))


@pytest.mark.parametrize(
    ("config_name", "model_name", "algorithms"),
    [
        ("demo", "lstm", ["erm", "groupdro", "irm", "mixup", "dre"]),
        ("demo_shortcut", "resnet18_early", ["erm", "groupdro", "irm", "mixup", "cgc", "dre", "dre_released"]),
        ("demo_grids", "unet_narrow", ["erm", "groupdro", "irm", "mixup", "dre"]),
    ],
)
def test_shift_measures_every_algorithm(dataset_directory, tmp_path, config_name, model_name, algorithms):
    study = gtx_eval.shift(
        config_name,
        data=dataset_directory,
        out=tmp_path,
        model=model_name,
        algorithms=algorithms,
        held_out=min(hub_datasets.load(config_name, dataset_directory)["test"].unique("domain")),
        device=DEVICE,
        train_steps=2,
        inserted=2,
        pairs=4,
        progress=False,
        **SMALL_SIZES,
    )
    assert not study.failures
    assert study.record.device == DEVICE
    consistency_rows = study.results.query("metric == 'dec'")
    assert set(consistency_rows["algorithm"]) == set(algorithms)
    assert np.isfinite(consistency_rows["value"]).all()


def test_run_preserves_generator_state_and_cudnn_flags(run_benchmark):
    device_module = torch.get_device_module(DEVICE)
    # Each flag has the opposite of the value that jobs use.
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, deterministic=False, allow_tf32=True):
        expected_flags = get_cudnn_flags()
        expected_state = device_module.get_rng_state()
        run_benchmark("demo", "lstm", ["gradient_shap"])
        assert torch.equal(device_module.get_rng_state(), expected_state)
        assert get_cudnn_flags() == expected_flags


class LSTMSubclass(torch.nn.LSTM):
    pass


class RecurrentClassifier(torch.nn.Module):
    def __init__(self, layer_class):
        super().__init__()
        self.layers = layer_class(input_size=4, hidden_size=2, num_layers=2, dropout=0.5, batch_first=True)

    def forward(self, inputs):
        outputs, _ = self.layers(inputs)
        return outputs[:, -1]


@pytest.mark.parametrize("layer_class", [torch.nn.LSTM, torch.nn.GRU, LSTMSubclass])
@pytest.mark.parametrize("get_forward", [lambda model: model, lambda model: model.forward], ids=["module", "function"])
def test_contrast_matches_cpu_for_recurrent_model_with_dropout(layer_class, get_forward):
    torch.manual_seed(0)
    model = RecurrentClassifier(layer_class).eval()
    inputs = torch.randn(3, 9, 4)
    train = (torch.randn(40, 9, 4), torch.zeros(40))
    expected = gtx_eval.Contrast(model, "series", train).attribute(inputs, 1)
    actual = gtx_eval.Contrast(get_forward(model.to(DEVICE)), "series", train).attribute(inputs.to(DEVICE), 1).cpu()
    assert (actual - expected).norm() <= MAX_RELATIVE_DIFFERENCE * expected.norm()
