"""`gtx run` and `gtx report`."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import gtx_eval
from gtx_eval.cli.options import (
    SIZE_PANEL,
    DataOption,
    DeviceOption,
    ImageSizeOption,
    IncludeRestrictedInputsOption,
    PerturbationsOption,
    PresetOption,
    RevisionOption,
    SchedulerOption,
    SeedOption,
    TrainStepsOption,
    WindowOption,
)
from gtx_eval.runtime import tune_process
lazy from gtx_eval.bench.run_command import JOINED_REPORT_DIRECTORY_NAME
lazy from gtx_eval.bench.selection import import_from_working_directory, select_models
lazy from gtx_eval.report import print_overview, print_results, write_report

_MODEL_PANEL = "Models"
_METHOD_PANEL = "Methods"
_PROTOCOL_PANEL = "Splits and scoring"

app = typer.Typer()


@app.command("run")
def run_benchmark(
    names: Annotated[
        list[str],
        Argument(
            metavar="NAME",
            help="The name of a converted dataset, as `gtx list` shows it. Several names give one run each, and a "
            "joined report.",
        ),
    ],
    data: DataOption = "gtx",
    revision: RevisionOption = None,
    output_directory: Annotated[
        Path | None,
        Option(
            "--out",
            help="The output directory. With several datasets, each gets a subdirectory of it.",
            show_default="runs/NAME",
        ),
    ] = None,
    preset: PresetOption = "quick",
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    scheduler: SchedulerOption = None,
    include_restricted_inputs: IncludeRestrictedInputsOption = False,
    models: Annotated[
        list[str] | None,
        Option(
            "--model",
            help="The model to explain: forecaster, lr or lstm (series), fastflow or resnet (images), minilm or "
            "roberta (text), gnn (graphs), a Hub model id, a ./directory, or your own as package.module:name. "
            "Repeat it for several.",
            show_default="depends on the dataset",
            rich_help_panel=_MODEL_PANEL,
        ),
    ] = None,
    fine_tune: Annotated[
        bool,
        Option(
            "--fine-tune",
            help="For text: train all weights, even of a model that would otherwise be used as it is or with a "
            "linear probe. A language model gets a span-extraction head.",
            rich_help_panel=_MODEL_PANEL,
        ),
    ] = False,
    linear_probe: Annotated[
        bool,
        Option(
            "--linear-probe",
            help="Freeze a pretrained image or text model, and fit only a linear classifier on its features.",
            rich_help_panel=_MODEL_PANEL,
        ),
    ] = False,
    prompt: Annotated[
        str | None,
        Option(
            help="For language models: the prompt template, with the fields {context} and {question}.",
            rich_help_panel=_MODEL_PANEL,
        ),
    ] = None,
    methods: Annotated[
        list[str] | None,
        Option(
            "--method",
            help="An attribution method, such as grad, intg (integrated gradients), occlusion, shap or grad_cam, or "
            "your own as package.module:name. Keyword arguments may follow: 'intg(steps=50)'. Repeat it for "
            "several.",
            show_default="set by --preset",
            rich_help_panel=_METHOD_PANEL,
        ),
    ] = None,
    select: Annotated[
        bool,
        Option(
            "--select",
            help="Tune method arguments on the validation split. If one --method is given with several sets of "
            "arguments, report only the best set on the test split.",
            rich_help_panel=_METHOD_PANEL,
        ),
    ] = False,
    maps: Annotated[
        list[Path] | None,
        Option(
            help="A file of precomputed attributions for the run's samples, in a format that `gtx score` reads. It "
            "is ranked with the methods. Repeat it for several.",
            rich_help_panel=_METHOD_PANEL,
        ),
    ] = None,
    split: Annotated[
        Literal["test", "validation"],
        Option(help="The split whose samples are explained and scored.", rich_help_panel=_PROTOCOL_PANEL),
    ] = "test",
    splits: Annotated[
        Literal["stored", "source"],
        Option(
            help="How the data is divided. stored: the splits that conversion wrote. source: the publisher's "
            "original splits, as in published results.",
            rich_help_panel=_PROTOCOL_PANEL,
        ),
    ] = "stored",
    folds: Annotated[
        int | None,
        Option(
            help="Cross-validate with this many folds. Related samples, such as those of one event, stay in one fold.",
            rich_help_panel=_PROTOCOL_PANEL,
        ),
    ] = None,
    repeats: Annotated[
        int,
        Option(
            help="Train and explain with this many seeds, and report the means. Confidence intervals then include "
            "the variation between seeds.",
            rich_help_panel=_PROTOCOL_PANEL,
        ),
    ] = 1,
    metrics: Annotated[
        list[str] | None,
        Option(
            "--metrics",
            "--metric",
            help="Metrics against the ground-truth masks to report beside the default ones, such as hit_rate,ndcg or "
            "aupro. Repeat it, or use commas.",
            rich_help_panel=_PROTOCOL_PANEL,
        ),
    ] = None,
    level: Annotated[
        Literal["feature", "sensor", "event", "word"],
        Option(
            help="The unit that is scored. feature: each reading, pixel, token or node. sensor: each sensor's "
            "maximum in a window. event: each sensor's maximum in an anomaly. word: each word's maximum.",
            rich_help_panel=_PROTOCOL_PANEL,
        ),
    ] = "feature",
    sign: Annotated[
        Literal["abs", "positive", "raw"],
        Option(
            help="How negative attributions are scored. abs: by magnitude. positive: as 0. raw: unchanged.",
            rich_help_panel=_PROTOCOL_PANEL,
        ),
    ] = "abs",
    normalize: Annotated[
        Literal["max"] | None,
        Option(
            help="Divide each sample's attributions by their largest magnitude before scoring.",
            rich_help_panel=_PROTOCOL_PANEL,
        ),
    ] = None,
    samples: Annotated[
        int | None,
        Option(
            help="The number of samples to explain. With --draws, the number in each repetition.",
            rich_help_panel=SIZE_PANEL,
        ),
    ] = None,
    faithfulness_samples: Annotated[
        int | None,
        Option(
            help="How many of the explained samples also get the faithfulness metrics: model_gain, deletion_gap, "
            "comprehensiveness and sufficiency. 0 skips those metrics.",
            rich_help_panel=SIZE_PANEL,
        ),
    ] = None,
    draws: Annotated[
        int | None,
        Option(
            help="How many times to repeat the random selection of --samples samples, for the same model. All "
            "distinct samples are scored together. The paper_* metrics are means over the repetitions.",
            rich_help_panel=SIZE_PANEL,
        ),
    ] = None,
    negatives: Annotated[
        float | None,
        Option(
            help="The fraction of the explained samples that are normal, with an empty ground-truth mask. From 0 to "
            "below 1.",
            rich_help_panel=SIZE_PANEL,
        ),
    ] = None,
    steps: Annotated[
        int | None,
        Option(
            help="The number of gradient evaluations for each sample in intg, gradient_shap and smoothgrad. contrast "
            "takes half as many.",
            rich_help_panel=SIZE_PANEL,
        ),
    ] = None,
    max_steps: Annotated[
        int | None,
        Option(
            help="For intg (integrated gradients): add steps, up to this total, until the attributions sum to within "
            "5% of the change in the model's output.",
            rich_help_panel=SIZE_PANEL,
        ),
    ] = None,
    perturbations: PerturbationsOption = None,
    train_steps: TrainStepsOption = None,
    judged: Annotated[
        int | None,
        Option(
            help="The number of samples for the model's own AUROC, accuracy or exact match. With two classes it "
            "counts per class, and for series and graphs it is multiplied by 20. It does not affect the "
            "attributions.",
            rich_help_panel=SIZE_PANEL,
        ),
    ] = None,
    window: WindowOption = None,
    image_size: ImageSizeOption = None,
) -> None:
    """Train models, attribute their outputs, score the attributions against ground truth and write a report."""
    prepare_process()
    result = gtx_eval.run(
        names[0] if len(names) == 1 else names,
        data=data,
        out=output_directory,
        models=models,
        methods=methods,
        maps=maps,
        preset=preset,
        seed=seed,
        repeats=repeats,
        select=select,
        folds=folds,
        split=split,
        splits=splits,
        fine_tune=fine_tune,
        linear_probe=linear_probe,
        prompt=prompt,
        metrics=[metric.strip() for names in metrics or [] for metric in names.split(",")],
        level=level,
        sign=sign,
        normalize=normalize,
        include_restricted_inputs=include_restricted_inputs,
        revision=revision,
        device=device,
        scheduler=scheduler,
        samples=samples,
        faithfulness_samples=faithfulness_samples,
        draws=draws,
        negatives=negatives,
        steps=steps,
        max_steps=max_steps,
        perturbations=perturbations,
        train_steps=train_steps,
        judged=judged,
        window=window,
        image_size=image_size,
    )
    directories = [run.folder for run in result.values()] if isinstance(result, dict) else [result.folder]
    failure_flags = [print_results(directory) for directory in directories]
    if isinstance(result, dict):
        print_overview(directories)
        typer.echo(f"Joined report: {directories[0].parent / JOINED_REPORT_DIRECTORY_NAME / 'report.html'}")
    if any(failure_flags):
        raise typer.Exit(1)


@app.command("export")
def export_maps(
    run_directory: Annotated[Path, Argument(metavar="RUN", help="A directory that `gtx run` wrote.")],
    output_directory: Annotated[
        Path | None,
        Option(
            "--out", help="The directory of the files, with a subdirectory for each model.", show_default="RUN/maps"
        ),
    ] = None,
    data: Annotated[
        str | None, Option(help="The dataset directory or Hub id, if the data has moved since the run.")
    ] = None,
    models: Annotated[
        list[str] | None,
        Option("--model", help="package.module:name of each of your own models in the run, as passed to `gtx run`."),
    ] = None,
) -> None:
    """Write a run's attribution maps as Parquet files, and print the `gtx score` command that scores them."""
    prepare_process()
    with import_from_working_directory():
        run = gtx_eval.load_run(run_directory, data=data, models=select_models(models or []))
        exports = run.export_maps(output_directory)
    for export in exports:
        paths = [str(path) for path in export.paths.values()]
        for path in paths:
            typer.echo(f"Wrote {path}")
        if paths and export.score_options is not None:
            typer.echo(f"Score with: {shlex.join(['gtx', 'score', *paths, *export.score_options])}")


@app.command("report")
def join_runs(
    runs: Annotated[list[Path], Argument(help="Directories that `gtx run` or `gtx shift` wrote.")],
    output_directory: Annotated[
        Path, Option("--out", help="The output directory for report.html and the tables.")
    ] = Path("runs/report"),
    pdf: Annotated[
        bool, Option("--pdf", help="Also save each figure of the report as a PDF file in figures/.")
    ] = False,
    include_restricted_inputs: IncludeRestrictedInputsOption = False,
) -> None:
    """Join runs in one report. Methods are ranked together only on the same data, checkpoint and samples."""
    page_path = write_report(runs, output_directory, include_restricted_inputs=include_restricted_inputs, pdf=pdf)
    typer.echo(f"Wrote {page_path}")


def prepare_process() -> None:
    """Configure this process for a command that trains and explains models. Call it before torch is imported."""
    tune_process()
    # For each model that it loads, transformers prints a progress bar and a table of tensors.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
