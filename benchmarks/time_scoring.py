"""Time the scorer against scikit-learn, rapidstats and pyaupro, on simulated attributions."""

import sys
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
lazy import torch
lazy from evaluate import EvaluationModule
lazy from pyaupro import PerRegionOverlap
lazy from sklearn.metrics import ndcg_score, precision_recall_curve

import gtx_eval
from benchmarks.measure import BenchmarkResult, measure_interleaved, measure_min_seconds, measure_process
from benchmarks.rapidstats_peer import prepare_rapidstats_timer
from gtx_eval import score
from gtx_eval.scoring.options import Options
from gtx_eval.scoring.statistics.bootstrap import draw_bootstrap_weights
lazy import conversion
lazy import hub_datasets

type _Attributions = NDArray[np.floating]
type _Masks = NDArray[np.bool_]

CORE_METRICS = ["f1", "average_precision", "auroc"]
_SKLEARN_CURVE = "scikit-learn's precision_recall_curve"
_RAPIDSTATS_AUROC = "rapidstats' AUROC"
_GTX_COMMAND = (sys.executable, "-m", "gtx_eval.cli")
_BATCH_SIZE = 8
_SENSOR_COUNT = 38


def simulate_attributions(map_count: int = 200, map_size: int = 256, seed: int = 0) -> tuple[_Attributions, _Masks]:
    """Return noisy float32 maps and their masks. A mask is two squares, about 4% of the map, where it is higher."""
    generator = np.random.default_rng(seed)
    masks = np.zeros((map_count, map_size, map_size), bool)
    for mask in masks:
        for square_size in generator.integers(map_size // 16, map_size * 2 // 9, 2):
            top, left = generator.integers(0, map_size - square_size, 2)
            mask[top : top + square_size, left : left + square_size] = True
    attributions = generator.standard_normal(masks.shape, dtype=np.float32)
    attributions += masks * generator.uniform(0.5, 3, (map_count, 1, 1)).astype(np.float32)
    return attributions, masks


def _time_sklearn_curve(scores: _Attributions, masks: _Masks) -> float:
    """Time scikit-learn on `scores`, to which the caller has applied the sign option."""
    return measure_min_seconds(partial(precision_recall_curve, masks.ravel(), scores.ravel()), repeats=1)


def _measure_peak_mb(function: Callable[[], object]) -> float:
    tracemalloc.start()
    function()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes / 1e6


def _time_default_metrics(
    attributions: _Attributions, masks: _Masks, temporary_directory: Path
) -> Iterator[BenchmarkResult]:
    magnitudes = np.abs(attributions)
    default_seconds, core_seconds, rapidstats_seconds, sklearn_seconds, sort_seconds = measure_interleaved(
        5,
        lambda: measure_min_seconds(lambda: score(attributions, masks)),
        lambda: measure_min_seconds(lambda: score(attributions, masks, metrics=CORE_METRICS)),
        prepare_rapidstats_timer(magnitudes, masks, temporary_directory),
        lambda: _time_sklearn_curve(magnitudes, masks),
        lambda: measure_min_seconds(lambda: np.sort(magnitudes, axis=None)),
    )
    peak_mb = _measure_peak_mb(lambda: score(attributions, masks))
    yield BenchmarkResult(
        "default metrics, 200 maps of 256 x 256",
        default_seconds,
        peer=_SKLEARN_CURVE,
        peer_seconds=sklearn_seconds,
        target=20,
        peak_mb=peak_mb,
        note=f"peak is {peak_mb * 1e6 / attributions.nbytes:.2f} times the scores (limit 2.5)",
    )
    yield BenchmarkResult(
        "default metrics", default_seconds, peer=_RAPIDSTATS_AUROC, peer_seconds=rapidstats_seconds, target=7
    )
    yield BenchmarkResult(
        "F1, AP and AUROC", core_seconds, peer=_RAPIDSTATS_AUROC, peer_seconds=rapidstats_seconds, target=12
    )
    yield BenchmarkResult(
        "F1, AP and AUROC", core_seconds, peer="one np.sort", peer_seconds=sort_seconds, target=1 / 1.5
    )

    yield from _time_evaluate_module("F1, AP and AUROC", attributions, masks, CORE_METRICS)
    yield from _time_evaluate_module("default metrics", attributions, masks, None)

    score_large_input = partial(score, *simulate_attributions(2000, seed=1))
    large_seconds, small_seconds = measure_interleaved(
        3,
        lambda: measure_min_seconds(score_large_input, repeats=1),
        lambda: measure_min_seconds(lambda: score(attributions, masks)),
    )
    yield BenchmarkResult(
        "default metrics, 2,000 maps",
        large_seconds,
        peer="10 times 200 maps",
        peer_seconds=10 * small_seconds,
        target=1 / 1.15,
        peak_mb=_measure_peak_mb(score_large_input),
    )


def _compute_in_batches(metric: EvaluationModule, attributions: _Attributions, masks: _Masks) -> None:
    for start in range(0, len(attributions), _BATCH_SIZE):
        stop = start + _BATCH_SIZE
        metric.add_batch(predictions=attributions[start:stop], references=masks[start:stop])
    metric.compute()


def _time_evaluate_module(
    description: str, attributions: _Attributions, masks: _Masks, metric_names: Sequence[str] | None
) -> Iterator[BenchmarkResult]:
    metric = gtx_eval.load_metric(metrics=metric_names)
    score_seconds, single_call_seconds, batched_seconds = measure_interleaved(
        9,
        lambda: measure_min_seconds(lambda: score(attributions, masks, metrics=metric_names), repeats=1),
        lambda: measure_min_seconds(lambda: metric.compute(predictions=attributions, references=masks), repeats=1),
        lambda: measure_min_seconds(lambda: _compute_in_batches(metric, attributions, masks), repeats=1),
    )
    for workload, seconds in (
        (f"{description} through evaluate", single_call_seconds),
        (f"{description} through evaluate, in batches of {_BATCH_SIZE}", batched_seconds),
    ):
        yield BenchmarkResult(workload, seconds, peer="score", peer_seconds=score_seconds, target=1 / 1.25)


def _time_edge_case(
    workload: str, attributions: _Attributions, masks: _Masks, sign: Literal["abs", "raw"] = "abs"
) -> BenchmarkResult:
    seconds = measure_min_seconds(lambda: score(attributions, masks, sign=sign))
    sklearn_seconds = _time_sklearn_curve(attributions if sign == "raw" else np.abs(attributions), masks)
    return BenchmarkResult(workload, seconds, peer=_SKLEARN_CURVE, peer_seconds=sklearn_seconds, target=10)


def _time_edge_cases(attributions: _Attributions, masks: _Masks) -> Iterator[BenchmarkResult]:
    generator = np.random.default_rng(2)
    sensor_attributions = generator.standard_normal((10**6, _SENSOR_COUNT), dtype=np.float32)
    sensor_masks = generator.random(sensor_attributions.shape, np.float32) < 0.04
    dense_masks = generator.random(attributions.shape, np.float32) < 0.5
    yield _time_edge_case(f"a million samples of {_SENSOR_COUNT} features", sensor_attributions, sensor_masks)
    yield _time_edge_case("half the features positive", attributions, dense_masks)
    yield _time_edge_case("heavy ties (about 30 values)", np.round(attributions * 4), masks)
    yield _time_edge_case("two thirds zeros", np.maximum(attributions - 0.5, 0), masks)
    yield _time_edge_case("float64", attributions + generator.normal(0, 0.01, attributions.shape), masks)
    yield _time_edge_case('sign="raw"', attributions, masks, sign="raw")

    token_counts = generator.integers(20, 384, 10_000)
    token_scores = [generator.random(count).tolist() for count in token_counts]
    token_masks = [(generator.random(count) < 0.04).astype(int).tolist() for count in token_counts]
    yield BenchmarkResult(
        "10,000 ragged token lists",
        measure_min_seconds(lambda: score(token_scores, token_masks)),
        peer=_SKLEARN_CURVE,
        peer_seconds=measure_min_seconds(
            lambda: precision_recall_curve(np.concatenate(token_masks), np.concatenate(token_scores))
        ),
        target=2,
    )

    batch = sensor_attributions[:_BATCH_SIZE]
    seconds = measure_min_seconds(partial(score, batch, batch > 1), repeats=50)
    yield BenchmarkResult(
        f"one small call ({_BATCH_SIZE} x {_SENSOR_COUNT})", seconds, peer="the limit", peer_seconds=0.002, target=1
    )


def _time_aupro(attributions: _Attributions, masks: _Masks) -> BenchmarkResult:
    pyaupro_metric = PerRegionOverlap(reference_implementation=True)
    pyaupro_metric.update(torch.from_numpy(np.abs(attributions)), torch.from_numpy(masks))
    return BenchmarkResult(
        "AUPRO, 200 maps",
        measure_min_seconds(lambda: score(attributions, masks, metrics=["aupro"]), repeats=5),
        peer="pyaupro's reference curve",
        peer_seconds=measure_min_seconds(pyaupro_metric.compute, repeats=1),
        target=10,
    )


def _time_bootstrap(attributions: _Attributions, masks: _Masks) -> BenchmarkResult:
    metric_names = ["f1", "average_precision"]
    rescored_count = 40
    result = score(attributions, masks, metrics=metric_names, intervals=True)
    bootstrap = draw_bootstrap_weights(dict(result.samples), Options())
    rescoring_durations = []
    errors = []
    for resample_index, weights in enumerate(bootstrap.weights[:rescored_count].astype(int)):
        rescore = partial(
            score, attributions.repeat(weights, axis=0), masks.repeat(weights, axis=0), metrics=metric_names
        )
        rescoring_durations.append(measure_min_seconds(rescore, repeats=1))
        expected = rescore()
        errors += [abs(expected[name] - result.resamples[name][resample_index]) for name in metric_names]
    return BenchmarkResult(
        "1,000 resamples of F1 and AP",
        measure_min_seconds(lambda: score(attributions, masks, metrics=metric_names, intervals=True)),
        peer="rescoring each resample",
        peer_seconds=1000 * min(rescoring_durations),
        target=50,
        note=f"extrapolated from the fastest of {rescored_count}; maximum error {max(errors):.5f} (limit 0.002)",
    )


def _time_ranking_metrics() -> BenchmarkResult:
    row_count = 100_000
    sklearn_row_count = 2000
    generator = np.random.default_rng(3)
    attributions = generator.random((row_count, _SENSOR_COUNT), np.float32)
    masks = generator.random(attributions.shape) < 0.1
    masks[:, 0] = True
    samples = list(zip(masks[:sklearn_row_count], attributions[:sklearn_row_count], strict=True))
    sklearn_seconds = measure_min_seconds(
        lambda: [ndcg_score([mask], [row], k=mask.sum()) for mask, row in samples], repeats=1
    )
    return BenchmarkResult(
        f"hit rate and NDCG, {row_count:,} rows of {_SENSOR_COUNT}",
        measure_min_seconds(
            lambda: score(attributions, masks, metrics=["hit_rate", "hit_rate_150", "ndcg", "ndcg_150"])
        ),
        peer="a loop of ndcg_score",
        peer_seconds=sklearn_seconds * row_count / sklearn_row_count,
        target=50,
        note=f"extrapolated from {sklearn_row_count:,} rows",
    )


def _time_command(command: Sequence[object], repeats: int) -> float:
    seconds, _ = min(measure_process(command) for _ in range(repeats))
    return seconds


def _time_startup() -> Iterator[BenchmarkResult]:
    commands = {
        "import gtx_eval": [sys.executable, "-c", "import gtx_eval"],
        "import gtx_eval and score": [sys.executable, "-c", "import gtx_eval; gtx_eval.score([1, 0], [1, 0])"],
        "gtx --help": [*_GTX_COMMAND, "--help"],
    }
    for workload, command in commands.items():
        yield BenchmarkResult(workload, _time_command(command, repeats=3), peer="the limit", peer_seconds=0.5, target=1)


def _time_score_command(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    dataset_directory = temporary_directory / "gtx"
    attributions_path = temporary_directory / "maps.npy"
    conversion.convert("demo", out=dataset_directory)
    test_split = hub_datasets.load("demo", dataset_directory)["test"]
    command = [*_GTX_COMMAND, "score", attributions_path, "--config", "demo", "--data", dataset_directory]
    for window_size in (10, 100):
        attributions = hub_datasets.windows(test_split, window_size)[:]["x"]
        np.save(attributions_path, attributions)
        yield BenchmarkResult(f"gtx score, {attributions.size:,} scores of demo", _time_command(command, repeats=2))


def run_suite(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    """Time the default and optional metrics, edge cases and the command line."""
    attributions, masks = simulate_attributions()
    yield from _time_default_metrics(attributions, masks, temporary_directory)
    yield from _time_edge_cases(attributions, masks)
    yield _time_aupro(attributions, masks)
    yield _time_bootstrap(attributions, masks)
    yield _time_ranking_metrics()
    yield from _time_startup()
    yield from _time_score_command(temporary_directory)
