"""The faithfulness metrics, the scoring options and the examples of `gtx run`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.metrics import average_precision_score
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import conversion
import gtx_eval
import hub_datasets
from conversion.add import add_text
from gtx_eval.bench.evaluation.sample_metrics import SampleMetric
from tests.gtx_eval.models.tiny_language_models import save_language_model
from tests.gtx_eval.models.tiny_models import save_text_model
from tests.gtx_eval.tasks.synthetic_data import make_keyword_texts
from tests.small_configs import make_graphs, make_series
from tests.small_runs import get_cache_mtimes, get_metric_value, run_small_benchmark

pytestmark = pytest.mark.usefixtures("small_pipeline")


class BufferDetector(nn.Module):
    """A linear detector whose fitted weights are a buffer."""

    def __init__(self):
        super().__init__()
        self.register_buffer("coefficients", torch.randn(8, 10, generator=torch.Generator().manual_seed(0)))

    def forward(self, windows):
        return (windows * self.coefficients).sum((1, 2))


class WeightlessDetector(nn.Module):
    def forward(self, windows):
        return windows.square().sum((1, 2))


def compute_contributions(model, inputs, target, baselines):
    (gradients,) = torch.autograd.grad(model(inputs)[:, 1].sum(), inputs)
    return gradients * (inputs - baselines)


def sample_noise(model, inputs, target):
    return torch.rand_like(inputs)


def get_sample_values(run, method, metric):
    return run.record.samples.query("method == @method").set_index("id")[metric]


@pytest.fixture(scope="module")
def linear_run(demo_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("linear")
    np.save(directory / "constant.npy", np.ones((12, 8, 10)))
    options = {"methods": ["grad", compute_contributions, sample_noise], "maps": [directory / "constant.npy"]}
    return run_small_benchmark(demo_data, directory / "run", models=BufferDetector(), samples=12, sign="raw", **options)


def read_masks(demo_data, sample_ids):
    windows = hub_datasets.windows(hub_datasets.load("demo", demo_data)["test"], 8)
    indices = pd.Index(windows.ids).get_indexer(sample_ids)
    return windows.gather(windows.explanation, indices)


def test_run_deletion_gap_equals_closed_form_for_linear_model(linear_run):
    # With sorted contributions c of n sensors, the area between the curves is the sum of c[i] * (2i + 1 - n) / n.
    contributions = np.sort(np.sum(linear_run.maps("compute_contributions"), axis=1))
    expected = contributions @ (2 * np.arange(10) - 9) / 10
    gaps = get_sample_values(linear_run, "compute_contributions", "deletion_gap").to_numpy()
    is_selected = ~np.isnan(gaps)
    assert is_selected.sum() == get_metric_value(linear_run, "grad", "n_faithfulness_samples") == 6
    np.testing.assert_allclose(gaps[is_selected], expected[is_selected], rtol=1e-4)
    assert get_metric_value(linear_run, "compute_contributions", "deletion_gap") == pytest.approx(np.nanmean(gaps))
    assert get_metric_value(linear_run, "constant", "deletion_gap") == 0


def test_run_model_gain_equals_loss_of_average_precision_with_random_buffer(linear_run, demo_data):
    gains = get_sample_values(linear_run, "grad", "model_gain").dropna()
    trained = BufferDetector()
    randomized = gtx_eval.randomize_weights(trained, torch.zeros(1, 8, 10))
    expected = [
        average_precision_score(mask.ravel(), trained.coefficients.flatten())
        - average_precision_score(mask.ravel(), randomized.coefficients.flatten())
        for mask in read_masks(demo_data, gains.index)
    ]
    assert np.any(expected)
    np.testing.assert_allclose(gains, expected, atol=1e-9)


def test_run_model_gain_is_exactly_zero_without_model_and_absent_for_file(linear_run):
    gains = linear_run.results.query("metric == 'model_gain'").set_index("method")
    assert set(gains.index) == set(linear_run.results["method"]) - {"model", "constant"}
    assert not gains.loc[["random", "deviation", "sample_noise"], ["value", "ci_low", "ci_high"]].to_numpy().any()


def test_run_reports_model_calls_and_paired_tests(linear_run):
    calls = linear_run.results.query("metric == 'model_calls'").set_index("method")["value"]
    assert calls[["grad", "compute_contributions", "sample_noise", "random"]].tolist() == [2, 2, 0, 0]
    pair = linear_run.record.pairs.query("metric == 'deletion_gap' and a == 'compute_contributions' and b == 'random'")
    gaps = [get_metric_value(linear_run, name, "deletion_gap") for name in ("compute_contributions", "random")]
    assert pair["difference"].item() == pytest.approx(gaps[0] - gaps[1])
    assert {"model_gain", "model_calls"} < set(linear_run.record.pairs["metric"])


def test_run_stores_same_examples_for_every_method(linear_run):
    (model,) = linear_run.record.models.values()
    names = ["grad", "compute_contributions", "sample_noise", "constant"]
    means = sum(get_sample_values(linear_run, name, "sample_average_precision") for name in names)
    for name in [*names, "deviation"]:
        best, _, worst = model.methods[name].examples
        assert (means[best.sample_id], means[worst.sample_id]) == (means.max(), means.min())


def test_run_notes_missing_model_gain_when_model_has_no_weights(demo_data, tmp_path):
    run = run_small_benchmark(demo_data, tmp_path, models=WeightlessDetector())
    assert not run.record.failures
    assert any("do not change its output" in note for note in run.record.notes)
    assert run.results.query("method == 'grad' and metric == 'model_gain'").empty
    assert get_metric_value(run, "grad", "deletion_gap") > 0


def test_run_resumes_faithfulness_jobs_from_cache(demo_data, tmp_path):
    first = run_small_benchmark(demo_data, tmp_path)
    mtimes = get_cache_mtimes(tmp_path)
    second = run_small_benchmark(demo_data, tmp_path)
    pd.testing.assert_frame_equal(first.results, second.results)
    assert get_cache_mtimes(tmp_path) == mtimes
    assert {"randomization", "deletion"} < {entry.stage for entry in second.record.reused}


def test_run_skips_faithfulness_for_zero_samples(demo_data, tmp_path):
    run = run_small_benchmark(demo_data, tmp_path, faithfulness_samples=0)
    assert not {"model_gain", "deletion_gap"} & set(run.results["metric"])


def test_run_reports_deletion_gap_without_masks(tmp_path):
    parsed = make_graphs(count=40)
    samples = [sample | {"explanation": None} if sample["y"] else sample for sample in parsed.samples]
    conversion.build(replace(parsed, samples=samples), tmp_path / "gtx")
    run = run_small_benchmark(tmp_path / "gtx", tmp_path / "run", "graphs", models=None)
    metrics = set(run.results.query("method == 'grad'")["metric"])
    assert metrics == {"deletion_gap", "model_calls", "n_faithfulness_samples"}
    assert np.isfinite(get_metric_value(run, "grad", "deletion_gap"))


@pytest.mark.parametrize(("level", "sign"), [("sensor", "positive"), ("event", "abs")])
def test_run_applies_level_sign_and_metrics(demo_data, tmp_path, level, sign):
    options = {"level": level, "sign": sign, "metrics": ["hit_rate"]}
    run = run_small_benchmark(demo_data, tmp_path, samples=20, **options)
    (model,) = run.record.models.values()
    windows = hub_datasets.windows(hub_datasets.load("demo", demo_data)["test"], 8)
    events = windows.events[pd.Index(windows.ids).get_indexer(model.sample_ids)]
    masks = read_masks(demo_data, model.sample_ids)
    expected = gtx_eval.score(run.maps("grad", signed=True), masks, events=events, **options)
    assert get_metric_value(run, "grad", "hit_rate") == pytest.approx(expected["hit_rate"])
    assert get_metric_value(run, "grad", "n_samples") == expected["n_samples"]
    assert "hit_rate" in set(run.record.pairs["metric"])
    assert np.isfinite(get_metric_value(run, "grad", "model_gain"))


def test_run_scores_with_and_without_events_on_constant_sensors(tmp_path):
    readings = np.random.default_rng(0).normal(size=(9_000, 3))
    readings[:, 0] = 1
    conversion.build(make_series(x=readings, attacks=tuple(range(500, 8_500, 400))), tmp_path / "gtx")
    run = run_small_benchmark(tmp_path / "gtx", tmp_path / "run", "plant", models="lr", samples=30)
    masks = np.array(run.samples()["masks"])
    is_varying = ~masks[..., 0].any(1)
    assert 0 < is_varying.sum() == get_metric_value(run, "grad", "n_samples_varying") < len(masks)
    expected = average_precision_score(masks[is_varying].ravel(), np.array(run.maps("grad"))[is_varying].ravel())
    assert get_metric_value(run, "grad", "average_precision_varying") == pytest.approx(expected)
    assert "f1_varying" in set(run.record.pairs["metric"])


def test_run_eraser_metrics_equal_those_of_texts_with_words_deleted(tmp_path):
    texts, spans = make_keyword_texts(8)
    add_text("verdicts", texts, spans=spans, label=["bad", "good"] * 20, out=tmp_path / "gtx")
    name = save_text_model("bart", tmp_path / "model")
    run = run_small_benchmark(tmp_path / "gtx", tmp_path / "run", "verdicts", models=name, train_steps=2, samples=3)
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = run.model()

    def classify(word_lists):
        return torch.cat([model(**tokenizer(" ".join(words), return_tensors="pt")).logits for words in word_lists])

    word_lists = [context.split() for context in run.samples()["contexts"]]
    for metric in (gtx_eval.comprehensiveness, gtx_eval.sufficiency):
        expected = metric(classify, word_lists, run.maps("grad"))
        assert np.abs(expected).min() > 1e-6
        np.testing.assert_allclose(get_sample_values(run, "grad", metric.__name__), expected, atol=1e-7, rtol=1e-2)
        chance = get_metric_value(run, "grad", metric.__name__, "chance")
        assert chance == get_metric_value(run, "random", metric.__name__)


def test_run_explains_trained_models_answer_with_random_weights(tmp_path, monkeypatch):
    texts, spans = make_keyword_texts(8)
    add_text("questions", texts, spans=spans, question=["which"] * 40, out=tmp_path / "gtx")
    name = save_language_model("llama", tmp_path / "model")
    trained_network = AutoModelForCausalLM.from_pretrained(name)
    calls = []

    def record_outputs(model, inputs, target, network):
        output = model(inputs).item()
        with monkeypatch.context() as patch:
            for parameter, trained in zip(network.parameters(), trained_network.parameters(), strict=True):
                patch.setattr(parameter, "data", trained.data)
            calls.append((output, model(inputs).item()))
        return inputs

    options = {"models": name, "methods": [record_outputs], "samples": 1, "prompt": "{context} {question}"}
    run = run_small_benchmark(tmp_path / "gtx", tmp_path / "run", "questions", **options)
    (trained_output, _), (random_output, restored_output) = calls
    assert random_output != pytest.approx(trained_output)
    # With the trained weights put back, the second call's model scores the same answer.
    assert restored_output == pytest.approx(trained_output)
    assert get_metric_value(run, "record_outputs", "model_gain") == 0
    assert np.isfinite(get_metric_value(run, "record_outputs", "deletion_gap"))
    (model,) = run.record.models.values()
    assert isinstance(model.methods["record_outputs"].examples[0].sample["prediction"], str)


def test_sample_metric_agrees_with_paired_t_test_over_groups():
    generator = np.random.default_rng(0)
    groups = pd.Series(np.repeat(np.arange(30), 4))
    values = pd.DataFrame({"a": generator.normal(0.5, 1, 30)[groups], "b": generator.normal(0, 1, 120)})
    metric = SampleMetric("deletion_gap", values, groups, seed=0)
    means = values.groupby(groups).mean()
    expected = stats.ttest_rel(means["a"], means["b"])
    pair = metric.compare_methods().iloc[0]
    np.testing.assert_allclose([pair["ci_low"], pair["ci_high"]], expected.confidence_interval(), atol=0.03)
    assert pair["p_value"] == pytest.approx(expected.pvalue, rel=0.4)
    row = metric.to_rows()[0]
    expected_interval = stats.ttest_1samp(means["a"], 0).confidence_interval()
    np.testing.assert_allclose([row["ci_low"], row["ci_high"]], expected_interval, atol=0.03)
