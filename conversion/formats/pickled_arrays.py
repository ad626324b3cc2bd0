"""Reader for a pickled NumPy array, which runs no code from the file.

NumPy's own classes are not safe to unpickle either: a file can make them read its bytes as object pointers. The three
names of an array's pickle therefore resolve to records that only store their arguments.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hub_datasets.errors import InvalidInputError

_NUMERIC_TYPE_CODES = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
# The exceptions that `pickle` documents for corrupt data, and those of a state with the wrong structure.
_CORRUPTION_ERRORS = (
    pickle.UnpicklingError,
    EOFError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    OverflowError,
    MemoryError,
)


class _PickledObject:
    """The constructor arguments and the state of an array or a data type."""

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state


class _ArrayUnpickler(pickle.Unpickler):
    _ALLOWED_NAMES = (
        "numpy.core.multiarray._reconstruct",  # NumPy 1
        "numpy._core.multiarray._reconstruct",
        "numpy.ndarray",
        "numpy.dtype",
    )

    def find_class(self, module: str, name: str) -> type[_PickledObject]:
        qualified_name = f"{module}.{name}"
        if qualified_name not in self._ALLOWED_NAMES:
            raise pickle.UnpicklingError(f"it refers to {qualified_name[:80]!r}, which is not loaded")
        return _PickledObject


def read_pickled_array(path: Path) -> NDArray[np.number]:
    """Return the numeric array in a pickle of protocol 3 or 4, or raise `InvalidInputError` for any other content."""
    with path.open("rb") as file:
        try:
            return _build_array(_ArrayUnpickler(file).load())
        except _CORRUPTION_ERRORS as error:
            raise InvalidInputError(f"{path} is not a pickled array of numbers: {error}") from None


def _build_array(pickled_array: object) -> NDArray[np.number]:
    if not isinstance(pickled_array, _PickledObject):
        raise TypeError(f"it holds a {type(pickled_array).__name__}")
    _, shape, pickled_dtype, is_fortran_order, content = pickled_array.state
    type_code = pickled_dtype.arguments[0]
    if type_code not in _NUMERIC_TYPE_CODES:
        raise TypeError(f"its data type is {str(type_code)[:20]!r}")
    dtype = np.dtype(type_code).newbyteorder(pickled_dtype.state[1])
    return np.frombuffer(content, dtype).reshape(shape, order="F" if is_fortran_order else "C")
