"""The loader of text. A row becomes one or more overlapping token windows.

Every distinct context is tokenized once, however many questions it has.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypedDict, overload

import numpy as np
from numpy.typing import NDArray
lazy from datasets import Dataset
lazy from huggingface_hub import try_to_load_from_cache
lazy from tokenizers import Tokenizer
lazy from transformers import AutoTokenizer, PreTrainedTokenizerBase

from hub_datasets.catalog import Task
from hub_datasets.errors import InvalidInputError
from hub_datasets.loaders.base import (
    ArrayBatch,
    Examples,
    Indices,
    Loader,
    LoaderOptions,
    TokenizerOrName,
    read_labels,
)
from hub_datasets.storage.cache import IntegerVectors, load_cached_vectors, make_cache_key
from hub_datasets.storage.loading import iter_arrow_batches, read_arrow_columns

# The (token id, token type) pairs of a model input, with one placeholder in place of the tokens of each text.
type _Template = list[tuple[int, int]]

_QUESTION_PLACEHOLDER = -1
_CONTEXT_PLACEHOLDER = -2
_NO_ANSWER = -1

_DEFAULT_TOKENIZER = "roberta-base"
_DEFAULT_MAX_LENGTH = 384
_DEFAULT_STRIDE = 128
_MAX_QUESTION_TOKENS = 64
_READ_BATCH_SIZE = 256
_TOKENIZE_BATCH_SIZE = 512
_TOKENIZER_FILE_NAMES = ("config.json", "tokenizer_config.json", "tokenizer.json")


class _Span(TypedDict):
    start: int
    end: int


class _WindowBounds(NamedTuple):
    """The location of a token window. The question and context bounds index the concatenated tokens of all texts."""

    row: int
    question_start: int
    question_stop: int
    context_start: int
    context_stop: int
    answer_start: int  # relative to `context_start`, or `_NO_ANSWER`
    answer_end: int  # inclusive


class _TokenizedTexts(NamedTuple):
    """The concatenated tokens of several texts. Text `i` has the tokens `bounds[i]:bounds[i + 1]`."""

    ids: NDArray[np.int32]
    offsets: NDArray[np.int32]
    bounds: list[int]


@dataclass(frozen=True, kw_only=True)
class TokenWindow:
    """One unpadded model input.

    Attributes:
        row: The index of its row in the dataset.
        input_ids: The token ids, including special tokens.
        token_type_ids: The token types.
        offsets: Shape (tokens, 2). Every token's span in code points of the context, or (0, 0) outside the context.
        is_context: Whether every token belongs to the context.
        start: The index of the answer's first token, or of the class token if the window contains no complete answer.
        end: The same for the answer's last token.
    """

    row: int
    input_ids: NDArray[np.int64]
    token_type_ids: NDArray[np.int64]
    offsets: NDArray[np.int64]
    is_context: NDArray[np.bool_]
    start: int
    end: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TextFeatures(Sequence[TokenWindow]):
    """The token windows of a dataset, in row order. A window is built when it is indexed.

    Attributes:
        vectors: One vector per field of `_WindowBounds`, and the `ids` and flattened `offsets` of all tokens.
        context_template: The template of a row without a question.
        question_template: The template of a row with a question.
        class_token_id: The id of the class token, if the tokenizer has one.
    """

    vectors: IntegerVectors
    context_template: _Template
    question_template: _Template
    class_token_id: int | None

    @property
    def rows(self) -> Indices:
        """The dataset row of every window."""
        return self.vectors["row"]

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> TokenWindow: ...

    @overload
    def __getitem__(self, index: slice) -> list[TokenWindow]: ...

    def __getitem__(self, index: int | slice) -> TokenWindow | list[TokenWindow]:
        if isinstance(index, slice):
            return [self[window_index] for window_index in range(len(self))[index]]
        return self._build_window(_WindowBounds._make(int(self.vectors[name][index]) for name in _WindowBounds._fields))

    def _build_window(self, bounds: _WindowBounds) -> TokenWindow:
        context_slice = slice(bounds.context_start, bounds.context_stop)
        question_ids = self.vectors["ids"][bounds.question_start : bounds.question_stop]
        text_ids = {_QUESTION_PLACEHOLDER: question_ids, _CONTEXT_PLACEHOLDER: self.vectors["ids"][context_slice]}
        template = self.question_template if len(question_ids) > 0 else self.context_template
        id_segments = [text_ids.get(token_id, [token_id]) for token_id, _ in template]
        segment_lengths = [len(segment) for segment in id_segments]
        template_ids, token_type_ids = np.repeat(np.array(template), segment_lengths, axis=0).T

        is_context = template_ids == _CONTEXT_PLACEHOLDER
        offsets = np.zeros((len(template_ids), 2), np.int64)
        offsets[is_context] = self.vectors["offsets"].reshape(-1, 2)[context_slice]

        if bounds.answer_start == _NO_ANSWER:
            start = int(np.argmax(template_ids == self.class_token_id))
            end = start
        else:
            first_context_index = int(is_context.argmax())
            start = first_context_index + bounds.answer_start
            end = first_context_index + bounds.answer_end
        return TokenWindow(
            row=bounds.row,
            input_ids=np.concatenate(id_segments, dtype=np.int64),
            token_type_ids=token_type_ids,
            offsets=offsets,
            is_context=is_context,
            start=start,
            end=end,
        )


def text_features(
    dataset: Dataset, tokenizer: TokenizerOrName, max_length: int = _DEFAULT_MAX_LENGTH, stride: int | None = None
) -> TextFeatures:
    """Split every row into token windows: its question, if it has one, followed by a part of its context.

    Args:
        dataset: One split of a text config, complete or filtered.
        tokenizer: A fast tokenizer, or its name.
        max_length: The maximum number of tokens in a window, including special tokens. A question is truncated to 64
            tokens, or to `max_length // 3` if that is smaller.
        stride: The number of context tokens by which consecutive windows overlap, as in transformers. Default: 128, or
            `max_length // 3` if that is smaller.

    Returns:
        The windows, in row order.

    Raises:
        InvalidInputError: If `tokenizer` is not fast, or `stride` is not less than the context tokens of a window.

    Example:
        >>> token_windows = text_features(hub_datasets.load("squad")["test"], "roberta-base")
        >>> token_windows[0].row
        0
    """
    fast_tokenizer = get_tokenizer(tokenizer)
    overlap = min(_DEFAULT_STRIDE, max_length // 3) if stride is None else stride
    context_template = _infer_template(fast_tokenizer, [_CONTEXT_PLACEHOLDER])
    question_template = _infer_template(fast_tokenizer, [_QUESTION_PLACEHOLDER, _CONTEXT_PLACEHOLDER])
    templates = (context_template, question_template)
    tokenizer_json = fast_tokenizer.backend_tokenizer.to_str()
    vectors = load_cached_vectors(
        make_cache_key(dataset, tokenizer_json, templates, max_length, overlap),
        lambda: _compute_vectors(dataset, tokenizer_json, templates, max_length, overlap),
    )
    return TextFeatures(
        vectors=vectors,
        context_template=context_template,
        question_template=question_template,
        class_token_id=fast_tokenizer.cls_token_id,
    )


def get_tokenizer(tokenizer_or_name: TokenizerOrName) -> PreTrainedTokenizerBase:
    """Return a fast tokenizer, loading it first if `tokenizer_or_name` is a name or a path."""
    tokenizer = tokenizer_or_name if callable(tokenizer_or_name) else _load_tokenizer(str(tokenizer_or_name))
    if not getattr(tokenizer, "is_fast", False):
        raise InvalidInputError(
            f"the tokenizer must be a fast tokenizer, which gives character offsets, got {type(tokenizer).__name__}"
        )
    return tokenizer


@lru_cache(maxsize=2)
def _load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    # Asking the Hub whether a downloaded tokenizer has changed takes longer than the rest of opening a bundle.
    is_local = Path(name).is_dir() or all(
        isinstance(try_to_load_from_cache(name, file_name), str) for file_name in _TOKENIZER_FILE_NAMES
    )
    return AutoTokenizer.from_pretrained(name, local_files_only=is_local)


def _infer_template(tokenizer: PreTrainedTokenizerBase, placeholders: Sequence[int]) -> _Template:
    """Find the special tokens that `tokenizer` adds around the texts that `placeholders` stand for."""
    probe_texts = ("a", "b")[: len(placeholders)]
    encoding = tokenizer(*probe_texts, return_token_type_ids=True)
    template: _Template = []
    for token_id, token_type, text_index in zip(
        encoding["input_ids"], encoding["token_type_ids"], encoding.sequence_ids(), strict=True
    ):
        if text_index is None:
            template.append((token_id, token_type))
        elif (placeholders[text_index], token_type) not in template:
            template.append((placeholders[text_index], token_type))
    return template


def _compute_vectors(
    dataset: Dataset, tokenizer_json: str, templates: tuple[_Template, _Template], max_length: int, stride: int
) -> IntegerVectors:
    """Compute `TextFeatures.vectors`. `templates` are those without and with a question."""
    text_indices: dict[str, int] = {}
    rows: list[tuple[int, int, list[_Span]]] = []
    for table in iter_arrow_batches(dataset, ["x", "explanation"], _READ_BATCH_SIZE):
        for row in table.to_pylist():
            question_index = text_indices.setdefault(row["x"]["question"] or "", len(text_indices))
            context_index = text_indices.setdefault(row["x"]["context"] or "", len(text_indices))
            rows.append((question_index, context_index, row["explanation"] or []))
    tokens = _tokenize_texts(list(text_indices), tokenizer_json)

    context_template, question_template = templates
    windows = []
    for row_index, (question_index, context_index, spans) in enumerate(rows):
        question_start, question_stop = tokens.bounds[question_index : question_index + 2]
        question_length = min(question_stop - question_start, _MAX_QUESTION_TOKENS, max_length // 3)
        template = question_template if question_length > 0 else context_template
        special_token_count = sum(token_id >= 0 for token_id, _ in template)
        capacity = max_length - question_length - special_token_count
        if not 0 <= stride < capacity:
            raise InvalidInputError(
                f"`stride` must be in [0, {capacity}), the context tokens that max_length={max_length} leaves, "
                f"got {stride}"
            )

        context_start, context_stop = tokens.bounds[context_index : context_index + 2]
        answers = list(_iter_token_spans(tokens.offsets[context_start:context_stop], spans))
        context_length = context_stop - context_start
        for start in range(0, max(context_length - stride, 1), capacity - stride):
            stop = min(start + capacity, context_length)
            answer_start, answer_end = _find_first_answer(answers, start, stop)
            windows.append(
                _WindowBounds(
                    row=row_index,
                    question_start=question_start,
                    question_stop=question_start + question_length,
                    context_start=context_start + start,
                    context_stop=context_start + stop,
                    answer_start=answer_start,
                    answer_end=answer_end,
                )
            )

    columns = np.array(windows, np.int64).reshape(-1, len(_WindowBounds._fields)).T.copy()
    vectors: IntegerVectors = dict(zip(_WindowBounds._fields, columns, strict=True))
    vectors["ids"] = tokens.ids
    vectors["offsets"] = tokens.offsets.ravel()
    return vectors


def _tokenize_texts(texts: list[str], tokenizer_json: str) -> _TokenizedTexts:
    # Use a copy, because the caller's tokenizer retains the truncation and padding of its last call.
    tokenizer = Tokenizer.from_str(tokenizer_json)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    ids = [np.empty(0, np.int32)]
    offsets = [np.empty(0, np.int32)]
    bounds = [0]
    for start in range(0, len(texts), _TOKENIZE_BATCH_SIZE):
        for encoding in tokenizer.encode_batch(texts[start : start + _TOKENIZE_BATCH_SIZE], add_special_tokens=False):
            ids.append(np.array(encoding.ids, np.int32))
            offsets.append(np.fromiter(chain.from_iterable(encoding.offsets), np.int32))
            bounds.append(bounds[-1] + len(encoding))
    return _TokenizedTexts(ids=np.concatenate(ids), offsets=np.concatenate(offsets).reshape(-1, 2), bounds=bounds)


def _find_overlapping_tokens(offsets: NDArray[np.integer], span: _Span) -> NDArray[np.bool_]:
    return (offsets[:, 0] < span["end"]) & (offsets[:, 1] > span["start"])


def _iter_token_spans(offsets: NDArray[np.integer], spans: list[_Span]) -> Iterator[tuple[int, int]]:
    """Yield the indices of the first and last token of every span that overlaps a token."""
    for span in spans:
        token_indices = np.flatnonzero(_find_overlapping_tokens(offsets, span))
        if len(token_indices) > 0:
            yield int(token_indices[0]), int(token_indices[-1])


def _find_first_answer(answers: list[tuple[int, int]], start: int, stop: int) -> tuple[int, int]:
    """Return the first answer that lies entirely within the tokens `start:stop`, relative to `start`."""
    for first_token, last_token in answers:
        if start <= first_token and last_token < stop:
            return first_token - start, last_token - start
    return _NO_ANSWER, _NO_ANSWER


def _make_token_mask(offsets: NDArray[np.integer], spans: list[_Span]) -> NDArray[np.bool_]:
    mask = np.zeros(len(offsets), bool)
    for span in spans:
        mask |= _find_overlapping_tokens(offsets, span)
    return mask


def _pad_sequences[Scalar: np.generic](
    sequences: list[NDArray[Scalar]], attention_mask: NDArray[np.bool_], fill_value: int
) -> NDArray[Scalar]:
    padded = np.full(attention_mask.shape, fill_value, sequences[0].dtype)
    padded[attention_mask] = np.concatenate(sequences)
    return padded


def _load_examples(dataset: Dataset, task: Task, options: LoaderOptions) -> Examples:
    """Return examples of input_ids, attn_mask and token_type_ids, then start_pos and end_pos, or y and a mask."""
    tokenizer = get_tokenizer(_DEFAULT_TOKENIZER if options.tokenizer_or_name is None else options.tokenizer_or_name)
    max_length = _DEFAULT_MAX_LENGTH if options.max_length is None else options.max_length
    padding_id = tokenizer.pad_token_id or 0
    all_windows = text_features(dataset, tokenizer, max_length, options.stride)
    row_labels, row_annotated = read_labels(dataset)
    labels = row_labels[all_windows.rows]
    row_spans = read_arrow_columns(dataset, ["explanation"])["explanation"]

    def get_batch(indices: Indices) -> ArrayBatch:
        windows = [all_windows[index] for index in indices]
        lengths = np.array([len(window.input_ids) for window in windows])
        attention_mask = np.arange(max_length) < lengths[:, None]
        inputs = (
            _pad_sequences([window.input_ids for window in windows], attention_mask, padding_id),
            attention_mask.astype(np.int64),
            _pad_sequences([window.token_type_ids for window in windows], attention_mask, 0),
        )
        if task == "answering":
            start_positions = np.array([window.start for window in windows])
            end_positions = np.array([window.end for window in windows])
            return *inputs, start_positions, end_positions
        masks = [_make_token_mask(window.offsets, row_spans[window.row].as_py() or []) for window in windows]
        return *inputs, labels[indices], _pad_sequences(masks, attention_mask, False)

    return Examples(
        row_indices=all_windows.rows, labels=labels, annotated=row_annotated[all_windows.rows], get_batch=get_batch
    )


LOADER = Loader(load_examples=_load_examples, option_names=("tokenizer_or_name", "max_length", "stride"))
