from types import ModuleType

import pytest

from gtx_eval.bench.execution.code_hash import hash_module


def make_package(directory):
    package = ModuleType("package")
    package.__path__ = [str(directory)]
    return package


def test_hash_module_raises_without_source_file(tmp_path):
    for module in (make_package(tmp_path), ModuleType("module")):
        with pytest.raises(FileNotFoundError, match="found none"):
            hash_module(module)


def test_hash_module_covers_nested_files(tmp_path):
    (tmp_path / "nested").mkdir()
    (tmp_path / "nested/module.py").write_text("A = 1")
    first_hash = hash_module(make_package(tmp_path))
    (tmp_path / "nested/module.py").write_text("A = 2")
    assert hash_module(make_package(tmp_path)) != first_hash
