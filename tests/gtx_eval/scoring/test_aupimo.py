"""AUPIMO against anomalib's values and a brute-force integral."""

import itertools
import math
import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gtx_eval import Alignment, ScoreWarning, compare, score
from gtx_eval.scoring.errors import ScoringError
from tests.gtx_eval.scoring.oracles import approx, rescore_resamples

# By image side: the scores of the marked images from anomalib 2.9.0's `metrics.pimo.functional.aupimo_scores`, with its
# defaults (300,000 thresholds, FPR from 1e-5 to 1e-4), on `torch.from_numpy` of `make_images(side)`, masks as int32.
ANOMALIB_VALUES = {250: [0.146013, 0.282391, 0.694008, 0.938273], 256: [0.060201, 0.320874, 0.687786, 0.931983]}


def make_images(side, normal_count=16):
    """Return normal maps with different noise levels, then four with squares of increasing contrast, and the masks."""
    generator = np.random.RandomState(0)  # unlike `Generator`, its stream is the same in every NumPy release
    maps = generator.standard_normal((normal_count + 4, side, side))
    maps *= generator.uniform(0.9, 1.1, (len(maps), 1, 1))
    masks = np.zeros(maps.shape, bool)
    for index in range(4):
        square = np.s_[normal_count + index, : 10 + 8 * index, : 10 + 8 * index]
        masks[square] = True
        maps[square] += 2.5 + index
    return maps.astype(np.float32), masks


def integrate_pimo_curves(samples, masks):
    """Integrate each sample's recall over log FPR, from one threshold to the next. Within a tie, both rise linearly."""
    normal_samples = [sample for sample, mask in zip(samples, masks, strict=True) if not mask.any()]
    marked_samples = [sample[mask] for sample, mask in zip(samples, masks, strict=True) if mask.any()]
    points = [(0.0, np.zeros(len(marked_samples)))]
    for threshold in np.unique(np.concatenate(samples, axis=None))[::-1]:
        fpr = np.mean([(sample >= threshold).mean() for sample in normal_samples])
        points.append((fpr, np.array([(scores >= threshold).mean() for scores in marked_samples])))
        if fpr > 1e-4:
            break
    areas = np.zeros(len(marked_samples))
    for (start_fpr, start_recalls), (stop_fpr, stop_recalls) in itertools.pairwise(points):
        low = max(start_fpr, 1e-5)
        high = min(stop_fpr, 1e-4)
        if low < high:
            slopes = (stop_recalls - start_recalls) / (stop_fpr - start_fpr)
            areas += (start_recalls - slopes * start_fpr) * math.log(high / low) + slopes * (high - low)
    return areas / math.log(10)


def score_aupimo(maps, masks, **options):
    return score(maps, masks, metrics="aupimo", sign="raw", **options)


# anomalib moves each bound to the nearest FPR that occurs. At side 250 both occur: they are 10 and 100 pixels.
# At side 256 it integrates from 10 to 105 pixels, a logarithmic range that is 2% too long.
@pytest.mark.parametrize(("side", "tolerance"), [(250, 1e-4), (256, 0.02)])
def test_aupimo_matches_anomalib(side, tolerance):
    result = score_aupimo(*make_images(side))
    assert result.samples["aupimo"].tolist() == approx([math.nan] * 16 + ANOMALIB_VALUES[side], tolerance)
    assert result["aupimo"] == approx(np.mean(ANOMALIB_VALUES[side]), tolerance)


@settings(max_examples=12, deadline=None)
@given(st.integers(0, 99), st.sampled_from([0.5, 4, 1e6]), st.sampled_from([0, -20]))
def test_aupimo_matches_brute_force_with_ties_and_unequal_sizes(seed, quantization, offset):
    generator = np.random.default_rng(seed)
    sizes = [70_000, 9, 20_000, 30, 40_000]
    masks = [np.arange(size) < marked_count for size, marked_count in zip(sizes, [0, 4, 0, 20, 0], strict=True)]
    samples = [np.round((generator.standard_normal(len(mask)) + 4 * mask + offset) * quantization) for mask in masks]
    expected = integrate_pimo_curves(samples, masks)
    alignment = Alignment(metrics="aupimo", sign="raw", memory_budget=100_000)
    for sample, mask in zip(samples, masks, strict=True):
        other = Alignment(metrics="aupimo", sign="raw").update([sample], [mask])
        alignment.merge(pickle.loads(pickle.dumps(other)))
    for result in (score_aupimo(samples, masks), alignment.compute()):
        assert result.samples["aupimo"].dropna().tolist() == approx(expected.tolist())
        assert result["aupimo"] == approx(expected.mean())


def test_aupimo_is_chance_for_constant_map_and_one_for_perfect_map():
    _, masks = make_images(80)
    constant = score_aupimo(np.ones(masks.shape), masks)
    assert constant["aupimo"] == pytest.approx(constant.chance["aupimo"])
    assert constant["aupimo"] == pytest.approx((1e-4 - 1e-5) / math.log(10))
    assert score_aupimo(masks, masks)["aupimo"] == 1


@pytest.mark.parametrize(
    ("normal_count", "options", "message"),
    [(0, {}, "100,000 features .* got 0"), (15, {}, "got 96,000"), (16, {"normalize": "max"}, "normalize='max'")],
)
def test_aupimo_is_nan_with_note_when_shared_fpr_is_undefined(normal_count, options, message):
    with pytest.warns(ScoreWarning):
        result = score_aupimo(*make_images(80, normal_count), intervals=True, **options)
    assert re.match(f"aupimo is undefined: .*{message}", result.notes[0])
    assert result.table().isna().all(axis=None)


def test_alignment_rejects_aupimo_after_batches_that_were_not_retained():
    with pytest.raises(ScoringError, match="comes too late"):
        Alignment().update(*make_images(80)).compute(metrics="aupimo")


def test_aupimo_resamples_equal_rescored_samples():
    maps, masks = make_images(120)
    result = score_aupimo(maps, masks, intervals=True, resamples=10, warn=False)
    rescored = rescore_resamples(result, maps, masks, 10, metrics="aupimo", sign="raw")
    assert result.resamples["aupimo"].tolist() == approx([scores["aupimo"] for scores in rescored])


def test_aupimo_interval_is_rough_when_one_normal_sample_has_all_false_positives():
    maps, masks = make_images(80)
    maps[0] *= 1.5
    result = score_aupimo(maps, masks, intervals=True, warn=False)
    assert result.effective_group_counts["aupimo"] == 2
    assert any("effective number of groups is 1" in note for note in result.notes)


def test_compare_pairs_aupimo():
    maps, masks = make_images(80)
    table = compare({"a": maps + masks, "b": maps, "copy": maps}, masks, metrics="aupimo", sign="raw", warn=False)
    assert table["difference"].iloc[0] > 0
    assert table[["difference", "p_value"]].iloc[2].tolist() == [0, 1]
