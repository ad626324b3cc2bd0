"""The interfaces through which the benchmark reads the samples of a modality, and runs a model on them.

A `SampleSet` holds data and ground truth. A `Preprocessor` is fitted on the training split. A `PreparedSplit` pairs the
two, and a `ModelAdapter` connects it to one model. Every `indices` argument holds positions in `SampleSet.table`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, NotRequired, Self, TypedDict

import numpy as np
import pandas as pd
import torch
from datasets import Dataset
from numpy.typing import NDArray
from torch import Tensor, nn

from gtx_eval.explain.problem import Problem
from gtx_eval.models.resnet import IMAGENET_MEAN, IMAGENET_STD
from hub_datasets import Manifest
from hub_datasets.errors import InvalidInputError

type Indices = NDArray[np.intp]
type FloatArray = NDArray[np.floating]


@dataclass(frozen=True)
class InputConfig:
    """How stored rows become a model's inputs.

    Attributes:
        window: Rows in a series window.
        history: If not 0, each sensor's median over this many rows before a series window is subtracted from it.
        image_size: Side length of an image, in pixels.
        keep_aspect_ratio: Whether images get the aspect ratio of the training images, at the area of a square of
            `image_size`. Otherwise they are resized to that square.
        tokenizer: Hub id or directory of a text model's tokenizer.
        scaling: For series: "per_domain" fits each domain's range on its training rows, "pooled" fits one range on all
            training rows in their original units, and "stored" leaves the stored values.
        mean: Per-channel mean that normalises images.
        std: Per-channel standard deviation that normalises images.
        splits: Whether the rows are those of the stored splits or of the publisher's.
        prompt: The template of a generative model's input, or None for the default template.
    """

    window: int = 100
    image_size: int = 256
    keep_aspect_ratio: bool = False
    tokenizer: str | None = None
    scaling: Literal["per_domain", "pooled", "stored"] = "per_domain"
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    splits: Literal["stored", "source"] = "stored"
    prompt: str | None = None
    history: int = 0


class GroundTruth(TypedDict):
    """The scorer's arguments that describe masks. `covers` applies to all samples; the others have an entry each."""

    masks: Sequence[object] | NDArray[np.bool_]
    covers: NotRequired[Literal["full"]]
    offsets: NotRequired[Sequence[NDArray[np.integer]]]
    contexts: NotRequired[Sequence[str]]


class SampleSet(ABC):
    """The samples of one split, with their labels and masks. It holds no model and no fitted statistics.

    Attributes:
        table: One row per sample: `id`, `group`, `domain`, `y`, `has_mask` (known and not empty) and `is_negative`.
            The optional column `has_constant_mask` is true where all marked sensors of the sample's event are constant.
    """

    table: pd.DataFrame

    def __init__(self, dataset: Dataset, manifest: Manifest, input_config: InputConfig) -> None:
        self.dataset = dataset
        self.manifest = manifest
        self.input_config = input_config
        self.is_detection_task = manifest.config.task == "detection"
        self.n_classes = len(manifest.class_names) or 2

    def get_labels(self, indices: Indices) -> NDArray[np.int64]:
        """Return the class labels."""
        labels: NDArray[np.int64] = self.table["y"].to_numpy(np.int64)
        return labels[indices]

    def get_explained_classes(self, indices: Indices) -> NDArray[np.int64]:
        """Return the positive class in detection, whatever the label; otherwise the true class."""
        if self.is_detection_task:
            return np.ones(len(indices), np.int64)
        return self.get_labels(indices)

    def get_normal_indices(self) -> Indices:
        """Return the indices of the training samples with label 0, of which there must be at least one."""
        indices = np.flatnonzero(self.table["y"] == 0)
        if not len(indices):
            raise InvalidInputError("the training split has no normal sample: expected at least one with y = 0")
        return indices

    @abstractmethod
    def get_map_shape(self, index: int) -> tuple[int, ...]:
        """Return the shape of an attribution map with one value per feature."""

    @abstractmethod
    def get_ground_truth(self, indices: Indices) -> GroundTruth:
        """Return the masks. They are for the scorer only, never for a model or an explainer."""


