import numpy as np
import pandas as pd
import pytest

from gtx_eval.bench.training.masks import TrainingMasks
from hub_datasets.errors import InvalidInputError


class RecordingSamples:
    """Forty samples in groups of two, with 4 x 4 masks for 2 x 2 maps. It records which masks are read."""

    def __init__(self, annotated_count=20):
        self.table = pd.DataFrame({"group": np.arange(40) // 2, "has_mask": np.arange(40) < annotated_count})
        self.read_indices = []

    def get_map_shape(self, index):
        return 2, 2

    def get_ground_truth(self, indices):
        self.read_indices += indices.tolist()
        return {"masks": [np.broadcast_to(np.arange(4) < 3, (4, 4))] * len(indices)}


def test_training_masks_read_only_nested_fraction_of_annotated_groups():
    previous_indices = set()
    for fraction, group_count in ((0.01, 1), (0.3, 3), (0.7, 7), (1, 10)):
        samples = RecordingSamples()
        training_masks = TrainingMasks(samples, fraction, np.random.default_rng(0))
        training_masks.read_batch(np.arange(40).repeat(2))
        masks = training_masks.read_batch(np.arange(40)).numpy()
        assert np.flatnonzero(masks.any((1, 2))).tolist() == samples.read_indices
        assert (
            len(samples.read_indices) == 2 * samples.table["group"][samples.read_indices].nunique() == 2 * group_count
        )
        assert previous_indices < set(samples.read_indices) <= set(range(20))
        np.testing.assert_allclose(masks[samples.read_indices[0]], [[1, 0.5], [1, 0.5]], atol=1 / 255)
        previous_indices = set(samples.read_indices)


def test_training_masks_reject_split_without_masks():
    with pytest.raises(InvalidInputError, match="at least one mask in the training domains"):
        TrainingMasks(RecordingSamples(annotated_count=0), 1, np.random.default_rng(0))
