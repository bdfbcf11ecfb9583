"""Running sampling jobs one step ahead."""

from functools import partial

import pytest

from graphsage.runtime.context import use_memory_budget
from graphsage.runtime.memory import get_explicit_budget
from graphsage.sampling.prefetch import prefetch_results


@pytest.mark.parametrize("reads_disk", [False, True])
def test_the_next_job_is_created_before_a_result_is_yielded(reads_disk):
    events = []

    def generate_jobs():
        for index in range(3):
            events.append(f"job {index}")
            yield partial(str, index)

    for result in prefetch_results(generate_jobs(), reads_disk=reads_disk):
        events.append(f"result {result}")
    assert events == ["job 0", "job 1", "result 0", "job 2", "result 1", "result 2"]


def test_the_background_thread_inherits_the_runtime_context():
    with use_memory_budget(5_000_000):
        assert list(prefetch_results([get_explicit_budget], reads_disk=True)) == [5_000_000]
