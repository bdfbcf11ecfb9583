"""Time one library on a graph written by make_graph.py. Prints one JSON line.

The model is the OGB reference: 3 mean layers, 256 hidden units, dropout 0.5, Adam, fan-outs 15, 10, 5 from
the seeds outwards, batches of 1,024. `train` is a whole step (sample, gather, forward, backward, update),
and `infer` is exact inference for every node. `pyg` is the fastest way that we found to drive PyG.

`link` and `embed` are steps on 512 edges or random walks, against 256 shared negatives, with 256 outputs. The peers
are given their pairs, and need not hide the edges that they predict. graphsage does both itself.
"""

import argparse
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from measure import create_adam, report_timing
from torch import Tensor, nn
from torch.nn import functional

FANOUTS = [15, 10, 5]
BATCH_SIZE = 1024
HIDDEN_CHANNELS = 256
DROPOUT = 0.5
LEARNING_RATE = 3e-3
PAIR_COUNT = 512
NEGATIVE_COUNT = 256
TEMPERATURE = 0.2
_WARMUP_STEPS = 2
_TIMED_STEPS = 9


class Workload(NamedTuple):
    indptr: Tensor
    indices: Tensor
    x: Tensor
    y: Tensor
    seeds: Tensor
    out_channels: int
    batch_size: int = BATCH_SIZE

    @property
    def layer_sizes(self) -> list[tuple[int, int]]:
        return list(itertools.pairwise([self.x.shape[1], HIDDEN_CHANNELS, HIDDEN_CHANNELS, self.out_channels]))

    @property
    def seed_batches(self) -> Sequence[Tensor]:
        return self.seeds.split(self.batch_size)[:-1]


class Implementation(NamedTuple):
    """One library's network. `iter_epoch` yields the logits and seeds of each batch."""

    network: nn.Module
    iter_epoch: Callable[[], Iterator[tuple[Tensor, Tensor]]]
    infer: Callable[[], Tensor]


def apply_activation(hidden: Tensor, depth: int) -> Tensor:
    """Apply ReLU and dropout, except after the last layer."""
    if depth == len(FANOUTS) - 1:
        return hidden
    return functional.dropout(hidden.relu_(), DROPOUT, torch.is_grad_enabled())


def build_graphsage(workload: Workload, dtype: torch.dtype) -> Implementation:
    import graphsage as gs

    graph = gs.Graph.from_csr(workload.indptr, workload.indices, node_features=workload.x)
    network = gs.nn.GraphSAGE(workload.x.shape[1], HIDDEN_CHANNELS, len(FANOUTS), workload.out_channels, DROPOUT)
    loader = gs.NeighborLoader(graph, fanouts=FANOUTS, seeds=workload.seeds, batch_size=BATCH_SIZE, drop_last=True)
    return Implementation(
        network, lambda: ((network(batch), batch.seeds) for batch in loader), lambda: network.inference(graph)
    )


def build_pyg(workload: Workload, dtype: torch.dtype) -> Implementation:
    from torch_geometric.nn import SAGEConv

    layers = nn.ModuleList(SAGEConv(*size) for size in workload.layer_sizes)
    indices = workload.indices.long()

    def build_csr(indptr: Tensor, columns: Tensor, column_count: int) -> Tensor:
        values = torch.ones(len(columns), dtype=dtype)
        return torch.sparse_csr_tensor(indptr, columns, values, (len(indptr) - 1, column_count))

    def iter_epoch() -> Iterator[tuple[Tensor, Tensor]]:
        for seeds in workload.seed_batches:
            sources, targets, nodes, _, node_counts, edge_counts = torch.ops.pyg.neighbor_sample(
                workload.indptr, indices, seeds, FANOUTS, None, None, None, None, True
            )
            hidden = workload.x[nodes].to(dtype)
            for depth, layer in enumerate(layers):
                target_count = sum(node_counts[: len(layers) - depth])
                edge_count = sum(edge_counts[: len(layers) - depth])
                indptr = torch._convert_indices_from_coo_to_csr(targets[:edge_count], target_count)
                adjacency = build_csr(indptr, sources[:edge_count], len(hidden))
                hidden = apply_activation(layer((hidden, hidden[:target_count]), adjacency), depth)
            yield hidden, seeds

    def infer_all() -> Tensor:
        adjacency = build_csr(workload.indptr, indices, len(workload.x))
        hidden = workload.x.to(dtype)
        for depth, layer in enumerate(layers):
            hidden = apply_activation(layer(hidden, adjacency), depth)
        return hidden

    return Implementation(layers, iter_epoch, infer_all)


