"""CPU time and peak memory of training a recommender and listing 1,000 users, by graph size. Prints Markdown.

Each user has 30 interactions, mostly within one of 100 groups of items, and item popularity has a heavy tail.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
from common import print_header, print_row

import graphsage as gs

EDGES_PER_USER = 30
EDGES_PER_ITEM = 50
GROUP_COUNT = 100
IN_GROUP_FRACTION = 0.8
LISTED_USERS = 1000


def build_graph(edge_count: int) -> gs.Graph:
    rng = np.random.default_rng(0)
    users = np.arange(edge_count) // EDGES_PER_USER
    groups = np.where(rng.random(edge_count) < IN_GROUP_FRACTION, users, rng.integers(GROUP_COUNT, size=edge_count))
    popularity_ranks = (rng.random(edge_count) ** 3 * edge_count / EDGES_PER_ITEM / GROUP_COUNT).astype(np.int64)
    items = popularity_ranks * GROUP_COUNT + groups % GROUP_COUNT
    return gs.Graph.from_tables(None, {"user:visits:item": pd.DataFrame({"user": users, "item": items})})


def measure_job(edge_count: int, memory: str | None) -> list[str]:
    """Return a table row. Call it in a new process, because the peak never decreases."""
    graph = build_graph(edge_count)
    with gs.using(quiet=True, memory=memory):
        start_time = time.process_time()
        model = gs.fit(graph, task="link")
        fit_time = time.process_time()
        model.recommend(graph, 20, np.arange(LISTED_USERS))
    seconds = (fit_time - start_time, time.process_time() - fit_time)
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return [f"{edge_count:,}", *(f"{value:.0f} s" for value in seconds), f"{peak_gigabytes:.1f} GB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--memory", help="The memory budget, such as 3GB.")
    arguments = parser.parse_args()
    print_header("interactions", "training", "lists", "peak memory")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor:
        for edge_count in arguments.edges:
            print_row(*executor.submit(measure_job, edge_count, arguments.memory).result())


if __name__ == "__main__":
    main()
