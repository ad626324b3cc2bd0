"""Saving and restoring the global random generators, from which Captum and users' code draw."""

import random
from collections.abc import Callable, Iterable

import numpy as np
import torch


def save_generators(devices: Iterable[torch.device]) -> Callable[[], None]:
    """Return a function that resets the generators of Python, NumPy, the CPU and `devices` to their current state."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    cpu_state = torch.get_rng_state()
    accelerators = [device for device in devices if device.type != "cpu"]
    device_states = {device: torch.get_device_module(device).get_rng_state(device) for device in accelerators}

    def restore_generators() -> None:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(cpu_state)
        for device, state in device_states.items():
            torch.get_device_module(device).set_rng_state(state, device)

    return restore_generators
