"""Opening a finished run or study. Its tables need no torch; restoring its models and samples does."""

import functools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pandas as pd
lazy from torch import nn

import hub_datasets
from gtx_eval.dependencies import require_torch
from gtx_eval.results.files import ARCHIVE_DIRECTORY_NAME
from gtx_eval.results.io import read_record
from gtx_eval.results.records import CheckpointInfo, DatasetInfo, ModelInfo, RunRecord, ShiftModelInfo, ShiftRecord
from hub_datasets.errors import GtxError, InvalidInputError
lazy from gtx_eval.bench.context import RunContext
lazy from gtx_eval.bench.evaluation.alignment import get_scored_maps
lazy from gtx_eval.bench.evaluation.attribution import read_method_maps
lazy from gtx_eval.bench.evaluation.explained_samples import ExplainedSamples
lazy from gtx_eval.bench.execution.cache import read_weights
lazy from gtx_eval.bench.map_export import MapExport, list_score_options, make_file_stems, write_maps
lazy from gtx_eval.bench.partitions import DatasetReference, HeldOutPartition, StoredPartition
lazy from gtx_eval.bench.training.multi_domain import MultiDomainTrainingSpec
lazy from gtx_eval.bench.training.spec import ModelRunner
lazy from gtx_eval.bench.training.standard import StoredTrainingSpec
lazy from gtx_eval.explain import Problem
lazy from gtx_eval.explain.padding import extract_sample
lazy from gtx_eval.tasks import FloatArray, ModelChoice, PreparedSplit

_DEFAULT_DATASET_DIRECTORY = "gtx"

# `dataclass` evaluates annotations, which would import torch. An alias is evaluated only when its value is read.
type _UserModel = ModelChoice


@dataclass(frozen=True)
class _StoredRun[RecordType: (RunRecord, ShiftRecord)]:
    """What `Run` and `Shift` share."""

    folder: Path
    record: RecordType = field(repr=False)
    dataset_root: str | Path | None = field(default=None, repr=False)

    @property
    def results(self) -> pd.DataFrame:
        """The rows of results.csv."""
        return self.record.results

    @property
    def failures(self) -> dict[str, str]:
        """The error of each model or method that has no results."""
        return dict(self.record.failures)

    @functools.cached_property
    def _context(self) -> RunContext:
        return RunContext()

    @functools.cached_property
    def _dataset(self) -> DatasetReference:
        require_torch("restoring a run's models or samples")
        info = self.record.dataset
        root = _find_dataset_root(info, self.folder) if self.dataset_root is None else self.dataset_root
        location = str(Path(root).resolve()) if Path(root).is_dir() else str(root)
        return DatasetReference(info.name, location, info.revision, info.digest)

    def _restore_model(self, runner: ModelRunner, checkpoint_name: str | None) -> nn.Module:
        path = self.folder / "checkpoints" / checkpoint_name if checkpoint_name else None
        return runner.restore_model(read_weights(path))


