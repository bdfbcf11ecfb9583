"""The commands that train: train, tune and compare."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from graphsage.cli.config_file import ConfigOption
from graphsage.cli.execution import run_command
from graphsage.cli.graph_files import GraphFiles
from graphsage.cli.options import TRAINING_OPTIONS, ModelOutput, Options, add_options
from graphsage.cli.outputs import validate_optional_output, write_output
from graphsage.config import ColumnRoles, TrainConfig
from graphsage.storage.atomic import check_output_path

if TYPE_CHECKING:
    from graphsage.data.table_source import TableSource
    from graphsage.model.fitted_model import FittedModel

logger = logging.getLogger(__name__)


@add_options(TRAINING_OPTIONS)
def train_model(
    out: ModelOutput,
    from_model: Annotated[
        Path | None, typer.Option("--from", metavar="MODEL", help="Start from its weights and encoders.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue from the last checkpoint of the same command.")
    ] = False,
    checkpoint_seconds: Annotated[float, typer.Option(metavar="S", help="Minimum time between checkpoints.")] = 30,
    config: ConfigOption = None,
    **options: Any,
) -> None:
    """Train a model of a column, of the links, or of the graph alone, and print its scores."""
    graph_files = _validate_training_options(out, options)
    from graphsage.model.fit import fit_model
    from graphsage.model.serialization import load_model

    checkpoint = Path(f"{out.resolve()}.checkpoint")
    with run_command(options, supports_workers=True) as is_writer:
        base_model = None if from_model is None else load_model(from_model)
        # A database takes the base model's schema, so that it is not inferred again.
        saved_roles = None if base_model is None else ColumnRoles(schema=base_model.state.roles.schema)
        model = fit_model(
            _open_inputs(graph_files, options, saved_roles),
            options,
            base_model=base_model,
            checkpoint=checkpoint,
            checkpoint_seconds=checkpoint_seconds,
            resume=resume,
        )
        if is_writer:
            _save_and_summarize(model, out)
    if is_writer:
        checkpoint.unlink(missing_ok=True)


@add_options(TRAINING_OPTIONS)
def tune_model(
    out: ModelOutput,
    minutes: Annotated[float, typer.Option(metavar="M", help="The time limit of the search.")] = 10,
    config: ConfigOption = None,
    **options: Any,
) -> None:
    """Like train, with a search for the best hyperparameters."""
    graph_files = _validate_training_options(out, options)
    from graphsage.model import tune

    with run_command(options):
        _save_and_summarize(tune.tune_model(_open_inputs(graph_files, options), options, minutes=minutes), out)


@add_options(TRAINING_OPTIONS)
def compare_models(
    seeds: Annotated[int, typer.Option(metavar="N", help="Runs of each model.")] = 3,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write charts (.html) or the table (.csv).")
    ] = None,
    config: ConfigOption = None,
    **options: Any,
) -> None:
    """Compare aggregators and depths, with a GCN-style and a features-only baseline."""
    graph_files = GraphFiles.pop_from_options(options)
    validate_optional_output(out, suffixes=(".html", ".csv"), inputs=[*graph_files.paths, options["labels"]])
    from graphsage.model import compare
    from graphsage.report.html import render_comparison
    from graphsage.report.text import format_comparison_table

    with run_command(options):
        table = compare.compare_models(_open_inputs(graph_files, options), options, seed_count=seeds)
        text = format_comparison_table(table)
        print(text)
        if out is not None:
            content = table.to_csv(index=False) if out.suffix.lower() == ".csv" else render_comparison(table, text)
            write_output(out, content.encode())


def _validate_training_options(out: Path, options: Options) -> GraphFiles:
    """Reject bad options and outputs before any data is read, and return the graph's files."""
    graph_files = GraphFiles.pop_from_options(options)
    TrainConfig.from_options(options)
    check_output_path(out, [*graph_files.paths, options["labels"]])
    from graphsage.model.serialization import validate_model_path

    validate_model_path(out)
    return graph_files


def _open_inputs(graph_files: GraphFiles, options: Options, saved_roles: ColumnRoles | None = None) -> "TableSource":
    """Read the graph, and replace the path in `options["labels"]` by its table, which has the same dialect."""
    source = graph_files.open(saved_roles, other_inputs=[options["labels"]])
    options["labels"] = graph_files.read_query_table(options["labels"], allow_single_column=False)
    return source


def _save_and_summarize(model: "FittedModel", directory: Path) -> None:
    from graphsage.model.serialization import REPORT_FILE, save_model
    from graphsage.report.html import render_report
    from graphsage.report.text import format_metrics_table, format_summary

    save_model(model, directory, report_html=render_report(model))
    logger.info(format_summary(model.state.diagnostics))
    logger.info("Wrote the model to %s, with a report in %s.", directory, directory / REPORT_FILE)
    if model.state.metrics:
        print(format_metrics_table(model.state.metrics))
