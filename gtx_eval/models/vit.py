"""A vision transformer with a linear head, from weights in timm's layout. timm itself would need torchvision."""

import re
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor, nn
lazy from transformers import ViTConfig, ViTModel

# From timm's names to those of transformers' checkpoints.
_NAME_SUBSTITUTIONS = {
    r"^cls_token": "embeddings.cls_token",
    r"^pos_embed": "embeddings.position_embeddings",
    r"^patch_embed\.proj": "embeddings.patch_embeddings.projection",
    r"^norm\.": "layernorm.",
    r"^blocks": "encoder.layer",
    r"\.norm1": ".layernorm_before",
    r"\.norm2": ".layernorm_after",
    r"\.attn\.proj": ".attention.output.dense",
    r"\.attn\.": ".attention.attention.",
    r"\.mlp\.fc1": ".intermediate.dense",
    r"\.mlp\.fc2": ".output.dense",
}
_HEAD_WIDTH = 64
_LAYER_NORM_EPSILON = 1e-6


class ViTClassifier(nn.Module):
    """A new linear head on the class token of a pretrained ViT with patches of 16 and inputs of 224 pixels.

    Args:
        n_classes: The number of logits.
        directory: A directory with timm's `model.safetensors`.
    """

    def __init__(self, n_classes: int, directory: str) -> None:
        super().__init__()
        weights = load_file(Path(directory, "model.safetensors"))
        width = weights["cls_token"].shape[-1]
        config = ViTConfig(
            hidden_size=width,
            num_hidden_layers=sum(name.endswith("norm1.weight") for name in weights),
            num_attention_heads=width // _HEAD_WIDTH,
            intermediate_size=len(weights["blocks.0.mlp.fc1.bias"]),
            layer_norm_eps=_LAYER_NORM_EPSILON,
        )
        self.backbone = ViTModel.from_pretrained(
            None, config=config, state_dict=_rename_weights(weights), add_pooling_layer=False
        )
        self.head = nn.Linear(width, n_classes)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.backbone(pixel_values=images).last_hidden_state[:, 0])
        return logits


def _rename_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in weights.items():
        for pattern, replacement in _NAME_SUBSTITUTIONS.items():
            name = re.sub(pattern, replacement, name)
        if ".qkv." in name:
            for projection, part in zip(("query", "key", "value"), tensor.chunk(3), strict=True):
                renamed[name.replace("qkv", projection)] = part.clone()
        elif not name.startswith("head."):
            renamed[name] = tensor
    return renamed
