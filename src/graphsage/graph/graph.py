"""The graph of tensors that networks read."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from graphsage.errors import InputError
from graphsage.graph.block import Block, RelationBlocks, concatenate_tensors
from graphsage.graph.feature_times import FeatureTimes
from graphsage.graph.features import Features, SparseRows, take_rows, to_dense
from graphsage.graph.subgraph import find_k_hop_nodes, induce_subgraph
from graphsage.graph.transfer import to_device
from graphsage.graph.validation import TensorLike, validate_nodes

DEFAULT_RELATION_NAME = "edges"


class TensorGraph:
    """Node features, and one block for each named relation, all over the same nodes.

    The constructor validates nothing. `EdgeListGraph` builds one from a user's arrays.

    Attributes:
        graph_label: The label of the graph, or of each graph if this holds several.
        node_data: The user's other values, such as labels, each with a row for each node.
        cutoffs: `[num_nodes]` float64, the time as of which each node is computed. None without edge times.
        embedding_indices: `[num_nodes]`, each node's row in the model's tables of learned vectors and training
            labels, or -1 for a node that training did not see.
        label_mask: `[num_nodes]` bool, True for the nodes whose training label is withheld from the input.
        feature_times: With edge times, when the features that encode dates become known. None if there are none.
    """

    def __init__(
        self,
        node_features: Features,
        relations: RelationBlocks,
        *,
        relation_names: Sequence[str] | None = None,
        graph_label: TensorLike | None = None,
        node_data: Mapping[str, Tensor] | None = None,
        batch: Tensor | None = None,
        cutoffs: Tensor | None = None,
        embedding_indices: Tensor | None = None,
        label_mask: Tensor | None = None,
        feature_times: FeatureTimes | None = None,
    ) -> None:
        self._node_features = node_features
        self._relations = relations
        self._relation_names = tuple(relation_names or ())
        self._batch = batch
        self.graph_label = graph_label
        self.node_data = dict(node_data or {})
        self.cutoffs = cutoffs
        self.embedding_indices = embedding_indices
        self.label_mask = label_mask
        self.feature_times = feature_times

    @property
    def node_features(self) -> Features:
        """`[num_nodes, ...]`, dense or sparse."""
        return self._node_features

    @node_features.setter
    def node_features(self, node_features: Features) -> None:
        self._node_features = node_features

    @property
    def batch(self) -> Tensor | None:
        """`[num_nodes]`, the graph that each node belongs to if this holds several, and otherwise None."""
        return self.node_data.get("batch") if self._batch is None else self._batch

    @batch.setter
    def batch(self, batch: Tensor | None) -> None:
        self._batch = batch

    @property
    def relations(self) -> RelationBlocks:
        """One `[num_nodes, num_nodes]` block for each relation. Each direction or edge type is a relation."""
        return self._relations

    @property
    def relation_names(self) -> tuple[str, ...]:
        """The name of each of `relations`. One that was given none is called "edges", "edges_1" and so on."""
        names = list(self._relation_names)
        for index in range(len(names), len(self._relations)):
            names.append(f"{DEFAULT_RELATION_NAME}_{index}" if index else DEFAULT_RELATION_NAME)
        return tuple(names)

    @property
    def num_nodes(self) -> int:
        """The number of nodes, of all types."""
        return self._node_features.shape[0]

    @property
    def num_edges(self) -> int:
        """The number of directed edges in all relations. An undirected edge counts once in each direction."""
        return sum(block.num_edges for block in self.relations)

    @property
    def edge_index(self) -> Tensor:
        """`[2, num_edges]`, the sources and targets of all relations, one relation after another."""
        edge_indices = [to_edge_index(block) for block in self.relations]
        return edge_indices[0] if len(edge_indices) == 1 else torch.cat(edge_indices, dim=1)

    @property
    def edge_weight(self) -> Tensor | None:
        """`[num_edges]` in the order of `edge_index`, with 1 for a relation without weights. None if none has any."""
        relations = self.relations
        if all(block.weights is None for block in relations):
            return None
        return concatenate_tensors([_get_weights_or_ones(block) for block in relations])

    @property
    def edge_features(self) -> Tensor | None:
        """`[num_edges, ...]` in the order of `edge_index`, or None."""
        return _concatenate_edge_values("edge_features", [block.edge_features for block in self.relations])

    @property
    def edge_time(self) -> Tensor | None:
        """`[num_edges]` float64 in the order of `edge_index`, or None."""
        return _concatenate_edge_values("edge_time", [block.times for block in self.relations])

    def replace(
        self,
        *,
        node_features: Features | None = None,
        relations: RelationBlocks | None = None,
        batch: Tensor | None = None,
        cutoffs: Tensor | None = None,
        embedding_indices: Tensor | None = None,
        label_mask: Tensor | None = None,
    ) -> "TensorGraph":
        """Make a shallow copy in which some fields are replaced, without validation.

        Args:
            node_features: `[num_nodes, ...]`. Like every other argument, None keeps the current value.
            relations: Blocks over the same nodes. They take the current names by position.
            batch: `[num_nodes]`.
            cutoffs: `[num_nodes]`.
            embedding_indices: `[num_nodes]`.
            label_mask: `[num_nodes]`.

        Returns:
            The copy, which shares all tensors with this graph.
        """
        if relations is None:
            relations = self.relations
        return TensorGraph(
            self.node_features if node_features is None else node_features,
            relations,
            relation_names=self.relation_names[: len(relations)],
            graph_label=self.graph_label,
            node_data=self.node_data,
            batch=self._batch if batch is None else batch,
            cutoffs=self.cutoffs if cutoffs is None else cutoffs,
            embedding_indices=self.embedding_indices if embedding_indices is None else embedding_indices,
            label_mask=self.label_mask if label_mask is None else label_mask,
            feature_times=self.feature_times,
        )

    def map_node_fields(
        self, transform: Callable[[Tensor], Tensor], *, node_features: Features, relations: RelationBlocks
    ) -> "TensorGraph":
        """Make a graph with other features and edges, and transform every other tensor with a row for each node.

        Args:
            transform: Applied to `batch`, `cutoffs`, `embedding_indices`, `label_mask` and the values of `node_data`.
            node_features: `[num_new_nodes, ...]`.
            relations: Blocks over the new nodes. They take the current names by position.

        Returns:
            The new graph, with the same `graph_label`.
        """

        def transform_optional(values: Tensor | None) -> Tensor | None:
            return None if values is None else transform(values)

        feature_times = self.feature_times
        if feature_times is not None:
            feature_times = FeatureTimes(transform(feature_times.times), feature_times.date_indices)
        return TensorGraph(
            node_features,
            relations,
            relation_names=self.relation_names[: len(relations)],
            graph_label=self.graph_label,
            node_data={name: transform(values) for name, values in self.node_data.items()},
            batch=transform_optional(self._batch),
            cutoffs=transform_optional(self.cutoffs),
            embedding_indices=transform_optional(self.embedding_indices),
            label_mask=transform_optional(self.label_mask),
            feature_times=feature_times,
        )

    def with_relations(
        self, relations: RelationBlocks, *, relation_names: Sequence[str] | None = None
    ) -> "TensorGraph":
        """Return the same nodes with other edges. Without `relation_names`, they take the current names."""
        graph = self.replace(relations=relations)
        if relation_names is not None:
            graph._relation_names = tuple(relation_names)
        return graph

    def with_reverse(self) -> "TensorGraph":
        """Return the graph with its relations, followed by each of them with every edge reversed."""
        relations = (*self.relations, *(block.reverse_edges() for block in self.relations))
        names = (*self.relation_names, *(f"rev_{name}" for name in self.relation_names))
        return self.with_relations(relations, relation_names=names)

    def to(self, device: torch.device | str) -> "TensorGraph":
        """Return a copy on `device`."""
        indexed_device = torch.empty(0, device=device).device  # "cuda" becomes "cuda:0", as tensors report it.
        return self.map_node_fields(
            lambda values: values.to(indexed_device),
            node_features=to_device(self.node_features, indexed_device),
            relations=to_device(self.relations, indexed_device),
        )

    def subgraph(self, nodes: TensorLike) -> "TensorGraph":
        """Return the subgraph induced by `nodes` (indices or a mask), with their indices in `node_data["n_id"]`."""
        indices = validate_nodes("nodes", nodes, self.num_nodes)
        features = self.node_features
        if not isinstance(features, SparseRows):
            features = to_dense(features)
        graph = self.map_node_fields(
            lambda values: values.index_select(0, indices),
            node_features=take_rows(features, indices),
            relations=induce_subgraph(self.relations, indices),
        )
        graph.node_data["n_id"] = indices.long()
        return graph

    def k_hop(self, nodes: TensorLike, k: int) -> "TensorGraph":
        """Return the subgraph of `nodes`, which come first, and of all that a `k`-layer model reads for them."""
        return self.subgraph(find_k_hop_nodes(self.relations, validate_nodes("nodes", nodes, self.num_nodes), k))

    def __repr__(self) -> str:
        return f"Graph({self.num_nodes:,} nodes, {self.num_edges:,} directed edges)"


def to_edge_index(block: Block) -> Tensor:
    """Return the block's sources and targets as a `[2, num_edges]` int64 tensor, sorted by target."""
    return torch.stack([block.csr.indices.long(), block.csr.expand_row_indices()])


def _get_weights_or_ones(block: Block) -> Tensor:
    return torch.ones(block.num_edges, device=block.device) if block.weights is None else block.weights


def _concatenate_edge_values(name: str, values_by_relation: list[Tensor | None]) -> Tensor | None:
    row_shapes = [None if values is None else list(values.shape[1:]) for values in values_by_relation]
    if any(shape != row_shapes[0] for shape in row_shapes):
        raise InputError(
            f"The relations differ in {name}: its rows have the shapes {row_shapes}. Read each from graph.relations."
        )
    present = [values for values in values_by_relation if values is not None]
    return concatenate_tensors(present) if present else None
