"""Running a command alone, or as one of torchrun's workers."""

from collections.abc import Iterator
from contextlib import contextmanager

from graphsage.cli.options import Options
from graphsage.config import RuntimeConfig
from graphsage.errors import InputError


@contextmanager
def run_command(options: Options, *, supports_workers: bool = False) -> Iterator[bool]:
    """Activate the runtime options, and yield whether this process is the one that writes the results."""
    config = RuntimeConfig.from_options(options)

    from graphsage.model.job import run_job
    from graphsage.runtime.context import join_workers
    from graphsage.runtime.distributed import is_torchrun_job

    if is_torchrun_job() and not supports_workers:
        raise InputError("Several workers cannot share this command. Run it without torchrun.")
    with run_job(config), join_workers() as is_writer:
        yield is_writer
