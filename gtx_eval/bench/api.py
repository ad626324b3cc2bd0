"""`gtx_eval.run` and `gtx_eval.shift`. Importing this module loads no torch."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Concatenate, Literal, Protocol, cast, overload

from gtx_eval.bench.run_command import RunCommand, run_config, run_several_configs
from gtx_eval.bench.stored_runs import Run, Shift, load_shift
from gtx_eval.dependencies import require_torch
from gtx_eval.results.settings import Preset
from hub_datasets.errors import InvalidInputError
lazy from gtx_eval.bench import selection
lazy from gtx_eval.bench.context import RunContext
lazy from gtx_eval.bench.partitions import list_domains, locate_dataset
lazy from gtx_eval.bench.pipeline import execute_pipeline
lazy from gtx_eval.bench.protocols.base import RunRequest
lazy from gtx_eval.bench.protocols.shift import ShiftProtocol
lazy from gtx_eval.bench.selection import OneOrMany
lazy from gtx_eval.bench.settings import make_shift_settings
lazy from gtx_eval.bench.training.multi_domain import get_shift_support
lazy from gtx_eval.explain import MethodChoice
lazy from gtx_eval.scoring.options import Level, Sign
lazy from gtx_eval.tasks import ModelChoice


class _RunFunction[**Options](Protocol):
    """Tells a type checker that the result of `run` depends on the type of `name`."""

    @overload
    def __call__(self, name: str, *args: Options.args, **kwargs: Options.kwargs) -> Run: ...
    @overload
    def __call__(self, name: list[str], *args: Options.args, **kwargs: Options.kwargs) -> dict[str, Run]: ...


def _overload_on_name[**Options](
    function: Callable[Concatenate[str | list[str], Options], Run | dict[str, Run]],
) -> _RunFunction[Options]:
    return cast(_RunFunction[Options], function)


@_overload_on_name
def run(
    name: str | list[str],
    *,
    data: str | Path = "gtx",
    out: str | Path | None = None,
    models: OneOrMany[ModelChoice] | None = None,
    methods: OneOrMany[MethodChoice] | None = None,
    maps: OneOrMany[str | Path] | None = None,
    preset: Preset = "quick",
    seed: int = 0,
    repeats: int = 1,
    select: bool = False,
    split: Literal["test", "validation"] = "test",
    splits: Literal["stored", "source"] = "stored",
    folds: int | None = None,
    fine_tune: bool = False,
    linear_probe: bool = False,
    prompt: str | None = None,
    metrics: str | Sequence[str] | None = None,
    level: Level = "feature",
    sign: Sign = "abs",
    normalize: Literal["max"] | None = None,
    samples: int | None = None,
    faithfulness_samples: int | None = None,
    draws: int | None = None,
    negatives: float | None = None,
    steps: int | None = None,
    max_steps: int | None = None,
    perturbations: int | None = None,
    train_steps: int | None = None,
    judged: int | None = None,
    window: int | None = None,
    image_size: int | None = None,
    revision: str | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    progress: bool = True,
    include_restricted_inputs: bool = False,
) -> Run | dict[str, Run]:
    """Train models, explain them, score the explanations and write a report, as `gtx run` does.

    A size that is None, from `samples` to `image_size`, takes the preset's value.

    Args:
        name: The config, or a list of configs.
        data: The dataset directory, or a Hub id.
        out: The run's directory; `runs/NAME` by default. Its cached work is reused, and its results are kept.
            For a list of configs, the parent of their directories and of `report`, which joins them; `runs` by default.
        models: Names, Hub ids, `package.module:name`, builders or trained modules: one, a list, or a dict that names
            them. By default, the modality's.
        methods: Names, `package.module:name`, functions or Captum classes: one, a list, or a dict that names them. By
            default, the preset's. A name may have literal arguments, as in "intg(steps=50)".
        maps: Files of attributions that were made elsewhere.
        preset: The source of the default sizes.
        seed: The seed of training, sampling, the methods and the intervals.
        repeats: Train and explain with this many seeds, counting up from `seed`, and report the means.
        select: Score every method on the validation split, and test only the best of each method's variants.
        split: The split to explain. Choose a method's settings on "validation".
        splits: "source" selects the publisher's splits instead of the stored ones.
        folds: Retrain on this many cross-validation folds, and test every group once.
        fine_tune: Also train a model that already has its task's head.
        linear_probe: Freeze a pretrained image or text backbone, and fit a linear head by a convex solver.
        prompt: The template of a language model's input.
        metrics: Metrics of `gtx_eval.score` to compute in addition to its defaults.
        level: What is scored: each "feature", or the maximum over each "sensor", "event" or "word".
        sign: "abs" scores magnitudes, "positive" sets negative values to 0, and "raw" keeps the signs.
        normalize: "max" scales each map to a peak of 1 before scoring.
        samples: Samples in one draw.
        faithfulness_samples: Samples for `model_gain`, `deletion_gap`, `comprehensiveness` and `sufficiency`. 0 skips
            them.
        draws: Repetitions of the sampling.
        negatives: The fraction of a draw that is negative.
        steps: Gradients along a path.
        max_steps: `intg` adds steps up to this number, until its completeness error is under 5%.
        perturbations: The limit on model calls per feature group, for `lime` and `shap`.
        train_steps: Training steps.
        judged: Samples for the model's own performance.
        window: Rows in a series window.
        image_size: Side length of a model's input image.
        revision: The tag or commit of a Hub dataset.
        device: "auto", or a torch device such as "cpu", "cuda" or "mps".
        scheduler: The address of a Dask scheduler.
        progress: Whether to show progress bars.
        include_restricted_inputs: Store and draw examples even of a built-in config that may not be redistributed.

    Returns:
        The finished run, or for a list of configs their runs by name. A model or method that failed is listed in a
        run's `failures`.

    Raises:
        InvalidInputError: A name or a value is invalid, or `out` holds a file that GTX did not write. This is raised
            before any training.
        MissingDependencyError: The `torch` extra, or for `scheduler` the `dask` extra, is not installed.
        OSError: Another run is using `out`.

    Example:
        >>> run = gtx_eval.run("demo", models="lr", methods=["grad", "intg"])
        >>> run.results.query("metric == 'f1'")
    """
    require_torch("gtx_eval.run")
    options = {
        "seed": seed,
        "repeats": repeats,
        "select": select,
        "split": split,
        "splits": splits,
        "folds": folds,
        "fine_tune": fine_tune,
        "linear_probe": linear_probe,
        "prompt": prompt,
        "metrics": [metrics] if isinstance(metrics, str) else list(metrics or []),
        "level": level,
        "sign": sign,
        "normalize": normalize,
        "samples": samples,
        "faithfulness_samples": faithfulness_samples,
        "draws": draws,
        "negatives": negatives,
        "steps": steps,
        "max_steps": max_steps,
        "perturbations": perturbations,
        "train_steps": train_steps,
        "judged": judged,
        "window": window,
        "image_size": image_size,
    }
    command = RunCommand(
        data=data,
        revision=revision,
        models=models,
        methods=methods,
        maps=maps,
        preset=preset,
        options=options,
        device=device,
        scheduler_address=scheduler,
        show_progress=progress,
        include_restricted_inputs=include_restricted_inputs,
    )
    if isinstance(name, str):
        return run_config(command, name, out)
    return run_several_configs(command, name, out)


def shift(
    name: str,
    *,
    data: str | Path = "gtx",
    out: str | Path | None = None,
    algorithms: str | Sequence[str] | None = None,
    held_out: str | Sequence[str] | None = None,
    methods: OneOrMany[MethodChoice] | None = None,
    model: ModelChoice | None = None,
    hyperparameters: Mapping[str, float] | None = None,
    reference: Sequence[float] | None = None,
    preset: Preset = "quick",
    seed: int = 0,
    repeats: int = 1,
    search: int = 1,
    train_steps: int | None = None,
    judged: int | None = None,
    samples: int | None = None,
    inserted: int | None = None,
    pairs: int | None = None,
    steps: int | None = None,
    perturbations: int | None = None,
    window: int | None = None,
    image_size: int | None = None,
    revision: str | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    progress: bool = True,
    include_restricted_inputs: bool = False,
) -> Shift:
    """Hold out each domain in turn, train on the others, and measure the explanations, as `gtx shift` does.

    A size that is None, from `train_steps` to `image_size`, takes the preset's value.

    Args:
        name: A config with several domains.
        data: The dataset directory, or a Hub id.
        out: The study's directory; `runs/NAME-shift` by default. Its cached work is reused, and its results are kept.
        algorithms: Any of erm, groupdro, irm, mixup, cgc, dre, dre_released and mask_guided. By default, all that
            apply, except the last two.
        held_out: The domains to hold out, one at a time. By default, all.
        methods: As for `run`. By default, grad_cam for images and grad otherwise.
        model: A name, a Hub id, `package.module:name`, a builder, or a module whose weights training starts from. By
            default, the preset's.
        hyperparameters: Values to fix, also in a search, such as `{"dre_lambda": 3}`.
        reference: The known importance of each channel or sensor, for `sc`. By default, the config's own.
        preset: The source of the default model, sizes and hyperparameters.
        seed: The seed of training, sampling and the intervals.
        repeats: Train with this many seeds, counting up from `seed`.
        search: Try this many hyperparameter settings, the defaults first, and keep the best.
        train_steps: Training steps.
        judged: Samples for accuracy or error, and for selecting checkpoints.
        samples: Samples for the mask metrics and `sc`.
        inserted: Samples for `iauc`.
        pairs: Pairs for `dec`.
        steps: Gradients along a path.
        perturbations: The limit on model calls per feature group, for `lime` and `shap`.
        window: Rows in a series window.
        image_size: Side length of a model's input image.
        revision: The tag or commit of a Hub dataset.
        device: "auto", or a torch device such as "cpu", "cuda" or "mps".
        scheduler: The address of a Dask scheduler.
        progress: Whether to show progress bars.
        include_restricted_inputs: Store and draw examples even of a built-in config that may not be redistributed.

    Returns:
        The finished study. A training or measurement that failed is listed in its `failures`.

    Raises:
        InvalidInputError: A name or a value is invalid, or `out` holds a file that GTX did not write. This is raised
            before any training.
        MissingDependencyError: The `torch` extra, or for `scheduler` the `dask` extra, is not installed.
        OSError: Another run is using `out`.

    Example:
        >>> study = gtx_eval.shift("demo", algorithms=["erm", "dre"], held_out="north")
        >>> study.results.query("metric == 'dec'")
    """
    require_torch("gtx_eval.shift")
    request = RunRequest(
        dataset=locate_dataset(name, data, revision),
        run_directory=Path(out or Path("runs") / f"{name}-shift"),
        device=device,
        scheduler_address=scheduler,
        show_progress=progress,
        include_restricted_inputs=include_restricted_inputs,
    )
    context = RunContext()
    dataset = context.open_dataset(request.dataset)
    config = dataset.manifest.config
    support = get_shift_support(dataset)
    domains = list_domains(dataset.splits)
    if len(domains) < 2:
        raise InvalidInputError(f"{name} has one domain, so none can be held out; `gtx add` takes --domain")
    with selection.import_from_working_directory():
        selected_models = {} if model is None else selection.select_models(model)
        options = {
            "model": next(iter(selected_models), None),
            "hyperparameters": {key: float(value) for key, value in (hyperparameters or {}).items()},
            "seed": seed,
            "repeats": repeats,
            "search": search,
            "train_steps": train_steps,
            "judged": judged,
            "samples": samples,
            "inserted": inserted,
            "pairs": pairs,
            "steps": steps,
            "perturbations": perturbations,
            "window": window,
            "image_size": image_size,
        }
        settings = make_shift_settings(support, preset, options)
        selected_model = selected_models.get(settings.model, settings.model)
        protocol = ShiftProtocol(
            request,
            context,
            settings=settings,
            model=selected_model,
            algorithms=selection.select_algorithms(algorithms, config.modality, len(domains) - 1),
            has_default_algorithms=not algorithms,
            domains=selection.select_names(domains if held_out is None else held_out, domains, "held_out") or domains,
            methods=selection.select_methods(methods or support.default_method, config),
            reference=selection.select_reference(reference, dataset.manifest, support),
        )
        execute_pipeline(protocol)
    return load_shift(request.run_directory, data=request.dataset.root, model=selected_model)
