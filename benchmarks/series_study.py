"""The figures of docs/series-models.md. `--data` must hold the configs `smd`, `asd` and `hai`.

python -m benchmarks.series_study select      # the settings, on validation data and HAI's test1
python -m benchmarks.series_study detect      # the forecaster's AUROC on the publishers' test sets
python -m benchmarks.series_study diagnose    # hit rates by event there, through `gtx score`
python -m benchmarks.series_study reproduce   # the baselines in SMD's published units; needs `smd_raw`
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import torch
from datasets import Dataset, concatenate_datasets
from torch import nn

import gtx_eval
import hub_datasets
from gtx_eval.bench.sampling import sample_draw
from gtx_eval.explain import AttributionBudget, attribute
from gtx_eval.models.forecaster import ForecasterConfig
from gtx_eval.tasks import FloatArray, Indices, InputConfig, select_evenly_by_class, split_into_batches
from gtx_eval.tasks.series import BATCH_SIZE, SeriesSplit
from gtx_eval.tasks.series_baselines import compute_deviation, compute_recent_deviation
from gtx_eval.tasks.series_forecaster import make_forecaster_spec
from hub_datasets.storage.loading import read_arrow_columns

type TableRow = dict[str, object]

_CONFIG_NAMES = ("smd", "asd", "hai")
_DEFAULT_CONFIG = ForecasterConfig()
_FORECASTER_VARIANTS = {"history": (10, 100, 1800), "lag": (1, 30), "ridge": (0.0003, 0.03)}
_RECENT_HISTORIES = (3, 10, 30, 100, 300)
_SELECTION_WINDOW_COUNT = 2000
_SELECTION_MAP_COUNT = 200
_DIAGNOSIS_METRICS = ("hit_rate", "hit_rate_150", "ndcg", "ndcg_150", "sample_average_precision")
_BUDGET = AttributionBudget(steps=2, max_steps=2, perturbations=1)


def prepare_split(name: str, data: Path, train: Dataset, rows: Dataset, input_config: InputConfig) -> SeriesSplit:
    """Prepare `rows` with the statistics of `train`."""
    manifest = hub_datasets.read_manifest(name, data)
    training_split = SeriesSplit(train, manifest, input_config, None)
    return SeriesSplit(rows, manifest, input_config, lambda: training_split)


def select_recording(rows: Dataset, recording: str) -> Dataset:
    """Select the rows of one of HAI's files."""
    return rows.select(np.flatnonzero(pc.match_substring(read_arrow_columns(rows, ["id"])["id"], f"/{recording}/")))


def fit_forecaster(split: SeriesSplit, config: ForecasterConfig) -> nn.Module:
    """Fit a forecaster to the training split of `split`, whose `history` must be that of `config`."""
    spec = make_forecaster_spec(config)
    model = spec.build(split).eval()
    assert spec.fit is not None
    spec.fit(model, split.train, None)
    return model


@torch.no_grad()
def compute_scores(model: nn.Module, split: SeriesSplit, indices: Indices) -> FloatArray:
    """Return the anomaly score of each window."""
    adapter = split.adapt_model(model)
    return torch.cat(
        [adapter.compute_outputs(batch)[:, 1] for batch in split_into_batches(indices, BATCH_SIZE)]
    ).numpy()


def iter_attributions(method: str, model: nn.Module, split: SeriesSplit, indices: Indices) -> Iterator[FloatArray]:
    """Yield the attribution of each window."""
    for batch in split_into_batches(indices, BATCH_SIZE):
        for problem in split.adapt_model(model).make_problems(batch):
            yield from attribute(method, problem, _BUDGET).attributions.numpy()


def compute_auroc(scores: FloatArray, labels: np.ndarray) -> float:
    """Return the AUROC of one score per sample."""
    return gtx_eval.score(scores[:, None], labels[:, None] == 1, sign="raw", metrics=["auroc"], warn=False)["auroc"]


def select_settings(name: str, data: Path) -> Iterator[TableRow]:
    """Vary one setting at a time, on the stored validation split or, for HAI, on test1."""
    splits = hub_datasets.load(name, data, splits="source" if name == "hai" else "stored")
    rows = select_recording(splits["test"], "test1") if name == "hai" else splits["validation"]
    configs = {"forecaster": _DEFAULT_CONFIG}
    for field, values in _FORECASTER_VARIANTS.items():
        configs |= {f"forecaster, {field}={value}": replace(_DEFAULT_CONFIG, **{field: value}) for value in values}
    split = prepare_split(name, data, splits["train"], rows, InputConfig())
    indices = select_evenly_by_class(split.samples, _SELECTION_WINDOW_COUNT)
    explained_indices = np.sort(sample_draw(split.table, _SELECTION_MAP_COUNT, 0, seed=0, draw_index=0))
    masks = split.samples.get_ground_truth(explained_indices)["masks"]

    def compute_window_ap(maps: Sequence[FloatArray]) -> float:
        return gtx_eval.score(maps, masks, warn=False)["sample_average_precision"]

    for label, config in configs.items():
        # The windows and the statistics do not depend on the history, so they are reused.
        split.samples.input_config = InputConfig(history=config.history)
        split.train.samples.input_config = InputConfig(history=config.history)
        model = fit_forecaster(split, config)
        yield {
            "row": label,
            "auroc": compute_auroc(compute_scores(model, split, indices), split.samples.get_labels(indices)),
            "window_ap": compute_window_ap(list(iter_attributions("grad", model, split, explained_indices))),
        }

    row_split = SeriesSplit(rows, split.samples.manifest, InputConfig(window=1), lambda: split.train)
    row_indices = np.flatnonzero(row_split.table["has_mask"])
    row_masks = row_split.samples.get_ground_truth(row_indices)["masks"]
    events = row_split.table["event"].iloc[row_indices].tolist()
    for history in _RECENT_HISTORIES:
        maps = np.stack(compute_recent_deviation(row_split, row_indices, history))
        scores = gtx_eval.score(maps, row_masks, level="event", events=events, metrics=["hit_rate"], warn=False)
        yield {
            "row": f"recent_deviation, history={history}",
            "window_ap": compute_window_ap(compute_recent_deviation(split, explained_indices, history)),
            "event_hit_rate": scores["hit_rate"],
        }


