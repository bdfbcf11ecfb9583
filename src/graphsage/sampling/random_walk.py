"""Uniform random walks, drawn from PyTorch's global generator."""

import torch
from torch import Tensor

from graphsage.kernels import CSR


def sample_walk_endpoints(csr: CSR, start_nodes: Tensor, max_length: int) -> Tensor:
    """Return the last node of one walk from each start node. Lengths are uniform from 1 to `max_length`.

    Every node that a walk can reach must have a neighbor.
    """
    last_steps = torch.randint(max_length, (len(start_nodes),))
    nodes = start_nodes
    for step in range(max_length):
        offsets = (torch.rand(len(nodes), dtype=torch.float64) * csr.degrees[nodes]).long()
        neighbors = csr.indices[csr.indptr[nodes] + offsets]
        nodes = torch.where(step <= last_steps, neighbors, nodes)
    return nodes
