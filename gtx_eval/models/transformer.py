"""Hub text models, and views of them as functions of word embeddings, which gradients can reach."""

import functools
from collections.abc import Mapping
from contextlib import ExitStack

import torch
from torch import Tensor, nn
lazy from transformers import (
    AutoConfig,
    AutoModelForQuestionAnswering,
    AutoModelForSequenceClassification,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from gtx_eval.models.text_probe import ProbeClassifier

MAX_ANSWER_TOKENS = 64


@functools.cache
def has_question_answering_head(name: str) -> bool:
    """Check whether a checkpoint has a span head. A base model gets a random one, which needs training."""
    architectures = AutoConfig.from_pretrained(name).architectures or ()
    return any(architecture.endswith("ForQuestionAnswering") for architecture in architectures)


def load_question_answering_model(name: str) -> PreTrainedModel:
    """Load a model with a span head, in float32."""
    model: PreTrainedModel = AutoModelForQuestionAnswering.from_pretrained(name, dtype=torch.float32)
    return model


def load_classifier(name: str, n_classes: int) -> PreTrainedModel:
    """Load a model with a head for `n_classes` classes, in float32."""
    model: PreTrainedModel = AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=n_classes, ignore_mismatched_sizes=True, dtype=torch.float32
    )
    return model


def get_pad_token_id(network: PreTrainedModel) -> int | None:
    """Return the token that `network` treats as padding, if it has one."""
    token_id = getattr(network.config.get_text_config(), "pad_token_id", None)
    return token_id if token_id is not None and token_id >= 0 else None


