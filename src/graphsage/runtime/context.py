"""The runtime context behind `gs.using`: the device, memory budget, verbosity and process group of the caller.

The context is one immutable value in one context variable. Each `use_*` or `suppress_*` manager overrides a field
for the duration of a block. A new thread starts with the default context, unless it runs in `copy_context()`.
"""

import copy
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

import torch
from torch import Tensor, nn

from graphsage.config import RuntimeConfig
from graphsage.runtime import system
from graphsage.runtime.callbacks import EpochCallback, EpochReporter
from graphsage.runtime.device import CPU, DeviceContext, get_module_device, resolve_device
from graphsage.runtime.distributed import SINGLE_PROCESS, ProcessGroup, is_torchrun_job, join_process_group
from graphsage.runtime.logging import stderr_handler

T = TypeVar("T")
ModuleT = TypeVar("ModuleT", bound=nn.Module)
Params = ParamSpec("Params")


class Verbosity(IntEnum):
    """The lowest level of log record that is printed."""

    NORMAL = logging.NOTSET
    QUIET = logging.WARNING
    SILENT = logging.ERROR


@dataclass(frozen=True)
class RuntimeContext:
    """The settings in effect for the current call."""

    device_context: DeviceContext | None = None  # None: the CPU, with no cache of copies.
    memory_budget: int | None = None  # In bytes. None: the limits of the system apply.
    verbosity: Verbosity = Verbosity.NORMAL
    process_group: ProcessGroup = SINGLE_PROCESS
    deadline: float = math.inf  # The value of `time.monotonic` at which training stops.
    epoch_reporter: EpochReporter | None = None

    @property
    def effective_memory_budget(self) -> int:
        """The budget that was given, or else the lowest limit that the system sets. A machine's workers share it."""
        if self.memory_budget is not None:
            return self.memory_budget
        machine_memory = system.get_machine_memory() // self.process_group.local_world_size
        data_segment_limit = system.get_data_segment_limit()
        return machine_memory if data_segment_limit is None else min(data_segment_limit, machine_memory)


_DEFAULT_CONFIG = RuntimeConfig()
_DEFAULT_CONTEXT = RuntimeContext()
_current_context = ContextVar("graphsage_runtime", default=_DEFAULT_CONTEXT)


def get_context() -> RuntimeContext:
    return _current_context.get()


@contextmanager
def _use_context(context: RuntimeContext) -> Iterator[None]:
    token = _current_context.set(context)
    try:
        yield
    finally:
        _current_context.reset(token)


# Verbosity


def is_quiet() -> bool:
    """Return whether progress messages are hidden."""
    return get_context().verbosity >= Verbosity.QUIET


def suppress_progress(*, enabled: bool = True) -> AbstractContextManager[None]:
    """Hide INFO records. `enabled=False` changes nothing, so an enclosing quiet block stays quiet."""
    return _limit_verbosity(Verbosity.QUIET if enabled else Verbosity.NORMAL)


def suppress_messages(*, enabled: bool = True) -> AbstractContextManager[None]:
    """Hide warnings too, for code that would only repeat them, such as every worker but the first."""
    return _limit_verbosity(Verbosity.SILENT if enabled else Verbosity.NORMAL)


@contextmanager
def _limit_verbosity(verbosity: Verbosity) -> Iterator[None]:
    context = get_context()
    with _use_context(replace(context, verbosity=max(verbosity, context.verbosity))):
        yield


def _should_print(record: logging.LogRecord) -> bool:
    return record.levelno >= get_context().verbosity


stderr_handler.addFilter(_should_print)


# Memory budget and process group


@contextmanager
def use_memory_budget(num_bytes: int | None) -> Iterator[None]:
    """Set the memory budget. None keeps the current one."""
    context = get_context()
    with _use_context(replace(context, memory_budget=num_bytes or context.memory_budget)):
        yield


def get_process_group() -> ProcessGroup:
    return get_context().process_group


@contextmanager
def use_process_group(process_group: ProcessGroup) -> Iterator[None]:
    """Shard work over `process_group`. With `SINGLE_PROCESS`, each worker does all of it, which suits small jobs."""
    with _use_context(replace(get_context(), process_group=process_group)):
        yield


# Time limit


def get_deadline(fraction: float = 1.0) -> float:
    """Return the value of `time.monotonic` at which this `fraction` of the remaining time has passed."""
    now = time.monotonic()
    return now + fraction * (get_context().deadline - now)