def build_dgl(
    workload: Workload, dtype: torch.dtype, *, use_graphbolt: bool = False, index_dtype: torch.dtype = torch.int64
) -> Implementation:
    import dgl
    from dgl import graphbolt

    layers = nn.ModuleList(dgl.nn.SAGEConv(*size, "mean") for size in workload.layer_sizes)
    indptr = workload.indptr.to(index_dtype)
    indices = workload.indices.to(index_dtype)
    if use_graphbolt:
        graph = graphbolt.fused_csc_sampling_graph(indptr, indices)
    else:
        edge_ids = torch.arange(len(indices), dtype=index_dtype)
        graph = dgl.graph(("csc", (indptr, indices, edge_ids)), num_nodes=len(workload.x))

    def iter_samples() -> Iterator[tuple[Tensor, Tensor, list[dgl.DGLGraph]]]:
        if use_graphbolt:
            items = graphbolt.ItemSet(workload.seeds.int(), names="seeds")
            pipeline = graphbolt.ItemSampler(items, batch_size=workload.batch_size, drop_last=True)
            batches = pipeline.sample_neighbor(graph, FANOUTS[::-1])
            return ((batch.input_nodes, batch.seeds, batch.blocks) for batch in batches)
        sampler = dgl.dataloading.NeighborSampler(FANOUTS[::-1])
        return (sampler.sample_blocks(graph, seeds.to(index_dtype)) for seeds in workload.seed_batches)

    def forward(blocks: list[dgl.DGLGraph], hidden: Tensor) -> Tensor:
        for depth, (layer, block) in enumerate(zip(layers, blocks, strict=True)):
            hidden = apply_activation(layer(block, hidden.to(dtype)), depth)
        return hidden

    return Implementation(
        layers,
        lambda: ((forward(blocks, workload.x[nodes]), seeds) for nodes, seeds, blocks in iter_samples()),
        lambda: forward([graph] * len(layers), workload.x),
    )


BUILDERS: dict[str, Callable[[Workload, torch.dtype], Implementation]] = {
    "graphsage": build_graphsage,
    "pyg": build_pyg,
    "dgl": build_dgl,
    "dgl-int32": partial(build_dgl, index_dtype=torch.int32),
    "dgl-graphbolt": partial(build_dgl, use_graphbolt=True, index_dtype=torch.int32),
}


def build_graphsage_pair_losses(workload: Workload, job: str) -> tuple[nn.Module, Iterator[Tensor]]:
    """Return the network and the same generator of losses that `gs.fit` trains with."""
    import graphsage as gs
    from graphsage.tasks.link.candidates import CandidateSets
    from graphsage.tasks.link.edges import EdgeList
    from graphsage.tasks.link.models import LinkEncoder
    from graphsage.tasks.link.objectives import EdgeObjective, WalkObjective
    from graphsage.tasks.link.positives import TemporalPositives
    from graphsage.tasks.shapes import Shapes
    from graphsage.training import hyperparameters

    graph = gs.Graph.from_csr(workload.indptr, workload.indices, node_features=workload.x)
    settings = hyperparameters.Hyperparameters(
        architecture=hyperparameters.ArchitectureParams(
            num_layers=len(FANOUTS), hidden_channels=HIDDEN_CHANNELS, dropout=DROPOUT
        ),
        optimization=hyperparameters.OptimizationParams(lr=LEARNING_RATE, epochs=1, patience=1, batch_size=PAIR_COUNT),
        sampling=hyperparameters.SamplingParams(fanout=tuple(FANOUTS)),
        link=hyperparameters.LinkParams(temperature=TEMPERATURE, num_negatives=NEGATIVE_COUNT),
    )
    network = LinkEncoder(settings, Shapes.from_graph(graph, 0))
    loss = gs.nn.contrastive_loss
    if job == "embed":
        return network, WalkObjective(network, graph, graph.relations[0].csr, loss, steps_per_epoch=200).iter_losses()
    sources, targets = graph.edge_index.int()
    edges = EdgeList(targets, sources)[targets < sources]
    nodes = torch.arange(graph.num_nodes, dtype=torch.int32)
    candidates = CandidateSets(nodes, nodes, is_symmetric=True, is_bipartite=False)
    objective = EdgeObjective(network, graph, edges, TemporalPositives(), candidates, loss, ranks_by_weight=False)
    return network, objective.iter_losses()


