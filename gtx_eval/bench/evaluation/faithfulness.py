"""The faithfulness metrics of a `gtx run`: which samples they use, and the jobs that compute them."""

import functools
import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from gtx_eval.bench.evaluation.alignment import SampleScorer
from gtx_eval.bench.evaluation.attribution import digest_maps, read_method_maps
from gtx_eval.bench.evaluation.explained_samples import ExplainedSamples
from gtx_eval.bench.evaluation.faithfulness_jobs import check_randomization, describe_predictions, evaluate_deletion
from gtx_eval.bench.evaluation.sample_batches import SampleBatch, split_samples
from gtx_eval.bench.execution.cache import (
    Arrays,
    make_cache_path,
    read_arrays,
    read_result,
    write_arrays,
)
from gtx_eval.bench.execution.code_hash import hash_attribution_code
from gtx_eval.bench.execution.jobs import Job, JobId, Stage
from gtx_eval.bench.execution.provisional import make_provisional
from gtx_eval.bench.execution.scheduler import JobScheduler
from gtx_eval.bench.sampling import sample_round_robin
from gtx_eval.bench.training.checkpoints import ModelCheckpoint
from gtx_eval.bench.training.standard import StandardTrainingSpec
from gtx_eval.results.settings import RunSettings
from gtx_eval.tasks import FloatArray, Indices

_MIN_QUICK_SAMPLE_COUNT = 4
_CHECKED_SAMPLE_COUNT = 2


def select_faithfulness_samples(samples: ExplainedSamples, settings: RunSettings) -> Indices:
    """Return increasing positions in `samples.table`, spread over groups. If there are masks, each sample has one."""
    table = samples.table[samples.table["has_mask"]] if samples.has_masks else samples.table
    count = settings.faithfulness_sample_count
    if count is None:
        count = max(_MIN_QUICK_SAMPLE_COUNT, math.ceil(len(table) / 2)) if settings.preset == "quick" else len(table)
    return np.sort(sample_round_robin(table, count, np.random.default_rng(settings.seed)))


