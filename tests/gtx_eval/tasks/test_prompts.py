import pytest
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

from gtx_eval.tasks.prompts import PromptEncoder, validate_template
from hub_datasets.errors import InvalidInputError
from tests.gtx_eval.models.tiny_language_models import CHAT_TEMPLATE, make_byte_tokenizer

TEMPLATE = "{{Context}}: {context}\nQuestion: {question}"
FRAGMENTS = ["the end", " ", "\n", "{question}", "{", "}}", "{{ 1 + 1 }}", "<|end|>", "<|start|>", "<|", "é", "猫"]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=6).map("".join)


@pytest.fixture(scope="module")
def chat_tokenizer():
    return make_byte_tokenizer(chat_template=CHAT_TEMPLATE)


@pytest.mark.parametrize(
    "template",
    [
        "",
        "{question}",
        "{context}",
        "{context} {context} {question}",
        "{context} {question} {answer}",
        "{context} {question} {}",
        "{context} {question} {",
        "{context!r} {question}",
        "{context:.10} {question}",
        "{context.title} {question}",
    ],
)
def test_validate_template_rejects_missing_repeated_and_unknown_fields(template):
    with pytest.raises(InvalidInputError, match=r"--prompt.*must contain \{context\} once and \{question\}"):
        validate_template(template)


def test_prompt_encoder_matches_apply_chat_template(chat_tokenizer):
    fields = {"context": "the end of it", "question": "which?"}
    messages = [{"role": "user", "content": TEMPLATE.format(**fields)}]
    expected = chat_tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]

    prompt = PromptEncoder(chat_tokenizer, TEMPLATE).encode(fields)

    assert prompt.input_ids.tolist() == expected
    assert [fields["context"][start:end] for start, end in prompt.offsets] == ["the", " end", " of", " it"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(context=TEXTS, question=TEXTS)
def test_prompt_encoder_keeps_braces_and_special_token_strings_as_text(chat_tokenizer, context, question):
    prompt = PromptEncoder(chat_tokenizer, TEMPLATE).encode({"context": context, "question": question})

    expected = f"<|start|>user\n{{Context}}: {context}\nQuestion: {question}<|end|>\n<|start|>assistant\n"
    assert chat_tokenizer.decode(prompt.input_ids) == expected
    assert [token_id for token_id in prompt.input_ids if token_id < 3] == [1, 2, 1]
    assert {offset for start, end in prompt.offsets for offset in range(start, end)} == set(range(len(context)))


def test_prompt_encoder_splits_special_token_of_unigram_vocabulary():
    pieces = ["<unk>", "</s>", "▁", "<", "/", "s", ">", "a"]
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 0))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", unk_token="<unk>")

    prompt = PromptEncoder(tokenizer, "{question} {context}</s>").encode({"context": "a </s> z", "question": "a"})

    tokens = [token for token in tokenizer.convert_ids_to_tokens(prompt.input_ids.tolist()) if token != "▁"]
    assert tokens == ["a", "a", "<", "/", "s", ">", "<unk>", "</s>"]


def test_prompt_encoder_gives_chat_template_fixed_date():
    tokenizer = make_byte_tokenizer(chat_template="{{ strftime_now('%Y') }} {{ messages[0].content }}")
    prompt = PromptEncoder(tokenizer, "{context} {question}").encode({"context": "it", "question": "which"})
    assert tokenizer.decode(prompt.input_ids) == "2025 it which"


def test_prompt_encoder_rejects_chat_template_that_drops_message():
    with pytest.raises(InvalidInputError, match="must hold the context once, got 0"):
        PromptEncoder(make_byte_tokenizer(chat_template="constant"), TEMPLATE)
