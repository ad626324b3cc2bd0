"""Series: each sample is a window of sensor readings, of shape (time, sensors)."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from datasets import Dataset
from numpy.typing import NDArray
from torch import Tensor, nn

import hub_datasets
from gtx_eval.explain.problem import Problem, TrainingData
from gtx_eval.models.series import MIN_STD
from gtx_eval.tasks.base import (
    FeatureMap,
    FloatArray,
    GroundTruth,
    Indices,
    InputConfig,
    ModelAdapter,
    PreparedSplit,
    Preprocessor,
    SampleSet,
)
from gtx_eval.tasks.classifier import predict_classes, to_two_class_logits, wrap_classifier
from gtx_eval.tasks.domain_models import DomainModels, select_domain_model
from gtx_eval.tasks.feature_maps import make_shape_error
from gtx_eval.tasks.sampling import select_evenly_spaced, split_into_batches
from hub_datasets import Manifest
from hub_datasets.errors import InvalidInputError
from hub_datasets.loaders.windows import compute_run_offsets
from hub_datasets.storage.constant_events import get_constant_events, name_events
from hub_datasets.storage.loading import read_arrow_columns

BATCH_SIZE = 128
MAX_STATISTICS_ROWS = 50_000
_MIN_BATCH_ROWS = 2048  # a smaller batch of short windows spends its time in Python
_MAX_NORMAL_TRAINING_WINDOWS = 2048
_MAX_ANOMALOUS_TRAINING_WINDOWS = 256
_MEDIAN_BATCH_CELLS = 1 << 22

predict_windows = functools.partial(predict_classes, batch_size=BATCH_SIZE, count_multiplier=20)


class SeriesSamples(SampleSet):
    """The windows of one split.

    Attributes:
        windows: Which dataset rows form each window.
        row_domains: The domain of each dataset row.
        domains: The domains that have a window.
        domain_codes: The index in `domains` of each window's domain.
    """

    def __init__(self, dataset: Dataset, manifest: Manifest, input_config: InputConfig) -> None:
        super().__init__(dataset, manifest, input_config)
        windows = hub_datasets.windows(dataset, input_config.window, unannotated=True)
        if not len(windows):
            raise InvalidInputError(
                f"window (--window) is {input_config.window} rows, but every segment of this split is shorter; "
                "lower --window"
            )
        self.windows = windows
        self.row_domains = read_arrow_columns(dataset, ["domain"])["domain"].to_pandas()
        self.table = pd.DataFrame(
            {
                "id": windows.ids,
                "group": windows.groups,
                "domain": windows.domains,
                "y": windows.labels,
                "has_mask": windows.annotated & (windows.y[windows.ends] == 1),
                "is_negative": windows.labels == 0,
                "event": windows.events,
                "has_constant_mask": self._find_constant_masks(),
            }
        )
        self.domain_codes, self.domains = pd.factorize(self.table["domain"])

    @functools.cached_property
    def readings(self) -> FloatArray:
        """The (rows, sensors) values: in their original units for pooled scaling, and otherwise as stored.

        A stored series is scaled by its own domain's statistics, which would not exist for an unseen domain.
        """
        stored: FloatArray = self.windows.x
        if self.input_config.scaling != "pooled":
            return stored
        # A sensor's offset may exceed its range by more than float32 can resolve.
        readings = stored.astype(np.float64)
        for domain, rows in self._rows_by_domain.items():
            # A domain without training rows is stored unscaled.
            if self.manifest.raw or domain not in self.manifest.scaling:
                continue
            minimum = np.array(self.manifest.scaling[domain]["min"], float)
            maximum = np.array(self.manifest.scaling[domain]["max"], float)
            readings[rows] = readings[rows] * np.where(maximum > minimum, maximum - minimum, 1) + minimum
        return readings

    @functools.cached_property
    def _history_lengths(self) -> Indices:
        """The number of consecutive rows of its segment that precede each dataset row."""
        return compute_run_offsets(self.dataset)

    @functools.cached_property
    def _rows_by_domain(self) -> dict[str, Indices]:
        return dict(self.row_domains.groupby(self.row_domains).indices)

    def find_domain_rows(self, domain: str | None) -> Indices:
        """Return the dataset rows of `domain`, or all rows if it is None or has none."""
        if domain is None or domain not in self._rows_by_domain:
            return np.arange(len(self.row_domains))
        return self._rows_by_domain[domain]

    def select_normal_rows(self, rows: Indices) -> Indices:
        """Return those of `rows` that have the label 0, or all if none has."""
        normal_rows: Indices = rows[self.windows.y[rows] == 0]
        return normal_rows if len(normal_rows) else rows

    def find_normal_windows(self, history: int) -> Indices:
        """Return the indices of the windows without a positive row, in themselves or in the `history` rows before."""
        starts = self.get_start_rows(np.arange(len(self.table)))
        history_starts = starts - np.minimum(self._history_lengths[starts], history)
        positive_counts = np.append(0, np.cumsum(self.windows.y != 0))
        return np.flatnonzero(positive_counts[self.windows.ends + 1] == positive_counts[history_starts])

    def get_start_rows(self, indices: Indices) -> Indices:
        """Return the first dataset row of each window."""
        return self.windows.ends[indices] - (self.windows.size - 1)

    def compute_recent_medians(self, rows: Indices, history: int) -> FloatArray:
        """Return, for each of `rows`, each sensor's lower median over up to `history` earlier rows of its segment.

        Missing readings are ignored. Where no earlier reading exists, the result is the row's own reading.
        """
        distances = np.arange(1, history + 1)
        medians = []
        for batch in split_into_batches(rows, max(1, _MEDIAN_BATCH_CELLS // (history * self.readings.shape[1]))):
            earlier_readings = self.readings[np.maximum(batch[:, None] - distances, 0)]
            earlier_readings[distances > self._history_lengths[batch, None]] = np.nan
            batch_medians = torch.from_numpy(earlier_readings).nanmedian(1).values.numpy()
            medians.append(np.where(np.isnan(batch_medians), self.readings[batch], batch_medians))
        return np.concatenate(medians)

    def get_map_shape(self, index: int) -> tuple[int, ...]:
        return self.input_config.window, len(self.manifest.feature_names)

    def get_ground_truth(self, indices: Indices) -> GroundTruth:
        return {"masks": self.windows.gather(self.windows.explanation, indices)}

    def _find_constant_masks(self) -> NDArray[np.bool_]:
        """Return whether all marked sensors are constant in the event of each window's last positive row."""
        events = get_constant_events(self.manifest, lambda: [self.dataset])
        keys = {(event.domain, event.name) for event in events if event.is_fully_constant}
        has_constant_mask = np.zeros(len(self.windows), bool)
        if keys:
            indices = np.flatnonzero(self.windows.labels)
            positives = self.windows.select(indices)
            names = name_events(pa.table({"event": pa.array(positives.events, pa.string()), "group": positives.groups}))
            has_constant_mask[indices] = [key in keys for key in zip(positives.domains, names.to_pylist(), strict=True)]
        return has_constant_mask


