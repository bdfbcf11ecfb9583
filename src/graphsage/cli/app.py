"""The list of commands."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from graphsage.cli import data, predict, serve, train

_COMMANDS: dict[str, Callable[..., None]] = {
    "train": train.train_model,
    "predict": predict.write_predictions,
    "embed": predict.write_embeddings,
    "recommend": predict.write_recommendations,
    "similar": predict.write_similar_nodes,
    "bundles": predict.write_bundles,
    "evaluate": predict.print_evaluation,
    "explain": predict.print_explanation,
    "tune": train.tune_model,
    "compare": train.compare_models,
    "serve": serve.serve_model,
    "export": serve.export_model,
    "import": data.import_tables,
    "info": data.print_info,
}


def create_app() -> typer.Typer:
    app = typer.Typer(
        help="GraphSAGE: tables in, predictions and embeddings out, also for nodes that arrive after training.",
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        callback=_accept_global_options,
    )
    for name, command in _COMMANDS.items():
        app.command(name)(command)

    @app.command("demo")
    def start_demo(
        out: Annotated[Path, typer.Option(metavar="DIR", help="The directory to write to.")] = Path("demo-output"),
    ) -> None:
        """Train on a small synthetic shop, and label its new products."""
        from graphsage.cli.demo import run_demo

        run_demo(out, lambda arguments: app(arguments, standalone_mode=False))

    return app


def list_option_names(app: typer.Typer) -> set[str]:
    """Return the parameter names of all commands."""
    commands = [command.callback for command in app.registered_commands if command.callback is not None]
    return {name for command in commands for name in inspect.signature(command).parameters}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"graphsage {version('graphsage')}")
        raise typer.Exit


def _accept_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass
