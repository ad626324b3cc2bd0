import subprocess
import sys

import pytest

# `main` tunes its process and configures its loggers, so each test runs it in a subprocess.
SCRIPT = """
import logging
from gtx_eval.cli.main import app, main
lazy from gtx_eval.scoring.errors import ScoringError
lazy from hub_datasets.errors import InvalidInputError

@app.command()
def probe():
    {statement}

main()
"""


def run_command(statement):
    command = [sys.executable, "-c", SCRIPT.format(statement=statement), "probe"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("error_type", ["InvalidInputError", "ScoringError", "OSError"])
def test_main_prints_users_error_without_traceback(error_type):
    result = run_command(f"raise {error_type}('no')")
    assert result.returncode == 1
    assert result.stderr == "error: no\n"


def test_main_keeps_traceback_of_other_error():
    assert run_command("raise ValueError('no')").stderr.startswith("Traceback")


def test_main_keeps_traceback_when_gtx_traceback_is_set(monkeypatch):
    monkeypatch.setenv("GTX_TRACEBACK", "1")
    assert run_command("raise OSError('no')").stderr.startswith("Traceback")


def test_main_shows_info_messages_of_own_packages_only():
    result = run_command("logging.getLogger('gtx_eval.report').info('ours'); logging.getLogger('other').info('theirs')")
    assert result.stderr == "ours\n"


def test_main_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "gtx_eval.cli", "--help"]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    module_names = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "typer" in module_names
    assert not module_names & {"numpy", "pandas", "pyarrow", "torch"}
