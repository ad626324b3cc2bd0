"""Executing `gtx run` on one config or on several. Importing this module loads no torch."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import hub_datasets
from gtx_eval.bench import fingerprint
from gtx_eval.bench.stored_runs import Run, load_run
from gtx_eval.results.settings import Preset
from hub_datasets.errors import InvalidInputError
lazy from gtx_eval.bench import selection
lazy from gtx_eval.bench.context import RunContext
lazy from gtx_eval.bench.evaluation.explained_samples import RANDOM_METHOD
lazy from gtx_eval.bench.partitions import locate_dataset
lazy from gtx_eval.bench.pipeline import execute_pipeline
lazy from gtx_eval.bench.protocols.base import RunRequest
lazy from gtx_eval.bench.protocols.standard import StandardProtocol
lazy from gtx_eval.bench.protocols.standard_plan import ModelPlanner
lazy from gtx_eval.bench.selection import OneOrMany
lazy from gtx_eval.bench.settings import make_run_settings, validate_level
lazy from gtx_eval.bench.training.standard import get_benchmark_support
lazy from gtx_eval.explain import METHODS, MethodChoice
lazy from gtx_eval.report import write_report
lazy from gtx_eval.results.records import Record
lazy from gtx_eval.tasks import ModelChoice

logger = logging.getLogger(__name__)

DEFAULT_PARENT_DIRECTORY = Path("runs")
JOINED_REPORT_DIRECTORY_NAME = "report"

# `dataclass` evaluates annotations, which would import torch. An alias is evaluated only when its value is read.
type _Models = OneOrMany[ModelChoice] | None
type _Methods = OneOrMany[MethodChoice] | None
type _Maps = OneOrMany[str | Path] | None


@dataclass(frozen=True, kw_only=True)
class RunCommand:
    """The arguments of `gtx_eval.run`, which documents them. `options` holds those that become `RunSettings`."""

    data: str | Path
    revision: str | None
    models: _Models
    methods: _Methods
    maps: _Maps
    preset: Preset
    options: Mapping[str, object]
    device: str
    scheduler_address: str | None
    show_progress: bool
    include_restricted_inputs: bool


def run_config(command: RunCommand, name: str, run_directory: str | Path | None) -> Run:
    """Run one config."""
    return _run_configs(command, {name: Path(run_directory or DEFAULT_PARENT_DIRECTORY / name)})[name]


def run_several_configs(
    command: RunCommand, names: Sequence[str], parent_directory: str | Path | None
) -> dict[str, Run]:
    """Run each config in a subdirectory of its name, and write their joined report."""
    if not names:
        raise InvalidInputError("name must be a config or a list of at least one, got an empty list")
    if command.maps:
        raise InvalidInputError("maps (--maps) belong to one config's samples, so they cannot go with several configs")
    if JOINED_REPORT_DIRECTORY_NAME in names:
        raise InvalidInputError(
            f"the joined report would replace the run of {JOINED_REPORT_DIRECTORY_NAME}: run it alone"
        )
    parent_directory = Path(parent_directory or DEFAULT_PARENT_DIRECTORY)
    directories = {name: parent_directory / name for name in names}
    runs = _run_configs(command, directories)
    write_report(
        list(directories.values()),
        parent_directory / JOINED_REPORT_DIRECTORY_NAME,
        include_restricted_inputs=command.include_restricted_inputs,
    )
    return runs


def _run_configs(command: RunCommand, directories: Mapping[str, Path]) -> dict[str, Run]:
    """Check the names and options for every config, and then run those whose results are not current."""
    manifests = {name: hub_datasets.read_manifest(name, command.data, command.revision) for name in directories}
    keys = {
        name: _compute_key(command, manifests[name].digest, directory, is_alone=len(directories) == 1)
        for name, directory in directories.items()
    }
    pending_names = []
    for name, key in keys.items():
        if key and fingerprint.is_run_current(directories[name], key):
            logger.info("%s is up to date: all its results are reused.", directories[name])
        else:
            pending_names.append(name)
    models: Mapping[str, ModelChoice] = {}
    if pending_names:
        with selection.import_from_working_directory():
            models = selection.select_models(command.models or [])
            configs = [manifest.config for manifest in manifests.values()]
            protocols = {
                name: _make_protocol(command, name, directories[name], models, configs) for name in pending_names
            }
            for name in pending_names:
                protocol = protocols.pop(name)  # so that its samples are freed before the next config's are loaded
                is_same_data = protocol.request.dataset.digest == manifests[name].digest
                _execute_protocol(protocol, keys[name] if is_same_data else None)
    data = Path(command.data).resolve() if Path(command.data).is_dir() else command.data
    return {name: load_run(directory, data=data, models=models) for name, directory in directories.items()}


def _make_protocol(
    command: RunCommand,
    name: str,
    run_directory: Path,
    models: Mapping[str, ModelChoice],
    all_configs: Sequence[hub_datasets.Config],
) -> StandardProtocol:
    request = RunRequest(
        dataset=locate_dataset(name, command.data, command.revision),
        run_directory=run_directory,
        device=command.device,
        scheduler_address=command.scheduler_address,
        show_progress=command.show_progress,
        include_restricted_inputs=command.include_restricted_inputs,
    )
    context = RunContext()
    dataset = context.open_dataset(request.dataset)
    config = dataset.manifest.config
    support = get_benchmark_support(dataset)
    settings = make_run_settings(support, command.preset, command.options)
    validate_level(settings.level, config)
    default_models = support.default_models.get(config.reader) or support.default_models[config.task]
    if settings.linear_probe and support.linear_probe_models:
        default_models = support.linear_probe_models
    selected_models = models or selection.select_models(default_models)
    model_specs = ModelPlanner(request, context, settings).resolve_models(selected_models)
    settings = make_run_settings(support, command.preset, command.options, model_specs.values())
    choices = command.methods
    if choices is None:
        choices = [method_name for method_name, method in METHODS.items() if method.is_default(config, command.preset)]
    model_free_names = (RANDOM_METHOD, *support.model_free_methods.get(config.task, {}))
    methods = selection.select_methods(choices, config, ignored_names=model_free_names, all_configs=all_configs)
    # A control belongs in every table, whichever methods are named.
    for method_name, method in METHODS.items():
        if method.is_model_free and method.applies_to(config):
            methods.setdefault(method_name, method_name)
    return StandardProtocol(
        request,
        context,
        settings=settings,
        models=selected_models,
        model_specs=model_specs,
        has_default_models=not models,
        methods=methods,
        attribution_files=selection.select_attribution_files(command.maps or []),
    )


def _execute_protocol(protocol: StandardProtocol, key: str | None) -> None:
    # The revisions are read first, so that a model that is updated during the run invalidates the fingerprint.
    hub_revisions = fingerprint.find_hub_revisions(protocol.list_pretrained_models()) if key else None

    def write_fingerprint(record: Record) -> None:
        if key and hub_revisions is not None and protocol.is_complete(record):
            fingerprint.write_fingerprint(protocol.request.run_directory, key, hub_revisions)

    execute_pipeline(protocol, on_success=write_fingerprint)


def _compute_key(command: RunCommand, dataset_digest: str, run_directory: Path, *, is_alone: bool) -> str | None:
    """Return the hash that identifies the results, or None if they depend on a user's code or files, or a cluster."""
    models = _list_built_in_choices(command.models)
    methods = _list_built_in_choices(command.methods)
    if models is None or methods is None or command.maps or command.scheduler_address:
        return None
    return fingerprint.compute_command_key(
        {
            "data": (dataset_digest, command.data, command.revision),
            "directories": (Path.cwd(), run_directory.resolve()),
            "models": models,
            "methods": None if command.methods is None else methods,
            "settings": (command.preset, command.options, command.include_restricted_inputs, is_alone),
            "device": command.device,  # "auto" accepts the device of the finished run, which its record names
        }
    )


def _list_built_in_choices(choices: object) -> list[tuple[str, str]] | None:
    """Return the name and the text of each model or method, or None unless all are built in or from the Hub."""
    if isinstance(choices, Mapping):
        entries = list(choices.items())
    elif isinstance(choices, list | tuple):
        entries = [(choice, choice) for choice in choices]
    else:
        entries = [] if choices is None else [(choices, choices)]
    is_built_in = all(isinstance(choice, str) and ":" not in choice.partition("(")[0] for _, choice in entries)
    return entries if is_built_in else None
