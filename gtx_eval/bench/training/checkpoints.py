"""A model before and after its training job."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gtx_eval.bench.execution.cache import digest_arrays, read_weights
from gtx_eval.bench.execution.jobs import Job, JobId, Stage
from gtx_eval.bench.execution.provisional import finalize_result, make_provisional
from gtx_eval.bench.execution.scheduler import JobScheduler
from gtx_eval.bench.training.spec import VALIDATION_LOSS_KEY, ModelRunner, TrainingSpec, get_state, train_model


@dataclass(frozen=True, kw_only=True)
class ModelCheckpoint[SpecType: TrainingSpec]:
    """A model's specification, with the location of its weights.

    Attributes:
        name: The name in progress bars and failures. Models with the same name fail together.
        spec: The model and its data.
        key: The hash of everything that training depends on.
        initial_digest: The digest of the weights before training.
        path: The checkpoint file, or None for a model that is used as it is built.
        preprocessing: How its inputs are prepared, in JSON values.
    """

    name: str
    spec: SpecType
    key: str
    initial_digest: str
    path: Path | None
    preprocessing: dict[str, object] = field(default_factory=dict)

    @property
    def training_job_id(self) -> JobId:
        """The identifier of the job that trains it."""
        return JobId(Stage.TRAINING, self.name)

    @functools.cached_property
    def digest(self) -> str:
        """The digest of the weights that are explained."""
        return digest_arrays(get_state(read_weights(self.path))) if self.path else self.initial_digest

    @functools.cached_property
    def validation_loss(self) -> float:
        """The validation loss of a trained model."""
        return float(read_weights(self.path)[VALIDATION_LOSS_KEY].item())


def plan_checkpoint[SpecType: TrainingSpec](
    name: str, spec: SpecType, runner: ModelRunner, initial_digest: str, run_directory: Path
) -> ModelCheckpoint[SpecType]:
    """Determine where the weights of `spec`, which `runner` executes, are or will be."""
    key = runner.compute_checkpoint_key(initial_digest)
    path = run_directory / "checkpoints" / f"{key}.safetensors" if runner.needs_training else None
    return ModelCheckpoint(name=name, spec=spec, key=key, initial_digest=initial_digest, path=path)


def train_checkpoints[SpecType: TrainingSpec](
    checkpoints: Sequence[ModelCheckpoint[SpecType]], scheduler: JobScheduler
) -> list[ModelCheckpoint[SpecType]]:
    """Train the models that are not in the cache, and return all that did not fail."""
    jobs_by_checkpoint: dict[tuple[str, str], Job] = {}
    for name in dict.fromkeys(checkpoint.name for checkpoint in checkpoints):
        group = [checkpoint for checkpoint in checkpoints if checkpoint.name == name and checkpoint.path]
        jobs = [_make_training_job(checkpoint) for checkpoint in group]
        if any(checkpoint.spec.has_user_model for checkpoint in group):
            jobs = make_provisional(jobs)
        jobs_by_checkpoint |= {(name, checkpoint.key): job for checkpoint, job in zip(group, jobs, strict=True)}
    scheduler.run_jobs(list(jobs_by_checkpoint.values()))

    trained_checkpoints = []
    for checkpoint in checkpoints:
        if checkpoint.training_job_id in scheduler.errors:
            continue
        job = jobs_by_checkpoint.get((checkpoint.name, checkpoint.key))
        trained_checkpoints.append(replace(checkpoint, path=finalize_result(job)) if job else checkpoint)
    return trained_checkpoints


def _make_training_job[SpecType: TrainingSpec](checkpoint: ModelCheckpoint[SpecType]) -> Job:
    assert checkpoint.path is not None
    return Job(checkpoint.training_job_id, checkpoint.path, functools.partial(train_model, checkpoint.spec))
