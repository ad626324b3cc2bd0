"""`gtx shift`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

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
from gtx_eval.cli.run import prepare_process
lazy from gtx_eval.report import print_results
lazy from hub_datasets.errors import InvalidInputError

app = typer.Typer()


@app.command("shift")
def run_shift(
    name: Annotated[
        str,
        Argument(
            help="The name of a converted dataset with several domains, such as machines or camera locations. See "
            "`gtx list`."
        ),
    ],
    data: DataOption = "gtx",
    output_directory: Annotated[
        Path | None, Option("--out", help="The output directory.", show_default="runs/NAME-shift")
    ] = None,
    algorithms: Annotated[
        list[str] | None,
        Option(
            "--algorithm",
            help="A training algorithm to compare: erm (standard training), groupdro, irm, mixup, cgc, dre, "
            "dre_released or mask_guided. Repeat it for several.",
            show_default="those of the first six that apply to the data",
        ),
    ] = None,
    held_out: Annotated[
        list[str] | None,
        Option(
            help="A domain to exclude from training and to test on. Repeat it for several, each with its own training.",
            show_default="each domain in turn",
        ),
    ] = None,
    methods: Annotated[
        list[str] | None,
        Option(
            "--method",
            help="An attribution method, such as grad, intg (integrated gradients), shap or grad_cam, or your own as "
            "package.module:name. Repeat it for several.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            help="The model to train: resnet50, resnet18, resnet18_late, resnet18_early or a Hub model id (images), "
            "lstm (series), unet or unet_narrow (grids), or your own as package.module:name."
        ),
    ] = None,
    preset: PresetOption = "quick",
    seed: SeedOption = 0,
    repeats: Annotated[
        int,
        Option(
            help="Train with this many seeds, counting up from --seed. Confidence intervals then include the "
            "variation between seeds."
        ),
    ] = 1,
    search: Annotated[
        int,
        Option(
            help="The number of trials in a random hyperparameter search for each algorithm. The first has the "
            "defaults. The lowest in-distribution validation loss wins."
        ),
    ] = 1,
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="Fix a training hyperparameter, as in dre_lambda=3 or learning_rate=1e-4. Repeat it for several.",
        ),
    ] = None,
    reference: Annotated[
        str | None,
        Option(
            metavar="A,B,...",
            help="The known importance of each input channel or sensor. The metric sc (scientific consistency) is "
            "the cosine between it and the model's mean gradient.",
        ),
    ] = None,
    include_restricted_inputs: IncludeRestrictedInputsOption = False,
    revision: RevisionOption = None,
    device: DeviceOption = "auto",
    scheduler: SchedulerOption = None,
    train_steps: TrainStepsOption = None,
    judged: Annotated[
        int | None,
        Option(
            help="The maximum number of samples for the model's own accuracy or RMSE, and for the validation loss "
            "that selects a checkpoint.",
            rich_help_panel=SIZE_PANEL,
        ),
    ] = None,
    samples: Annotated[
        int | None,
        Option(
            help="The number of samples whose attributions are scored against the ground-truth masks and against "
            "--reference.",
            rich_help_panel=SIZE_PANEL,
        ),
    ] = None,
    inserted: Annotated[
        int | None,
        Option(
            help="The number of samples for iauc (insertion AUC), which restores features in order of attribution "
            "and tracks the model's output.",
            rich_help_panel=SIZE_PANEL,
        ),
    ] = None,
    pairs: Annotated[
        int | None,
        Option(
            help="The number of sample pairs for dec (distributional explanation consistency), which compares the "
            "attribution of a pair's mixture with the mixture of its attributions.",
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
    perturbations: PerturbationsOption = None,
    window: WindowOption = None,
    image_size: ImageSizeOption = None,
) -> None:
    """Compare training algorithms by their accuracy and attributions on a held-out domain."""
    hyperparameters = _parse_hyperparameters(assignments or [])
    reference_values = None if reference is None else _parse_reference(reference)
    prepare_process()
    shift = gtx_eval.shift(
        name,
        data=data,
        out=output_directory,
        algorithms=algorithms,
        held_out=held_out,
        methods=methods,
        model=model,
        preset=preset,
        seed=seed,
        repeats=repeats,
        search=search,
        hyperparameters=hyperparameters,
        reference=reference_values,
        include_restricted_inputs=include_restricted_inputs,
        revision=revision,
        device=device,
        scheduler=scheduler,
        train_steps=train_steps,
        judged=judged,
        samples=samples,
        inserted=inserted,
        pairs=pairs,
        steps=steps,
        perturbations=perturbations,
        window=window,
        image_size=image_size,
    )
    has_failures = print_results(shift.folder)
    if has_failures:
        raise typer.Exit(1)


def _parse_hyperparameters(assignments: Sequence[str]) -> dict[str, float]:
    hyperparameters = {}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        try:
            hyperparameters[name] = float(value)
        except ValueError:
            raise InvalidInputError(f"--set takes NAME=NUMBER, got {assignment!r}") from None
    return hyperparameters


def _parse_reference(text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise InvalidInputError(f"--reference takes comma-separated numbers, got {text!r}") from None
