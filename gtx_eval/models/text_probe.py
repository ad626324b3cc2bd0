"""A text classifier that is linear in the pooled hidden states of a frozen backbone."""

import torch
from torch import Tensor, nn
lazy from transformers import AutoModel, PreTrainedConfig, PreTrainedModel

_PAIR_FEATURE_COUNT = 4


def load_backbone(name: str) -> PreTrainedModel:
    """Load a model without a head, in float32."""
    model: PreTrainedModel = AutoModel.from_pretrained(name, dtype=torch.float32)
    return model


class ProbeClassifier(nn.Module):
    """A linear head on the mean of the last hidden states. It is called as transformers' classifiers are.

    A sentence pair has the features `u`, `v`, `(u - v) ** 2` and `u * v` of its sentences' means, after Conneau et al.
    (2017).

    Args:
        backbone: A transformers model. Its head, and the decoder of an encoder-decoder, are dropped.
        n_classes: The number of logits.
        is_pair: Whether the inputs are sentence pairs, in which the second sentence has the token type 1.
        uses_token_types: Whether `backbone` takes `token_type_ids`.
    """

    def __init__(self, backbone: PreTrainedModel, n_classes: int, *, is_pair: bool, uses_token_types: bool) -> None:
        super().__init__()
        is_encoder_decoder = getattr(backbone.config, "is_encoder_decoder", False)
        self.network: PreTrainedModel = backbone.get_encoder() if is_encoder_decoder else backbone.base_model
        self.network.requires_grad_(False)
        self.is_pair = is_pair
        self.uses_token_types = uses_token_types
        width = self.config.get_text_config().hidden_size
        self.head = nn.Linear(_PAIR_FEATURE_COUNT * width if is_pair else width, n_classes)

    @property
    def config(self) -> PreTrainedConfig:
        """The backbone's configuration."""
        return self.network.config

    @property
    def base_model(self) -> PreTrainedModel:
        """The backbone."""
        return self.network

    def get_input_embeddings(self) -> nn.Module:
        """Return the backbone's table of word embeddings."""
        table: nn.Module = self.network.get_input_embeddings()
        return table

    def compute_features(
        self, attention_mask: Tensor, token_type_ids: Tensor | None = None, **inputs: Tensor
    ) -> Tensor:
        """Return the head's inputs. `inputs` holds `input_ids` or `inputs_embeds`."""
        if self.uses_token_types and token_type_ids is not None:
            inputs["token_type_ids"] = token_type_ids
        states = self.network(attention_mask=attention_mask, **inputs)["last_hidden_state"]
        if not self.is_pair:
            return _average_tokens(states, attention_mask)
        if token_type_ids is None:
            raise TypeError("a sentence pair needs `token_type_ids`, with 1 for the second sentence")
        first = _average_tokens(states, attention_mask * (token_type_ids == 0))
        second = _average_tokens(states, attention_mask * (token_type_ids == 1))
        return torch.cat([first, second, (first - second).square(), first * second], dim=1)

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        return {"logits": self.head(self.compute_features(**inputs))}


def _average_tokens(states: Tensor, mask: Tensor) -> Tensor:
    weights = mask.to(states.dtype)[..., None]
    return (states * weights).sum(1) / weights.sum(1).clamp_min(1)
