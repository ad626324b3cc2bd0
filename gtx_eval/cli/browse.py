"""The commands that inspect a dataset: `gtx list`, `gtx info`, `gtx verify` and `gtx show`."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
lazy import numpy as np
lazy import pyarrow.compute as pc
lazy from datasets import Dataset

from gtx_eval.cli.options import DataOption, RevisionOption
from gtx_eval.cli.output import print_table, replace_control_characters
from hub_datasets.errors import CorruptFileError, InvalidInputError
lazy from gtx_eval.plots import plot_sample
lazy from hub_datasets.catalog import CONFIGS, Config
lazy from hub_datasets.modalities import get_modality, has_inputs, require_inputs
lazy from hub_datasets.storage.constant_events import get_constant_events
lazy from hub_datasets.storage.duplicates import describe_duplicates
lazy from hub_datasets.storage.loading import load_splits
lazy from hub_datasets.storage.manifest import CONSTANT_SENSOR_DEFINITION, Manifest, add_collections
lazy from hub_datasets.storage.store import MANIFEST_ERRORS, Store, open_store
lazy from hub_datasets.storage.verification import verify_configs

app = typer.Typer()

_NameArgument = Annotated[str, typer.Argument(help="A config (named dataset) that gtx convert or gtx add has built.")]

_MAX_LISTED_NAMES = 12
_TITLE_WIDTH = 70  # in characters
_FIGURE_DPI = 150


@app.command("list")
def list_configs(data: DataOption = "gtx", revision: RevisionOption = None) -> None:
    """List every config (named dataset), its licence, and whether it is built."""
    store = open_store(data, revision)
    valid_manifests = []
    for name in store.index:
        with suppress(*MANIFEST_ERRORS):
            valid_manifests.append(store.read_manifest(name))
    manifests = add_collections(valid_manifests)
    configs = CONFIGS | {name: manifest.config for name, manifest in manifests.items()}

    rows = []
    for name, config in configs.items():
        if name in manifests:
            status = _format_size(manifests[name])
        elif name in store.index:
            status = "corrupt"
        else:
            status = "no"
        modality = f"synthetic {config.modality}" if config.synthetic else config.modality
        licence = _format_licence(config) if config.redistributable else f"{_format_licence(config)}, restricted"
        rows.append((name, modality, licence, status))
    rows.extend((name, "", "", "corrupt") for name in store.index if name not in configs)
    print_table(f"Configs in {data}", ("Config", "Data", "Licence", "Built"), rows, justify="left")


@app.command("info")
def print_config_info(name: _NameArgument, data: DataOption = "gtx", revision: RevisionOption = None) -> None:
    """Print a config's licence, sample counts and mask statistics, by split."""
    store = open_store(data, revision)
    manifest = store.read_manifest(name)
    config = manifest.config
    fields = {
        name: f"{config.title or name} ({config.modality}, {config.task})",
        "Licence": _format_licence(config),
        "Credit": config.credit,
        "Masks": config.masks,
        f"Domains ({len(manifest.domains)})": _format_names(manifest.domains),
        f"Features ({len(manifest.feature_names)})": _format_names(manifest.feature_names),
        f"Classes ({len(manifest.class_names)})": _format_names(manifest.class_names),
    }
    for label, value in fields.items():
        if value:
            print(replace_control_characters(f"{label}: {value}"))
    for remark in manifest.remarks:
        print(replace_control_characters(remark))

    _print_sample_counts(manifest)
    if manifest.has_masks:
        _print_mask_counts(manifest)
        if config.modality == "series" and has_inputs(manifest):
            _print_constant_events(store, manifest)


@app.command("verify")
def verify_dataset(
    names: Annotated[
        list[str] | None, typer.Argument(help="The configs (named datasets) to verify. Default: all that are built.")
    ] = None,
    data: DataOption = "gtx",
    revision: RevisionOption = None,
) -> None:
    """Check a dataset's checksums, columns, masks and splits, and report duplicate inputs. Exit with 1 if invalid."""
    problems_by_name = verify_configs(data, names or (), revision)
    store = open_store(data, revision)
    for name, problems in problems_by_name.items():
        for line in problems or describe_duplicates(store, store.read_manifest(name)) or ["ok"]:
            print(replace_control_characters(f"{name}: {line}"))
    failed_names = [name for name, problems in problems_by_name.items() if problems]
    if failed_names:
        raise CorruptFileError(
            f"{len(failed_names)} of {len(problems_by_name)} configs failed: {', '.join(failed_names)}"
        )


@app.command("show")
def show_sample(
    name: _NameArgument,
    data: DataOption = "gtx",
    revision: RevisionOption = None,
    split: Annotated[
        str | None, typer.Option(help="The split to take the sample from. Default: test first, then the others.")
    ] = None,
    index: Annotated[
        int,
        typer.Option(min=0, help="Which sample to plot: its index, from 0, among the positive samples with a mask."),
    ] = 0,
    sample_id: Annotated[
        str | None, typer.Option("--id", help="Plot the row with this id, instead of using --index.")
    ] = None,
    output_path: Annotated[
        Path | None, typer.Option("--out", help="The .png, .svg or .pdf file to write. Default: NAME-sample.png.")
    ] = None,
) -> None:
    """Plot a sample with its ground-truth mask, and save the figure."""
    store = open_store(data, revision)
    manifest = require_inputs(store.read_manifest(name))
    if split is not None and split not in manifest.counts:
        raise InvalidInputError(f"--split of {name} must be one of {', '.join(manifest.counts)}, got {split!r}")
    splits = load_splits(store, manifest)
    datasets = list(reversed(splits.values())) if split is None else [splits[split]]
    dataset, row_index = _select_row(datasets, manifest, index, sample_id)

    title = _format_title(manifest, dataset, row_index)
    sample = get_modality(manifest.config.modality).get_display_sample(dataset, row_index)
    figure = plot_sample(
        manifest.config.modality,
        sample.x,
        sample.explanation,
        title=textwrap.fill(title, _TITLE_WIDTH),
        feature_names=(*sample.extra_feature_names, *manifest.feature_names),
    )
    output_path = output_path or Path(f"{name}-sample.png")
    supported_formats = figure.canvas.get_supported_filetypes()
    if output_path.suffix and output_path.suffix.lower().removeprefix(".") not in supported_formats:
        raise InvalidInputError(f"--out must end in an image suffix, such as .png, .svg or .pdf, got {output_path}")
    figure.savefig(output_path, dpi=_FIGURE_DPI)
    print(replace_control_characters(f"Drew {title} in {output_path}"))


