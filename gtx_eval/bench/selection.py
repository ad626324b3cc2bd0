"""Resolving the names of models, methods, files, algorithms and domains, before any work starts."""

import functools
import importlib
import json
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from gtx_eval.bench.execution.code_hash import hash_attribution_code
from gtx_eval.bench.method_arguments import format_method_call, parse_method_call
from gtx_eval.bench.settings import get_attribution_budget
from gtx_eval.bench.training.algorithms import ALGORITHMS
from gtx_eval.explain import METHODS, BuiltInMethod, MethodChoice, to_built_in_method, validate_user_method
from gtx_eval.results.records import MethodIdentity
from gtx_eval.results.settings import Settings
from gtx_eval.tasks import ModelChoice, ShiftSupport
from hub_datasets import Config, Manifest
from hub_datasets.errors import InvalidInputError, suggest_name

type OneOrMany[Choice] = Choice | Sequence[Choice] | Mapping[str, Choice]


@contextmanager
def import_from_working_directory() -> Iterator[None]:
    """Let `package.module:name`, and the imports inside its functions, find modules in the working directory."""
    directory = str(Path.cwd())
    if directory in sys.path:
        yield
        return
    sys.path.insert(0, directory)
    try:
        yield
    finally:
        with suppress(ValueError):  # a user's module may have removed it
            sys.path.remove(directory)


def select_models(choices: OneOrMany[ModelChoice]) -> dict[str, ModelChoice]:
    """Return the models by their name in the tables, with each `package.module:name` imported."""
    choices_by_name: dict[str, ModelChoice] = _index_by_name(choices, "models")
    return {name: _import_if_named(choice) for name, choice in choices_by_name.items()}


def resolve_methods(choices: OneOrMany[MethodChoice], other_names: Collection[str] = ()) -> dict[str, MethodChoice]:
    """Return the methods by their name in the tables, each imported and with its arguments bound.

    A choice among `other_names` is returned as it is.
    """
    if isinstance(choices, Mapping):
        methods = dict(choices)
    else:
        listed_choices: list[MethodChoice] = _to_list(choices)
        normalized_choices = [
            format_method_call(*parse_method_call(choice)) if isinstance(choice, str) else choice
            for choice in listed_choices
        ]
        methods = _index_by_name(normalized_choices, "methods", _get_method_name)
    for name, choice in methods.items():
        method = _resolve_method_text(choice) if isinstance(choice, str) and choice not in other_names else choice
        if callable(method):
            validate_user_method(method)
        methods[name] = method
    return methods


def select_methods(
    choices: OneOrMany[MethodChoice],
    config: Config,
    ignored_names: Collection[str] = (),
    all_configs: Sequence[Config] = (),
) -> dict[str, MethodChoice]:
    """Resolve the methods as `resolve_methods` does, and return those that apply to a config.

    Args:
        choices: The user's argument.
        config: The config that the methods must apply to.
        ignored_names: Methods that run in any case, so that naming one changes nothing.
        all_configs: The configs of the whole command. A method that applies only to others among them is left out.
    """
    methods: dict[str, MethodChoice] = {}
    for name, method in resolve_methods(choices, ignored_names).items():
        if isinstance(method, str) and method in ignored_names:
            continue
        built_in = to_built_in_method(method)
        if built_in is None or built_in.definition.applies_to(config):
            methods[name] = method
        elif not any(map(built_in.definition.applies_to, all_configs)):
            raise InvalidInputError(
                f"method {built_in.name} does not apply to {config.modality} data with the task {config.task}"
            )
    return methods


def select_attribution_files(paths: OneOrMany[str | Path]) -> dict[str, Path]:
    """Return the files by their name in the tables, which is their stem unless a mapping names them."""
    paths_by_name: dict[str, str | Path] = _index_by_name(paths, "maps", lambda path: Path(path).stem)
    return {name: Path(path) for name, path in paths_by_name.items()}


def select_names(choices: str | Sequence[str], valid_names: Collection[str], parameter: str) -> list[str]:
    """Return one name or several as a list without repetitions, after checking each against `valid_names`."""
    names = list(dict.fromkeys(map(str, [choices] if isinstance(choices, str | int) else choices)))
    for name in names:
        if name not in valid_names:
            raise InvalidInputError(
                f"{parameter}: expected one of {', '.join(valid_names)} for this data, got {name!r}"
            )
    return names


def select_algorithms(choices: str | Sequence[str] | None, modality: str, training_domain_count: int) -> list[str]:
    """Return the named algorithms, or by default all that apply to the data."""
    applicable = {name: entry for name, entry in ALGORITHMS.items() if entry.required_modality in (None, modality)}
    feasible = {name: entry for name, entry in applicable.items() if entry.min_domain_count <= training_domain_count}
    if not choices:
        return [name for name, entry in feasible.items() if entry.is_default]
    names = select_names(choices, applicable, "algorithms")
    for name in names:
        if name not in feasible:
            raise InvalidInputError(
                f"{name} compares training domains, so it needs a config with three domains or more"
            )
    return names


