"""Time 200 full-batch epochs of a two-layer model (64 hidden units, dropout 0.5, Adam). Prints one JSON line.

Each run starts from new weights and new copies of the tensors, so converting them counts.
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
import torch
from measure import create_adam, report_timing
from torch import Tensor, nn
from torch.nn import functional

EPOCHS = 200
WARMUP_EPOCHS = 3
REPEATS = 3
HIDDEN_CHANNELS = 64


def build_network(library: str, x: Tensor, edges: Tensor, class_count: int) -> tuple[nn.Module, Callable[[], Tensor]]:
    """Return the network, and a function that computes its logits."""
    if library.endswith("-sparse"):
        x = x.to_sparse_csr()
    if library.startswith("graphsage"):
        import graphsage as gs

        network = gs.nn.GraphSAGE(x.shape[1], HIDDEN_CHANNELS, 2, class_count, dropout=0.5)
        return network, lambda: network(x, edges)
    sizes = [(x.shape[1], HIDDEN_CHANNELS), (HIDDEN_CHANNELS, class_count)]
    if library.startswith("dgl"):
        import dgl

        graph = dgl.graph(tuple(edges.int()), num_nodes=len(x))
        layers = nn.ModuleList(dgl.nn.SAGEConv(*size, "mean") for size in sizes)
        return layers, lambda: layers[1](graph, functional.dropout(layers[0](graph, x).relu_()))
    from torch_geometric.nn import SAGEConv

    adjacency = torch.sparse_coo_tensor(edges.flip(0), torch.ones(edges.shape[1]), (len(x), len(x))).to_sparse_csr()
    layers = nn.ModuleList(SAGEConv(*size) for size in sizes)
    return layers, lambda: layers[1](functional.dropout(layers[0](x, adjacency).relu_()), adjacency)


def main() -> None:
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["graphsage", "graphsage-sparse", "pyg", "dgl", "dgl-sparse"])
    parser.add_argument("arrays", help="an .npz file with x, edges, y and train")
    options = parser.parse_args()
    tensors = {name: torch.from_numpy(array) for name, array in np.load(options.arrays).items()}
    train_nodes = tensors["train"]
    class_count = int(tensors["y"].max()) + 1
    epoch_counts = iter([WARMUP_EPOCHS, *[EPOCHS] * REPEATS])

    def train_network() -> None:
        network, forward = build_network(options.library, tensors["x"].clone(), tensors["edges"].clone(), class_count)
        optimizer = create_adam(network.parameters(), 0.01)
        y_true = tensors["y"][train_nodes]
        for _ in range(next(epoch_counts)):
            optimizer.zero_grad()
            functional.cross_entropy(forward().index_select(0, train_nodes), y_true).backward()
            optimizer.step()

    report_timing(train_network, repeats=REPEATS, warmups=1)


if __name__ == "__main__":
    main()
