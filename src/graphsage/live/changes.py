"""The canonical form of an update, and its JSON serialization in the update log."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

Row = dict[str, object]  # Column names to values, for a node, an edge or a result.
UpdateCounts = dict[str, int]

_INTEGER_KEY_PATTERN = re.compile("0|-?[1-9][0-9]{0,18}")


class Node(NamedTuple):
    """A node's identity. `node_type` is "" in a homogeneous graph, and `key` is the normalized id as text."""

    node_type: str
    key: str


class NodeRow(NamedTuple):
    """Values for some columns of a new or stored node."""

    node: Node
    values: Row


class EdgeKey(NamedTuple):
    """An ordered pair of node keys in one relation, which is given by its full name."""

    relation: str
    source: str
    target: str


class EdgeRow(NamedTuple):
    """One row of an edge table: the fields of an `EdgeKey`, and the values of the other columns."""

    relation: str
    source: str
    target: str
    values: Row


class EdgeOccurrence(NamedTuple):
    """One row of an edge table: the fields of an `EdgeKey`, and its index among that pair's rows before the update.

    Unlike a row number, it stays valid when the tables are rebuilt.
    """

    relation: str
    source: str
    target: str
    ordinal: int


@dataclass(frozen=True)
class Change:
    """One atomic update. `remove_occurrences` is applied first, and the other lists in the order of these fields."""

    remove_edges: list[EdgeKey]
    remove_nodes: list[Node]
    nodes: list[NodeRow]
    edges: list[EdgeRow]
    remove_occurrences: list[EdgeOccurrence] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not (self.remove_edges or self.remove_nodes or self.nodes or self.edges or self.remove_occurrences)


Edge = TypeVar("Edge", EdgeKey, EdgeRow, EdgeOccurrence)


def group_by_relation(edges: Iterable[Edge]) -> dict[str, list[Edge]]:
    """Return the edges of each relation name, in their given order."""
    groups: dict[str, list[Edge]] = defaultdict(list)
    for edge in edges:
        groups[edge.relation].append(edge)
    return groups


def is_integer_key(key: str) -> bool:
    """Return whether `key` is the canonical decimal form of an integer of at most 19 digits."""
    return _INTEGER_KEY_PATTERN.fullmatch(key) is not None


def serialize_change(change: Change) -> str:
    """Return `change` as the update log stores it: a JSON array of four arrays of records, and the occurrences."""
    records = [
        [[edge.relation, edge.source, edge.target] for edge in change.remove_edges],
        [[node.node_type, node.key] for node in change.remove_nodes],
        [[node.node_type, node.key, values] for node, values in change.nodes],
        [[edge.relation, edge.source, edge.target, edge.values] for edge in change.edges],
        *change.remove_occurrences,
    ]
    return json.dumps(records, separators=(",", ":"), allow_nan=False)


def deserialize_change(text: str) -> Change:
    """Invert `serialize_change`."""
    remove_edges, remove_nodes, nodes, edges, *occurrences = json.loads(text)
    return Change(
        remove_edges=[EdgeKey(relation, source, target) for relation, source, target in remove_edges],
        remove_nodes=[Node(node_type, key) for node_type, key in remove_nodes],
        nodes=[NodeRow(Node(node_type, key), values) for node_type, key, values in nodes],
        edges=[EdgeRow(relation, source, target, values) for relation, source, target, values in edges],
        remove_occurrences=[EdgeOccurrence(*record) for record in occurrences],
    )
