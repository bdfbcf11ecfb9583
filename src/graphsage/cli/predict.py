"""The commands that query a model on a graph."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from graphsage.cli.execution import run_command
from graphsage.cli.graph_files import GraphFiles
from graphsage.cli.options import (
    QUERY_OPTIONS,
    CandidatesOption,
    ColumnsOption,
    ExactOption,
    ExcludeOption,
    JsonOption,
    ModelArgument,
    OnlyOption,
    Options,
    OutTableOption,
    TableOutput,
    TopOption,
    add_options,
)
from graphsage.cli.outputs import open_result_output, validate_optional_output, write_output
from graphsage.errors import InputError, format_count
from graphsage.runtime.logging import escape_control_characters

if TYPE_CHECKING:
    import pandas as pd

    from graphsage.model.fitted_model import FittedModel
    from graphsage.tasks.inference_session import InferenceSession
    from graphsage.tasks.link.recommend import ListOptions
    from graphsage.tasks.results import Result

logger = logging.getLogger(__name__)


@add_options(QUERY_OPTIONS)
def write_predictions(
    model: ModelArgument,
    out: TableOutput,
    out_table: OutTableOption = None,
    only: OnlyOption = None,
    pairs: Annotated[Path | None, typer.Option(metavar="FILE", help="Score this table's sources and targets.")] = None,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add a column for each class.")] = False,
    threshold: Annotated[
        float | None, typer.Option(metavar="P", help="Predict the positive class, or a tag, above this probability.")
    ] = None,
    **options: Any,
) -> None:
    """Write a prediction for each node, new ones included, or a score for each pair."""

    def run_query(query: _Query) -> "Result":
        return query.model.predict(
            query.session,
            only=query.graph_files.read_query_table(only),
            probabilities=probabilities,
            threshold=threshold,
            pairs=query.graph_files.read_query_table(pairs, allow_single_column=False),
        )

    _write_result(run_query, model, out, out_table, options, other_inputs=[only, pairs])


@add_options(QUERY_OPTIONS)
def write_embeddings(
    model: ModelArgument, out: TableOutput, out_table: OutTableOption = None, only: OnlyOption = None, **options: Any
) -> None:
    """Write a vector for each node."""

    def run_query(query: _Query) -> "Result":
        return query.model.embed(query.session, only=query.graph_files.read_query_table(only))

    _write_result(run_query, model, out, out_table, options, other_inputs=[only])


@add_options(QUERY_OPTIONS)
def write_recommendations(
    model: ModelArgument,
    out: TableOutput,
    out_table: OutTableOption = None,
    top: TopOption = 10,
    only: OnlyOption = None,
    candidates: CandidatesOption = None,
    exclude: ExcludeOption = None,
    columns: ColumnsOption = None,
    repeats: Annotated[bool, typer.Option("--repeats", help="Also list targets that a node already has.")] = False,
    exact: ExactOption = False,
    **options: Any,
) -> None:
    """Write the nodes that each node is most likely to link to."""

    def run_query(query: _Query) -> "Result":
        return query.model.recommend(
            query.session,
            top=top,
            only=query.graph_files.read_query_table(only),
            options=query.read_list_options(candidates, exclude, columns),
            repeats=repeats,
            exact=exact,
        )

    _write_result(run_query, model, out, out_table, options, other_inputs=[only, candidates, exclude])


@add_options(QUERY_OPTIONS)
def write_similar_nodes(
    model: ModelArgument,
    out: TableOutput,
    out_table: OutTableOption = None,
    top: TopOption = 10,
    only: OnlyOption = None,
    candidates: CandidatesOption = None,
    exclude: ExcludeOption = None,
    columns: ColumnsOption = None,
    exact: ExactOption = False,
    **options: Any,
) -> None:
    """Write the nodes that are most similar to each node."""

    def run_query(query: _Query) -> "Result":
        return query.model.find_similar(
            query.session,
            top=top,
            only=query.graph_files.read_query_table(only),
            options=query.read_list_options(candidates, exclude, columns),
            exact=exact,
        )

    _write_result(run_query, model, out, out_table, options, other_inputs=[only, candidates, exclude])


@add_options(QUERY_OPTIONS)
def write_bundles(
    model: ModelArgument,
    out: TableOutput,
    out_table: OutTableOption = None,
    size: Annotated[int, typer.Option(metavar="K", help="Products in a bundle, including the first.")] = 3,
    only: OnlyOption = None,
    candidates: CandidatesOption = None,
    exclude: ExcludeOption = None,
    columns: ColumnsOption = None,
    **options: Any,
) -> None:
    """Write, for each product, others that are bought with it and with each other."""

    def run_query(query: _Query) -> "Result":
        return query.model.find_bundles(
            query.session,
            size=size,
            only=query.graph_files.read_query_table(only),
            options=query.read_list_options(candidates, exclude, columns),
        )

    _write_result(run_query, model, out, out_table, options, other_inputs=[only, candidates, exclude])


@add_options(["labels", "label", "split", *QUERY_OPTIONS])
def print_evaluation(
    model: ModelArgument,
    as_json: JsonOption = False,
    against: Annotated[
        list[Path] | None,
        typer.Option(metavar="MODEL", help="Compare this model with the first, with 95% intervals. Repeatable."),
    ] = None,
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="With --against: the metric to compare.")] = None,
    subset: Annotated[
        str | None, typer.Option(metavar="test|val", help="With --against: the examples to score. Default: test.")
    ] = None,
    **options: Any,
) -> None:
    """Score a model on a graph's labels or held-out edges."""
    graph_files = GraphFiles.pop_from_options(options)
    if against:
        table = _compare_models([model, *against], graph_files, options, metric=metric, subset=subset or "test")
        text = table.to_string(index=False, float_format="{:.4f}".format)
        print(json.dumps(table.to_dict("records"), indent=2) if as_json else escape_control_characters(text))
        return
    if metric is not None or subset is not None:
        raise InputError("`metric` and `subset` apply only with `against`. Leave them out.")
    from graphsage.report.text import format_metrics_table

    with _start_query(model, graph_files, options, supports_workers=True, other_inputs=[options["labels"]]) as query:
        labels = graph_files.read_query_table(options["labels"], allow_single_column=False)
        metrics = query.model.evaluate(query.session, split=options["split"], label=options["label"], labels=labels)
    if query.is_writer:
        print(json.dumps(metrics, indent=2) if as_json else format_metrics_table(metrics))


