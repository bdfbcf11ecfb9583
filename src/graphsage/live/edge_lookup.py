"""Finding the one stored edge that an update addresses by its endpoints and values."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from graphsage.data.dataset import Relation
from graphsage.errors import InputError, format_examples
from graphsage.live.change_log import ChangeLog
from graphsage.live.changes import EdgeOccurrence, Row
from graphsage.live.normalization import ValueNormalizer
from graphsage.live.schema import EdgeAddress, to_json_value


class StoredEdge(NamedTuple):
    """An edge of the current graph, with its normalized values."""

    occurrence: EdgeOccurrence
    values: Row


class EdgeLookup:
    """Resolves the addresses of one update. Each edge is returned at most once."""

    def __init__(self, change_log: ChangeLog, normalizers: Mapping[Relation, ValueNormalizer]) -> None:
        self._change_log = change_log
        self._normalizers = normalizers
        self._addressed: set[EdgeOccurrence] = set()

    def find_edge(self, address: EdgeAddress) -> StoredEdge:
        """Return the edge that matches `address`, or the last of several that are equal in every column.

        Raises:
            InputError: If no edge matches, or edges with different values do.
        """
        relation = self._change_log.base.relations_by_name[address.pairs[0].relation]
        candidates = self._list_candidates(relation, address)
        rows = [dict(address.values), *(edge.values for edge in candidates)]
        self._normalizers[relation].normalize_rows(rows, address.location)
        expected, *actual = self._format_cells(relation, rows, address.values)
        matches = [edge for edge, cells in zip(candidates, actual, strict=True) if cells == expected]
        if not matches:
            raise InputError(f"{address.location} matches no stored edge, or only one that another row addresses.")

        matched_rows = [edge.values for edge in matches]
        names = dict.fromkeys(name for row in matched_rows for name in row) if len(matches) > 1 else {}
        differing = [name for name in names if len(set(self._format_cells(relation, matched_rows, [name]))) > 1]
        if differing:
            raise InputError(
                f"{address.location} matches {len(matches):,} edges, which differ in {format_examples(differing)}. "
                "Add a value that identifies one."
            )
        self._addressed.add(matches[-1].occurrence)
        return matches[-1]

    def _list_candidates(self, relation: Relation, address: EdgeAddress) -> list[StoredEdge]:
        candidates = []
        for pair in address.pairs:
            for ordinal, number in enumerate(self._change_log.find_pair_numbers(pair)):
                occurrence = EdgeOccurrence(*pair, ordinal)
                if occurrence not in self._addressed:
                    stored_values = self._change_log.get_edge_values(relation, number)
                    values = {name: to_json_value(value, address.location) for name, value in stored_values.items()}
                    candidates.append(StoredEdge(occurrence, values))
        return candidates

    def _format_cells(self, relation: Relation, rows: Sequence[Row], names: Iterable[str]) -> list[tuple[object, ...]]:
        """Return each row's cells in the columns `names` as text, in which 7, 7.0 and "7" are equal."""
        table = self._change_log.edge_casters[relation].build_table(rows, names, "edges")
        columns = [column.text.to_pylist() for column in table]
        return [tuple(cells[index] for cells in columns) for index in range(len(rows))]
