"""The runtime context, and the logging that it controls."""

import logging

import pytest
import torch

import graphsage as gs
from graphsage.runtime.context import activate_runtime, get_context, is_quiet, suppress_messages
from graphsage.runtime.distributed import ProcessGroup
from graphsage.runtime.logging import use_log_formatter
from graphsage.runtime.memory import get_memory_budget

logger = logging.getLogger("graphsage.tests")


def log_both_levels():
    logger.info("progress")
    logger.warning("bad \x1b[2J value")


def test_messages_follow_the_verbosity(capsys):
    notice = "Notice: bad \\x1b[2J value\n"
    with gs.using(quiet=True), gs.using(quiet=False):
        log_both_levels()
    assert capsys.readouterr().err == notice
    with suppress_messages(), gs.using(quiet=True):
        log_both_levels()
    assert capsys.readouterr().err == ""
    log_both_levels()
    assert capsys.readouterr() == ("", "progress\n" + notice)


def test_a_formatter_applies_only_inside_its_block(capsys):
    with use_log_formatter(logging.Formatter("<%(message)s>")):
        logger.warning("first")
    logger.info("second")
    assert capsys.readouterr().err == "Notice: <first>\nsecond\n"


def test_nested_blocks_inherit_and_restore_settings():
    initial_context = get_context()
    initial_threads = torch.get_num_threads()
    with gs.using(memory="2GB", threads=initial_threads + 1, device="cpu"):
        with gs.workers(quiet=True) as is_first:
            assert is_first and is_quiet()
            assert get_memory_budget() == 2 * 10**9
            assert torch.get_num_threads() == initial_threads + 1
        with gs.using(memory="512MiB"):
            assert get_memory_budget() == 512 * 2**20
        assert not is_quiet()
    assert get_context() == initial_context
    assert torch.get_num_threads() == initial_threads


def test_a_run_is_isolated_from_the_modes_and_random_state_of_the_caller():
    rng_state = torch.get_rng_state()
    with torch.autocast("cpu"), torch.inference_mode(), activate_runtime(seed=3):
        assert not torch.is_autocast_enabled("cpu")
        assert not torch.is_inference_mode_enabled()
        assert not torch.is_grad_enabled()
        assert torch.rand(()) == torch.rand((), generator=torch.Generator().manual_seed(3))
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize("batch_size", [1, 2, 7])
def test_the_weighted_mean_over_shards_is_the_mean_of_the_batch(batch_size):
    losses = torch.rand(batch_size)
    shards = [ProcessGroup(rank, world_size=3).shard_batch(batch_size) for rank in range(3)]
    worker_losses = torch.stack([losses[shard.rows].mean() * shard.loss_weight for shard in shards])
    torch.testing.assert_close(worker_losses.mean(), losses.mean())
