import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gtx_eval.explain.faithfulness.ranking import select_top_groups


@given(st.lists(st.integers(0, 2), min_size=1, max_size=12), st.integers(1, 9), st.integers(0, 99))
def test_select_top_groups_breaks_ties_independently_of_padding(values, padding_count, seed):
    relevance = np.array(values, float)
    counts = np.arange(len(values) + 1)
    padded = np.pad(relevance, (0, padding_count), constant_values=-np.inf)
    expected = np.pad(select_top_groups(relevance, counts, seed), ((0, 0), (0, padding_count)))
    np.testing.assert_array_equal(select_top_groups(padded, counts, seed), expected)
