"""Randomly initialised language models of each kind, with a byte-level tokenizer."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

CHAT_TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
DECODER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.5,
}
LANGUAGE_FAMILIES = {
    "llama": DECODER,
    "mistral": DECODER | {"sliding_window": 12},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "initializer_range": 0.5},
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
    | {"initializer_factor": 2.0},
}
CHAT_FAMILIES = ("llama", "mistral")


def make_byte_tokenizer(**options):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|pad|>", "<|start|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(["Context: Question: Answer: context question the end of it good bad which"], trainer)
    if "chat_template" not in options:
        backend.post_processor = processors.TemplateProcessing(
            "<|start|> $A", "<|start|> $A $B", special_tokens=[("<|start|>", 1)]
        )
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end|>", **options)


def save_language_model(family, directory, **config_options):
    tokenizer = make_byte_tokenizer(**({"chat_template": CHAT_TEMPLATE} if family in CHAT_FAMILIES else {}))
    tokenizer.save_pretrained(directory)
    token_ids = {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = hf.AutoConfig.for_model(family, **LANGUAGE_FAMILIES[family], **token_ids, **config_options)
    torch.manual_seed(0)
    model_class = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
    model_class.from_config(config).save_pretrained(directory)
    return str(directory)
