"""Time from tables to an answer with default options: training, repeated queries and new nodes.

It uses only the public API, so `PYTHONPATH` can point it at another version. Training is in CPU seconds of all threads.
"""

import argparse
import http.client
import json
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
from common import DEFAULT_DATA_DIRECTORY, measure_seconds, print_header, print_row, read_tables, start_server

import graphsage as gs

METRIC_BY_GRAPH = {"amazon_fraud": "average_precision", "amazon_photo": "accuracy", "twitch_de": "accuracy"}

_CLASS_COUNT = 4
_EDGES_PER_NODE = 5
_VOCABULARY_SIZE = 20_000
_WORDS_PER_TEXT = 12
_QUERY_NODE_COUNT = 300_000
_SERVED_NODE_COUNT = 3000
_NEW_NODE_DEGREE = 20
_REQUEST_COUNT = 60
_WARMUP_REQUESTS = 10
# The queries are timed with a network of fixed size, whose accuracy does not matter.
_SMALL_NETWORK = {"layers": 2, "hidden": 64, "epochs": 1, "quiet": True}


def print_training(title: str, metric: str, nodes: object, edges: object, **options: object) -> None:
    start_time = time.process_time()
    model = gs.fit(gs.Graph.from_tables(nodes, edges), quiet=True, **options)
    print_row(title, f"{time.process_time() - start_time:.1f} s", f"{metric} {model.metrics['test'][metric]:.4f}")


def benchmark_training(options: Namespace) -> None:
    for name in options.graphs:
        nodes, edges = read_tables(options.data / name, "nodes", "edges")
        if "split" in nodes and (options.data / name / "splits.parquet").exists():
            nodes["split"] = read_tables(options.data / name, "splits")[0]["split0"]
        keywords = {"sampler": "uniform"} if options.sampled else {}
        title = f"train, {name}, sampled" if options.sampled else f"train, {name}"
        print_training(title, METRIC_BY_GRAPH[name], nodes, edges, label="label", **keywords)


def benchmark_products(options: Namespace) -> None:
    paths = [options.graph / "nodes.parquet", options.graph / "edges.parquet"]
    print_training("train, products shape", "accuracy", *paths, label="y", ignore="short_split")


def generate_tables(node_count: int, *, number_count: int, has_text: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    rng = np.random.default_rng(0)
    ids = np.char.add("n", np.arange(node_count).astype(str))
    nodes = pd.DataFrame(rng.normal(size=(node_count, number_count)).round(4)).add_prefix("x")
    columns = {"id": ids, "label": np.char.add("class", rng.integers(_CLASS_COUNT, size=node_count).astype(str))}
    if has_text:
        vocabulary = np.array([f"word{index}" for index in range(_VOCABULARY_SIZE)], object)
        words = vocabulary[rng.integers(_VOCABULARY_SIZE, size=(node_count, _WORDS_PER_TEXT))]
        columns["text"] = [" ".join(row) for row in words]
    edges = pd.DataFrame(ids[rng.integers(node_count, size=(_EDGES_PER_NODE * node_count, 2))], columns=["src", "dst"])
    return pd.concat([pd.DataFrame(columns), nodes], axis=1), edges


def benchmark_queries(options: Namespace) -> None:
    """The model is trained on a small graph with the same columns."""
    tables = generate_tables(_SERVED_NODE_COUNT, number_count=2, has_text=True)
    model = gs.fit(gs.Graph.from_tables(*tables), label="label", **_SMALL_NETWORK)
    graph = gs.Graph.from_tables(*generate_tables(_QUERY_NODE_COUNT, number_count=2, has_text=True))
    for index, title in enumerate(["first", "second", "third"]):
        seconds = measure_seconds(model.predict, graph, only=[f"n{index}"])
        print_row(f"{title} predict of one node among {_QUERY_NODE_COUNT:,} with text", f"{1000 * seconds:,.1f} ms", "")


def measure_new_node_latency(port: int, row: dict[str, object]) -> float:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    edges = [["new", f"n{index}"] for index in range(_NEW_NODE_DEGREE)]
    body = json.dumps({"nodes": [row | {"id": "new"}], "edges": edges}).encode()

    def post_request() -> None:
        connection.request("POST", "/predict", body)
        response = connection.getresponse()
        content = response.read()
        if response.status != http.HTTPStatus.OK:
            raise RuntimeError(content)

    return float(np.median([measure_seconds(post_request) for _ in range(_REQUEST_COUNT)][_WARMUP_REQUESTS:]))


def benchmark_new_nodes(options: Namespace) -> None:
    for number_count, has_text in ((100, False), (2, True)):
        nodes, edges = generate_tables(_SERVED_NODE_COUNT, number_count=number_count, has_text=has_text)
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            nodes.to_parquet(directory / "nodes.parquet")
            edges.to_parquet(directory / "edges.parquet")
            gs.fit(gs.Graph.from_tables(nodes, edges), label="label", **_SMALL_NETWORK).save(directory / "model")
            tables = ["--nodes", directory / "nodes.parquet", "--edges", directory / "edges.parquet"]
            with start_server(directory / "model", *tables) as port:
                seconds = measure_new_node_latency(port, nodes.drop(columns="label").iloc[0].to_dict())
        columns = "text" if has_text else f"{number_count} numbers"
        print_row(f"a new node with {columns}, over HTTP", f"{1000 * seconds:.1f} ms", "")


JOBS = {
    "train": benchmark_training,
    "products": benchmark_products,
    "queries": benchmark_queries,
    "new_node": benchmark_new_nodes,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA_DIRECTORY)
    parser.add_argument("--graphs", nargs="+", choices=METRIC_BY_GRAPH, default=list(METRIC_BY_GRAPH))
    parser.add_argument("--sampled", action="store_true", help="force `train` to sample neighbors")
    parser.add_argument("--graph", type=Path, help="for `products`, a directory from make_graph.py")
    options = parser.parse_args()
    if "products" in options.jobs and options.graph is None:
        parser.error("`products` needs --graph.")
    print_header("job", "time", "test score")
    for job in options.jobs:
        JOBS[job](options)


if __name__ == "__main__":
    main()