@add_options(["node_type", *QUERY_OPTIONS])
def print_explanation(
    model: ModelArgument,
    node: Annotated[
        str | None, typer.Option(metavar="ID", help="The node, or for a model of graphs the graph.")
    ] = None,
    pair: Annotated[
        tuple[str, str] | None, typer.Option(metavar="SOURCE TARGET", help="A link, a recommendation or an edge.")
    ] = None,
    top: Annotated[int, typer.Option(metavar="K", help="Number of neighbors and of columns to list.")] = 10,
    as_json: JsonOption = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw it, as .png or .svg.")] = None,
    **options: Any,
) -> None:
    """Show the neighbors and columns that influence one prediction most."""
    graph_files = GraphFiles.pop_from_options(options)
    validate_optional_output(out, suffixes=(".png", ".svg"), inputs=graph_files.paths)
    from graphsage.explain.explainer import explain_entity
    from graphsage.report.charts import render_explanation_chart
    from graphsage.report.text import format_explanation

    with _start_query(model, graph_files, options, supports_workers=False) as query:
        explanation = explain_entity(
            query.model, query.session, node, pair=pair, node_type=options["node_type"], top=top
        )
        if as_json:
            print(json.dumps(explanation, indent=2, default=str))
        else:
            print(escape_control_characters(format_explanation(explanation)))
        if out is not None:
            write_output(out, render_explanation_chart(explanation, out.suffix[1:].lower()))


class _Query(NamedTuple):
    model: "FittedModel"
    session: "InferenceSession"
    is_writer: bool
    graph_files: GraphFiles

    def read_list_options(
        self, candidates: Path | None, exclude: Path | None, columns: list[str] | None
    ) -> "ListOptions":
        from graphsage.tasks.link.recommend import ListOptions

        read_ids = self.graph_files.read_query_table
        return ListOptions(read_ids(candidates), read_ids(exclude), columns)


@contextmanager
def _start_query(
    model_directory: Path,
    graph_files: GraphFiles,
    options: Options,
    *,
    supports_workers: bool,
    other_inputs: Sequence[Path | None] = (),
) -> Iterator[_Query]:
    from graphsage.model.serialization import load_model

    with run_command(options, supports_workers=supports_workers) as is_writer:
        model = load_model(model_directory)
        source = graph_files.open(model.state.roles, other_inputs=other_inputs)
        with model.start_query(source, options["as_of"]) as session:
            yield _Query(model, session, is_writer, graph_files)


def _compare_models(
    directories: Sequence[Path], graph_files: GraphFiles, options: Options, *, metric: str | None, subset: str
) -> "pd.DataFrame":
    from graphsage.model.compare_fitted import compare_fitted_models
    from graphsage.model.serialization import load_model

    with run_command(options):
        models = {str(directory): load_model(directory) for directory in directories}
        return compare_fitted_models(
            models,
            graph_files.open(models[str(directories[0])].state.roles, other_inputs=[options["labels"]]),
            subset=subset,
            metric=metric,
            split=options["split"],
            label=options["label"],
            labels=graph_files.read_query_table(options["labels"], allow_single_column=False),
            as_of=options["as_of"],
        )


def _write_result(
    run_query: Callable[[_Query], "Result"],
    model_directory: Path,
    out: str,
    out_table: str | None,
    options: Options,
    *,
    other_inputs: list[Path | None],
) -> None:
    graph_files = GraphFiles.pop_from_options(options)
    output = open_result_output(out, out_table, inputs=[*graph_files.paths, *other_inputs])
    with _start_query(model_directory, graph_files, options, supports_workers=True, other_inputs=other_inputs) as query:
        result = run_query(query)
        if query.is_writer:
            output.write(result.to_arrow())
        logger.info("Wrote %s to %s.", format_count(len(result), "row"), output.name)