@dataclass(frozen=True)
class Run(_StoredRun[RunRecord]):
    """A finished `gtx run`. Where it has one model, its methods need no `model` name.

    Attributes:
        folder: The run's directory.
        record: Its settings, models, methods and tables.
    """

    user_models: Mapping[str, _UserModel] = field(default_factory=dict, repr=False)

    @property
    def seeds(self) -> pd.DataFrame | None:
        """The rows of seeds.csv: each metric's value for each seed. None for a run with one seed."""
        return self.record.seeds

    def model(
        self, model: str | None = None, *, domain: str | None = None, fold: int | None = None, seed: int | None = None
    ) -> nn.Module:
        """Return a trained model, on the CPU.

        Args:
            model: Its name in the tables.
            domain: Its domain, where each has its own model.
            fold: Its fold, counting from 0.
            seed: Its seed, in a run with `repeats`.
        """
        model_name = self._resolve_model_name(model)
        checkpoints = self._get_model_info(model_name, seed).checkpoints
        matches = [info for info in checkpoints if domain in (None, info.domain) and fold in (None, info.fold)]
        if len(matches) != 1:
            choices = [(info.domain, info.fold) for info in checkpoints]
            raise InvalidInputError(f"domain= and fold= must select one model of {choices}, got {(domain, fold)}")
        return self._restore_model(self._make_runner(model_name, matches[0], seed), matches[0].file_name)

    def problems(self, model: str | None = None, *, seed: int | None = None) -> list[Problem]:
        """Return what the explainers saw, without padding. The problems' concatenated inputs are the run's samples."""
        model_name = self._resolve_model_name(model)
        checkpoints = self._get_model_info(model_name, seed).checkpoints
        problems = []
        for split_index, indices in self._select_samples(model_name).group_by_split():
            checkpoint = checkpoints[split_index]
            runner = self._make_runner(model_name, checkpoint, seed)
            restored_model = self._restore_model(runner, checkpoint.file_name)
            for problem in runner.adapt_model(restored_model, self.record.settings.split).make_problems(indices):
                if problem.forward_args or problem.valid_mask is not None:
                    problems += [extract_sample(problem, index) for index in range(len(problem.inputs))]
                else:
                    problems.append(problem)
        return problems

    def samples(self, model: str | None = None) -> dict[str, object]:
        """Return the samples as arguments for `gtx_eval.score`: `ids`, `groups`, `masks` and their options."""
        samples = self._select_samples(self._resolve_model_name(model))
        return {"ids": samples.ids, "groups": samples.table["group"].tolist(), **samples.get_ground_truth()}

    def maps(
        self, method: str, model: str | None = None, *, signed: bool = False, seed: int | None = None
    ) -> list[FloatArray]:
        """Return one method's maps, in the order of the samples.

        Args:
            method: Its name in the tables.
            model: The model's name in the tables.
            signed: Return the attributions summed over channels with their signs, instead of the maps that were scored.
            seed: The model's seed, in a run with `repeats`.
        """
        model_name = self._resolve_model_name(model)
        model_info = self._get_model_info(model_name, seed)
        stored_names = [name for name, info in model_info.methods.items() if info.cache_files]
        if method not in stored_names:
            raise InvalidInputError(f"this run stores the maps of {', '.join(stored_names)}, not of {method}")
        method_maps = read_method_maps(self.folder / "cache" / name for name in model_info.methods[method].cache_files)
        if signed:
            if not method_maps.signed:
                raise InvalidInputError(f"this run stores only the magnitudes of {method}; repeat the run")
            return method_maps.signed
        if len(model_info.checkpoints) == 1:
            return method_maps.apply_sign(self.record.settings.sign)
        return get_scored_maps(method_maps, self._select_samples(model_name), self.record.settings)

    def export_maps(self, output_directory: str | Path | None = None) -> list[MapExport]:
        """Write the maps as they were scored, as `gtx export` does: one Parquet file for each model and method.

        Args:
            output_directory: It gets a subdirectory for each model. By default, `maps` in the run's directory.

        Returns:
            For each model and seed, its files and the options with which `gtx score` gives the run's numbers.

        Raises:
            InvalidInputError: A file would replace one that GTX did not write, or one that was edited.
        """
        parent_directory = Path(output_directory or self.folder / "maps")
        seeds = self.record.settings.seeds
        exports = []
        for model_name, model_stem in make_file_stems(self.record.models).items():
            samples = self._select_samples(model_name)
            ground_truth = samples.get_ground_truth()
            score_options = list_score_options(self.record, self._dataset.root, ground_truth.get("covers"))
            method_names = [name for name, info in self.record.models[model_name].methods.items() if info.cache_files]
            for seed in seeds:
                directory = parent_directory / model_stem
                if len(seeds) > 1:
                    directory /= f"seed-{seed}"
                paths = {name: directory / f"{stem}.parquet" for name, stem in make_file_stems(method_names).items()}
                for name, path in paths.items():
                    write_maps(path, samples.ids, self.maps(name, model_name, seed=seed), ground_truth.get("offsets"))
                exports.append(MapExport(model=model_name, seed=seed, paths=paths, score_options=score_options))
        return exports

    def _get_model_info(self, model_name: str, seed: int | None) -> ModelInfo:
        info = self.record.models[model_name]
        seeds = list(self.record.settings.seeds)
        if seed is None and len(seeds) == 1:
            return info
        if seed not in seeds:
            raise InvalidInputError(f"seed must be one of {seeds}, got {seed}")
        return [info, *info.repeats][seeds.index(seed)]

    def _resolve_model_name(self, model_name: str | None) -> str:
        """Return `model_name`, or by default the model of the latest command, if that named only one."""
        names = list(self.record.models)
        if model_name is None:
            latest_names = [name for name in names if name not in self.record.merged_models]
            if len(latest_names) == 1:
                return latest_names[0]
        if model_name not in names:
            raise InvalidInputError(f"model must be one of this run's: {', '.join(names)}; got {model_name!r}")
        return model_name

    def _make_runner(self, model_name: str, checkpoint: CheckpointInfo, seed: int | None = None) -> ModelRunner:
        info = self.record.models[model_name]
        settings = self.record.settings
        dataset = self._dataset
        model = info.built_in or self.user_models.get(model_name)
        if model is None:
            raise InvalidInputError(
                f"a run holds no code: pass load_run(..., models={{{model_name!r}: its builder}}), "
                "or --model package.module:name to `gtx export`"
            )
        spec = StoredTrainingSpec(
            partition=StoredPartition(
                dataset, checkpoint.domain, checkpoint.fold, settings.fold_count, settings.splits
            ),
            model=model,
            preprocessing=info.preprocessing,
            settings=settings,
            seed=settings.seed if seed is None else seed,
            device="cpu",
        )
        return ModelRunner(self._context, spec)

    def _select_samples(self, model_name: str) -> ExplainedSamples:
        info = self.record.models[model_name]
        runners = [self._make_runner(model_name, checkpoint) for checkpoint in info.checkpoints]
        splits = [runner.get_split(self.record.settings.split) for runner in runners]
        return ExplainedSamples.from_ids(splits, info.sample_ids)


