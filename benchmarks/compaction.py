"""Disk, memory and restart time of a server, before and after many updates to a graph of constant size.

Each request removes the oldest edges and adds as many new ones. Prints Markdown.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from prometheus_client.parser import text_string_to_metric_families

import graphsage as gs
from graphsage.live.session import LiveSession
from graphsage.live.state import read_state
from graphsage.model.serialization import load_model

CHECK_COUNT = 20


def generate_new_pairs(node_count: int, rng: np.random.Generator) -> Iterator[list[int]]:
    """Yield random pairs. None repeats, so that a removal takes exactly one row."""
    half_count = node_count // 2
    for offset in rng.permutation(half_count).tolist():
        targets = rng.permutation(half_count)
        yield from np.column_stack([(targets + offset) % half_count, half_count + targets]).tolist()


@contextmanager
def start_server(*arguments: object) -> Iterator[httpx.Client]:
    command = [sys.executable, "-m", "graphsage", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
            with httpx.Client(base_url=url, trust_env=False, timeout=300) as client:
                yield client
        finally:
            server.kill()  # A clean shutdown would compact the state, and so hide its size while running.


def read_metric(client: httpx.Client, name: str) -> float:
    families = text_string_to_metric_families(client.get("/metrics").text)
    return next(sample.value for family in families for sample in family.samples if sample.name == name)


def measure_size(client: httpx.Client, state_directory: Path) -> np.ndarray:
    """Return the megabytes on disk and in memory."""
    disk_bytes = sum(path.stat().st_size for path in state_directory.iterdir())
    return np.array([disk_bytes, read_metric(client, "process_resident_memory_bytes")]) / 1e6


def measure_restart(model_directory: Path, state_directory: Path) -> float:
    """Return the CPU seconds that a restart takes after its imports: the best of three."""
    model = load_model(model_directory)
    seconds = []
    for _ in range(3):
        start_time = time.process_time()
        LiveSession(model, read_state(state_directory))
        seconds.append(time.process_time() - start_time)
    return min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=50_000)
    parser.add_argument("--edges", type=int, default=250_000)
    parser.add_argument("--updates", type=int, default=1_000_000, help="Added and removed edges in total.")
    parser.add_argument("--batch-size", type=int, default=1000)
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    new_pairs = generate_new_pairs(arguments.nodes, rng)
    pairs = deque(next(new_pairs) for _ in range(arguments.edges))
    nodes = pd.DataFrame(rng.normal(size=(arguments.nodes, 4)), columns=list("abcd")).rename_axis("id")
    nodes["label"] = nodes["a"] > 0
    with tempfile.TemporaryDirectory() as directory_name:
        model_directory, store, state = (Path(directory_name, name) for name in ("model", "store", "state"))
        graph = gs.Graph.from_tables(nodes, pd.DataFrame(pairs, columns=["source", "target"]))
        graph.save(store)
        gs.fit(graph, label="label", layers=2, hidden=64, epochs=1, known_labels=False, quiet=True).save(
            model_directory
        )

        with start_server(model_directory, "--graph", store, "--state", state) as client:
            first = [*measure_size(client, state), measure_restart(model_directory, state)]
            sizes = []
            request_count = arguments.updates // arguments.batch_size
            for index in range(1, request_count + 1):
                added = [next(new_pairs) for _ in range(arguments.batch_size // 2)]
                pairs.extend(added)
                update = {"request_id": str(index), "edges": added, "remove_edges": [pairs.popleft() for _ in added]}
                client.post("/update", json=update).raise_for_status()
                if index % max(request_count // CHECK_COUNT, 1) == 0:
                    sizes.append(measure_size(client, state))
            compaction_count = read_metric(client, "graphsage_compactions_total")
        last = [*sizes[-1], measure_restart(model_directory, state)]
        assert sum(map(len, gs.Graph.open(state).dataset.edges.values())) == arguments.edges

    print("| | disk, MB | memory, MB | restart, s |\n|---|---|---|---|")
    print("| at the start | {:.1f} | {:.0f} | {:.2f} |".format(*first))
    print("| after {:,} updates | {:.1f} | {:.0f} | {:.2f} |".format(arguments.updates, *last))
    print("| highest of {} checks | {:.1f} | {:.0f} | |".format(len(sizes), *np.max(sizes, axis=0)))
    print(f"\n{compaction_count:.0f} compactions.")


if __name__ == "__main__":
    main()
