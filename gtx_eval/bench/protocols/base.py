"""What the pipeline requires of a protocol."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, TypedDict

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.execution.code_hash import get_library_versions
from gtx_eval.bench.execution.jobs import Job
from gtx_eval.bench.execution.scheduler import JobScheduler
from gtx_eval.bench.partitions import DatasetReference
from gtx_eval.bench.training.checkpoints import ModelCheckpoint
from gtx_eval.bench.training.spec import TrainingSpec
from gtx_eval.results.records import DatasetInfo, Record, ReusedJobs


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """What both commands are asked to do, apart from their models, methods and settings.

    Attributes:
        dataset: The config.
        run_directory: The directory of results, checkpoints and the cache.
        device: A torch device, or "auto".
        scheduler_address: The address of a Dask scheduler, or None to run jobs in this process.
        show_progress: Whether to show progress bars.
        include_restricted_inputs: Whether examples are stored even if the config may not be redistributed.
    """

    dataset: DatasetReference
    run_directory: Path
    device: str
    scheduler_address: str | None
    show_progress: bool
    include_restricted_inputs: bool


class SharedRecordFields(TypedDict):
    """The fields of a record that do not depend on the protocol."""

    dataset: DatasetInfo
    versions: Mapping[str, str]
    device: str
    notes: Sequence[str]
    failures: Mapping[str, str]
    reused: Sequence[ReusedJobs]


class BenchmarkProtocol[SpecType: TrainingSpec](ABC):
    """A protocol supplies its partitions, its training objective, its evaluation jobs and its aggregation.

    The pipeline calls the three abstract methods once each, in order.

    Attributes:
        notes: What a reader of the results should know.
        failures: The errors that occurred outside jobs, by the model or method that they concern.
    """

    command: ClassVar[str]

    def __init__(self, request: RunRequest, context: RunContext) -> None:
        self.request = request
        self.context = context
        self.dataset = context.open_dataset(request.dataset)
        self.notes: list[str] = []
        self.failures: dict[str, str] = {}

    @property
    @abstractmethod
    def user_objects(self) -> list[object]:
        """The user's own models and methods."""

    @abstractmethod
    def plan_checkpoints(self, device: str) -> list[ModelCheckpoint[SpecType]]:
        """Partition the data, and list the models to train. Raises for any input that would fail after training."""

    @abstractmethod
    def make_evaluation_jobs(
        self, checkpoints: Sequence[ModelCheckpoint[SpecType]], scheduler: JobScheduler, previous: Record | None
    ) -> list[Job]:
        """List the jobs that attribute and evaluate, given the models that were trained."""

    @abstractmethod
    def aggregate(self, scheduler: JobScheduler, device: str, previous: Record | None) -> Record:
        """Combine the results of the jobs, and those of the directory's previous record that still apply."""

    def collect_shared_fields(self, scheduler: JobScheduler, device: str) -> SharedRecordFields:
        """Return the fields that every record has, once all notes and failures are known."""
        return {
            "dataset": self._describe_dataset(),
            "versions": get_library_versions(),
            "device": device,
            "notes": list(dict.fromkeys(self.notes)),
            "failures": self.failures | {job_id.label: error for job_id, error in scheduler.errors.items()},
            "reused": scheduler.list_reused_jobs(),
        }

    def _describe_dataset(self) -> DatasetInfo:
        reference = self.request.dataset
        manifest = self.dataset.manifest
        is_local = Path(reference.root).is_dir()
        return DatasetInfo(
            name=reference.name,
            root=_make_relative(reference.root, Path.cwd()) if is_local else reference.root,
            root_from_run=_make_relative(reference.root, self.request.run_directory) if is_local else None,
            revision=reference.revision,
            digest=reference.digest,
            modality=manifest.config.modality,
            is_synthetic=manifest.config.synthetic,
            is_partial=manifest.partial,
            is_restricted=bool(manifest.config.reader) and not manifest.config.redistributable,
            credit=manifest.config.credit,
            licence=manifest.config.licence,
            feature_names=list(manifest.feature_names),
            has_offensive_content=manifest.config.has_offensive_content,
        )


def _make_relative(path: str, start: Path) -> str:
    try:
        return Path(os.path.relpath(path, start.resolve())).as_posix()
    except ValueError:  # on Windows, another drive
        return Path(path).name