@dataclass(frozen=True)
class Shift(_StoredRun[ShiftRecord]):
    """A finished `gtx shift`. Where it has one algorithm, held-out domain or seed, its methods need not name that.

    Attributes:
        folder: The study's directory.
        record: Its settings, models and tables.
    """

    user_model: _UserModel | None = field(default=None, repr=False)

    @property
    def summary(self) -> pd.DataFrame:
        """The differences between in and out of distribution, and the means over held-out domains."""
        return self.record.summary

    @property
    def differences(self) -> pd.DataFrame:
        """Each algorithm minus ERM, on the same samples."""
        return self.record.differences

    def model(self, algorithm: str | None = None, held_out: str | None = None, seed: int | None = None) -> nn.Module:
        """Return a trained model, on the CPU."""
        domain = None if held_out is None else str(held_out)
        matches = [
            info
            for info in self.record.models
            if algorithm in (None, info.algorithm) and domain in (None, info.held_out) and seed in (None, info.seed)
        ]
        if len(matches) != 1:
            choices = [(info.algorithm, info.held_out, info.seed) for info in self.record.models]
            raise InvalidInputError(
                f"algorithm, held_out and seed must select one model of {choices}, got {(algorithm, held_out, seed)}"
            )
        return self._restore_model(self._make_runner(matches[0]), matches[0].checkpoint_name)

    def samples(
        self, distribution: Literal["train", "id", "ood"] = "ood", held_out: str | None = None
    ) -> PreparedSplit:
        """Return one distribution's samples, with a `table` of them and `inputs(rows)` as the models take them."""
        if distribution not in ("train", "id", "ood"):
            raise InvalidInputError(f"distribution must be 'train', 'id' or 'ood', got {distribution!r}")
        models_by_domain = {info.held_out: info for info in self.record.models}
        domains = list(models_by_domain) if held_out is None else [str(held_out)]
        if len(domains) != 1 or domains[0] not in models_by_domain:
            raise InvalidInputError(f"held_out must be one of {', '.join(models_by_domain)}, got {held_out!r}")
        return self._make_runner(models_by_domain[domains[0]]).get_split(distribution)

    def _make_runner(self, info: ShiftModelInfo) -> ModelRunner:
        model = self.record.built_in_model or self.user_model
        if model is None:
            raise InvalidInputError("a study holds no code: pass load_shift(..., model=its builder)")
        dataset = self._dataset
        spec = MultiDomainTrainingSpec(
            partition=HeldOutPartition(dataset, info.held_out),
            model=model,
            settings=self.record.settings,
            seed=info.seed,
            device="cpu",
            algorithm=info.algorithm,
            hyperparameters=info.hyperparameters,
        )
        return ModelRunner(self._context, spec)


