"""A non-cryptographic hash of a tensor's contents, which detects in-place edits."""

import numpy as np
import torch
from torch import Tensor

from graphsage.kernels.cpu.jit import ParallelKernel
from graphsage.kernels.cpu.partition import partition_range
from graphsage.kernels.cpu.rng import mix_bits
from graphsage.kernels.cpu.threading import choose_thread_count

# One key for each 64-bit word of a 4 KiB block.
_BLOCK_KEYS = np.random.default_rng(0).integers(2**64, size=512, dtype=np.uint64)
_BYTES_PER_WORK_UNIT = 4


def compute_fingerprint(x: Tensor) -> tuple[int, bytes]:
    """Return a hash of the complete blocks of `x`, and the remaining bytes. It runs at about memory bandwidth."""
    data = x.detach().contiguous().view(-1).view(torch.uint8).numpy()
    hashed_bytes = len(data) - len(data) % _BLOCK_KEYS.nbytes
    num_threads = choose_thread_count(hashed_bytes // _BYTES_PER_WORK_UNIT)
    thread_hashes = np.zeros(num_threads, np.uint64)
    _hash_blocks_kernel(num_threads, data[:hashed_bytes].view(np.uint64), _BLOCK_KEYS, thread_hashes)
    return int(thread_hashes.sum()), data[hashed_bytes:].tobytes()


@ParallelKernel
def _hash_blocks_kernel(
    thread_id: int, num_threads: int, words: np.ndarray, keys: np.ndarray, thread_hashes: np.ndarray
) -> None:
    """Sum the hashes of the blocks, so that the result does not depend on the number of threads."""
    block_start, block_stop = partition_range(len(words) // len(keys), thread_id, num_threads)
    thread_hash = np.uint64(0)
    for block in range(block_start, block_stop):
        block_words = words[block * len(keys) :]
        block_hash = np.uint64(block)
        for index in range(len(keys)):
            keyed_word = block_words[index] ^ keys[index]
            block_hash += (keyed_word >> np.uint64(32)) * (keyed_word & np.uint64(0xFFFFFFFF))
        thread_hash += mix_bits(block_hash)
    thread_hashes[thread_id] = thread_hash
