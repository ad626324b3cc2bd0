"""Helpers for the modalities in which each dataset row is one sample."""

import pandas as pd
from datasets import Dataset

from gtx_eval.tasks.base import Indices
from hub_datasets.storage.loading import read_arrow_columns


def read_sample_table(dataset: Dataset, *, has_negatives: bool) -> pd.DataFrame:
    """Read a `SampleSet.table`. With `has_negatives`, the samples with label 0 are negatives and have no mask."""
    table: pd.DataFrame = read_arrow_columns(dataset, ["id", "group", "domain", "y", "annotated"]).to_pandas()
    is_annotated = table.pop("annotated")
    is_negative = (table["y"] == 0) & has_negatives
    return table.assign(has_mask=is_annotated & ~is_negative, is_negative=is_negative)


def read_masks(dataset: Dataset, indices: Indices) -> list[object]:
    """Read the `explanation` column of these rows."""
    return list(dataset.select_columns("explanation")[indices.tolist()]["explanation"])