class Preprocessor[SamplesT: SampleSet = Any](ABC):
    """Converts samples to model inputs, with statistics of the training split only."""

    @abstractmethod
    def transform(self, samples: SamplesT, indices: Indices) -> Tensor:
        """Return the model inputs of these samples, on the CPU."""


@dataclass(frozen=True)
class FeatureMap:
    """One sample's attribution at the resolution of its features.

    Attributes:
        magnitude: The sum of absolute values over channels, which the benchmark scores.
        signed: The sum over channels.
    """

    magnitude: FloatArray
    signed: FloatArray


class PreparedSplit(ABC):
    """A `SampleSet` with the `Preprocessor` that was fitted on its partition's training split."""

    samples: SampleSet
    preprocessor: Preprocessor

    def __init__(self, samples: SampleSet, get_train: Callable[[], PreparedSplit] | None) -> None:
        self.samples = samples
        self._get_train = get_train

    @property
    def table(self) -> pd.DataFrame:
        """The table of `samples`."""
        return self.samples.table

    @property
    def train(self) -> Self:
        """The training split. Raises `InvalidInputError` if the partition has none."""
        if self._get_train is None:
            return self
        train = self._get_train()
        assert isinstance(train, type(self))
        return train

    def inputs(self, rows: Indices) -> Tensor:
        """Return the inputs of the samples at these positions in `table`, as the models take them."""
        return self.preprocessor.transform(self.samples, rows)

    def get_training_targets(self, indices: Indices) -> Tensor:
        """Return what the task loss compares outputs with: labels, or standardised values with NaN where invalid."""
        return torch.from_numpy(self.samples.get_labels(indices))

    @abstractmethod
    def adapt_model(self, model: nn.Module) -> ModelAdapter:
        """Connect `model` to this split."""

    @abstractmethod
    def to_feature_map(self, index: int, attribution: FloatArray) -> FeatureMap:
        """Reduce an attribution that was made without a `ModelAdapter`, such as one from a file."""

    @abstractmethod
    def get_example(self, index: int) -> dict[str, object]:
        """Return what a report needs to draw the sample: `x`, `explanation` and the plot's options."""


def get_device(model: nn.Module) -> torch.device:
    """Return the device of the model's first parameter or buffer, or the CPU if it has none."""
    return next((tensor.device for tensor in chain(model.parameters(), model.buffers())), torch.device("cpu"))


class ModelAdapter[SplitT: PreparedSplit = Any](ABC):
    """One model on one `PreparedSplit`: its forward pass, explained output, baseline and layer.

    An adapter may cache what it derives from the model, so create another one after the weights change.
    """

    def __init__(self, model: nn.Module, split: SplitT) -> None:
        self.model = model
        self.split = split

    @property
    def device(self) -> torch.device:
        """The model's device."""
        return get_device(self.model)

    def compute_outputs(self, indices: Indices) -> Tensor:
        """Return the model's outputs, on its device."""
        outputs: Tensor = self.model(self.split.inputs(indices).to(self.device))
        return outputs

    @abstractmethod
    def make_problems(self, indices: Indices, *, center_logits: bool = True) -> list[Problem]:
        """Return problems whose concatenated inputs are these samples.

        Args:
            indices: The samples to explain.
            center_logits: Whether a classifier's mean logit is subtracted from each of its logits.
        """

    def to_feature_map(self, index: int, attribution: FloatArray) -> FeatureMap:
        """Reduce the attribution of one sample of `make_problems`."""
        return self.split.to_feature_map(index, attribution)

    def classify_without_tokens(self, index: int, keep: Tensor) -> Tensor | None:
        """Return a text classifier's (count, classes) logits with tokens deleted. Other models return None.

        Args:
            index: The sample.
            keep: A boolean (count, *map shape) tensor, which is false at the tokens to delete.
        """
        return None

    def describe_prediction(self, index: int) -> str | None:
        """Return the text that a report shows with the sample, such as a language model's answer, or None."""
        return None

    def describe_preprocessing(self) -> dict[str, object]:
        """Describe, in JSON values, how inputs are prepared and which layer Grad-CAM uses."""
        return {}
