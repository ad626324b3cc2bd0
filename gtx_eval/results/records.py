"""Typed records of a finished `gtx run` or `gtx shift`. They need no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gtx_eval.results.settings import RunSettings, ShiftSettings

MODEL_ROW = "model"  # the `method` of the rows that need no attribution method, such as the model's accuracy
MEAN_DOMAIN = "(mean)"  # the `held_out` of a mean over the held-out domains

type Curve = Mapping[str, Sequence[float]]


@dataclass(frozen=True, kw_only=True)
class DatasetInfo:
    """The config that a run used.

    Attributes:
        name: The config's name.
        root: A Hub id, or the dataset directory relative to the working directory of the run. Format 1 may hold an
            absolute path.
        root_from_run: The dataset directory relative to the run's directory, or None for a Hub id or format 1.
        revision: The requested Hub revision.
        digest: The SHA-256 of the config's manifest.
        modality: "series", "image", "text", "graph" or "grid".
        is_synthetic: Whether the data is simulated.
        is_partial: Whether the config holds only a part of the publisher's data.
        is_restricted: Whether the config is built in and may not be redistributed.
        credit: The data's authors.
        licence: The data's licence.
        feature_names: The names of sensors, channels or node features.
        has_offensive_content: Whether a report hides the examples until they are opened.
    """

    name: str
    root: str
    root_from_run: str | None
    revision: str | None
    digest: str
    modality: str
    is_synthetic: bool
    is_partial: bool
    is_restricted: bool
    credit: str
    licence: str
    feature_names: Sequence[str]
    has_offensive_content: bool = False


@dataclass(frozen=True, kw_only=True)
class MethodIdentity:
    """What produced a method's attributions. Equal identities on the same model and samples mean equal maps.

    Attributes:
        built_in: The name of a built-in method.
        qualified_name: `module:name` of a user's method.
        arguments: The settings that a built-in method reads, or the literal arguments bound to a user's method.
        code_hash: The hash of GTX's attribution code, for a built-in method.
        maps_digest: The digest of the maps, for every method that is not built in.
    """

    built_in: str | None = None
    qualified_name: str | None = None
    arguments: Mapping[str, object] = field(default_factory=dict)
    code_hash: str | None = None
    maps_digest: str | None = None


@dataclass(frozen=True, kw_only=True)
class Example:
    """One sample that a report draws with one method's map.

    Attributes:
        rank: "best", "typical" or "worst", by the mean average precision of the model's methods.
        sample_id: The sample's id.
        average_precision: The map's average precision, or NaN without a mask.
        attribution: The map.
        sample: `x`, `explanation` and the plot's options.
    """

    rank: str
    sample_id: str
    average_precision: float
    attribution: NDArray[np.floating]
    sample: Mapping[str, object]


@dataclass(frozen=True, kw_only=True)
class VariantSelection:
    """How `--select` chose a method: the validation score of each of its variants, by name, in `metric`."""

    metric: str
    scores: Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class MethodInfo:
    """One method's results on one model, apart from its table rows.

    Attributes:
        identity: What produced the maps. Format 1 does not record it.
        is_model_free: Whether the method is a control that explains nothing, which tables label "(baseline)".
        cache_files: The files under cache/ that hold the maps, in sample order. Empty if they are not stored.
        seconds_per_sample: The method's time, if it ran in a job.
        pr_curve: Points of the precision-recall curve.
        roc_curve: Points of the ROC curve.
        examples: The best, the median and the worst sample.
        selection: The validation scores by which this variant was selected, if it was.
    """

    identity: MethodIdentity | None
    is_model_free: bool
    cache_files: Sequence[str]
    seconds_per_sample: float | None
    pr_curve: Curve
    roc_curve: Curve
    examples: Sequence[Example]
    selection: VariantSelection | None = None


@dataclass(frozen=True, kw_only=True)
class CheckpointInfo:
    """The weights of one domain or fold. `file_name` is None for a model that is used as it is built."""

    domain: str | None
    fold: int | None
    file_name: str | None
    digest: str


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """One model of a `gtx run`.

    Attributes:
        built_in: The built-in name, Hub id or directory. None for a user's builder or module.
        code: `built_in`, or a digest of a user's source files and outputs.
        preprocessing: How inputs were prepared. None in format 1, which always used ImageNet's statistics.
        checkpoints: One for each domain and fold.
        sample_ids: The explained samples.
        evaluation_sample_counts: The number of samples behind each figure of the model's performance.
        methods: The methods that were scored.
        repeats: The same model with each seed after the first, without examples.
    """

    built_in: str | None
    code: str
    preprocessing: Mapping[str, object] | None
    checkpoints: Sequence[CheckpointInfo]
    sample_ids: Sequence[str]
    evaluation_sample_counts: Mapping[str, int]
    methods: Mapping[str, MethodInfo]
    repeats: Sequence[ModelInfo] = ()


@dataclass(frozen=True, kw_only=True)
class ReusedJobs:
    """How many jobs of one stage, model and method were read from the cache."""

    stage: str
    model: str
    method: str | None
    reused_count: int
    job_count: int


@dataclass(frozen=True, kw_only=True)
class BaseRecord:
    """What both commands record.

    Attributes:
        dataset: The config.
        versions: Library versions, by distribution name.
        device: The device that the jobs used.
        notes: What a reader of the results should know.
        failures: Error messages, by the model or method that failed.
        reused: The results that were read from the cache.
        results: The rows of results.csv.
    """

    dataset: DatasetInfo
    versions: Mapping[str, str]
    device: str
    notes: Sequence[str]
    failures: Mapping[str, str]
    reused: Sequence[ReusedJobs]
    results: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class RunRecord(BaseRecord):
    """A finished `gtx run`.

    Attributes:
        settings: The settings.
        models: The models that have results.
        merged_models: Those among them whose results come from an earlier command in the same directory.
        pairs: The rows of pairs.csv.
        samples: The rows of samples.csv.
        seeds: The rows of seeds.csv, or None for a run with one seed.
    """

    settings: RunSettings
    models: Mapping[str, ModelInfo]
    merged_models: Sequence[str] = ()
    pairs: pd.DataFrame
    samples: pd.DataFrame
    seeds: pd.DataFrame | None = None

    def drop_examples(self) -> Self:
        """Return a copy that holds no sample of the data."""
        models = {
            model_name: replace(
                model, methods={name: replace(method, examples=()) for name, method in model.methods.items()}
            )
            for model_name, model in self.models.items()
        }
        return replace(self, models=models)

    def list_artifacts(self) -> list[str]:
        """List the checkpoints and cache files that the record refers to, relative to the run's directory."""
        paths: list[str] = []
        for model in (repeat for first in self.models.values() for repeat in (first, *first.repeats)):
            paths += [f"checkpoints/{info.file_name}" for info in model.checkpoints if info.file_name]
            paths += [f"cache/{name}" for method in model.methods.values() for name in method.cache_files]
        return paths


