"""Measure how often 95% intervals contain the population value, on 30 simulated groups of correlated samples."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.measure import BenchmarkResult
from gtx_eval import score

_METRICS = ("f1", "average_precision", "auroc", "sample_average_precision", "pointing_game")
_TRIAL_COUNT = 2000
_GROUPS_PER_TRIAL = 30
_POPULATION_GROUP_COUNT = 100_000
_SAMPLES_PER_GROUP = 5
_FEATURE_COUNT = 20
_NORMAL_FEATURE_COUNT = 5000
_AUPIMO_POPULATION_SAMPLE_COUNT = 5000
_AUPIMO_TRIAL_COUNT = 200


def simulate_groups(
    generator: np.random.Generator, group_count: int, method_count: int = 1, *, vary_prevalence: bool = False
) -> tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.intp]]:
    """Return each method's attributions, the masks and the groups.

    The samples of a group share their mask, their signal strength and half of their noise variance.
    """
    prevalence = generator.beta(1.5, 6, (group_count, 1, 1)) if vary_prevalence else 0.2
    masks = (generator.random((group_count, 1, _FEATURE_COUNT)) < prevalence).repeat(_SAMPLES_PER_GROUP, axis=1)
    group_noise = generator.standard_normal((method_count, group_count, 1, _FEATURE_COUNT))
    sample_noise = generator.standard_normal((method_count, group_count, _SAMPLES_PER_GROUP, _FEATURE_COUNT))
    signal_strengths = generator.normal(2, 1, (method_count, group_count, 1, 1))
    attributions = masks * signal_strengths + (group_noise + sample_noise)
    groups = np.arange(group_count).repeat(_SAMPLES_PER_GROUP)
    return attributions.reshape(method_count, -1, _FEATURE_COUNT), masks.reshape(-1, _FEATURE_COUNT), groups


def measure_coverage(
    trial_count: int, *, use_groups: bool = True, vary_prevalence: bool = False, resamples: int = 1000
) -> dict[str, float]:
    """Return, by metric, the fraction of trials whose interval contains the population value."""
    generator = np.random.default_rng(0)
    (attributions,), masks, _ = simulate_groups(generator, _POPULATION_GROUP_COUNT, vary_prevalence=vary_prevalence)
    population = score(attributions, masks, metrics=_METRICS, sign="raw")
    covered_counts = dict.fromkeys(population.metrics, 0)
    for _ in range(trial_count):
        (attributions,), masks, groups = simulate_groups(generator, _GROUPS_PER_TRIAL, vary_prevalence=vary_prevalence)
        result = score(
            attributions,
            masks,
            metrics=_METRICS,
            sign="raw",
            groups=groups if use_groups else range(len(attributions)),
            intervals=True,
            resamples=resamples,
            warn=False,
        )
        for name in covered_counts:
            covered_counts[name] += result[f"{name}_ci_low"] <= population[name] <= result[f"{name}_ci_high"]
    return {name: count / trial_count for name, count in covered_counts.items()}


def _simulate_anomaly_maps(
    generator: np.random.Generator, sample_count: int, noise_spread: float
) -> tuple[list[NDArray[np.float32]], list[NDArray[np.bool_]]]:
    """Return `sample_count` normal maps, whose log noise level has the deviation `noise_spread`, and as many marked."""
    noise_levels = np.exp(noise_spread * generator.standard_normal((sample_count, 1), np.float32))
    normal_maps = noise_levels * generator.standard_normal((sample_count, _NORMAL_FEATURE_COUNT), np.float32)
    marked_maps = generator.standard_normal((sample_count, _FEATURE_COUNT), np.float32)
    marked_maps += generator.normal(5, 1, (sample_count, 1))
    masks = [*np.zeros(normal_maps.shape, bool), *np.ones(marked_maps.shape, bool)]
    return [*normal_maps, *marked_maps], masks


def _measure_aupimo_coverage(sample_count: int, noise_spread: float) -> str:
    """Describe the coverage and the mean width of AUPIMO's intervals."""
    generator = np.random.default_rng(0)
    population = _simulate_anomaly_maps(generator, _AUPIMO_POPULATION_SAMPLE_COUNT, noise_spread)
    population_value = score(*population, metrics="aupimo", sign="raw")["aupimo"]
    intervals = []
    for _ in range(_AUPIMO_TRIAL_COUNT):
        maps, masks = _simulate_anomaly_maps(generator, sample_count, noise_spread)
        result = score(
            maps,
            masks,
            metrics="aupimo",
            sign="raw",
            groups=range(len(maps)),
            intervals=True,
            resamples=100,
            warn=False,
        )
        intervals.append((result["aupimo_ci_low"], result["aupimo_ci_high"]))
    lows, highs = np.transpose(intervals)
    coverage = np.mean((lows <= population_value) & (population_value <= highs))
    return f"aupimo {coverage:.1%}, mean width {np.mean(highs - lows):.2f}"


def run_suite(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    """Measure the coverage with similar masks, with varying masks, with the groups ignored, and of AUPIMO."""
    for condition, trial_count, options in (
        ("masks of similar size", _TRIAL_COUNT, {}),
        ("masks of very different sizes", _TRIAL_COUNT, {"vary_prevalence": True}),
        ("groups ignored", _TRIAL_COUNT // 10, {"use_groups": False}),
    ):
        start = time.perf_counter()
        coverages = measure_coverage(trial_count, **options)
        note = ", ".join(f"{name} {coverage:.1%}" for name, coverage in coverages.items())
        yield BenchmarkResult(
            f"coverage in {trial_count:,} trials, {condition}", time.perf_counter() - start, note=note
        )
    for sample_count, noise_spread in ((30, 0.0), (30, 0.2), (100, 0.2)):
        start = time.perf_counter()
        note = _measure_aupimo_coverage(sample_count, noise_spread)
        condition = f"{sample_count} normal and {sample_count} marked maps, noise spread {noise_spread}"
        yield BenchmarkResult(
            f"coverage in {_AUPIMO_TRIAL_COUNT} trials, {condition}", time.perf_counter() - start, note=note
        )
