"""`gtx suite` and `gtx leaderboard`."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import gtx_eval
from gtx_eval.cli.options import DataOption, DeviceOption, SchedulerOption
from gtx_eval.cli.output import print_table, replace_control_characters
from gtx_eval.cli.run import prepare_process
lazy from gtx_eval.report import terminal
lazy from gtx_eval.report.estimates import format_number
lazy from gtx_eval.report.suite.tables import make_task_score_table
lazy from gtx_eval.suites.registry import get_suite
lazy from hub_datasets.errors import InvalidInputError

_MAX_PRINTED_PROBLEMS = 20

app = typer.Typer()
suite_app = typer.Typer(
    help="Evaluate methods on frozen models and samples, so that results compare across users.", no_args_is_help=True
)
app.add_typer(suite_app, name="suite")

SuiteArgument = Annotated[
    str, Argument(metavar="SUITE", help="A suite of `gtx suite list`: gtx-v1, gtx-v1-mini or gtx-v1-validation.")
]
TaskOption = Annotated[
    list[str] | None,
    Option("--task", help="Only this task of the suite, or this modality. Repeat it for several.", show_default="all"),
]


@suite_app.command("list")
def list_suites(
    name: Annotated[str | None, Argument(metavar="[SUITE]", help="List the tasks of this suite.")] = None,
) -> None:
    """List the suites and their tasks."""
    suites = [get_suite(name)] if name else list(gtx_eval.list_suites().values())
    suite_rows = [
        [suite.name, str(len(suite.tasks)), f"{suite.sample_count:,}", f"{suite.group_count:,}", suite.description]
        for suite in suites
    ]
    print_table("Suites", ["Suite", "Tasks", "Samples", "Groups", "Purpose"], suite_rows, "left")
    task_rows = []
    for task in suites[0].tasks.values():
        assert task.performance is not None
        performance = f"{task.performance.metric} {format_number(task.performance.value)}"
        task_rows.append([task.name, task.modality, str(len(task.samples)), task.model.description, performance])
    columns = ["Task", "Modality", "Samples", "Model", "Its performance"]
    print_table(f"Tasks of {suites[0].name}", columns, task_rows, "left")


@suite_app.command("prepare")
def prepare_suite(
    suite: SuiteArgument,
    sources: Annotated[
        list[str] | None,
        Option(
            "--source",
            metavar="CONFIG=PATH",
            help="Your copy of a dataset's raw files, such as mvtec=mvtec_ad. Repeat it for several. Other datasets "
            "are downloaded.",
        ),
    ] = None,
    tasks: TaskOption = None,
    data: Annotated[Path, Option("--data", "--out", help="The dataset directory to fill.")] = Path("gtx"),
) -> None:
    """Download and convert the datasets that a suite lacks, and check them against its hashes."""
    preparation = gtx_eval.prepare_suite(suite, sources=_parse_sources(sources or []), tasks=tasks, data=data)
    if preparation.ready_tasks:
        typer.echo(f"Ready in {data}: {', '.join(preparation.ready_tasks)}")
    _exit_on_failures(preparation.failures)


@suite_app.command("run")
def run_suite(
    suite: SuiteArgument,
    methods: Annotated[
        list[str] | None,
        Option(
            "--method",
            help="Your function as module:name, or a built-in method, with optional arguments as in "
            "'mine:explain(steps=50)'. Repeat it for several. With --maps, the name of that entry.",
        ),
    ] = None,
    tasks: TaskOption = None,
    data: DataOption = "gtx",
    output_directory: Annotated[Path, Option("--out", help="The directory of SUITE/METHOD.json.")] = Path("results"),
    maps: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Score the attribution files in this directory, such as DIR/hai.npz, instead of running a method. "
            "It needs no torch.",
        ),
    ] = None,
    device: DeviceOption = "auto",
    scheduler: SchedulerOption = None,
) -> None:
    """Evaluate methods on a suite, and write a result file for each. Repeat the command to resume it."""
    prepare_process()
    run = gtx_eval.run_suite(
        suite, methods, tasks=tasks, data=data, out=output_directory, maps=maps, device=device, scheduler=scheduler
    )
    for path in run.paths.values():
        terminal.print_table(make_task_score_table(gtx_eval.read_result(path)))
        typer.echo(f"Wrote {path}")
    if run.paths:
        typer.echo(f"Rank with: {shlex.join(['gtx', 'leaderboard', str(output_directory), '--suite', suite])}")
    _exit_on_failures(run.failures)


@suite_app.command("verify")
def verify_result(
    path: Annotated[Path, Argument(metavar="RESULT", help="A result file that `gtx suite run` wrote.")],
    method: Annotated[
        str | None,
        Option(help="Run this code, as module:name with its arguments, to recompute the result. Built-ins need none."),
    ] = None,
    maps: Annotated[
        Path | None, Option(metavar="DIR", help="Score these attribution files again, to recompute the result.")
    ] = None,
    tasks: TaskOption = None,
    data: DataOption = "gtx",
    samples: Annotated[int, Option(help="The number of random samples to recompute in each task.")] = 4,
    seed: Annotated[int | None, Option(help="The seed that selects those samples.", show_default="random")] = None,
    device: DeviceOption = "auto",
) -> None:
    """Check a result's schema, task hashes and completeness, and recompute a random subset of its samples."""
    prepare_process()
    verification = gtx_eval.verify_result(
        path, method=method, maps=maps, tasks=tasks, data=data, samples=samples, seed=seed, device=device
    )
    result = verification.result
    counts = verification.recomputed_counts
    typer.echo(f"Valid schema and task hashes; complete on {len(result.tasks)} of {len(result.suite.tasks)} tasks.")
    if verification.missing_tasks:
        typer.echo(f"Tasks that the result lacks: {', '.join(verification.missing_tasks)}")
    if counts:
        typer.echo(f"Recomputed {sum(counts.values()):,} samples (--seed {verification.seed}) of {', '.join(counts)}")
    if unchecked_names := [name for name in result.tasks if name not in counts]:
        typer.echo(f"NOT recomputed: {', '.join(unchecked_names)}")
        typer.echo("Recomputing needs the task's data, and for a method that is not built in, --method or --maps.")
    for problem in verification.problems[:_MAX_PRINTED_PROBLEMS]:
        typer.echo(replace_control_characters(f"error: {path}: {problem}"), err=True)
    if verification.problems:
        typer.echo(f"FAILED: {len(verification.problems):,} problems", err=True)
        raise typer.Exit(1)
    if counts:
        typer.echo("Every recomputed value agrees.")


