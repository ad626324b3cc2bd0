"""The datasets and the model that one process keeps open during a run."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from datasets import Dataset

import hub_datasets
from gtx_eval.bench.partitions import DataPartition, DatasetReference
from gtx_eval.tasks import InputConfig, ModalityAdapter, ModelAdapter, PreparedSplit, get_modality_adapter
from hub_datasets import Manifest
from hub_datasets.errors import InvalidInputError


@dataclass(frozen=True)
class OpenDataset:
    """A config's manifest and stored splits."""

    manifest: Manifest
    splits: Mapping[str, Dataset]

    @property
    def adapter(self) -> ModalityAdapter:
        """The adapter of the config's modality."""
        return get_modality_adapter(self.manifest.config.modality)


class RunContext:
    """Caches what consecutive jobs share. Its memory is released with it."""

    def __init__(self) -> None:
        self.open_dataset = functools.lru_cache(2)(self._open_dataset)
        self.select_splits = functools.lru_cache(2)(self._select_splits)
        self.prepare_split = functools.lru_cache(8)(self._prepare_split)
        self._model_key: str | None = None
        self._model_adapter: ModelAdapter | None = None

    def get_or_create_model(self, key: str, create_adapter: Callable[[], ModelAdapter]) -> ModelAdapter:
        """Return the model of the previous call if it had the same `key`. Only one model is cached."""
        if self._model_adapter is None or key != self._model_key:
            self._model_adapter = None  # frees the previous model first
            self._model_adapter = create_adapter()
            self._model_key = key
        return self._model_adapter

    def clear(self) -> None:
        """Release everything at once, without waiting for the garbage collector."""
        self.open_dataset.cache_clear()
        self.select_splits.cache_clear()
        self.prepare_split.cache_clear()
        self._model_adapter = None

    def _open_dataset(self, reference: DatasetReference) -> OpenDataset:
        manifest = hub_datasets.read_manifest(reference.name, reference.root, reference.revision)
        if manifest.digest != reference.digest:
            raise InvalidInputError(f"{reference.root}: {reference.name} is not the version that this run began with")
        return OpenDataset(manifest, hub_datasets.load(reference.name, reference.root, reference.revision))

    def _select_splits(self, partition: DataPartition) -> dict[str, Dataset]:
        dataset = self.open_dataset(partition.dataset)
        return partition.select_splits(dataset.manifest, dataset.splits)

    def _prepare_split(self, partition: DataPartition, input_config: InputConfig, split_name: str) -> PreparedSplit:
        splits = self.select_splits(partition)
        if split_name not in splits:
            raise InvalidInputError(partition.describe_missing_split(split_name))
        get_training_split = None
        if split_name != "train":
            get_training_split = functools.cache(lambda: self.prepare_split(partition, input_config, "train"))
        dataset = self.open_dataset(partition.dataset)
        return dataset.adapter.prepare_split(splits[split_name], dataset.manifest, input_config, get_training_split)
