"""Settings for a whole process. Only the command line and Dask workers apply them; a library call never does."""

import ctypes
import gc
import platform

# The parameters of `mallopt`, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4

_TRIM_THRESHOLD_BYTES = 2**30
_GC_YOUNG_COLLECTION_THRESHOLD = 50_000
_GC_FULL_COLLECTION_THRESHOLD = 1_000_000


def tune_process() -> None:
    """Tune the garbage collector and the memory allocator for training and attribution. It is idempotent.

    The settings last until the process exits, so call it only in a process that is dedicated to GTX.

    Example:
        >>> tune_process()  # doctest: +SKIP
    """
    tune_garbage_collector()
    _configure_allocator()


def tune_garbage_collector() -> None:
    """Make collections rare.

    Importing torch creates millions of long-lived objects, and a text conversion creates several for each sample.
    Full collections traverse all of them, which takes half of such a conversion's time.
    """
    _, middle_threshold, _ = gc.get_threshold()
    gc.set_threshold(_GC_YOUNG_COLLECTION_THRESHOLD, middle_threshold, _GC_FULL_COLLECTION_THRESHOLD)


def _configure_allocator() -> None:
    """Stop glibc from returning large tensors to the kernel: their page faults take a third of a gradient's time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)
