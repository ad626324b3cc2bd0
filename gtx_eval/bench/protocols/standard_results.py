"""The aggregation of `gtx run`: scoring each method, and merging with the directory's previous results."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import pandas as pd

from gtx_eval.bench.evaluation.alignment import PAIR_COLUMNS, ResultRow
from gtx_eval.bench.evaluation.attribution import read_method_maps
from gtx_eval.bench.evaluation.explained_samples import ExplainedSamples
from gtx_eval.bench.evaluation.faithfulness import FaithfulnessEvaluator
from gtx_eval.bench.evaluation.method_results import MapSource, MethodResultsBuilder
from gtx_eval.bench.evaluation.performance import average_performance
from gtx_eval.bench.execution.cache import (
    digest_result,
    make_key,
    read_arrays,
    read_result,
    write_by_digest,
)
from gtx_eval.bench.execution.jobs import Job, JobId, Stage
from gtx_eval.bench.execution.provisional import finalize_result
from gtx_eval.bench.protocols.base import RunRequest, SharedRecordFields
from gtx_eval.bench.selection import identify_method
from gtx_eval.bench.training.checkpoints import ModelCheckpoint
from gtx_eval.bench.training.standard import StandardTrainingSpec
from gtx_eval.explain import MethodChoice, to_built_in_method
from gtx_eval.results.comparison import compute_comparison_key, have_compatible_settings
from gtx_eval.results.io import ARCHIVE_NOTE_PREFIX
from gtx_eval.results.records import (
    MODEL_ROW,
    CheckpointInfo,
    MethodIdentity,
    MethodInfo,
    ModelInfo,
    Record,
    RunRecord,
)
from gtx_eval.results.settings import RunSettings
from gtx_eval.scoring.errors import ScoringError
from gtx_eval.tasks import ModelFreeMethod
from hub_datasets.errors import GtxError

_RESULT_COLUMNS = ["config", "model", "method", "metric", "value", "stderr", "ci_low", "ci_high", "chance"]
_PAIR_COLUMNS = ["model", *PAIR_COLUMNS]
_SAMPLE_COLUMNS = ["model", "method", "id"]


@dataclass(kw_only=True)
class ModelEvaluation:
    """One model's part of a run.

    Attributes:
        name: The model's name in the tables.
        checkpoints: One for each domain and fold, in the order of `samples.splits`.
        samples: The samples that every method explains.
        attribution_files: Attributions made elsewhere for these samples, by their name in the tables.
        probe_jobs: The jobs that identify a user's model by its outputs.
        quality_jobs: The jobs that measure the model's performance.
        attribution_jobs: The jobs of each method.
        faithfulness: Runs the jobs that need the finished maps. None if only the masks are scored.
    """

    name: str
    checkpoints: Sequence[ModelCheckpoint[StandardTrainingSpec]]
    samples: ExplainedSamples
    attribution_files: dict[str, Path] = field(default_factory=dict)
    probe_jobs: list[Job] = field(default_factory=list)
    quality_jobs: list[Job] = field(default_factory=list)
    attribution_jobs: dict[str, list[Job]] = field(default_factory=dict)
    faithfulness: FaithfulnessEvaluator | None = None

    @property
    def has_user_model(self) -> bool:
        """Whether the model is a user's builder or module."""
        return self.checkpoints[0].spec.has_user_model