def sample_pair_seeds(workload: Workload, job: str) -> Tensor:
    """Return one batch of distinct seeds for a peer: sources, then targets, then negatives."""
    degrees = workload.indptr.diff()
    is_link = job == "link"
    # Twice as many are drawn as needed, because the peers' samplers need distinct seeds.
    sources = torch.multinomial(degrees.float() if is_link else (degrees > 0).float(), 2 * PAIR_COUNT)
    targets = sources
    for _ in range(1 if is_link else 3):
        offsets = (torch.rand(len(targets)) * degrees[targets]).long()
        targets = workload.indices[workload.indptr[targets] + offsets].long()
    negatives = torch.multinomial(torch.ones(len(degrees)) if is_link else degrees**0.75, 2 * NEGATIVE_COUNT)
    is_unique = torch.cat([sources, targets, negatives]).bincount() == 1
    is_kept = is_unique[sources] & is_unique[targets]
    negatives = negatives[is_unique[negatives]][:NEGATIVE_COUNT]
    return torch.cat([sources[is_kept][:PAIR_COUNT], targets[is_kept][:PAIR_COUNT], negatives])


def build_peer_pair_losses(
    workload: Workload, dtype: torch.dtype, library: str, job: str
) -> tuple[nn.Module, Iterator[Tensor]]:
    seeds = torch.cat([sample_pair_seeds(workload, job) for _ in range(_WARMUP_STEPS + _TIMED_STEPS + 2)])
    group_sizes = [PAIR_COUNT, PAIR_COUNT, NEGATIVE_COUNT]
    workload = workload._replace(seeds=seeds, batch_size=sum(group_sizes), out_channels=HIDDEN_CHANNELS)
    implementation = BUILDERS[library](workload, dtype)

    def iter_losses() -> Iterator[Tensor]:
        for outputs, _ in implementation.iter_epoch():
            sources, targets, negatives = functional.normalize(outputs.float()).split(group_sizes)
            margins = (sources @ negatives.T - (sources * targets).sum(1, keepdim=True)) / TEMPERATURE
            yield functional.softplus(margins.logsumexp(1)).mean()

    return implementation.network, iter_losses()


def time_steps(network: nn.Module, losses: Iterator[Tensor], autocast: torch.autocast) -> None:
    optimizer = create_adam(network.parameters(), LEARNING_RATE)

    def run_step() -> None:
        with autocast:
            loss = next(losses)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    report_timing(run_step, repeats=_TIMED_STEPS, warmups=_WARMUP_STEPS)


def main() -> None:
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=BUILDERS)
    parser.add_argument("graph")
    parser.add_argument("job", choices=["train", "infer", "link", "embed"])
    parser.add_argument("precision", choices=["fp32", "bf16"])
    options = parser.parse_args()
    indptr, indices, x, y, seeds = [
        torch.from_numpy(np.load(f"{options.graph}/{name}.npy")) for name in ("indptr", "indices", "x", "y", "train")
    ]
    workload = Workload(indptr, indices, x, y, seeds, out_channels=int(y.max()) + 1)
    dtype = torch.bfloat16 if options.precision == "bf16" else torch.float32
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16)

    if options.job == "infer":
        implementation = BUILDERS[options.library](workload, dtype)
        with torch.no_grad(), autocast:
            report_timing(implementation.infer, repeats=1, warmups=1)
    elif options.job == "train":
        implementation = BUILDERS[options.library](workload, dtype)
        batches = itertools.chain.from_iterable(implementation.iter_epoch() for _ in itertools.count())
        losses = (functional.cross_entropy(logits.float(), y[batch_seeds]) for logits, batch_seeds in batches)
        time_steps(implementation.network, losses, autocast)
    elif options.library == "graphsage":
        time_steps(*build_graphsage_pair_losses(workload, options.job), autocast)
    else:
        time_steps(*build_peer_pair_losses(workload, dtype, options.library, options.job), autocast)


if __name__ == "__main__":
    main()
