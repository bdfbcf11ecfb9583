"""Edges from each node's top nodes by personalized PageRank, which let one layer reach several hops.

The `shortcuts` option turns them on.
"""

import torch
from torch.nn import functional

from graphsage.graph.block import Block, RelationBlocks
from graphsage.graph.edge_set import to_undirected
from graphsage.graph.external_sort import concatenate_row_chunks
from graphsage.kernels import CSR, get_backend
from graphsage.runtime.memory import split_into_chunks

_TOP_K = 48
_WORKING_BYTES_PER_EDGE = 16


def add_ppr_relations(relations: RelationBlocks, num_hops: int, *, per_relation: bool) -> RelationBlocks:
    """Append PPR edges within `num_hops` to the relations of a full graph. They are cached on the first block.

    One relation is added, computed on the undirected graph, or with `per_relation`, one for each existing relation.
    """

    def build_blocks() -> RelationBlocks:
        adjacencies = [block.csr for block in relations] if per_relation else [to_undirected(relations).csr]
        return tuple(_build_ppr_block(csr, num_hops, template=relations[0]) for csr in adjacencies)

    return relations + relations[0].get_cached(("ppr", num_hops, per_relation), build_blocks)


def _build_ppr_block(csr: CSR, num_hops: int, *, template: Block) -> Block:
    """If `template` has edge features, the PPR edges get zeros of the same shape, which take no memory."""

    def build_chunk(chunk: slice) -> Block:
        rows = torch.arange(chunk.start, chunk.stop, dtype=torch.int32)
        neighbors = get_backend(rows).find_ppr_neighbors(csr, rows, radius=num_hops, top_k=_TOP_K)
        is_neighbor = neighbors >= 0  # Rows are padded with -1.
        indptr = functional.pad(is_neighbor.sum(dim=1).cumsum(dim=0), (1, 0))
        return Block(CSR(indptr, neighbors[is_neighbor], csr.num_rows))

    chunks = split_into_chunks(csr.num_rows, _WORKING_BYTES_PER_EDGE * _TOP_K)
    ppr_csr = concatenate_row_chunks(build_chunk(chunk) for chunk in chunks).csr
    if template.edge_features is None:
        return Block(ppr_csr)
    zeros = template.edge_features.new_zeros(()).expand(ppr_csr.nnz, *template.edge_features.shape[1:])
    return Block(ppr_csr, edge_features=zeros)
