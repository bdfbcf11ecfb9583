"""Converting a graph of tables or of tensors to a `Dataset`."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from graphsage.config import ColumnRoles
from graphsage.data.dataset import Dataset, EntityTable, Relation, TensorEdgeTables
from graphsage.data.ids import Ids
from graphsage.data.parsing.timestamps import TimeFormat
from graphsage.data.schema_inference import GraphTables
from graphsage.data.split import SPLIT_NAMES
from graphsage.data.table import Column, RowNumbers, Table
from graphsage.data.table_source import TableSource
from graphsage.data.temporal import apply_cutoff
from graphsage.errors import InputError, format_examples
from graphsage.graph import SparseRows, TensorGraph
from graphsage.graph.features import to_dense
from graphsage.graph.transfer import get_device
from graphsage.graph.validation import MAX_NODES, validate_indices, validate_nodes
from graphsage.runtime.memory import should_spill

GraphSource = TableSource | TensorGraph


def to_dataset(source: GraphSource, given: ColumnRoles, saved_roles: ColumnRoles) -> Dataset:
    """Return the dataset of `source`.

    Args:
        source: Tables or tensors.
        given: The user's roles.
        saved_roles: A model's roles, which apply where tables have such columns.
    """
    if isinstance(source, TableSource):
        return source.resolve_dataset(given, saved_roles)
    if not source.num_nodes:
        raise InputError("The graph has no nodes.")
    graph = source if get_device(source.node_features).type == "cpu" else source.to("cpu")
    columns = collect_node_columns(graph.node_data, graph.num_nodes)
    if graph.batch is not None:
        columns.setdefault("batch", graph.batch)
    nodes = build_entities("The graph's node_data", graph.num_nodes, columns)

    batch = torch.zeros(graph.num_nodes, dtype=torch.int64) if graph.batch is None else graph.batch
    graph_indices = validate_indices("batch", batch, MAX_NODES).numpy()
    graph_count = int(graph_indices.max()) + 1
    graph_columns = {}
    if graph.graph_label is not None:
        labels = _to_arrow(
            [np.asarray(graph.graph_label).squeeze().tolist()] if graph.batch is None else graph.graph_label
        )
        graph_columns["y"] = labels
        graph_count = max(graph_count, len(labels))
    graphs = build_entities("The graphs", graph_count, graph_columns)
    return Dataset({"": nodes}, TensorEdgeTables(graph), given, graphs, graph_indices, tensor_graph=graph)


def collect_node_columns(node_data: Mapping[str, Tensor], num_nodes: int) -> dict[str, object]:
    """Return the vectors and matrices in `node_data`, and a "split" from masks such as `train_mask`."""
    columns: dict[str, object] = {name: values for name, values in node_data.items() if values.ndim <= 2}
    masks = {}
    for split_name in SPLIT_NAMES:
        mask = node_data.get(f"{split_name}_mask")
        if mask is not None and mask.numel() == num_nodes:
            masks[split_name] = mask.flatten().bool()
    if masks:
        columns["split"] = masks
    return columns


def build_entities(origin: str, row_count: int, columns: Mapping[str, object]) -> EntityTable:
    """Return a table of `columns`, each as `add_column` takes it, whose ids are the row indices."""
    entities = EntityTable(Table(origin, {}, RowNumbers(row_count)), Ids.from_range(row_count))
    for name, values in columns.items():
        entities = add_column(entities, name, values)
    return entities


def add_column(entities: EntityTable, name: str, values: object) -> EntityTable:
    """Return `entities` with the column `name` added or replaced.

    Args:
        entities: The nodes or graphs.
        name: The header.
        values: An array with one row for each entity, or a mapping from split names to row indices or masks.
            The rows of a pandas object that is indexed by id are matched by that index.
    """
    if isinstance(values, Mapping):
        split_names = np.full(len(entities), None)
        for split_name, rows in values.items():
            split_names[validate_nodes(f"The split's {split_name!r}", rows, len(entities)).numpy()] = split_name
        values = split_names
    array = _to_arrow(values.to_numpy() if isinstance(values, pd.DataFrame) else values)
    if isinstance(values, pd.Series | pd.DataFrame):
        array = _align_by_index(array, values.index, entities.ids, name)
    if len(array) != len(entities):
        raise InputError(f"{name} has {len(array):,} rows, but {len(entities):,} were expected.")
    return replace(entities, table=replace(entities.table, columns={**entities.table.columns, name: array}))


def _align_by_index(array: pa.Array, index: pd.Index, ids: Ids, name: str) -> pa.Array:
    """Return `array` with a row for each of `ids`, or unchanged if `index` holds row numbers instead of ids."""
    has_row_per_id = len(index) == len(ids)
    if index.nlevels > 1 or (index.name is None and index.equals(pd.RangeIndex(len(index)))):
        return array
    indices = ids.find_indices(Column("index", _to_arrow(index.to_series()), f"`{name}`", RowNumbers(len(index))))
    is_unknown = indices < 0
    is_repeated = index.duplicated()
    if is_unknown.any() or is_repeated.any():
        may_be_row_numbers = index.name is None and pd.api.types.is_integer_dtype(index)
        if has_row_per_id and (may_be_row_numbers or is_unknown.all()):
            return array
        raise InputError(
            f"The index of `{name}` has unknown or repeated ids: {format_examples(index[is_unknown | is_repeated])}. "
            "Remove those rows, or to match rows by position, pass an array."
        )
    rows = np.full(len(ids), -1)
    rows[indices] = np.arange(len(indices))
    return array.take(pa.array(rows, mask=rows < 0))


def _to_arrow(values: object) -> pa.Array:
    """Convert an array to Arrow. The rows of a matrix with several columns become lists."""
    if isinstance(values, Tensor):
        tensor = values.detach().cpu()
        values = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if isinstance(values, pa.Array):
        array = values
    elif not isinstance(values, np.ndarray) or values.ndim != 2:
        array = pa.array(values, from_pandas=True)
    elif values.shape[1] == 1:
        array = pa.array(values[:, 0])
    else:
        array = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    return array.cast(pa.large_string()) if pa.types.is_string(array.type) else array


def apply_saved_roles(
    dataset: Dataset,
    saved_roles: ColumnRoles,
    *,
    is_temporal: bool,
    as_of: object,
    time_formats: Mapping[str, TimeFormat],
) -> Dataset:
    """Return the dataset as a fitted model reads it.

    Args:
        dataset: The dataset under the user's roles, of which `graph_id` and `time` are kept.
        saved_roles: The model's roles.
        is_temporal: Whether the model reads edge times. Any other model can still be given a time column in order to
            cut the graph at `as_of`, after which the times are dropped.
        as_of: The cutoff, or None.
        time_formats: The formats of the model's time columns.
    """
    roles = replace(saved_roles, graph_id=dataset.roles.graph_id, time=dataset.roles.time or saved_roles.time)
    roles = replace(roles, table_time=dataset.roles.table_time or saved_roles.table_time)
    if not is_temporal and as_of is None:
        return replace(dataset, roles=replace(roles, time=None, table_time=()))
    if not any(entities.table.find_column(roles.node_time) for entities in dataset.nodes.values()):
        roles = replace(roles, node_time=None)
    dataset = apply_cutoff(replace(dataset, roles=roles), as_of, time_formats)
    if is_temporal or dataset.is_from_tensors:
        return dataset
    edges = {
        relation: replace(edge_table, times=None, is_static=False) for relation, edge_table in dataset.edges.items()
    }
    return replace(dataset, edges=edges, reference_time=None, time_formats={})


def to_vector_array(values: Tensor) -> pa.Array:
    """Return a column with each flattened row of `values` as a float32 vector."""
    return pa.FixedSizeListArray.from_arrays(values.detach().float().flatten().numpy(), math.prod(values.shape[1:]))


def convert_tensors_to_tables(graph: TensorGraph) -> TableSource:
    """Copy the features and the edges of `graph` into tables, to which a live graph can append rows.

    The node table has the columns "id" and "x". The edge table has "source", "target", and if the graph has such
    values, "weight" and "features". Feature grids are flattened.
    """
    dense_bytes = torch.float32.itemsize * math.prod(graph.node_features.shape)
    if isinstance(graph.node_features, SparseRows) and should_spill(dense_bytes):
        raise InputError(
            f"A live graph of tensors holds its features dense, which would take {dense_bytes / 1e9:.1f} GB. "
            "Train on tables, whose text and tags stay sparse."
        )
    if len(graph.relations) > 1:
        raise InputError("A live graph of tensors has one relation. For several, train on typed tables.")
    node_columns = {"id": pa.array(np.arange(graph.num_nodes)), "x": to_vector_array(to_dense(graph.node_features))}
    sources, targets = graph.edge_index.int().numpy()
    edge_columns = {"source": pa.array(sources), "target": pa.array(targets)}
    if graph.edge_weight is not None:
        weights = graph.edge_weight.detach()
        is_half_precision = weights.dtype in (torch.float16, torch.bfloat16)
        edge_columns["weight"] = pa.array((weights.float() if is_half_precision else weights).numpy())
    if graph.edge_features is not None:
        edge_columns["features"] = to_vector_array(graph.edge_features)
    nodes = Table("The node table", node_columns, RowNumbers(graph.num_nodes))
    edges = Table("The edge table", edge_columns, RowNumbers(len(sources)))
    return TableSource(GraphTables({"": nodes}, {Relation(): edges}), ColumnRoles())
