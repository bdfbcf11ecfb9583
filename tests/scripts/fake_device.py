"""Registers a second device for machines that have none.

Its tensors live in CPU memory, but as with CUDA, an operation that mixes them with CPU tensors raises.
"""

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("remote")
torch.remote.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]

aten = torch.ops.aten
DEVICE = torch.device("remote", 0)
# CUDA accepts CPU tensors as the second argument of these, the indices.
INDEXING_OPERATORS = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default}

dispatched_operators = []


class RemoteTensor(torch.Tensor):
    """A CPU tensor that reports the fake device."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, cpu_tensor):
        return torch.Tensor._make_wrapper_subclass(
            cls,
            cpu_tensor.shape,
            dtype=cpu_tensor.dtype,
            device=DEVICE,
            strides=cpu_tensor.stride(),
            storage_offset=cpu_tensor.storage_offset(),
        )

    def __init__(self, cpu_tensor):
        self.cpu_tensor = cpu_tensor

    def __repr__(self):
        return f"RemoteTensor({self.cpu_tensor})"

    def __tensor_flatten__(self):
        return ["cpu_tensor"], None

    @staticmethod
    def __tensor_unflatten__(inner_tensors, *_):
        return RemoteTensor(inner_tensors["cpu_tensor"])

    def tolist(self):
        return self.cpu_tensor.tolist()

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        self.cpu_tensor = other.cpu_tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        dispatched_operators.append(operator)
        is_copy = operator is aten.copy_.default
        if not is_copy:
            check_same_device(operator, args, kwargs)
        has_cpu_result = kwargs.pop("device", DEVICE) == torch.device("cpu")
        cpu_args, cpu_kwargs = tree_map_only(RemoteTensor, lambda tensor: tensor.cpu_tensor, (args, kwargs))
        result = operator(*cpu_args, **cpu_kwargs)
        if has_cpu_result or (is_copy and not isinstance(args[0], RemoteTensor)):
            return result
        return return_and_correct_aliasing(operator, args, kwargs, tree_map_only(torch.Tensor, RemoteTensor, result))


def check_same_device(operator, args, kwargs):
    """Raise if any operand is a CPU tensor, other than a scalar or an index."""
    operands = [args[0], *args[2:]] if operator in INDEXING_OPERATORS else [args, kwargs]
    for operand in tree_leaves(operands):
        if isinstance(operand, torch.Tensor) and not isinstance(operand, RemoteTensor) and operand.ndim > 0:
            raise RuntimeError(f"{operator} got tensors on two devices")


def wrap_factory(factory):
    def create_tensor(*args, **kwargs):
        return RemoteTensor(factory(*args, **kwargs | {"device": "cpu", "pin_memory": False}))

    return create_tensor


def copy_from_cpu(source, destination, *_):
    destination.cpu_tensor.copy_(source)
    return destination


LIBRARY = torch.library.Library("aten", "IMPL")  # The registrations last as long as this object.
LIBRARY.impl("_copy_from", copy_from_cpu, "PrivateUse1")
for factory in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
    aten.eye.default,
    aten.eye.m,
):
    LIBRARY.impl(factory, wrap_factory(factory), "PrivateUse1")
