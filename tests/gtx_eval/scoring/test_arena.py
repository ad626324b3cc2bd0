import pickle
import tracemalloc

import numpy as np

from gtx_eval import Alignment, score
from gtx_eval.scoring.kernels.arena import Arena
from tests.gtx_eval.scoring.oracles import make_random_attributions


def test_arena_allocates_disjoint_arrays_across_slabs(monkeypatch):
    monkeypatch.setattr("gtx_eval.scoring.kernels.arena.SLAB_BYTES", 1024)
    arena = Arena(first_slab_bytes=100)
    expected = [np.full(length, length, dtype) for length in range(50) for dtype in (np.uint32, np.uint64)]
    arrays = [arena.allocate_like(array) for array in expected]
    for array, values in zip(arrays, expected, strict=True):
        array[:] = values
    np.testing.assert_equal(arrays, expected)


def test_score_is_unchanged_when_keys_are_in_arena(monkeypatch):
    attributions, masks = make_random_attributions((12, 60_000))
    expected = score(attributions, masks)
    monkeypatch.setattr("gtx_eval.scoring.state.SLAB_BYTES", 1)
    alignment = Alignment().update(attributions, masks)
    assert pickle.loads(pickle.dumps(alignment)).compute() == alignment.compute() == expected


def test_alignment_sorts_single_batch_without_copying_its_keys(monkeypatch):
    monkeypatch.setattr("gtx_eval.scoring.state.SLAB_BYTES", 1)
    monkeypatch.setattr("gtx_eval.scoring.kernels.parallel.THREAD_COUNT", 1)
    attributions, masks = make_random_attributions((41, 99_999), prevalence=0.01)
    alignment = Alignment(metrics="auroc").update(attributions, masks)
    tracemalloc.start()
    result = alignment.compute()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < attributions.nbytes / 2
    assert result == score(list(attributions), list(masks), metrics="auroc")


def test_merge_keeps_shared_keys_from_being_sorted_in_place(monkeypatch):
    monkeypatch.setattr("gtx_eval.scoring.state.SLAB_BYTES", 1)
    attributions, masks = make_random_attributions((12, 60_000))
    alignment = Alignment().update(attributions, masks)
    merged = Alignment().merge(alignment)
    shared_keys = np.concatenate(merged._state.sorters[0].buffers)
    expected = alignment.compute()
    np.testing.assert_array_equal(np.concatenate(merged._state.sorters[0].buffers), shared_keys)
    assert merged.compute() == expected