def select_reference(reference: Sequence[float] | None, manifest: Manifest, support: ShiftSupport) -> list[float]:
    """Return the known importance of each channel or sensor: the user's, or else the config's."""
    if reference is None:
        return list(manifest.reference)
    if support.sum_channel_gradients is None:
        raise InvalidInputError(
            "reference rates the channels of grids or the sensors of a series; this config has none"
        )
    vector = np.asarray(reference, float)
    feature_count = len(manifest.feature_names)
    if vector.shape != (feature_count,) or not np.isfinite(vector).all() or not vector.any():
        raise InvalidInputError(
            f"reference must be {feature_count} finite numbers, one for each feature in order and not all 0, "
            f"got {vector.tolist()}"
        )
    return [float(value) for value in vector]


def is_control(method: MethodChoice) -> bool:
    """Return whether a method is a built-in control, which explains nothing."""
    built_in = to_built_in_method(method)
    return built_in is not None and built_in.definition.is_model_free


def identify_method(method: MethodChoice, settings: Settings) -> MethodIdentity:
    """Describe a method. Only a built-in method is fully identified without the digest of its maps."""
    if built_in := to_built_in_method(method):
        arguments = built_in.resolve_arguments(get_attribution_budget(settings))
        return MethodIdentity(built_in=built_in.name, arguments=arguments, code_hash=hash_attribution_code())
    function = getattr(method, "func", method)
    name = getattr(function, "__qualname__", type(function).__qualname__)
    keywords = method.keywords if isinstance(method, functools.partial) else {}
    return MethodIdentity(
        qualified_name=f"{getattr(function, '__module__', None)}:{name}",
        arguments={keyword: _to_json_value(value) for keyword, value in keywords.items()},
    )


def _to_json_value(value: object) -> object:
    """Return a literal as JSON holds it, and only the type of any other object, whose text could hold data or paths."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except TypeError, ValueError:
        return f"<{type(value).__name__}>"


def _get_choice_name(choice: object) -> str:
    if isinstance(choice, str | Path):
        return str(choice)
    return getattr(getattr(choice, "func", choice), "__name__", type(choice).__name__)


def _get_method_name(method: MethodChoice) -> str:
    return str(method) if isinstance(method, BuiltInMethod) else _get_choice_name(method)


def _to_list[Choice](choices: Choice | Sequence[Choice]) -> list[Choice]:
    return list(choices) if isinstance(choices, list | tuple) else [choices]  # type: ignore[list-item]


def _index_by_name[Choice](
    choices: OneOrMany[Choice], parameter: str, get_name: Callable[[Choice], str] = _get_choice_name
) -> dict[str, Choice]:
    if isinstance(choices, Mapping):
        return dict(choices)
    choices_by_name: dict[str, Choice] = {}
    for choice in _to_list(choices):
        name = get_name(choice)
        if choices_by_name.setdefault(name, choice) != choice:
            raise InvalidInputError(f"{parameter} has two entries named {name!r}: rename one, or pass a dict of names")
    return choices_by_name


def _import_if_named[Choice](choice: Choice) -> Choice:
    """Import the object that a `package.module:name` names, and return any other choice as it is."""
    if not isinstance(choice, str) or ":" not in choice or Path(choice).is_dir():
        return choice
    module_path, _, attribute_path = choice.rpartition(":")
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_path.removesuffix(".py").replace("/", "."))
        imported: Choice = functools.reduce(getattr, attribute_path.split("."), module)  # type: ignore[assignment]
    except Exception as error:
        raise InvalidInputError(f"cannot load {choice!r} from {Path.cwd()}: {type(error).__name__}: {error}") from error
    return imported


def _resolve_method_text(text: str) -> MethodChoice:
    """Look up a built-in name or import a `package.module:name`, and bind the arguments that follow it."""
    name, arguments = parse_method_call(text)
    method: MethodChoice = _import_if_named(name)
    if callable(method):
        return functools.partial(method, **arguments) if arguments else method
    if ":" in name:
        raise InvalidInputError(f"method {name} must be a function or a class, got {type(method).__name__}")
    if name not in METHODS:
        expected = f"{', '.join(METHODS)} or package.module:name"
        raise InvalidInputError(f"unknown method {name!r}: expected {expected}.{suggest_name(name, METHODS)}")
    return BuiltInMethod(name, arguments) if arguments else name  # type: ignore[arg-type]
