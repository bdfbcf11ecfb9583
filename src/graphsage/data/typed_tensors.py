"""The tables through which a model reads a typed graph of tensors. A node's id is its index within its type."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
from torch import Tensor

from graphsage.config import ColumnRoles
from graphsage.data.convert import build_entities, collect_node_columns, to_vector_array
from graphsage.data.dataset import TENSOR_WEIGHT_COLUMN, Dataset, Relation
from graphsage.data.declarations import Declarations
from graphsage.data.schema_inference import GraphTables
from graphsage.data.table import RowNumbers, Table
from graphsage.data.table_source import TableSource
from graphsage.errors import quote_value
from graphsage.graph.edge_set import encode_edge_keys, reverse_keys
from graphsage.graph.typed import EdgeTensors, NodeTensors, RelationKey, TypedTensors, format_relation

_ID_COLUMN = "id"
_FEATURE_COLUMN = "x"
_LABEL_COLUMN = "y"
_SPLIT_COLUMN = "split"
_EDGE_FEATURE_COLUMN = "edge_attr"
_TIME_COLUMN = "edge_time"
_REVERSE_PREFIX = "rev_"  # PyG's `ToUndirected` names the reverse of an edge type so.


class TypedTensorSource(TableSource):
    """Tables in which only the features are inputs. `node_data` can be a label or a split, as in any tensor graph."""

    is_immutable = False  # The columns are views of the user's tensors.

    def __init__(self, tensors: TypedTensors) -> None:
        node_tables = {name: _build_node_table(name, nodes) for name, nodes in tensors.nodes.items()}
        edges = _drop_reverse_relations(tensors.edges)
        edge_tables = {Relation(*relation): _build_edge_table(relation, values) for relation, values in edges.items()}
        node_columns = {name for table in node_tables.values() for name in table.columns}
        self._auxiliary_columns = sorted(node_columns - {_ID_COLUMN, _FEATURE_COLUMN, _SPLIT_COLUMN})
        edge_columns = {name for table in edge_tables.values() for name in table.columns}
        roles = ColumnRoles(
            directed=any(key[0] == key[-1] and not _is_reverse(values, values) for key, values in edges.items()),
            weight=TENSOR_WEIGHT_COLUMN if TENSOR_WEIGHT_COLUMN in edge_columns else None,
            edge_feature=(_EDGE_FEATURE_COLUMN,) if _EDGE_FEATURE_COLUMN in edge_columns else (),
            time=_TIME_COLUMN if _TIME_COLUMN in edge_columns else None,
        )
        super().__init__(GraphTables(node_tables, edge_tables, has_ids_first=True), roles)

    def resolve_dataset(self, given: ColumnRoles, saved_roles: ColumnRoles) -> Dataset:
        dataset = super().resolve_dataset(given, saved_roles)
        ignored = (*dataset.roles.ignore, *self._auxiliary_columns)
        return replace(dataset, roles=replace(dataset.roles, ignore=tuple(dict.fromkeys(ignored))))


def _build_node_table(node_type: str, nodes: NodeTensors) -> Table:
    node_data = {name: values.cpu() for name, values in nodes.node_data.items() if name != _ID_COLUMN}
    columns: dict[str, object] = {_ID_COLUMN: np.arange(nodes.num_nodes)}
    columns |= collect_node_columns(node_data, nodes.num_nodes)
    if nodes.features is not None and nodes.features.shape[1]:
        columns[_FEATURE_COLUMN] = to_vector_array(nodes.features.cpu())
    table = build_entities(f"The node type {quote_value(node_type)}", nodes.num_nodes, columns).table
    label = _LABEL_COLUMN if _LABEL_COLUMN in columns else None
    return replace(table, declared=Declarations(id=_ID_COLUMN, label=label))


def _build_edge_table(relation: RelationKey, edges: EdgeTensors) -> Table:
    sources, targets = _get_endpoints(edges)
    columns = {"source": pa.array(sources), "target": pa.array(targets)}
    for name, values in edges.values_by_name.items():
        columns[name] = _to_edge_column(values.detach().cpu(), is_vector=name == _EDGE_FEATURE_COLUMN)
    return Table(f"The relation {quote_value(format_relation(relation))}", columns, RowNumbers(len(sources)))


def _to_edge_column(values: Tensor, *, is_vector: bool) -> pa.Array:
    return to_vector_array(values) if is_vector else pa.array(values.double().numpy())


def _get_endpoints(edges: EdgeTensors) -> np.ndarray:
    return edges.edge_index.cpu().long().numpy()


def _drop_reverse_relations(edges: Mapping[RelationKey, EdgeTensors]) -> dict[RelationKey, EdgeTensors]:
    """Leave out each relation that only repeats another in reverse. A model reads every relation in both directions."""
    kept: dict[RelationKey, EdgeTensors] = {}
    for relation in sorted(edges, key=lambda key: key[1].startswith(_REVERSE_PREFIX)):
        source_type, name, target_type = relation
        candidates = [
            values
            for (other_source, other_name, other_target), values in kept.items()
            if (other_source, other_target) == (target_type, source_type)
            and (name == _REVERSE_PREFIX + other_name or not edges[relation].values_by_name)
        ]
        if not any(_is_reverse(edges[relation], values) for values in candidates):
            kept[relation] = edges[relation]
    return kept


def _is_reverse(edges: EdgeTensors, others: EdgeTensors) -> bool:
    """Return whether `edges` connects the same pairs as `others`, in the opposite direction."""
    if edges.edge_index.shape != others.edge_index.shape:
        return False
    keys = encode_edge_keys(*_get_endpoints(edges))
    other_keys = reverse_keys(encode_edge_keys(*_get_endpoints(others)))
    return np.array_equal(np.sort(keys), np.sort(other_keys))
