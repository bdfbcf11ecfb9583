"""Peak memory and time of training and predicting on graphs with many node types. Prints Markdown.

Each type has 500 nodes and one relation: to the next type in a ring, or to the first type in a star.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

import graphsage as gs

NODES_PER_TYPE = 500
EDGES_PER_RELATION = 1000


def build_graph(type_count: int, shape: str) -> gs.Graph:
    rng = np.random.default_rng(0)
    nodes = {}
    edges = {}
    for index in range(type_count):
        nodes[f"t{index}"] = pd.DataFrame({"id": range(NODES_PER_TYPE), "size": rng.normal(size=NODES_PER_TYPE)})
        target_index = (index + 1) % type_count if shape == "ring" else 0
        pairs = rng.integers(NODES_PER_TYPE, size=(EDGES_PER_RELATION, 2))
        edges[f"t{index}:r{index}:t{target_index}"] = pd.DataFrame(pairs, columns=["source", "target"])
    nodes["t0"]["label"] = nodes["t0"]["size"] > 0
    return gs.Graph.from_tables(nodes, edges)


def measure_job(type_count: int, shape: str) -> str:
    """Return a table row. Call it in a new process, because the peak never decreases."""
    start_time = time.process_time()
    graph = build_graph(type_count, shape)
    gs.fit(graph, label="label", epochs=2, quiet=True).predict(graph)
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"| {shape} | {type_count} | {peak_megabytes:,.0f} | {time.process_time() - start_time:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--types", type=int, nargs="+", default=[10, 50, 500])
    parser.add_argument("--shapes", nargs="+", choices=["ring", "star"], default=["ring", "star"])
    arguments = parser.parse_args()
    print("| shape | node types | peak MB | CPU seconds |\n|---|---|---|---|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor:
        for shape in arguments.shapes:
            for type_count in arguments.types:
                print(executor.submit(measure_job, type_count, shape).result(), flush=True)


if __name__ == "__main__":
    main()
