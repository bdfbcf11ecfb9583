"""Plots of a node's neighborhood and of a model's embeddings, colored by a column."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import networkx
import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from graphsage.config import ColumnRoles, validate_integer
from graphsage.data.convert import GraphSource, add_column, to_dataset
from graphsage.data.dataset import Dataset, EntityTable, is_directed
from graphsage.data.table import Column
from graphsage.diagnostics.embeddings import project_embeddings
from graphsage.errors import InputError, format_count, format_examples, quote_value
from graphsage.graph.utils import subsample_indices
from graphsage.io.reader import read_table
from graphsage.model.fitted_model import FittedModel
from graphsage.report.charts import draw_embedding_map, use_chart_style
from graphsage.report.labels import shorten_labels, truncate_label
from graphsage.runtime.memory import split_into_chunks
from graphsage.storage.spill import make_index_mask
from graphsage.targets.parsing import infer_label_type, parse_label_numbers

_FIGURE_SIZE = (7.0, 5.0)  # In inches.
_NODE_MARKER_SIZE = 18  # In points.
_POINT_MARKER_SIZE = 5
_EDGE_COLOR = "#b8c0cc"
_MISSING_COLOR = "#cbd2dc"
_MISSING_GROUP = "(blank)"
_ARROW_POSITION = 0.7  # The fraction of a directed edge at which its arrow ends.
_MAX_ID_LENGTH = 16
_MAX_LABELED_NODES = 100
_MAX_HOPS = 16
_MAX_NODES = 400
_MAX_POINTS = 100_000
_WORKING_BYTES_PER_EDGE = 16


class NotebookFigure(Figure):
    """A figure that a notebook displays even if pyplot has never been used."""

    def _repr_png_(self) -> bytes:
        output = io.BytesIO()
        self.savefig(output, format="png")
        return output.getvalue()


class _Edges(NamedTuple):
    """The node indices of one relation's edges."""

    sources: np.ndarray
    targets: np.ndarray
    is_directed: bool


def plot_neighborhood(
    source: GraphSource, node: object, *, hops: int, color: object, node_type: str | None, max_nodes: int
) -> Figure:
    """Draw the nodes near `node`. `Graph.plot_neighborhood` documents the arguments."""
    hops = validate_integer("hops", hops, 1, _MAX_HOPS)
    max_nodes = validate_integer("max_nodes", max_nodes, 1, _MAX_NODES)
    dataset = to_dataset(source, ColumnRoles(), ColumnRoles())
    relations = _list_edges(dataset)
    nodes, is_truncated = _find_nearest_nodes(dataset, relations, _find_node(dataset, node, node_type), hops, max_nodes)
    pairs_by_relation = [_select_pairs(edges, nodes, dataset.num_nodes) for edges in relations]
    positions = _compute_layout(len(nodes), pairs_by_relation)
    colors = _read_node_colors(dataset, nodes, color)

    with use_chart_style():
        figure = NotebookFigure(_FIGURE_SIZE, layout="tight")
        axes = figure.subplots()
        for edges, pairs in zip(relations, pairs_by_relation, strict=True):
            _draw_edges(axes, positions[pairs], is_directed=edges.is_directed)
        _draw_points(axes, positions, colors, marker_size=_NODE_MARKER_SIZE)
        axes.plot(*positions[0], "o", markersize=_NODE_MARKER_SIZE, markerfacecolor="none", color="black")
        labels = shorten_labels(dataset.get_ids(nodes[:_MAX_LABELED_NODES]).to_list(), _MAX_ID_LENGTH)
        for label, position in zip(labels, positions, strict=False):
            axes.annotate(label, position, xytext=(0, 7), textcoords="offset points", ha="center", fontsize=7)
        extent = f"the nearest {len(nodes)} nodes" if is_truncated else format_count(len(nodes), "node")
        axes.set_title(f"{truncate_label(node)}: {extent} within {format_count(hops, 'hop')}")
        axes.set_axis_off()
    return figure


