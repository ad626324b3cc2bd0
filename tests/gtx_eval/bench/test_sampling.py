from types import SimpleNamespace

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from gtx_eval.bench.sampling import assign_folds, sample_cross_domain_pairs, sample_draw


def make_table(group_sizes, negative_count=0):
    groups = [f"attack {index}" for index, size in enumerate(group_sizes) for _ in range(size)]
    has_mask = np.arange(len(groups) + negative_count) < len(groups)
    return pd.DataFrame({"group": groups + ["normal"] * negative_count, "has_mask": has_mask, "is_negative": ~has_mask})


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(1, 60), st.integers(0, 9))
def test_sample_draw_is_distinct_and_even_over_groups(group_sizes, count, seed):
    table = make_table(group_sizes, negative_count=5)
    indices = sample_draw(table, count, 0.0, seed, 0)
    assert len(set(indices)) == len(indices) == min(count, sum(group_sizes))
    assert table.loc[indices, "has_mask"].all()
    available_counts = table.loc[table["has_mask"], "group"].value_counts()
    drawn_counts = table.loc[indices, "group"].value_counts().reindex(available_counts.index, fill_value=0)
    assert ((drawn_counts >= drawn_counts.max() - 1) | (drawn_counts == available_counts)).all()


def test_sample_draw_keeps_negative_fraction():
    table = make_table([100, 100], negative_count=600)
    assert table.loc[sample_draw(table, 100, 0.5, 0, 0), "is_negative"].mean() == 0.5
    assert table.loc[sample_draw(table, 100, None, 0, 0), "is_negative"].mean() == 0.75
    few_positives = make_table([3], negative_count=600)
    assert few_positives.loc[sample_draw(few_positives, 100, 0.5, 0, 0), "is_negative"].sum() == 3


def test_sample_draw_depends_only_on_seed_and_draw_index():
    table = make_table([100, 100], negative_count=600)
    np.testing.assert_array_equal(sample_draw(table, 20, 0.5, 0, 0), sample_draw(table, 20, 0.5, 0, 0))
    assert len({tuple(sample_draw(table, 20, 0.5, seed, index)) for seed in (0, 1) for index in (0, 1)}) == 4


@given(st.integers(2, 6), st.integers(6, 40))
def test_assign_folds_tests_every_group_once_and_balances_events(fold_count, event_count):
    groups = np.arange(4 * event_count).repeat(2)
    rows = pd.DataFrame({"group": groups.astype(str), "domain": groups % 3, "is_positive": groups < event_count})
    splits = np.array([assign_folds(rows, fold_count, fold) for fold in range(fold_count)])
    assert ((splits == "test").sum(0) == 1).all()
    assert (splits[:, ::2] == splits[:, 1::2]).all()
    assert np.ptp((splits[:, rows["is_positive"]] == "test").sum(1)) <= 2
    assert all(set(fold_splits) == {"train", "validation", "test"} for fold_splits in splits)


def test_sample_cross_domain_pairs_matches_label_and_not_domain():
    table = pd.DataFrame({"y": [0, 1, 0, 1, 2, 0], "domain": list("aabbcc"), "group": range(6)})
    samples = SimpleNamespace(table=table, is_detection_task=False, get_labels=table["y"].to_numpy().take)
    indices, partner_indices = sample_cross_domain_pairs(samples, samples, 50, 0)
    assert len(indices) == 50
    assert set(indices) == {0, 1, 2, 3, 5}
    assert (table["y"].to_numpy()[indices] == table["y"].to_numpy()[partner_indices]).all()
    assert (table["domain"].to_numpy()[indices] != table["domain"].to_numpy()[partner_indices]).all()
