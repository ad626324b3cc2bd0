"""Reproduce the studies of docs/shift-results.md: `python -m benchmarks.shift_evidence DIRECTORY [STUDY ...]`.

Each writes its tables to DIRECTORY/results/STUDY. Cached work in DIRECTORY is reused.
The studies of real data require GTX_RAW_DIR.
"""

import argparse
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import conversion
import gtx_eval
from conversion import Parsed
from conversion.add import add_grids
from conversion.sources.demo_shift import IMAGE_SIZE, SHAPE_VERTEX_COUNTS, generate_shortcut_samples
from gtx_eval.bench.context import RunContext
from gtx_eval.bench.partitions import HeldOutPartition, locate_dataset
from gtx_eval.tasks import InputConfig
from hub_datasets.catalog import get_config

_RANDOM_STAMPS_CONFIG = "random_stamps"
_RAW_DIRECTORY_NAMES = {"terra": "cct20_slice", "smd": "smd", "belgium": "ghsl_belgium"}  # by config name
_SHORTCUT_HELD_OUT_DOMAIN = "agrees_10"
_NARROW_UNET_OPTIONS = {"model": "unet_narrow", "train_steps": 200, "hyperparameters": {"learning_rate": 1e-3}}
_SHORTCUT_OPTIONS = {
    "held_out": _SHORTCUT_HELD_OUT_DOMAIN,
    "repeats": 3,
    "model": "resnet18_early",
    "image_size": IMAGE_SIZE,
    "train_steps": 200,
    "judged": 600,
    "samples": 128,
    "inserted": 32,
    "pairs": 128,
    "hyperparameters": {"learning_rate": 5e-4},
}
_GUIDED_ALGORITHMS = ["erm", "mask_guided"]
_DRE_ALGORITHMS = ["erm", "dre", "dre_released"]
_RESULT_FILE_NAMES = ("results.csv", "summary.csv", "differences.csv", "seeds.csv", "table.md")


@dataclass(frozen=True)
class _Study:
    """A config, and the keyword arguments of `gtx_eval.shift`."""

    config_name: str
    options: Mapping[str, object]


def _make_shortcut_study(algorithms: list[str], **overrides: object) -> _Study:
    return _Study("demo_shortcut", {**_SHORTCUT_OPTIONS, "algorithms": algorithms, **overrides})


_STUDIES = {
    "shortcut_masks": _make_shortcut_study(_GUIDED_ALGORITHMS),
    "shortcut_tenth": _make_shortcut_study(
        _GUIDED_ALGORITHMS, hyperparameters={"learning_rate": 5e-4, "mask_fraction": 0.1}
    ),
    "shortcut_dre": _make_shortcut_study(_DRE_ALGORITHMS),
    "shortcut_baselines": _make_shortcut_study(["erm", "groupdro", "irm", "mixup", "cgc"]),
    "authors_rate": _make_shortcut_study(_DRE_ALGORITHMS, hyperparameters={"learning_rate": 5e-5}),
    "authors_schedule": _make_shortcut_study(
        _DRE_ALGORITHMS, train_steps=5000, hyperparameters={"learning_rate": 5e-5, "batch_size": 16}
    ),
    "small_search": _make_shortcut_study(_DRE_ALGORITHMS, search=6, repeats=1, hyperparameters={"batch_size": 8}),
    "erm_search": _make_shortcut_study(["erm"], search=6, hyperparameters={"batch_size": 8}),
    "authors_search": _make_shortcut_study(_DRE_ALGORITHMS, search=20, hyperparameters={}),
    "random_stamps": _Study(_RANDOM_STAMPS_CONFIG, {**_SHORTCUT_OPTIONS, "algorithms": ["erm"]}),
    "terra": _Study("terra", {"algorithms": [*_GUIDED_ALGORITHMS, "dre"], "train_steps": 60}),
    "terra_one_location": _Study("terra", {"algorithms": _GUIDED_ALGORITHMS, "train_steps": 60, "held_out": "100"}),
    "smd": _Study("smd", {"algorithms": [*_GUIDED_ALGORITHMS, "dre"]}),
    "smd_two_machines": _Study(
        "smd", {"algorithms": [*_GUIDED_ALGORITHMS, "dre"], "held_out": ["machine-1-6", "machine-1-7"]}
    ),
    "belgium": _Study("belgium", {**_NARROW_UNET_OPTIONS, "algorithms": ["erm", "dre"]}),
    "grids": _Study("demo_grids", {**_NARROW_UNET_OPTIONS, "held_out": "west", "repeats": 3}),
}


