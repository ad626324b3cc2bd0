import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path

from conversion.formats.rasterization import draw_box, draw_polygon, draw_rle
from hub_datasets.errors import InvalidInputError

OFFSETS = st.floats(-10, 35, width=16)
LENGTHS = st.floats(1, 30, width=16)


def rasterize(draw_shape, *arguments, shape=(20, 30)):
    mask = np.zeros(shape, bool)
    draw_shape(mask, *arguments)
    return mask


@given(st.integers(0, 10**6), st.integers(3, 12))
def test_draw_polygon_matches_matplotlib_at_pixel_centers(seed, vertex_count):
    vertices = np.random.default_rng(seed).uniform(-10, 40, (vertex_count, 2))
    centers = np.argwhere(np.ones((20, 30)))[:, ::-1] + 0.5
    expected = Path(vertices * (2, 0.5)).contains_points(centers).reshape(20, 30)
    assert np.array_equal(rasterize(draw_polygon, vertices.ravel().tolist(), (2, 0.5)), expected)


@given(OFFSETS, OFFSETS, LENGTHS, LENGTHS)
def test_draw_box_equals_its_polygon(left, top, width, height):
    vertices = [left, top, left + width, top, left + width, top + height, left, top + height]
    expected = rasterize(draw_polygon, vertices, (1, 1))
    assert np.array_equal(rasterize(draw_box, [left, top, width, height], (1, 1)), expected)


def test_draw_box_sets_one_pixel_when_smaller_than_a_pixel():
    assert np.argwhere(rasterize(draw_box, [4.6, 7.1, 0.2, 0.2], (1, 1))).tolist() == [[7, 4]]


def test_draw_rle_decodes_pycocotools_string():
    expected = np.zeros((40, 60), bool)
    expected[5:30, 10:50] = True
    expected[10:20, 20:25] = False
    counts = "e<i0?000000000000000000\\OK55KK55KK55KK55KK55?000000000000000000000000000000000000000000000000[<"
    assert np.array_equal(rasterize(draw_rle, counts, [40, 60], shape=(40, 60)), expected)
    assert np.array_equal(rasterize(draw_rle, counts, [40, 60], shape=(80, 120)), expected.repeat(2, 0).repeat(2, 1))


@given(st.text(max_size=8))
def test_draw_rle_decodes_or_rejects_arbitrary_text(counts):
    try:
        assert rasterize(draw_rle, counts, [20, 30]).shape == (20, 30)
    except InvalidInputError as error:
        assert "do not add up" in str(error)
