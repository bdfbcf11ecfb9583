"""Deciding whether the two endpoint columns of an untyped edge table share one id space."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphsage.data.column_names import is_different_kind, is_id_name, is_positional_name, is_same_kind, to_type_name
from graphsage.data.dataset import Relation
from graphsage.data.id_evidence import IdSample
from graphsage.data.table import Column, Table, normalize_name
from graphsage.errors import InputError, quote_value

_RELATION_NAME = "has"
_MIN_RANGE_RATIO = 0.75  # Columns of one id space cover about the same range of integers.
_MIN_COMPARED_ROWS = 20  # The ranges of fewer rows differ by chance.
_MIN_EXCESS_OVERLAP = 5  # An overlap of this many times the expected one is not due to chance.
_MIN_LISTED_FRACTION = 0.9


class IdSpaces(NamedTuple):
    relation: Relation
    listed_type: str  # The type that the node table describes, or "" if there is no such table.


def infer_id_spaces(
    table: Table, headers: tuple[str, str], node_ids: Column | None, *, saved_relation: str | None
) -> IdSpaces | None:
    """Return the two node types that the edges connect, or None if there is one id space.

    Args:
        table: The edge table.
        headers: Its source and target columns.
        node_ids: The id column of the node table, if there is one.
        saved_relation: The relation that a model was trained on.

    Raises:
        InputError: If the evidence is unclear, and one id space would merge ids that two would keep apart.
    """
    declared = table.declared
    source, target = (IdSample(table.get_column(header)) for header in headers)
    if declared.is_bipartite:
        relation = Relation(declared.source_space or "source", _RELATION_NAME, declared.target_space or "target")
    elif declared.is_bipartite is not None or is_same_kind(*headers):
        return None
    else:
        relation = Relation(to_type_name(source.name), _RELATION_NAME, to_type_name(target.name))

    if not (declared.is_bipartite or is_different_kind(*headers) or str(relation) == saved_relation):
        if _has_possible_collision(source, target, node_ids):
            raise _make_ambiguity_error(table, headers, relation, node_ids)
        return None
    if node_ids is None:
        return IdSpaces(relation, "")

    listed_type = _find_named_type(relation, headers, node_ids)
    if listed_type is None:
        if not source.count_shared(target):
            return None  # One table of all nodes gives them one id space.
        listed_type = _find_covered_type(relation, (source, target), node_ids)
    if listed_type is None:
        raise _make_ambiguity_error(table, headers, relation, node_ids)
    return IdSpaces(relation, listed_type)


def _has_possible_collision(source: IdSample, target: IdSample, node_ids: Column | None) -> bool:
    """Return whether columns with unfamiliar names share integers in the way that two separate numberings would."""
    shared_count = source.count_shared(target) if source.is_integer and target.is_integer else 0
    if not shared_count:
        return False
    source_keys = np.asarray(source.distinct_keys, np.float64)
    target_keys = np.asarray(target.distinct_keys, np.float64)
    shorter_range, longer_range = sorted([np.ptp(source_keys) + 1, np.ptp(target_keys) + 1])
    expected_count = len(source_keys) * len(target_keys) / longer_range
    if shared_count > _MIN_EXCESS_OVERLAP * expected_count:
        return False
    has_table_of_both = node_ids is not None and normalize_name(node_ids.name) not in (
        normalize_name(source.name),
        normalize_name(target.name),
    )
    if is_id_name(source.name) and is_id_name(target.name) and not has_table_of_both:
        return True
    return len(source.keys) >= _MIN_COMPARED_ROWS and bool(shorter_range < _MIN_RANGE_RATIO * longer_range)


def _find_named_type(relation: Relation, headers: tuple[str, str], node_ids: Column) -> str | None:
    """Return the one endpoint type that the node table declares, or whose endpoint column it has too."""
    assert node_ids.table is not None
    if node_ids.table.declared.id_space in relation.endpoint_types:
        return node_ids.table.declared.id_space
    node_types = [
        node_type
        for node_type, header in zip(relation.endpoint_types, headers, strict=True)
        if not is_positional_name(header) and node_ids.table.find_column(header)
    ]
    return node_types[0] if len(node_types) == 1 else None


def _find_covered_type(relation: Relation, samples: tuple[IdSample, IdSample], node_ids: Column) -> str | None:
    """Return the one endpoint type whose ids the node table lists."""
    node_types = [
        node_type
        for node_type, sample in zip(relation.endpoint_types, samples, strict=True)
        if sample.compute_overlap([node_ids]).distinct_count >= _MIN_LISTED_FRACTION * len(sample.distinct_keys)
    ]
    return node_types[0] if len(node_types) == 1 else None


def _format_option(option: str, key: str, origin: str) -> str:
    """Return the option that gives the table from `origin` the type or relation `key`."""
    table = repr(origin) if Path(origin).exists() else "table"
    return f"`{option}={{{key!r}: {table}}}`"


def _make_ambiguity_error(
    table: Table, headers: tuple[str, str], relation: Relation, node_ids: Column | None
) -> InputError:
    def format_options(relation: Relation) -> str:
        edge_option = _format_option("edges", str(relation), table.origin)
        if node_ids is None:
            return edge_option
        node_types = dict.fromkeys(relation.endpoint_types)
        node_options = " or ".join(_format_option("nodes", node_type, node_ids.origin) for node_type in node_types)
        return f"{edge_option} with {node_options}"

    source, target = map(quote_value, headers)
    return InputError(
        f"{table.origin}: the columns {source} and {target} have ids in common, and it is ambiguous whether an id "
        f"means the same node in both. For two types of node, give {format_options(relation)}. "
        f"For one type, give {format_options(Relation('node', _RELATION_NAME, 'node'))}."
    )
