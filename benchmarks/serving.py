"""Time a live graph and its server on a graph written by make_graph.py, with 3 mean layers of 256.

A new node's 20 neighbors, and the endpoints of new edges, are uniformly random. The clients share the server's machine.
"""

import argparse
import asyncio
import json
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from common import measure_seconds, print_header, print_row, start_server, time_call
from products_graph import NUM_CLASSES, NUM_FEATURES

import graphsage as gs
from graphsage.api.live import LiveGraph

RNG = np.random.default_rng(0)
CLIENT_COUNT = 16
LOAD_SECONDS = 5
NEW_NODE_DEGREE = 20
WARMUP_REQUESTS = 20

Body = dict[str, object]


def format_latencies(seconds: list[float]) -> str:
    return f"median {1000 * np.median(seconds):.2f} ms, 99th percentile {1000 * np.quantile(seconds, 0.99):.2f} ms"


def generate_new_node(node_count: int) -> Body:
    neighbors = RNG.integers(node_count, size=NEW_NODE_DEGREE).tolist()
    return {
        "nodes": [{"id": node_count, "x": RNG.normal(size=NUM_FEATURES).round(4).tolist()}],
        "edges": [{"src": node_count, "dst": neighbor} for neighbor in neighbors],
    }


def generate_edges(node_count: int, edge_count: int) -> list[list[int]]:
    return RNG.integers(node_count, size=(edge_count, 2)).tolist()


def benchmark_updates(live: LiveGraph, node_count: int, *, batch_size: int, batch_count: int) -> None:
    modes = {
        "stored": (batch_count, lambda edges: None),
        "with a query after each batch": (batch_count, lambda edges: live.predict(edges[-1])),
        "with all nodes recomputed": (min(batch_count, 2 + 40 // batch_size), lambda edges: live.refresh()),
    }
    for mode, (repeats, follow_up) in modes.items():
        batches = [generate_edges(node_count, batch_size) for _ in range(repeats)]
        seconds = sum(
            measure_seconds(live.update, edges=edges) + measure_seconds(follow_up, edges) for edges in batches
        )
        print_row(f"edges in batches of {batch_size:,}, {mode}", f"{batch_size * repeats / seconds:,.0f} a second")
        live.refresh()


def benchmark_in_process(model: gs.Model, graph: gs.Graph) -> None:
    live, seconds = time_call(model.live, graph)
    print_row("loading", f"{seconds:.1f} s")
    latencies = [measure_seconds(live.predict, **generate_new_node(graph.num_nodes)) for _ in range(520)]
    print_row("a new node, in process", format_latencies(latencies[WARMUP_REQUESTS:]))
    for batch_size, batch_count in ((1, 200), (100, 10), (10_000, 2)):
        benchmark_updates(live, graph.num_nodes, batch_size=batch_size, batch_count=batch_count)


@torch.no_grad()
def benchmark_pyg_new_node(graph: gs.Graph) -> None:
    """The new edges are already in PyG's edge list, and the subgraph is a CSR matrix, its fastest form."""
    from torch_geometric.nn import GraphSAGE
    from torch_geometric.utils import k_hop_subgraph, to_torch_csr_tensor

    warnings.simplefilter("ignore")
    new_node = graph.num_nodes
    network = GraphSAGE(NUM_FEATURES, 256, 3, NUM_CLASSES).eval()
    new_edges = torch.stack([torch.randint(new_node, (NEW_NODE_DEGREE,)), torch.full((NEW_NODE_DEGREE,), new_node)])
    edges = torch.cat([graph.edge_index, new_edges.flip(0), new_edges], 1)
    edges = edges[:, (edges[1] * (new_node + 1) + edges[0]).argsort()]
    x = torch.cat([graph.node_features, torch.randn(1, NUM_FEATURES)])

    def predict_new_node() -> None:
        nodes, subgraph, _, _ = k_hop_subgraph(new_node, 3, edges, True, num_nodes=len(x), directed=True)
        network(x[nodes], to_torch_csr_tensor(subgraph.flip(0), size=len(nodes), is_coalesced=True))

    seconds = min(measure_seconds(predict_new_node) for _ in range(2))
    print_row("a new node, PyG's k-hop subgraph and forward pass", f"{seconds:.2f} s")


async def run_client(port: int, route: str, generate_body: Callable[[], Body]) -> list[float]:
    """Send requests on one connection for `LOAD_SECONDS`, and return their latencies."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    latencies = []
    deadline = time.perf_counter() + LOAD_SECONDS
    while time.perf_counter() < deadline:
        body = json.dumps(generate_body()).encode()
        start_time = time.perf_counter()
        writer.write(f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        headers = await reader.readuntil(b"\r\n\r\n")
        reply = await reader.readexactly(int(headers.split(b"content-length: ")[1].split()[0]))
        if not headers.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(reply)
        latencies.append(time.perf_counter() - start_time)
    writer.close()
    return latencies


async def benchmark_http(port: int, node_count: int) -> None:
    latencies = await run_client(port, "/predict", lambda: generate_new_node(node_count))
    print_row("a new node, over HTTP", format_latencies(latencies[WARMUP_REQUESTS:]))
    clients = [
        run_client(port, "/predict", lambda: {"ids": [int(RNG.integers(node_count))]}) for _ in range(CLIENT_COUNT)
    ]
    request_count = sum(map(len, await asyncio.gather(*clients)))
    print_row(f"stored nodes, {CLIENT_COUNT} clients", f"{request_count / LOAD_SECONDS:,.0f} requests a second")
    latencies = await run_client(port, "/update", lambda: {"edges": generate_edges(node_count, 1)})
    print_row("one edge over HTTP, on disk before the reply", format_latencies(latencies))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", type=Path)
    graph_directory = parser.parse_args().graph
    nodes_path = graph_directory / "nodes.parquet"
    edges_path = graph_directory / "edges.parquet"
    graph = gs.Graph.from_tables(nodes_path, edges_path)
    network_options = {"hidden": 256, "fanout": [15, 10, 5], "batch_size": 1024, "epochs": 1}
    model = gs.fit(graph, label="y", ignore="short_split", sample=20_000, quiet=True, **network_options)
    print_header("job", "result")
    benchmark_in_process(model, graph)
    benchmark_pyg_new_node(model.encode(graph))
    with tempfile.TemporaryDirectory() as directory:
        model.save(f"{directory}/model")
        arguments = ["--nodes", nodes_path, "--edges", edges_path, "--state", f"{directory}/state"]
        with start_server(f"{directory}/model", *arguments) as port:
            asyncio.run(benchmark_http(port, graph.num_nodes))


if __name__ == "__main__":
    main()
