"""Language models: the explained output is the log-probability of the model's own answer to a question.

A context that exceeds the model's window is split into overlapping windows, and the most probable answer is explained.
"""

import difflib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from datasets import Dataset
from numpy.typing import NDArray
from torch import Tensor, nn
lazy from transformers import PreTrainedModel

from gtx_eval.explain.problem import Problem, TrainingData
from gtx_eval.models.language_model import (
    AnswerLogProbability,
    PrefixCachedAblations,
    generate_greedily,
    get_end_token_ids,
    supports_prefix_cache,
)
from gtx_eval.tasks.answers import normalize_answer
from gtx_eval.tasks.base import FeatureMap, FloatArray, Indices, InputConfig, ModelAdapter, PreparedSplit, Preprocessor
from gtx_eval.tasks.prompts import NO_ANSWER, EncodedPrompt, PromptEncoder
from gtx_eval.tasks.sampling import select_evenly_spaced
from gtx_eval.tasks.text_samples import (
    MAX_CACHED_ENCODINGS,
    MAX_TRAINING_TEXTS,
    ContextSamples,
    check_embedding_outputs,
    choose_batch_size,
    expand_to_context,
    find_words,
    iterate_length_batches,
    make_feature_groups,
    pad_arrays,
    sum_embedding_axis,
)
from hub_datasets import Manifest
from hub_datasets.errors import InvalidInputError

MAX_GENERATED_TOKENS = 32
_MAX_WINDOW_OVERLAP = 128
# Generation keeps no activations for a backward pass, and reads all weights for each new token.
_GENERATION_BATCH_FACTOR = 4
# Pad, unknown and end tokens often mark the end of a document, so an ordinary token represents an absent word.
_ABSENT_WORD = "_"
_CHECK_TOKEN_COUNT = 8
_SIGNATURE_TOLERANCE = 1e-4


class PromptSamples(ContextSamples):
    """Questions in a prompt. A context's tokens are those of the whole prompt that overlap it."""

    def __init__(self, dataset: Dataset, manifest: Manifest, input_config: InputConfig) -> None:
        super().__init__(dataset, manifest, input_config)
        assert input_config.prompt is not None
        self._encoder = PromptEncoder(self.tokenizer, input_config.prompt)
        self.encode_prompt = functools.lru_cache(MAX_CACHED_ENCODINGS)(self._encode_prompt)

    def get_offsets(self, index: int) -> NDArray[np.int64]:
        return self.encode_prompt(index).offsets

    def _encode_prompt(self, index: int) -> EncodedPrompt:
        return self._encoder.encode(self.get_text(index))


class PromptPreprocessor(Preprocessor[PromptSamples]):
    """Pads whole prompts at the end."""

    def transform(self, samples: PromptSamples, indices: Indices) -> Tensor:
        prompts = [samples.encode_prompt(index).input_ids for index in indices.tolist()]
        return pad_arrays(prompts, samples.tokenizer.pad_token_id or 0)


@dataclass(frozen=True, kw_only=True)
class Answer:
    """A model's answer to one question.

    Attributes:
        text: The decoded answer.
        token_ids: The explained tokens. They exclude the token that ended the answer, unless that was the only one.
        context_slice: The context's tokens that the model read.
    """

    text: str
    token_ids: tuple[int, ...]
    context_slice: slice

    @property
    def abstains(self) -> bool:
        """Whether the answer is empty or says that there is none."""
        return normalize_answer(self.text) in ("", NO_ANSWER)


@dataclass(frozen=True)
class _AnswerCache:
    """The answers of one model, by sample. The sums of its parameters and one of its outputs identify the model."""

    parameter_sums: list[float]
    output: float
    answers: dict[int, Answer] = field(default_factory=dict)

    def has_same_model(self, other: _AnswerCache) -> bool:
        is_same_output = math.isclose(self.output, other.output, rel_tol=_SIGNATURE_TOLERANCE)
        return is_same_output and self.parameter_sums == other.parameter_sums


