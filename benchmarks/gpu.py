"""Time graphsage and PyG on one GPU, on the products-shaped graph, and print a Markdown table.

The model is that of products.py. PyG's layers are given our samples, ready on the GPU as the CSR matrices that
they run fastest on, and are not charged for them; graphsage's time includes its sampling. Where PyG's sampler is
installed, PyG also runs end to end. It needs only PyTorch, Triton, NumPy, SciPy, Numba, pandas and PyG.
"""

import argparse
import os
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice

import torch
from common import print_header, print_row
from measure import create_adam
from products import BATCH_SIZE, DROPOUT, FANOUTS, HIDDEN_CHANNELS, LEARNING_RATE, apply_activation
from products_graph import NUM_CLASSES, NUM_FEATURES, ProductsGraph
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import typing as pyg_typing
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE

import graphsage as gs
from graphsage.graph import Block

Epoch = Callable[[], Iterator[tuple[Tensor, Tensor]]]  # Yields the logits and seeds of each batch.

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
_PRECOMPUTED_BATCHES = 16


def print_measurement(job: str, library: str, run: Callable[[], object], device: torch.device) -> None:
    """Print the seconds of the second run, and the peak GPU memory that it added."""
    run()
    if device.type == "cuda":
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    initial_bytes = torch.cuda.memory_allocated()
    start_time = time.perf_counter()
    run()
    if device.type == "cuda":
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start_time
    added_mib = (torch.cuda.max_memory_allocated() - initial_bytes) / 2**20
    print_row(job, library, f"{seconds:.3f} s", f"{added_mib:,.0f} MiB")


def to_sparse_csr(block: Block, dtype: torch.dtype) -> Tensor:
    values = block.csr.indices.new_ones(block.num_edges, dtype=dtype)
    shape = (block.num_targets, block.num_sources)
    return torch.sparse_csr_tensor(block.csr.indptr.int(), block.csr.indices, values, shape)


def run_pyg_layers(network: GraphSAGE, hidden: Tensor, matrices: list[Tensor]) -> Tensor:
    for depth, (layer, matrix) in enumerate(zip(network.convs, matrices, strict=True)):
        hidden = apply_activation(layer((hidden, hidden[: len(matrix)]), matrix), depth)
    return hidden


def build_pyg_epoch(network: GraphSAGE, graph: gs.Graph, seeds: Tensor) -> Epoch:
    """As in PyG's own example, workers sample on the CPU, and the features are kept on the GPU."""
    loader = NeighborLoader(
        Data(edge_index=graph.edge_index.cpu(), num_nodes=graph.num_nodes),
        FANOUTS,
        seeds.cpu(),
        batch_size=BATCH_SIZE,
        shuffle=True,
        is_sorted=True,
        num_workers=os.cpu_count(),
        persistent_workers=True,
    )

    def iter_epoch() -> Iterator[tuple[Tensor, Tensor]]:
        for batch in loader:
            batch = batch.to(seeds.device)
            logits = network(
                graph.node_features[batch.n_id],
                batch.edge_index,
                num_sampled_nodes_per_hop=batch.get("num_sampled_nodes"),
                num_sampled_edges_per_hop=batch.get("num_sampled_edges"),
            )
            yield logits[: batch.batch_size], batch.n_id[: batch.batch_size]

    return iter_epoch


def compare_libraries(graph: gs.Graph, y: Tensor, seeds: Tensor, dtype: torch.dtype) -> None:
    x = graph.node_features
    device = y.device
    arguments = (NUM_FEATURES, HIDDEN_CHANNELS, len(FANOUTS), NUM_CLASSES, DROPOUT)
    network = gs.nn.GraphSAGE(*arguments).to(device)
    pyg_network = GraphSAGE(*arguments).to(device)
    pyg_network.load_state_dict(network.state_dict())
    autocast = partial(torch.autocast, device.type, dtype, enabled=dtype != torch.float32, cache_enabled=False)

    adjacency = to_sparse_csr(graph.relations[0], dtype)
    infer = partial(network.inference, graph)
    infer_with_pyg = partial(run_pyg_layers, pyg_network, x.to(dtype), [adjacency] * len(FANOUTS))
    with torch.no_grad(), autocast():
        print_measurement(f"exact inference, {dtype}", "graphsage", infer, device)
        if dtype == torch.float32:
            torch.testing.assert_close(infer(), infer_with_pyg(), atol=1e-3, rtol=0)
        print_measurement(f"exact inference, {dtype}", "PyG", infer_with_pyg, device)

    loader = gs.NeighborLoader(graph, FANOUTS, seeds, BATCH_SIZE)
    samples = []
    for batch in islice(loader, _PRECOMPUTED_BATCHES):
        matrices = [to_sparse_csr(blocks[0], dtype) for blocks in batch.get_layer_blocks(renumbered=True)]
        samples.append((batch.n_id, matrices, batch.seeds))

    def iter_pyg_layer_outputs() -> Iterator[tuple[Tensor, Tensor]]:
        for nodes, matrices, batch_seeds in cycle(samples):
            yield run_pyg_layers(pyg_network, x[nodes].to(dtype), matrices), batch_seeds

    def train_epoch(optimizer: torch.optim.Optimizer, iter_epoch: Epoch) -> None:
        batches = iter_epoch()
        for _ in range(len(loader)):
            with autocast():
                logits, batch_seeds = next(batches)
            optimizer.zero_grad()
            functional.cross_entropy(logits.float(), y[batch_seeds]).backward()
            optimizer.step()

    epochs: dict[str, tuple[nn.Module, Epoch]] = {
        "graphsage": (network, lambda: ((network(batch), batch.seeds) for batch in loader)),
        "PyG's layers": (pyg_network, iter_pyg_layer_outputs),
    }
    if pyg_typing.WITH_PYG_LIB or pyg_typing.WITH_TORCH_SPARSE:
        epochs["PyG, end to end"] = (pyg_network, build_pyg_epoch(pyg_network, graph, seeds))
    for library, (module, iter_epoch) in epochs.items():
        run = partial(train_epoch, create_adam(module.parameters(), LEARNING_RATE), iter_epoch)
        print_measurement(f"epoch of {len(loader)} steps, {dtype}", library, run, device)


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--device", default="cuda", help="cpu only checks that the script runs")
    parser.add_argument("--precision", nargs="+", choices=DTYPES, default=list(DTYPES))
    options = parser.parse_args()
    arrays = ProductsGraph(options.scale).build_arrays()
    tensors = {name: torch.from_numpy(array).to(options.device) for name, array in arrays.items()}
    graph = gs.Graph.from_csr(tensors["indptr"], tensors["indices"], tensors["x"])
    print_header("job", "library", "time", "GPU memory added")
    for precision in options.precision:
        compare_libraries(graph, tensors["y"], tensors["train"], DTYPES[precision])


if __name__ == "__main__":
    main()
