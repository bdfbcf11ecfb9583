"""The commands that deploy a model: serve and export."""

import logging
import os
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from graphsage.cli.graph_files import GraphFiles
from graphsage.cli.options import KEY_COLUMN_OPTIONS, ModelArgument, add_options
from graphsage.config import RuntimeConfig
from graphsage.errors import InputError, import_optional

logger = logging.getLogger(__name__)


@add_options([*KEY_COLUMN_OPTIONS, "schema", "threads", "quiet"])
def serve_model(
    model: ModelArgument,
    host: Annotated[
        str, typer.Option(metavar="H", help="Any address but loopback needs a token in GRAPHSAGE_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", help="0 selects a free port.")] = 8000,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where updates are stored. Without it, they are refused.")
    ] = None,
    **options: Any,
) -> None:
    """Answer queries over HTTP, on a graph that accepts updates."""
    graph_files = GraphFiles.pop_from_options(options)
    config = RuntimeConfig.from_options(options)
    if options["as_of"] is not None:
        raise InputError("A server answers as of its newest edge. Leave out --as-of.")
    for module_name in ("fastapi", "uvicorn", "prometheus_client"):
        import_optional(module_name, "serve")
    import torch

    from graphsage.model.serialization import load_model
    from graphsage.runtime.context import suppress_progress
    from graphsage.serve.server import run_server

    if config.threads is not None:
        torch.set_num_threads(config.threads)
    with suppress_progress(enabled=config.quiet):
        fitted_model = load_model(model)
        graph_paths = [path.resolve() for path in graph_files.paths]
        uses_stored_graph = state is not None and (not graph_files.is_given or graph_paths == [state.resolve()])
        source = None if uses_stored_graph else graph_files.open(fitted_model.state.roles)
        token = os.environ.get("GRAPHSAGE_TOKEN")
        run_server(
            fitted_model,
            source,
            host=host,
            port=port,
            state_directory=state,
            token=token,
            load_model=partial(load_model, model),
        )


def export_model(
    model: ModelArgument, out: Annotated[Path, typer.Option(metavar="FILE", help="The .onnx file to write.")]
) -> None:
    """Write the network as ONNX, for any number of nodes and edges."""
    from graphsage.export import export_onnx
    from graphsage.model.serialization import load_model

    export_onnx(load_model(model), out)
    logger.info("Wrote %s.", out)
