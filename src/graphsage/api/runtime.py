"""The public context managers that set the device, resources and verbosity for a block of calls."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Never

from graphsage.config import RuntimeConfig, validate_option_names
from graphsage.runtime.context import apply_runtime_config, join_workers


@contextmanager
def using(
    *,
    device: str | None = None,
    memory: str | None = None,
    threads: int | None = None,
    quiet: bool = False,
    **unknown_options: Never,
) -> Iterator[None]:
    """Read tables, train and predict with these settings, for the duration of a `with` block.

    Blocks may be nested. An option that is left out keeps the value of the enclosing block.

    Args:
        device: "auto", "cpu", "cuda", "cuda:N" or "mps". Default: a CUDA GPU if there is one, and else the CPU.
        memory: The memory budget, such as "2GB" or "512MiB". Arrays that do not fit spill to disk. Default: the
            limit that the machine, the container or `ulimit -d` sets.
        threads: The number of compute threads. Default: PyTorch's number.
        quiet: Print no progress. Warnings about the data are still printed.
        unknown_options: Any other keyword raises `InputError`, which names the closest option.

    Raises:
        InputError: An option is invalid, or the device is not available.
    """
    validate_option_names(unknown_options, RuntimeConfig)
    with apply_runtime_config(RuntimeConfig(device=device, memory=memory, threads=threads, quiet=quiet)):
        yield


@contextmanager
def workers(
    *,
    device: str | None = None,
    memory: str | None = None,
    threads: int | None = None,
    quiet: bool = False,
    **unknown_options: Never,
) -> Iterator[bool]:
    """Like `using`, but under torchrun, shard training and inference over the workers.

    All workers must make the same calls inside the block. Only the first one prints messages.

    Args:
        device: As in `using`. With "cuda", each worker takes the GPU of its local rank.
        memory: As in `using`, for each worker. All workers adopt the smallest budget among them.
        threads: As in `using`, for each worker.
        quiet: As in `using`.
        unknown_options: Any other keyword raises `InputError`, which names the closest option.

    Yields:
        True in the first worker, which is the one to save results, and in a process that torchrun did not start.
    """
    validate_option_names(unknown_options, RuntimeConfig)
    with using(device=device, memory=memory, threads=threads, quiet=quiet), join_workers() as is_first:
        yield is_first