@dataclass(frozen=True, kw_only=True)
class ShiftExample:
    """The held-out sample that a report draws. `attributions` is indexed by method, and then by algorithm."""

    sample_id: str
    label: str | None
    inputs: NDArray[np.floating]
    mask: NDArray[np.bool_] | None
    attributions: Mapping[str, Mapping[str, NDArray[np.floating]]]


@dataclass(frozen=True, kw_only=True)
class HeldOutDomainInfo:
    """The samples that were explained while one domain was held out."""

    sample_ids: Mapping[Literal["id", "ood"], Sequence[str]]
    example: ShiftExample | None


@dataclass(frozen=True, kw_only=True)
class ShiftModelInfo:
    """The model with the lowest validation loss, for one algorithm, held-out domain and seed."""

    algorithm: str
    held_out: str
    seed: int
    hyperparameters: Mapping[str, float]
    checkpoint_name: str
    digest: str
    validation_loss: float


@dataclass(frozen=True, kw_only=True)
class ShiftRecord(BaseRecord):
    """A finished `gtx shift`.

    Attributes:
        settings: The settings.
        built_in_model: The model's built-in name, Hub id or directory. None for a user's builder or module.
        algorithms: The training algorithms.
        methods: The attribution methods, with their identities.
        reference: The known importance of each channel or sensor. Empty if there is none.
        held_out: The held-out domains that have results.
        models: The selected models.
        summary: The rows of summary.csv.
        differences: The rows of differences.csv.
        seeds: The rows of seeds.csv.
    """

    settings: ShiftSettings
    built_in_model: str | None
    algorithms: Sequence[str]
    methods: Mapping[str, MethodIdentity]
    reference: Sequence[float]
    held_out: Mapping[str, HeldOutDomainInfo]
    models: Sequence[ShiftModelInfo]
    summary: pd.DataFrame
    differences: pd.DataFrame
    seeds: pd.DataFrame

    def drop_examples(self) -> Self:
        """Return a copy that holds no sample of the data."""
        return replace(self, held_out={name: replace(info, example=None) for name, info in self.held_out.items()})

    def list_artifacts(self) -> list[str]:
        """List the checkpoints that the record refers to, relative to the run's directory."""
        return [f"checkpoints/{model.checkpoint_name}" for model in self.models]


type Record = RunRecord | ShiftRecord
