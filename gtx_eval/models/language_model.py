"""Decoder-only and encoder-decoder language models: greedy generation, and an answer's log-probability."""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn
lazy import transformers
lazy from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    DynamicCache,
    GenerationConfig,
    PreTrainedModel,
    StoppingCriteriaList,
)
lazy from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

_CACHE_TOLERANCE = 1e-3


@functools.cache
def is_language_model(name: str) -> bool:
    """Check whether a checkpoint was saved with a head that generates text."""
    architectures = AutoConfig.from_pretrained(name).architectures or ()
    model_classes = [getattr(transformers, architecture, None) for architecture in architectures]
    return any(model_class is not None and model_class.can_generate() for model_class in model_classes)


@functools.cache
def is_encoder_decoder(name: str) -> bool:
    """Check whether a checkpoint is an encoder-decoder."""
    return bool(AutoConfig.from_pretrained(name).is_encoder_decoder)


def load_language_model(name: str) -> PreTrainedModel:
    """Load a model with its language-modelling head, in float32."""
    model_class = AutoModelForSeq2SeqLM if is_encoder_decoder(name) else AutoModelForCausalLM
    model: PreTrainedModel = model_class.from_pretrained(name, dtype=torch.float32)
    return model


def get_end_token_ids(network: PreTrainedModel) -> list[int]:
    """Return the tokens at which the model's generation config ends a text."""
    token_ids = network.generation_config.eos_token_id
    return [token_ids] if isinstance(token_ids, int) else list(token_ids or [])


def generate_greedily(
    network: PreTrainedModel,
    prompts: Sequence[Tensor],
    *,
    max_token_count: int,
    is_complete: Callable[[list[int]], bool],
) -> list[list[int]]:
    """Append the most probable token to each prompt, repeatedly, in one batch.

    The model's own sampling settings, beams and penalties do not apply.

    Args:
        network: A model that generates text.
        prompts: The token ids of each prompt, unpadded.
        max_token_count: The largest number of tokens to generate.
        is_complete: Takes a prompt's generated tokens, and returns whether to stop after the last one.

    Returns:
        The generated tokens of each prompt, including the one at which it stopped.
    """
    has_encoder = network.config.is_encoder_decoder
    pad = functools.partial(
        nn.utils.rnn.pad_sequence, batch_first=True, padding_side="right" if has_encoder else "left"
    )
    input_ids = pad(list(prompts)).to(network.device)
    attention_mask = pad([torch.ones_like(prompt) for prompt in prompts]).to(network.device)
    start = 1 if has_encoder else input_ids.shape[1]
    answers: list[list[int] | None] = [None] * len(prompts)

    def record_complete_answers(sequences: Tensor, scores: object, **keywords: object) -> Tensor:
        for position, token_ids in enumerate(sequences[:, start:].tolist()):
            if answers[position] is None and (len(token_ids) == max_token_count or is_complete(token_ids)):
                answers[position] = token_ids
        return torch.tensor([answer is not None for answer in answers], device=sequences.device)

    own_config = network.generation_config
    greedy_config = GenerationConfig(
        do_sample=False,
        max_new_tokens=max_token_count,
        pad_token_id=0,
        bos_token_id=own_config.bos_token_id,
        decoder_start_token_id=own_config.decoder_start_token_id,
    )
    with ExitStack() as stack:
        # `generate` fills each unset field from the model's own config.
        stack.callback(setattr, network, "generation_config", own_config)
        network.generation_config = greedy_config
        network.generate(
            input_ids=input_ids,
            attention_mask=attention_mask,
            generation_config=greedy_config,
            stopping_criteria=StoppingCriteriaList([record_complete_answers]),
        )
    return [answer or [] for answer in answers]


