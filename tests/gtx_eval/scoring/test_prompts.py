"""Offsets of real tokenizers: prompts, chat templates, pairs and whitespace."""

import datasets
import numpy as np
import pytest
from transformers import AutoTokenizer

from gtx_eval import score
from gtx_eval.plots import plot_sample
from gtx_eval.scoring.errors import ScoringError

GPT2 = "openai-community/gpt2"
DISTILBERT = "distilbert/distilbert-base-cased-distilled-squad"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXTS = [
    " The river Seine flows through Paris, and reaches the sea at Le Havre. ",
    "Café owners in Zürich serve 北京 duck on Sundays, but never before noon.",
]
ANSWERS = ["Le Havre", "Sundays"]
QUESTIONS = ["Where does the river end?", "When is duck served?"]
SPANS = [
    [{"start": context.index(answer), "end": context.index(answer) + len(answer)}]
    for context, answer in zip(CONTEXTS, ANSWERS, strict=True)
]
DATASET = datasets.Dataset.from_dict({"x": [{"context": context} for context in CONTEXTS], "explanation": SPANS})
PROMPTS = [f"Passage: {context}\nQ: {question}" for context, question in zip(CONTEXTS, QUESTIONS, strict=True)]
OVERFLOW_OPTIONS = {"truncation": True, "max_length": 14, "stride": 4, "return_overflowing_tokens": True}


@pytest.fixture(scope="module")
def tokenizers(skip_or_fail):
    try:
        tokenizers_by_name = {name: AutoTokenizer.from_pretrained(name) for name in (GPT2, DISTILBERT, CHAT_MODEL)}
    except OSError as error:
        skip_or_fail(f"needs pretrained tokenizers: {error}")
    tokenizers_by_name[GPT2].pad_token = tokenizers_by_name[GPT2].eos_token
    return tokenizers_by_name


def make_perfect_attributions(encoding, texts, answers=ANSWERS):
    """Give 1 to the tokens of each answer, located in the tokenized text, and 0 to the others."""
    attributions = []
    text_indices = encoding.get("overflow_to_sample_mapping", range(len(texts)))
    for window, text_index in zip(encoding.encodings, text_indices, strict=True):
        start = texts[text_index].index(answers[text_index])
        end = start + len(answers[text_index])
        attributions.append(
            [float(token_start < end and token_end > start) for token_start, token_end in window.offsets]
        )
    return attributions


@pytest.mark.parametrize("level", ["feature", "word"])
@pytest.mark.parametrize("options", [{}, {"padding": True, "padding_side": "left"}, OVERFLOW_OPTIONS])
@pytest.mark.parametrize("tokenizer_name", [GPT2, DISTILBERT])
def test_score_locates_context_in_prompts(tokenizers, tokenizer_name, options, level):
    encoding = tokenizers[tokenizer_name](PROMPTS, **options)
    attributions = make_perfect_attributions(encoding, PROMPTS)
    result = score(attributions, DATASET["explanation"], encoding=encoding, prompts=PROMPTS, level=level)
    assert (result["f1"], result["n_samples"], result["n_marked_outside"]) == (1, 2, 0)
    if level == "word":
        assert result.samples["n_features"].tolist() == [15, 16]
    offsets = [window.offsets for window in encoding.encodings]
    if options is not OVERFLOW_OPTIONS:
        assert score(attributions, SPANS, offsets=offsets, contexts=CONTEXTS, prompts=PROMPTS, level=level) == result


def test_score_ignores_template_tokens_when_chat_template_strips_context(tokenizers):
    tokenizer = tokenizers[CHAT_MODEL]
    chats = [[{"role": "user", "content": context.strip()}] for context in CONTEXTS]
    prompts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    encoding = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_dict=True)
    attributions = np.array(make_perfect_attributions(encoding, prompts))
    attributions[:, :10] = 9
    attributions[:, -3:] = 9
    result = score(attributions, DATASET, encoding=encoding, prompts=prompts)
    assert result["f1"] == 1
    assert result.samples["n_features"].tolist() == [len(tokenizer.tokenize(text.strip())) for text in CONTEXTS]


