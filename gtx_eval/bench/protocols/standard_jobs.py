"""The jobs that evaluate one trained model of a `gtx run`."""

import functools
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gtx_eval.bench.evaluation.attribution import attribute_samples, make_batch_seed, probe_outputs
from gtx_eval.bench.evaluation.faithfulness import FaithfulnessEvaluator, select_faithfulness_samples
from gtx_eval.bench.evaluation.performance import evaluate_model
from gtx_eval.bench.evaluation.sample_batches import SampleBatch, scale_job_size, split_samples
from gtx_eval.bench.execution.cache import make_cache_path
from gtx_eval.bench.execution.code_hash import hash_attribution_code, hash_scoring_code
from gtx_eval.bench.execution.jobs import Job, JobId, Stage
from gtx_eval.bench.execution.provisional import make_provisional
from gtx_eval.bench.execution.scheduler import JobScheduler
from gtx_eval.bench.execution.user_code import hash_user_source
from gtx_eval.bench.protocols.standard_results import ModelEvaluation
from gtx_eval.bench.selection import identify_method, is_control
from gtx_eval.explain import MethodChoice
from gtx_eval.results.settings import RunSettings

_PROBE_SAMPLE_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class JobPlanner:
    """Creates the jobs of a `ModelEvaluation`, and stores them in it.

    Attributes:
        run_directory: The directory of the cache.
        settings: The settings of the evaluations' checkpoints.
        samples_per_job: The modality's samples in one attribution job on a CPU.
        scheduler: Runs the jobs of the faithfulness metrics, once the maps exist.
    """

    run_directory: Path
    settings: RunSettings
    samples_per_job: int
    scheduler: JobScheduler

    def plan_jobs(self, evaluation: ModelEvaluation, methods: Mapping[str, MethodChoice]) -> list[Job]:
        """Plan every job of a model and its methods, and return those that do not wait for a method's maps."""
        evaluation.probe_jobs = self._make_probe_jobs(evaluation)
        evaluation.quality_jobs = self._make_quality_jobs(evaluation)
        evaluation.faithfulness = self._plan_faithfulness(evaluation, methods)
        return [*evaluation.probe_jobs, *evaluation.quality_jobs, *self.plan_attribution_jobs(evaluation, methods)]

    def plan_attribution_jobs(self, evaluation: ModelEvaluation, methods: Mapping[str, MethodChoice]) -> list[Job]:
        """Plan only the jobs that compute the maps."""
        for name, method in methods.items():
            job_id = JobId(Stage.ATTRIBUTION, evaluation.name, name)
            batches = self._list_batches(evaluation, method)
            evaluation.attribution_jobs[name] = self._make_attribution_jobs(evaluation, job_id, method, batches)
        return [job for name in methods for job in evaluation.attribution_jobs[name]]

    def _make_quality_jobs(self, evaluation: ModelEvaluation) -> list[Job]:
        job_id = JobId(Stage.QUALITY, evaluation.name)
        settings_key = (self.settings.split, self.settings.evaluation_sample_count, self.settings.seed)
        jobs = []
        for checkpoint in evaluation.checkpoints:
            key = (checkpoint.key, checkpoint.digest, settings_key, hash_scoring_code())
            function = functools.partial(evaluate_model, spec=checkpoint.spec)
            jobs.append(Job(job_id, make_cache_path(self.run_directory, key), function, checkpoint.path))
        return make_provisional(jobs) if evaluation.has_user_model else jobs

    def _make_probe_jobs(self, evaluation: ModelEvaluation) -> list[Job]:
        """Create the jobs that compute a user's model's outputs on the first drawn samples of each partition."""
        if not evaluation.has_user_model:
            return []
        jobs = []
        for split_index, indices in evaluation.samples.group_by_split():
            checkpoint = evaluation.checkpoints[split_index]
            probe_indices = indices[:_PROBE_SAMPLE_COUNT]
            key = (checkpoint.key, checkpoint.digest, self.settings.split, probe_indices.tolist())
            function = functools.partial(probe_outputs, spec=checkpoint.spec, indices=probe_indices)
            path = make_cache_path(self.run_directory, key)
            jobs.append(Job(JobId(Stage.PROBE, evaluation.name), path, function, checkpoint.path))
        return make_provisional(jobs)

    def _plan_faithfulness(
        self, evaluation: ModelEvaluation, methods: Mapping[str, MethodChoice]
    ) -> FaithfulnessEvaluator:
        samples = evaluation.samples
        positions = select_faithfulness_samples(samples, self.settings)
        subset_ids = set(samples.table["id"].iloc[positions])
        # Built-in methods leave their model as it was, so they share the work of restoring and randomizing it.
        model_keys = [uuid.uuid4().hex for _ in evaluation.checkpoints]
        randomization_jobs = {}
        for name, method in methods.items():
            if not samples.has_masks or is_control(method):
                continue
            job_id = JobId(Stage.RANDOMIZATION, evaluation.name, name)
            if callable(method):
                # A user's method draws from the global generators, so equal draws need the batches of its first run.
                batches = [batch for batch in self._list_batches(evaluation, method) if subset_ids & {*batch.ids}]
                jobs = self._make_attribution_jobs(evaluation, job_id, method, batches)
            else:
                batches = split_samples(samples, positions, self._get_job_size(evaluation))
                jobs = self._make_attribution_jobs(evaluation, job_id, method, batches, model_keys)
            randomization_jobs[name] = list(zip(batches, jobs, strict=True))
        return FaithfulnessEvaluator(
            name=evaluation.name,
            checkpoints=evaluation.checkpoints,
            samples=samples,
            positions=positions,
            randomization_jobs=randomization_jobs,
            random_model_keys=model_keys,
            job_size=self._get_job_size(evaluation),
            run_directory=self.run_directory,
            scheduler=self.scheduler,
        )

    def _get_job_size(self, evaluation: ModelEvaluation) -> int:
        """Return the number of samples in a job that runs no user's method."""
        return scale_job_size(self.samples_per_job, evaluation.checkpoints[0].spec.device)

    def _list_batches(self, evaluation: ModelEvaluation, method: MethodChoice) -> list[SampleBatch]:
        job_size = self.samples_per_job if callable(method) else self._get_job_size(evaluation)
        return split_samples(evaluation.samples, np.arange(len(evaluation.samples.table)), job_size)

    def _make_attribution_jobs(
        self,
        evaluation: ModelEvaluation,
        job_id: JobId,
        method: MethodChoice,
        batches: Sequence[SampleBatch],
        model_keys: Sequence[str] | None = None,
    ) -> list[Job]:
        is_user_method = callable(method)
        source_hash = hash_user_source(method) if callable(method) else None
        method_key = (identify_method(method, self.settings), source_hash, hash_attribution_code())
        # Unique, so that a process never reuses a model that another method or run may have modified.
        model_keys = model_keys or [uuid.uuid4().hex for _ in evaluation.checkpoints]
        jobs = []
        for batch in batches:
            checkpoint = evaluation.checkpoints[batch.split_index]
            function = functools.partial(
                attribute_samples,
                spec=checkpoint.spec,
                method=method,
                indices=batch.indices,
                seed=make_batch_seed(checkpoint.spec.seed, batch.ids),
                model_key=model_keys[batch.split_index],
                randomize=job_id.stage is Stage.RANDOMIZATION,
            )
            key = (checkpoint.key, checkpoint.digest, job_id.stage, method_key, batch.ids)
            jobs.append(Job(job_id, make_cache_path(self.run_directory, key), function, checkpoint.path))
        return make_provisional(jobs) if is_user_method or evaluation.has_user_model else jobs
