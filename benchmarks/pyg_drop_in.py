"""Time a PyG program with PyG's classes or with `graphsage.pyg`, and print milliseconds for each batch as JSON.

Only the import differs. Run "pyg" in an environment that has pyg-lib, under both allocator settings of `run.py`.
The graph is a directory from `make_graph.py`. The typed graph splits its nodes into two types and four relations.
"""

import argparse
import importlib
import json
import time
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import HeteroConv, to_hetero
from torch_geometric.utils import trim_to_layer

HIDDEN_CHANNELS = 256
NUM_CLASSES = 47
BATCH_SIZE = 1024
FANOUTS = [15, 10, 5]
TYPED_FANOUTS = [10, 10]
NODE_TYPES = ("even", "odd")
WARM_UP_BATCHES = 2
JOBS = ("loader", "link-loader", "temporal-loader", "model", "trimmed-model", "trimmed-layers")
TYPED_JOBS = ("typed-loader", "typed-model", "typed-trimmed-layers")


def import_classes(library: str) -> SimpleNamespace:
    modules = ["graphsage.pyg"] if library == "graphsage" else ["torch_geometric.nn", "torch_geometric.loader"]
    return SimpleNamespace(
        **{key: value for name in modules for key, value in vars(importlib.import_module(name)).items()}
    )


def read_graph(directory: Path) -> Data:
    indptr, indices, x, y, train_nodes = (
        torch.from_numpy(np.load(directory / f"{name}.npy")) for name in ("indptr", "indices", "x", "y", "train")
    )
    edge_index = torch.stack([indices.long(), torch.repeat_interleave(indptr.diff())])
    return Data(x, edge_index, y=y, train_nodes=train_nodes)


def split_into_types(data: Data) -> HeteroData:
    typed_data = HeteroData()
    parities = data.edge_index % 2
    for target_parity, target_type in enumerate(NODE_TYPES):
        typed_data[target_type].x = data.x[target_parity::2].contiguous()
        typed_data[target_type].y = data.y[target_parity::2].contiguous()
        for source_parity, source_type in enumerate(NODE_TYPES):
            is_selected = (parities[0] == source_parity) & (parities[1] == target_parity)
            typed_data[source_type, "to", target_type].edge_index = data.edge_index[:, is_selected] // 2
    return typed_data


class TrimmedLayers(torch.nn.Module):
    """A user's own loop over the layers, in which the activation and dropout are PyTorch's."""

    def __init__(self, convs: list[torch.nn.Module]) -> None:
        super().__init__()
        self.convs = torch.nn.ModuleList(convs)

    def forward(self, x: Tensor | dict, edge_index: Tensor | dict, *counts: list | dict) -> Tensor | dict:
        for layer, conv in enumerate(self.convs):
            x, edge_index, _ = trim_to_layer(layer, *counts, x, edge_index)
            if layer:
                x = {key: activate_rows(rows) for key, rows in x.items()} if isinstance(x, dict) else activate_rows(x)
            x = conv(x, edge_index)
        return x


def activate_rows(x: Tensor) -> Tensor:
    return functional.dropout(x.relu(), 0.5)


