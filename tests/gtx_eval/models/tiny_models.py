"""Randomly initialised Hub models of each family, saved to a directory."""

import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers, processors

ENCODER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
VIT = ENCODER | {"intermediate_size": 16, "image_size": 48, "patch_size": 12}
DINO = ENCODER | {"mlp_ratio": 1, "image_size": 96, "patch_size": 12}
SQUARE = {"height": 48, "width": 48}
STATISTICS = {"image_mean": [0.2, 0.3, 0.4], "image_std": [0.5, 0.6, 0.7]}
CONVNEXT_PROCESSOR = ("ConvNextImageProcessorPil", {"size": {"shortest_edge": 48}})
DINO_PROCESSOR = ("BitImageProcessorPil", {"size": {"shortest_edge": 56}, "crop_size": SQUARE})
# Every processor outputs 48 x 48 pixels.
IMAGE_FAMILIES = {
    "resnet": ({"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}, CONVNEXT_PROCESSOR),
    "convnext": ({"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}, CONVNEXT_PROCESSOR),
    "vit": (VIT, ("ViTImageProcessorPil", {"size": SQUARE})),
    "deit": (VIT, ("DeiTImageProcessorPil", {"size": {"height": 56, "width": 56}, "crop_size": SQUARE})),
    "swin": (
        {"image_size": 48, "embed_dim": 8, "depths": [1, 2], "num_heads": [1, 2], "window_size": 3},
        ("ViTImageProcessorPil", {"size": SQUARE}),
    ),
    "dinov2": (DINO, DINO_PROCESSOR),
    # With the class token, 16 patches and 8 registers are a square number of tokens.
    "dinov2_with_registers": (DINO | {"num_register_tokens": 8}, DINO_PROCESSOR),
}
WORDS = ["the", "<pad>", "</s>", "<s>", "<unk>", "end", "of", "it", "good", "bad", "which", "?"]
SPECIAL_IDS = {"vocab_size": len(WORDS), "eos_token_id": 2, "bos_token_id": 3}
BART_SIZES = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 1, "ffn_dim": 16}.items()
}
TEXT_FAMILIES = {
    "gpt2": ({"n_embd": 16, "n_layer": 1, "n_head": 1}, "$A", "$A $B"),
    "bart": (BART_SIZES | {"d_model": 16, "scale_embedding": True}, "<s> $A </s>", "<s> $A </s> </s> $B </s>"),
    "t5": (
        {"d_model": 16, "d_kv": 16, "d_ff": 16, "num_layers": 1, "num_heads": 1, "pad_token_id": 1}
        | {"decoder_start_token_id": 1},
        "$A </s>",
        "$A </s> $B </s>",
    ),
}


def save_image_model(family, directory):
    options, (processor_name, processor_options) = IMAGE_FAMILIES[family]
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(family, **options, architectures=[])
    hf.AutoModelForImageClassification.from_config(config).save_pretrained(directory)
    getattr(hf, processor_name)(**processor_options, **STATISTICS).save_pretrained(directory)
    return str(directory)


def save_text_model(family, directory):
    options, single, pair = TEXT_FAMILIES[family]
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing(single, pair, [("</s>", 2), ("<s>", 3)])
    pad_token = None if family == "gpt2" else "<pad>"
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", pad_token=pad_token)
    tokenizer.save_pretrained(directory)
    torch.manual_seed(0)
    hf.AutoModel.from_config(hf.AutoConfig.for_model(family, **options, **SPECIAL_IDS)).save_pretrained(directory)
    return str(directory)
