"""The check for the optional `torch` extra."""

import importlib.util
import sys

from hub_datasets.errors import MissingDependencyError

_TORCH_EXTRA_MODULES = ("torch", "captum", "transformers")


def has_torch() -> bool:
    """Return whether the libraries of the `torch` extra are installed."""
    return all(map(_is_installed, _TORCH_EXTRA_MODULES))


def require_torch(function_name: str) -> None:
    """Raise `MissingDependencyError` unless the libraries of the `torch` extra are installed."""
    for module_name in _TORCH_EXTRA_MODULES:
        if not _is_installed(module_name):
            raise MissingDependencyError(f'{function_name} needs {module_name}: pip install "gtx-eval[torch]"')


def _is_installed(module_name: str) -> bool:
    return sys.modules.get(module_name) is not None or importlib.util.find_spec(module_name) is not None
