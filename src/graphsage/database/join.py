"""Resolving the foreign keys and the times of a database's rows, each on first use."""

import numpy as np

from graphsage.data.parsing.timestamps import TimeFormat, infer_time_format, read_times
from graphsage.data.table import Column
from graphsage.database.keys import ResolvedForeignKey, resolve_foreign_key
from graphsage.database.schema import DatabaseSchema, ForeignKey
from graphsage.database.tables import Database


class JoinCache:
    """The results that schema inference and the mapping to a graph share. They hold for any schema.

    Attributes:
        database: The tables.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self._foreign_keys: dict[tuple[str, ForeignKey], ResolvedForeignKey] = {}
        self._time_formats: dict[tuple[str, str], TimeFormat] = {}

    def resolve_foreign_key(
        self, schema: DatabaseSchema, table_name: str, foreign_key: ForeignKey
    ) -> ResolvedForeignKey:
        references = schema.get_referenced_columns(foreign_key)
        cache_key = (table_name, ForeignKey(foreign_key.columns, foreign_key.table, references))
        if cache_key not in self._foreign_keys:
            table = self.database.get_table(table_name)
            referenced_table = self.database.get_table(foreign_key.table)
            self._foreign_keys[cache_key] = resolve_foreign_key(
                table, foreign_key.columns, referenced_table, references
            )
        return self._foreign_keys[cache_key]

    def get_time_format(self, schema: DatabaseSchema, table_name: str) -> TimeFormat:
        """Return the format of a timed table's time column, or of the one from which it takes its times."""
        table = schema.tables[table_name]
        if table.time is None:
            return self.get_time_format(schema, table.time_foreign_keys[0].table)
        cache_key = (table_name, table.time)
        if cache_key not in self._time_formats:
            self._time_formats[cache_key] = infer_time_format(self._get_time_column(table_name, table.time))
        return self._time_formats[cache_key]

    def read_row_times(self, schema: DatabaseSchema, table_name: str) -> np.ndarray:
        """Return the float64 time of each row of a timed table, with NaN for a row that has none."""
        table = schema.tables[table_name]
        if table.time is not None:
            return read_times(self._get_time_column(table_name, table.time), self.get_time_format(schema, table_name))
        times = np.full(len(self.database.get_table(table_name)), np.nan)
        for foreign_key in table.time_foreign_keys:
            np.fmax(times, self.read_referenced_times(schema, table_name, foreign_key), out=times)
        return times

    def read_referenced_times(self, schema: DatabaseSchema, table_name: str, foreign_key: ForeignKey) -> np.ndarray:
        """Return for each row the time of the row that its `foreign_key` refers to, or NaN."""
        referenced_times = np.append(self.read_row_times(schema, foreign_key.table), np.nan)
        return referenced_times[self.resolve_foreign_key(schema, table_name, foreign_key).rows]

    def _get_time_column(self, table_name: str, column_name: str) -> Column:
        return self.database.get_table(table_name).get_column(column_name, ", which the schema names as its time")
