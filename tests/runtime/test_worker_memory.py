"""The workers on one machine share its memory."""

from graphsage.runtime import system
from graphsage.runtime.context import use_memory_budget, use_process_group
from graphsage.runtime.distributed import ProcessGroup
from graphsage.runtime.memory import get_memory_budget


def test_the_default_budget_is_divided_among_local_workers(monkeypatch):
    monkeypatch.setattr(system, "get_machine_memory", lambda: 8 << 30)
    monkeypatch.setattr(system, "get_data_segment_limit", lambda: None)
    with use_process_group(ProcessGroup(rank=0, world_size=8, local_world_size=4)):
        assert get_memory_budget() == 2 << 30
        with use_memory_budget(3 << 30):
            assert get_memory_budget() == 3 << 30
