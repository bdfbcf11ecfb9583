"""Time the forward and backward pass of one layer, with gradients for its input. Prints one JSON line."""

import argparse
import sys
import types
import warnings
from typing import NamedTuple

import torch
from measure import report_timing
from torch import Tensor, nn


class Shape(NamedTuple):
    node_count: int
    edge_count: int
    feature_shape: tuple[int, ...]
    out_channels: int
    has_skewed_degrees: bool = False


SHAPES = {
    "usual": Shape(50_000, 1_000_000, (128,), 128),
    "skewed": Shape(50_000, 1_000_000, (128,), 128, has_skewed_degrees=True),
    "medium": Shape(12_500, 250_000, (128,), 128),  # PyG's LSTM needs over 20 GB for the usual shape.
    "small": Shape(2000, 10_000, (64,), 64),
    "images": Shape(2000, 20_000, (16, 16, 16), 32),
}


def build_layer(library: str, shape: Shape, aggr: str, peers_directory: str) -> nn.Module:
    channels = (shape.feature_shape[0], shape.out_channels)
    if library == "graphsage":
        import graphsage as gs

        return gs.nn.SAGEConv(*channels, aggr)
    if library == "tgraphx":
        # Its top-level module imports torchvision, which the layer does not need.
        package = types.ModuleType("tgraphx")
        package.__path__ = [f"{peers_directory}/tgraphx/tgraphx"]
        sys.modules["tgraphx"] = package
        from tgraphx.layers.sage import TensorGraphSAGELayer

        return TensorGraphSAGELayer(*channels, aggr)
    from torch_geometric.nn import SAGEConv

    return SAGEConv(*channels, aggr.split("+") if "+" in aggr else aggr)


def generate_edges(shape: Shape, *, as_csr: bool) -> Tensor:
    node_count = shape.node_count
    weights = (torch.randn(node_count) * 1.5).exp() if shape.has_skewed_degrees else torch.ones(node_count)
    edges = torch.multinomial(weights, 2 * shape.edge_count, replacement=True).view(2, -1)
    edges = edges[:, (edges[1] * node_count + edges[0]).argsort()].contiguous()  # PyG's LSTM needs this order.
    if not as_csr:
        return edges
    indptr = torch.searchsorted(edges[1], torch.arange(node_count + 1))
    return torch.sparse_csr_tensor(indptr, edges[0], torch.ones(shape.edge_count), (node_count, node_count))


def main() -> None:
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["graphsage", "pyg", "pyg-csr", "tgraphx"])
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("aggr")
    parser.add_argument("peers", help="the directory that setup_peers.sh filled")
    options = parser.parse_args()
    torch.manual_seed(0)
    shape = SHAPES[options.shape]
    edges = generate_edges(shape, as_csr=options.library == "pyg-csr")
    x = torch.randn(shape.node_count, *shape.feature_shape, requires_grad=True)
    output_grad = torch.randn(shape.node_count, shape.out_channels, *shape.feature_shape[1:])
    layer = build_layer(options.library, shape, options.aggr, options.peers)

    def run_pass() -> None:
        x.grad = None
        layer(x, edges).backward(output_grad)

    is_fast = options.shape == "small" or (options.library in ("graphsage", "pyg-csr") and options.aggr != "lstm")
    report_timing(run_pass, repeats=9 if is_fast else 2, warmups=1)


if __name__ == "__main__":
    main()
