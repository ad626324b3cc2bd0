"""Push and pull of a simulated full-size HAI, through a mock Hub on loopback: the client's work, without a network."""

import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.converting import Measurement, aggregate_measurements, compile_packages
from benchmarks.measure import BenchmarkResult, measure_interleaved, measure_process
from benchmarks.replicas import write_replica
from conversion import convert
from tests.loopback_hub import make_hub_environment, serve_hub

_PEER_PUSH_CODE = "datasets.load_dataset('gtx', 'hai').push_to_hub('org/peer', 'hai')"
_QUIET_ENVIRONMENT = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
_PEER_PULL_CODE = (
    "import huggingface_hub; huggingface_hub.snapshot_download('org/gtx', repo_type='dataset', local_dir='copied')"
)


def run_suite(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    compile_packages()
    (manifest,) = convert("hai", write_replica("hai", temporary_directory / "raw"), temporary_directory / "gtx")
    size = f"{sum(shard.size for shard in manifest.shards) / 1e6:,.0f} MB, simulated"
    with serve_hub() as hub:
        environment = os.environ | make_hub_environment(hub, temporary_directory / "hf") | _QUIET_ENVIRONMENT
        measure_command = partial(measure_process, cwd=temporary_directory, env=environment)

        def measure_against_peer(workload: str, arguments: str, peer: str, code: str, note: str) -> BenchmarkResult:
            seconds, peak_mb = measure_command([sys.executable, "-m", "gtx_eval.cli", *arguments.split()])
            hub.requests.clear()
            peer_seconds, _ = measure_command([sys.executable, "-c", f"import {code.split('.')[0]}; {code}"])
            return BenchmarkResult(workload, seconds, peer, peer_seconds, peak_mb=peak_mb, note=f"{size}; {note}")

        note = "only gtx verifies the rows"
        yield measure_against_peer("gtx push, hai", "push org/gtx --tag v1", "push_to_hub", _PEER_PUSH_CODE, note)
        yield measure_against_peer(
            "gtx push, hai unchanged", "push org/gtx --tag v2", "push_to_hub", _PEER_PUSH_CODE, note
        )
        pull_arguments = ["-m", "gtx_eval.cli", "pull", "org/gtx", "--out", "pulled"]

        def measure_download(arguments: list[str], directory_name: str) -> Measurement:
            hub.requests.clear()
            shutil.rmtree(temporary_directory / directory_name, ignore_errors=True)
            os.sync()  # otherwise this run would wait for the writes of earlier runs
            return measure_command([sys.executable, *arguments])

        (seconds, peak_mb), (peer_seconds, _) = measure_interleaved(
            3,
            partial(measure_download, pull_arguments, "pulled"),
            partial(measure_download, ["-c", _PEER_PULL_CODE], "copied"),
            best=aggregate_measurements,
        )
        note = f"{size}; only gtx checks the hashes and flushes the files to disk"
        yield BenchmarkResult(
            "gtx pull, hai", seconds, "snapshot_download", peer_seconds, target=0.8, peak_mb=peak_mb, note=note
        )