def plot_embeddings(
    model: FittedModel, source: GraphSource, *, color: object, node_type: str | None, max_points: int, as_of: object
) -> Figure:
    """Draw the first two principal components of the embeddings. `Model.plot_embeddings` documents the arguments."""
    max_points = validate_integer("max_points", max_points, 1, _MAX_POINTS)
    dataset = model.resolve_dataset(source, as_of)
    _validate_node_type(dataset, node_type)
    node_type = node_type or dataset.labeled_type
    graphs = dataset.graphs if model.task.is_graph_level else None
    entities = dataset.nodes[node_type] if graphs is None else graphs
    rows = subsample_indices(len(entities), max_points)
    query = pd.DataFrame({"id": entities.ids.take(rows).to_list()})
    if dataset.is_typed and graphs is None:
        query["type"] = node_type
    if color is None and model.task.predicts_entity_labels:
        color = entities.table.find_column(model.state.roles.label)
    colors = pd.Series("", rows) if color is None else _read_colors(_get_color_column(entities, color).take(rows))

    with model.start_cached_query(source, as_of) as session:
        embeddings = np.stack(model.embed(session, only=query).to_pandas()["embedding"])
    projection = project_embeddings(torch.from_numpy(embeddings), [])
    with use_chart_style():
        figure = NotebookFigure(_FIGURE_SIZE, layout="tight")
        axes = figure.subplots()
        _draw_points(axes, np.array([projection["x"], projection["y"]]).T, colors, marker_size=_POINT_MARKER_SIZE)
        axes.set(xlabel="first principal component", ylabel="second principal component", xticks=[], yticks=[])
        axes.set_title(f"{len(rows):,} of {len(entities):,} embeddings")
    return figure


def _validate_node_type(dataset: Dataset, node_type: str | None) -> None:
    if node_type is not None and node_type not in dataset.nodes:
        choices = f"one of {format_examples(dataset.nodes, max_count=20)}" if dataset.is_typed else "left out"
        raise InputError(f"`node_type` must be {choices} for this graph, not {quote_value(node_type)}.")


def _find_node(dataset: Dataset, node_id: object, node_type: str | None) -> int:
    _validate_node_type(dataset, node_type)
    column = read_table({"id": [node_id]}, "`node`", allow_single_column=True).get_column("id")
    matches = {
        name: dataset.node_ranges[name].start + int(row)
        for name, entities in dataset.nodes.items()
        if node_type in (None, name)
        for row in entities.ids.find_indices(column)
        if row >= 0
    }
    if not matches:
        raise InputError(f"The graph has no node {quote_value(node_id)}.")
    if len(matches) > 1:
        raise InputError(f"{format_examples(matches)} all have the id {quote_value(node_id)}. Choose `node_type`.")
    return next(iter(matches.values()))


def _list_edges(dataset: Dataset) -> list[_Edges]:
    if dataset.tensor_graph is not None:
        sources, targets = dataset.tensor_graph.edge_index.numpy()
        return [_Edges(sources, targets, is_directed=True)]
    return [
        _Edges(edges.sources, edges.targets, is_directed(relation, directed=dataset.roles.directed))
        for relation, edges in dataset.edges.items()
    ]


def _find_nearest_nodes(
    dataset: Dataset, relations: Sequence[_Edges], center: int, hops: int, max_nodes: int
) -> tuple[np.ndarray, bool]:
    """Return `center` and then the nodes of each hop in either direction, and whether `max_nodes` left any out."""
    nodes = np.array([center])
    for _ in range(hops):
        is_selected = make_index_mask(dataset.num_nodes, nodes)
        is_reached = np.zeros_like(is_selected)
        for sources, targets, _ in relations:
            for chunk in split_into_chunks(len(sources), _WORKING_BYTES_PER_EDGE):
                is_reached[targets[chunk][is_selected[sources[chunk]]]] = True
                is_reached[sources[chunk][is_selected[targets[chunk]]]] = True
        frontier = np.flatnonzero(is_reached & ~is_selected)
        free_count = max_nodes - len(nodes)
        nodes = np.concatenate([nodes, frontier[subsample_indices(len(frontier), free_count)]])
        if len(frontier) > free_count:
            return nodes, True
    return nodes, False


def _select_pairs(edges: _Edges, nodes: np.ndarray, node_count: int) -> np.ndarray:
    """Return the distinct edges among `nodes` as `[edges, 2]` indices into `nodes`, without self-loops."""
    local_indices = np.full(node_count, -1, np.int32)
    local_indices[nodes] = np.arange(len(nodes))
    selected_pairs = []
    for chunk in split_into_chunks(len(edges.sources), _WORKING_BYTES_PER_EDGE):
        pairs = np.stack([local_indices[edges.sources[chunk]], local_indices[edges.targets[chunk]]], axis=1)
        selected_pairs.append(pairs[(pairs >= 0).all(axis=1) & (pairs[:, 0] != pairs[:, 1])])
    return np.unique(np.concatenate(selected_pairs), axis=0)