class AnswerLogProbability(nn.Module):
    """One output: the log-probability of a fixed answer, from the (batch, tokens, width) embeddings of a prompt.

    Args:
        network: A model that generates text.
        answer_ids: The answer's token ids.
        first: The position of the prompt's first token that the answer quotes, for `predicted_span`.
        last: The position of the last one. It is less than `first` if the answer quotes nothing.
    """

    def __init__(self, network: PreTrainedModel, answer_ids: Sequence[int], first: int = 0, last: int = -1) -> None:
        super().__init__()
        self.network = network
        self.layer = nn.Identity()
        self.answer_ids = torch.tensor([answer_ids], device=network.device)
        self.first = first
        self.last = last
        self.training = network.training
        self._logit_options: dict[str, int] = {}
        if "logits_to_keep" in inspect.signature(type(network).forward).parameters:
            self._logit_options["logits_to_keep"] = len(answer_ids)

    def forward(self, embeddings: Tensor, cache: DynamicCache | None = None) -> Tensor:
        """Return (batch, 1). `cache` holds a decoder's keys and values of the tokens before `embeddings`."""
        return self._compute_log_probabilities(self._run(embeddings=self.layer(embeddings), cache=cache))

    def compute_from_ids(self, input_ids: Tensor) -> Tensor:
        """Return the output for a (1, tokens) prompt of token ids."""
        if self.network.config.is_encoder_decoder:
            outputs = self.network(input_ids=input_ids, decoder_input_ids=self._make_decoder_ids(1))
        else:
            outputs = self.network(input_ids=torch.cat([input_ids, self.answer_ids[:, :-1]], 1), **self._logit_options)
        return self._compute_log_probabilities(outputs["logits"])

    def _run(self, embeddings: Tensor, cache: DynamicCache | None) -> Tensor:
        if self.network.config.is_encoder_decoder:
            decoder_ids = self._make_decoder_ids(len(embeddings))
            outputs = self.network(inputs_embeds=embeddings, decoder_input_ids=decoder_ids, use_cache=False)
        else:
            answer_embeddings = self.network.get_input_embeddings()(self.answer_ids[:, :-1])
            sequences = torch.cat([embeddings, answer_embeddings.expand(len(embeddings), -1, -1)], dim=1)
            cache_options = {"use_cache": False} if cache is None else {"use_cache": True, "cache": cache}
            outputs = self.network(inputs_embeds=sequences, **cache_options, **self._logit_options)
        logits: Tensor = outputs["logits"]
        return logits

    def _make_decoder_ids(self, batch_size: int) -> Tensor:
        config = self.network.generation_config
        decoder_ids = self.answer_ids.roll(1, dims=1)
        decoder_ids[0, 0] = (
            config.bos_token_id if config.decoder_start_token_id is None else config.decoder_start_token_id
        )
        return decoder_ids.expand(batch_size, -1)

    def _compute_log_probabilities(self, logits: Tensor) -> Tensor:
        log_probabilities = logits[:, -self.answer_ids.shape[1] :].log_softmax(2)
        return log_probabilities.gather(2, self.answer_ids[..., None].expand(len(logits), -1, -1)).sum(1)


def supports_prefix_cache(network: PreTrainedModel) -> bool:
    """Check whether `network` is a decoder whose whole state is keys and values, which can be cut at any token."""
    if network.config.is_encoder_decoder:
        return False
    if "cache" not in inspect.signature(type(network).forward).parameters:
        return False
    layers = DynamicCache(config=network.config).layers
    return all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers)


class PrefixCachedAblations:
    """Evaluates a prompt with some words at their baseline, running only the tokens from the first changed one.

    The keys and values of the unchanged prompt are computed at the first call, with the weights of that moment.

    Args:
        model: The answer's log-probability under a decoder, for which `supports_prefix_cache` is true.
        inputs: The prompt's (1, tokens, width) embeddings.
        baselines: The embeddings that replace them.
        groups: The (tokens,) group of each token.
    """

    def __init__(self, model: AnswerLogProbability, inputs: Tensor, baselines: Tensor, groups: Tensor) -> None:
        self._model = model
        self._inputs = inputs
        self._baselines = baselines
        self._groups = groups
        self._differs_from_baseline = (inputs != baselines).any(2)[0]

    @torch.no_grad()
    def __call__(self, keep: Tensor) -> Tensor:
        """Return the (count,) outputs of a boolean (count, groups) tensor, which is false at the groups to replace."""
        is_replaced = ~keep[:, self._groups] & self._differs_from_baseline
        changed_positions = is_replaced.any(0).nonzero()
        # The prompt's last token always runs, because it predicts the answer's first.
        start = int(changed_positions[0]) if len(changed_positions) else len(self._groups) - 1
        if self._full_cache is None:
            start = 0
        cache = _select_prefix(self._full_cache, start, len(keep)) if self._full_cache is not None and start else None
        suffixes = torch.where(is_replaced[:, start:, None], self._baselines[:, start:], self._inputs[:, start:])
        outputs: Tensor = self._model(suffixes, cache)
        return outputs[:, 0]

    @functools.cached_property
    def _full_cache(self) -> DynamicCache | None:
        """The unchanged prompt's keys and values, or None if continuing from them does not reproduce its output."""
        # Without a config, the cache also keeps the tokens that have left a layer's sliding window.
        cache = DynamicCache()
        expected = self._model(self._inputs, cache)
        actual = self._model(self._inputs[:, -1:], _select_prefix(cache, len(self._groups) - 1, 1))
        return cache if torch.allclose(actual, expected, rtol=_CACHE_TOLERANCE, atol=_CACHE_TOLERANCE) else None


def _select_prefix(cache: DynamicCache, token_count: int, batch_size: int) -> DynamicCache:
    """Copy the first `token_count` tokens of a cache of one sequence into a new one of `batch_size` sequences."""
    return DynamicCache(
        tuple(states[:, :, :token_count].expand(batch_size, -1, -1, -1) for states in (layer.keys, layer.values))
        for layer in cache.layers
    )