@dataclass(frozen=True, kw_only=True)
class SensorStatistics:
    """Statistics of training rows, with a value for each sensor.

    Attributes:
        offset: Subtracted from the readings.
        scale: Divides those differences.
        mean: The mean of the normal rows, after scaling.
        std: The standard deviation of the normal rows, after scaling.
    """

    offset: FloatArray
    scale: FloatArray
    mean: FloatArray
    std: FloatArray


class SeriesPreprocessor(Preprocessor[SeriesSamples]):
    """Scales each sensor to its training range, and replaces missing readings by the mean of the normal rows.

    On the stored splits, scaling by domain changes nothing. It gives a fold, or a raw config, its own statistics. With
    a `history`, an input is the scaled change from the recent median, and a missing reading counts as no change.

    Args:
        get_domain_statistics: Returns the training statistics of a domain, or of all domains for None.
    """

    def __init__(self, get_domain_statistics: Callable[[str | None], SensorStatistics]) -> None:
        self._get_domain_statistics = get_domain_statistics

    def get_statistics(self, samples: SeriesSamples, indices: Indices) -> SensorStatistics:
        """Return the statistics that apply to each window, as arrays of shape (windows, 1, sensors)."""
        codes, inverse = np.unique(samples.domain_codes[indices], return_inverse=True)
        is_pooled = samples.input_config.scaling == "pooled"
        by_domain = [self._get_domain_statistics(None if is_pooled else samples.domains[code]) for code in codes]
        return SensorStatistics(
            offset=np.stack([statistics.offset for statistics in by_domain])[inverse, None],
            scale=np.stack([statistics.scale for statistics in by_domain])[inverse, None],
            mean=np.stack([statistics.mean for statistics in by_domain])[inverse, None],
            std=np.stack([statistics.std for statistics in by_domain])[inverse, None],
        )

    def transform(self, samples: SeriesSamples, indices: Indices) -> Tensor:
        if not samples.input_config.history:
            return torch.from_numpy(self.scale_windows(samples, indices))
        medians = samples.compute_recent_medians(samples.get_start_rows(indices), samples.input_config.history)
        changes = samples.windows.gather(samples.readings, indices) - medians[:, None]
        return torch.from_numpy(changes / self.get_statistics(samples, indices).scale).float().nan_to_num()

    def scale_windows(self, samples: SeriesSamples, indices: Indices) -> FloatArray:
        """Return the scaled readings of these windows, without subtracting their recent median."""
        values = samples.windows.gather(samples.readings, indices)
        if samples.input_config.scaling != "stored":
            statistics = self.get_statistics(samples, indices)
            values = (values - statistics.offset) / statistics.scale
        is_missing = np.isnan(values)
        if is_missing.any():
            values = np.where(is_missing, self.get_statistics(samples, indices).mean, values)
        return values.astype(np.float32, copy=False)


