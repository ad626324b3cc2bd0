"""The partitions, checkpoints and samples of each model of a `gtx run`. Everything is checked before any training."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.evaluation.alignment import score_method
from gtx_eval.bench.evaluation.explained_samples import ExplainedSamples, make_random_method
from gtx_eval.bench.partitions import StoredPartition, list_domains
from gtx_eval.bench.protocols.base import RunRequest
from gtx_eval.bench.protocols.standard_results import ModelEvaluation
from gtx_eval.bench.training.checkpoints import ModelCheckpoint, plan_checkpoint
from gtx_eval.bench.training.spec import ModelRunner, digest_model
from gtx_eval.bench.training.standard import StandardTrainingSpec, get_benchmark_support
from gtx_eval.results.settings import RunSettings
from gtx_eval.tasks import ModelChoice, ModelSpec
from hub_datasets.errors import InvalidInputError

_FEW_MASKS = 5


class ModelPlanner:
    """Plans the models of one run.

    Attributes:
        notes: What a reader of the results should know.
    """

    def __init__(self, request: RunRequest, context: RunContext, settings: RunSettings) -> None:
        self.notes: list[str] = []
        self._request = request
        self._context = context
        self._settings = settings

    def resolve_models(self, models: Mapping[str, ModelChoice]) -> dict[str, ModelSpec]:
        """Look up the models. One whose own code raises is left out, and `plan_model` raises that error again.

        Raises:
            InvalidInputError: A name is unknown, or an option cannot apply to a model.
        """
        model_specs = {}
        for name, model in models.items():
            try:
                spec = self._make_spec(model, self._list_partitions()[0], "cpu")
                model_specs[name] = ModelRunner(self._context, spec).model_spec
            except (InvalidInputError, OSError) as error:
                raise InvalidInputError(f"{name}: {error}") from error
            except Exception:
                continue
        return model_specs

    def plan_model(self, name: str, model: ModelChoice, device: str) -> list[ModelEvaluation]:
        """Plan one evaluation for each seed. A domain or fold that cannot be trained or tested is left out."""
        checkpoints = []
        splits = []
        errors: dict[str, InvalidInputError] = {}
        for partition in self._list_partitions():
            spec = self._make_spec(model, partition, device)
            runner = ModelRunner(self._context, spec)
            self._validate_model(name, runner)
            try:
                checkpoints.append(self._plan_checkpoint(name, spec, runner))
            except InvalidInputError as error:
                errors[partition.title] = error
                continue
            splits.append(runner.get_split(self._settings.split))
            if runner.training_config:
                self._note_checkpoint_selection(runner, partition)
        if not checkpoints:
            raise next(iter(errors.values()))
        self.notes += [f"{name}: {title} is left out: {error}." for title, error in errors.items()]
        samples = ExplainedSamples.sample(splits, self._settings)
        self._validate_metrics(samples)
        mask_counts = samples.table.groupby("split_index")["has_mask"].sum()
        if len(splits) > 1 and samples.has_masks and mask_counts.min() < _FEW_MASKS:
            self.notes.append(
                f"{name}: a fold or domain has under {_FEW_MASKS} drawn masks, so scores are rough; raise --samples."
            )
        evaluations = [ModelEvaluation(name=name, checkpoints=checkpoints, samples=samples)]
        for seed in self._settings.seeds[1:]:
            specs = [replace(checkpoint.spec, seed=seed) for checkpoint in checkpoints]
            seed_checkpoints = [self._plan_checkpoint(name, spec, ModelRunner(self._context, spec)) for spec in specs]
            evaluations.append(ModelEvaluation(name=name, checkpoints=seed_checkpoints, samples=samples))
        return evaluations

    def _make_spec(self, model: ModelChoice, partition: StoredPartition, device: str) -> StandardTrainingSpec:
        settings = self._settings
        return StandardTrainingSpec(
            partition=partition, model=model, settings=settings, seed=settings.seed, device=device
        )

    def _list_partitions(self) -> list[StoredPartition]:
        dataset = self._context.open_dataset(self._request.dataset)
        domains: Sequence[str | None] = [None]
        if dataset.manifest.config.task in get_benchmark_support(dataset).per_domain_tasks:
            all_domains = list_domains(dataset.splits)
            if len(all_domains) > 1:
                domains = all_domains
        fold_count = self._settings.fold_count
        folds: Sequence[int | None] = range(fold_count) if fold_count else [None]
        return [
            StoredPartition(self._request.dataset, domain, fold, fold_count, self._settings.splits)
            for domain in domains
            for fold in folds
        ]

    def _plan_checkpoint(
        self, name: str, spec: StandardTrainingSpec, runner: ModelRunner
    ) -> ModelCheckpoint[StandardTrainingSpec]:
        model = runner.build_model()
        if runner.model_spec.fit:
            runner.get_split("train")  # raises if there is none
        if runner.training_config:
            spec.make_objective(runner, model, runner.training_config)  # raises if the data cannot train the model
        checkpoint = plan_checkpoint(name, spec, runner, digest_model(model), self._request.run_directory)
        checkpoint.preprocessing.update(runner.adapt_model(model, self._settings.split).describe_preprocessing())
        return checkpoint

    def _validate_model(self, name: str, runner: ModelRunner) -> None:
        """Check that the model suits the folds and the split."""
        settings = self._settings
        may_have_seen_training_data = runner.model_spec.may_have_seen_training_data
        if settings.fold_count and may_have_seen_training_data:
            raise InvalidInputError(
                f"folds cannot retrain {name}, which may have seen these questions; use a base model"
            )
        if settings.fold_count and not runner.needs_training:
            raise InvalidInputError(f"{name} is used as it is, so folds cannot retrain it; drop --folds")
        if may_have_seen_training_data and (settings.split == "validation" or settings.select):
            self.notes.append(
                f"{name} may have been trained on the validation split, which is part of the publisher's training set."
            )

    def _validate_metrics(self, samples: ExplainedSamples) -> None:
        """Score random maps, which raises if one of the additional metrics cannot apply to these samples."""
        if self._settings.metrics and samples.has_masks:
            maps = samples.apply_model_free_method(make_random_method(self._settings.seed))
            score_method(maps, samples, samples.get_ground_truth(), self._settings)

    def _note_checkpoint_selection(self, runner: ModelRunner, partition: StoredPartition) -> None:
        title = partition.title or partition.dataset.name
        if not runner.has_split("validation"):
            self.notes.append(f"{title} has no validation split, so training data chose the checkpoint.")
        elif runner.get_split("validation").table["y"].nunique() == 1 < runner.get_split("train").table["y"].nunique():
            self.notes.append(
                f"{title} has one class in validation; for a classifier, training data chose the checkpoint."
            )
