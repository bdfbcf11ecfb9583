"""The latency of the explorer's searches, row look-ups and neighbor lists on a large live graph, in process."""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import pandas as pd

import graphsage as gs
from graphsage.api.live import get_live_session
from graphsage.datasets.synthetic_shop import generate_shop

EDGES_PER_NODE = 4
TRAINING_NODE_COUNT = 500
REPEAT_COUNT = 5
FIRST_PAGE = slice(0, 50)


def generate_graph(node_count: int) -> gs.Graph:
    """Return products with the demo's titles, and random edges."""
    rng = np.random.default_rng(0)
    ids = np.array([f"P{index:07d}" for index in range(node_count)], object)
    titles = rng.choice(generate_shop(TRAINING_NODE_COUNT).tables["products.csv"]["title"], node_count)
    nodes = pd.DataFrame({"id": ids, "title": titles, "price": rng.random(node_count)})
    nodes["category"] = nodes.index % 2
    sources, targets = ids[rng.integers(node_count, size=(2, EDGES_PER_NODE * node_count))]
    return gs.Graph.from_tables(nodes, pd.DataFrame({"source": sources, "target": targets}))


def measure_milliseconds(query: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    query()
    return 1000 * (time.perf_counter() - start_time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--updates", type=int, default=20_000, help="Of each: changed nodes, and added edges.")
    arguments = parser.parse_args()
    options = {"label": "category", "ignore": ["title"], "layers": 1, "hidden": 8, "epochs": 1, "quiet": True}
    live = gs.fit(generate_graph(TRAINING_NODE_COUNT), **options).live(generate_graph(arguments.nodes))
    session = get_live_session(live)
    queries: dict[str, Callable[[], object]] = {
        "search for a word": lambda: session.node_browser.find_matches("lantern", None, FIRST_PAGE),
        "search that matches all": lambda: session.node_browser.find_matches("p", None, FIRST_PAGE),
        "row": lambda: session.node_browser.get_rows(["P0000041"]),
        "neighbors": lambda: session.node_browser.find_neighbors("P0000041", FIRST_PAGE),
    }

    def print_latencies(stage: str) -> None:
        for name, query in queries.items():
            first, *later = [measure_milliseconds(query) for _ in range(1 + REPEAT_COUNT)]
            print(f"{stage}, {name}: first {first:.1f} ms, then a median of {statistics.median(later):.2f} ms")

    print_latencies("at the start")
    ids = [f"P{index:07d}" for index in range(arguments.updates)]
    live.update(
        nodes=[{"id": node_id, "title": "brass lantern"} for node_id in ids],
        edges=list(zip(ids, reversed(ids), strict=True)),
    )
    print_latencies("after the updates")


if __name__ == "__main__":
    main()
