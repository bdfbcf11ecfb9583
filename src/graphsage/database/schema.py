"""The schema of a database: the keys, the time and the unused columns of each table.

The field names are the keys of the TOML format, which models store, and must not change.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from msgspec import Struct

from graphsage.data.dataset import Relation


class ForeignKey(Struct, frozen=True, forbid_unknown_fields=True):
    """Columns that refer to a row of another table, or of the same one.

    Attributes:
        columns: The referring columns.
        table: The referenced table.
        references: The referenced columns. Empty means the key of `table`.
    """

    columns: tuple[str, ...]
    table: str
    references: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return join_column_names(self.columns)


class TableSchema(Struct, frozen=True, forbid_unknown_fields=True):
    """How one table becomes a node type, or a relation.

    Attributes:
        key: The primary key. Without one, a row's id is its row number.
        foreign_keys: Each one becomes a relation, and its columns are not features.
        time: The column with the time from which a row exists.
        time_from: In place of `time`, names of foreign keys. A row has the latest time of the rows that they refer to.
        link: The rows are not nodes, but edges between the rows that the two foreign keys refer to.
        implicit: The database has no such table. Its rows are the distinct values of the keys that refer to it.
        categories: Columns of codes, which are categories even if they are numbers.
        ignore: Columns that are not features.
    """

    key: tuple[str, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    time: str | None = None
    time_from: tuple[str, ...] = ()
    link: bool = False
    implicit: bool = False
    categories: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()

    @property
    def is_timed(self) -> bool:
        return self.time is not None or bool(self.time_from)

    @property
    def foreign_key_columns(self) -> set[str]:
        return {column for foreign_key in self.foreign_keys for column in foreign_key.columns}

    @property
    def time_foreign_keys(self) -> list[ForeignKey]:
        """The foreign keys that `time_from` names."""
        return [foreign_key for foreign_key in self.foreign_keys if foreign_key.name in self.time_from]


@dataclass(frozen=True)
class DatabaseSchema:
    """The tables that make up the graph, by name. Any other table of the database is left out."""

    tables: dict[str, TableSchema]

    def iter_references(self, table_name: str) -> Iterator[tuple[str, ForeignKey]]:
        """Yield each foreign key that refers to `table_name`, after the name of the table that has it."""
        for name, table in self.tables.items():
            for foreign_key in table.foreign_keys:
                if foreign_key.table == table_name:
                    yield name, foreign_key

    def is_referenced(self, table_name: str) -> bool:
        return any(self.iter_references(table_name))

    def list_history_tables(self, table_name: str) -> list[str]:
        """Return the other tables that refer to `table_name` and have a time column of their own."""
        names = {name for name, _ in self.iter_references(table_name) if name != table_name}
        return sorted(name for name in names if self.tables[name].time is not None)

    def has_long_history(self, table_name: str, row_counts: Mapping[str, int]) -> bool:
        """Return whether the table holds entities, such as customers: more timed rows refer to it than it has rows."""
        return sum(row_counts[name] for name in self.list_history_tables(table_name)) > row_counts[table_name]

    def can_be_link(self, table_name: str) -> bool:
        return len(self.tables[table_name].foreign_keys) == 2 and not self.is_referenced(table_name)

    def get_referenced_columns(self, foreign_key: ForeignKey) -> tuple[str, ...]:
        return foreign_key.references or self.tables[foreign_key.table].key

    def get_link_relation(self, table_name: str) -> Relation:
        source_key, target_key = self.tables[table_name].foreign_keys
        return Relation(source_key.table, table_name, target_key.table)

    def with_table(self, table_name: str, table: TableSchema) -> "DatabaseSchema":
        return replace(self, tables=self.tables | {table_name: table})


def get_key_relation(table_name: str, foreign_key: ForeignKey) -> Relation:
    """Return the relation from the rows of a node table to the rows that its `foreign_key` refers to."""
    return Relation(table_name, foreign_key.name, foreign_key.table)


def join_column_names(columns: tuple[str, ...]) -> str:
    """Return the name of a key, which for a single column is that column's."""
    return "+".join(columns)
