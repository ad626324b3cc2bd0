"""`make wheel`: build the wheel, and use it from a new environment outside the checkout, first without torch."""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

from tests.loopback_hub import make_hub_environment, serve_hub

CHECKOUT = Path(__file__).parents[1]
PACKAGES = ("conversion", "gtx_alignment", "gtx_eval", "hub_datasets")
SCORING_SCRIPT = """
import importlib.util, sys
import evaluate, gtx_eval, numpy as np
from datasets import load_dataset

assert gtx_eval.__file__.startswith(sys.prefix) and not importlib.util.find_spec("torch")
test = load_dataset("gtx", "demo")["test"]
rows = test.filter(lambda annotated, y: annotated and y, input_columns=["annotated", "y"])
maps = np.array(rows["explanation"][:], "float32")
assert evaluate.load("gtx_alignment").compute(predictions=maps, references=rows["explanation"])["f1"] == 1
np.savez("cartes é.npz", attributions=maps, id=rows["id"][:])
"""
HAI_SCRIPT = """
import evaluate, numpy as np
from datasets import load_dataset

data = load_dataset("gtx", "hai")
assert sum(data.num_rows.values()) == 262_801
test = data["test"].with_format("numpy")
scores = evaluate.load("gtx_alignment").compute(predictions=test["x"][:] - 0.5, references=test["explanation"])
assert scores["n_samples"] == len(test) and 0 < scores["f1_chance"] <= scores["f1"] < 1
"""
SUITE_MAPS_SCRIPT = """
import os, gtx_eval, numpy as np

ids = gtx_eval.list_suites()["gtx-v1"].tasks["hai"].ids
os.mkdir("constante")
np.savez("constante/hai.npz", attributions=np.ones((len(ids), 86)), id=ids)
"""
RUN_COMMAND = "run demo --model lr --method grad --window 8 --train-steps 30 --samples 6 --judged 10"


def run_command(*command, expected_output="", expected_status=0, **options):
    print("+", Path(command[0]).name, *(str(argument).strip().splitlines()[0] for argument in command[1:]), flush=True)
    process = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    output = process.stdout + process.stderr
    if process.returncode != expected_status or expected_output not in output or "Traceback" in output:
        sys.exit(
            f"{output}\nExpected status {expected_status} and {expected_output!r}, got status {process.returncode}."
        )


def build_wheel(directory):
    """Build from a copy, since an earlier build's output in the checkout could hide a file that is not packaged."""
    source = directory / "source"
    for name in PACKAGES:
        shutil.copytree(CHECKOUT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    expected_files = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, source)
    run_command(sys.executable, "-m", "build", "--wheel", "--outdir", directory, source)
    (wheel,) = directory.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        missing_files = expected_files - set(archive.namelist())
    if missing_files:
        sys.exit(f"The wheel lacks {', '.join(sorted(missing_files))}: see package-data in pyproject.toml.")
    return wheel


def check_wheel(directory, hub):
    wheel = build_wheel(directory)
    project = directory / "mon étude"
    project.mkdir()
    venv.create(directory / "venv", symlinks=True)
    python = directory / "venv/bin/python"
    install_command = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    install_command += ["--constraint", CHECKOUT / "constraints.txt"]
    variables = (
        os.environ | make_hub_environment(hub, directory / "hf") | {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}
    )

    def run_gtx(*arguments, **expectations):
        run_command(directory / "venv/bin/gtx", *arguments, cwd=project, env=variables, **expectations)

    run_command(*install_command, wheel)
    run_gtx("convert", "demo")
    run_command(python, "-c", SCORING_SCRIPT, cwd=project, env=variables)
    run_gtx("score", "cartes é.npz", "--config", "demo", "--json", expected_output='"f1": 1.0,')
    run_gtx("push", "org/gtx", "--tag", "v1")
    run_gtx("pull", "org/gtx", "--tag", "v1", "--out", "reçu", expected_output="demo: new")
    if raw_directory := os.environ.get("GTX_RAW_DIR"):
        source = Path(raw_directory, "hai").resolve()
        run_gtx("convert", "hai", "--source", source, expected_output="3,766 positive")
        run_command(python, "-c", HAI_SCRIPT, cwd=project, env=variables)
        run_gtx("suite", "prepare", "gtx-v1", "--task", "hai", "--source", f"hai={source}", expected_output="Ready")
        run_command(python, "-c", SUITE_MAPS_SCRIPT, cwd=project, env=variables)
        run_gtx("suite", "run", "gtx-v1", "--maps", "constante", expected_output="constante.json")
        run_gtx("suite", "verify", "results/gtx-v1/constante.json", "--maps", "constante", expected_output="agrees")
        run_gtx("leaderboard", "results", expected_output="(alignment only)")
    else:
        print("Skipped real HAI: set GTX_RAW_DIR to the directory that CONTRIBUTING.md describes.")
    run_gtx("leaderboard", expected_output="(maintainers' own)")
    stored_runs = [CHECKOUT / "tests/fixtures" / name for name in ("run_format_1", "shift_format_1")]
    run_gtx("report", *stored_runs, expected_output="report.html")
    run_gtx(*RUN_COMMAND.split(), expected_status=1, expected_output='pip install "gtx-eval[torch]"')

    run_command(*install_command, f"{wheel}[torch]")
    run_gtx(*RUN_COMMAND.split(), expected_output="report.html")
    run_gtx(*RUN_COMMAND.split(), "--scheduler", hub.url, expected_status=1, expected_output='"gtx-eval[dask]"')


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="gtx données ") as temporary_directory, serve_hub() as mock_hub:
        check_wheel(Path(temporary_directory), mock_hub)
    print("The wheel works.")
