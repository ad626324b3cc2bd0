import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from gtx_eval import Alignment, score
from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs.text import find_words
from tests.gtx_eval.scoring.oracles import approx, assert_matches

CONTEXT = " Red foxes jump over the lazy dog, twice."
ROWS = [
    {
        "id": name,
        "x": {"question": "Who jumps?", "context": CONTEXT},
        "explanation": spans,
        "alternatives": [[{"start": 30, "end": 33}]] if name == "fox" else [],
    }
    for name, spans in (("fox", [{"start": 1, "end": 10}]), ("none", []), ("unknown", None))
]


def make_tokenizer(pieces):
    """Create a tokenizer that splits words into characters, except for the tokens in `pieces`."""
    characters = sorted(set(CONTEXT + "Who jumps?"))
    vocabulary = [
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[PAD]",
        *pieces,
        *characters,
        *(f"##{character}" for character in characters),
    ]
    tokenizer = Tokenizer(models.WordPiece({piece: token_id for token_id, piece in enumerate(vocabulary)}))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]")


WORD_TOKENIZER = make_tokenizer(["Red", "fox", "##es", "jump", "over", "the", "lazy", "dog", "twice", "Who"])
CHARACTER_TOKENIZER = make_tokenizer([])


def make_span_attributions(encoding, start, end):
    """Return 1 on the context's tokens from `start` to `end`, 0 on its other tokens, and 9 outside the context."""
    attributions = []
    for window in encoding.encodings:
        token_starts, token_ends = np.transpose(window.offsets)
        is_in_span = (start <= token_starts) & (token_ends <= end)
        is_context = [sequence_id == window.n_sequences - 1 for sequence_id in window.sequence_ids]
        attributions.append(np.where(is_context, is_in_span, 9.0).tolist())
    return attributions


def encode_pairs(tokenizer, pair_count=1, **options):
    return tokenizer(["Who jumps?"] * pair_count, [CONTEXT] * pair_count, **options)


@pytest.mark.parametrize("dataset_format", [None, "numpy", "torch", "pandas", "arrow"])
def test_score_counts_only_context_tokens_in_every_format(dataset_format):
    dataset = datasets.Dataset.from_list(ROWS).with_format(dataset_format)
    encoding = encode_pairs(WORD_TOKENIZER, 3, padding="max_length", max_length=24, return_tensors="pt")
    for masks in (dataset, dataset["explanation"], dataset[:], dataset[:]["explanation"]):
        result = score(make_span_attributions(encoding, 1, 10), masks, encoding=encoding)
        assert_matches(result, {"sample_auroc": 1, "prevalence": 3 / 22, "n_empty_masks": 1, "n_unannotated": 1})
    for masks in (dataset, dataset[:]):
        result = score(make_span_attributions(encoding, 1, 10), masks, encoding=encoding, level="word")
        assert result["prevalence"] == 2 / 20


def test_score_counts_all_tokens_of_single_sequence():
    encoding = WORD_TOKENIZER(CONTEXT)
    result = score(make_span_attributions(encoding, 5, 10)[0], [(5, 10)], encoding=encoding)
    assert_matches(result, {"f1": 1, "prevalence": 2 / 11})


def test_score_reads_offsets_relative_to_unstripped_context():
    result = score([9, 0, 1], [{"start": 5, "end": 8}], offsets=[None, (1, 4), (5, 8)])
    assert_matches(result, {"f1": 1, "prevalence": 0.5})


def test_score_is_invariant_to_tokenizer_at_word_level():
    token_results = []
    word_results = []
    for tokenizer in (WORD_TOKENIZER, CHARACTER_TOKENIZER):
        encoding = encode_pairs(tokenizer)
        token_results.append(score(make_span_attributions(encoding, 5, 15), ROWS[:1], encoding=encoding))
        word_results.append(score(make_span_attributions(encoding, 5, 15), ROWS[:1], encoding=encoding, level="word"))
    assert token_results[0]["f1"] != token_results[1]["f1"]
    assert word_results[0] == word_results[1]
    assert_matches(word_results[0], {"f1": 0.5, "prevalence": 0.2})


def test_score_equals_chance_for_constant_attribution_at_word_level():
    encoding = encode_pairs(CHARACTER_TOKENIZER)
    attributions = np.ones((1, len(encoding.encodings[0])))
    assert score(attributions, ROWS[:1], encoding=encoding, level="word")["auroc"] == 0.5


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("北京有2008个hotel。", ["北", "京", "有", "2008", "个", "hotel", "。"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("cafe\u0301's  U.S.", ["cafe\u0301", "'", "s", "U", ".", "S", "."]),
    ],
)
def test_find_words_splits_other_scripts(text, words):
    assert [text[start:end] for start, end in find_words(text)] == words


