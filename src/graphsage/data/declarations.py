"""What a file states about its own columns, in a typed header, a comment line or its schema."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Declarations:
    """Roles and types that a table declares. They take precedence over inference, but not over the user's options.

    Attributes:
        id: The header of the node id column.
        source: The header of the edge source column.
        target: The header of the edge target column.
        id_space: The name of the set of ids that `id` belongs to, as in Neo4j's `:ID(Person)`.
        source_space: Likewise for `source`.
        target_space: Likewise for `target`.
        is_bipartite: Whether `source` and `target` have separate id spaces. None if the file does not say.
        has_header: The user stated that the first row is a header, so it is never taken as data.
        row_names: The header of a first column that had no name, as R and pandas write their row names.
        categorical: The headers of the text columns whose values are categories even if they consist of digits.
        label: The header of the node column to predict if the user names no label.
        aliases: Maps a header as the file spells it, such as "age:int", to the column's name.
    """

    id: str | None = None
    source: str | None = None
    target: str | None = None
    id_space: str | None = None
    source_space: str | None = None
    target_space: str | None = None
    is_bipartite: bool | None = None
    has_header: bool = False
    row_names: str | None = None
    categorical: frozenset[str] = frozenset()
    label: str | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_endpoints(cls, *, is_bipartite: bool) -> "Declarations":
        """Declare the endpoints of a table whose reader names them "source" and "target"."""
        source_space, target_space = ("source", "target") if is_bipartite else (None, None)
        return cls(
            source="source",
            target="target",
            source_space=source_space,
            target_space=target_space,
            is_bipartite=is_bipartite,
        )