def create_loader(classes: SimpleNamespace, job: str, data: Data | HeteroData, train_nodes: Tensor) -> Iterable:
    options = {"batch_size": BATCH_SIZE, "shuffle": True, "is_sorted": True}
    if job in TYPED_JOBS:
        return classes.NeighborLoader(data, TYPED_FANOUTS, ("even", train_nodes[train_nodes % 2 == 0] // 2), **options)
    if job == "link-loader":
        pairs = data.edge_index[:, torch.randint(data.num_edges, (len(train_nodes),))]
        return classes.LinkNeighborLoader(data, TYPED_FANOUTS, pairs, neg_sampling="binary", **options)
    if job == "temporal-loader":
        data = Data(data.x, data.edge_index, edge_time=torch.arange(data.num_edges))
        options |= {"time_attr": "edge_time", "input_time": torch.full_like(train_nodes, data.num_edges)}
        return classes.NeighborLoader(data, FANOUTS[:2], train_nodes, **options)
    return classes.NeighborLoader(data, FANOUTS, train_nodes, **options)


def create_model(classes: SimpleNamespace, job: str, data: Data | HeteroData) -> torch.nn.Module:
    num_layers = len(TYPED_FANOUTS if job in TYPED_JOBS else FANOUTS)
    in_channels = data.node_stores[0].x.shape[1]
    if job.endswith("model"):
        model = classes.GraphSAGE(in_channels, HIDDEN_CHANNELS, num_layers, NUM_CLASSES, dropout=0.5)
        return to_hetero(model, data.metadata()) if job in TYPED_JOBS else model
    widths = [in_channels, *[HIDDEN_CHANNELS] * (num_layers - 1), NUM_CLASSES]
    shapes = [widths[layer : layer + 2] for layer in range(num_layers)]
    if job in TYPED_JOBS:
        return TrimmedLayers(
            [HeteroConv({key: classes.SAGEConv(*shape) for key in data.edge_types}) for shape in shapes]
        )
    return TrimmedLayers([classes.SAGEConv(*shape) for shape in shapes])


def compute_loss(model: torch.nn.Module, job: str, batch: Data | HeteroData) -> Tensor:
    if job in TYPED_JOBS:
        counts = (batch.num_sampled_nodes_dict, batch.num_sampled_edges_dict) if "trimmed" in job else ()
        logits = model(batch.x_dict, batch.edge_index_dict, *counts)["even"]
        batch = batch["even"]
    elif job == "trimmed-layers":
        logits = model(batch.x, batch.edge_index, batch.num_sampled_nodes, batch.num_sampled_edges)
    elif job == "trimmed-model":
        logits = model(
            batch.x,
            batch.edge_index,
            num_sampled_nodes_per_hop=batch.num_sampled_nodes,
            num_sampled_edges_per_hop=batch.num_sampled_edges,
        )
    else:
        logits = model(batch.x, batch.edge_index)
    return functional.cross_entropy(logits[: batch.batch_size], batch.y[: batch.batch_size])


def create_step(classes: SimpleNamespace, job: str, data: Data | HeteroData) -> Callable[[Data | HeteroData], None]:
    if job.endswith("loader"):
        return lambda batch: None
    model = create_model(classes, job, data)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)

    def run_step(batch: Data | HeteroData) -> None:
        optimizer.zero_grad()
        compute_loss(model, job, batch).backward()
        optimizer.step()

    return run_step


def measure_batch_milliseconds(loader: Iterable, run_step: Callable, batch_count: int) -> float:
    """Return the median time to load and process a batch, after a warm-up."""
    timestamps = []
    for batch in islice(loader, WARM_UP_BATCHES + batch_count):
        run_step(batch)
        del batch
        timestamps.append(time.perf_counter())
    return round(1000 * float(np.median(np.diff(timestamps[WARM_UP_BATCHES - 1 :]))), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["graphsage", "pyg"])
    parser.add_argument("graph", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=JOBS + TYPED_JOBS, default=JOBS + TYPED_JOBS)
    parser.add_argument("--batches", type=int, default=3, help="The number of timed batches.")
    arguments = parser.parse_args()

    classes = import_classes(arguments.library)
    data = read_graph(arguments.graph)
    train_nodes = data.pop("train_nodes")
    typed_data = split_into_types(data) if set(arguments.jobs) & set(TYPED_JOBS) else None
    for job in arguments.jobs:
        torch.manual_seed(0)
        graph = typed_data if job in TYPED_JOBS else data
        loader = create_loader(classes, job, graph, train_nodes)
        milliseconds = measure_batch_milliseconds(loader, create_step(classes, job, graph), arguments.batches)
        print(json.dumps({"job": job, "milliseconds": milliseconds}), flush=True)


if __name__ == "__main__":
    main()
