"""The public `Model`, and `load`."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from graphsage.api.graph import Graph, get_graph_source, wrap_graph_source
from graphsage.errors import InputError
from graphsage.explain.explainer import explain_entity
from graphsage.export import build_onnx_inputs, export_onnx
from graphsage.io.reader import TableInput
from graphsage.model.fitted_model import FittedModel
from graphsage.model.serialization import SPLIT_FILE, load_model, save_model
from graphsage.report.html import render_report
from graphsage.report.notebook import render_inline_report
from graphsage.tasks.link.recommend import ListOptions
from graphsage.tasks.split_table import MAX_SPLIT_ROWS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from graphsage.api.live import LiveGraph


class Model:
    """A trained model, as `gs.fit`, `gs.tune` and `gs.load` return it.

    Its results are exact, computed in fp32, and available on any graph with the columns of the training graph.
    Repeated calls on one graph of tables reuse its encoding.

    Several methods share these arguments:

    - `graph`: A `gs.Graph`. For a model of whole graphs, also a list of them.
    - `only`, `candidates`: A list of ids, or a table or path with an `id` column. In a typed graph, the table may
      also have a `type` column. For `predict` and `embed` it may have a `time` column, as of which each row is
      answered.
    - `as_of`: A time. Only the edges strictly before it are used.
    """

    def __init__(self, fitted_model: FittedModel) -> None:
        self._fitted_model = fitted_model

    def __repr__(self) -> str:
        return f"Model({self._fitted_model.task.describe(self._fitted_model.state)})"

    def _repr_html_(self) -> str:
        return render_inline_report(self._fitted_model)

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        """The scores from training, by split or baseline and then by metric: `metrics["test"]["accuracy"]`."""
        return self._fitted_model.state.metrics

    @property
    def threshold(self) -> float | None:
        """The probability above which the positive class or a tag is predicted. None for other labels.

        Of two classes, the positive one is the rare one, or else the second in sorted order. For an edge, it is the
        class whose probability is `score`.
        """
        return self._fitted_model.threshold

    @property
    def split(self) -> pd.DataFrame:
        """The examples of training, with `id` or `source` and `target`, `time` if they have one, and `split`.

        A model without a label lists only its held-out edges.

        Raises:
            InputError: If the model has no such table.
        """
        split_table = self._fitted_model.state.split_table
        if split_table is None:
            raise InputError(
                f"This model has no split table: it is from an earlier release, has no or over {MAX_SPLIT_ROWS:,} "
                f"examples, or its {SPLIT_FILE} was deleted. To fix a split, train with `split`."
            )
        return split_table.to_pandas()

    @property
    def feature_importances(self) -> pd.DataFrame:
        """`column` and `importance`: each input's share of the change in the validation outputs without it.

        Raises:
            InputError: If the model has no label or no validation examples, or is from an earlier release.
        """
        diagnostics = self._fitted_model.state.diagnostics
        if "importances" not in diagnostics or not self.metrics.get("val"):
            raise InputError(
                "Only a model of a `label` has importances, if this release trained it with validation examples."
            )
        return pd.DataFrame(diagnostics["importances"], columns=["column", "importance"])

    @property
    def options(self) -> dict[str, Any]:
        """The keywords with which `gs.fit(graph, **model.options)` trains this model again.

        They leave out the runtime options, `labels`, arrays, `loss` and `from_model`. Those of a tuned model are
        for `gs.tune`.

        Raises:
            InputError: If the model is from an earlier release.
        """
        options = self._fitted_model.state.options
        if options is None:
            raise InputError("This model is from an earlier release, which did not record the options of training.")
        return copy.deepcopy(options)

    def describe(self) -> str:
        """Return what the model predicts, its network and its input columns, as several lines of text."""
        return self._fitted_model.describe()

    def predict(
        self,
        graph: Graph | Sequence[Graph],
        only: object = None,
        probabilities: bool = False,
        *,
        pairs: object = None,
        threshold: float | None = None,
        as_of: object = None,
    ) -> pd.DataFrame:
        """Predict the label of each node or graph, or score pairs of nodes.

        Args:
            graph: The graph to predict on. It may have nodes that training never saw.
            only: The ids to predict for. Default: all.
            probabilities: Whether to add a column `p_<class>` for each class.
            pairs: For a model of edges: a table of sources and targets, or a list of (source, target).
            threshold: For two classes or tags: the probability to use in place of `Model.threshold`.
            as_of: Use only the edges strictly before this time.

        Returns:
            A row for each id, with `id`, `prediction` and, except in regression, `confidence`. With `pairs`, a row
            for each pair, with `source`, `target` and `score`.
        """
        with self._fitted_model.start_cached_query(get_graph_source(graph), as_of) as session:
            result = self._fitted_model.predict(
                session, only=only, probabilities=probabilities, pairs=pairs, threshold=threshold
            )
            return result.to_pandas()

    def embed(self, graph: Graph | Sequence[Graph], only: object = None, *, as_of: object = None) -> pd.DataFrame:
        """Compute the embedding of each node or graph.

        Args:
            graph: The graph to embed.
            only: The ids to embed. Default: all.
            as_of: Use only the edges strictly before this time.

        Returns:
            A row for each id, with `id` and `embedding`, a float32 vector.
        """
        with self._fitted_model.start_cached_query(get_graph_source(graph), as_of) as session:
            return self._fitted_model.embed(session, only=only).to_pandas()

    def recommend(
        self,
        graph: Graph,
        top: int = 10,
        only: object = None,
        *,
        candidates: object = None,
        exclude: object = None,
        columns: str | Sequence[str] | None = None,
        repeats: bool = False,
        exact: bool = False,
        as_of: object = None,
    ) -> pd.DataFrame:
        """List the nodes that each node is most likely to link to.

        Args:
            graph: The graph with the existing edges.
            top: Maximum length of each list.
            only: The ids to recommend for. Default: all sources.
            candidates: The ids that may be recommended. Default: all targets.
            exclude: The ids that are never listed.
            columns: Columns of the listed nodes to add to the result, such as a title.
            repeats: Whether to include targets that the node already has an edge to.
            exact: Whether to search all candidates, even where an approximate index would be faster.
            as_of: Use only the edges strictly before this time.

        Returns:
            Up to `top` rows for each id, with `id`, `rank` (from 1), `target` and `score`.
        """
        with self._fitted_model.start_cached_query(get_graph_source(graph), as_of) as session:
            result = self._fitted_model.recommend(
                session,
                top=top,
                only=only,
                options=ListOptions(candidates, exclude, columns),
                repeats=repeats,
                exact=exact,
            )
            return result.to_pandas()

    def similar(
        self,
        graph: Graph,
        top: int = 10,
        only: object = None,
        *,
        candidates: object = None,
        exclude: object = None,
        columns: str | Sequence[str] | None = None,
        exact: bool = False,
        as_of: object = None,
    ) -> pd.DataFrame:
        """List the nodes of each node's own type whose embeddings have the highest cosine with its embedding.

        Args:
            graph: The graph to embed.
            top: Maximum length of each list.
            only: The ids to find similar nodes for. Default: all.
            candidates: The ids that may be listed. Default: all.
            exclude: The ids that are never listed.
            columns: Columns of the listed nodes to add to the result, such as a title.
            exact: Whether to search all candidates, even where an approximate index would be faster.
            as_of: Use only the edges strictly before this time.

        Returns:
            Up to `top` rows for each id, with `id`, `rank` (from 1), `target` and `score`.
        """
        with self._fitted_model.start_cached_query(get_graph_source(graph), as_of) as session:
            result = self._fitted_model.find_similar(
                session, top=top, only=only, options=ListOptions(candidates, exclude, columns), exact=exact
            )
            return result.to_pandas()

    def bundles(
        self,
        graph: Graph,
        size: int = 3,
        only: object = None,
        *,
        candidates: object = None,
        exclude: object = None,
        columns: str | Sequence[str] | None = None,
        as_of: object = None,
    ) -> pd.DataFrame:
        """List, for each product, similar products that were bought with it and with each other.

        Args:
            graph: The graph with the purchases.
            size: Maximum number of products in a bundle, including the one that it starts from.
            only: The ids to start bundles from. Default: all targets.
            candidates: The ids that may be added. Default: all.
            exclude: The ids that are never listed.
            columns: Columns of the listed nodes to add to the result, such as a title.
            as_of: Use only the edges strictly before this time.

        Returns:
            Up to `size - 1` rows for each id, with `id`, `rank` (from 1), `target` and `score`.
        """
        with self._fitted_model.start_cached_query(get_graph_source(graph), as_of) as session:
            return self._fitted_model.find_bundles(
                session, size=size, only=only, options=ListOptions(candidates, exclude, columns)
            ).to_pandas()

    def evaluate(
        self,
        graph: Graph | Sequence[Graph],
        split: object = None,
        label: object = None,
        *,
        labels: TableInput | None = None,
        as_of: object = None,
    ) -> dict[str, dict[str, float]]:
        """Score the model on a graph's labels or held-out edges.

        Args:
            graph: The graph with the labels.
            split: A column name, or an array with a row for each example. Default: the column used in training.
                Without one, examples that the model was trained on keep their split, and all others are "test".
            label: A column name, or an array with a row for each example. Default: the column used in training.
            labels: A table or path of examples, as in `gs.fit`. `split` and `label` then name its columns.
            as_of: Use only the edges strictly before this time.

        Returns:
            Metrics by split, for each split that has examples: `{"test": {"accuracy": ...}, ...}`.
        """
        with self._fitted_model.start_cached_query(get_graph_source(graph), as_of) as session:
            return self._fitted_model.evaluate(session, split=split, label=label, labels=labels)

    def explain(
        self,
        graph: Graph | Sequence[Graph],
        node: object = None,
        top: int = 10,
        *,
        pair: tuple[object, object] | None = None,
        node_type: str | None = None,
        as_of: object = None,
    ) -> dict[str, Any]:
        """Find the neighbors and columns that influence one prediction most.

        Args:
            graph: The graph that contains the node.
            node: The id of the node or, for a model of whole graphs, of the graph. A link model explains its embedding.
            top: Maximum number of neighbors and of columns to list.
            pair: In place of `node`, the (source, target) ids of a link, a recommendation or a labeled edge.
            node_type: The node's type, if several types have that id.
            as_of: Use only the edges strictly before this time.

        Returns:
            The fields of the prediction, and the lists `neighbours` and `columns`, whose items have an `effect`.
            For a link, `because` lists the neighbors of the source that raise its score most.
        """
        with self._fitted_model.start_cached_query(get_graph_source(graph), as_of) as session:
            return explain_entity(self._fitted_model, session, node, pair=pair, node_type=node_type, top=top)

    def plot_embeddings(
        self,
        graph: Graph | Sequence[Graph],
        *,
        color: object = None,
        node_type: str | None = None,
        max_points: int = 2000,
        as_of: object = None,
    ) -> "Figure":
        """Draw the first two principal components of the normalized embeddings.

        Args:
            graph: The graph to embed.
            color: A column of the nodes or graphs, an array, or a Series indexed by id. Default: the label.
            node_type: The type of node to draw. Default: the labeled one, or else the first.
            max_points: Maximum number of points. A larger graph is sampled.
            as_of: Use only the edges strictly before this time.

        Returns:
            A Matplotlib figure, which a notebook displays and `savefig` writes.
        """
        from graphsage.report.plots import plot_embeddings

        source = get_graph_source(graph)
        return plot_embeddings(
            self._fitted_model, source, color=color, node_type=node_type, max_points=max_points, as_of=as_of
        )

    def live(self, graph: Graph) -> "LiveGraph":
        """Hold `graph` and every layer's outputs in memory, so that updates and queries take milliseconds.

        Args:
            graph: The initial graph. Updates do not modify it.

        Returns:
            A graph that accepts updates and answers queries with this model.
        """
        from graphsage.api.live import LiveGraph

        return LiveGraph(self._fitted_model, get_graph_source(graph))

    def encode(self, graph: Graph | Sequence[Graph]) -> Graph:
        """Apply the model's column encoders.

        Args:
            graph: A graph with the columns of the training graph.

        Returns:
            The graph of tensors that the network reads, with nodes in the order of `graph.ids`.
        """
        return wrap_graph_source(self._fitted_model.encode(get_graph_source(graph)))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the network as ONNX, for any number of nodes and edges. `onnx_inputs` builds its inputs.

        The trees of a blend are left out, and a warning then gives the score of the network alone.

        Args:
            path: The file to write, whose name ends in `.onnx`.
        """
        export_onnx(self._fitted_model, path)

    def onnx_inputs(self, graph: Graph) -> dict[str, np.ndarray]:
        """Build the inputs of the exported network.

        Args:
            graph: A graph with the columns of the training graph.

        Returns:
            Arrays by input name, with nodes in the order of `graph.ids`.
        """
        return build_onnx_inputs(self._fitted_model.encode(get_graph_source(graph)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its report atomically.

        Args:
            path: The directory to write. If it exists, it must be empty or hold another model.
        """
        save_model(self._fitted_model, Path(path), report_html=render_report(self._fitted_model))


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that any release saved. No code from the directory is executed.

    Args:
        path: The model's directory.

    Returns:
        The model, on the CPU.

    Raises:
        InputError: If `path` is not a model, is corrupt, or was written by a newer release.
    """
    return Model(load_model(Path(path)))


def get_fitted_model(model: Model) -> FittedModel:
    """Return the internal object behind `model`, for the package's own adapters."""
    return model._fitted_model
