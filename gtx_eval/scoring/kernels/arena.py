"""An arena for the sort keys of one large batch.

Keys outlive their chunk. Allocated chunk by chunk, they cause one page fault per 4 KiB. NumPy requests huge pages for
arrays of 4 MiB or more, so slices of large slabs cause far fewer. If one slab holds the entire batch, its keys are
also sorted in place, without a copy.
"""

import threading

import numpy as np

SLAB_BYTES = 2**24


class Arena:
    """Allocates arrays as slices of slabs. A slab is freed when all its slices are. Thread-safe."""

    def __init__(self, first_slab_bytes: int) -> None:
        self._lock = threading.Lock()
        self._free_bytes = np.empty(first_slab_bytes, np.uint8)

    def allocate_like(self, array: np.ndarray) -> np.ndarray:
        """Return an uninitialized array with the length and dtype of the one-dimensional `array`."""
        with self._lock:
            start = -self._free_bytes.ctypes.data % array.itemsize
            if start + array.nbytes > len(self._free_bytes):
                if array.nbytes > SLAB_BYTES // 4:
                    return np.empty_like(array)
                self._free_bytes = np.empty(SLAB_BYTES, np.uint8)
                start = 0
            allocation = self._free_bytes[start : start + array.nbytes]
            self._free_bytes = self._free_bytes[start + array.nbytes :]
        return allocation.view(array.dtype)


def find_filled_slab(arrays: list[np.ndarray]) -> np.ndarray | None:
    """Return the slab that consists of exactly `arrays`, in their dtype, if they are all writeable."""
    slab = arrays[0].base
    if not isinstance(slab, np.ndarray) or slab.nbytes != sum(array.nbytes for array in arrays):
        return None
    if not all(array.base is slab and array.flags.writeable for array in arrays):
        return None
    return slab.view(arrays[0].dtype)
