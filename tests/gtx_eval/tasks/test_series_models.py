import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import gtx_eval
import hub_datasets
from conversion import build
from gtx_eval.tasks import InputConfig, ModelOptions, get_modality_adapter
from gtx_eval.tasks.series_baselines import compute_recent_deviation
from hub_datasets.errors import InvalidInputError
from tests.gtx_eval.tasks.synthetic_data import prepare_test_split
from tests.small_configs import make_series
from tests.small_runs import get_metric_value, run_small_benchmark

DOMAINS = ("east", "north", "west")


def resolve_model(model, split):
    return get_modality_adapter("series").benchmark.resolve_model(model, split.samples.manifest, ModelOptions())


def compute_previous_medians(dataset, history):
    """Return each row's lower median of the previous rows of its segment, or the row itself, with pandas."""
    x = pd.DataFrame(hub_datasets.windows(dataset, 1).x)
    segments = np.array(dataset["segment"][:])
    previous = x.groupby(segments).shift().groupby(segments).rolling(history, min_periods=1)
    return x, previous.quantile(0.5, interpolation="lower").droplevel(0).sort_index().fillna(x)


@pytest.fixture(scope="module")
def raw_directory(tmp_path_factory):
    """Build `plant_raw`, which has missing readings, and whose sensor a is constant."""
    rng = np.random.default_rng(0)
    x = np.where(rng.random((9_000, 3)) < 0.1, np.nan, rng.normal(size=(9_000, 3)))
    x[:, 0] = 3
    directory = tmp_path_factory.mktemp("raw")
    build(make_series(x=x, attacks=(1_000, 2_500, 4_000, 5_500, 7_000, 8_000)), directory, raw=True)
    return directory


def test_inputs_subtract_median_before_window_within_segment(raw_directory):
    split = prepare_test_split("plant_raw", raw_directory, InputConfig(window=4, history=7)).train
    x, medians = compute_previous_medians(split.samples.dataset, 7)
    starts = split.samples.windows.ends - 3
    training_range = np.where(x.max() > x.min(), x.max() - x.min(), 1)
    expected = (x.to_numpy()[starts[:, None] + np.arange(4)] - medians.to_numpy()[starts, None]) / training_range
    np.testing.assert_allclose(split.inputs(np.arange(len(starts))), np.nan_to_num(expected), atol=1e-6)


def test_recent_deviation_matches_rolling_median(raw_directory):
    split = prepare_test_split("plant_raw", raw_directory, InputConfig(window=4))
    x, medians = compute_previous_medians(split.samples.dataset, 7)
    training_x, training_medians = compute_previous_medians(split.train.samples.dataset, 7)
    expected = ((x - medians).abs() / (training_x - training_medians).std()).fillna(0).to_numpy()
    indices = np.arange(0, len(split.table), 50)
    maps = compute_recent_deviation(split, indices, history=7)
    # The unit is estimated from a subset of the training rows.
    np.testing.assert_allclose(maps, split.samples.windows.gather(expected, indices), rtol=0.05)


def test_has_constant_mask_marks_windows_of_constant_events(raw_directory):
    split = prepare_test_split("plant_raw", raw_directory, InputConfig(window=4))
    table = pd.concat([split.table, split.train.table])
    assert table["has_constant_mask"].any()
    assert table["has_constant_mask"].equals(table["event"].isin(["A0", "A3"]))


def test_forecaster_fit_ignores_positive_rows(tmp_path):
    states = []
    for seed in range(2):
        x = np.random.default_rng(0).normal(size=(9_000, 3))
        parsed = make_series(x=x)
        is_positive = parsed.samples[0].y == 1
        x[is_positive] = np.random.default_rng(seed).uniform(-1, 1, (is_positive.sum(), 3))
        build(parsed, tmp_path / str(seed), raw=True)
        train = prepare_test_split("plant_raw", tmp_path / str(seed), InputConfig(window=4, history=30)).train
        assert train.table["y"].any()
        spec = resolve_model("forecaster", train)
        model = spec.build(train)
        spec.fit(model, train, None)
        states.append(model.state_dict())
    torch.testing.assert_close(states[0], states[1], rtol=0, atol=0)


def test_run_forecaster_detects_and_locates_attacks_on_source_splits(demo_data, tmp_path, no_report):
    run = run_small_benchmark(demo_data, tmp_path, models="forecaster", splits="source", window=100, samples=12)
    assert not run.failures
    assert get_metric_value(run, "model", "auroc") > 0.9
    assert get_metric_value(run, "grad", "auroc") > 0.7
    model = gtx_eval.load_run(tmp_path, data=demo_data).model()
    assert not torch.equal(model["east"].errors.weight, model["west"].errors.weight)
    with pytest.raises(InvalidInputError, match=r"call one, such as model\['east'\]"):
        model(torch.zeros(1, 100, 10))


class LastReadings(nn.Module):
    def __init__(self, sensors):
        super().__init__()
        self.sensors = sensors

    def forward(self, windows):
        return windows[:, -1, self.sensors]


@pytest.fixture(scope="module")
def demo_split(demo_data):
    return prepare_test_split("demo", demo_data, InputConfig(window=2, scaling="stored"))


@pytest.mark.parametrize(
    "detector",
    [
        {domain: LastReadings(index) for index, domain in enumerate(DOMAINS)},
        nn.ModuleDict({domain: LastReadings([index]) for index, domain in enumerate(DOMAINS)}),
        LastReadings([0, 1, 2]),
    ],
)
def test_user_detector_scores_each_domain_with_its_own_output(demo_split, detector):
    indices = np.arange(0, len(demo_split.table), 400)
    sensors = [DOMAINS.index(domain) for domain in demo_split.table["domain"].iloc[indices]]
    assert set(sensors) == {0, 1, 2}
    expected = demo_split.inputs(indices)[range(len(indices)), -1, sensors]
    adapter = demo_split.adapt_model(resolve_model(detector, demo_split).build(demo_split))
    torch.testing.assert_close(adapter.compute_outputs(indices)[:, 1], expected)
    explained = [problem.model(problem.inputs)[:, 1] for problem in adapter.make_problems(indices)]
    torch.testing.assert_close(torch.cat(explained), expected)


@pytest.mark.parametrize(
    ("detector", "message"),
    [
        ({"east": LastReadings(0)}, r"for the domain 'north', got only the keys \['east'\]"),
        (dict.fromkeys(DOMAINS, LastReadings), "for the domain 'east', got type"),
        (dict.fromkeys(DOMAINS, nn.Flatten()), "the module of 'east' must return one score"),
        (nn.Flatten(), "a score for each of the 3 domains, got 20 outputs"),
    ],
)
def test_user_detector_is_rejected_when_invalid(demo_split, detector, message):
    with pytest.raises(InvalidInputError, match=message):
        resolve_model(detector, demo_split).build(demo_split)


def test_run_accepts_mapping_of_detectors(demo_data, tmp_path, no_report):
    detectors = {domain: LastReadings(index) for index, domain in enumerate(DOMAINS)}
    run = run_small_benchmark(demo_data, tmp_path, models={"mine": detectors})
    assert not run.failures
    assert get_metric_value(run, "grad", "n_samples") == 6
