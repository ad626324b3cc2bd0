from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from conversion import build
from conversion.encoders import series as series_encoder
from conversion.encoders.scaling import compute_statistics, merge_statistics, scale_features
from hub_datasets.errors import InvalidInputError
from tests.small_configs import make_series, read_stored_rows


def to_matrix(table, column="x"):
    return np.array(table[column].to_pylist())


def test_build_scales_like_scikit_learn_fitted_on_train(tmp_path):
    x = np.random.default_rng(1).normal(size=(9_000, 5)) + np.arange(9_000)[:, None] / 500
    x[:, 1] = 4.2
    x[:, 2] = np.nan
    x[::7, 3] = np.nan
    x[:, 4] += 1e9
    manifest = build(make_series(x=x), tmp_path)
    rows = read_stored_rows(tmp_path, "plant")
    is_train = np.array(rows["split"].to_pylist()) == "train"
    oracle = make_pipeline(SimpleImputer(keep_empty_features=True), MinMaxScaler()).fit(x[is_train])
    np.testing.assert_allclose(to_matrix(rows), oracle.transform(x), atol=1e-6)
    assert np.abs(to_matrix(rows) - 0.5).max() > 0.5, "values outside the training range are not clipped"
    assert manifest.scaling["site"]["max"][:3] == [x[is_train, 0].max(), 4.2, None]
    assert "so 0 throughout: c." in manifest.notes[0]


@given(arrays(np.float64, (12, 3), elements=st.floats(width=32)), st.integers(1, 7))
def test_scale_features_returns_finite_values(x, boundary):
    statistics = merge_statistics([compute_statistics(x[:boundary]), compute_statistics(x[boundary:8])])
    scaled = scale_features(x, statistics)
    assert np.isfinite(scaled).all()
    assert 0 <= scaled[:8].min() <= scaled[:8].max() <= 1


def test_build_raw_retains_values_ids_and_splits(tmp_path):
    x = np.random.default_rng(1).normal(size=(9_000, 3))
    x[5] = np.nan
    build(make_series(x=x), tmp_path)
    build(make_series(x=x), tmp_path, raw=True)
    raw = read_stored_rows(tmp_path, "plant_raw")
    np.testing.assert_array_equal(to_matrix(raw), x.astype(np.float32))
    assert raw.drop("x").equals(read_stored_rows(tmp_path, "plant").drop("x"))


def test_build_is_independent_of_chunk_and_shard_sizes(tmp_path, monkeypatch):
    build(make_series(), tmp_path / "one_chunk")
    monkeypatch.setattr(series_encoder, "_SHARD_CELLS", 3_000)
    monkeypatch.setattr(series_encoder, "_ROW_GROUP_CELLS", 900)
    assert len(build(make_series(chunk_rows=701), tmp_path / "many_chunks").shards) > 3
    assert read_stored_rows(tmp_path / "many_chunks", "plant").equals(read_stored_rows(tmp_path / "one_chunk", "plant"))


def test_build_divides_series_of_several_row_groups_into_similar_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(series_encoder, "_ROW_GROUP_CELLS", 30_000)
    manifest = build(make_series(rows=200_000, attacks=(), chunk_rows=200_000), tmp_path)
    assert [shard.counts.rows for shard in manifest.get_shards("train")] == [20_000] * 7


def test_build_stores_null_for_unknown_mask_and_empty_mask_for_negative(tmp_path):
    parsed = make_series()
    parsed.samples[0].explanation[:3] = True
    manifest = build(parsed, tmp_path)
    rows = read_stored_rows(tmp_path, "plant").to_pylist()
    actual = [
        tuple(rows[index][name] for name in ("y", "explanation", "annotated", "event")) for index in (0, 2_500, 7_000)
    ]
    assert actual == [(0, [False] * 3, True, ""), (1, [False, True, False], True, "A1"), (1, None, False, "A4")]
    assert (manifest.total.positives, manifest.total.unannotated, manifest.total.marked) == (100, 20, 80)
    assert manifest.notes[0].startswith("3 rows lie inside an annotation")


def test_build_ends_segment_at_each_time_gap_group_and_domain(tmp_path):
    parsed = make_series(rows=3_000, attacks=(2_500,), chunk_rows=1_000)
    parsed.samples[0].timestamp[:400] -= np.timedelta64(1, "s")
    for chunk in parsed.samples[1:]:
        chunk.timestamp[:] += np.timedelta64(81, "s")
    parsed.samples.append(replace(parsed.samples[0], domain="yard", timestamp=None))
    build(parsed, tmp_path)
    segments = read_stored_rows(tmp_path, "plant")["segment"].to_numpy()
    assert (np.flatnonzero(np.diff(segments)) + 1).tolist() == [400, 1_000, 1_500, 3_000]
    assert len(set(segments)) == 5


def test_build_sorts_recordings_by_time_and_retains_user_groups(tmp_path):
    parsed = make_series(rows=400, attacks=(), chunk_rows=100)
    names = [("late", "g1"), ("late", "g2"), ("early", "g1"), ("early", "g1")]
    chunks = [parsed.samples[index] for index in (2, 3, 0, 1)]
    parsed.samples = [
        replace(chunk, recording=name, group=group) for chunk, (name, group) in zip(chunks, names, strict=True)
    ]
    build(parsed, tmp_path)
    rows = read_stored_rows(tmp_path, "plant").sort_by("timestamp")
    assert rows["group"].to_pylist() == ["g1"] * 300 + ["g2"] * 100
    assert rows["segment"].to_pylist() == [0] * 200 + [1] * 100 + [2] * 100


def test_build_leaves_domain_unscaled_without_training_rows(tmp_path):
    parsed = make_series(rows=100, attacks=(10, 50))
    manifest = build(replace(parsed), tmp_path)
    np.testing.assert_allclose(to_matrix(read_stored_rows(tmp_path, "plant")), parsed.samples[0].x, rtol=1e-6)
    assert "Left out because empty: train, validation." in manifest.remarks
    assert "site has no training rows" in manifest.notes[0]


@pytest.mark.parametrize(
    ("get_changes", "message"),
    [
        (lambda chunk: {"timestamp": chunk.timestamp[::-1]}, "time goes back"),
        (lambda chunk: {"y": chunk.y * 2}, "`y` must be 0 or 1, got 2"),
        (lambda chunk: {"x": chunk.x[:, :2]}, r"`x` must have the shape \(9000, 3\), got \(9000, 2\)"),
    ],
)
def test_build_rejects_invalid_chunks(tmp_path, get_changes, message):
    parsed = make_series()
    parsed.samples = [replace(chunk, **get_changes(chunk)) for chunk in parsed.samples]
    with pytest.raises(InvalidInputError, match=message):
        build(parsed, tmp_path / "gtx")
    assert not list(tmp_path.iterdir())