@pytest.mark.parametrize("tokenizer_name", [GPT2, DISTILBERT, CHAT_MODEL])
def test_score_accepts_context_as_last_sequence(tokenizers, tokenizer_name):
    encoding = tokenizers[tokenizer_name](QUESTIONS, CONTEXTS, padding=True)
    assert score(make_perfect_attributions(encoding, CONTEXTS), DATASET, encoding=encoding)["f1"] == 1


@pytest.mark.parametrize("tokenizer_name", [GPT2, DISTILBERT])
@pytest.mark.parametrize(
    ("texts", "options", "masks", "message"),
    [
        ([PROMPTS], {}, DATASET, "offsets reach.*prompts="),
        ([PROMPTS], {}, DATASET["explanation"], "offsets reach.*prompts="),
        ([PROMPTS], {"truncation": True, "max_length": 10}, DATASET, "the token.*prompts="),
        ([CONTEXTS, QUESTIONS], {}, DATASET, "must be the last sequence"),
        ([CONTEXTS, QUESTIONS], {}, SPANS, "must be the last sequence"),
        ([[text.split() for text in CONTEXTS]], {"is_split_into_words": True}, SPANS, "is_split_into_words"),
        ([[["a", "sea", "river"]] * 2], {"is_split_into_words": True}, SPANS, "is_split_into_words"),
    ],
)
def test_score_rejects_offsets_of_another_text(tokenizers, tokenizer_name, texts, options, masks, message):
    encoding = tokenizers[tokenizer_name](*texts, **options)
    with pytest.raises(ScoringError, match=f"sample 0: .*{message}"):
        score([np.ones(len(window)) for window in encoding.encodings], masks, encoding=encoding)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"offsets": [(-2, 1), (2, 5)]}, "must not be negative.*prompts="),
        ({"contexts": "fox", "prompts": "fox, fox"}, "more than once in its prompt, at 0 and 5.*offsets="),
        ({"contexts": "aa", "prompts": "aaa b"}, "more than once"),
        ({"contexts": "fox", "prompts": "a dog"}, "does not occur in its prompt"),
        ({"contexts": "fox", "prompts": "fox"}, "its prompt has 3 characters"),
        ({"prompts": "a fox"}, "contexts="),
    ],
)
def test_score_rejects_prompts_inconsistent_with_context_or_offsets(arguments, message):
    with pytest.raises(ScoringError, match=message):
        score([1, 0], [(0, 1)], **{"offsets": [(0, 1), (2, 5)]} | arguments)


@pytest.mark.parametrize("has_context", [True, False])
@pytest.mark.parametrize("span_text", ["red ", " red", "red  fox "])
def test_score_excludes_token_that_overlaps_only_in_whitespace(tokenizers, span_text, has_context):
    context = "The red  fox éats" if "fox" in span_text else "The red fox eats"
    encoding = tokenizers[GPT2](context)
    scores = [float(token in [f"Ġ{word}" for word in span_text.split()]) for token in encoding.tokens()]
    span = (context.index(span_text), context.index(span_text) + len(span_text))
    result = score(scores, [span], encoding=encoding, contexts=context if has_context else None)
    assert (result["average_precision"], result["f1"]) == (1, 1)


def test_score_keeps_whitespace_in_mask_for_character_scores():
    offsets = [(index, index + 1) for index in range(5)]
    assert score([1, 1, 1, 0, 0], [(0, 3)], offsets=offsets, contexts="a b c")["f1"] == 1


def test_plot_sample_locates_context_in_prompt(tokenizers):
    encoding = tokenizers[GPT2](PROMPTS[:1])
    arguments = ("text", CONTEXTS[0], SPANS[0], make_perfect_attributions(encoding, PROMPTS[:1])[0])
    map_boxes, mask_boxes = plot_sample(*arguments, encoding=encoding, prompt=PROMPTS[0]).axes[0].collections
    assert map_boxes.get_paths()[0].get_extents().x1 == mask_boxes.get_paths()[0].get_extents().x1
    with pytest.raises(ScoringError, match="offsets reach"):
        plot_sample(*arguments, encoding=encoding)