def load_run(
    folder: str | Path, *, data: str | Path | None = None, models: Mapping[str, ModelChoice] | None = None
) -> Run:
    """Open the directory of a `gtx run`.

    Args:
        folder: The run's directory.
        data: The dataset directory, if it is neither where it was relative to the run nor relative to the working
            directory.
        models: The builders or modules of your own models, by their name in the tables.

    Returns:
        The run.

    Raises:
        InvalidInputError: `folder` holds no finished `gtx run`.
        CorruptFileError: A file differs from what the run wrote.
        FormatVersionError: A newer release wrote the run.

    Example:
        >>> run = gtx_eval.load_run("runs/demo")
        >>> run.results.query("metric == 'f1'")
    """
    record = read_record(Path(folder))
    if not isinstance(record, RunRecord):
        raise InvalidInputError(f"{folder} was made by `gtx shift`, not by `gtx run`: open it with load_shift")
    return Run(Path(folder), record, data, models or {})


def load_shift(folder: str | Path, *, data: str | Path | None = None, model: ModelChoice | None = None) -> Shift:
    """Open the directory of a `gtx shift`.

    Args:
        folder: The study's directory.
        data: The dataset directory, if it is neither where it was relative to the study nor relative to the working
            directory.
        model: The builder or module, if the study trained your own model.

    Returns:
        The study.

    Raises:
        InvalidInputError: `folder` holds no finished `gtx shift`.
        CorruptFileError: A file differs from what the study wrote.
        FormatVersionError: A newer release wrote the study.

    Example:
        >>> study = gtx_eval.load_shift("runs/demo-shift")
        >>> study.summary
    """
    record = read_record(Path(folder))
    if not isinstance(record, ShiftRecord):
        raise InvalidInputError(f"{folder} was made by `gtx run`, not by `gtx shift`: open it with load_run")
    return Shift(Path(folder), record, data, model)


def _find_dataset_root(info: DatasetInfo, run_directory: Path) -> str | Path:
    """Return the first candidate directory that holds the run's version of the config."""
    candidates = [Path(info.root), Path(_DEFAULT_DATASET_DIRECTORY)]
    if info.root_from_run is not None:
        original_directory = run_directory.resolve()
        if original_directory.parent.name == ARCHIVE_DIRECTORY_NAME:
            candidates.insert(0, original_directory.parents[1] / info.root_from_run)
        candidates.insert(0, original_directory / info.root_from_run)
    for candidate in filter(Path.is_dir, candidates):
        with suppress(GtxError, OSError):
            if hub_datasets.read_manifest(info.name, candidate).digest == info.digest:
                return candidate
    if info.root_from_run is None:
        return info.root  # a Hub id, or a path of format 1, whose error names it
    raise InvalidInputError(f"{run_directory}: this run's version of {info.name} is not in {info.root}; pass data=")
