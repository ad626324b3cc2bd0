"""Compare the series settings of `contrast` on validation events: `python -m benchmarks.contrast_validation`.

`--data` must hold the configs `smd`, `asd` and `hai`. Each `forecaster` is fitted to the publisher's training rows. The
explained windows are those of the stored validation split or, for HAI, of the file test1.
"""

import argparse
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import gtx_eval
import hub_datasets
from benchmarks.contrast_study import AP_ABOVE_CHANCE, METRICS, print_tables
from benchmarks.series_study import fit_forecaster, prepare_split
from gtx_eval.bench.sampling import sample_round_robin
from gtx_eval.explain import AttributionBudget, Problem, attribute
from gtx_eval.explain.contrast import explain_with_contrast
from gtx_eval.explain.contrast_config import get_contrast_config
from gtx_eval.explain.contrast_evidence import smooth_evidence
from gtx_eval.explain.faithfulness.randomization import RandomWeights
from gtx_eval.models.forecaster import ForecasterConfig
from gtx_eval.tasks import Indices, InputConfig
from gtx_eval.tasks.series import SeriesSplit
from gtx_eval.tasks.series_baselines import compute_recent_deviation
from hub_datasets.storage.loading import read_arrow_columns

_WINDOWS_PER_GROUP = {"smd": 5, "asd": 14, "hai": 14}
_BUDGET = AttributionBudget(steps=20, max_steps=20, perturbations=1)
_CONFIG = get_contrast_config("series")
_VARIANTS = {
    "contrast": _CONFIG,
    "contrast, power=0": replace(_CONFIG, sensitivity_exponent=0),
    "contrast, power=0.5": replace(_CONFIG, sensitivity_exponent=0.5),
    "contrast, smoothing=12": replace(_CONFIG, attribution_sigma=12),
    "contrast, smoothing=3, time_weight_sigma=0": replace(_CONFIG, attribution_sigma=3, time_weight_sigma=0),
}


def _compute_magnitudes(method: str, problem: Problem) -> Tensor:
    return attribute(method, problem, _BUDGET).attributions.abs()


_METHODS: dict[str, Callable[[Problem], Tensor]] = {
    **{
        label: functools.partial(explain_with_contrast, budget=_BUDGET, config=config)
        for label, config in _VARIANTS.items()
    },
    "grad": functools.partial(_compute_magnitudes, "grad"),
    "intg": functools.partial(_compute_magnitudes, "intg"),
    "intg, smoothed": lambda problem: smooth_evidence(_compute_magnitudes("intg", problem), _CONFIG),
}


def _sample_validation_windows(name: str, data: Path, table: pd.DataFrame) -> Indices:
    """Sample windows of the publisher's test set that end in a validation event, evenly over the groups."""
    if name == "hai":
        is_validation = table["id"].str.contains("/test1/")
    else:
        validation_ids = read_arrow_columns(hub_datasets.load(name, data)["validation"], ["id"])["id"]
        is_validation = table["id"].isin(validation_ids.to_pylist())
    candidates = table[is_validation & table["has_mask"]]
    count = _WINDOWS_PER_GROUP[name] * candidates["group"].nunique()
    return np.sort(sample_round_robin(candidates, count, np.random.default_rng(0)))


def _explain_with_random_weights(explain: Callable[[Problem], Tensor], problem: Problem, seed: int) -> Tensor:
    with RandomWeights(problem.model, seed).activate():
        return explain(problem)


def _compute_deletion_gaps(problems: Sequence[Problem], maps: Tensor) -> np.ndarray:
    maps_by_problem = maps.split([len(problem.inputs) for problem in problems])
    gaps = [
        gtx_eval.deletion_gap(
            problem.model, problem.inputs, problem_maps.mean(1, keepdim=True), problem.target, problem.baselines
        )
        for problem, problem_maps in zip(problems, maps_by_problem, strict=True)
    ]
    return np.concatenate(gaps)


def _evaluate_methods(split: SeriesSplit, indices: Indices) -> pd.DataFrame:
    """Return a row for each group, and a column for each metric and method."""
    problems = split.adapt_model(fit_forecaster(split, ForecasterConfig())).make_problems(indices)
    masks = split.samples.get_ground_truth(indices)["masks"]

    def compute_ap_above_chance(maps: Tensor) -> np.ndarray:
        samples = gtx_eval.score(maps, masks, warn=False).samples
        return np.asarray(samples["sample_average_precision"] - samples["sample_prevalence"])

    columns = {}

    def add_method(label: str, maps: Tensor, random_maps: Tensor) -> None:
        columns[AP_ABOVE_CHANCE, label] = compute_ap_above_chance(maps)
        columns["model_gain", label] = columns[AP_ABOVE_CHANCE, label] - compute_ap_above_chance(random_maps)
        columns["deletion_gap", label] = _compute_deletion_gaps(problems, maps)

    for label, explain in _METHODS.items():
        random_maps = [_explain_with_random_weights(explain, problem, seed) for seed, problem in enumerate(problems)]
        add_method(label, torch.cat([explain(problem) for problem in problems]), torch.cat(random_maps))
    deviations = torch.from_numpy(np.stack(compute_recent_deviation(split, indices)))
    smoothed_deviations = smooth_evidence(deviations, _CONFIG)
    add_method("recent_deviation", deviations, deviations)
    add_method("recent_deviation, smoothed", smoothed_deviations, smoothed_deviations)
    return pd.DataFrame(columns).groupby(split.table["group"].to_numpy()[indices]).mean()[METRICS]


def main() -> None:
    """Print the table of averages, and each metric by config."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("gtx"), help="the dataset directory")
    data = parser.parse_args().data
    gtx_eval.tune_process()
    input_config = InputConfig(history=ForecasterConfig().history)
    tables = {}
    for name in _WINDOWS_PER_GROUP:
        splits = hub_datasets.load(name, data, splits="source")
        split = prepare_split(name, data, splits["train"], splits["test"], input_config)
        tables[name] = _evaluate_methods(split, _sample_validation_windows(name, data, split.table))
    print_tables(tables, model_calls=pd.Series())


if __name__ == "__main__":
    main()
