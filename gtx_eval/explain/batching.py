"""The batch size of an explanation: chosen from a GPU's free memory, and halved after an out-of-memory error."""

import gc
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from gtx_eval.explain.problem import Problem
from gtx_eval.explain.random_state import save_generators

# The saved activations may take this fraction of the free memory. The rest is for gradients and kernel workspaces.
_ACTIVATION_MEMORY_FRACTION = 0.25
# A larger batch does not make a GPU faster, and it takes memory from other processes.
_MAX_ACTIVATION_BYTES = 8 * 2**30
_MAX_BATCH_SIZE = 2**14


@dataclass
class _MemoryProfile:
    """What is known about one model, by the shape of a sample."""

    activation_bytes: dict[torch.Size, int] = field(default_factory=dict)
    max_batch_sizes: dict[torch.Size, int] = field(default_factory=dict)


_PROFILES: WeakKeyDictionary[nn.Module, _MemoryProfile] = WeakKeyDictionary()


def measure_activation_bytes(problem: Problem) -> int:
    """Return the bytes that a forward pass of the first sample saves for its backward pass, without the weights."""
    sample = problem.select_samples(slice(1))
    inputs = sample.inputs.detach().clone().requires_grad_()
    storages = {}

    def record_storage(tensor: Tensor) -> None:
        if tensor.layout == torch.strided:
            # The reference stops the allocator from reusing the address for another tensor.
            storage = tensor.untyped_storage()
            storages[storage.data_ptr()] = storage

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(record_storage, lambda _: inputs):
        problem.model(inputs, *(argument.clone() for argument in sample.forward_args))
    record_storage(inputs)
    for weights in (*problem.model.parameters(), *problem.model.buffers()):
        storages.pop(weights.untyped_storage().data_ptr(), None)
    return sum(storage.nbytes() for storage in storages.values())


def get_free_bytes(device: torch.device) -> int | None:
    """Return the memory that torch can allocate on a CUDA device. For another device, return None."""
    if device.type != "cuda":
        return None
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return free_bytes + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def call_with_batch_size[Result](function: Callable[[Problem], Result], problem: Problem) -> Result:
    """Call `function` on `problem`, with a batch size that fits the memory of its device.

    A CPU keeps `problem.batch_size`, which is chosen for its cache. After an out-of-memory error, the call is repeated
    with half the batch size and the same state of the random generators. Later calls for this model and sample shape
    start from the reduced size.

    Raises:
        torch.OutOfMemoryError: A batch size of 1 does not fit.
    """
    profile = _PROFILES.setdefault(problem.model, _MemoryProfile())
    shape = problem.inputs.shape[1:]
    restore_generators = save_generators([problem.inputs.device])
    batch_size = _choose_batch_size(problem, profile)
    while True:
        restore_generators()
        try:
            return function(replace(problem, batch_size=batch_size))
        except torch.OutOfMemoryError:
            if batch_size == 1:
                raise
        # The traceback, which held the failed batch's tensors, is released only outside the `except` block.
        gc.collect()
        batch_size //= 2
        profile.max_batch_sizes[shape] = batch_size


def _choose_batch_size(problem: Problem, profile: _MemoryProfile) -> int:
    shape = problem.inputs.shape[1:]
    batch_size = problem.batch_size
    free_bytes = get_free_bytes(problem.inputs.device)
    if free_bytes is not None:
        if shape not in profile.activation_bytes:
            profile.activation_bytes[shape] = measure_activation_bytes(problem)
        available_bytes = min(int(_ACTIVATION_MEMORY_FRACTION * free_bytes), _MAX_ACTIVATION_BYTES)
        fitting_count = min(max(1, available_bytes // profile.activation_bytes[shape]), _MAX_BATCH_SIZE)
        # A power of two keeps the kernels, and so the rounding, the same when the free memory changes a little.
        batch_size = 1 << (fitting_count.bit_length() - 1)
    return min(batch_size, profile.max_batch_sizes.get(shape, batch_size))
