"""Hashes of GTX's own source code and library versions, so that no cached result outlives the code that computed it."""

import functools
import hashlib
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

import hub_datasets
from gtx_eval import bench, explain, models, scoring, tasks
from gtx_eval.bench.execution.cache import make_key

_LIBRARIES = ("gtx-eval", "torch", "captum", "transformers", "numpy", "pillow")


@functools.cache
def get_library_versions() -> dict[str, str]:
    """Return the version of each library that can change a result."""
    return {name: version(name) for name in _LIBRARIES}


@functools.cache
def hash_module(module: ModuleType) -> str:
    """Hash the source file of a module, or every source file under a package.

    Raises:
        FileNotFoundError: `module` has no source file, so its hash could never change.
    """
    if hasattr(module, "__path__"):
        paths = [path for directory in module.__path__ for path in sorted(Path(directory).rglob("*.py"))]
    else:
        paths = [Path(getattr(module, "__file__", None) or "")]
    digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.is_file()]
    if not digests:
        raise FileNotFoundError(f"module {module.__name__}: expected at least one source file to hash, found none")
    return make_key(digests)


def hash_training_code() -> str:
    """Hash the packages that load samples, and build and train models."""
    return make_key([hash_module(module) for module in (hub_datasets, models, tasks, bench)], get_library_versions())


def hash_attribution_code() -> str:
    """Hash the package of attribution methods."""
    return hash_module(explain)


def hash_scoring_code() -> str:
    """Hash the package of metrics."""
    return hash_module(scoring)
