"""Support for PyTorch's execution modes: autocast, `no_grad`, evaluation mode, hooks and `torch.compile`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from graphsage.errors import InputError

Params = ParamSpec("Params")
Result = TypeVar("Result")

# The `ctx` of an autograd function takes arbitrary attributes, so PyTorch leaves it untyped too.
AutogradContext: TypeAlias = Any


def get_compute_dtype(weight: Tensor) -> torch.dtype:
    """Return the dtype of a layer's activations: the autocast dtype if autocast is on, otherwise that of `weight`."""
    device_type = weight.device.type
    if weight.dtype != torch.float64 and torch.is_autocast_enabled(device_type):
        return torch.get_autocast_dtype(device_type)
    return weight.dtype


class _NoGradContext:
    """A substitute for an autograd context that saves no tensors."""

    def save_for_backward(self, *tensors: Tensor) -> None:
        pass

    def mark_dirty(self, *tensors: Tensor) -> None:
        pass


def apply_function(function: type[torch.autograd.Function], *arguments: object) -> Tensor:
    """Return `function.apply(*arguments)`, skipping the overhead of autograd while gradients are disabled."""
    if torch.is_grad_enabled():
        return function.apply(*arguments)
    return function.forward(_NoGradContext(), *arguments)


def is_tracing() -> bool:
    """Return whether `torch.compile`, `torch.export`, `torch.jit.trace` or `torch.func` is recording operations.

    None of them can see into the kernels. PyTorch has no public test for the transforms of `torch.func`.
    """
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return True
    return hasattr(torch._C, "_are_functorch_transforms_active") and torch._C._are_functorch_transforms_active()


def disable_compile(function: Callable[Params, Result]) -> Callable[Params, Result]:
    """Keep `torch.compile` from tracing into `function`, whose kernels are already compiled.

    `torch.compiler.disable` is applied only during compilation, because as a decorator it adds 1 s to the import.
    `torch.export` and `torch.jit.trace` cannot leave a function out of their graph, so they are refused.
    """

    @wraps(function)
    def wrapper(*args: Params.args, **kwargs: Params.kwargs) -> Result:
        if torch.compiler.is_exporting() or torch.jit.is_tracing():
            raise InputError(
                "`torch.export` and `torch.jit.trace` cannot record the kernels of `graphsage.nn`. Load the "
                "`state_dict` into `graphsage.pyg.SAGEConv` or `graphsage.pyg.GraphSAGE`, which support both."
            )
        if torch.compiler.is_compiling():
            return torch.compiler.disable(function)(*args, **kwargs)
        return function(*args, **kwargs)

    return wrapper


@contextmanager
def use_eval_mode(module: nn.Module) -> Iterator[None]:
    """Put `module` in evaluation mode, and restore the mode of each submodule on exit."""
    previous_modes = [(submodule, submodule.training) for submodule in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for submodule, was_training in previous_modes:
            submodule.training = was_training


def reset_submodules(module: nn.Module) -> None:
    """Call `reset_parameters` on every descendant of `module` that defines it."""
    for submodule in module.modules():
        reset_parameters = getattr(submodule, "reset_parameters", None)
        if submodule is not module and reset_parameters is not None:
            reset_parameters()


def has_hooks(module: nn.Module) -> bool:
    """Return whether a forward or backward hook is registered on `module`. PyTorch has no public accessor."""
    return bool(module._forward_pre_hooks) or _has_output_hooks(module)


def _has_output_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._backward_hooks or module._backward_pre_hooks)


def apply_weight_hooks(**layers: nn.Module | None) -> None:
    """Run the hooks that recompute the weights of fused `layers`, whose `forward` is never called.

    Raises:
        InputError: If a layer has any other hook, which would not run.
    """
    for name, layer in layers.items():
        if layer is None or not has_hooks(layer):
            continue
        hooks = list(layer._forward_pre_hooks.values())
        weight_hooks = [hook for hook in hooks if isinstance(hook, BasePruningMethod | SpectralNorm | WeightNorm)]
        if len(weight_hooks) < len(hooks) or _has_output_hooks(layer):
            raise InputError(
                f"`{name}` is fused with other operations, so a hook on it cannot run. "
                "Register the hook on the enclosing layer or network."
            )
        for hook in weight_hooks:
            hook(layer, ())
