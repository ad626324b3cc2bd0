"""The methods of a suite run: which tasks each applies to, and how a result identifies it."""

import contextlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass

from gtx_eval.bench.evaluation.explained_samples import RANDOM_METHOD, make_random_method
from gtx_eval.bench.execution.cache import make_key
from gtx_eval.bench.execution.user_code import hash_user_source
from gtx_eval.bench.selection import OneOrMany, identify_method, is_control, resolve_methods
from gtx_eval.bench.suite.models import MODEL_KINDS
from gtx_eval.bench.suite.spec import SEED, make_settings
from gtx_eval.explain import MethodChoice
from gtx_eval.explain.built_in import BuiltInMethod, to_built_in_method
from gtx_eval.suites.definition import Task
from gtx_eval.suites.result_format import MethodDescription, MethodKind
from gtx_eval.tasks import MODALITY_ADAPTERS, ModelFreeMethod, get_modality_adapter
from hub_datasets.catalog import get_config


@dataclass(frozen=True)
class Baseline:
    """A model-free method, by its name."""

    name: str


type SuiteMethod = MethodChoice | Baseline


def list_baseline_names() -> list[str]:
    """List the model-free methods of all modalities."""
    supports = [adapter.benchmark for adapter in MODALITY_ADAPTERS.values() if adapter.benchmark]
    names = [name for support in supports for methods in support.model_free_methods.values() for name in methods]
    return [RANDOM_METHOD, *dict.fromkeys(names)]


def get_baselines(task: Task) -> Mapping[str, ModelFreeMethod]:
    """Return the model-free methods that apply to a task."""
    config = get_config(task.config_name)
    support = get_modality_adapter(config.modality).benchmark
    assert support is not None
    return {RANDOM_METHOD: make_random_method(SEED), **support.model_free_methods.get(config.task, {})}


def select_suite_methods(choices: OneOrMany[MethodChoice]) -> dict[str, SuiteMethod]:
    """Return the methods by their name in the tables, each imported and with its arguments bound."""
    baseline_names = list_baseline_names()
    return {
        name: Baseline(method) if isinstance(method, str) and method in baseline_names else method
        for name, method in resolve_methods(choices, baseline_names).items()
    }


def restore_built_in_method(description: MethodDescription) -> SuiteMethod:
    """Return the built-in method or baseline that a result describes. No name in a result is ever imported."""
    name = str(description.implementation)
    return Baseline(name) if name in list_baseline_names() else BuiltInMethod(name, description.arguments)


def applies_to(method: SuiteMethod, task: Task) -> bool:
    """Return whether a method can explain a task's model. A user's method is tried on every task."""
    if isinstance(method, Baseline):
        return method.name in get_baselines(task)
    built_in = to_built_in_method(method)
    if built_in is None:
        return True
    if built_in.definition.requires_attention and not MODEL_KINDS[task.model.kind].has_attention:
        return False
    return built_in.definition.applies_to(get_config(task.config_name))


def is_model_free(method: SuiteMethod) -> bool:
    """Return whether a method is a baseline, whose `model_gain` is 0 by definition."""
    return isinstance(method, Baseline) or is_control(method)


def describe_method(name: str, method: SuiteMethod, task: Task) -> MethodDescription:
    """Describe a method for its result file. The description is the same for every `task`."""
    if isinstance(method, Baseline):
        return MethodDescription(name=name, kind="baseline", implementation=method.name)
    identity = identify_method(method, make_settings(task))
    if identity.built_in is not None:
        kind: MethodKind = "baseline" if is_control(method) else "built_in"
        return MethodDescription(name=name, kind=kind, implementation=identity.built_in, arguments=identity.arguments)
    return MethodDescription(
        name=name,
        kind="user",
        implementation=identity.qualified_name,
        arguments=identity.arguments,
        source_hash=_hash_source(method),
    )


def _hash_source(method: object) -> str:
    """Hash a method's source files and, for one in a script or a notebook, its own definition."""
    definition = None
    with contextlib.suppress(OSError, TypeError):
        definition = inspect.getsource(getattr(method, "func", method))  # type: ignore[arg-type]
    return make_key(hash_user_source(method), definition)
