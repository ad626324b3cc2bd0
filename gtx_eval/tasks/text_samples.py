"""Texts and their tokens. A map has a value for each token of a sample's context."""

import functools
import itertools
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from datasets import Dataset
from numpy.typing import NDArray
from torch import Tensor, nn
lazy from tokenizers import Encoding

from gtx_eval.tasks.base import FeatureMap, FloatArray, GroundTruth, Indices, InputConfig, Preprocessor, SampleSet
from gtx_eval.tasks.feature_maps import make_shape_error, sum_channels
from gtx_eval.tasks.rows import read_masks, read_sample_table
from hub_datasets import Manifest
from hub_datasets.errors import InvalidInputError
from hub_datasets.loaders.text import TextFeatures, TokenWindow, get_tokenizer, text_features

MAX_CACHED_ENCODINGS = 64
MAX_TRAINING_TEXTS = 64
_CPU_TOKENS_PER_BATCH = 1024
_ACCELERATOR_TOKENS_PER_BATCH = 8192
_EMBEDDING_TOLERANCE = 1e-3
# Each CJK character counts as a word.
_WORD_PATTERN = r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+"
# These readers store a sentence pair as one context.
_PAIR_SEPARATORS_BY_READER = {"esnli": "\n"}


class TokenBatch(NamedTuple):
    """Token sequences that are padded at the end, each as (batch, tokens)."""

    input_ids: Tensor
    attention_mask: Tensor
    token_type_ids: Tensor

    def to(self, device: torch.device) -> TokenBatch:
        """Return this batch on `device`."""
        return TokenBatch(*(tensor.to(device) for tensor in self))


class ContextSamples(SampleSet):
    """The texts of one split. A subclass defines the tokens of a context."""

    def __init__(self, dataset: Dataset, manifest: Manifest, input_config: InputConfig) -> None:
        super().__init__(dataset, manifest, input_config)
        self.table = read_sample_table(dataset, has_negatives=manifest.config.has_negatives)
        self.tokenizer = get_tokenizer(input_config.tokenizer)
        self._texts = dataset.select_columns("x")

    @abstractmethod
    def get_offsets(self, index: int) -> NDArray[np.int64]:
        """Return the (tokens, 2) character spans of a context's tokens."""

    def get_text(self, index: int) -> dict[str, str]:
        """Return a sample's `context` and `question`."""
        text: dict[str, str] = self._texts[int(index)]["x"]
        return text

    def get_example(self, index: int) -> dict[str, object]:
        """Return what a report needs to draw the sample."""
        return {**self.dataset.select_columns(["x", "explanation"])[index], "offsets": self.get_offsets(index)}

    def get_map_shape(self, index: int) -> tuple[int, ...]:
        return (len(self.get_offsets(index)),)

    def get_ground_truth(self, indices: Indices) -> GroundTruth:
        return {
            "masks": read_masks(self.dataset, indices),
            "offsets": [self.get_offsets(index) for index in indices.tolist()],
            "contexts": [text["context"] for text in self._texts[indices.tolist()]["x"]],
        }


class TextSamples(ContextSamples):
    """Texts in overlapping token windows. A `window_index` is a position in `windows`, and an `index` one in `table`.

    Attributes:
        pair_separator: The character between the two sentences of each context, or None for single texts.
    """

    def __init__(self, dataset: Dataset, manifest: Manifest, input_config: InputConfig) -> None:
        super().__init__(dataset, manifest, input_config)
        self.is_answering_task = manifest.config.task == "answering"
        self.pair_separator = _PAIR_SEPARATORS_BY_READER.get(manifest.config.reader)
        self.encode_context = functools.lru_cache(MAX_CACHED_ENCODINGS)(self._encode_context)

    @functools.cached_property
    def windows(self) -> TextFeatures:
        """The token windows of all samples, in the samples' order. `get_window` returns what a model reads."""
        return text_features(self.dataset, self.tokenizer)

    def get_offsets(self, index: int) -> NDArray[np.int64]:
        return np.array(self.encode_context(index).offsets, np.int64).reshape(-1, 2)

    def get_window(self, window_index: int) -> TokenWindow:
        """Return one model input. A sentence pair has the tokenizer's pair encoding."""
        window = self.windows[window_index]
        if self.pair_separator is None:
            return window
        separator_offset = self.get_text(window.row)["context"].index(self.pair_separator)
        return _encode_as_pair(window, separator_offset, self.windows.question_template)

    def get_window_indices(self, index: int) -> range:
        """Return the indices of one sample's windows."""
        return range(*np.searchsorted(self.windows.rows, [index, index + 1]))

    def get_context_slice(self, window_index: int) -> slice[int, int, None]:
        """Return the positions of a window's context tokens among all tokens of that context."""
        starts = self.windows.vectors["context_start"]
        stops = self.windows.vectors["context_stop"]
        origin = starts[self.get_window_indices(self.windows.rows[window_index])[0]]
        return slice(starts[window_index] - origin, stops[window_index] - origin)

    def _encode_context(self, index: int) -> Encoding:
        context = self.get_text(index)["context"]
        encoding: Encoding = self.tokenizer(context, add_special_tokens=False, verbose=False).encodings[0]
        return encoding


class TextPreprocessor(Preprocessor[TextSamples]):
    """Pads token windows to the length of the batch's longest."""

    def transform(self, samples: TextSamples, indices: Indices) -> Tensor:
        """Return the token ids of each sample's first window."""
        windows = [samples.get_window(samples.get_window_indices(index)[0]) for index in indices]
        return collate_windows(windows, samples.tokenizer.pad_token_id or 0).input_ids


