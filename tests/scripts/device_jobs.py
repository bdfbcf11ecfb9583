"""Trains every task on another device, compares its outputs there and on the CPU, and prints any failure.

Usage: device_jobs.py device|host, which says where the graph is kept.
"""

import sys
import traceback

import numpy as np
import pandas as pd
import torch
from builders import get_state, make_shop

import graphsage as gs
from graphsage.runtime import device

IS_FAKE_DEVICE = not torch.cuda.is_available()
if IS_FAKE_DEVICE:
    import fake_device

DEVICE_NAME = str(fake_device.DEVICE) if IS_FAKE_DEVICE else "cuda"
NODE_COUNT = 90
GRAPH_COUNT = 30


def make_tables():
    nodes, edges = make_shop(NODE_COUNT)
    rows = np.arange(len(edges))
    return nodes, edges.assign(time=rows, stars=rows % 5 + 1.0)


def make_graph_collection(nodes, edges):
    source_graphs = edges["src"].str[1:].astype(int) % GRAPH_COUNT
    target_graphs = edges["dst"].str[1:].astype(int) % GRAPH_COUNT
    graphs = pd.DataFrame({"graph": range(GRAPH_COUNT), "kind": np.arange(GRAPH_COUNT) % 3})
    nodes = nodes.assign(graph=np.arange(NODE_COUNT) % GRAPH_COUNT)
    return gs.Graph.from_tables(nodes, edges[source_graphs == target_graphs], graphs=graphs)


def make_jobs(nodes, edges):
    """Return the graph and the options of `gs.fit` for each job."""
    tagged_nodes = nodes.assign(words=[f"w{index % 70}|v{index % 80}" for index in range(NODE_COUNT)])
    dense_graph = gs.Graph.from_tables(nodes, edges)
    sparse_graph = gs.Graph.from_tables(tagged_nodes, edges)
    label = {"label": "category"}
    sampled = {"fanout": [3, 2], "batch_size": 32}
    layer_aggregators = "max-pool,gcn" if IS_FAKE_DEVICE else "max-pool,lstm"  # The fake device has no LSTM.
    return {
        "model selection": (sparse_graph, label),
        "few labels": (sparse_graph, label | {"split": {"train": range(9), "val": range(9, 40)}}),
        "sampled": (
            dense_graph,
            label | sampled | {"aggr": "max+sum", "weight": "stars", "jk": "cat", "sampler": "labor"},
        ),
        "known labels": (
            sparse_graph,
            label | sampled | {"known_labels": True, "directed": True, "edge_feature": "stars"},
        ),
        "shortcuts": (dense_graph, {"label": "price", "shortcuts": 3, "aggr": layer_aggregators}),
        "temporal nodes": (dense_graph, label | {"time": "time"}),
        "graphs": (make_graph_collection(tagged_nodes, edges), {"label": "kind"}),
        "embed": (sparse_graph, {"task": "embed", "node_vectors": False}),
        "link": (sparse_graph, {"task": "link"} | sampled),
        "rank": (dense_graph, {"task": "rank", "weight": "stars"}),
        "temporal links": (dense_graph, {"task": "link", "time": "time"}),
        "edge labels": (dense_graph, {"label": "stars"}),
    }


def compute_outputs(model, graph, pairs):
    outputs = [np.stack(model.embed(graph)["embedding"])]
    if get_state(model).config.task in ("node", "graph"):
        outputs.append(model.predict(graph).iloc[:, -1])
        outputs.append(list(model.evaluate(graph)["test"].values()))
    else:
        outputs.append(model.predict(graph, pairs=pairs)["score"])
    return outputs


def check_job(graph, options, pairs):
    if IS_FAKE_DEVICE:
        fake_device.dispatched_operators.clear()
    with gs.using(device=DEVICE_NAME, quiet=True):
        model = gs.fit(graph, epochs=2, hidden=8, precision="fp32", **options)
        device_outputs = compute_outputs(model, graph, pairs)
    if IS_FAKE_DEVICE:
        assert fake_device.dispatched_operators, "nothing ran on the device"
    assert all(tensor.is_cpu for tensor in get_state(model).network.state_dict().values())
    with gs.using(device="cpu", quiet=True):
        cpu_outputs = compute_outputs(model, graph, pairs)
    for actual, expected in zip(device_outputs, cpu_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-3)


def main():
    if sys.argv[1] == "host":
        device.USABLE_MEMORY_FRACTION = 0.0  # No graph fits, so every batch and chunk is transferred.
    nodes, edges = make_tables()
    for name, (graph, options) in make_jobs(nodes, edges).items():
        try:
            check_job(graph, options, pairs=edges[:9])
        except Exception:
            print(name, traceback.format_exc(limit=-4))
    print("done")


if __name__ == "__main__":
    main()
