"""The public live graph, which `Model.live` returns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from graphsage.api.graph import Graph, wrap_graph_source
from graphsage.data.convert import GraphSource
from graphsage.errors import InputError
from graphsage.live.session import DEFAULT_TOP, LiveSession
from graphsage.model.fitted_model import FittedModel
from graphsage.tasks.link.recommend import ListOptions

NodeIds: TypeAlias = Iterable[object]
NodeRows: TypeAlias = Iterable[Mapping[str, object]] | pd.DataFrame | pa.Table
EdgeRows: TypeAlias = Iterable[Mapping[str, object] | Sequence[object]] | pd.DataFrame | pa.Table


class LiveGraph:
    """A model on a graph that can be updated. Create one with `model.live(graph)`. It is thread-safe.

    Every result equals, within 1e-4, what the model would return for the whole current graph.

    A query takes the `ids` of stored nodes. It may also take `nodes` and `edges`, which are applied for that query
    only and are not stored. Rows have the columns of the graph's tables; an edge may also be `[source, target]`.

    In a typed graph, an id may be `{"id": ..., "type": ...}`, a node row may have a `type` (or `node_type`), and an
    edge row a `relation`. Results then have a `type` column. For a model of tensors, a node row is `{"id", "x"}`, and
    an edge row is `{"source", "target"}`, with `weight` and `features` if the model has them.
    """

    def __init__(self, model: FittedModel, source: GraphSource) -> None:
        self._session = LiveSession(model, source)

    def predict(
        self, ids: NodeIds | None = None, *, nodes: NodeRows | None = None, edges: EdgeRows | None = None
    ) -> pd.DataFrame:
        """Predict the label of nodes, or of graphs for a model of whole graphs.

        Args:
            ids: The ids to predict for. Default: those in `nodes` if it is given, and otherwise all.
            nodes: Node rows to add or change for this query only.
            edges: Edge rows to add for this query only.

        Returns:
            One row for each id, with the columns `id`, `prediction` and, unless the label is a number, `confidence`.
        """
        return pd.DataFrame(self._session.predict(ids, nodes=nodes, edges=edges))

    def embed(
        self, ids: NodeIds | None = None, *, nodes: NodeRows | None = None, edges: EdgeRows | None = None
    ) -> pd.DataFrame:
        """Compute the embeddings of nodes, or of graphs for a model of whole graphs.

        Args:
            ids: The ids to embed. Default: those in `nodes` if it is given, and otherwise all.
            nodes: Node rows to add or change for this query only.
            edges: Edge rows to add for this query only.

        Returns:
            One row for each id, with the columns `id` and `embedding`, a float32 vector.
        """
        return pd.DataFrame(self._session.embed(ids, nodes=nodes, edges=edges))

    def recommend(
        self,
        ids: NodeIds | None = None,
        top: int = DEFAULT_TOP,
        *,
        candidates: NodeIds | None = None,
        exclude: NodeIds | None = None,
        columns: str | Sequence[str] | None = None,
        nodes: NodeRows | None = None,
        edges: EdgeRows | None = None,
    ) -> pd.DataFrame:
        """List the most likely new links of nodes.

        Args:
            ids: The nodes to recommend for. Default: those in `nodes` if it is given, and otherwise all.
            top: The maximum number of targets for each node.
            candidates: The ids that may be listed. Default: all.
            exclude: The ids that are never listed.
            columns: Columns of the listed nodes to add to the result, such as a title.
            nodes: Node rows to add or change for this query only.
            edges: Edge rows to add for this query only.

        Returns:
            Up to `top` rows for each node, with the columns `id`, `rank`, `target` and `score`.
        """
        options = ListOptions(candidates, exclude, columns)
        return pd.DataFrame(self._session.recommend(ids, top=top, options=options, nodes=nodes, edges=edges))

    def similar(
        self,
        ids: NodeIds | None = None,
        top: int = DEFAULT_TOP,
        *,
        candidates: NodeIds | None = None,
        exclude: NodeIds | None = None,
        columns: str | Sequence[str] | None = None,
        nodes: NodeRows | None = None,
        edges: EdgeRows | None = None,
    ) -> pd.DataFrame:
        """List the nodes of the same type whose embeddings have the highest cosine with each node's.

        Args:
            ids: The nodes to compare with. Default: those in `nodes` if it is given, and otherwise all.
            top: The maximum number of similar nodes for each node.
            candidates: The ids that may be listed. Default: all.
            exclude: The ids that are never listed.
            columns: Columns of the listed nodes to add to the result, such as a title.
            nodes: Node rows to add or change for this query only.
            edges: Edge rows to add for this query only.

        Returns:
            Up to `top` rows for each node, with the columns `id`, `rank`, `target` and `score`.
        """
        options = ListOptions(candidates, exclude, columns)
        return pd.DataFrame(self._session.find_similar(ids, top=top, options=options, nodes=nodes, edges=edges))

    def explain(
        self,
        ids: NodeIds | None = None,
        top: int = DEFAULT_TOP,
        *,
        pairs: EdgeRows | None = None,
        nodes: NodeRows | None = None,
        edges: EdgeRows | None = None,
    ) -> list[dict[str, Any]]:
        """Find the neighbors and columns that most affect each result. Without times, this rebuilds the graph.

        Args:
            ids: The ids to explain. Default: those in `nodes` if it is given, and otherwise all.
            top: The maximum number of neighbors, and of columns, for each id.
            pairs: In place of `ids`, the `[source, target]` pairs to explain.
            nodes: Node rows to add or change for this query only.
            edges: Edge rows to add for this query only.

        Returns:
            One dict for each id or pair, as from `Model.explain`.
        """
        if pairs is None:
            return self._session.explain(ids, top=top, nodes=nodes, edges=edges)
        if ids is not None:
            raise InputError("Give either `ids` or `pairs`.")
        return self._session.explain_pairs(pairs, top=top, nodes=nodes, edges=edges)

    def score(self, pairs: EdgeRows, *, nodes: NodeRows | None = None, edges: EdgeRows | None = None) -> pd.DataFrame:
        """Score pairs of nodes, with a model that was trained on edges.

        Args:
            pairs: `[source, target]` pairs or edge rows. An unknown id counts as a new node.
            nodes: Node rows to add or change for this query only.
            edges: Edge rows to add for this query only.

        Returns:
            One row for each pair, with the columns `source`, `target` and `score`, and an edge label's prediction.
        """
        return pd.DataFrame(self._session.score(pairs, nodes=nodes, edges=edges))

    def update(
        self,
        nodes: NodeRows | None = None,
        edges: EdgeRows | None = None,
        remove_nodes: NodeIds | None = None,
        remove_edges: EdgeRows | None = None,
        edit_edges: EdgeRows | None = None,
    ) -> dict[str, int]:
        """Change the graph: first remove, and then add or change. If any row is invalid, nothing changes.

        Args:
            nodes: Node rows. A new node needs every feature column; a stored one keeps the columns that its row omits.
            edges: Edge rows to add. An unknown id creates a node with missing values.
            remove_nodes: The ids of nodes to remove, with their edges.
            remove_edges: A pair removes all its rows. With other columns, such as the time, it removes the one edge
                that has those values.
            edit_edges: Rows that each identify one edge in the same way, with its new values in `set`, such as
                `{"source": 1, "target": 2, "time": "2025-06-01", "set": {"fraud": True}}`.

        Returns:
            The number of rows given for each argument, by its name, and the number of `new_nodes`.
        """
        counts = self._session.update(
            nodes=nodes, edges=edges, remove_nodes=remove_nodes, remove_edges=remove_edges, edit_edges=edit_edges
        )
        self._session.compact_if_needed()
        return counts

    def refresh(self, max_rows: int | None = None) -> bool:
        """Recompute the layer outputs that updates made stale, so that later queries need not.

        Args:
            max_rows: The maximum number of rows to recompute. Default: all.

        Returns:
            Whether stale rows may remain.
        """
        return self._session.refresh(max_rows)

    def graph(self) -> Graph:
        """Build the current graph, to train on or for bulk inference.

        Returns:
            A graph of tables that keeps the model's `directed`, `weight`, `edge_feature`, `time` and `node_time`.
        """
        return wrap_graph_source(self._session.build_source())


def get_live_session(live_graph: LiveGraph) -> LiveSession:
    """Return the internal session of `live_graph`."""
    return live_graph._session