def pad_arrays(arrays: Iterable[NDArray[np.int64]], padding_value: int = 0) -> Tensor:
    """Stack vectors, each padded at its end to the length of the longest."""
    tensors = [torch.tensor(array) for array in arrays]
    return nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=padding_value)


def collate_windows(windows: Sequence[TokenWindow], pad_token_id: int) -> TokenBatch:
    """Pad `windows` to one batch, on the CPU."""
    return TokenBatch(
        input_ids=pad_arrays((window.input_ids for window in windows), pad_token_id),
        attention_mask=pad_arrays(np.ones_like(window.input_ids) for window in windows),
        token_type_ids=pad_arrays(window.token_type_ids for window in windows),
    )


def choose_batch_size(token_count: int, device: torch.device) -> int:
    """Return how many sequences of `token_count` tokens one forward pass takes."""
    tokens_per_batch = _CPU_TOKENS_PER_BATCH if device.type == "cpu" else _ACCELERATOR_TOKENS_PER_BATCH
    return max(1, tokens_per_batch // max(1, token_count))


def iterate_length_batches(lengths: Sequence[int], device: torch.device, size_factor: int = 1) -> Iterator[list[int]]:
    """Yield positions in `lengths`, from the longest sequence, in batches of `size_factor` times the usual tokens."""
    pending = iter(sorted(range(len(lengths)), key=lambda position: -lengths[position]))
    for longest in pending:
        batch_size = choose_batch_size(lengths[longest] // size_factor, device)
        yield [longest, *itertools.islice(pending, batch_size - 1)]


def find_words(text: str, *, with_punctuation: bool = False) -> list[re.Match[str]]:
    """Return the words of `text`. With `with_punctuation`, each other visible character is a word too."""
    return list(re.finditer(rf"{_WORD_PATTERN}|\S" if with_punctuation else _WORD_PATTERN, text))


def make_feature_groups(is_context: NDArray[np.bool_], word_indices: Indices) -> NDArray[np.int64]:
    """Return the group of each token: 0 outside the context, and consecutive numbers from 1 for the context's words."""
    groups = np.zeros(len(is_context), np.int64)
    groups[is_context] = 1 + np.unique(word_indices, return_inverse=True)[1]
    return groups


def sum_embedding_axis(attribution: FloatArray) -> FeatureMap:
    """Reduce an attribution of shape (tokens, width) or (tokens,) to a value for each token."""
    if attribution.ndim not in (1, 2):
        raise make_shape_error(attribution, "(tokens, width)", "(tokens,)")
    return sum_channels(attribution.reshape(len(attribution), -1), 1)


def expand_to_context(
    attribution: FloatArray, is_context: NDArray[np.bool_], context_slice: slice, context_length: int
) -> FeatureMap:
    """Map a window's attribution to its context. Other tokens get 0: the explained output does not depend on them.

    Args:
        attribution: The values of the window's tokens.
        is_context: Which of those tokens belong to the context.
        context_slice: Their positions among all tokens of the context.
        context_length: The number of tokens in the context.
    """
    token_map = sum_embedding_axis(attribution)
    if len(attribution) != len(is_context):
        raise make_shape_error(attribution, f"{len(is_context)} tokens, with the question and special ones")

    def expand_values(token_values: FloatArray) -> FloatArray:
        context_values = np.zeros(context_length, token_values.dtype)
        context_values[context_slice] = token_values[is_context]
        return context_values

    return FeatureMap(magnitude=expand_values(token_map.magnitude), signed=expand_values(token_map.signed))


@torch.no_grad()
def check_embedding_outputs(
    model: nn.Module, run_on_ids: Callable[[], Tensor], run_on_embeddings: Callable[[], Tensor]
) -> Tensor:
    """Return the outputs of `model`. Raise `InvalidInputError` if they differ between token ids and embeddings."""
    message = f"{type(model).__name__} cannot be explained: the methods need a model that accepts word embeddings"
    try:
        expected = run_on_ids()
        actual = run_on_embeddings()
    except (AttributeError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InvalidInputError(f"{message}, but it raised {type(error).__name__}: {error}") from error
    if not torch.allclose(actual, expected, rtol=_EMBEDDING_TOLERANCE, atol=_EMBEDDING_TOLERANCE):
        raise InvalidInputError(f"{message}, but its outputs for them differ from those for the token ids")
    return expected


def _encode_as_pair(window: TokenWindow, separator_offset: int, template: Sequence[tuple[int, int]]) -> TokenWindow:
    """Divide the context tokens of `window` at a character, and insert both parts in a tokenizer's pair `template`.

    The template holds (token id, token type) pairs, with a negative id in place of each text. If it has a single token
    type, as RoBERTa's does, the second sentence and what follows it get type 1, which such a network never receives.
    """
    context_ids = window.input_ids[window.is_context]
    context_offsets = window.offsets[window.is_context]
    sentences = iter(np.split(context_ids, [np.count_nonzero(context_offsets[:, 0] <= separator_offset)]))
    segments = [next(sentences) if token_id < 0 else [token_id] for token_id, _ in template]
    template_ids, template_types = np.array(template).T
    if not template_types.any():
        template_types = (np.cumsum(template_ids < 0) == 2).astype(np.int64)
    segment_lengths = [len(segment) for segment in segments]
    is_context = np.repeat(template_ids < 0, segment_lengths)
    offsets = np.zeros((len(is_context), 2), np.int64)
    offsets[is_context] = context_offsets
    return replace(
        window,
        input_ids=np.concatenate(segments, dtype=np.int64),
        token_type_ids=np.repeat(template_types, segment_lengths),
        offsets=offsets,
        is_context=is_context,
    )
