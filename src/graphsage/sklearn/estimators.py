"""The classifier and the regressor."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, check_is_fitted, column_or_1d

from graphsage.api.graph import Graph, get_graph_source
from graphsage.api.runtime import using
from graphsage.api.training import fit
from graphsage.config import ColumnRoles
from graphsage.data.convert import to_dataset
from graphsage.errors import InputError, format_examples
from graphsage.runtime.callbacks import EpochCallback
from graphsage.sklearn.examples import build_label_options, read_id_frame


@dataclass(eq=False, repr=False)
class GraphSAGEEstimator(BaseEstimator):
    """The parameters of both estimators. All but `graph` are keywords of `gs.fit`, and None is its default.

    Attributes:
        graph: The graph, with its column roles. Predictions use the value that it has then, so
            `set_params(graph=newer)` applies a fitted estimator to later nodes.
        model_: The fitted `gs.Model`. That of a classifier predicts indices into `classes_`.
    """

    graph: Graph | None = None
    _: KW_ONLY
    node_type: str | None = None
    ignore: str | Sequence[str] | None = None
    inductive: bool | None = None
    estimator: str | None = None
    metric: str | None = None
    class_weight: str | None = None
    time_limit: str | float | None = None
    refit: bool | None = None
    layers: int | None = None
    hidden: int | None = None
    aggr: str | Sequence[str] | None = None
    dropout: float | None = None
    residual: bool | str | None = None
    norm: str | None = None
    jk: str | None = None
    shortcuts: int | None = None
    known_labels: bool | str | None = None
    node_vectors: bool | str | None = None
    window: str | float | None = None
    recent: int | None = None
    epochs: int | None = None
    patience: int | None = None
    lr: float | None = None
    weight_decay: float | None = None
    batch_size: int | None = None
    fanout: Sequence[int] | str | None = None
    sampler: str | None = None
    sample: int | None = None
    precision: str | None = None
    seed: int | None = None
    callback: EpochCallback | None = None
    device: str | None = None
    memory: str | None = None
    threads: int | None = None
    quiet: bool = True

    def __sklearn_clone__(self) -> Self:
        """Return an unfitted copy that shares `graph` and `callback`, which `clone` would otherwise copy deeply."""
        template = copy.copy(self)
        template.set_params(graph=None, callback=None)
        clone: Self = BaseEstimator.__sklearn_clone__(template)
        clone.set_params(graph=self.graph, callback=self.callback)
        return clone

    def _fit_model(
        self, ids: ArrayLike, y: np.ndarray, *, label_type: str, label_name: object, sample_weight: ArrayLike | None
    ) -> None:
        graph = self._get_graph()
        given_roles = ColumnRoles.from_options({"node_type": self.node_type, "ignore": self.ignore})
        source = get_graph_source(graph)
        dataset = to_dataset(source, given_roles, ColumnRoles())
        if dataset.is_typed and dataset.roles.node_type not in dataset.nodes:
            raise InputError(f"Name the type of the nodes in X with `node_type`: {format_examples(dataset.nodes)}.")
        graph_ignore = to_dataset(source, ColumnRoles(), ColumnRoles()).roles.ignore if given_roles.ignore else ()
        dataset = replace(dataset, roles=replace(dataset.roles, ignore=(*dataset.roles.ignore, *graph_ignore)))
        label_options = build_label_options(
            dataset, read_id_frame(ids), y, label_type=label_type, label_name=label_name, sample_weight=sample_weight
        )
        self.model_ = fit(**self.get_params(deep=False) | label_options)

    def _predict_columns(self, ids: ArrayLike, *, probabilities: bool = False) -> pd.DataFrame:
        check_is_fitted(self)
        with using(device=self.device, memory=self.memory, threads=self.threads, quiet=self.quiet):
            return self.model_.predict(self._get_graph(), only=read_id_frame(ids), probabilities=probabilities)

    def _get_graph(self) -> Graph:
        if not isinstance(self.graph, Graph):
            raise InputError(f"`graph` must be a gs.Graph, not {type(self.graph).__name__}.")
        return self.graph


class GraphSAGEClassifier(ClassifierMixin, GraphSAGEEstimator):
    """Classifies the nodes of `graph`. The parameters are those of `GraphSAGEEstimator`.

    Attributes:
        classes_: The sorted classes.
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on the labels `y`, of which 15% are held out for validation. No label in `graph` is read.

        Args:
            X: Node ids, or a table of ids and a column `time`.
            y: The class of each row of `X`.
            sample_weight: The weight of each row in the loss.

        Returns:
            This estimator.
        """
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        classes, indices = np.unique(labels, return_inverse=True)
        self._fit_model(X, indices, label_type="category", label_name=_get_name(y), sample_weight=sample_weight)
        self.classes_ = classes
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class of each node in `X`. Of two classes, `model_.threshold` decides."""
        indices = self._predict_columns(X)["prediction"].to_numpy(int)
        return self.classes_[indices]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the calibrated probabilities `[len(X), len(classes_)]`."""
        predictions = self._predict_columns(X, probabilities=True)
        names = [f"p_{index}" for index in range(len(self.classes_))]
        # With times, a class may occur only in the validation period.
        probabilities = predictions.reindex(columns=names, fill_value=0.0).to_numpy(float)
        return probabilities / probabilities.sum(axis=1, keepdims=True)


class GraphSAGERegressor(RegressorMixin, GraphSAGEEstimator):
    """Predicts a number for the nodes of `graph`. The parameters are those of `GraphSAGEEstimator`."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on the labels `y`, of which 15% are held out for validation. No label in `graph` is read.

        Args:
            X: Node ids, or a table of ids and a column `time`.
            y: A number for each row of `X`.
            sample_weight: The weight of each row in the loss.

        Returns:
            This estimator.
        """
        labels = column_or_1d(y, dtype=np.float64, warn=True)
        assert_all_finite(labels, input_name="y")
        self._fit_model(X, labels, label_type="number", label_name=_get_name(y), sample_weight=sample_weight)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the prediction for each node in `X`."""
        return self._predict_columns(X)["prediction"].to_numpy(float)


def _get_name(y: ArrayLike) -> object:
    """Return the column name of a Series or of a table with one column, or None."""
    return y.columns[0] if isinstance(y, pd.DataFrame) else getattr(y, "name", None)
