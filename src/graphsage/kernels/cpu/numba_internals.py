"""Every use of Numba's private API. If a Numba release breaks the CPU backend, look here first.

If a name is missing, importing this module fails, and the package runs on the reference kernels.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.core.base import BaseContext as TargetContext
from numba.core.compiler import CompileResult
from numba.core.cpu import CPUContext, CPUTargetOptions
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic

__all__ = [
    "NO_REFERENCE_COUNTING",
    "TARGET_CPU_FEATURES",
    "Dispatcher",
    "IntrinsicDefinition",
    "Lowering",
    "Signature",
    "TargetContext",
    "TypingContext",
    "call_by_address",
    "cgutils",
    "get_function_address",
]

# The function that emits the LLVM IR of an intrinsic, and the result of a function decorated with `@intrinsic`.
Lowering: TypeAlias = Callable[[TargetContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value | None]
IntrinsicDefinition: TypeAlias = tuple[Signature, Lowering]

# In LLVM's syntax, for example "+avx2,-avx512f". Numba compiles for these features and keys its cache by them, so
# nothing else may select a kernel's code. NUMBA_CPU_NAME=generic and NUMBA_CPU_FEATURES override those of the host.
TARGET_CPU_FEATURES: str = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

# Compiler options. Kernels allocate nothing, so they need no reference counts, on which threads would contend.
NO_REFERENCE_COUNTING = {"_nrt": False}

# These are used only when a kernel is compiled, which is too late to choose another backend.
_REQUIRED_ATTRIBUTES = (
    CPUTargetOptions._nrt,
    CPUContext.call_conv,
    TargetContext.make_array,
    CompileResult.fndesc,
    CompileResult.library,
    codegen.JITCodeLibrary.get_pointer_to_function,
    cgutils.unpack_tuple,
)


def get_function_address(dispatcher: Dispatcher, argument_types: tuple[types.Type, ...]) -> int:
    """Return the address of the machine code that `dispatcher` has compiled for `argument_types`."""
    compile_result = dispatcher.overloads[argument_types]
    return compile_result.library.get_pointer_to_function(compile_result.fndesc.llvm_func_name)


@intrinsic
def call_by_address(
    _: TypingContext, address: types.Type, thread_id: types.Type, num_threads: types.Type, arguments: types.Type
) -> IntrinsicDefinition:
    """Call the compiled `function(thread_id, num_threads, *arguments)` at `address`. It must return None."""
    argument_types = (types.int64, types.int64, *arguments)

    def emit_ir(context: TargetContext, builder: ir.IRBuilder, _: Signature, values: Sequence[ir.Value]) -> None:
        address, thread_id, num_threads, arguments = values
        function_type = context.call_conv.get_function_type(types.none, argument_types)
        function = builder.inttoptr(address, function_type.as_pointer())
        call_arguments = [thread_id, num_threads, *cgutils.unpack_tuple(builder, arguments)]
        context.call_conv.call_function(builder, function, types.none, argument_types, call_arguments)

    return types.void(types.int64, types.int64, types.int64, arguments), emit_ir