@contextmanager
def use_deadline(deadline: float) -> Iterator[None]:
    """Stop training at this value of `time.monotonic`, or at the current deadline if that is earlier."""
    context = get_context()
    with _use_context(replace(context, deadline=min(deadline, context.deadline))):
        yield


# Callback


@contextmanager
def use_epoch_callback(callback: EpochCallback | None) -> Iterator[None]:
    """Report the epochs of every trainer in the block to `callback`. Of several workers, only the first reports."""
    context = get_context()
    reporter = None if callback is None or context.process_group.rank > 0 else EpochReporter(callback)
    with _use_context(replace(context, epoch_reporter=reporter)):
        yield


# Device


def get_current_device() -> torch.device:
    device_context = get_context().device_context
    return CPU if device_context is None else device_context.device


def select_device(name: str | None) -> torch.device:
    """Resolve the `device` option. None keeps the device in use, if there is one."""
    device_context = get_context().device_context
    if name is None and device_context is not None:
        return device_context.device
    return resolve_device(name)


@contextmanager
def use_device(device: torch.device) -> Iterator[None]:
    """Compute on `device`. A nested block for the same device shares the outer block's cache of copies."""
    context = get_context()
    if context.device_context is None or context.device_context.device != device:
        context = replace(context, device_context=DeviceContext(device))
    with _use_context(context), torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        yield


def fits_on_device(num_bytes: float) -> bool:
    device_context = get_context().device_context
    return device_context is None or num_bytes <= device_context.free_bytes


def get_device_copy(original: T, make_copy: Callable[[T], T]) -> T:
    """Return `make_copy(original)`, cached until `original` is garbage-collected or the device context exits."""
    device_context = get_context().device_context
    if device_context is None:
        return make_copy(original)
    if original not in device_context.copies:
        device_context.copies[original] = make_copy(original)
    return device_context.copies[original]


def run_on_device(
    method: Callable[Concatenate[ModuleT, Params], Tensor],
) -> Callable[Concatenate[ModuleT, Params], Tensor]:
    """Decorate a network's method so that it runs on the current device, and returns its result on the CPU.

    A network on the CPU is replaced by a cached copy, so the method must not modify the network.
    """

    @wraps(method)
    def wrapper(network: ModuleT, /, *args: Params.args, **kwargs: Params.kwargs) -> Tensor:
        device = get_current_device()
        if device != CPU and get_module_device(network) == CPU:
            network = get_device_copy(network, lambda original: copy.deepcopy(original).to(device))
        return method(network, *args, **kwargs).cpu()

    return wrapper


# Entry points


@contextmanager
def apply_runtime_config(config: RuntimeConfig) -> Iterator[None]:
    """Apply the options that `config` sets, and inherit the others from the enclosing context."""
    with ExitStack() as stack:
        if config.threads is not None:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(config.threads)
        stack.enter_context(suppress_progress(enabled=config.quiet))
        stack.enter_context(use_memory_budget(config.memory_bytes))
        stack.enter_context(use_device(select_device(config.device)))
        yield


@contextmanager
def activate_runtime(config: RuntimeConfig = _DEFAULT_CONFIG, *, seed: int | None = None) -> Iterator[None]:
    """Apply `config`, and isolate the block from the caller's PyTorch state.

    Autocast, inference mode and gradients are off inside the block. Given a `seed`, PyTorch's CPU generator is seeded
    with it. The caller's modes and random state are restored on exit.
    """
    with apply_runtime_config(config), ExitStack() as stack:
        device = get_current_device()
        if seed is not None:
            stack.enter_context(torch.random.fork_rng([device.index] if device.type == "cuda" else []))
            torch.default_generator.manual_seed(seed)
        for device_type in {"cpu", device.type}:
            stack.enter_context(torch.autocast(device_type, enabled=False))
        with torch.inference_mode(False), torch.no_grad():
            yield


@contextmanager
def join_workers() -> Iterator[bool]:
    """Join the other workers of a torchrun job, if this is one, and yield whether this worker is the first."""
    with ExitStack() as stack:
        if is_torchrun_job():
            process_group = stack.enter_context(join_process_group(get_current_device()))
            stack.enter_context(use_process_group(process_group))
            stack.enter_context(suppress_messages(enabled=process_group.rank > 0))
            # The budget decides how work is divided into chunks, so all workers must have the same.
            local_budget = get_context().effective_memory_budget
            common_budget = process_group.reduce_min(local_budget)
            if common_budget < local_budget:
                stack.enter_context(use_memory_budget(common_budget))
        yield get_process_group().rank == 0