class RunResultsBuilder:
    """Collects the tables and the models of a `RunRecord`.

    Results of the previous record stay in the tables if they share the data and the settings: those of its other
    models, and those of its other methods where the checkpoint and the samples are the same.
    """

    def __init__(
        self,
        *,
        request: RunRequest,
        settings: RunSettings,
        methods: Mapping[str, MethodChoice],
        model_free_methods: Mapping[str, ModelFreeMethod],
        job_errors: Mapping[JobId, str],
        previous: Record | None,
    ) -> None:
        self.notes: list[str] = []
        self.failures: dict[str, str] = {}
        self._request = request
        self._settings = settings
        self._methods = methods
        self._model_free_methods = model_free_methods
        self._job_errors = job_errors
        self._previous = None
        if isinstance(previous, RunRecord) and previous.dataset.digest == request.dataset.digest:
            self._previous = previous
        self._models: dict[str, ModelInfo] = {}
        self._merged_model_names: list[str] = []
        self._result_rows: list[ResultRow] = []
        self._pair_tables: list[pd.DataFrame] = []
        self._sample_tables: list[pd.DataFrame] = []

    def add_model(self, evaluation: ModelEvaluation) -> None:
        """Add a model's performance, and score its methods."""
        model = self._describe_model(evaluation, self._add_performance(evaluation))
        if not evaluation.samples.has_masks:
            self.notes.append(f"No {self._settings.split} sample has a mask, so there are no mask metrics.")
        methods = self._add_methods(evaluation, self._list_sources(evaluation, model))
        self._models[evaluation.name] = replace(model, methods=methods)

    def add_previous_models(self, excluded_names: Collection[str]) -> None:
        """Copy the previous record's other models, unless the new settings would misdescribe them."""
        previous = self._previous
        if previous is None or not have_compatible_settings(previous.settings, self._settings):
            return
        names = [name for name in previous.models if name not in excluded_names]
        if not names:
            return
        self._merged_model_names = names
        self._models |= {name: previous.models[name] for name in names}
        self._result_rows += previous.results[previous.results["model"].isin(names)].to_dict("records")
        self._pair_tables.append(previous.pairs[previous.pairs["model"].isin(names)])
        self._sample_tables.append(previous.samples[previous.samples["model"].isin(names)])
        outdated_prefixes = (ARCHIVE_NOTE_PREFIX, *(f"{name}: " for name in excluded_names))
        self.notes += [note for note in previous.notes if not note.startswith(outdated_prefixes)]

    def build(self, shared_fields: SharedRecordFields) -> RunRecord:
        """Return the record."""
        results = pd.DataFrame(self._result_rows).assign(config=self._request.dataset.name)
        return RunRecord(
            **shared_fields,
            settings=self._settings,
            models=self._models,
            merged_models=self._merged_model_names,
            results=results.reindex(columns=_RESULT_COLUMNS),
            pairs=_concatenate_tables(self._pair_tables, _PAIR_COLUMNS),
            samples=_concatenate_tables(self._sample_tables, _SAMPLE_COLUMNS),
        )

    def _add_performance(self, evaluation: ModelEvaluation) -> dict[str, int]:
        """Add the rows of the model's performance, and return the number of samples behind each."""
        if JobId(Stage.QUALITY, evaluation.name) in self._job_errors:
            return {}
        sample_counts = {}
        job_results = [read_result(job.path) for job in evaluation.quality_jobs]
        for metric, (estimate, sample_count) in average_performance(job_results).items():
            self._result_rows.append(
                {"model": evaluation.name, "method": MODEL_ROW, "metric": metric, **asdict(estimate)}
            )
            sample_counts[metric] = sample_count
        return sample_counts

    def _describe_model(self, evaluation: ModelEvaluation, evaluation_sample_counts: Mapping[str, int]) -> ModelInfo:
        spec = evaluation.checkpoints[0].spec
        code = spec.identify_model()
        if evaluation.has_user_model:
            probe_jobs = [job for job in evaluation.probe_jobs if job.id not in self._job_errors]
            code = make_key(code, [digest_result(read_result(job.path)) for job in probe_jobs])
        checkpoints = [
            CheckpointInfo(
                domain=checkpoint.spec.partition.domain,
                fold=checkpoint.spec.partition.fold,
                file_name=checkpoint.path.name if checkpoint.path else None,
                digest=checkpoint.digest,
            )
            for checkpoint in evaluation.checkpoints
        ]
        return ModelInfo(
            built_in=spec.model if isinstance(spec.model, str) else None,
            code=code,
            preprocessing=evaluation.checkpoints[0].preprocessing,
            checkpoints=checkpoints,
            sample_ids=evaluation.samples.ids,
            evaluation_sample_counts=evaluation_sample_counts,
            methods={},
        )

    def _list_sources(self, evaluation: ModelEvaluation, model: ModelInfo) -> dict[str, MapSource]:
        sources = {}
        for name in evaluation.attribution_jobs:
            method = self._methods[name]
            built_in = to_built_in_method(method)
            if JobId(Stage.ATTRIBUTION, evaluation.name, name) not in self._job_errors:
                sources[name] = _make_cached_source(
                    [finalize_result(job) for job in evaluation.attribution_jobs[name]],
                    identify_method(method, self._settings),
                    is_model_free=built_in is not None and built_in.definition.is_model_free,
                )
        for name, path in evaluation.attribution_files.items():
            # The maps are stored, so that later runs can compare their methods with them.
            arrays = evaluation.samples.read_attribution_file(path).to_arrays()
            cache_path = write_by_digest(self._request.run_directory / "cache", arrays)
            sources[name] = _make_cached_source([cache_path], MethodIdentity(), is_model_free=False)
        previous_sources = self._list_previous_sources(evaluation.name, model)
        sources |= {name: source for name, source in previous_sources.items() if name not in (*self._methods, *sources)}
        for name, model_free_method in self._model_free_methods.items():
            load_maps = functools.partial(evaluation.samples.apply_model_free_method, model_free_method)
            sources[name] = MapSource(load_maps=load_maps, identity=MethodIdentity(), is_model_free=True)
        return sources

    def _list_previous_sources(self, model_name: str, model: ModelInfo) -> dict[str, MapSource]:
        """List the previous record's methods whose stored maps explain the same samples with the same checkpoint."""
        previous = self._previous
        if previous is None or model_name not in previous.models or previous.settings.seed != self._settings.seed:
            return {}
        previous_model = previous.models[model_name]
        previous_key = compute_comparison_key(previous.dataset.digest, previous.settings, previous_model)
        if previous_key != compute_comparison_key(previous.dataset.digest, self._settings, model):
            return {}
        sources = {}
        for name, method in previous_model.methods.items():
            paths = [self._request.run_directory / "cache" / Path(file_name).name for file_name in method.cache_files]
            if paths and all(read_arrays(path) is not None for path in paths):
                sources[name] = _make_cached_source(paths, method.identity, is_model_free=method.is_model_free)
        return sources

    def _add_methods(self, evaluation: ModelEvaluation, sources: Mapping[str, MapSource]) -> dict[str, MethodInfo]:
        if evaluation.faithfulness:
            evaluation.faithfulness.run_randomization()
        builder = MethodResultsBuilder(evaluation.samples, self._settings, evaluation.faithfulness)
        for name, source in sources.items():
            try:
                builder.add_method(name, source)
            except (GtxError, ScoringError) as error:
                self.failures[JobId(Stage.ATTRIBUTION, evaluation.name, name).label] = str(error)
        results = builder.build()
        self._result_rows += [{"model": evaluation.name, **row} for row in results.rows]
        self._pair_tables.append(results.pairs.assign(model=evaluation.name))
        self._sample_tables.append(results.samples.assign(model=evaluation.name))
        self.notes += [f"{evaluation.name}: {note}" for note in results.notes]
        return results.methods


def _make_cached_source(paths: Sequence[Path], identity: MethodIdentity | None, *, is_model_free: bool) -> MapSource:
    load_maps = functools.partial(read_method_maps, paths)
    return MapSource(load_maps=load_maps, identity=identity, cache_paths=paths, is_model_free=is_model_free)


def _concatenate_tables(tables: Sequence[pd.DataFrame], first_columns: Sequence[str]) -> pd.DataFrame:
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    return table.reindex(columns=list(dict.fromkeys([*first_columns, *table.columns])))
