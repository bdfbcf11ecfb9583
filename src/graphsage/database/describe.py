"""A schema as text."""

from graphsage.config import ColumnRoles
from graphsage.database.schema import TableSchema, join_column_names
from graphsage.database.schema_file import read_schema


def describe_database(roles: ColumnRoles) -> list[str]:
    """Return lines on the derived label and on each table's keys, time and codes, as far as `roles` has them."""
    lines = []
    if roles.label_event is not None and roles.horizon is not None:
        lines.append(f"Label: from the rows of {roles.label_event} in the {roles.horizon} after each cutoff.")
    if roles.schema is None:
        return lines
    lines.append("Tables:")
    for name, table in read_schema(roles.schema).tables.items():
        lines.append(f"  {name}: {describe_key(table)}; {describe_time(table)}")
        lines += [f"    {foreign_key.name} -> {foreign_key.table}" for foreign_key in table.foreign_keys]
        if table.categories:
            lines.append(f"    categories: {', '.join(table.categories)}")
    return lines


def describe_key(table: TableSchema) -> str:
    if table.link:
        return "link table"
    return f"key {join_column_names(table.key)}" if table.key else "no key"


def describe_time(table: TableSchema) -> str:
    if table.time is not None:
        return f"time {table.time}"
    if table.time_from:
        return f"time from {', '.join(dict.fromkeys(key.table for key in table.time_foreign_keys))}"
    return "no time"