def ensure_pad_token(network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> PreTrainedModel:
    """Give `network` a pad token if it has none: a decoder such as GPT-2 classifies at the last token before those."""
    if get_pad_token_id(network) is None:
        candidates = tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.unk_token_id, 0
        network.config.get_text_config().pad_token_id = next(token for token in candidates if token is not None)
    return network


def find_best_span(start_logits: Tensor, end_logits: Tensor, is_context: Tensor) -> tuple[int, int, float]:
    """Return the first token, last token and score of a window's highest-scoring span of the context."""
    is_valid_span = (is_context[:, None] & is_context[None]).triu().tril(MAX_ANSWER_TOKENS - 1)
    scores = (start_logits[:, None] + end_logits[None]).masked_fill(~is_valid_span, -torch.inf)
    first, last = divmod(int(scores.argmax()), len(start_logits))
    return first, last, float(scores[first, last])


def needs_equal_end_token_counts(network: nn.Module) -> bool:
    """Check whether `network` is an encoder-decoder, whose classifier needs equally many end tokens in each text."""
    return not isinstance(network, ProbeClassifier) and bool(getattr(network.config, "is_encoder_decoder", False))


class EmbeddingNetwork(nn.Module):
    """A text model as a function of (batch, tokens, width) word embeddings.

    Args:
        network: A transformers model with its task's head, or a `ProbeClassifier`.
        uses_token_types: Whether `network` takes `token_type_ids`.

    Attributes:
        layer: Receives the output of an encoder's embedding layer, which adds the positions, or else the inputs. The
            encoder's own layer may be called without a positional tensor, which Captum's hooks require.
    """

    def __init__(self, network: PreTrainedModel, *, uses_token_types: bool) -> None:
        super().__init__()
        self.network = network
        self.layer = nn.Identity()
        self.uses_token_types = uses_token_types
        self.training = network.training

    def compute_outputs(
        self, embeddings: Tensor, attention_mask: Tensor, input_ids: Tensor, token_type_ids: Tensor
    ) -> Mapping[str, Tensor]:
        """Return the network's complete output.

        The other arguments describe the explained texts, as (batch, tokens) or (1, tokens). Decoders and
        encoder-decoders find the token to classify at by its id.
        """
        keywords = {"attention_mask": _align_tokens(attention_mask, embeddings)}
        if self.uses_token_types:
            keywords["token_type_ids"] = _align_tokens(token_type_ids, embeddings)
        with ExitStack() as stack:
            if (embedding_layer := _find_embedding_layer(self.network)) is None:
                embeddings = self.layer(embeddings)
            else:
                hook = embedding_layer.register_forward_hook(lambda module, arguments, output: self.layer(output))
                stack.enter_context(hook)
            # transformers names a decoder's classification head `score`.
            if needs_equal_end_token_counts(self.network) or hasattr(self.network, "score"):
                return self._run_on_ids(embeddings, keywords | {"input_ids": _align_tokens(input_ids, embeddings)})
            outputs: Mapping[str, Tensor] = self.network(inputs_embeds=embeddings, **keywords)
        return outputs

    def _run_on_ids(self, embeddings: Tensor, keywords: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Pass the texts' ids, and replace the result of each embedding lookup with `embeddings`."""
        tables = {self.network.get_input_embeddings()}
        if self.network.config.is_encoder_decoder:
            tables = {self.network.get_encoder().embed_tokens, self.network.get_decoder().embed_tokens}
        lookup_count = 0

        def replace_lookup(table: nn.Module, arguments: object, output: Tensor) -> Tensor:
            nonlocal lookup_count
            lookup_count += 1
            # The decoder of an encoder-decoder reads the text too, shifted right behind a start token.
            return embeddings if lookup_count == 1 else torch.cat([output[:, :1], embeddings[:, :-1]], dim=1)

        with ExitStack() as stack:
            for table in tables:
                stack.enter_context(table.register_forward_hook(replace_lookup))
            outputs: Mapping[str, Tensor] = self.network(**keywords)
        return outputs


class EmbeddingClassifier(EmbeddingNetwork):
    """A text classifier's logits, for texts that are padded at the end."""

    def forward(self, embeddings: Tensor, attention_mask: Tensor, input_ids: Tensor, token_type_ids: Tensor) -> Tensor:
        return self.compute_outputs(embeddings, attention_mask, input_ids, token_type_ids)["logits"]


class SpanScore(EmbeddingNetwork):
    """One output for one unpadded text: the start logit of a span's first token plus the end logit of its last.

    Args:
        network: A model with a span head.
        input_ids: The text's (1, tokens) ids.
        first: The position of the span's first token.
        last: The position of its last token.
        token_type_ids: The text's token types, if `network` takes them.
    """

    def __init__(
        self, network: PreTrainedModel, input_ids: Tensor, first: int, last: int, token_type_ids: Tensor | None = None
    ) -> None:
        super().__init__(network, uses_token_types=token_type_ids is not None)
        self.input_ids = input_ids
        self.token_type_ids = torch.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        self.first = first
        self.last = last

    def forward(self, embeddings: Tensor) -> Tensor:
        outputs = self.compute_outputs(embeddings, torch.ones_like(self.input_ids), self.input_ids, self.token_type_ids)
        return (outputs["start_logits"][:, self.first] + outputs["end_logits"][:, self.last])[:, None]


def _find_embedding_layer(network: PreTrainedModel) -> nn.Module | None:
    """Return an encoder's layer that adds positions to the word embeddings, if it keeps their number."""
    layer = getattr(network.base_model, "embeddings", None)
    # Longformer pads its inputs before this layer.
    pads_inputs = hasattr(network.config, "attention_window")
    return layer if isinstance(layer, nn.Module) and any(layer.children()) and not pads_inputs else None


def _align_tokens(values: Tensor, embeddings: Tensor) -> Tensor:
    """Give per-token `values` the batch size and length of `embeddings`, which may be those of another text.

    They are aligned at the end, where a decoder's classified token is.
    """
    batch_size, token_count = embeddings.shape[:2]
    if values.shape[1] != token_count:
        values = values[:, torch.arange(values.shape[1] - token_count, values.shape[1]).clamp_min(0)]
    return values.to(embeddings.device).expand(batch_size, -1)
