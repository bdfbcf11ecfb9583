"""The public `Graph`.

Everything that concerns tables is imported inside functions, so that a graph of tensors needs no table library.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Never, TypeAlias

import torch
from torch import Tensor

from graphsage.config import ColumnRoles, TextDialect, TrainConfig, validate_option_names
from graphsage.errors import InputError
from graphsage.graph import Block, Features, RelationBlocks, TensorGraph
from graphsage.graph.collate import collate_graphs
from graphsage.graph.edge_list import EdgeListGraph, EdgesLike, split_by_edge_type
from graphsage.graph.features import FeaturesLike, as_features, to_dense
from graphsage.graph.hetero_data import build_hetero_data, read_hetero_data
from graphsage.graph.typed import RelationLike, TypedTensors, format_relation, validate_typed_tensors
from graphsage.graph.validation import TensorLike, as_optional_tensor, check_edge_values, validate_csr
from graphsage.kernels import CSR

if TYPE_CHECKING:
    import networkx
    from matplotlib.figure import Figure
    from sqlalchemy import URL
    from torch_geometric.data import Data, HeteroData

    from graphsage.data.convert import GraphSource
    from graphsage.data.dataset import Dataset
    from graphsage.data.table_source import TableSource
    from graphsage.features.relation_blocks import NamedBlocks
    from graphsage.io.reader import TableInput

    NodeTables: TypeAlias = TableInput | Mapping[str, TableInput]
    EdgeTables: TypeAlias = TableInput | Mapping[str | tuple[str, str, str], TableInput]


class Graph(EdgeListGraph):
    """A graph with node features, from tensors, tables, a database, NetworkX, PyG or a directory.

    The constructor takes tensors, arrays or SciPy matrices, and shares their memory where it can. For the other
    sources, see `from_tables`, `from_database`, `from_networkx`, `from_pyg`, `from_csr`,
    `from_typed_tensors` and `open`.

    Args:
        node_features: `[num_nodes, ...]`. It may be dense, a SciPy or torch sparse matrix, or a grid such as
            `[num_nodes, channels, height, width]`.
        edge_index: `[2, num_edges]` sources and targets, taken as given: a target aggregates its sources, and a
            repeated edge counts twice. Or a `[num_nodes, num_nodes]` SciPy or torch sparse matrix, whose row `v`
            holds the neighbors that `v` aggregates, and their weights.
        graph_label: The label of the whole graph, for graph-level tasks.
        edge_weight: `[num_edges]` finite weights.
        edge_features: `[num_edges, ...]`.
        edge_time: `[num_edges]` numbers. Each node's edges are then kept in order of time.
        node_data: Other `[num_nodes, ...]` values by name, such as the labels "y".
        relation_names: A name for each relation. Default: "edges".

    Raises:
        InputError: The shapes do not match, an index is out of range, or a weight or time is not a number.
    """

    def __init__(
        self,
        node_features: FeaturesLike,
        edge_index: EdgesLike,
        graph_label: TensorLike | None = None,
        *,
        edge_weight: TensorLike | None = None,
        edge_features: TensorLike | None = None,
        edge_time: TensorLike | None = None,
        node_data: Mapping[str, TensorLike] | None = None,
        relation_names: Sequence[str] | None = None,
    ) -> None:
        super().__init__(
            node_features,
            edge_index,
            graph_label,
            edge_weight=edge_weight,
            edge_features=edge_features,
            edge_time=edge_time,
            node_data=node_data,
            relation_names=relation_names,
        )

    @staticmethod
    def from_tables(
        nodes: NodeTables | None,
        edges: EdgeTables,
        graphs: TableInput | None = None,
        *,
        id: str | None = None,
        source: str | None = None,
        target: str | None = None,
        directed: bool = False,
        weight: str | None = None,
        edge_feature: str | Sequence[str] = (),
        graph_id: str | None = None,
        time: str | None = None,
        node_time: str | None = None,
        table_time: str | Sequence[str] | Mapping[str, str] = (),
        label_delay: str | float | None = None,
        label: str | None = None,
        unlabeled: object = None,
        label_time: str | None = None,
        split: str | None = None,
        sample_weight: str | None = None,
        node_type: str | None = None,
        relation: str | None = None,
        ignore: str | Sequence[str] = (),
        column_type: Mapping[str, str] | str | Sequence[str] = (),
        text_model: str | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        header: bool | str | None = None,
        quoting: bool | str | None = None,
        **unknown_options: Never,
    ) -> TableGraph:
        """Build a graph of raw columns from tables. `gs.fit` and a model's methods encode the columns.

        A table is a path, or a pandas, Polars or Arrow table. Edge rows that name the same pair become one edge,
        unless they have times. Every keyword is also an option of `gs.fit`, which overrides the value given here.

        Args:
            nodes: A table with a row for each node, a dict of such tables by node type, or None to take the nodes
                from the edges.
            edges: A table with a row for each edge, or a dict of such tables by "source_type:name:target_type".
            graphs: For many small graphs: a table with a row for each graph.
            id: The node id column. Default: "id" or a similar name, else inferred.
            source: The edge source column. Default: "src", "source" or "from", else inferred.
            target: The edge target column. Default: "dst", "target" or "to", else inferred.
            directed: Keep the direction of the edges. By default they are undirected.
            weight: The edge weight column.
            edge_feature: Edge columns to learn from.
            graph_id: The node column that names each node's graph.
            time: The edge time column.
            node_time: The node column that says when each node was created.
            table_time: The time columns of single node types and relations, as `{"user:rates:movie": "date"}`.
            label_delay: How long after its time a label becomes known, such as "30d".
            label: The column to predict.
            unlabeled: One or more label values that mean "no label". With "none", every value is a label.
            label_time: The node column that says when each label became known.
            split: The column that holds "train", "val" or "test".
            sample_weight: The column with each example's weight in the loss.
            node_type: The type of node to label. Default: the one that has the label.
            relation: The relation whose edges to predict. Default: the first in `edges`.
            ignore: Columns to leave out.
            column_type: Types that override the inferred ones, as `{column: type}` or "COLUMN=TYPE". A type is
                "number", "boolean", "category", "date", "vector", "tags" or "text".
            text_model: A sentence-transformers model for the text columns. Default: hashed words.
            delimiter: The separator in text files. Default: inferred for each file.
            encoding: The encoding of text files. Default: UTF-8.
            header: Whether the first row of a text file or sheet names the columns. Default: inferred for each file.
            quoting: Whether double quotes enclose cells in text files. Default: they do, and stray ones are refused.
            unknown_options: Any other keyword raises `InputError`, which names the closest option.

        Returns:
            A graph with a node for each row of `nodes`, in that order. `ids` lists their ids.

        Raises:
            InputError: A table cannot be read, a column is missing, or the ids are inconsistent.
        """
        from graphsage.io.open import open_tables, validate_dialect

        validate_option_names(unknown_options, ColumnRoles)
        options = {
            "id": id,
            "source": source,
            "target": target,
            "directed": directed,
            "weight": weight,
            "edge_feature": edge_feature,
            "graph_id": graph_id,
            "time": time,
            "node_time": node_time,
            "table_time": table_time,
            "label_delay": label_delay,
            "label": label,
            "unlabeled": unlabeled,
            "label_time": label_time,
            "split": split,
            "sample_weight": sample_weight,
            "node_type": node_type,
            "relation": relation,
            "ignore": ignore,
            "column_type": column_type,
            "text_model": text_model,
        }
        dialect = TextDialect.from_options(
            {"delimiter": delimiter, "encoding": encoding, "header": header, "quoting": quoting}
        )
        validate_dialect(dialect, [nodes, edges, graphs])
        return TableGraph(open_tables(nodes, edges, graphs, roles=ColumnRoles.from_options(options), dialect=dialect))

    @staticmethod
    def from_database(
        source: str | os.PathLike[str] | URL,
        *,
        schema: str | os.PathLike[str] | None = None,
        write_schema: str | os.PathLike[str] | None = None,
        node_type: str | None = None,
        label_event: str | None = None,
        label_aggregate: str | None = None,
        horizon: str | float | None = None,
        label: str | None = None,
        label_time: str | None = None,
        label_delay: str | float | None = None,
        split: str | None = None,
        sample_weight: str | None = None,
        relation: str | None = None,
        ignore: str | Sequence[str] = (),
        column_type: Mapping[str, str] | str | Sequence[str] = (),
        text_model: str | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        header: bool | str | None = None,
    ) -> TableGraph:
        """Read a database, from one read-only snapshot. A table is a node type, and a foreign key is a relation.

        A model's methods apply the schema that it was trained with, unless `schema` is given.

        Args:
            source: A SQLite or DuckDB file, a SQLAlchemy URL, or a directory with one file for each table.
            schema: A TOML file, or its text, with the keys, times and unused columns. Default: the declared keys,
                with all else inferred.
            write_schema: A TOML file to write the schema to. What is ambiguous is then marked there, not refused.
            node_type: The table whose rows are labeled.
            label_event: Derive the labels of `node_type` from the rows of this table after each cutoff, as "TABLE" or
                "TABLE.COLUMN".
            label_aggregate: "any" (the default), "none", "count", "sum", "mean", "min" or "max" of those rows.
            horizon: The length of time that a label covers, such as "90d".
            label: A column to predict, in place of `label_event`.
            label_time: As in `from_tables`. Default: a row's own time, if the table holds events.
            label_delay: As in `from_tables`. Default: `horizon`.
            split: As in `from_tables`.
            sample_weight: As in `from_tables`.
            relation: The link table whose edges to predict. With `label_event`, the foreign key to follow.
            ignore: Columns to leave out, in every table that has them.
            column_type: As in `from_tables`.
            text_model: As in `from_tables`.
            delimiter: For the text files of a directory, as in `from_tables`.
            encoding: Likewise.
            header: Likewise.

        Returns:
            A graph of raw columns, whose node types are sorted by name.

        Raises:
            InputError: The database cannot be read, or its schema is ambiguous or does not match it.
        """
        from graphsage.database.source import open_database

        options = {
            "schema": schema,
            "node_type": node_type,
            "label_event": label_event,
            "label_aggregate": label_aggregate,
            "horizon": horizon,
            "label": label,
            "label_time": label_time,
            "label_delay": label_delay,
            "split": split,
            "sample_weight": sample_weight,
            "relation": relation,
            "ignore": ignore,
            "column_type": column_type,
            "text_model": text_model,
        }
        database = open_database(
            source,
            roles=ColumnRoles.from_options(options),
            dialect=TextDialect.from_options({"delimiter": delimiter, "encoding": encoding, "header": header}),
            write_schema=None if write_schema is None else Path(write_schema),
        )
        return TableGraph(database)

    @staticmethod
    def from_networkx(
        graph: networkx.Graph,
        *,
        graphs: TableInput | None = None,
        id: str | None = None,
        source: str | None = None,
        target: str | None = None,
        directed: bool | None = None,
        weight: str | None = None,
        edge_feature: str | Sequence[str] = (),
        graph_id: str | None = None,
        time: str | None = None,
        node_time: str | None = None,
        table_time: str | Sequence[str] | Mapping[str, str] = (),
        label_delay: str | float | None = None,
        label: str | None = None,
        unlabeled: object = None,
        label_time: str | None = None,
        split: str | None = None,
        sample_weight: str | None = None,
        node_type: str | None = None,
        relation: str | None = None,
        ignore: str | Sequence[str] = (),
        column_type: Mapping[str, str] | str | Sequence[str] = (),
        text_model: str | None = None,
        **unknown_options: Never,
    ) -> TableGraph:
        """Like `from_tables`, with a NetworkX graph's node keys as the ids, and its attributes as the columns.

        Args:
            graph: A NetworkX graph, which may be directed or a multigraph.
            graphs: For many small graphs held as one: a table with a row for each graph.
            id: The node attribute to use as the id. Default: the node keys.
            source: The edge attribute that holds the source's id. Default: the edge's first node.
            target: The edge attribute that holds the target's id. Default: the edge's second node.
            directed: Keep the direction of the edges. Default: `graph.is_directed()`.
            weight: The edge attribute that holds the weight.
            edge_feature: Edge attributes to learn from.
            graph_id: The node attribute that names each node's graph.
            time: The edge attribute that holds the time.
            node_time: The node attribute that says when each node was created.
            table_time: The time columns of single node types and relations, as `{"user:rates:movie": "date"}`.
            label_delay: How long after its time a label becomes known, such as "30d".
            label: The attribute to predict.
            unlabeled: As in `from_tables`.
            label_time: The node attribute that says when each label became known.
            split: The attribute that holds "train", "val" or "test".
            sample_weight: As in `from_tables`.
            node_type: As in `from_tables`.
            relation: As in `from_tables`.
            ignore: Attributes to leave out.
            column_type: As in `from_tables`.
            text_model: As in `from_tables`.
            unknown_options: Any other keyword raises `InputError`, which names the closest option.

        Returns:
            A graph with the nodes in the order of `graph.nodes`. `ids` lists their keys.
        """
        from graphsage.io.open import open_networkx

        validate_option_names(unknown_options, ColumnRoles)
        options = {
            "id": id,
            "source": source,
            "target": target,
            "weight": weight,
            "edge_feature": edge_feature,
            "graph_id": graph_id,
            "time": time,
            "node_time": node_time,
            "table_time": table_time,
            "label_delay": label_delay,
            "label": label,
            "unlabeled": unlabeled,
            "label_time": label_time,
            "split": split,
            "sample_weight": sample_weight,
            "node_type": node_type,
            "relation": relation,
            "ignore": ignore,
            "column_type": column_type,
            "text_model": text_model,
        }
        return TableGraph(open_networkx(graph, ColumnRoles.from_options(options), graphs=graphs, directed=directed))

    @staticmethod
    def open(folder: str | os.PathLike[str], *, encoding: str | None = None) -> TableGraph:
        """Open the graph in a directory or in a graph file.

        Args:
            folder: A store that `save` or `graphsage import` wrote, the state of a server, the directory of an OGB
                or TU dataset, or a .graphml, .gexf, .gml or .mtx file.
            encoding: The encoding of a graph file. Default: UTF-8, or the one that an XML file declares.

        Returns:
            A graph of raw columns, as from `from_tables`. For a TU dataset, it holds all the graphs, with `batch`.

        Raises:
            InputError: The path is none of these, is corrupt, or has a newer format.
        """
        from graphsage.io.open import validate_dialect

        dialect = TextDialect(encoding=encoding)
        validate_dialect(dialect, [folder] if Path(folder).is_file() else [])
        return TableGraph(open_graph_path(Path(folder), ColumnRoles(), dialect))

    @staticmethod
    def from_csr(
        indptr: TensorLike,
        indices: TensorLike,
        node_features: FeaturesLike,
        *,
        edge_weight: TensorLike | None = None,
        edge_features: TensorLike | None = None,
        edge_time: TensorLike | None = None,
    ) -> Graph:
        """Build a graph in which node `v` aggregates `indices[indptr[v]:indptr[v + 1]]`.

        The arrays are shared rather than copied, and are validated only now, so they must not be modified later.

        Args:
            indptr: `[num_nodes + 1]` ascending offsets, from 0 to `num_edges`.
            indices: `[num_edges]` source nodes.
            node_features: `[num_nodes, ...]`.
            edge_weight: `[num_edges]`, in the order of `indices`.
            edge_features: `[num_edges, ...]`, in the order of `indices`.
            edge_time: `[num_edges]`, in the order of `indices`.

        Returns:
            A graph with one relation.
        """
        features = as_features(node_features)
        csr = validate_csr(indptr, indices, len(features))
        if csr.num_rows != len(features):
            raise InputError(f"indptr describes {csr.num_rows} nodes, but node_features has {len(features)} rows.")
        block = Block(csr, weights=as_optional_tensor(edge_weight), edge_features=as_optional_tensor(edge_features))
        check_edge_values(csr.nnz, block.weights, block.edge_features)
        return Graph(features, (block,), edge_time=edge_time)

    @staticmethod
    def from_typed_tensors(
        node_features: Mapping[str, FeaturesLike | int],
        edge_index: Mapping[RelationLike, TensorLike],
        *,
        edge_weight: Mapping[RelationLike, TensorLike] | None = None,
        edge_features: Mapping[RelationLike, TensorLike] | None = None,
        edge_time: Mapping[RelationLike, TensorLike] | None = None,
        node_data: Mapping[str, Mapping[str, TensorLike]] | None = None,
    ) -> TypedGraph:
        """Build a graph with several node types and named relations. The tensors must not be modified later.

        Args:
            node_features: For each type, `[num_nodes, channels]`, or its number of nodes if it has no features.
            edge_index: For each relation, `[2, num_edges]` indices within the source type and within the target
                type. A relation is a (source type, name, target type) tuple, or "source_type:name:target_type".
            edge_weight: `[num_edges]`, for the relations that have weights.
            edge_features: `[num_edges, ...]`, for the relations that have features.
            edge_time: `[num_edges]`, for the relations that have times. The edges of the others are always visible.
            node_data: For some types, other `[num_nodes, ...]` values by name, such as the labels "y".

        Returns:
            A graph whose nodes are numbered type after type, with the types sorted by name.

        Raises:
            InputError: A type or relation is unknown, the shapes do not match, or an index is out of range.
        """
        tensors = validate_typed_tensors(
            node_features,
            edge_index,
            edge_weight=edge_weight or {},
            edge_features=edge_features or {},
            edge_time=edge_time or {},
            node_data=node_data or {},
        )
        return TypedGraph(tensors)

    @staticmethod
    def from_pyg(data: Data | HeteroData) -> Graph:
        """Convert a PyG `Data`, `Batch` or `HeteroData`, sharing its tensors.

        Args:
            data: It may have `x`, `edge_index` or `adj_t`, `edge_weight`, `edge_attr` and `edge_time`. Without `x`,
                every node gets the single feature 1. A `time` with a value for each edge is the `edge_time`, and
                each value of `edge_type` is a relation.

        Returns:
            A graph whose `node_data` holds the other tensors with a row for each node. A `y` that has no row for
            each node becomes the `graph_label`. A `HeteroData` gives a graph like that of `from_typed_tensors`.

        Raises:
            InputError: `data` is any other object, or its tensors are inconsistent.
        """
        from torch_geometric.data import Data, HeteroData

        if isinstance(data, HeteroData):
            return TypedGraph(read_hetero_data(data))
        if not isinstance(data, Data):
            raise InputError(f"from_pyg takes a Data or a HeteroData, not a {type(data).__name__}.")
        fields = data.to_dict()
        num_nodes = data.num_nodes
        x = fields.pop("x", None)
        adjacency = fields.pop("adj_t", torch.empty(2, 0, dtype=torch.int64))
        edge_index = fields.pop("edge_index", adjacency)
        edge_weight = fields.pop("edge_weight", None)
        edge_features = fields.pop("edge_attr", None)
        edge_time = fields.pop("edge_time", None)
        if edge_time is None and "time" in fields and data.is_edge_attr("time"):
            edge_time = fields.pop("time")
        edge_type = fields.pop("edge_type", None)
        node_data = {
            name: values
            for name, values in fields.items()
            if isinstance(values, Tensor) and values.shape[:1] == (num_nodes,)
        }
        # With a single node, `y` could be either kind of label, so it is kept as both.
        has_node_labels = "y" in node_data and num_nodes > 1
        relation_names = None
        if edge_type is not None and edge_type.any():
            edge_index = split_by_edge_type(edge_index, edge_type, num_nodes, edge_weight, edge_features, edge_time)
            edge_weight = edge_features = edge_time = None
            relation_names = [str(index) for index in range(len(edge_index))]
        return Graph(
            torch.ones(num_nodes, 1) if x is None else x,
            edge_index,
            graph_label=None if has_node_labels else fields.get("y"),
            edge_weight=edge_weight,
            edge_features=edge_features,
            edge_time=edge_time,
            node_data=node_data,
            relation_names=relation_names,
        )

    @staticmethod
    def collate(graphs: Sequence[Graph]) -> Graph:
        """Combine many graphs into their disjoint union. It can be the `collate_fn` of a `DataLoader`.

        Args:
            graphs: Graphs with the same relations, `node_data` names, and shapes of features and labels.

        Returns:
            A graph with dense features, whose `batch` (`[num_nodes]`) gives each node's graph, and whose
            `graph_label` (`[num_graphs, ...]`) stacks their labels.
        """
        return _wrap_tensor_graph(collate_graphs(graphs))

    @property
    def ids(self) -> list[object]:
        """The user's id of each node. In a graph of tensors, that is its index."""
        return list(range(self.num_nodes))

    def to_pyg(self) -> Data:
        """Convert to a PyG `Data`.

        Returns:
            A `Data` with a dense `x` (`[num_nodes, ...]`), `edge_index` (`[2, num_edges]`), the `node_data`, and
            where the graph has them, `edge_weight`, `edge_attr`, `edge_time`, `batch` and the graph label as `y`.
            With several relations, `edge_type` (`[num_edges]`) gives each edge's index in `relation_names`.
        """
        from torch_geometric.data import Data

        fields: dict[str, object] = {}
        if self._has_node_features():
            fields["x"] = to_dense(self.node_features)
        else:
            fields["num_nodes"] = self.num_nodes
        fields.update(
            edge_index=self.edge_index,
            edge_weight=self.edge_weight,
            edge_attr=self.edge_features,
            edge_time=self.edge_time,
            y=as_optional_tensor(self.graph_label),
            batch=self.batch,
        )
        relations = self.relations
        if len(relations) > 1:
            edge_counts = torch.tensor([block.num_edges for block in relations], device=relations[0].device)
            fields["edge_type"] = torch.repeat_interleave(edge_counts)
        return Data(**(fields | self.node_data))

    def to_networkx(self) -> networkx.Graph:
        """Convert to a NetworkX graph, which is a multigraph only if some pair of nodes has several edges.

        Returns:
            A graph whose node keys are the `ids`, or (type, id) in a typed graph. From tables, it has an edge for
            each row, the columns as attributes, and is directed if any relation is. From tensors, it is directed;
            nodes have `x` and the `node_data`, and edges may have `weight`, `features` and `time`. An edge of a
            named relation, or of one of several, also has `relation`.
        """
        from graphsage.io.networkx_writer import convert_tensor_graph

        return convert_tensor_graph(self)

    def to(self, device: torch.device | str) -> Graph:
        """Copy the graph to a device. A `NeighborLoader` over the copy samples on that device.

        Args:
            device: The destination, such as "cuda".

        Returns:
            A graph of tensors, whose edges are sorted by target.
        """
        return _wrap_tensor_graph(super().to(device))

    def with_reverse(self) -> Graph:
        """Add the reverse of each relation, for layers with twice as many `relations`.

        Returns:
            A graph of tensors with the same nodes, whose relations are this graph's and then their reverses.
        """
        return _wrap_tensor_graph(super().with_reverse())

    def with_relations(self, relations: RelationBlocks, *, relation_names: Sequence[str] | None = None) -> Graph:
        """Replace the edges.

        Args:
            relations: A tuple of `[num_nodes, num_nodes]` blocks, such as the `relations` of other graphs over the
                same nodes.
            relation_names: A name for each. Default: the current names, by position.

        Returns:
            A graph of tensors that shares this graph's features and `node_data`.
        """
        return _wrap_tensor_graph(super().with_relations(relations, relation_names=relation_names))

    def subgraph(self, nodes: TensorLike) -> Graph:
        """Select some nodes, and the edges among them.

        Args:
            nodes: Distinct node indices, or a `[num_nodes]` boolean mask.

        Returns:
            A graph with those nodes, in the given order. Its `node_data["n_id"]` holds their indices in this graph.
        """
        return _wrap_tensor_graph(super().subgraph(nodes))

    def k_hop(self, nodes: TensorLike, k: int) -> Graph:
        """Select some nodes, and all that a `k`-layer model reads to compute them.

        Args:
            nodes: Distinct node indices, or a `[num_nodes]` boolean mask.
            k: The number of hops, which may be 0.

        Returns:
            The `subgraph` of `nodes`, followed by the nodes at each further hop.
        """
        return _wrap_tensor_graph(super().k_hop(nodes, k))

    def plot_neighborhood(
        self, node: object, hops: int = 2, *, color: object = None, node_type: str | None = None, max_nodes: int = 60
    ) -> Figure:
        """Draw the nodes near one node, and the edges among them.

        Args:
            node: The id of the node.
            hops: The radius. Edges are followed in both directions.
            color: A node column, or without node types also an array or a Series indexed by id. Default: the type.
            node_type: The node's type, if several types have that id.
            max_nodes: Maximum number of nodes to draw. The farthest hop is sampled.

        Returns:
            A Matplotlib figure, which a notebook displays and `savefig` writes.
        """
        from graphsage.report.plots import plot_neighborhood

        source = get_graph_source(self)
        return plot_neighborhood(source, node, hops=hops, color=color, node_type=node_type, max_nodes=max_nodes)

    def _repr_html_(self) -> str:
        from graphsage.report.notebook import render_graph_schema

        return render_graph_schema(get_graph_source(self))

    def _has_node_features(self) -> bool:
        return True


