"""The device that networks compute on. A model is kept on the CPU, and copied to the device only for computation."""

import os

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from graphsage.errors import InputError, quote_value
from graphsage.runtime import system

CPU = torch.device("cpu")
USABLE_MEMORY_FRACTION = 0.6  # Of a device's free memory. The rest is for the temporary tensors of a step.


class DeviceContext:
    """A device in use, with the state that lasts as long as that use.

    Attributes:
        copies: The copy on the device of each graph tensor or network, weakly keyed by the original.
        free_bytes: How much of a graph may be kept on the device, as measured on entry.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.copies = WeakIdKeyDictionary()
        self.free_bytes = USABLE_MEMORY_FRACTION * _measure_free_memory(device)


def resolve_device(name: str | None) -> torch.device:
    """Convert the `device` option to an available device. Under torchrun, each worker takes a GPU of its own."""
    if name is None or name == "auto":
        # There are no fused kernels for Apple's GPUs, so the CPU is the default there.
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(str(name))
        if device.type == "cpu":
            return CPU
        device_count = torch.get_device_module(device).device_count()
    except (RuntimeError, AttributeError):
        raise InputError(f"`device` takes auto, cpu, cuda, cuda:N or mps, not {quote_value(name)}.") from None
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if index >= device_count:
        raise InputError(
            f"PyTorch sees {device_count} {device.type} devices, so it cannot use number {index}. "
            "Check the driver and the build of PyTorch, or use `device='cpu'`."
        )
    return torch.device(device.type, index)


def get_module_device(module: nn.Module) -> torch.device:
    """Return the device of the module's first parameter."""
    return next(module.parameters()).device


def _measure_free_memory(device: torch.device) -> float:
    if device.type != "cuda":
        return system.get_machine_memory() / 2  # Such a device shares the host's memory.
    # The driver counts the idle blocks of PyTorch's caching allocator as used.
    idle_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    driver_free_bytes, _ = torch.cuda.mem_get_info(device)
    return driver_free_bytes + idle_bytes
