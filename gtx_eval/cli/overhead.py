"""Fixed costs that a short command avoids. These functions affect the whole process, so only commands call them."""

import atexit
import gc
import os
import sys

lazy import pyarrow as pa

from gtx_eval.runtime import tune_process


class _PandasBlocker:
    """An import finder that reports pandas as not installed."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def retain_freed_memory() -> None:
    """Reuse the memory of a table's blocks, whose page faults take a tenth of a conversion. It adds 60 MB to the peak.

    Call it before PyArrow is imported. PyArrow's own allocator returns memory to the kernel, so it is replaced.
    """
    tune_process()
    if sys.platform == "linux":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def disable_pandas_detection_in_arrow() -> None:
    """Make Arrow behave as it does without pandas, its optional dependency, for the rest of the process.

    Otherwise its first conversion to or from NumPy imports pandas, only to check whether the argument is a pandas
    object. Arrow remembers the result of that import. pandas itself remains importable, but `pa.array` then treats
    a `Series` as a plain sequence, so the process must not pass one.
    """
    blocker = _PandasBlocker()
    sys.meta_path.insert(0, blocker)
    try:
        pa.array([0]).to_numpy()
    finally:
        sys.meta_path.remove(blocker)


def skip_collection_at_exit() -> None:
    """Skip the garbage collections at exit. A command that runs users' code needs them, to run its finalizers."""
    atexit.register(gc.freeze)