class SeriesSplit(PreparedSplit):
    """Windows with the statistics of their training split, which are computed when first needed."""

    samples: SeriesSamples
    preprocessor: SeriesPreprocessor

    def __init__(
        self,
        dataset: Dataset,
        manifest: Manifest,
        input_config: InputConfig,
        get_train: Callable[[], PreparedSplit] | None,
    ) -> None:
        super().__init__(SeriesSamples(dataset, manifest, input_config), get_train)
        self._get_own_statistics = functools.cache(functools.partial(_compute_statistics, self.samples))
        self._training_data: dict[str, TrainingData] = {}
        self.preprocessor = SeriesPreprocessor(lambda domain: self.train._get_own_statistics(domain))

    def get_statistics(self, indices: Indices) -> SensorStatistics:
        """Return the training statistics of each window, as arrays of shape (windows, 1, sensors)."""
        return self.preprocessor.get_statistics(self.samples, indices)

    def get_training_data(self, domain: str) -> TrainingData:
        """Return training windows and their labels: of `domain`, or of all domains if it has none."""
        train = self.train
        if domain not in train._training_data:
            table = train.table
            if domain in train.samples.domains:
                table = table[table["domain"] == domain]
            class_indices = []
            for label, index in table.index.groupby(table["y"]).items():
                max_count = _MAX_ANOMALOUS_TRAINING_WINDOWS if label else _MAX_NORMAL_TRAINING_WINDOWS
                class_indices.append(select_evenly_spaced(index.to_numpy(), max_count))
            indices = np.concatenate(class_indices)
            train._training_data[domain] = train.inputs(indices), train.get_training_targets(indices)
        return train._training_data[domain]

    def adapt_model(self, model: nn.Module) -> ModelAdapter:
        return _SeriesModelAdapter(model, self)

    def to_feature_map(self, index: int, attribution: FloatArray) -> FeatureMap:
        shape = self.samples.get_map_shape(index)
        sensor_count = shape[1]
        if attribution.shape not in (shape, (1, sensor_count), (sensor_count,)):
            raise make_shape_error(attribution, shape, f"one value per sensor, {(sensor_count,)}")
        return FeatureMap(
            magnitude=np.broadcast_to(np.abs(attribution), shape), signed=np.broadcast_to(attribution, shape)
        )

    def get_example(self, index: int) -> dict[str, object]:
        indices = np.array([index])
        return {
            "x": self.preprocessor.scale_windows(self.samples, indices)[0],
            "explanation": self.samples.get_ground_truth(indices)["masks"][0],
        }


