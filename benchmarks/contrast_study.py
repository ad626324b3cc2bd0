"""Average the methods of several runs, and compare them with `contrast`: `python -m benchmarks.contrast_study RUN...`.

Each run has one config of the same modality, one model, and faithfulness for all of its samples. A method that some
run lacks is left out. Samples are averaged within each group, then within each config, and then over configs.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import nn

import gtx_eval
from gtx_eval.bench.settings import get_attribution_budget
from gtx_eval.explain import attribute
from gtx_eval.explain.faithfulness.randomization import RandomWeights
from gtx_eval.report.tables import TextTable, format_markdown

AP_ABOVE_CHANCE = "AP above chance"
METRICS = [AP_ABOVE_CHANCE, "model_gain", "deletion_gap"]
_RANDOM_HEAD = "contrast, random head"
_RESAMPLE_COUNT = 10_000


def _score_random_head(run: gtx_eval.Run) -> pd.DataFrame:
    """Score `contrast` with random weights in the last linear layer, which is all that a linear probe has learned."""
    maps = []
    for problem in run.problems():
        *_, head = (module for module in problem.model.modules() if isinstance(module, nn.Linear))
        with RandomWeights(head, run.record.settings.seed).activate():
            maps.append(attribute("contrast", problem, get_attribution_budget(run.record.settings)).attributions.sum(1))
    scores = gtx_eval.score(torch.cat(maps), **run.samples(), warn=False)  # type: ignore[arg-type]
    return scores.samples.assign(method=_RANDOM_HEAD)


def _average_groups(run: gtx_eval.Run, *, random_head: bool) -> pd.DataFrame:
    """Return a row for each group, and a column for each metric and method."""
    samples = run.record.samples
    if random_head:
        samples = pd.concat([samples, _score_random_head(run)])
    samples = samples.assign(**{AP_ABOVE_CHANCE: samples["sample_average_precision"] - samples["sample_prevalence"]})
    return samples.groupby(["group", "method"])[METRICS].mean().unstack("method")


def _format_difference(differences_by_config: list[NDArray[np.float64]]) -> str:
    """Format the mean of paired differences, with a 95% percentile interval from resampling each config's groups."""
    generator = np.random.default_rng(0)
    resampled_means = [
        generator.choice(differences, (_RESAMPLE_COUNT, len(differences))).mean(1)
        for differences in differences_by_config
    ]
    low, high = np.quantile(np.mean(resampled_means, axis=0), [0.025, 0.975])
    mean = np.mean([differences.mean() for differences in differences_by_config])
    return f"{mean:+.2f} [{low:+.2f}, {high:+.2f}]"


def _make_average_table(tables: dict[str, pd.DataFrame], model_calls: pd.Series) -> TextTable:
    means = pd.concat([table.mean() for table in tables.values()], axis=1).mean(axis=1, skipna=False)
    rows = [["Method", *(title for metric in METRICS for title in (metric, "contrast minus this")), "model_calls"]]
    for method in means[AP_ABOVE_CHANCE].dropna().sort_values(ascending=False).index:
        row = [method]
        for metric in METRICS:
            if np.isnan(means[metric, method]):
                row += ["", ""]
                continue
            differences = [(table[metric, "contrast"] - table[metric, method]).to_numpy() for table in tables.values()]
            row += [f"{means[metric, method]:.3f}", "" if method == "contrast" else _format_difference(differences)]
        rows.append([*row, f"{model_calls[method]:.0f}" if method in model_calls else ""])
    return TextTable(f"Mean of {', '.join(tables)}", [], rows)


def _make_config_table(tables: dict[str, pd.DataFrame], metric: str) -> TextTable:
    means = pd.DataFrame({name: table[metric].mean() for name, table in tables.items()}).dropna()
    rows = [[str(method), *(f"{value:.2f}" for value in values)] for method, values in means.iterrows()]
    group_counts = [str(len(table)) for table in tables.values()]
    return TextTable(metric, [], [["Method", *tables], ["groups", *group_counts], *rows])


def print_tables(tables: dict[str, pd.DataFrame], model_calls: pd.Series) -> None:
    """Print the means over configs and each metric by config, from each config's table with a row for each group."""
    print(format_markdown(_make_average_table(tables, model_calls)))
    for metric in METRICS:
        print(format_markdown(_make_config_table(tables, metric)))


def main() -> None:
    """Print the table of averages, and each metric by config."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="directories of `gtx run`")
    parser.add_argument("--random-head", action="store_true", help="for image classifiers, add that ablation")
    arguments = parser.parse_args()
    gtx_eval.tune_process()
    runs = [gtx_eval.load_run(directory) for directory in arguments.runs]
    tables = {run.record.dataset.name: _average_groups(run, random_head=arguments.random_head) for run in runs}
    call_counts = pd.concat([run.results for run in runs]).query("metric == 'model_calls'")
    print_tables(tables, call_counts.groupby("method")["value"].mean())


if __name__ == "__main__":
    main()