class TypedGraph(Graph):
    """A graph of tensors with several node types, as `Graph.from_typed_tensors` and `Graph.from_pyg` return it.

    Layers and loaders read all types in one index space, where `node_data["node_type"]` is each node's position in
    `node_ranges`. `gs.fit` and a model's methods read it as typed tables, in which a node's id is its index within
    its type.

    Attributes:
        tensors: The given tensors of each type and relation.
    """

    def __init__(self, tensors: TypedTensors) -> None:
        super().__init__(
            torch.empty(tensors.num_nodes, 0),
            tensors.build_relations(),
            node_data=tensors.build_node_data(),
            relation_names=[format_relation(relation) for relation in tensors.edges],
        )
        self.tensors = tensors
        self._are_features_built = False

    @property
    def node_ranges(self) -> dict[str, range]:
        """The node indices of each type."""
        return self.tensors.node_ranges

    @property
    def ids(self) -> list[object]:
        """Each node's index within its type."""
        return [index for node_range in self.node_ranges.values() for index in range(len(node_range))]

    @property
    def node_features(self) -> Features:
        """`[num_nodes, total_channels]`, built on first use. Each type has its own columns, and 0 in the others."""
        if not self._are_features_built:
            self._node_features = self.tensors.build_features()
            self._are_features_built = True
        return self._node_features

    @node_features.setter
    def node_features(self, node_features: Features) -> None:
        raise InputError("Each type has its own features. To replace them, call `Graph.from_typed_tensors` again.")

    @cached_property
    def source(self) -> TableSource:
        """The tables that a model reads."""
        from graphsage.data.typed_tensors import TypedTensorSource

        return TypedTensorSource(self.tensors)

    def to_pyg(self) -> HeteroData:
        """Convert to a PyG `HeteroData` that shares the given tensors."""
        return build_hetero_data(self.tensors)

    def to_networkx(self) -> networkx.Graph:
        """Convert to a directed NetworkX graph whose node keys are (type, index). See `Graph.to_networkx`."""
        from graphsage.io.networkx_writer import convert_typed_tensors

        return convert_typed_tensors(self.tensors)