def _compute_layout(node_count: int, pairs_by_relation: Sequence[np.ndarray]) -> np.ndarray:
    graph = networkx.empty_graph(node_count)
    for pairs in pairs_by_relation:
        graph.add_edges_from(pairs.tolist())
    return np.array(list(networkx.spring_layout(graph, seed=0).values()))


def _read_node_colors(dataset: Dataset, nodes: np.ndarray, color: object) -> pd.Series:
    """Return the value of `color` for each of `nodes`: by default its type, and null where its type lacks it."""
    type_names = np.array(list(dataset.nodes))[dataset.get_type_indices(nodes)]
    if color is None:
        return pd.Series(type_names)
    if dataset.is_typed and not isinstance(color, str):
        raise InputError("In a typed graph, `color` must be the name of a column.")
    colored_types = [name for name, entities in dataset.nodes.items() if _has_column(entities, color)]
    parts = []
    for node_type in colored_types or [dataset.labeled_type]:
        indices = np.flatnonzero(type_names == node_type)
        column = _get_color_column(dataset.nodes[node_type], color)
        parts.append(_read_colors(column.take(nodes[indices] - dataset.node_ranges[node_type].start)).set_axis(indices))
    return pd.concat([part for part in parts if len(part)] or parts).reindex(range(len(nodes)))


def _has_column(entities: EntityTable, color: object) -> bool:
    return not isinstance(color, str) or entities.table.find_column(color) is not None


def _get_color_column(entities: EntityTable, color: object) -> Column:
    if isinstance(color, str):
        return entities.table.get_column(color, " for `color`")
    return add_column(entities, "color", color).table.get_column("color")


def _read_colors(column: Column) -> pd.Series:
    """Return quantities as floats, dates as timestamps, and anything else as text."""
    text = column.text.to_pandas().rename(column.name)
    if column.is_list or text.isna().all():
        return text
    if infer_label_type(column, None) == "number":
        return parse_label_numbers(column).to_pandas().astype(float).rename(column.name)
    if pa.types.is_integer(column.values.type):
        return text
    times = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    return times if times.count() == text.count() else text


def _draw_edges(axes: Axes, segments: np.ndarray, *, is_directed: bool) -> None:
    """Draw `[edges, 2, 2]` segments from their first point to their second."""
    axes.add_collection(LineCollection(list(segments), colors=_EDGE_COLOR, linewidths=0.7, zorder=0))
    if is_directed and len(segments):
        starts = segments[:, 0]
        vectors = _ARROW_POSITION * (segments[:, 1] - starts)
        style = {"color": _EDGE_COLOR, "width": 0.001, "headwidth": 10, "headlength": 12, "headaxislength": 11}
        axes.quiver(*starts.T, *vectors.T, angles="xy", scale_units="xy", scale=1, zorder=0, **style)


def _draw_points(axes: Axes, positions: np.ndarray, colors: pd.Series, *, marker_size: float) -> None:
    """Draw `[points, 2]` positions, with a color bar for quantities and dates, and otherwise with a legend."""
    x, y = positions.T
    is_date = pd.api.types.is_datetime64_any_dtype(colors)
    if not is_date and not pd.api.types.is_float_dtype(colors):
        groups = colors.astype(object).fillna(_MISSING_GROUP).astype(str).tolist()
        draw_embedding_map(axes, x=x, y=y, groups=groups, marker_size=marker_size)
        return
    is_present = colors.notna().to_numpy()
    values = dates.date2num(colors[is_present].dt.tz_localize(None).to_numpy()) if is_date else colors[is_present]
    axes.plot(x[~is_present], y[~is_present], ".", color=_MISSING_COLOR, markersize=marker_size)
    points = axes.scatter(x[is_present], y[is_present], c=values, s=marker_size**2, marker=".")
    tick_format = dates.DateFormatter("%Y-%m-%d") if is_date else None
    axes.figure.colorbar(points, ax=axes, format=tick_format, label=truncate_label(colors.name or ""))
