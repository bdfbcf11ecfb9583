"""The rows of a database, once they are read."""

from collections.abc import Collection
from dataclasses import dataclass

from graphsage.data.table import Table
from graphsage.database.names import find_table_name
from graphsage.database.schema import DatabaseSchema
from graphsage.errors import InputError, format_examples, quote_value

_MAX_LISTED_TABLES = 20


@dataclass(frozen=True)
class Database:
    """The tables of one snapshot.

    Attributes:
        name: The database's path, or its URL without the password.
        tables: The raw columns of each table.
        declared_keys: The keys that the database declares, if it was read without a schema.
    """

    name: str
    tables: dict[str, Table]
    declared_keys: DatabaseSchema

    @property
    def row_counts(self) -> dict[str, int]:
        return {name: len(table) for name, table in self.tables.items()}

    def get_table(self, table_name: str) -> Table:
        """Return the table that a schema calls `table_name`."""
        return self.tables[resolve_table_name(table_name, self.tables, self.name)]


def resolve_table_name(name: str, table_names: Collection[str], database_name: str) -> str:
    """Return the one of `table_names` that a schema calls `name`, or raise `InputError`."""
    resolved_name = find_table_name(name, table_names)
    if resolved_name is None:
        available = format_examples(table_names, max_count=_MAX_LISTED_TABLES)
        raise InputError(
            f"{database_name} has no table {quote_value(name)}, which the schema lists. It has {available}."
        )
    return resolved_name
