"""The files that a command's options name as its graph."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Self

from graphsage.cli.options import Options
from graphsage.config import ColumnRoles, TextDialect
from graphsage.errors import InputError, quote_value
from graphsage.storage.atomic import list_source_files

if TYPE_CHECKING:
    from graphsage.data.table import Table
    from graphsage.data.table_source import TableSource

# One file, or in a typed graph a file for each node type or relation.
TableFiles = Path | dict[str, Path]


@dataclass(frozen=True)
class GraphFiles:
    nodes: TableFiles | None
    edges: TableFiles | None
    graphs: Path | None
    directory: Path | None
    database: str | None = field(repr=False)  # A URL may hold a password.
    roles: ColumnRoles
    dialect: TextDialect

    @classmethod
    def pop_from_options(cls, options: Options) -> Self:
        """Parse the options that name the graph's files, and remove them from `options`."""
        return cls(
            nodes=_parse_table_files(options.pop("nodes"), flag="--nodes", is_relation=False),
            edges=_parse_table_files(options.pop("edges"), flag="--edges", is_relation=True),
            graphs=options.pop("graphs"),
            directory=options.pop("graph"),
            database=options.pop("database"),
            roles=ColumnRoles.from_options(options),
            dialect=TextDialect(**{option.name: options.pop(option.name) for option in fields(TextDialect)}),
        )

    @property
    def paths(self) -> list[Path]:
        """The inputs, which no output may replace."""
        paths = self._table_paths
        if self.database is not None:
            from graphsage.database.sources.location import locate_database

            paths += locate_database(self.database, "database").list_paths()
        return paths

    @property
    def is_given(self) -> bool:
        return self.database is not None or bool(self._table_paths)

    @property
    def _table_paths(self) -> list[Path]:
        paths: list[Path] = []
        for files in (self.nodes, self.edges, self.graphs, self.directory):
            if isinstance(files, dict):
                paths += files.values()
            elif files is not None:
                paths.append(files)
        return paths

    def read_query_table(self, path: Path | None, *, allow_single_column: bool = True) -> "Table | None":
        """Read another input of the command, such as a list of ids, in the same dialect as the graph."""
        from graphsage.io.reader import read_table

        if path is None:
            return None
        return read_table(path, "query", allow_single_column=allow_single_column, dialect=self.dialect)

    def open(
        self, saved_roles: ColumnRoles | None = None, *, other_inputs: Sequence[Path | None] = ()
    ) -> "TableSource":
        """Read the graph.

        Args:
            saved_roles: A model's roles, which apply where the tables have such columns.
            other_inputs: The command's other tables. A dialect option must apply to one of these or to the graph.
        """
        from graphsage.api.graph import open_graph_path
        from graphsage.io.open import open_tables, validate_dialect

        if self.database is not None:
            return self.open_database(saved_roles, other_inputs=other_inputs)
        if self.roles.schema is not None:
            raise InputError("`schema` describes a `database`, and applies to no other graph. Leave it out.")
        table_paths = [path for path in self.paths if path != self.directory or path.is_file()]
        validate_dialect(self.dialect, [*table_paths, *other_inputs])
        if self.directory is not None and self.paths == [self.directory]:
            return open_graph_path(self.directory, self.roles, self.dialect)
        if self.directory is not None or self.edges is None:
            raise InputError(
                "Give the graph either as --nodes FILE --edges FILE, as --database SOURCE, or as --graph PATH."
            )
        return open_tables(
            self.nodes, self.edges, self.graphs, roles=self.roles, saved_roles=saved_roles, dialect=self.dialect
        )

    def open_database(
        self,
        saved_roles: ColumnRoles | None = None,
        *,
        other_inputs: Sequence[Path | None] = (),
        write_schema: Path | None = None,
    ) -> "TableSource":
        """Read the graph in `database`, and write its schema if `write_schema` is given."""
        from graphsage.database.source import open_database

        if self.database is None or self._table_paths:
            raise InputError("Give the graph as --database SOURCE alone, without --nodes, --edges or --graph.")
        return open_database(
            self.database,
            roles=self.roles,
            saved_roles=saved_roles,
            dialect=self.dialect,
            other_inputs=other_inputs,
            write_schema=write_schema,
        )


def _parse_table_files(values: list[str] | None, *, flag: str, is_relation: bool) -> TableFiles | None:
    if not values:
        return None
    # The name of an existing file may itself contain an equals sign.
    if len(values) == 1 and ("=" not in values[0] or list_source_files(Path(values[0]))):
        return Path(values[0])
    files: dict[str, Path] = {}
    for value in values:
        name, separator, path = value.partition("=")
        if not separator or name in files or is_relation != (":" in name):
            expected_form = "TYPE:RELATION:TYPE=FILE" if is_relation else "TYPE=FILE"
            raise InputError(
                f"In a typed graph, give {flag} as {expected_form}, once for each name; got {quote_value(value)}."
            )
        files[name] = Path(path)
    return files