def _find_source(config_name: str) -> Path | None:
    """Return the directory of a config's raw files, or None for simulated data."""
    if config_name not in _RAW_DIRECTORY_NAMES:
        return None
    raw_directory = os.environ.get("GTX_RAW_DIR")
    if not raw_directory:
        raise SystemExit(f"config {config_name!r} requires real data: set GTX_RAW_DIR")
    return Path(raw_directory) / _RAW_DIRECTORY_NAMES[config_name]


def _build_config(config_name: str, dataset_directory: Path) -> None:
    source = _find_source(config_name)
    if config_name == _RANDOM_STAMPS_CONFIG:
        config = replace(get_config("demo_shortcut"), name=config_name)
        conversion.build(
            Parsed(config, list(generate_shortcut_samples(telling=False)), class_names=list(SHAPE_VERTEX_COUNTS)),
            dataset_directory,
        )
    elif config_name == "belgium":
        rasters = np.load(source / "grids.npz")
        channels = {"population": np.log1p(rasters["population"]), "land": rasters["land_m2"] / 1e6}
        built_area = rasters["built_m2"] / 1e6
        add_grids(config_name, channels, built_area, blocks=(2, 2), licence="cc-by-4.0", out=dataset_directory)
    else:
        conversion.convert(config_name, source, dataset_directory)


def _describe_models(study: gtx_eval.Shift) -> pd.DataFrame:
    """Tabulate each selected model's validation loss and hyperparameters."""
    return pd.DataFrame(
        {
            "algorithm": model.algorithm,
            "held_out": model.held_out,
            "seed": model.seed,
            "validation_loss": model.validation_loss,
            **model.hyperparameters,
        }
        for model in study.record.models
    )


def _measure_stamp_agreements(study: gtx_eval.Shift, dataset_directory: Path) -> list[float]:
    """Measure how often each model predicts the stamp's class, on the validation images with randomised stamps."""
    _build_config(_RANDOM_STAMPS_CONFIG, dataset_directory)
    dataset = locate_dataset(_RANDOM_STAMPS_CONFIG, dataset_directory, revision=None)
    partition = HeldOutPartition(dataset, _SHORTCUT_HELD_OUT_DOMAIN)
    split = RunContext().prepare_split(partition, InputConfig(image_size=IMAGE_SIZE), "id")
    images = split.inputs(np.arange(len(split.table)))
    # Of the training domains, one has its stamp in the top left corner, and the other in the top right corner.
    has_left_stamp = torch.tensor(split.table["domain"].eq("agrees_98").tolist())
    stamp_classes = torch.where(has_left_stamp, images[:, 0, 0, 0], images[:, 0, 0, -1]) > 0
    agreements = []
    for model in study.record.models:
        predictions = study.model(model.algorithm, seed=model.seed)(images).argmax(1)
        agreements.append((predictions == stamp_classes).float().mean().item())
    return agreements


def _run_study(study_name: str, output_directory: Path, device: str, scheduler_address: str | None) -> None:
    """Run one study. Those of one config share a run directory, so a model that two of them need is trained once."""
    study = _STUDIES[study_name]
    dataset_directory = output_directory / "gtx"
    _build_config(study.config_name, dataset_directory)
    result = gtx_eval.shift(
        study.config_name,
        data=dataset_directory,
        out=output_directory / "runs" / study.config_name,
        device=device,
        scheduler=scheduler_address,
        **study.options,
    )
    models = _describe_models(result)
    if study.config_name == "demo_shortcut":
        models["stamp_agreement"] = _measure_stamp_agreements(result, dataset_directory)
    results_directory = output_directory / "results" / study_name
    results_directory.mkdir(parents=True, exist_ok=True)
    models.to_csv(results_directory / "models.csv", index=False)
    for file_name in _RESULT_FILE_NAMES:
        (result.folder / file_name).copy_into(results_directory)
    print((result.folder / "table.md").read_text(), models.to_string(), *result.failures.items(), sep="\n", flush=True)


def main() -> None:
    """Run the studies that the command line names, or all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the directory of the datasets and the studies")
    parser.add_argument("studies", nargs="*", choices=list(_STUDIES), help="the studies to run (default: all)")
    parser.add_argument("--device", default="auto", help="a torch device (default: auto)")
    parser.add_argument("--scheduler", help="the address of a Dask scheduler (default: train in this process)")
    arguments = parser.parse_args()
    gtx_eval.tune_process()
    torch.set_num_threads(1)  # sums round differently on another number of threads, and training magnifies that
    for study_name in arguments.studies or _STUDIES:
        _run_study(study_name, arguments.directory, arguments.device, arguments.scheduler)


if __name__ == "__main__":
    main()
