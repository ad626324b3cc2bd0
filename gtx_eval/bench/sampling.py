"""Which samples are explained, which are paired, and which groups form each fold."""

import functools
import hashlib

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gtx_eval.tasks import Indices, SampleSet, select_evenly_by_class, select_evenly_spaced

_GROUPS_PER_VALIDATION_GROUP = 8


def sample_round_robin(table: pd.DataFrame, count: int, generator: np.random.Generator) -> Indices:
    """Sample index labels without replacement: one of every group, in random order, before a second of any."""
    shuffled = table.iloc[generator.permutation(len(table))]
    group_codes, group_names = pd.factorize(shuffled["group"])
    round_numbers = shuffled.groupby(group_codes).cumcount().to_numpy()
    group_ranks = generator.permutation(len(group_names))[group_codes]
    indices: Indices = shuffled.index[np.lexsort([group_ranks, round_numbers])[:count]].to_numpy()
    return indices


def sample_draw(
    table: pd.DataFrame, count: int, negative_fraction: float | None, seed: int, draw_index: int
) -> Indices:
    """Sample one draw of `gtx run`, from a table in which at least one sample has a mask.

    Args:
        table: The candidates, with `group`, `has_mask` and `is_negative`.
        count: The number of samples.
        negative_fraction: The fraction of negatives, or None for that of `table`.
        seed: The run's seed.
        draw_index: Selects an independent random stream.
    """
    positives = table[table["has_mask"]]
    negatives = table[table["is_negative"]]
    if negative_fraction is None:
        negative_fraction = len(negatives) / (len(negatives) + len(positives))
    negative_count = min(round(count * negative_fraction), count - 1)
    positive_generator, negative_generator = np.random.default_rng([seed, draw_index]).spawn(2)
    positive_indices = sample_round_robin(positives, count - negative_count, positive_generator)
    if len(positive_indices) < count - negative_count:
        # With too few positives, the requested fraction takes precedence over the count.
        negative_count = min(negative_count, round(len(positive_indices) * negative_fraction / (1 - negative_fraction)))
    return np.concatenate([positive_indices, sample_round_robin(negatives, negative_count, negative_generator)])


def sample_for_explanation(samples: SampleSet, count: int, seed: int) -> Indices:
    """Sample what `gtx shift` explains. A smaller `count` gives a prefix. In detection, only positives have a cause."""
    table = samples.table
    if samples.is_detection_task:
        table = table[table["has_mask"] if table["has_mask"].any() else table["y"] == 1]
    return sample_round_robin(table, count, np.random.default_rng(seed))


def select_for_performance(samples: SampleSet, max_count: int) -> Indices:
    """Select evenly spaced samples. In detection, where positives are rare, each label gets equally many."""
    if not samples.is_detection_task:
        return select_evenly_spaced(np.arange(len(samples.table)), max_count)
    label_counts = samples.table["y"].value_counts()
    return select_evenly_by_class(samples, min(max_count, len(label_counts) * label_counts.min()))


def sample_cross_domain_pairs(
    samples: SampleSet, validation_samples: SampleSet, count: int, seed: int
) -> tuple[Indices, Indices]:
    """Pair samples with validation samples of the same label from another domain.

    Returns:
        `count` indices into `samples`, repeated if necessary, and their partners' indices into `validation_samples`.
        Both are empty if no sample has a partner.
    """
    generator = np.random.default_rng([seed, 1])
    indices = sample_for_explanation(samples, count, seed)
    validation_table = validation_samples.table
    candidates = validation_table.loc[sample_for_explanation(validation_samples, len(validation_table), seed)]

    @functools.cache
    def find_partners(label: int, domain: str) -> Indices:
        partners: Indices = candidates.index[(candidates["y"] == label) & (candidates["domain"] != domain)].to_numpy()
        return partners

    domains = samples.table["domain"].iloc[indices]
    partner_choices = map(find_partners, samples.get_labels(indices), domains, strict=True)
    pairable = [(index, partners) for index, partners in zip(indices, partner_choices, strict=True) if len(partners)]
    if not pairable:
        return np.empty(0, int), np.empty(0, int)
    selected = [pairable[pair_index % len(pairable)] for pair_index in range(count)]
    return np.array([index for index, _ in selected]), np.array(
        [generator.choice(partners) for _, partners in selected]
    )


def assign_folds(rows: pd.DataFrame, fold_count: int, test_fold: int) -> NDArray[np.object_]:
    """Return the split of each row, given its `domain`, `group` and `is_positive`, when `test_fold` is tested.

    Groups are assigned round-robin, stratified by label, so that every fold gets an equal number of events.
    """
    groups = rows.groupby("group").agg(domain=("domain", "first"), is_positive=("is_positive", "any"))
    groups["sort_key"] = [hashlib.sha256(name.encode()).hexdigest() for name in groups.index]
    groups = groups.sort_values(["is_positive", "domain", "sort_key"])
    is_test = groups.groupby("is_positive").cumcount() % fold_count == test_fold
    ranks = groups[~is_test].groupby(["is_positive", "domain"]).cumcount()
    group_splits = pd.Series("test", groups.index)
    group_splits[ranks.index] = np.where(ranks % _GROUPS_PER_VALIDATION_GROUP == 1, "validation", "train")
    row_splits: NDArray[np.object_] = rows["group"].map(group_splits).to_numpy()
    return row_splits
