"""The commands that describe and store data: info and import."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from graphsage.cli.execution import run_command
from graphsage.cli.graph_files import GraphFiles
from graphsage.cli.options import ROLE_OPTIONS, Options, add_options
from graphsage.config import TrainConfig
from graphsage.errors import InputError, format_count
from graphsage.runtime.logging import escape_control_characters
from graphsage.storage.atomic import check_output_path

logger = logging.getLogger(__name__)


@add_options([*ROLE_OPTIONS, "memory"])
def print_info(
    model: Annotated[Path | None, typer.Argument(metavar="[MODEL]", help="A model directory.")] = None,
    write_schema: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the database's schema as TOML, to correct it.")
    ] = None,
    **options: Any,
) -> None:
    """Describe a model, or a graph and the inferred types of its columns."""
    graph_files = GraphFiles.pop_from_options(options)
    if (model is None) != graph_files.is_given:
        raise InputError("Give either a model directory, or a graph: --nodes and --edges, --database or --graph.")
    graph_options = [name for name, value in options.items() if value not in (None, []) and name != "memory"]
    if model is not None and graph_options:
        raise InputError(f"`{graph_options[0]}` describes a graph, and does not apply to a model. Leave it out.")
    if model is None:
        description = _describe_graph(graph_files, options, write_schema)
    else:
        description = _describe_model(model, write_schema)
    print(escape_control_characters(description))


def _describe_graph(graph_files: GraphFiles, options: Options, schema_path: Path | None) -> str:
    from graphsage.data.describe import describe_structure
    from graphsage.data.temporal import apply_cutoff
    from graphsage.database.describe import describe_database
    from graphsage.features.columns import describe_node_columns

    with run_command(options):
        source = graph_files.open() if schema_path is None else graph_files.open_database(write_schema=schema_path)
        dataset = apply_cutoff(source.dataset, options["as_of"])
        lines = [*describe_database(dataset.roles), *describe_structure(dataset), *describe_node_columns(dataset)]
        return "\n".join(lines)


def _describe_model(directory: Path, schema_path: Path | None) -> str:
    from graphsage.model.serialization import load_model
    from graphsage.report.text import format_metrics_table

    model = load_model(directory)
    if schema_path is not None:
        from graphsage.database.schema_file import read_schema
        from graphsage.database.source import check_schema_path, write_schema_file

        if model.state.roles.schema is None:
            raise InputError("`write_schema` needs a `database`, or a model that was trained on one.")
        check_schema_path(schema_path)
        write_schema_file(schema_path, read_schema(model.state.roles.schema), [])
    return f"{model.describe()}\n{format_metrics_table(model.state.metrics)}"


@add_options([*ROLE_OPTIONS, "memory", "threads", "quiet"])
def import_tables(
    out: Annotated[Path, typer.Option(metavar="STORE", help="The directory to write.")],
    precision: Annotated[str, typer.Option(metavar="TYPE", help="bf16 halves the size of vector columns.")] = "fp32",
    **options: Any,
) -> None:
    """Write tables of any size as a store, which other commands open instantly with --graph."""
    graph_files = GraphFiles.pop_from_options(options)
    use_bfloat16 = TrainConfig(precision=precision).precision == "bf16"
    check_output_path(out, graph_files.paths)
    if options["as_of"] is not None:
        raise InputError("A store holds every edge. Give --as-of to the command that reads it.")
    from graphsage.io.store import validate_store_path, write_store

    validate_store_path(out)
    with run_command(options):
        dataset = graph_files.open().dataset
        write_store(dataset, out, use_bfloat16=use_bfloat16)
        edge_count = sum(len(edges) for edges in dataset.edges.values())
        logger.info(
            "Wrote %s and %s to %s.", format_count(dataset.num_nodes, "node"), format_count(edge_count, "edge row"), out
        )
