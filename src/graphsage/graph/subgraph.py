"""K-hop neighborhoods and induced subgraphs."""

import threading
from dataclasses import replace

import torch
from torch import Tensor

from graphsage.errors import InputError
from graphsage.graph.block import RelationBlocks
from graphsage.kernels import get_backend


class _ThreadState(threading.local):
    relabel_workspace: Tensor | None = None


_thread_state = _ThreadState()


def renumber_sources(nodes: Tensor, blocks: RelationBlocks) -> tuple[Tensor, list[Tensor]]:
    """Append the sources of `blocks` that are not yet in the int32 `nodes`, in order of first appearance.

    Returns:
        The extended nodes, and for each block, its edges' sources as indices into them.
    """
    local_indices = []
    for block in blocks:
        workspace = get_relabel_workspace(block.num_sources, block.device)
        nodes, indices = get_backend(nodes).relabel_nodes(nodes, block.csr.indices, workspace)
        local_indices.append(indices)
    return nodes, local_indices


def find_k_hop_nodes(relations: RelationBlocks, nodes: Tensor, num_hops: int) -> Tensor:
    """Return `nodes`, followed by those that they aggregate, and so on for `num_hops` hops."""
    if num_hops < 0:
        raise InputError(f"The number of hops cannot be negative, but is {num_hops}.")
    frontier = nodes
    for _ in range(num_hops):
        nodes, frontier = _expand_frontier(relations, nodes, frontier)
    return nodes


def exceeds_k_hop_limits(
    relations: RelationBlocks, nodes: Tensor, num_hops: int, *, max_nodes: int, max_edges: int
) -> bool:
    """Return whether `find_k_hop_nodes` would find more nodes, or read more edges. It stops before it reads them."""
    return find_bounded_k_hop_nodes(relations, nodes, num_hops, max_nodes=max_nodes, max_edges=max_edges) is None


def find_bounded_k_hop_nodes(
    relations: RelationBlocks, nodes: Tensor, num_hops: int, *, max_nodes: int, max_edges: int
) -> Tensor | None:
    """Like `find_k_hop_nodes`, but return None as soon as it exceeds `max_nodes` or would read over `max_edges`."""
    frontier = nodes
    edge_count = 0
    for _ in range(num_hops):
        edge_count += sum(int(block.csr.degrees[frontier].sum()) for block in relations)
        if edge_count > max_edges or len(nodes) > max_nodes:
            return None
        nodes, frontier = _expand_frontier(relations, nodes, frontier)
    return nodes if len(nodes) <= max_nodes else None


def extract_neighborhood(relations: RelationBlocks, nodes: Tensor) -> RelationBlocks:
    """Return all edges of the distinct int32 `nodes`, with each node renumbered to its index in `nodes`.

    A source outside `nodes` is replaced by node 0. Every node therefore keeps its degree and its edge values, but only
    those whose neighbors are all in `nodes` may be aggregated.
    """
    blocks = []
    for relation in relations:
        block = relation.sample(nodes)
        _, [local_indices] = renumber_sources(nodes, (block,))
        local_indices = local_indices.masked_fill(local_indices >= len(nodes), 0)
        blocks.append(replace(block.with_sources(local_indices, nodes), source_ids=None))
    return tuple(blocks)


def induce_subgraph(relations: RelationBlocks, nodes: Tensor) -> RelationBlocks:
    """Return the edges among the int32 `nodes`, with each node renumbered to its index in `nodes`."""
    if len(nodes.unique()) < len(nodes):
        raise InputError("A subgraph's nodes must be distinct.")
    induced_blocks = []
    for relation in relations:
        block = relation.sample(nodes)
        _, [local_indices] = renumber_sources(nodes, (block,))
        induced = block.with_sources(local_indices, nodes).filter_edges(local_indices < len(nodes))
        induced_blocks.append(replace(induced, source_ids=None))
    return tuple(induced_blocks)


def _expand_frontier(relations: RelationBlocks, nodes: Tensor, frontier: Tensor) -> tuple[Tensor, Tensor]:
    """Return `nodes` extended by the neighbors of `frontier`, and those of them that are new."""
    extended_nodes, _ = renumber_sources(nodes, tuple(block.sample(frontier) for block in relations))
    return extended_nodes, extended_nodes[len(nodes) :]


def get_relabel_workspace(num_nodes: int, device: torch.device) -> Tensor:
    """Return this thread's array of -1 for each node, which the kernel restores after use.

    It is kept between calls, so that the cost of a small batch does not grow with the graph.
    """
    workspace = _thread_state.relabel_workspace
    if workspace is None or len(workspace) < num_nodes or workspace.device != device:
        with torch.inference_mode(False):
            workspace = torch.full((num_nodes,), -1, dtype=torch.int32, device=device)
        _thread_state.relabel_workspace = workspace
    return workspace
