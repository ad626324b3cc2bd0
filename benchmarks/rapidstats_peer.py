"""Time rapidstats' AUROC in a Python 3.14 environment, because rapidstats has no build for Python 3.15."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np

# Only the call is timed: the interpreter's start-up and reading the arrays are excluded.
TIMING_SCRIPT = """
import sys, timeit
import numpy, rapidstats.metrics
arrays = dict(numpy.load(sys.argv[1]))
print(min(timeit.repeat(lambda: rapidstats.metrics.roc_auc(arrays["masks"], arrays["scores"]), number=1, repeat=4)))
"""


def prepare_rapidstats_timer(scores: np.ndarray, masks: np.ndarray, directory: Path) -> Callable[[], float]:
    """Install rapidstats under `directory`, and return a function that gives its best time in seconds."""
    environment_directory = directory / "rapidstats-environment"
    python = environment_directory / "bin/python"
    arrays_path = directory / "rapidstats-inputs.npz"
    # PYENV_VERSION overrides the repository's .python-version where pyenv provides the interpreter.
    variables = os.environ | {"PYENV_VERSION": "3.14"}
    subprocess.run(["python3.14", "-m", "venv", environment_directory], check=True, env=variables)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "numpy", "rapidstats", "pyarrow"], check=True)
    np.savez(arrays_path, scores=scores.ravel(), masks=masks.ravel())
    return lambda: float(subprocess.check_output([python, "-c", TIMING_SCRIPT, arrays_path]))
