"""The workers of a job that torchrun started. All run the same code, and synchronize wherever work is sharded."""

import gc
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import torch
from torch import Tensor, distributed

_TIMEOUT = timedelta(hours=2)  # One worker may read its tables far more slowly than another.
_POLL_INTERVAL_SECONDS = 0.02


class BatchShard(NamedTuple):
    """One worker's rows of a batch, and the factor for its mean loss that makes the workers' mean the batch's."""

    rows: slice
    loss_weight: float


@dataclass(frozen=True)
class ProcessGroup:
    """This worker's position among the workers, and the collectives, which do nothing if it is the only one."""

    rank: int = 0
    world_size: int = 1
    local_world_size: int = 1  # The number of workers on this machine.

    @property
    def is_distributed(self) -> bool:
        return self.world_size > 1

    def broadcast(self, *tensors: Tensor, source_rank: int = 0) -> None:
        """Overwrite each tensor in place with that of the worker `source_rank`."""
        if self.is_distributed:
            for tensor in tensors:
                distributed.broadcast(tensor, source_rank)

    def reduce_mean(self, tensor: Tensor) -> Tensor:
        """Return the elementwise mean of `tensor` over the workers."""
        if not self.is_distributed:
            return tensor
        mean = tensor / self.world_size
        distributed.all_reduce(mean)
        return mean

    def reduce_min(self, value: int) -> int:
        """Return the minimum of `value` over the workers."""
        if not self.is_distributed:
            return value
        minimum = torch.tensor(value)
        distributed.all_reduce(minimum, distributed.ReduceOp.MIN)
        return int(minimum)

    def shard_batch(self, batch_size: int) -> BatchShard:
        """Return this worker's contiguous shard of a batch.

        A worker whose shard is empty takes the first example at weight 0, because every worker must take a step.
        """
        start = batch_size * self.rank // self.world_size
        stop = batch_size * (self.rank + 1) // self.world_size
        if stop == start:
            return BatchShard(slice(0, 1), 0.0)
        return BatchShard(slice(start, stop), (stop - start) * self.world_size / batch_size)

    def synchronize_rng_state(self) -> None:
        """Set PyTorch's CPU generator to the state that it has in the first worker."""
        if self.is_distributed:
            rng_state = torch.get_rng_state()
            self.broadcast(rng_state)
            torch.set_rng_state(rng_state)


SINGLE_PROCESS = ProcessGroup()


def is_torchrun_job() -> bool:
    """Return whether torchrun started this process as one of several workers."""
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


@contextmanager
def join_process_group(device: torch.device) -> Iterator[ProcessGroup]:
    """Connect to the other workers. Outside torchrun, yield `SINGLE_PROCESS`."""
    if not is_torchrun_job():
        yield SINGLE_PROCESS
        return
    launcher_store, rank, world_size = next(distributed.rendezvous("env://", timeout=_TIMEOUT))
    # The launcher's store outlives a restart, and still holds the addresses of the workers that were lost.
    attempt_id = _get_attempt_id(launcher_store, rank, world_size)
    store = distributed.PrefixStore(f"graphsage/{attempt_id}", launcher_store)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=world_size, timeout=_TIMEOUT)
    process_group = ProcessGroup(rank, world_size, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    yield process_group
    process_group.reduce_min(0)  # A barrier: the other workers exit only once the first has written the result.
    gc.collect()  # If anything still referred to the group, its threads would abort the process as it exits.
    distributed.destroy_process_group()


def _get_attempt_id(store: distributed.Store, rank: int, world_size: int) -> str:
    """Return an id that all workers of this launch agree on, and that no earlier launch had.

    The first worker chooses the id. Each of the others requests it under a fresh token of its own, so that a response
    left in the store by an earlier launch cannot be mistaken for a new one.
    """
    token = secrets.token_hex(8)
    if rank > 0:
        store.set(f"graphsage/requests/{rank}", token)
        attempt_id = store.get(f"graphsage/responses/{token}").decode()
        store.set(f"graphsage/{attempt_id}/acknowledged/{rank}", "")
        return attempt_id
    for other_rank in range(1, world_size):
        while not store.check([f"graphsage/{token}/acknowledged/{other_rank}"]):
            request_token = store.get(f"graphsage/requests/{other_rank}").decode()
            store.set(f"graphsage/responses/{request_token}", token)
            time.sleep(_POLL_INTERVAL_SECONDS)
    return token
