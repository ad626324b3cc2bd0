"""Evaluating methods on one task: verify the model, attribute, repeat with random weights, delete, and score."""

import functools
import itertools
import math
import tempfile
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.evaluation.attribution import (
    MethodMaps,
    attribute_samples,
    digest_maps,
    make_batch_seed,
    read_method_maps,
)
from gtx_eval.bench.evaluation.faithfulness_jobs import evaluate_deletion
from gtx_eval.bench.evaluation.sample_batches import scale_job_size
from gtx_eval.bench.execution.cache import Arrays, make_cache_path, read_result
from gtx_eval.bench.execution.code_hash import hash_attribution_code, hash_training_code
from gtx_eval.bench.execution.jobs import Job, JobFunction, JobId, Stage
from gtx_eval.bench.execution.provisional import make_provisional
from gtx_eval.bench.execution.scheduler import JobScheduler
from gtx_eval.bench.suite.jobs import apply_baseline, compute_explained_outputs
from gtx_eval.bench.suite.methods import Baseline, SuiteMethod, describe_method, is_model_free
from gtx_eval.bench.suite.spec import (
    SAMPLE_SPLIT,
    SEED,
    get_checkpoint_path,
    make_fitting_jobs,
    make_task_specs,
)
from gtx_eval.bench.training.spec import ModelRunner
from gtx_eval.suites.alignment import PRECISION_METRIC, score_maps
from gtx_eval.suites.task_data import TaskData
from gtx_eval.tasks import FloatArray, Indices, PreparedSplit
from gtx_eval.tasks.text_samples import ContextSamples
from hub_datasets.errors import InvalidInputError

_OUTPUT_RELATIVE_TOLERANCE = 2e-3
_OUTPUT_SCALE_TOLERANCE = 2e-3  # as a fraction of `Task.output_scale`


@dataclass(frozen=True)
class _Batch:
    """The samples of one job: their fold, and their positions among the task's samples."""

    fold: int
    positions: tuple[int, ...]


type _BatchJobs = Sequence[tuple[_Batch, Job]]


