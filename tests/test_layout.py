"""Imports go one way, as docs/architecture.md says."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import gtx_eval
import hub_datasets
from gtx_eval.bench.execution.user_code import find_imported_names

ROOT = Path(__file__).parents[1]
PACKAGES = ("conversion", "gtx_alignment", "gtx_eval", "hub_datasets")
# "errors" stands for hub_datasets.errors and hub_datasets.suggestions.
ALLOWED_IMPORTS = {
    "hub_datasets": {"errors"},
    "errors": set(),
    "conversion": {"hub_datasets", "errors"},
    "gtx_alignment": {"evaluate_metric"},
    "evaluate_metric": {"scoring"},
    "metric_loading": {"scoring"},
    "scoring": set(),
    "attribution_files": {"scoring", "hub_datasets", "errors"},
    "runtime": set(),
    "dependencies": {"errors"},
    "plots": {"scoring", "errors"},
    "models": {"errors"},
    "explain": {"dependencies", "hub_datasets", "errors"},
    "tasks": {"models", "explain", "hub_datasets", "errors"},
    "results": {"scoring", "hub_datasets", "errors"},
    "suites": {"results", "scoring", "attribution_files", "conversion", "hub_datasets", "errors"},
    "report": {"results", "plots", "suites", "hub_datasets", "errors"},
    "bench": {
        *("explain", "tasks", "models", "scoring", "attribution_files", "results", "report", "suites"),
        *("runtime", "dependencies", "hub_datasets", "errors"),
    },
}


def get_layer(module_name):
    package, *submodules = module_name.split(".")
    if package == "hub_datasets" and submodules[:1] in (["errors"], ["suggestions"]):
        return "errors"
    return submodules[0] if package == "gtx_eval" and submodules else package


@pytest.mark.parametrize("package", PACKAGES)
def test_layer_imports_only_allowed_layers(package):
    for path in (ROOT / package).rglob("*.py"):
        module_name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        layer = get_layer(module_name)
        if layer in ("cli", "__init__"):
            continue
        imported_names = find_imported_names(path, module_name.rpartition(".")[0])
        imported_layers = {get_layer(name) for name in imported_names if name.partition(".")[0] in PACKAGES}
        forbidden_layers = imported_layers - ALLOWED_IMPORTS[layer] - {layer, "gtx_eval"}
        assert not forbidden_layers, f"{path} imports {forbidden_layers}"


@pytest.mark.parametrize("package", PACKAGES)
def test_init_module_only_reexports(package):
    for path in (ROOT / package).rglob("__init__.py"):
        for statement in ast.parse(path.read_bytes()).body:
            is_export_list = isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "__all__"
            assert is_export_list or isinstance(statement, ast.Import | ast.ImportFrom | ast.Expr), path


def test_command_line_starts_without_slow_libraries():
    code = "import sys, gtx_eval, gtx_eval.cli.main; print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"torch", "evaluate", "datasets", "pandas", "matplotlib"} & set(process.stdout.split())


@pytest.mark.parametrize("module", [gtx_eval, hub_datasets])
def test_public_signatures_can_be_inspected(module):
    members = [getattr(module, name) for name in module.__all__]
    functions = [member for member in members if inspect.isfunction(member)]
    assert functions
    for function in functions:
        assert inspect.signature(function).return_annotation is not inspect.Signature.empty