class TableGraph(Graph):
    """A graph of raw columns, as `Graph.from_tables`, `Graph.from_networkx` and `Graph.open` return it.

    `gs.fit` and a model's methods read its tables, and `model.encode` gives the tensors that a network reads.
    `node_features` and the edge tensors are built from the tables only on first use.

    Attributes:
        source: The tables, with the column roles that were given along with them.
    """

    def __init__(self, source: TableSource) -> None:
        # The base class starts with no features and no edges, which take no memory.
        num_nodes = source.num_nodes
        no_edges = CSR(torch.zeros((), dtype=torch.int64).expand(num_nodes + 1), torch.empty(0).int(), num_nodes)
        super().__init__(torch.empty(num_nodes, 0), (Block(no_edges),))
        self.source = source
        self._are_features_loaded = False
        graph_indices = as_optional_tensor(source.dataset.graph_indices)
        self.batch = None if graph_indices is None else graph_indices.long()

    @property
    def dataset(self) -> Dataset:
        """The tables, with their ids resolved to node indices."""
        return self.source.dataset

    @property
    def ids(self) -> list[object]:
        """The user's id of each node. In a typed graph, the nodes come type after type."""
        return self.source.list_ids()

    @property
    def node_features(self) -> Features:
        """`[num_nodes, width]` float32, the vectors in the node column "x". Raises `InputError` if there is none."""
        from graphsage.api.table_features import read_feature_column

        if not self._are_features_loaded:
            self.node_features = read_feature_column(self.dataset)
        return self._node_features

    @node_features.setter
    def node_features(self, node_features: Features) -> None:
        self._node_features = node_features
        self._are_features_loaded = True

    @property
    def relations(self) -> RelationBlocks:
        """One `[num_nodes, num_nodes]` block for each relation. One between two node types adds its reverse."""
        return self._named_blocks.blocks

    @property
    def relation_names(self) -> tuple[str, ...]:
        """The name of each of `relations`."""
        return self._named_blocks.names

    @cached_property
    def num_edges(self) -> int:
        """The number of edges in all of `relations`."""
        from graphsage.features.relation_blocks import count_directed_edges

        return count_directed_edges(self.dataset)

    def subgraph(self, nodes: TensorLike) -> TableGraph:
        """Select the table rows of some nodes, and of the edges among them.

        Args:
            nodes: Distinct node indices, or a `[num_nodes]` boolean mask.

        Returns:
            A graph of raw columns with those nodes, in the given order within each type. Its `node_data["n_id"]`
            holds their indices in this graph.
        """
        source, node_indices = self.source.select_nodes(nodes)
        graph = TableGraph(source)
        graph.node_data["n_id"] = torch.from_numpy(node_indices).long()
        return graph

    def to_networkx(self) -> networkx.Graph:
        """Convert to a NetworkX graph with the columns as attributes. See `Graph.to_networkx`."""
        from graphsage.io.networkx_writer import convert_dataset

        return convert_dataset(self.dataset)

    def save(self, folder: str | os.PathLike[str], precision: str = "fp32") -> None:
        """Write a store for `Graph.open`. An interrupted write leaves any previous store intact.

        Args:
            folder: The output directory. It must be absent, empty, or a store.
            precision: "fp32", or "bf16", with which columns of vectors take half the space.
        """
        from graphsage.io.store import write_store

        validated_precision = TrainConfig(precision=precision).precision
        write_store(self.dataset, Path(folder), use_bfloat16=validated_precision == "bf16")

    def _has_node_features(self) -> bool:
        from graphsage.api.table_features import has_feature_column

        return has_feature_column(self.dataset)

    @cached_property
    def _named_blocks(self) -> NamedBlocks:
        from graphsage.features.relation_blocks import build_relation_blocks

        return build_relation_blocks(self.dataset)


