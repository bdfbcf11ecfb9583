"""Options that several commands share, including those generated from the dataclasses in `graphsage.config`."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from graphsage.cli.flags import format_flag, replace_keywords_with_flags
from graphsage.config import ColumnRoles, RuntimeConfig, TextDialect, TrainConfig

Command = TypeVar("Command", bound=Callable[..., None])
# The values of the options that `add_options` adds, by keyword. None means not given.
Options = dict[str, Any]

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A directory that train wrote.")]
ModelOutput = Annotated[Path, typer.Option(metavar="MODEL", help="The model directory to write.")]
TableOutput = Annotated[
    str,
    typer.Option(metavar="FILE", help="Where to write: .csv, .tsv, .csv.gz, .parquet, or for --out-table a database."),
]
OutTableOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Write to this table of the database file or URL in --out.")
]
OnlyOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Answer only for this table's ids, as of its times if it has any.")
]
LabelsOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table of examples: id, time, label and perhaps split.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TopOption = Annotated[int, typer.Option(metavar="K", help="The length of each node's list.")]
CandidatesOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Choose only among this table's ids.")]
ExcludeOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Never list this table's ids.")]
ColumnsOption = Annotated[
    list[str] | None, typer.Option(metavar="COL", help="Add this column of each listed node. Repeatable.")
]
ExactOption = Annotated[bool, typer.Option("--exact", help="Search all candidates, with no approximate index.")]

_GRAPH_OPTIONS = {
    "nodes": Annotated[
        list[str] | None,
        typer.Option(
            metavar="[TYPE=]FILE", help="Node table: CSV, Parquet, JSON Lines, Excel, or parts. One for each type."
        ),
    ],
    "edges": Annotated[
        list[str] | None, typer.Option(metavar="[TYPE:RELATION:TYPE=]FILE", help="Edge table. One for each relation.")
    ],
    "graphs": Annotated[Path | None, typer.Option(metavar="FILE", help="For --task graph: one row for each graph.")],
    "graph": Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="A store, a server's state, an OGB or TU dataset, or a GraphML, GEXF, GML or .mtx file.",
        ),
    ],
    "database": Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="A SQLite or DuckDB file, a SQLAlchemy URL, or a directory of tables."),
    ],
    "as_of": Annotated[str | None, typer.Option(metavar="TIME", help="Use only the edges strictly before this time.")],
}
_CONFIG_FIELDS = {field.name: field for group in (ColumnRoles, TrainConfig, RuntimeConfig) for field in fields(group)}

ROLE_OPTIONS = tuple(field.name for field in fields(ColumnRoles))
RUNTIME_OPTIONS = tuple(field.name for field in fields(RuntimeConfig))
TRAINING_OPTIONS = ("labels", *_CONFIG_FIELDS)
# A model stores its column roles. These may be named again, because later tables may call them otherwise.
KEY_COLUMN_OPTIONS = ("id", "source", "target", "graph_id")
QUERY_OPTIONS = (*KEY_COLUMN_OPTIONS, "time", "table_time", "schema", *RUNTIME_OPTIONS)


def add_options(names: Collection[str]) -> Callable[[Command], Command]:
    """Return a decorator that adds the graph options, and the config fields in `names`, to `**options`."""

    def decorate_command(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = [item for item in signature.parameters.values() if item.kind != item.VAR_KEYWORD]
        annotations = _GRAPH_OPTIONS | {field.name: _build_annotation(field) for field in fields(TextDialect)}
        annotations |= {name: _build_annotation(field) for name, field in _CONFIG_FIELDS.items() if name in names}
        if "labels" in names:
            annotations["labels"] = LabelsOption
        parameters += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in annotations.items()
        ]
        # Typer reads a command's options from these two attributes.
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate_command


def _build_annotation(field: Field[Any]) -> Any:
    value_type: Any = field.type
    if field.default == ():
        value_type = list[str]
    elif field.name == "fanout":
        value_type = str
    option = typer.Option(
        format_flag(field.name),
        help=replace_keywords_with_flags(field.metadata["help"], _CONFIG_FIELDS),
        metavar=field.metadata["metavar"],
        show_default=False,
    )
    return Annotated[value_type | None, option]