@dataclass(kw_only=True)
class FaithfulnessEvaluator:
    """Runs the jobs of one model that follow its attribution jobs. A job's failure is in `scheduler.errors`.

    Attributes:
        name: The model's name in the tables.
        checkpoints: One for each domain and fold.
        samples: The explained samples.
        positions: The positions in `samples.table` of the samples for the faithfulness metrics.
        randomization_jobs: For each method, the jobs that repeat it with random weights. They cover `positions`.
        random_model_keys: For each checkpoint, the key of the model that gets random weights for built-in methods.
        job_size: The number of samples in one deletion job.
        run_directory: The directory of the cache.
        scheduler: Runs the jobs.
        notes: Why a metric is missing.
    """

    name: str
    checkpoints: Sequence[ModelCheckpoint[StandardTrainingSpec]]
    samples: ExplainedSamples
    positions: Indices
    randomization_jobs: Mapping[str, Sequence[tuple[SampleBatch, Job]]]
    random_model_keys: Sequence[str]
    job_size: int
    run_directory: Path
    scheduler: JobScheduler
    notes: list[str] = field(default_factory=list)
    _randomized_names: set[str] = field(default_factory=set)

    def run_randomization(self) -> None:
        """Repeat with random weights each method whose attribution jobs succeeded."""
        errors = self.scheduler.errors
        names = [name for name in self.randomization_jobs if JobId(Stage.ATTRIBUTION, self.name, name) not in errors]
        if not names or not len(self.positions) or not self._check_randomization():
            return
        entries = [entry for name in names for entry in self.randomization_jobs[name]]
        # In this order, a process restores each checkpoint once for all built-in methods.
        entries.sort(key=lambda entry: (entry[0].split_index, entry[1].is_provisional))
        self.scheduler.run_jobs([job for _, job in entries])
        self._randomized_names = {name for name in names if JobId(Stage.RANDOMIZATION, self.name, name) not in errors}

    def compute_model_gains(
        self, name: str, maps: Sequence[FloatArray], precisions: FloatArray, scorer: SampleScorer, paths: Sequence[Path]
    ) -> FloatArray | None:
        """Return a method's `model_gain` at `positions`, or None if it could not be repeated with random weights.

        The values are stored, so that a later run that takes over the method's maps has them too.

        Args:
            name: The method's name.
            maps: Its maps of all samples, with the run's sign.
            precisions: Their average precisions.
            scorer: Scores the maps of the random weights.
            paths: The cache files of `maps`.
        """
        settings = scorer.settings
        scoring_key = (settings.sign, settings.level, self.checkpoints[0].spec.seed, self.positions.tolist())
        gain_path = make_cache_path(self.run_directory, "model_gain", name, [path.name for path in paths], scoring_key)
        stored = read_arrays(gain_path)
        if name not in self.randomization_jobs:
            return None if stored is None else stored["model_gain"].astype(np.float64)
        if name not in self._randomized_names:
            return None
        batches, jobs = zip(*self.randomization_jobs[name], strict=True)
        job_positions = np.concatenate([batch.positions for batch in batches])
        job_maps = read_method_maps(job.path for job in jobs).apply_sign(settings.sign)
        random_maps = [job_maps[index] for index in np.searchsorted(job_positions, self.positions)]
        gains = precisions[self.positions] - scorer.compute_precisions(random_maps, self.positions)
        # `precisions` are those of rescaled maps, whose rounding can change ties.
        gains[list(map(np.array_equal, (maps[position] for position in self.positions), random_maps, strict=True))] = 0
        if stored is None or not np.array_equal(stored["model_gain"], gains):
            write_arrays(gain_path, {"model_gain": gains})
        return gains

    def evaluate_deletion(self, name: str, maps: Sequence[FloatArray]) -> pd.DataFrame:
        """Return the metrics that remove features in the order of `maps`, with a row for each of `positions`."""
        job_id = JobId(Stage.DELETION, self.name, name)
        jobs = []
        for batch in split_samples(self.samples, self.positions, self.job_size):
            batch_maps = [maps[position] for position in batch.positions]
            digest = digest_maps(batch_maps)
            function = functools.partial(evaluate_deletion, maps=batch_maps)
            jobs.append(self._make_job(job_id, function, batch, self._trained_model_keys, digest))
        results = self._run_jobs(job_id, jobs)
        if not results:
            return pd.DataFrame(index=self.positions)
        table = pd.concat(map(pd.DataFrame, results)).set_axis(self.positions)
        is_finite = np.isfinite(table).all()
        for metric in table.columns[~is_finite]:
            self.notes.append(f"{name} has no {metric}: the model's output is not finite once features are removed.")
        return table.loc[:, is_finite]

    def describe_predictions(self, positions: Indices) -> dict[int, str]:
        """Return the text that describes the model's prediction, for each of `positions` that has one."""
        job_id = JobId(Stage.PREDICTION, self.name)
        batches = split_samples(self.samples, np.unique(positions), len(positions))
        jobs = [self._make_job(job_id, describe_predictions, batch, self._trained_model_keys) for batch in batches]
        texts = {}
        for batch, arrays in zip(batches, self._run_jobs(job_id, jobs), strict=False):
            for position, index in zip(batch.positions.tolist(), batch.indices.tolist(), strict=True):
                if str(index) in arrays:
                    texts[position] = arrays[str(index)].tobytes().decode()
        return texts

    @functools.cached_property
    def _trained_model_keys(self) -> list[str]:
        return [uuid.uuid4().hex for _ in self.checkpoints]

    def _check_randomization(self) -> bool:
        """Return whether random weights are a valid control for every checkpoint, and otherwise add a note."""
        job_id = JobId(Stage.RANDOMIZATION, self.name)
        first_batches: dict[int, SampleBatch] = {}
        for batch in split_samples(self.samples, self.positions, _CHECKED_SAMPLE_COUNT):
            first_batches.setdefault(batch.split_index, batch)
        jobs = [
            self._make_job(job_id, check_randomization, batch, self.random_model_keys)
            for batch in first_batches.values()
        ]
        results = self._run_jobs(job_id, jobs)
        reasons = [arrays["reason"].tobytes().decode() for arrays in results if arrays]
        self.notes += [f"model_gain is not reported, because {reason}." for reason in reasons[:1]]
        return bool(results) and not reasons

    def _make_job(
        self,
        job_id: JobId,
        function: Callable[..., Arrays],
        batch: SampleBatch,
        model_keys: Sequence[str],
        input_digest: str | None = None,
    ) -> Job:
        checkpoint = self.checkpoints[batch.split_index]
        key = (checkpoint.key, checkpoint.digest, job_id.stage, batch.ids, input_digest, hash_attribution_code())
        job_function = functools.partial(
            function, spec=checkpoint.spec, indices=batch.indices, model_key=model_keys[batch.split_index]
        )
        return Job(job_id, make_cache_path(self.run_directory, key), job_function, checkpoint.path)

    def _run_jobs(self, job_id: JobId, jobs: list[Job]) -> list[Arrays]:
        """Return the result of each job, or none if one failed."""
        if self.checkpoints[0].spec.has_user_model:
            jobs = make_provisional(jobs)
        self.scheduler.run_jobs(jobs)
        return [] if job_id in self.scheduler.errors else [read_result(job.path) for job in jobs]
