import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays, floating_dtypes, integer_dtypes

from conversion.formats.pickled_arrays import read_pickled_array
from hub_datasets.errors import InvalidInputError

ARRAY_PICKLE = pickle.dumps(np.arange(6.0).reshape(2, 3), protocol=3)


class PickledCall:
    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


@given(arrays(floating_dtypes() | integer_dtypes(), array_shapes(min_side=0)), st.booleans(), st.integers(3, 4))
def test_read_pickled_array_equals_original(tmp_path_factory, array, is_transposed, protocol):
    expected = array.T if is_transposed else array
    path = tmp_path_factory.getbasetemp() / "array.pkl"
    path.write_bytes(pickle.dumps(expected, protocol))
    np.testing.assert_array_equal(read_pickled_array(path), expected, strict=True)


def test_read_pickled_array_rejects_function_without_calling_it(tmp_path):
    marker_path = tmp_path / "marker"
    content = pickle.dumps(PickledCall(Path.touch, marker_path))
    (tmp_path / "call.pkl").write_bytes(content)
    with pytest.raises(InvalidInputError, match=r"call\.pkl .* refers to 'pathlib.*touch', which is not loaded"):
        read_pickled_array(tmp_path / "call.pkl")
    assert not marker_path.exists()
    pickle.loads(content)
    assert marker_path.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps(np.array([1, None]), protocol=3), "its data type is 'O8'"),
        (pickle.dumps(PickledCall(np.ndarray, (1,), "O", bytes(8))), "no attribute 'state'"),
        (pickle.dumps(PickledCall(np.load, "other.npy")), "refers to 'numpy.load'"),
        (pickle.dumps([1.0]), "it holds a list"),
        (ARRAY_PICKLE[:-20], "truncated"),
        (b"", "Ran out of input"),
    ],
)
def test_read_pickled_array_rejects_other_content(tmp_path, content, message):
    (tmp_path / "other.pkl").write_bytes(content)
    with pytest.raises(InvalidInputError, match=rf"other\.pkl is not a pickled array of numbers: .*{message}"):
        read_pickled_array(tmp_path / "other.pkl")


@given(st.integers(0, len(ARRAY_PICKLE) - 1), st.integers(0, 255))
def test_read_pickled_array_returns_array_or_reports_file_when_corrupt(tmp_path_factory, index, value):
    path = tmp_path_factory.getbasetemp() / "corrupt.pkl"
    path.write_bytes(ARRAY_PICKLE[:index] + bytes([value]) + ARRAY_PICKLE[index + 1 :])
    try:
        outcome = type(read_pickled_array(path)).__name__
    except InvalidInputError as error:
        outcome = str(error)
    assert outcome.startswith(("ndarray", str(path)))