class TaskEvaluator:
    """Runs the jobs of one task. A job's failure is in `scheduler.errors`.

    Args:
        data: The task's data.
        context: This process's open datasets.
        scheduler: Runs the jobs.
        device: The torch device of the jobs.
        cache_directory: The parent of the cache of the jobs' results.
    """

    def __init__(
        self, data: TaskData, context: RunContext, scheduler: JobScheduler, device: str, cache_directory: Path
    ) -> None:
        self.task = data.task
        self.specs = make_task_specs(data.task, data.root, device)
        self._data = data
        self._context = context
        self._scheduler = scheduler
        self._device = device
        self._cache_directory = cache_directory
        # Built-in methods leave a model as it was, so they share one copy of each fold's.
        self._shared_model_keys = [uuid.uuid4().hex for _ in self.specs]

    def fit_model(self) -> None:
        """Fit the model unless its weights are stored or cached, or raise `InvalidInputError` with the cause."""
        self._run_required_jobs(make_fitting_jobs(self.specs[0]))

    def compute_outputs(self, positions: Collection[int]) -> pd.DataFrame:
        """Return the explained `outputs` and the `baseline_outputs` of these samples, without the cache."""
        batches = self._split_into_batches(positions, self.task.batch_size)
        with tempfile.TemporaryDirectory(prefix="gtx-suite-") as directory:
            jobs = [
                Job(
                    JobId(Stage.PREDICTION, self.task.name),
                    Path(directory, str(index)),
                    self._bind_batch(compute_explained_outputs, batch, model_key=self._shared_model_keys[batch.fold]),
                    get_checkpoint_path(self.task),
                )
                for index, batch in enumerate(batches)
            ]
            self._run_required_jobs(jobs)
            return _read_tables(list(zip(batches, jobs, strict=True)))

    def prepare_model(self) -> None:
        """Check the data and fit the model. Raise `InvalidInputError` unless it gives the suite's stored outputs."""
        self._data.check_content()
        self.fit_model()
        task = self.task
        positions = [position for position, sample in enumerate(task.samples) if sample.id in task.expected_outputs]
        tolerance = _OUTPUT_SCALE_TOLERANCE * task.output_scale
        for position, actual in self.compute_outputs(positions)["outputs"].items():
            sample_id = task.samples[position].id
            expected = task.expected_outputs[sample_id]
            if not math.isclose(actual, expected, rel_tol=_OUTPUT_RELATIVE_TOLERANCE, abs_tol=tolerance):
                raise InvalidInputError(
                    f"the model is not the suite's: its output for sample {sample_id} must be {expected:.4f}, got "
                    f"{actual:.4f}. Try `--device cpu`, or the library versions of the reference results"
                )

    def evaluate_methods(
        self, methods: Mapping[str, SuiteMethod], positions: Collection[int] | None = None
    ) -> dict[str, pd.DataFrame]:
        """Return the per-sample metrics of each method that did not fail, indexed by the samples' positions.

        Args:
            methods: The methods by name.
            positions: The samples to evaluate; by default, all. A user's method may draw from the global random
                generators, so it is evaluated on the whole batches that contain them.
        """
        if positions is None:
            positions = range(len(self.task.samples))
        batches = {name: self._list_method_batches(method, positions) for name, method in methods.items()}
        attribution_jobs = {
            name: self._make_attribution_jobs(Stage.ATTRIBUTION, name, method, batches[name])
            for name, method in methods.items()
        }
        randomization_jobs = {
            name: self._make_attribution_jobs(Stage.RANDOMIZATION, name, method, self._select_leading(batches[name]))
            for name, method in methods.items()
            if not is_model_free(method)
        }
        self._run_jobs([*attribution_jobs.values(), *randomization_jobs.values()])
        deletion_jobs = {
            name: self._make_deletion_jobs(name, attribution_jobs[name])
            for name in methods
            if not self._has_failed(name)
        }
        self._run_jobs(deletion_jobs.values())
        return {
            name: self._tabulate_metrics(attribution_jobs[name], randomization_jobs.get(name), deletion_jobs[name])
            for name in methods
            if not self._has_failed(name)
        }

    @functools.cached_property
    def split(self) -> PreparedSplit:
        """The samples, as the model reads them."""
        return ModelRunner(self._context, self.specs[0]).get_split(SAMPLE_SPLIT)

    @functools.cached_property
    def sample_indices(self) -> Indices:
        """The index in `split` of each of the task's samples."""
        indices: Indices = pd.Index(self.split.table["id"]).get_indexer(self.task.ids)
        return indices

    def get_text_arguments(self, positions: Sequence[int]) -> dict[str, object]:
        """Return the scorer's `offsets` of these samples, if they are texts."""
        samples = self.split.samples
        if not isinstance(samples, ContextSamples):
            return {}
        return {"offsets": [samples.get_offsets(int(self.sample_indices[position])) for position in positions]}

    def _has_failed(self, method_name: str) -> bool:
        return any((job_id.model, job_id.method) == (self.task.name, method_name) for job_id in self._scheduler.errors)

    def _split_into_batches(self, positions: Collection[int], batch_size: int) -> list[_Batch]:
        """Batch samples by fold. The faithfulness samples get batches of their own, which the mini suite shares."""

        def get_part(position: int) -> tuple[int, bool]:
            return self.task.samples[position].fold, position >= self.task.faithfulness_count

        ordered = sorted(positions, key=lambda position: (get_part(position), self.sample_indices[position]))
        return [
            _Batch(fold, batch)
            for (fold, _), part in itertools.groupby(ordered, get_part)
            for batch in itertools.batched(part, batch_size, strict=False)
        ]

    def _list_method_batches(self, method: SuiteMethod, positions: Collection[int]) -> list[_Batch]:
        batch_size = self.task.batch_size
        if callable(method):
            all_batches = self._split_into_batches(range(len(self.task.samples)), batch_size)
            return [batch for batch in all_batches if not set(positions).isdisjoint(batch.positions)]
        if isinstance(method, Baseline):
            # A baseline prepares the training rows on each call, and uses no fold's model.
            return [_Batch(0, tuple(sorted(positions)))]
        return self._split_into_batches(positions, scale_job_size(batch_size, self._device))

    def _select_leading(self, batches: Sequence[_Batch]) -> list[_Batch]:
        return [batch for batch in batches if batch.positions[0] < self.task.faithfulness_count]

    def _bind_batch(self, function: Callable[..., Arrays], batch: _Batch, **keywords: object) -> JobFunction:
        indices = self.sample_indices[list(batch.positions)]
        return functools.partial(function, spec=self.specs[batch.fold], indices=indices, **keywords)

    def _make_job(self, job_id: JobId, batch: _Batch, function: JobFunction, input_key: object) -> Job:
        samples = [self.task.samples[position] for position in batch.positions]
        code_key = (hash_attribution_code(), hash_training_code(), self._device)
        path = make_cache_path(
            self._cache_directory, self.task.model_sha256, samples, job_id.stage, input_key, code_key
        )
        return Job(job_id, path, function, get_checkpoint_path(self.task))

    def _make_attribution_jobs(
        self, stage: Stage, name: str, method: SuiteMethod, batches: Sequence[_Batch]
    ) -> _BatchJobs:
        description = describe_method("", method, self.task)
        model_keys = [uuid.uuid4().hex for _ in self.specs] if callable(method) else self._shared_model_keys
        jobs = []
        for batch in batches:
            if isinstance(method, Baseline):
                function = self._bind_batch(apply_baseline, batch, name=method.name)
            else:
                ids = [self.task.samples[position].id for position in batch.positions]
                function = self._bind_batch(
                    attribute_samples,
                    batch,
                    method=method,
                    seed=make_batch_seed(SEED, ids),
                    model_key=model_keys[batch.fold],
                    randomize=stage is Stage.RANDOMIZATION,
                )
            jobs.append(self._make_job(JobId(stage, self.task.name, name), batch, function, description))
        return list(zip(batches, make_provisional(jobs) if callable(method) else jobs, strict=True))

    def _make_deletion_jobs(self, name: str, attribution_jobs: _BatchJobs) -> _BatchJobs:
        count = self.task.faithfulness_count
        positions, maps = _read_maps([(batch, job) for batch, job in attribution_jobs if batch.positions[0] < count])
        maps_by_position = dict(zip(positions, maps.magnitudes, strict=True))
        jobs = []
        for batch in self._select_leading(self._split_into_batches(positions, self.task.batch_size)):
            batch_maps = [maps_by_position[position] for position in batch.positions]
            function = self._bind_batch(
                evaluate_deletion, batch, maps=batch_maps, model_key=self._shared_model_keys[batch.fold]
            )
            digest = digest_maps(batch_maps)
            jobs.append((batch, self._make_job(JobId(Stage.DELETION, self.task.name, name), batch, function, digest)))
        return jobs

    def _run_jobs(self, job_lists: Collection[_BatchJobs]) -> None:
        # In this order, a process restores each fold's model once for all built-in methods.
        entries = sorted(itertools.chain(*job_lists), key=lambda entry: (entry[0].fold, entry[1].is_provisional))
        self._scheduler.run_jobs([job for _, job in entries])

    def _run_required_jobs(self, jobs: Sequence[Job]) -> None:
        self._scheduler.run_jobs(jobs)
        if jobs and jobs[0].id in self._scheduler.errors:
            raise InvalidInputError(self._scheduler.errors.pop(jobs[0].id))

    def _score_maps(self, positions: Sequence[int], maps: Sequence[FloatArray]) -> pd.DataFrame:
        return score_maps(self._data, positions, maps, **self.get_text_arguments(positions))

    def _tabulate_metrics(
        self, attribution_jobs: _BatchJobs, randomization_jobs: _BatchJobs | None, deletion_jobs: _BatchJobs
    ) -> pd.DataFrame:
        positions, maps = _read_maps(attribution_jobs)
        table = self._score_maps(positions, maps.magnitudes).assign(**maps.diagnostics)
        if not deletion_jobs:
            return table.sort_index()
        faithfulness = _read_tables(deletion_jobs).assign(model_gain=0.0)
        if randomization_jobs:
            random_positions, random_maps = _read_maps(randomization_jobs)
            random_precisions = self._score_maps(random_positions, random_maps.magnitudes)[PRECISION_METRIC]
            faithfulness["model_gain"] = table[PRECISION_METRIC] - random_precisions
        return table.join(faithfulness).sort_index()


def _read_maps(batch_jobs: _BatchJobs) -> tuple[list[int], MethodMaps]:
    positions = [position for batch, _ in batch_jobs for position in batch.positions]
    return positions, read_method_maps(job.path for _, job in batch_jobs)


def _read_tables(batch_jobs: _BatchJobs) -> pd.DataFrame:
    tables = [pd.DataFrame(read_result(job.path), np.array(batch.positions)) for batch, job in batch_jobs]
    return pd.concat(tables).sort_index()