@given(st.text())
def test_find_words_covers_every_visible_character_once(text):
    assert "".join(text[start:end] for start, end in find_words(text)) == "".join(text.split())


def test_score_pools_chinese_byte_and_pair_tokens_equally():
    options = {"contexts": "北京很大", "level": "word", "pool": "sum"}
    pair_result = score([6, 3], [(0, 2)], offsets=[(0, 2), (2, 4)], **options)
    byte_offsets = [(byte_index // 3, byte_index // 3 + 1) for byte_index in range(12)]
    byte_result = score([1] * 6 + [0.5] * 6, [(0, 2)], offsets=byte_offsets, **options)
    assert pair_result == approx(byte_result)
    assert pair_result["mass_accuracy"] == approx(2 / 3)


@pytest.mark.parametrize("level", ["feature", "word"])
def test_score_merges_token_windows_of_one_context(level):
    untruncated = encode_pairs(CHARACTER_TOKENIZER, 2)
    expected = approx(score(make_span_attributions(untruncated, 5, 15), ROWS[:2], encoding=untruncated, level=level))
    windowed = encode_pairs(
        CHARACTER_TOKENIZER, 2, truncation="only_second", max_length=26, stride=5, return_overflowing_tokens=True
    )
    attributions = make_span_attributions(windowed, 5, 15)
    row_indices = windowed["overflow_to_sample_mapping"]
    assert len(attributions) > 4
    assert score(attributions, ROWS[:2], encoding=windowed, level=level) == expected
    masks = [row["explanation"] for row in ROWS[:2]]
    assert score(attributions, masks, encoding=windowed, level=level, contexts=[CONTEXT] * 2) == expected
    accumulator = Alignment(level=level)
    for attribution, window, row_index in zip(attributions, windowed.encodings, row_indices, strict=True):
        offsets = [
            offset if sequence_id == 1 else None
            for offset, sequence_id in zip(window.offsets, window.sequence_ids, strict=True)
        ]
        accumulator.merge(Alignment(level=level).update([attribution], [ROWS[row_index]], offsets=[offsets]))
    assert accumulator.compute() == expected


def test_score_counts_positive_characters_lost_to_truncation():
    encoding = encode_pairs(WORD_TOKENIZER, truncation="only_second", max_length=12)
    result = score(make_span_attributions(encoding, 0, 0), [[(30, 33)]], encoding=encoding, threshold=1)
    assert (result["n_empty_masks"], result["n_marked_outside"]) == (1, 3)


def test_score_selects_alternative_span_by_match():
    encoding = encode_pairs(WORD_TOKENIZER)
    attributions = make_span_attributions(encoding, 30, 33)
    assert score(attributions, ROWS[:1], encoding=encoding, metrics=["span_f1"])["span_f1"] == 1
    assert score(attributions, ROWS[:1], encoding=encoding, match="union")["prevalence"] == 4 / 11
    assert score(attributions, ROWS[:1], encoding=encoding, match="first")["pointing_game"] == 0


def test_score_requires_channel_axis_for_embeddings():
    encoding = encode_pairs(WORD_TOKENIZER)
    attributions = np.array(make_span_attributions(encoding, 1, 10))[..., None] * [1, -1]
    assert score(attributions, ROWS[:1], encoding=encoding, channel_axis=-1)["f1"] == 1
    with pytest.raises(ScoringError, match=r"sample 0 \(id 'fox'\).*channel_axis="):
        score(attributions, ROWS[:1], encoding=encoding)


def test_score_rejects_offsets_that_include_question():
    encoding = encode_pairs(WORD_TOKENIZER, return_offsets_mapping=True)
    with pytest.raises(ScoringError, match="include the question"):
        score(make_span_attributions(encoding, 1, 10), ROWS[:1], offsets=encoding["offset_mapping"])


def test_update_rejects_different_masks_for_one_id():
    accumulator = Alignment().update([1, 0], [(0, 1)], offsets=[(0, 1), (1, 2)], ids=0)
    with pytest.raises(ScoringError, match="different masks"):
        accumulator.update([1, 0], [(1, 2)], offsets=[(0, 1), (1, 2)], ids=0)
    assert accumulator.compute()["f1"] == 1
