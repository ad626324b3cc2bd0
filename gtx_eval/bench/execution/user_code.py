"""The source files behind a user's method or model: hashing them, and sending them to workers."""

import ast
import functools
import hashlib
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path
from types import ModuleType

from torch import nn
lazy import cloudpickle

from gtx_eval.bench.execution.cache import make_key

_PACKAGES_ON_WORKERS = ("gtx_eval", "hub_datasets", "conversion", "__main__")


def hash_user_source(user_object: object) -> str:
    """Hash the source files of a user's method or model.

    Equal hashes do not imply equal behaviour, so this can only rule reuse out. The main script is left out, because it
    changes whenever another method is added to it.
    """
    paths = {name: path for name, path in _find_object_sources(user_object).items() if name != "__main__"}
    return make_key({name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in paths.items()})


@contextmanager
def pickle_modules_by_value(user_objects: Iterable[object]) -> Iterator[None]:
    """Make cloudpickle include the user's own modules behind `user_objects`, so that workers need no copy of them."""
    with ExitStack() as stack:
        for user_object in user_objects:
            for name, path in _find_object_sources(user_object).items():
                is_on_workers = name.partition(".")[0] in _PACKAGES_ON_WORKERS or _is_installed(path)
                is_registered = name in cloudpickle.list_registry_pickle_by_value()
                if name in sys.modules and not is_on_workers and not is_registered:
                    cloudpickle.register_pickle_by_value(sys.modules[name])
                    stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield


def find_imported_names(path: Path, package: str) -> set[str]:
    """Return the absolute names that a source file of `package` imports, including inside functions."""
    return set(_parse_imported_names(path.read_bytes(), package))


@functools.lru_cache(1024)
def _parse_imported_names(source: bytes, package: str) -> frozenset[str]:
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names |= {base} | {f"{base}.{alias.name}" for alias in node.names}
    return frozenset(names)


def _find_object_sources(user_object: object) -> dict[str, Path]:
    """Return the files behind a function, a class, or each layer of a model, by module name."""
    if isinstance(user_object, Mapping):  # a model for each domain
        return {name: path for model in user_object.values() for name, path in _find_object_sources(model).items()}
    components: Iterable[object] = [getattr(user_object, "func", user_object)]
    if isinstance(user_object, nn.Module):
        components = user_object.modules()
    modules = {inspect.getmodule(component) or inspect.getmodule(type(component)) for component in components}
    return {name: path for module in modules if module for name, path in _find_module_sources(module).items()}


def _find_module_sources(module: ModuleType) -> dict[str, Path]:
    """Return a module's file, and those of the modules under the same root that it imports, directly or not."""
    path = Path(getattr(module, "__file__", None) or "")
    if path.suffix != ".py" or not path.is_file():
        return {}
    if _is_installed(path):
        return _find_installation_records(module.__name__.partition(".")[0])
    root = path.parents[module.__name__.count(".") + (path.stem == "__init__")]
    sources = {module.__name__: path}
    pending_names = [module.__name__]
    while pending_names:
        name = pending_names.pop()
        package = name if sources[name].stem == "__init__" else name.rpartition(".")[0]
        for imported_name in find_imported_names(sources[name], package) - sources.keys():
            stem = root.joinpath(*imported_name.split("."))
            candidates = list(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))))
            if candidates:
                sources[imported_name] = candidates[0]
                pending_names.append(imported_name)
    return sources


@functools.cache
def _find_installation_records(package: str) -> dict[str, Path]:
    """Return the RECORD files of an installed package. They list its files' hashes, and are far quicker to read."""
    distributions = [metadata.distribution(name) for name in metadata.packages_distributions().get(package, ())]
    return {
        distribution.name: Path(str(file.locate()))
        for distribution in distributions
        for file in distribution.files or ()
        if file.name == "RECORD"
    }


def _is_installed(path: Path) -> bool:
    return any(path.is_relative_to(sysconfig.get_path(scheme_key)) for scheme_key in ("stdlib", "purelib", "platlib"))
