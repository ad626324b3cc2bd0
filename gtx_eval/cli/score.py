"""`gtx score`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer.models import OptionInfo

from gtx_eval.cli.options import DataOption, RevisionOption
from gtx_eval.cli.overhead import disable_pandas_detection_in_arrow, skip_collection_at_exit
lazy import hub_datasets
lazy from gtx_eval.attribution_files.dataset_scoring import find_common_ids, match_file, read_ground_truth
lazy from gtx_eval.cli.score_output import ScoreReport, print_json, print_tables
lazy from gtx_eval.scoring.alignment import Alignment
lazy from gtx_eval.scoring.errors import ScoringError
lazy from gtx_eval.scoring.options import call_with_keywords
lazy from gtx_eval.scoring.statistics.comparison import compare
lazy from hub_datasets.storage.store import open_store

app = typer.Typer()

# The overrides with which a validation file is scored, to fit its threshold.
_THRESHOLD_FITTING_OPTIONS = {"metrics": ["threshold"], "threshold": None, "intervals": False}


def _make_option(help_text: str, *names: str, min: int | None = None) -> OptionInfo:
    option: OptionInfo = typer.Option(*names, help=help_text, min=min, rich_help_panel="Scoring", show_default=False)
    return option


def _parse_covers(text: str | None) -> str | float | list[float] | None:
    if text is None or text == "full":
        return text
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        raise ScoringError(f"--covers must be full, a fraction or LEFT,TOP,RIGHT,BOTTOM, got {text!r}") from None
    return numbers[0] if len(numbers) == 1 else numbers


def _check_paths(paths: Sequence[Path], validation_paths: Sequence[Path] | None) -> None:
    if len(set(paths)) < len(paths):
        raise ScoringError(f"each file may be passed only once, got {', '.join(map(str, paths))}")
    if validation_paths and len(validation_paths) != len(paths):
        raise ScoringError(f"--validation must be passed once per file: got {len(validation_paths)} for {len(paths)}")


def _format_title(manifest: hub_datasets.Manifest, config: str, split: str, split_scheme: str) -> str:
    title = config
    if manifest.config.synthetic:
        title += " (synthetic)"
    if manifest.partial:
        title += " (partial)"
    return f"{title}, the publisher's {split}" if split_scheme == "source" else f"{title}, {split}"


def _format_mismatch_hint(split: str, split_scheme: str) -> str:
    if split_scheme == "source":
        return f"This is the publisher's {split} split: for other samples, pass --split or --splits stored"
    return f"This is the stored {split} split: for the publisher's, pass --splits source, and for another, --split"


@app.command("score")
def score_files(
    maps: Annotated[
        list[Path],
        typer.Argument(
            help="Saved attribution maps, one path per method: .npy, .npz, .parquet or .safetensors files, or "
            "directories with one file per sample."
        ),
    ],
    config: Annotated[
        str, typer.Option(help="The converted dataset whose ground-truth masks are used, such as demo or hai.")
    ],
    split: Annotated[str, typer.Option(help="The split that the maps explain: train, validation or test.")] = "test",
    split_scheme: Annotated[
        Literal["stored", "source"],
        typer.Option(
            "--splits", help="Which splits --split refers to: those stored by conversion, or the publisher's (source)."
        ),
    ] = "stored",
    data: DataOption = "gtx",
    revision: RevisionOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON instead of a table.")] = False,
    by: Annotated[
        str | None,
        typer.Option(help="Also average the per-sample metrics by this column: domain, defect, event or group."),
    ] = None,
    stride: Annotated[
        int,
        typer.Option(
            min=1, help="For a file of series windows without ids: the number of rows from one window to the next."
        ),
    ] = 1,
    metrics: Annotated[
        list[str] | None,
        _make_option(
            "The metrics to compute, such as f1,auroc. Repeatable. Default: the standard set.", "--metrics", "--metric"
        ),
    ] = None,
    sign: Annotated[
        str | None,
        _make_option(
            "How negative attributions are scored: by magnitude (abs), as 0 (positive) or unchanged (raw). "
            "Default: abs."
        ),
    ] = None,
    channels: Annotated[
        str | None,
        _make_option(
            "How an image's channels, or --channel-axis, are reduced to one score: sum, max or l2. Default: sum."
        ),
    ] = None,
    channel_axis: Annotated[
        int | None,
        _make_option(
            "The axis that --channels reduces, such as -1 for embeddings. Axis 0 is the sample. Default: an "
            "image's channel axis."
        ),
    ] = None,
    normalize: Annotated[
        str | None,
        _make_option("With max, divide each attribution map by its largest magnitude. Default: no normalization."),
    ] = None,
    covers: Annotated[
        str | None,
        _make_option(
            "The image region that a map spans, required if map and mask differ in size: full, the fraction of a "
            "centre crop (0.875), or LEFT,TOP,RIGHT,BOTTOM in pixels."
        ),
    ] = None,
    level: Annotated[
        str | None,
        _make_option(
            "The unit that is scored: feature, sensor (per window), event (sensors, per event) or word. Default: "
            "feature."
        ),
    ] = None,
    pool: Annotated[
        str | None, _make_option("How scores are aggregated within a unit of --level: max or sum. Default: max.")
    ] = None,
    sensor_axis: Annotated[
        int | None,
        _make_option("The sensor axis of series windows: 1 for (windows, sensors, time steps). Default: -1."),
    ] = None,
    match: Annotated[
        str | None,
        _make_option(
            "Which mask to use if a sample has several valid ones: best (highest average precision), union or "
            "first. Default: best."
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        _make_option(
            "Predict the features whose score is at least this value. Default: the threshold with the best F1."
        ),
    ] = None,
    validation: Annotated[
        list[Path] | None,
        _make_option(
            "Attribution maps of the validation split, on which a threshold is fitted for the held_out_ metrics. "
            "Pass it once per scored file."
        ),
    ] = None,
    curves: Annotated[bool, _make_option("Add the precision-recall and ROC curves.", "--curves")] = False,
    curve_points: Annotated[
        int | None, _make_option("Add the precision-recall and ROC curves, with this many recall steps.", min=1)
    ] = None,
    intervals: Annotated[
        bool,
        _make_option(
            "Add confidence intervals from a cluster bootstrap over groups. Always on with several files.",
            "--intervals",
        ),
    ] = False,
    resamples: Annotated[
        int | None, _make_option("The number of bootstrap resamples, at most 1000000. Default: 1000.")
    ] = None,
    confidence: Annotated[float | None, _make_option("The confidence level of the intervals. Default: 0.95.")] = None,
    seed: Annotated[int | None, _make_option("The random seed of the bootstrap. Default: 0.")] = None,
    memory_budget: Annotated[
        int | None,
        _make_option("The bytes of scores to keep in memory before spilling to disk. Default: 1073741824 (1 GiB)."),
    ] = None,
    spill_dir: Annotated[
        Path | None,
        _make_option("The directory for scores beyond --memory-budget. Default: the system's temporary directory."),
    ] = None,
) -> None:
    """Score saved attribution maps against ground-truth masks. Several files are compared on their common samples."""
    options: dict[str, object] = {
        "metrics": [name.strip() for names in metrics for name in names.split(",")] if metrics else None,
        "sign": sign,
        "channels": channels,
        "channel_axis": channel_axis,
        "normalize": normalize,
        "covers": _parse_covers(covers),
        "level": level,
        "pool": pool,
        "sensor_axis": sensor_axis,
        "match": match,
        "threshold": threshold,
        "curves": curve_points or curves,
        "intervals": intervals or len(maps) > 1,
        "resamples": resamples,
        "confidence": confidence,
        "seed": seed,
        "memory_budget": memory_budget,
        "spill_dir": spill_dir,
    }
    call_with_keywords(Alignment, options)  # validates the options before any file is read
    _check_paths(maps, validation)
    disable_pandas_detection_in_arrow()
    skip_collection_at_exit()
    store = open_store(data, revision)
    manifest = store.read_manifest(config)
    if not manifest.has_masks:
        raise ScoringError(f"{config} has no masks, so there is nothing to score against")
    splits = read_ground_truth(store, manifest, [split, "validation"] if validation else [split], split_scheme)
    match_to_split = partial(match_file, modality=manifest.config.modality, stride=stride, sensor_axis=sensor_axis)
    mismatch_hint = _format_mismatch_hint(split, split_scheme)
    files = [match_to_split(path, splits[split], mismatch_hint=mismatch_hint) for path in maps]
    ids = find_common_ids(files)

    results = {}
    for index, file in enumerate(files):
        validation_scores = None
        if validation:
            validation_file = match_to_split(validation[index], splits["validation"])
            validation_scores = validation_file.score_samples(validation_file.ids, options | _THRESHOLD_FITTING_OPTIONS)
        results[str(file.path)] = file.score_samples(ids, options | {"validation": validation_scores})
    report = ScoreReport(
        results=results,
        comparison=compare(results) if len(results) > 1 else None,
        means={name: scores.means(by).reset_index() for name, scores in results.items()} if by else {},
    )
    if as_json:
        data_description = {
            "config": config,
            "split": split,
            "splits": split_scheme,
            "digest": manifest.digest,
            "partial": manifest.partial,
            "n_matched": len(ids),
            "n_in_split": len(files[0].samples.ids),
        }
        print_json(report, data_description)
    else:
        print_tables(_format_title(manifest, config, split, split_scheme), report)
