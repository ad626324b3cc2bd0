import errno
import gc
import io
import pickle
import subprocess
import sys
import tempfile
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gtx_eval import Alignment, score
from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.kernels.spill import PackedKeys, SpillFile, spill_sorted_keys
from tests.gtx_eval.scoring.oracles import NON_SPAN_METRICS, approx, make_random_attributions


def accumulate_samples(attributions, masks, **options):
    accumulator = Alignment(**options)
    for attribution, mask in zip(attributions, masks, strict=True):
        accumulator.update([attribution], [mask])
    return accumulator


@pytest.fixture
def spill_files(monkeypatch):
    """Return a list that records every temporary file that is created."""
    files = []
    create_file = tempfile.TemporaryFile

    def create_and_record_file(**options):
        files.append(create_file(**options))
        return files[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", create_and_record_file)
    return files


def test_score_equals_accumulator_for_generators():
    attributions, masks = make_random_attributions((50, 32, 32))
    expected = score(attributions, masks)
    assert score(iter(attributions), iter(masks)) == expected
    assert accumulate_samples(attributions, masks).compute() == expected


def test_score_retains_no_attributions_for_per_sample_metrics():
    attribution, mask = make_random_attributions((256, 256))
    tracemalloc.start()
    score((attribution for _ in range(400)), [mask] * 400, metrics=["mass_accuracy"])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 400 * attribution.nbytes * 0.7


@pytest.mark.parametrize(("sign", "quantization"), [("abs", None), ("positive", 0.3), ("raw", 5)])
def test_alignment_is_exact_when_runs_spill(sign, quantization, monkeypatch, spill_files):
    attributions, masks = make_random_attributions((20, 100, 100), quantization=quantization)
    options = {"sign": sign, "metrics": NON_SPAN_METRICS, "validation": 0.0, "intervals": True, "resamples": 8}
    expected = score(attributions, masks, **options)
    assert not spill_files
    monkeypatch.setattr("gtx_eval.scoring.kernels.external_sort._MERGED_BLOCK_SIZE", 8192)
    attributions = list(attributions)
    if quantization:
        attributions[7] = attributions[7].astype(np.float64)  # mixes two key widths in one accumulator
    accumulator = accumulate_samples(attributions, masks, memory_budget=500_000, **options)
    assert accumulator.compute() == approx(expected, 1e-12)
    assert spill_files


@given(st.integers(0, 2**32 - 5000), st.integers(0, 3000), st.integers(0, 3000))
def test_packed_keys_round_trip_for_any_slice(min_key, start, stop):
    keys = np.sort(np.random.default_rng(min_key).integers(min_key, min_key + 5000, 2500, np.uint32))
    packed = spill_sorted_keys(SpillFile(None), keys)
    assert isinstance(packed, PackedKeys)
    for stored_keys in (packed, pickle.loads(pickle.dumps(packed))):
        assert np.array_equal(stored_keys[start:stop], keys[start:stop])


def test_spill_file_closes_when_last_accumulator_is_deleted(tmp_path, spill_files):
    accumulator = accumulate_samples(*make_random_attributions((4, 1000)), memory_budget=100, spill_dir=tmp_path)
    merged = Alignment().merge(accumulator)
    expected = accumulator.compute()
    del accumulator
    assert merged.compute() == expected
    assert [file.closed for file in spill_files] == [False]
    del merged
    gc.collect()
    assert spill_files[0].closed
    assert not list(tmp_path.iterdir())


def test_update_preserves_state_when_disk_is_full(monkeypatch):
    class FullDiskFile(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: FullDiskFile())
    attributions, masks = make_random_attributions((2, 1000))
    accumulator = accumulate_samples(attributions[:1], masks[:1], memory_budget=10_000)
    with pytest.raises(OSError, match=r"No space left on device\. Free some space, choose another spill_dir"):
        accumulator.update(attributions[1:], masks[1:])
    assert accumulator.compute() == score(attributions[:1], masks[:1])


def test_update_preserves_state_when_last_chunk_is_invalid():
    attributions, masks = make_random_attributions((12, 100_000))
    accumulator = accumulate_samples(attributions[:1], masks[:1], memory_budget=10**6)
    attributions[11, 5] = np.nan
    with pytest.raises(ScoringError, match="sample 11"):
        accumulator.update(attributions, masks)
    assert accumulator.compute() == score(attributions[:1], masks[:1])


def test_merge_combines_accumulators_across_processes():
    attributions, masks = make_random_attributions((6, 40, 40))
    code = """import pickle, sys
accumulator, attributions, masks = pickle.load(sys.stdin.buffer)
pickle.dump(accumulator.update(attributions, masks), sys.stdout.buffer)"""
    spilled = accumulate_samples(attributions[2:4], masks[2:4], metrics=NON_SPAN_METRICS, memory_budget=100)
    payload = pickle.dumps((spilled, attributions[4:], masks[4:]))
    process = subprocess.run([sys.executable, "-c", code], input=payload, capture_output=True, check=True)
    child_accumulator = pickle.loads(process.stdout)
    merged = accumulate_samples(attributions[:2], masks[:2], metrics=NON_SPAN_METRICS).merge(child_accumulator)
    assert merged.compute() == approx(score(attributions, masks, metrics=NON_SPAN_METRICS), 1e-12)
    with pytest.raises(ScoringError, match="cannot merge results with sign"):
        Alignment(sign="raw").merge(child_accumulator)


def test_compute_allows_later_updates_and_rejects_options_that_update_needed():
    attributions, masks = make_random_attributions((4, 50))
    accumulator = accumulate_samples(attributions[:2], masks[:2])
    options = {"threshold": 1, "metrics": ["f1"]}
    assert accumulator.compute(**options) == score(attributions[:2], masks[:2], **options)
    assert accumulator.update(attributions[2:], masks[2:]).compute() == score(attributions, masks)
    for update_options in ({"sign": "raw"}, {"metrics": ["ndcg"]}, {"intervals": True}):
        with pytest.raises(ScoringError, match="comes too late"):
            accumulator.compute(**update_options)


@pytest.mark.filterwarnings("ignore::gtx_eval.ScoreWarning")
@pytest.mark.parametrize(("attributions", "masks"), [([], []), ([[1, 2]], [None]), ([[]], [[]])])
def test_score_returns_nan_without_features(attributions, masks):
    result = score(attributions, masks, metrics=[*NON_SPAN_METRICS, "span_f1"], intervals=True, curves=True)
    assert result.table().isna().all(axis=None)
    assert pickle.loads(pickle.dumps(result)).to_json() == result.to_json()
