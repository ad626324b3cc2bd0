"""The protocol of `gtx run`: the stored splits or cross-validation folds, with samples drawn evenly over groups."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.evaluation.explained_samples import RANDOM_METHOD, make_random_method
from gtx_eval.bench.execution.jobs import Job, JobId, Stage, describe_failure
from gtx_eval.bench.execution.scheduler import JobScheduler
from gtx_eval.bench.protocols.base import BenchmarkProtocol, RunRequest
from gtx_eval.bench.protocols.standard_jobs import JobPlanner
from gtx_eval.bench.protocols.standard_plan import ModelPlanner
from gtx_eval.bench.protocols.standard_repeats import combine_repeats, select_repeat
from gtx_eval.bench.protocols.standard_results import ModelEvaluation, RunResultsBuilder
from gtx_eval.bench.protocols.standard_variants import VariantSelector, attach_selections, describe_selections
from gtx_eval.bench.selection import is_control
from gtx_eval.bench.training.checkpoints import ModelCheckpoint
from gtx_eval.bench.training.standard import StandardTrainingSpec, get_benchmark_support
from gtx_eval.explain import MethodChoice
from gtx_eval.results.records import MODEL_ROW, Record, RunRecord
from gtx_eval.results.settings import RunSettings
from gtx_eval.tasks import InputConfig, ModelChoice, ModelSpec
from hub_datasets.errors import InvalidInputError

type _Evaluations = dict[str, list[ModelEvaluation]]  # by model name, one for each seed


class StandardProtocol(BenchmarkProtocol[StandardTrainingSpec]):
    """Trains each model on each domain and fold with each seed, and scores every method on the same samples."""

    command = "run"

    def __init__(
        self,
        request: RunRequest,
        context: RunContext,
        *,
        settings: RunSettings,
        models: Mapping[str, ModelChoice],
        model_specs: Mapping[str, ModelSpec],
        has_default_models: bool,
        methods: Mapping[str, MethodChoice],
        attribution_files: Mapping[str, Path],
    ) -> None:
        super().__init__(request, context)
        self._models = models
        self._model_specs = model_specs
        self._has_default_models = has_default_models
        self._settings = settings
        self._methods = methods
        self._attribution_files = attribution_files
        self._support = get_benchmark_support(self.dataset)
        self._model_free_methods = self._support.model_free_methods.get(self.dataset.manifest.config.task, {})
        self._planner = ModelPlanner(request, context, settings)
        self._evaluations: _Evaluations = {}
        self._candidates = {name: method for name, method in methods.items() if not is_control(method)}
        self._selector = None
        if settings.select:
            has_masks = self.dataset.manifest.has_masks
            self._selector = VariantSelector(context, settings, self._candidates, has_masks=has_masks)
        self._validate_rows()

    @property
    def user_objects(self) -> list[object]:
        models = [model for model in self._models.values() if not isinstance(model, str)]
        return [*models, *filter(callable, self._methods.values())]

    def list_pretrained_models(self) -> set[str]:
        """List the Hub ids and directories from which the named models and the model-free methods load."""
        names = [model for model in self._models.values() if isinstance(model, str) and "/" in model]
        tokenizers = [spec.configure_inputs(InputConfig()).tokenizer for spec in self._model_specs.values()]
        return {*self._support.pretrained_models, *names, *filter(None, tokenizers)}

    def is_complete(self, record: Record) -> bool:
        """Return whether nothing failed, and no baseline was left out, as one can be without a network."""
        assert isinstance(record, RunRecord)
        baseline_names = self._model_free_methods.keys()
        return not record.failures and all(baseline_names <= model.methods.keys() for model in record.models.values())

    def plan_checkpoints(self, device: str) -> list[ModelCheckpoint[StandardTrainingSpec]]:
        """Plan each model. The run stops if none is left.

        A named model that cannot be planned is a failure. A default model that the data cannot train is only noted.
        """
        errors: dict[str, str] = {}
        for name, model in self._models.items():
            try:
                self._evaluations[name] = self._planner.plan_model(name, model, device)
            except Exception as error:
                errors[name] = describe_failure(error)
                if self._has_default_models and isinstance(error, InvalidInputError):
                    self.notes.append(f"{name}: left out: {errors[name]}.")
                else:
                    self.failures[name] = errors[name]
        if not self._evaluations:
            raise InvalidInputError("; ".join(f"{name}: {message}" for name, message in errors.items()))
        self.notes += self._planner.notes
        for name, path in self._attribution_files.items():
            self._assign_attribution_file(name, path)
        if self._selector:
            for evaluations in self._evaluations.values():
                self._selector.plan_validation(evaluations[0])  # raises if the validation split cannot select
        return [checkpoint for evaluation in _flatten(self._evaluations) for checkpoint in evaluation.checkpoints]

    def make_evaluation_jobs(
        self,
        checkpoints: Sequence[ModelCheckpoint[StandardTrainingSpec]],
        scheduler: JobScheduler,
        previous: Record | None,
    ) -> list[Job]:
        trained_names = {checkpoint.name for checkpoint in checkpoints}
        self._evaluations = {name: entry for name, entry in self._evaluations.items() if name in trained_names}
        jobs = []
        for name, evaluations in self._evaluations.items():
            for seed, evaluation in zip(self._settings.seeds, evaluations, strict=True):
                evaluation.checkpoints = [
                    entry for entry in checkpoints if (entry.name, entry.spec.seed) == (name, seed)
                ]
            methods = self._select_variants(name, self._selector, scheduler) if self._selector else self._methods
            planner = self._make_job_planner(name, self._settings, scheduler)
            jobs += [job for evaluation in evaluations for job in planner.plan_jobs(evaluation, methods)]
        return jobs

    def aggregate(self, scheduler: JobScheduler, device: str, previous: Record | None) -> RunRecord:
        previous_run = previous if isinstance(previous, RunRecord) else None
        builders = self._add_to_builders(self._evaluations, self._settings, scheduler, previous_run)
        builders[0].add_previous_models(excluded_names=self._models.keys())
        self.notes += [note for builder in builders for note in builder.notes]
        shared_fields = self.collect_shared_fields(scheduler, device)
        record = combine_repeats([builder.build(shared_fields) for builder in builders], previous_run)
        return self._add_selections(record, previous_run)

    def _validate_rows(self) -> None:
        used_names = {MODEL_ROW, RANDOM_METHOD, *self._model_free_methods}
        for name in self._methods:
            if name in used_names:
                raise InvalidInputError(f"the table already has a row named {name}; give your method another name")
        for name, path in self._attribution_files.items():
            if name in used_names or name in self._methods:
                raise InvalidInputError(f"{path}: the table already has a row named {name}; rename the file")
            if self._settings.repeat_count > 1:
                raise InvalidInputError(
                    f"{path}: a file explains one model, so repeats must be 1, got {self._settings.repeat_count}"
                )

    def _assign_attribution_file(self, name: str, path: Path) -> None:
        """Give a file to the one model whose samples it fits."""
        fitting_evaluations = []
        errors = []
        for evaluation in _flatten(self._evaluations):
            try:
                evaluation.samples.read_attribution_file(path)
                fitting_evaluations.append(evaluation)
            except InvalidInputError as error:
                errors.append(error)
        if not fitting_evaluations:
            raise errors[-1]
        if len(fitting_evaluations) > 1:
            model_names = " and ".join(evaluation.name for evaluation in fitting_evaluations)
            raise InvalidInputError(f"{path} fits the samples of {model_names}: name its model with --model")
        fitting_evaluations[0].attribution_files[name] = path

    def _make_job_planner(self, model_name: str, settings: RunSettings, scheduler: JobScheduler) -> JobPlanner:
        samples_per_job = self._model_specs[model_name].samples_per_job or self._support.samples_per_job
        return JobPlanner(
            run_directory=self.request.run_directory,
            settings=settings,
            samples_per_job=samples_per_job,
            scheduler=scheduler,
        )

    def _select_variants(
        self, model_name: str, selector: VariantSelector, scheduler: JobScheduler
    ) -> dict[str, MethodChoice]:
        """Score every variant on the validation split, and return the methods to test."""
        evaluations = [selector.plan_validation(evaluation) for evaluation in self._evaluations[model_name]]
        planner = self._make_job_planner(model_name, selector.settings, scheduler)
        plan_jobs = planner.plan_attribution_jobs if self.dataset.manifest.has_masks else planner.plan_jobs
        scheduler.run_jobs([job for evaluation in evaluations for job in plan_jobs(evaluation, self._candidates)])
        builders = self._add_to_builders({model_name: evaluations}, selector.settings, scheduler, previous=None)
        shared_fields = self.collect_shared_fields(scheduler, evaluations[0].checkpoints[0].spec.device)
        record = combine_repeats([builder.build(shared_fields) for builder in builders], previous=None)
        selected_names = selector.select_variants(model_name, record)
        for name in selector.list_unscored_variants(model_name):
            label = JobId(Stage.ATTRIBUTION, model_name, name).label
            self.failures.setdefault(label, f"it has no {selector.metric} on the validation split")
        return {
            name: method
            for name, method in self._methods.items()
            if name in selected_names or name not in self._candidates
        }

    def _add_to_builders(
        self, evaluations: _Evaluations, settings: RunSettings, scheduler: JobScheduler, previous: RunRecord | None
    ) -> list[RunResultsBuilder]:
        """Score finished evaluations, with one builder for each seed."""
        builders = []
        for repeat_index, seed in enumerate(settings.seeds):
            builder = RunResultsBuilder(
                request=self.request,
                settings=settings,
                methods=self._methods,
                model_free_methods={RANDOM_METHOD: make_random_method(seed), **self._model_free_methods},
                job_errors=scheduler.errors,
                previous=self._select_previous_results(previous, repeat_index) if previous else None,
            )
            for model_evaluations in evaluations.values():
                builder.add_model(model_evaluations[repeat_index])
            self.failures |= builder.failures
            builders.append(builder)
        return builders

    def _select_previous_results(self, previous: RunRecord, repeat_index: int) -> RunRecord:
        """Return the part of the directory's previous record that one seed's results may be merged with."""
        record = select_repeat(previous, repeat_index, self._models)
        if self._selector is None:
            return record
        models = {
            name: self._selector.drop_variants(model) if name in self._models else model
            for name, model in record.models.items()
        }
        return replace(record, models=models)

    def _add_selections(self, record: RunRecord, previous: RunRecord | None) -> RunRecord:
        """Record and note the validation scores of this run's variants, and of earlier ones that stay in the table."""
        models = dict(record.models)
        notes = list(record.notes)
        for model_name in self._evaluations:
            previous_model = previous.models.get(model_name) if previous else None
            previous_methods = previous_model.methods if previous_model else {}
            selections = {name: info.selection for name, info in previous_methods.items() if name not in self._methods}
            if self._selector:
                selections |= self._selector.get_selections(model_name)
            models[model_name] = attach_selections(models[model_name], selections)
            notes += describe_selections(model_name, models[model_name])
        return replace(record, models=models, notes=notes)


def _flatten(evaluations: _Evaluations) -> list[ModelEvaluation]:
    return [evaluation for model_evaluations in evaluations.values() for evaluation in model_evaluations]
