"""The protocol of `gtx shift`: each domain is held out in turn, and each algorithm trains on the others."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import nn

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.evaluation.distributions import (
    DISTRIBUTIONS,
    measure_distributions,
    parse_distribution_results,
    sample_explained_indices,
    select_example_index,
)
from gtx_eval.bench.execution.cache import make_cache_path, read_result
from gtx_eval.bench.execution.code_hash import hash_scoring_code
from gtx_eval.bench.execution.jobs import Job, JobId, Stage
from gtx_eval.bench.execution.provisional import make_provisional
from gtx_eval.bench.execution.scheduler import JobScheduler
from gtx_eval.bench.execution.user_code import hash_user_source
from gtx_eval.bench.partitions import HeldOutPartition
from gtx_eval.bench.protocols.base import BenchmarkProtocol, RunRequest
from gtx_eval.bench.protocols.shift_tables import ResultKey, make_shift_tables
from gtx_eval.bench.selection import identify_method
from gtx_eval.bench.training.algorithms import ALGORITHMS
from gtx_eval.bench.training.checkpoints import ModelCheckpoint, plan_checkpoint
from gtx_eval.bench.training.multi_domain import MultiDomainTrainingSpec, get_shift_support
from gtx_eval.bench.training.search import SHARED_HYPERPARAMETERS, choose_hyperparameters
from gtx_eval.bench.training.spec import ModelRunner, digest_model
from gtx_eval.explain import MethodChoice
from gtx_eval.results.comparison import have_compatible_settings
from gtx_eval.results.records import MODEL_ROW, HeldOutDomainInfo, Record, ShiftExample, ShiftModelInfo, ShiftRecord
from gtx_eval.results.settings import ShiftSettings
from gtx_eval.scoring.statistics.estimates import Measurement
from gtx_eval.scoring.statistics.small_sample import FEW_GROUPS
from gtx_eval.tasks import FloatArray, ModelChoice
from hub_datasets.errors import InvalidInputError

type _Checkpoint = ModelCheckpoint[MultiDomainTrainingSpec]
type _ExampleMaps = dict[str, dict[str, FloatArray]]  # by method, and then by algorithm

_MAX_FLAT_FRACTION = 0.25


@dataclass(frozen=True)
class _SelectedModel:
    """The best checkpoint of one search, and its measuring jobs by the `method` of their rows."""

    checkpoint: _Checkpoint
    jobs: Mapping[str, Job]


class ShiftProtocol(BenchmarkProtocol[MultiDomainTrainingSpec]):
    """Searches hyperparameters for each held-out domain, seed and algorithm, and measures each search's best model."""

    command = "shift"

    def __init__(
        self,
        request: RunRequest,
        context: RunContext,
        *,
        settings: ShiftSettings,
        model: ModelChoice,
        algorithms: Sequence[str],
        has_default_algorithms: bool,
        domains: Sequence[str],
        methods: Mapping[str, MethodChoice],
        reference: Sequence[float],
    ) -> None:
        super().__init__(request, context)
        self._settings = settings
        self._model = model
        self._algorithms = list(algorithms)
        self._domains = domains
        self._methods = dict(methods)
        self._reference = reference
        self._support = get_shift_support(self.dataset)
        self._searches: list[list[_Checkpoint]] = []
        self._selected_models: list[_SelectedModel] = []
        if MODEL_ROW in methods:
            raise InvalidInputError(f"the table already has a row named {MODEL_ROW}; give your method another name")
        self._require_masks()
        initial_model = self._build_initial_model()
        self._restrict_algorithms(initial_model, has_default_algorithms)
        self._validate_fixed_hyperparameters()
        # Pretrained weights may change under their name.
        self._initial_digest = digest_model(initial_model)

    @property
    def user_objects(self) -> list[object]:
        return [choice for choice in (self._model, *self._methods.values()) if not isinstance(choice, str)]

    def plan_checkpoints(self, device: str) -> list[_Checkpoint]:
        self._add_data_notes()
        for domain, seed, algorithm in itertools.product(self._domains, self._settings.seeds, self._algorithms):
            search = []
            for trial_index in range(self._settings.search_trial_count):
                spec = self._make_spec(domain, algorithm, seed, trial_index, device)
                name = _get_model_name(spec)
                if self._settings.repeat_count > 1:
                    name += f", seed {seed}"
                if trial_index > 0:
                    name += f", setting {trial_index}"
                runner = ModelRunner(self.context, spec)
                search.append(plan_checkpoint(name, spec, runner, self._initial_digest, self.request.run_directory))
            self._searches.append(search)
        return [checkpoint for search in self._searches for checkpoint in search]

    def make_evaluation_jobs(
        self, checkpoints: Sequence[_Checkpoint], scheduler: JobScheduler, previous: Record | None
    ) -> list[Job]:
        self._add_previous_methods(previous)
        trained_checkpoints = {checkpoint.name: checkpoint for checkpoint in checkpoints}
        for search in self._searches:
            trials = [trained_checkpoints[trial.name] for trial in search if trial.name in trained_checkpoints]
            if not trials:
                continue
            # A random setting may diverge, which costs a search nothing while another finishes.
            for job_id in (trial.training_job_id for trial in search if trial.name not in trained_checkpoints):
                self.notes.append(f"Left out of the search: {job_id.label}: {scheduler.errors.pop(job_id)}.")
            best_trial = min(trials, key=lambda trial: trial.validation_loss)
            jobs = {MODEL_ROW: self._make_measuring_job(best_trial, MODEL_ROW, None)}
            jobs |= {name: self._make_measuring_job(best_trial, name, method) for name, method in self._methods.items()}
            self._selected_models.append(_SelectedModel(best_trial, jobs))
        return [job for model in self._selected_models for job in model.jobs.values()]

    def aggregate(self, scheduler: JobScheduler, device: str, previous: Record | None) -> ShiftRecord:
        measurements: dict[ResultKey, list[Measurement]] = defaultdict(list)
        example_maps: dict[str, _ExampleMaps] = defaultdict(dict)
        measured_specs: dict[str, MultiDomainTrainingSpec] = {}
        for model in self._selected_models:
            spec = model.checkpoint.spec
            domain = spec.partition.domain
            for method, job in model.jobs.items():
                if job.id in scheduler.errors:
                    continue
                measured_specs.setdefault(domain, spec)
                results = parse_distribution_results(read_result(job.path))
                for distribution, result in results.items():
                    for metric, measurement in result.measurements.items():
                        measurements[ResultKey(spec.algorithm, domain, distribution, method, metric)].append(
                            measurement
                        )
                if results["ood"].example_map is not None and spec.seed == self._settings.seed:
                    example_maps[domain].setdefault(method, {})[spec.algorithm] = results["ood"].example_map

        seeds = self._settings.seeds
        complete_measurements = {key: values for key, values in measurements.items() if len(values) == len(seeds)}
        tables = make_shift_tables(self.request.dataset.name, complete_measurements, seeds)
        self._add_result_notes(tables.results)
        return ShiftRecord(
            **self.collect_shared_fields(scheduler, device),
            settings=self._settings,
            built_in_model=self._model if isinstance(self._model, str) else None,
            algorithms=self._algorithms,
            methods={name: identify_method(method, self._settings) for name, method in self._methods.items()},
            reference=self._reference,
            held_out={name: self._describe_domain(spec, example_maps[name]) for name, spec in measured_specs.items()},
            models=[_describe_model(model.checkpoint) for model in self._selected_models],
            results=tables.results,
            summary=tables.summary,
            differences=tables.differences,
            seeds=tables.seeds,
        )

    def _make_spec(
        self, domain: str, algorithm: str, seed: int, trial_index: int, device: str
    ) -> MultiDomainTrainingSpec:
        return MultiDomainTrainingSpec(
            partition=HeldOutPartition(self.request.dataset, domain),
            model=self._model,
            settings=self._settings,
            seed=seed,
            device=device,
            algorithm=algorithm,
            hyperparameters=choose_hyperparameters(self._support, self._settings, algorithm, seed, trial_index),
        )

    def _build_initial_model(self) -> nn.Module:
        """Build the model with a fixed seed, on the first of the config's domains that leaves training samples."""
        runners = [ModelRunner(self.context, self._make_spec(domain, "erm", 0, 0, "cpu")) for domain in self._domains]
        return next((runner for runner in runners if runner.has_split("train")), runners[0]).build_model()

    def _require_masks(self) -> None:
        for name in self._algorithms:
            if ALGORITHMS[name].uses_masks and not self.dataset.manifest.has_masks:
                raise InvalidInputError(f"{name} trains on masks, but config {self.request.dataset.name!r} has none")

    def _restrict_algorithms(self, model: nn.Module, has_default_algorithms: bool) -> None:
        """Drop the default algorithms that the model does not support, and reject those that the user named."""
        explainer = self._support.training_explainer
        unsupported = [name for name in self._algorithms if not ALGORITHMS[name].supports_model(model, explainer)]
        if not unsupported:
            return
        message = f"{', '.join(unsupported)} cannot train {self._settings.model}, which has no `backbone` and `head`"
        if not has_default_algorithms:
            raise InvalidInputError(f"{message}; choose another model or algorithm")
        self.notes.append(f"{message}.")
        self._algorithms = [name for name in self._algorithms if name not in unsupported]

    def _validate_fixed_hyperparameters(self) -> None:
        used_names = set(SHARED_HYPERPARAMETERS).union(
            *(ALGORITHMS[algorithm].hyperparameter_names for algorithm in self._algorithms)
        )
        for name in self._settings.hyperparameters:
            if name not in used_names:
                raise InvalidInputError(f"{name} would have no effect on {', '.join(self._algorithms)}")

    def _add_previous_methods(self, previous: Record | None) -> None:
        """Also measure the built-in methods of a previous study of the same models. Their results are in the cache."""
        if not isinstance(previous, ShiftRecord) or previous.dataset.digest != self.request.dataset.digest:
            return
        has_same_models = (
            have_compatible_settings(previous.settings, self._settings)
            and set(previous.algorithms) <= set(self._algorithms)
            and set(previous.held_out) <= set(self._domains)
        )
        if has_same_models:
            for name, identity in previous.methods.items():
                if identity.built_in:
                    self._methods.setdefault(name, identity.built_in)

    def _make_measuring_job(self, checkpoint: _Checkpoint, name: str, method: MethodChoice | None) -> Job:
        settings = self._settings
        model_name = _get_model_name(checkpoint.spec)
        if method is None:
            job_id = JobId(Stage.QUALITY, model_name)
            method_key: object = self._reference
        else:
            job_id = JobId(Stage.ATTRIBUTION, model_name, name)
            method_key = (identify_method(method, settings), hash_user_source(method) if callable(method) else None)
        sizes = (settings.seed, settings.sample_count, settings.insertion_sample_count, settings.pair_count)
        # The checkpoint's key covers the device and the rest of the code.
        key = (checkpoint.key, checkpoint.digest, job_id.stage, method_key, sizes, hash_scoring_code())
        function = functools.partial(
            measure_distributions, spec=checkpoint.spec, method=method, reference=self._reference
        )
        job = Job(job_id, make_cache_path(self.request.run_directory, key), function, checkpoint.path)
        return make_provisional([job])[0] if callable(method) or checkpoint.spec.has_user_model else job

    def _describe_domain(self, spec: MultiDomainTrainingSpec, example_maps: _ExampleMaps) -> HeldOutDomainInfo:
        """List the explained samples, and extract the one that the report draws."""
        runner = ModelRunner(self.context, spec)
        sample_ids = {}
        for distribution in DISTRIBUTIONS:
            samples = runner.get_split(distribution).samples
            sample_ids[distribution] = (
                samples.table["id"].iloc[sample_explained_indices(samples, self._settings)].tolist()
            )
        split = runner.get_split("ood")
        index = select_example_index(split.samples, self._settings)
        if index is None:
            return HeldOutDomainInfo(sample_ids=sample_ids, example=None)
        indices = np.array([index])
        class_names = self.dataset.manifest.class_names
        has_mask = split.table["has_mask"].iloc[index]
        example = ShiftExample(
            sample_id=split.table["id"].iloc[index],
            label=class_names[split.samples.get_labels(indices)[0]] if class_names else None,
            inputs=split.inputs(indices)[0].numpy(),
            mask=np.asarray(split.samples.get_ground_truth(indices)["masks"][0]) if has_mask else None,
            attributions=example_maps,
        )
        return HeldOutDomainInfo(sample_ids=sample_ids, example=example)

    def _add_data_notes(self) -> None:
        row_count = sum(map(len, self.dataset.splits.values()))
        for domain in self._domains:
            splits = self.context.select_splits(HeldOutPartition(self.request.dataset, domain))
            unused_count = row_count - sum(map(len, splits.values()))
            if unused_count:
                self.notes.append(
                    f"{unused_count:,} rows of other domains share a group with {domain}, and were not used without it."
                )
        if not self.dataset.manifest.has_masks:
            self.notes.append("This config has no masks, so there are no mask metrics.")
        for name in self._algorithms:
            if ALGORITHMS[name].uses_masks:
                self.notes.append(
                    f"{name} trains on the mask score of the training domains, so its mask metrics are not independent "
                    "evidence. Compare it by held-out accuracy, and by iAUC against the random order."
                )

    def _add_result_notes(self, results: pd.DataFrame) -> None:
        if (results["n_groups"] < FEW_GROUPS).any():
            self.notes.append(f"Some figures rest on fewer than {FEW_GROUPS} groups, so their intervals are rough.")
        if self._settings.repeat_count == 1:
            self.notes.append("With one seed, intervals leave out the variation between trainings; add --repeats.")
        flat_rows = results[(results["metric"] == "flat_maps") & (results["value"] > _MAX_FLAT_FRACTION)]
        for (algorithm, method), rows in flat_rows.groupby(["algorithm", "method"]):
            domains = ", ".join(rows["held_out"].unique())
            self.notes.append(
                f"Over a quarter of {algorithm}'s {method} maps are flat without {domains}. "
                "A flat map explains nothing, and gets the highest DEC loss."
            )


def _get_model_name(spec: MultiDomainTrainingSpec) -> str:
    return f"{spec.algorithm} without {spec.partition.domain}"


def _describe_model(checkpoint: _Checkpoint) -> ShiftModelInfo:
    assert checkpoint.path is not None
    return ShiftModelInfo(
        algorithm=checkpoint.spec.algorithm,
        held_out=checkpoint.spec.partition.domain,
        seed=checkpoint.spec.seed,
        hyperparameters=checkpoint.spec.hyperparameters,
        checkpoint_name=checkpoint.path.name,
        digest=checkpoint.digest,
        validation_loss=checkpoint.validation_loss,
    )
