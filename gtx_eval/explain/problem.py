"""The input of an attribution method."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
lazy from transformers import PreTrainedTokenizerBase

type TrainingData = tuple[Tensor | list[Tensor], Tensor]
# `dataclass` evaluates annotations, which would import transformers. An alias is evaluated only when its value is read.
type _Tokenizer = PreTrainedTokenizerBase


@dataclass(frozen=True)
class Problem:
    """Everything that an attribution method receives. It never contains a ground-truth mask.

    Attributes:
        modality: "series", "image", "text", "graph" or "grid".
        model: Maps a batch like `inputs`, followed by `forward_args`, to (batch, outputs).
        inputs: The samples to explain. Texts and graphs differ in length, so a batch has one sample or is padded.
        target: The index of the output to explain, per sample.
        baselines: The values that represent absent features, with the shape of `inputs`.
        feature_mask: The group (sensor, patch, word or node) of each feature. It broadcasts to `inputs`, and differs
            between samples only in a batch with `forward_args` or `valid_mask`.
        window: The shape of one group within a sample, for sliding-window methods.
        batch_size: The number of inputs in one forward pass.
        train: Returns training inputs and their labels.
        layer: The default of layer methods, if the model has one: a submodule of `model`. For images it outputs
            (batch, channels, height, width), which for a transformer is its patch tokens as a grid. For text it
            outputs (batch, tokens, width).
        forward_args: Further positional arguments of `model`, such as an attention mask, with one row per sample.
        valid_mask: For a padded batch, a boolean (batch, length) tensor that is false where axis 1 of `inputs` is
            padding. The model's outputs must not depend on the padding.
        padded_axes: For each of `forward_args`, the axes that are padded like axis 1 of `inputs`. Setting it declares
            that all padding is at the end, so that each forward pass can be cropped to its longest sample.
        seeds: One integer per sample, from which built-in methods draw that sample's random numbers.
        tokenizer: A text model's tokenizer.
        input_ids: The (batch, tokens) ids whose embeddings are `inputs`.
        generated_token_count: If the output is the log-probability of a generated answer, that answer's length.
        evaluate_ablations: For a problem of one sample, a faster way to compute `evaluate_coalitions`. It maps a
            boolean (count, groups) tensor, of at most `batch_size` rows, to the (count,) target outputs with the false
            groups at their baseline. Set it to None when replacing `model`, `inputs` or `baselines`.
    """

    modality: str
    model: nn.Module
    inputs: Tensor
    target: Tensor
    baselines: Tensor
    feature_mask: Tensor
    window: tuple[int, ...]
    batch_size: int
    train: Callable[[], TrainingData]
    layer: nn.Module | None = None
    forward_args: tuple[Tensor, ...] = ()
    valid_mask: Tensor | None = None
    padded_axes: tuple[tuple[int, ...], ...] | None = None
    seeds: Tensor | None = None
    tokenizer: _Tokenizer | None = None
    input_ids: Tensor | None = None
    generated_token_count: int | None = None
    evaluate_ablations: Callable[[Tensor], Tensor] | None = None

    def select_samples(self, indices: slice | list[int]) -> Problem:
        """Return the problem of the samples at `indices`, which may repeat."""
        return replace(
            self,
            inputs=self.inputs[indices],
            target=self.target[indices],
            baselines=self.baselines[indices],
            feature_mask=self.feature_mask if len(self.feature_mask) == 1 else self.feature_mask[indices],
            forward_args=tuple(argument[indices] for argument in self.forward_args),
            valid_mask=None if self.valid_mask is None else self.valid_mask[indices],
            seeds=None if self.seeds is None else self.seeds[indices],
            input_ids=None if self.input_ids is None else self.input_ids[indices],
        )

    def draw_seeds(self) -> Tensor:
        """Return `seeds`, or if it is None, draw one per sample from torch's global generator."""
        return torch.randint(2**62, (len(self.inputs),)) if self.seeds is None else self.seeds

    def make_generators(self) -> list[torch.Generator]:
        """Create a CPU generator per sample, so that draws depend on neither the batch nor the device."""
        return [torch.Generator().manual_seed(seed) for seed in self.draw_seeds().tolist()]

    def iterate_batches(self, batch_size: int | None = None) -> Iterator[Problem]:
        """Yield consecutive problems of at most `batch_size` samples, by default the problem's own batch size."""
        batch_size = batch_size or self.batch_size
        for start in range(0, len(self.inputs), batch_size):
            yield self.select_samples(slice(start, start + batch_size))