def open_graph_path(path: Path, roles: ColumnRoles, dialect: TextDialect) -> TableSource:
    """Open a graph file or a directory."""
    from graphsage.io.open import open_graph_file

    return open_graph_file(path, roles, dialect) if path.is_file() else open_graph_directory(path, roles)


def open_graph_directory(directory: Path, roles: ColumnRoles | None = None) -> TableSource:
    """Open a store, the state of a server, or an OGB or TU dataset."""
    from graphsage.io.open import open_directory
    from graphsage.io.store import MANIFEST_FILE
    from graphsage.io.update_log import is_state_directory

    if is_state_directory(directory) and not (directory / MANIFEST_FILE).is_file():
        from graphsage.live.state import read_state

        return read_state(directory, roles)
    return open_directory(directory, roles)


def get_graph_source(graph: Graph | Sequence[Graph]) -> GraphSource:
    """Convert the `graph` argument of a public function to what the packages below take. A list is collated."""
    if isinstance(graph, TableGraph | TypedGraph):
        return graph.source
    if isinstance(graph, TensorGraph):
        return graph
    if isinstance(graph, Sequence) and graph and all(_is_tensor_graph(element) for element in graph):
        return collate_graphs(graph)
    raise InputError(
        f"Expected a gs.Graph or a list of them, not {type(graph).__name__}. For tables, use gs.Graph.from_tables."
    )


def wrap_graph_source(source: GraphSource) -> Graph:
    """Return the public graph of an internal one, sharing its data."""
    return _wrap_tensor_graph(source) if isinstance(source, TensorGraph) else TableGraph(source)


def _is_tensor_graph(value: object) -> bool:
    return isinstance(value, TensorGraph) and not isinstance(value, TableGraph)


def _wrap_tensor_graph(source: TensorGraph) -> Graph:
    if isinstance(source, Graph):
        return source
    edge_list = source.edge_list if isinstance(source, EdgeListGraph) else None
    graph = Graph(
        source.node_features,
        source.relations if edge_list is None else edge_list.edge_index,
        source.graph_label,
        edge_weight=None if edge_list is None else edge_list.weights,
        edge_features=None if edge_list is None else edge_list.features,
        node_data=source.node_data,
        relation_names=source.relation_names,
    )
    graph.batch = source.batch
    graph.cutoffs = source.cutoffs
    graph.embedding_indices = source.embedding_indices
    graph.label_mask = source.label_mask
    return graph
