"""Run by each of two workers: trains every task with both, then alone with a doubled batch, and compares."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from builders import make_shop
from torch.optim.optimizer import register_optimizer_step_pre_hook

import graphsage as gs
from graphsage.nn import inference
from graphsage.runtime.context import use_process_group
from graphsage.runtime.distributed import SINGLE_PROCESS

NODE_COUNT = 120
GRAPH_COUNT = 40
HIDDEN_CHANNELS = 8
COMPARED_STEP_COUNT = 6


class TrainingResult(NamedTuple):
    gradients: list[list[torch.Tensor]]  # Of each parameter, in each of the first steps.
    embeddings: torch.Tensor


def make_jobs():
    """Return the graph and the options of `gs.fit` for each job."""
    nodes, edges = make_shop(NODE_COUNT)
    graph = gs.Graph.from_tables(nodes, edges.assign(stars=np.arange(len(edges)) % 5 + 1.0))
    graph_labels = pd.DataFrame({"graph": range(GRAPH_COUNT), "kind": np.arange(GRAPH_COUNT) % 2})
    collection_nodes = nodes.assign(graph=np.arange(NODE_COUNT) % GRAPH_COUNT)
    collection = gs.Graph.from_tables(collection_nodes, edges[:0], graphs=graph_labels)
    # In batches of 32, these leave a last batch of 1 node and of 3, which two workers cannot share evenly.
    split_of_65 = {"train": range(65), "val": range(65, 99)}
    split_of_67 = {"train": range(67), "val": range(67, 99)}
    link_options = {"fanout": [3, 3], "node_vectors": False}
    timed_graph = gs.Graph.from_tables(nodes, edges.assign(time=np.arange(len(edges)) % 50))
    labels = pd.DataFrame({"id": nodes["id"], "label": nodes["category"]}).merge(
        pd.DataFrame({"time": [20, 30, 40]}), how="cross"
    )
    return [
        (timed_graph, {"labels": labels, "time": "time", "fanout": [-1, -1], "ignore": "category"}),
        (graph, {"label": "category", "fanout": [4, 3, 2], "split": split_of_65}),
        (graph, {"label": "category", "known_labels": True, "sampler": "labor", "split": split_of_67}),
        (collection, {"label": "kind"}),
        (graph, {"task": "link", **link_options}),
        (graph, {"task": "embed", **link_options}),
        (graph, {"label": "stars", **link_options}),
    ]


def copy_gradient(parameter):
    return torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.clone()


def train_and_record(graph, options, *, batch_size):
    gradients = []

    def record_gradients(optimizer, args, kwargs):
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        gradients.append([copy_gradient(parameter) for parameter in parameters])

    with register_optimizer_step_pre_hook(record_gradients):
        model = gs.fit(
            graph,
            epochs=2,
            hidden=HIDDEN_CHANNELS,
            dropout=0,
            precision="fp32",
            batch_size=batch_size,
            quiet=True,
            **options,
        )
    assert gradients, "no step was recorded"
    embeddings = torch.tensor(np.stack(model.embed(graph)["embedding"]))
    return TrainingResult(gradients[:COMPARED_STEP_COUNT], embeddings)


def main():
    inference.CPU_CHUNK_VALUES = HIDDEN_CHANNELS * 25  # Five chunks, which two workers cannot divide evenly.
    jobs = make_jobs()
    with gs.workers(device="cpu") as is_first:
        for graph, options in jobs:
            actual = train_and_record(graph, options, batch_size=16)
            with use_process_group(SINGLE_PROCESS):
                expected = train_and_record(graph, options, batch_size=32)
            torch.testing.assert_close(actual.gradients, expected.gradients, atol=1e-4, rtol=1e-3)
            torch.testing.assert_close(actual.embeddings, expected.embeddings, atol=1e-2, rtol=0)
            if is_first:
                print("equal")


if __name__ == "__main__":
    main()