class PromptSplit(PreparedSplit):
    """Tokenised prompts. It keeps the latest model's answers, because each method gets a new copy of that model."""

    samples: PromptSamples
    preprocessor: PromptPreprocessor

    def __init__(
        self,
        dataset: Dataset,
        manifest: Manifest,
        input_config: InputConfig,
        get_train: Callable[[], PreparedSplit] | None,
    ) -> None:
        super().__init__(PromptSamples(dataset, manifest, input_config), get_train)
        self.preprocessor = PromptPreprocessor()
        self.answer_cache: _AnswerCache | None = None

    def adapt_model(self, model: nn.Module) -> LanguageModelAdapter:
        return LanguageModelAdapter(model, self)

    def to_feature_map(self, index: int, attribution: FloatArray) -> FeatureMap:
        """Accept a value for each context token, or for each token of the whole prompt."""
        token_map = sum_embedding_axis(attribution)
        (context_length,) = self.samples.get_map_shape(index)
        if len(attribution) == context_length:
            return token_map
        _, is_context = self.samples.encode_prompt(index).select_window(slice(None))
        return expand_to_context(attribution, is_context, slice(None), context_length)

    def get_example(self, index: int) -> dict[str, object]:
        return self.samples.get_example(index)


class LanguageModelAdapter(ModelAdapter[PromptSplit]):
    """Each question is one problem, whose inputs are the prompt's embeddings. Each context word is a feature group."""

    model: PreTrainedModel

    def __init__(self, model: nn.Module, split: PromptSplit) -> None:
        super().__init__(model, split)
        self._samples = split.samples
        self._tokenizer = split.samples.tokenizer

    @functools.cached_property
    def max_prompt_length(self) -> int:
        """The tokens that the model's window leaves for a prompt."""
        config = self.model.config
        position_count = getattr(config.get_text_config(), "max_position_embeddings", None)
        length: int = position_count or self._tokenizer.model_max_length
        return length if config.is_encoder_decoder else length - MAX_GENERATED_TOKENS

    def list_windows(self, index: int) -> list[slice]:
        """Return the parts of a context's tokens that the model reads in turn, each within the complete template."""
        prompt = self._samples.encode_prompt(index)
        context_length = len(prompt.offsets)
        template_length = len(prompt.input_ids) - context_length
        capacity = self.max_prompt_length - template_length
        if capacity < 1:
            raise InvalidInputError(
                f"sample {self.split.table['id'].iloc[index]}: the prompt without its context must have fewer than "
                f"{self.max_prompt_length} tokens to fit the model's window, got {template_length}"
            )
        overlap = min(_MAX_WINDOW_OVERLAP, capacity // 3)
        starts = range(0, max(context_length - overlap, 1), capacity - overlap)
        return [slice(start, min(start + capacity, context_length)) for start in starts]

    def generate_answers(self, indices: Indices) -> list[Answer]:
        """Return the answers, and generate those that this model has not given before."""
        answers = self._answers
        new_indices = [index for index in dict.fromkeys(indices.tolist()) if index not in answers]
        windows = [(index, context_slice) for index in new_indices for context_slice in self.list_windows(index)]
        outputs = self._generate([self._get_input_ids(index, context_slice) for index, context_slice in windows])
        candidates: dict[int, list[Answer]] = {index: [] for index in new_indices}
        for (index, context_slice), token_ids in zip(windows, outputs, strict=True):
            candidates[index].append(self._make_answer(token_ids, context_slice))
        for index in new_indices:
            answers[index] = self._select_answer(index, candidates[index])
        return [answers[index] for index in indices.tolist()]

    @torch.no_grad()
    def compute_outputs(self, indices: Indices) -> Tensor:
        """Return the log-probability of each sample's answer."""
        return torch.cat([problem.model(problem.inputs) for problem in self.make_problems(indices)])

    def make_problems(self, indices: Indices, *, center_logits: bool = True) -> list[Problem]:
        return list(map(self._make_problem, indices.tolist(), self.generate_answers(indices), strict=True))

    def to_feature_map(self, index: int, attribution: FloatArray) -> FeatureMap:
        (answer,) = self.generate_answers(np.array([index]))
        prompt = self._samples.encode_prompt(index)
        _, is_context = prompt.select_window(answer.context_slice)
        return expand_to_context(attribution, is_context, answer.context_slice, len(prompt.offsets))

    def describe_prediction(self, index: int) -> str:
        (answer,) = self.generate_answers(np.array([index]))
        windows = self.list_windows(index)
        if len(windows) == 1:
            return answer.text
        return f"{answer.text} [from window {windows.index(answer.context_slice) + 1} of {len(windows)}]"

    def describe_preprocessing(self) -> dict[str, object]:
        return {
            "prompt": self._samples.input_config.prompt,
            "uses_chat_template": bool(self._tokenizer.chat_template),
            "max_prompt_tokens": self.max_prompt_length,
            "max_answer_tokens": MAX_GENERATED_TOKENS,
        }

    @functools.cached_property
    def _answers(self) -> dict[int, Answer]:
        """The split's answers if they are this model's, and otherwise a new cache that replaces them."""
        input_ids = self._get_input_ids(0, slice(None))[None, :_CHECK_TOKEN_COUNT]
        model = AnswerLogProbability(self.model, input_ids[0].tolist())
        output = check_embedding_outputs(
            self.model, lambda: model.compute_from_ids(input_ids), lambda: model(self._embed(input_ids))
        )
        cache = _AnswerCache([float(parameter.detach().sum()) for parameter in self.model.parameters()], float(output))
        if self.split.answer_cache is None or not self.split.answer_cache.has_same_model(cache):
            self.split.answer_cache = cache
        return self.split.answer_cache.answers

    @functools.cached_property
    def _end_token_ids(self) -> set[int]:
        return {*get_end_token_ids(self.model), self._tokenizer.eos_token_id} - {None}

    def _get_input_ids(self, index: int, context_slice: slice) -> Tensor:
        input_ids, _ = self._samples.encode_prompt(index).select_window(context_slice)
        return torch.from_numpy(input_ids).to(self.device)

    def _decode(self, token_ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(token_ids), skip_special_tokens=True))

    def _is_complete(self, token_ids: list[int]) -> bool:
        """Check for an end token. A decoder without a chat template continues the text, so a line break ends it too."""
        if token_ids[-1] in self._end_token_ids:
            return True
        is_completion_model = not self._tokenizer.chat_template and not self.model.config.is_encoder_decoder
        return is_completion_model and "\n" in self._decode(token_ids).lstrip()

    def _generate(self, prompts: Sequence[Tensor]) -> list[list[int]]:
        outputs: dict[int, list[int]] = {}
        for positions in iterate_length_batches(list(map(len, prompts)), self.device, _GENERATION_BATCH_FACTOR):
            batch_outputs = generate_greedily(
                self.model,
                [prompts[position] for position in positions],
                max_token_count=MAX_GENERATED_TOKENS,
                is_complete=self._is_complete,
            )
            outputs.update(zip(positions, batch_outputs, strict=True))
        return [outputs[position] for position in range(len(prompts))]

    def _make_answer(self, token_ids: list[int], context_slice: slice) -> Answer:
        if len(token_ids) > 1 and self._is_complete(token_ids):
            token_ids = token_ids[:-1]
        return Answer(text=self._decode(token_ids).strip(), token_ids=tuple(token_ids), context_slice=context_slice)

    @torch.no_grad()
    def _select_answer(self, index: int, candidates: Sequence[Answer]) -> Answer:
        """Return the answer with the highest mean log-probability. An abstention ranks below every other answer."""

        def rank_answer(answer: Answer) -> tuple[bool, float]:
            input_ids = self._get_input_ids(index, answer.context_slice)[None]
            log_probability = AnswerLogProbability(self.model, answer.token_ids).compute_from_ids(input_ids)
            return not answer.abstains, float(log_probability) / len(answer.token_ids)

        return candidates[0] if len(candidates) == 1 else max(candidates, key=rank_answer)

    def _make_problem(self, index: int, answer: Answer) -> Problem:
        device = self.device
        prompt = self._samples.encode_prompt(index)
        context = self._samples.get_text(index)["context"]
        offsets = prompt.offsets[answer.context_slice]
        _, is_context = prompt.select_window(answer.context_slice)
        input_ids = self._get_input_ids(index, answer.context_slice)[None]
        word_ends = [word.end() for word in find_words(context, with_punctuation=True)]
        word_indices = np.searchsorted(word_ends, offsets[:, 0], side="right")
        groups = torch.from_numpy(make_feature_groups(is_context, word_indices)).to(device)

        quoted_positions = prompt.context_start + _find_quoted_tokens(answer.text, context, offsets)
        first, last = quoted_positions[[0, -1]].tolist() if len(quoted_positions) else (0, -1)
        model = AnswerLogProbability(self.model, answer.token_ids, first, last)
        embeddings = self._embed(input_ids)
        baselines = self._embed(input_ids.masked_fill(groups > 0, self._baseline_token_id))
        evaluate_ablations = None
        if supports_prefix_cache(self.model):
            evaluate_ablations = PrefixCachedAblations(model, embeddings, baselines, groups)
        return Problem(
            modality="text",
            model=model,
            inputs=embeddings,
            target=torch.tensor([0], device=device),
            baselines=baselines,
            feature_mask=groups[None, :, None],
            window=(1, embeddings.shape[2]),
            batch_size=choose_batch_size(input_ids.shape[1] + len(answer.token_ids), device),
            train=self._embed_training_prompts,
            layer=model.layer,
            tokenizer=self._tokenizer,
            input_ids=input_ids,
            generated_token_count=len(answer.token_ids),
            evaluate_ablations=evaluate_ablations,
        )

    @functools.cached_property
    def _baseline_token_id(self) -> int:
        token_id: int = self._tokenizer.encode(_ABSENT_WORD, add_special_tokens=False)[-1]
        return token_id

    def _embed(self, input_ids: Tensor) -> Tensor:
        embeddings: Tensor = self.model.get_input_embeddings()(input_ids)
        return embeddings.detach()

    def _embed_training_prompts(self) -> TrainingData:
        """Return the embeddings of the first window of evenly spaced training prompts, with their labels."""
        train = self.split.train
        adapter = train.adapt_model(self.model)
        indices = select_evenly_spaced(np.arange(len(train.table)), MAX_TRAINING_TEXTS)
        prompts = [adapter._get_input_ids(index, adapter.list_windows(index)[0]) for index in indices.tolist()]
        return [self._embed(input_ids) for input_ids in prompts], train.get_training_targets(indices)


def _find_quoted_tokens(answer: str, context: str, offsets: NDArray[np.int64]) -> Indices:
    """Return the tokens of the longest run of words that the answer shares with the text that `offsets` cover."""
    if not len(offsets):
        return np.empty(0, np.intp)
    words = [word for word in find_words(context) if offsets[0, 0] < word.end() and word.start() < offsets[-1, 1]]
    answer_words = [word[0].casefold() for word in find_words(answer)]
    matcher = difflib.SequenceMatcher(None, [word[0].casefold() for word in words], answer_words, autojunk=False)
    first_word, _, word_count = matcher.find_longest_match()
    if not word_count:
        return np.empty(0, np.intp)
    start = words[first_word].start()
    end = words[first_word + word_count - 1].end()
    return np.flatnonzero((offsets[:, 0] < end) & (start < offsets[:, 1]))
