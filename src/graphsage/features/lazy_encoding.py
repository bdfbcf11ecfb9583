"""A dataset that is encoded on demand: entirely, or only around the nodes of a query."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphsage.data.dataset import Dataset
from graphsage.features.graph_encoder import GraphEncoder, TableGraphEncoder, add_batch_and_cutoffs, encode_dataset
from graphsage.features.matrix import FLOAT32_BYTES
from graphsage.graph import Features, TensorGraph
from graphsage.graph.features import take_rows
from graphsage.graph.subgraph import extract_neighborhood, find_bounded_k_hop_nodes
from graphsage.runtime.memory import get_spill_threshold

# A smaller graph is encoded entirely in a few milliseconds, unless a pretrained model encodes its text.
MIN_PARTIAL_NODES = 10_000
# A neighborhood with more than this fraction of the nodes saves too little.
MAX_NEIGHBORHOOD_FRACTION = 0.25
# Encoding this many rows of text takes about 10 ms. If more queries are expected, a larger neighborhood causes all
# nodes to be encoded once.
MAX_REPEATED_ROWS = 2000

_BYTES_PER_EDGE = 32  # While a neighborhood is extracted, without the edge's features.


class Neighborhood(NamedTuple):
    """The part of a graph within some hops of a query, and the ascending int32 index of each node in the whole graph.

    The outermost nodes have their true features and degrees, but not their true neighbors.
    """

    graph: TensorGraph
    nodes: Tensor


class LazyEncoding:
    """Encodes `dataset` as far as queries need it. `is_reused` says that there will probably be many queries."""

    def __init__(self, graph_encoder: GraphEncoder, dataset: Dataset, *, is_reused: bool) -> None:
        self._graph_encoder = graph_encoder
        self._dataset = dataset
        self._is_reused = is_reused
        self._graph: TensorGraph | None = None
        self._last_neighborhood: Neighborhood | None = None
        self._encoded_row_count = 0

    @property
    def graph(self) -> TensorGraph:
        """The result of `encode_dataset`."""
        if self._graph is None:
            if isinstance(self._graph_encoder, TableGraphEncoder):
                graph = self._graph_encoder.encode(self._dataset, self._edge_graph)
                self._graph = add_batch_and_cutoffs(graph, self._dataset)
            else:
                self._graph = encode_dataset(self._graph_encoder, self._dataset)
        return self._graph

    @cached_property
    def _edge_graph(self) -> TensorGraph:
        assert isinstance(self._graph_encoder, TableGraphEncoder)
        return self._graph_encoder.encode_edges(self._dataset)

    def encode_neighborhood(self, seeds: np.ndarray, num_hops: int) -> Neighborhood | None:
        """Return the `num_hops` neighborhood of the node indices `seeds`, or None if the whole graph is as cheap.

        The graph must not have times.
        """
        encoder = self._graph_encoder
        num_nodes = self._dataset.num_nodes
        max_nodes = int(MAX_NEIGHBORHOOD_FRACTION * num_nodes)
        if not isinstance(encoder, TableGraphEncoder) or not 0 < len(seeds) <= max_nodes:
            return None
        if num_nodes < MIN_PARTIAL_NODES and not encoder.has_text_model:
            return None
        edge_graph = self._edge_graph
        max_edges = get_spill_threshold() // (_BYTES_PER_EDGE + FLOAT32_BYTES * encoder.edge_width)
        roots = torch.from_numpy(np.unique(seeds)).int()
        nodes = find_bounded_k_hop_nodes(
            edge_graph.relations, roots, num_hops, max_nodes=max_nodes, max_edges=max_edges
        )
        if nodes is None:
            return None
        nodes = torch.from_numpy(np.sort(nodes.numpy()))
        if self._last_neighborhood is None or not torch.equal(nodes, self._last_neighborhood.nodes):
            if sum(int(block.select_true_degrees(nodes).sum()) for block in edge_graph.relations) > max_edges:
                return None
            relations = extract_neighborhood(edge_graph.relations, nodes)
            graph = TensorGraph(self._get_features(encoder, nodes), relations, relation_names=edge_graph.relation_names)
            self._last_neighborhood = Neighborhood(graph, nodes)
        return self._last_neighborhood

    def _get_features(self, encoder: TableGraphEncoder, nodes: Tensor) -> Features:
        """Encode only `nodes`, until that has cost as much as encoding all nodes."""
        self._encoded_row_count += len(nodes)
        is_slow_to_repeat = self._is_reused and len(nodes) > MAX_REPEATED_ROWS and not encoder.has_text_model
        if self._graph is not None or is_slow_to_repeat or self._encoded_row_count > self._dataset.num_nodes:
            return take_rows(self.graph.node_features, nodes)
        return encoder.encode_selected_nodes(self._dataset, nodes.numpy())
