"""Context managers that set process-wide state for a job, and restore it afterwards."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from gtx_eval.explain.random_state import save_generators


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch, from which Captum and users' code draw."""
    devices = _list_initialized_accelerators()
    restore_generators = save_generators(devices)
    try:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if devices:
            torch.manual_seed(seed)
        else:
            # Seeding a GPU's generator before CUDA is initialised would take effect later, outside this context.
            torch.default_generator.manual_seed(seed)
        yield
    finally:
        restore_generators()


@contextmanager
def use_reproducible_kernels(thread_count: int) -> Iterator[None]:
    """Select deterministic cuDNN kernels, disable TF32, which changes attributions, and fix the number of threads.

    Sums round differently on another number of threads, and training magnifies that.
    """
    cudnn = torch.backends.cudnn
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        with cudnn.flags(enabled=cudnn.enabled, benchmark=False, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_num_threads(previous_thread_count)


def _list_initialized_accelerators() -> list[torch.device]:
    if torch.backends.mps.is_available():
        return [torch.device("mps")]
    device_count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    return [torch.device("cuda", index) for index in range(device_count)]
