"""The scope of one training run or query."""

from collections.abc import Iterator
from contextlib import contextmanager

from graphsage.config import RuntimeConfig
from graphsage.kernels import buffers
from graphsage.runtime.context import activate_runtime


@contextmanager
def run_job(config: RuntimeConfig | None = None, *, seed: int | None = None) -> Iterator[None]:
    """Activate the runtime options, and release the kernels' pooled buffers on exit."""
    try:
        with activate_runtime(config or RuntimeConfig(), seed=seed):
            yield
    finally:
        buffers.release()