def measure_detection(name: str, data: Path) -> Iterator[TableRow]:
    """Score every window of the publisher's test set, against its own label and against that of its last row."""
    splits = hub_datasets.load(name, data, splits="source")
    split = prepare_split(name, data, splits["train"], splits["test"], InputConfig(history=_DEFAULT_CONFIG.history))
    table = split.table
    scores = compute_scores(fit_forecaster(split, _DEFAULT_CONFIG), split, np.arange(len(table)))
    row_labels = split.samples.windows.y[split.samples.windows.ends]
    subsets = {"test": np.ones(len(table), bool)}
    if name == "hai":
        recordings = table["id"].str.split("/").str[1]
        subsets |= {recording: (recordings == recording).to_numpy() for recording in recordings.unique()}
        subsets["test, without constant events"] = ~table["has_constant_mask"].to_numpy()
    for label, is_selected in subsets.items():
        yield {
            "row": label,
            "window_auroc": compute_auroc(scores[is_selected], table["y"].to_numpy()[is_selected]),
            "row_auroc": compute_auroc(scores[is_selected], row_labels[is_selected]),
        }


def score_by_event(name: str, data: Path, maps: Sequence[FloatArray], ids: Sequence[str]) -> TableRow:
    """Save the last row of each map, and let `gtx score` take each sensor's peak over each event."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "maps.npz")
        np.savez(path, attributions=np.stack([array[-1] for array in maps]), id=np.array(ids, str))
        command = [sys.executable, "-m", "gtx_eval.cli", "score", str(path), "--config", name, "--data", str(data)]
        options = ["--splits", "source", "--level", "event", "--metrics", ",".join(_DIAGNOSIS_METRICS), "--json"]
        result = json.loads(subprocess.run([*command, *options], check=True, stdout=subprocess.PIPE).stdout)
    chance = {"chance_hit_rate": result["chance"]["hit_rate"]}
    return {key: result[key] for key in ("n_samples", *_DIAGNOSIS_METRICS)} | chance


def diagnose_with_baselines(name: str, data: Path) -> Iterator[TableRow]:
    """Score the methods that need no model on every annotated event of the publisher's test set."""
    splits = hub_datasets.load(name, data, splits="source")
    yield from _score_baselines(
        name, data, prepare_split(name, data, splits["train"], splits["test"], InputConfig(window=1))
    )


def reproduce_z_scores(name: str, data: Path) -> Iterator[TableRow]:
    """Do the same on a raw config, in the publisher's units and with all of the publisher's training rows."""
    splits = hub_datasets.load(name, data, splits="source")
    train = concatenate_datasets([splits["train"], splits["validation"]])
    input_config = InputConfig(window=1, scaling="stored")
    yield from _score_baselines(name, data, prepare_split(name, data, train, splits["test"], input_config))


def _score_baselines(name: str, data: Path, split: SeriesSplit) -> Iterator[TableRow]:
    indices = np.flatnonzero(split.table["has_mask"])
    ids = split.table["id"].iloc[indices].tolist()
    for label, method in (("deviation", compute_deviation), ("recent_deviation", compute_recent_deviation)):
        yield {"row": label} | score_by_event(name, data, method(split, indices), ids)


def diagnose_with_forecaster(name: str, data: Path) -> Iterator[TableRow]:
    """Score the forecaster's attributions of the windows that end in an event."""
    splits = hub_datasets.load(name, data, splits="source")
    split = prepare_split(name, data, splits["train"], splits["test"], InputConfig(history=_DEFAULT_CONFIG.history))
    model = fit_forecaster(split, _DEFAULT_CONFIG)
    indices = np.flatnonzero(split.table["has_mask"])
    for method in ("grad", "input_x_gradient"):
        maps = [array[-1:].copy() for array in iter_attributions(method, model, split, indices)]
        ids = split.table["id"].iloc[indices].tolist()
        yield {"row": f"forecaster, {method}"} | score_by_event(name, data, maps, ids)


_STUDIES: dict[str, Sequence[Callable[[str, Path], Iterator[TableRow]]]] = {
    "select": [select_settings],
    "detect": [measure_detection],
    "diagnose": [diagnose_with_baselines, diagnose_with_forecaster],
    "reproduce": [reproduce_z_scores],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=_STUDIES)
    parser.add_argument("--data", type=Path, default=Path("gtx"), help="the dataset directory")
    parser.add_argument("--config", action="append", help="default: smd, asd and hai, or smd_raw for reproduce")
    arguments = parser.parse_args()
    default_names = ("smd_raw",) if arguments.study == "reproduce" else _CONFIG_NAMES
    for name in arguments.config or default_names:
        rows = [row for study in _STUDIES[arguments.study] for row in study(name, arguments.data)]
        table = pd.DataFrame(rows).set_index("row").rename_axis(name)
        print(table.to_string(float_format="{:.3f}".format, na_rep=""), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