@suite_app.command("export")
def export_suite(
    suite: SuiteArgument,
    tasks: TaskOption = None,
    data: DataOption = "gtx",
    output_directory: Annotated[
        Path, Option("--out", help="The directory that gets a subdirectory for each task.")
    ] = Path("suite-inputs"),
    device: DeviceOption = "auto",
) -> None:
    """Write a suite's model inputs, outputs and fitted weights, to explain its models in another framework."""
    prepare_process()
    for directory in gtx_eval.export_suite(suite, tasks=tasks, data=data, out=output_directory, device=device):
        typer.echo(f"Wrote {directory}")


@app.command("leaderboard")
def write_leaderboard(
    results: Annotated[
        list[Path] | None,
        Argument(metavar="[RESULT]...", help="Result files, or directories that `gtx suite run` wrote."),
    ] = None,
    suite: Annotated[
        str | None, Option(help="The suite to rank on.", show_default="gtx-v1, or the only suite of the results")
    ] = None,
    tasks: Annotated[
        list[str] | None,
        Option(
            "--task",
            help="Rank on this task or modality only. Repeat it for several.",
            show_default="the tasks of the results",
        ),
    ] = None,
    output_directory: Annotated[Path, Option("--out", help="The directory of the page and the tables.")] = Path(
        "leaderboard"
    ),
    push: Annotated[
        str | None, Option(metavar="ORG/SPACE", help="Also publish the page as this static Space on the Hub.")
    ] = None,
    public: Annotated[bool, Option("--public", help="With --push: make a new Space public.")] = False,
) -> None:
    """Rank results among a suite's reference results, and write a page, and tables in Markdown, LaTeX and CSV."""
    leaderboard = gtx_eval.write_leaderboard(
        results or (), suite=suite, tasks=tasks, out=output_directory, push=push, public=public
    )
    terminal.print_table(leaderboard.summary)
    typer.echo(f"Wrote {leaderboard.page_path}, and its tables beside it")
    if push:
        typer.echo(f"Published the Space {push} at commit {leaderboard.commit}")


def _parse_sources(texts: Sequence[str]) -> dict[str, Path]:
    sources = {}
    for text in texts:
        name, _, path = text.partition("=")
        if not path or name in sources:
            raise InvalidInputError(f"--source must be CONFIG=PATH, once for each config, got {text!r}")
        sources[name] = Path(path).expanduser()
    return sources


def _exit_on_failures(failures: Mapping[str, str]) -> None:
    for label, message in failures.items():
        typer.echo(replace_control_characters(f"error: {label}: {message}"), err=True)
    if failures:
        raise typer.Exit(1)
