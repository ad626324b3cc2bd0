"""Runs that are small enough for a test."""

import gtx_eval

SMALL_RUN_OPTIONS = {
    "window": 8,
    "train_steps": 30,
    "samples": 6,
    "judged": 10,
    "steps": 4,
    "max_steps": 4,
    "progress": False,
}
SMALL_RUN_ARGUMENTS = [
    part for name, size in SMALL_RUN_OPTIONS.items() if size for part in (f"--{name.replace('_', '-')}", size)
]


def run_small_benchmark(dataset_directory, output_directory, name="demo", **options):
    options = {"models": "lstm", "methods": ["grad"], **SMALL_RUN_OPTIONS, **options}
    return gtx_eval.run(name, data=dataset_directory, out=output_directory, **options)


def get_metric_value(run, method, metric, column="value"):
    (metric_value,) = run.results.query("method == @method and metric == @metric")[column]
    return metric_value


def get_cache_mtimes(run_directory):
    """Return the modification time of each cached result and checkpoint."""
    return {path.name: path.stat().st_mtime_ns for path in run_directory.glob("*/*.safetensors")}
