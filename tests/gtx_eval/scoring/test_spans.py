import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gtx_eval import score
from gtx_eval.scoring.inputs import text
from gtx_eval.scoring.inputs.spans import mark_overlapping
from tests.gtx_eval.scoring.test_text import WORD_TOKENIZER

SPANS = st.lists(st.tuples(st.integers(0, 20), st.integers(1, 6)).map(lambda pair: (pair[0], sum(pair))), max_size=6)


@given(SPANS, SPANS, st.sets(st.integers(0, 26)))
def test_mark_overlapping_matches_character_sets(offsets, spans, excluded_indices):
    positive_characters = {index for span in spans for index in range(*span)} - excluded_indices
    expected = [not positive_characters.isdisjoint(range(*token)) for token in offsets]
    assert mark_overlapping(np.array(offsets, int).reshape(-1, 2), spans, sorted(excluded_indices)).tolist() == expected


def test_score_parses_spans_once_for_all_windows_of_long_text(monkeypatch):
    context = "Red dog " * 500
    spans = [(start, start + 3) for start in range(0, len(context), 8)]
    encoding = WORD_TOKENIZER([context], truncation=True, max_length=20, stride=4, return_overflowing_tokens=True)
    attributions = [[token == "Red" for token in window.tokens] for window in encoding.encodings]
    parsed_masks = []
    parse_spans = text.parse_spans

    def record_and_parse(mask):
        parsed_masks.append(mask)
        return parse_spans(mask)

    monkeypatch.setattr(text, "parse_spans", record_and_parse)
    result = score(attributions, [spans], encoding=encoding, contexts=[context])
    assert (result["f1"], result["prevalence"]) == (1, 0.5)
    assert len(attributions) > 50
    assert len(parsed_masks) == 1