def _select_row(
    datasets: Sequence[Dataset], manifest: Manifest, index: int, sample_id: str | None
) -> tuple[Dataset, int]:
    """Return the dataset and row index of candidate number `index`, counting through `datasets` in order."""
    name = manifest.config.name
    candidates = [
        (dataset, row_index) for dataset in datasets for row_index in _find_candidate_rows(dataset, manifest, sample_id)
    ]
    if sample_id is not None and not candidates:
        raise InvalidInputError(f"{name} has no row with the id {sample_id!r}")
    if index >= len(candidates):
        raise InvalidInputError(f"--index must be less than {len(candidates):,}, the samples of {name}, got {index}")
    return candidates[index]


def _find_candidate_rows(dataset: Dataset, manifest: Manifest, sample_id: str | None) -> list[int]:
    """Return the index of the row with `sample_id` or, if it is None, the indices of the positives with a mask."""
    table = dataset.data.table
    if sample_id is not None:
        is_candidate = pc.equal(table["id"], sample_id)
    else:
        is_candidate = table["annotated"].to_numpy() | (not manifest.has_masks)
        if manifest.config.has_negatives and manifest.total.positives:
            is_candidate &= table["y"].to_numpy() == 1
        is_candidate = get_modality(manifest.config.modality).filter_display_rows(table, is_candidate, manifest)
    row_indices: list[int] = np.flatnonzero(is_candidate).tolist()
    return row_indices


def _print_sample_counts(manifest: Manifest) -> None:
    counts_by_split = manifest.counts | {"all": manifest.total}
    if not manifest.config.has_negatives:
        row_counts = [(split, f"{counts.rows:,}") for split, counts in counts_by_split.items()]
        print_table("Samples", ("Split", "Rows"), row_counts)
        return
    rows = [
        (
            split,
            f"{counts.rows:,}",
            f"{counts.positives:,}",
            f"{counts.rows - counts.positives:,}",
            f"{counts.positives / counts.rows:.2%}",
        )
        for split, counts in counts_by_split.items()
    ]
    print_table("Samples", ("Split", "Rows", "Positive", "Negative", "Positive fraction"), rows)


def _print_mask_counts(manifest: Manifest) -> None:
    total = manifest.total
    rows = [
        (
            split,
            f"{counts.positives - counts.unannotated:,}",
            f"{counts.unannotated:,}",
            f"{counts.cells:,}",
            f"{counts.marked:,}",
            f"{counts.marked_per_positive:,.2f}" if counts.cells else "",
            f"{counts.marked_share:.2%}" if counts.cells else "",
        )
        for split, counts in (manifest.counts | {"all": total}).items()
    ]
    unit = get_modality(manifest.config.modality).unit
    columns = ("Split", "Masks", "Unknown", f"All {unit}", "Marked", "Per mask", "Marked fraction")
    print_table("Masks of the positives", columns, rows)

    if total.unannotated and manifest.config.has_negatives:
        marked_fraction = total.marked / total.cells * (1 - total.unannotated / total.positives)
        print(
            "With unknown masks counted as empty, as in the GTX paper: "
            f"{total.marked / total.positives:,.2f} per positive, or {marked_fraction:.2%}."
        )


def _print_constant_events(store: Store, manifest: Manifest) -> None:
    if manifest.constant_events is None and store.commit is not None:
        print("This version does not record its events with constant sensors. `gtx info` finds them after `gtx pull`.")
        return
    events = get_constant_events(manifest, lambda: load_splits(store, manifest).values())
    if not events:
        print("No event has a constant marked sensor.")
        return
    rows = [
        (event.name, event.domain, f"{event.row_count:,}", event.describe_extent(), ", ".join(event.constant_sensors))
        for event in events
    ]
    columns = ("Event", "Domain", "Rows", "Constant", "Sensors")
    print_table("Events with constant marked sensors", columns, rows, justify="left")
    print(CONSTANT_SENSOR_DEFINITION)


def _format_title(manifest: Manifest, dataset: Dataset, row_index: int) -> str:
    row = dataset.select_columns(["id", "y"])[row_index]
    name = f"{manifest.config.name} (synthetic)" if manifest.config.synthetic else manifest.config.name
    if manifest.class_names:
        return f"{name}: {row['id']}, {manifest.class_names[row['y']]}"
    return f"{name}: {row['id']}"


def _format_size(manifest: Manifest) -> str:
    size = f"{manifest.total.rows:,} rows"
    return f"{size}, partial" if manifest.partial else size


def _format_licence(config: Config) -> str:
    return config.licence or "none stated"


def _format_names(names: Sequence[str]) -> str:
    """Join `names`, with an ellipsis in place of those beyond `_MAX_LISTED_NAMES`."""
    if len(names) > _MAX_LISTED_NAMES:
        names = [*names[: _MAX_LISTED_NAMES - 2], "...", names[-1]]
    return ", ".join(names)