class _SeriesModelAdapter(ModelAdapter[SeriesSplit]):
    """Each sensor is one feature group.

    Its baseline is the mean of its normal training readings or, with a `history`, its recent median: the input 0.
    """

    def compute_outputs(self, indices: Indices) -> Tensor:
        if not isinstance(self.model, DomainModels):
            return super().compute_outputs(indices)
        logits = [
            to_two_class_logits(self.model[domain](self.split.inputs(domain_indices).to(self.device)))
            for domain, domain_indices in self._group_by_domain(indices)
        ]
        return torch.cat(logits)

    def make_problems(self, indices: Indices, *, center_logits: bool = True) -> list[Problem]:
        return [
            self._make_problem(domain_indices, domain, center_logits)
            for domain, domain_indices in self._group_by_domain(indices)
        ]

    def _group_by_domain(self, indices: Indices) -> list[tuple[str, Indices]]:
        """Split `indices` into consecutive parts of one domain."""
        samples = self.split.samples
        return [
            (samples.domains[code], np.array(list(domain_indices)))
            for code, domain_indices in itertools.groupby(indices, lambda index: samples.domain_codes[index])
        ]

    def _make_problem(self, indices: Indices, domain: str, center_logits: bool) -> Problem:
        device = self.device
        inputs = self.split.inputs(indices).to(device)
        _, window, sensor_count = inputs.shape
        baselines = torch.zeros_like(inputs)
        if not self.split.samples.input_config.history:
            baselines.copy_(torch.from_numpy(self.split.get_statistics(indices).mean))
        return Problem(
            modality="series",
            model=wrap_classifier(select_domain_model(self.model, domain), center_logits=center_logits),
            inputs=inputs,
            target=torch.from_numpy(self.split.samples.get_explained_classes(indices)).to(device),
            baselines=baselines,
            feature_mask=torch.arange(sensor_count, device=device).expand(1, window, sensor_count),
            window=(window, 1),
            batch_size=max(BATCH_SIZE, _MIN_BATCH_ROWS // window),
            train=functools.partial(self.split.get_training_data, domain),
        )


def _compute_statistics(samples: SeriesSamples, domain: str | None) -> SensorStatistics:
    """Compute the statistics of one domain's rows, or of all rows if `domain` is None or has no row."""
    rows = samples.find_domain_rows(domain)
    offset, scale = _compute_range(samples.readings, rows)
    if samples.input_config.scaling == "stored":
        offset = np.zeros_like(offset)
        scale = np.ones_like(scale)
    selected_rows = select_evenly_spaced(samples.select_normal_rows(rows), MAX_STATISTICS_ROWS)
    scaled = np.ma.masked_invalid((samples.readings[selected_rows].astype(np.float64) - offset) / scale)
    return SensorStatistics(
        offset=offset,
        scale=scale,
        mean=scaled.mean(0).filled(0).astype(np.float32),
        std=np.maximum(scaled.std(0).filled(0).astype(np.float32), MIN_STD),
    )


def _compute_range(readings: FloatArray, rows: Indices) -> tuple[FloatArray, FloatArray]:
    """Return each sensor's minimum and range, ignoring NaN. A constant sensor gets the range 1."""
    minima = []
    maxima = []
    for batch in split_into_batches(rows, MAX_STATISTICS_ROWS):
        values = readings[batch]
        minima.append(np.fmin.reduce(values))
        maxima.append(np.fmax.reduce(values))
    minimum = np.nan_to_num(np.fmin.reduce(minima))
    maximum = np.nan_to_num(np.fmax.reduce(maxima))
    return minimum, np.where(maximum > minimum, maximum - minimum, np.float32(1))
