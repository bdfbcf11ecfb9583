"""The public `fit`, `tune`, `compare` and `compare_fitted`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Never, cast

import pandas as pd
from numpy.typing import ArrayLike

from graphsage.api.graph import Graph, get_graph_source
from graphsage.api.model import Model, get_fitted_model, load
from graphsage.errors import InputError
from graphsage.io.reader import TableInput
from graphsage.io.toml import read_options
from graphsage.model.compare import compare_models
from graphsage.model.compare_fitted import compare_fitted_models
from graphsage.model.fit import DEFAULT_CHECKPOINT_SECONDS, fit_model
from graphsage.model.tune import tune_model
from graphsage.nn.losses import PairLoss
from graphsage.runtime.callbacks import EpochCallback

_DEFAULT_TUNING_MINUTES = 10.0
# The parameters of `fit` that are not fields of an option group in `config`.
_CALL_PARAMETERS = ("graph", "loss", "from_model", "checkpoint", "checkpoint_seconds", "resume", "unknown_options")


def fit(
    graph: Graph | Sequence[Graph],
    *,
    label: str | ArrayLike | None = None,
    labels: TableInput | None = None,
    unlabeled: object = None,
    task: str | None = None,
    split: str | ArrayLike | Mapping[str, ArrayLike] | None = None,
    sample_weight: str | ArrayLike | None = None,
    id: str | None = None,
    source: str | None = None,
    target: str | None = None,
    ignore: str | Sequence[str] | None = None,
    column_type: str | Sequence[str] | Mapping[str, str] | None = None,
    text_model: str | None = None,
    weight: str | None = None,
    edge_feature: str | Sequence[str] | None = None,
    directed: bool | None = None,
    graph_id: str | None = None,
    node_type: str | None = None,
    relation: str | None = None,
    time: str | None = None,
    label_time: str | ArrayLike | None = None,
    label_delay: str | float | None = None,
    label_event: str | None = None,
    label_aggregate: str | None = None,
    horizon: str | float | None = None,
    schema: str | os.PathLike[str] | None = None,
    node_time: str | None = None,
    table_time: str | Sequence[str] | Mapping[str, str] | None = None,
    as_of: object = None,
    window: str | float | None = None,
    recent: int | None = None,
    inductive: bool | None = None,
    estimator: str | None = None,
    metric: str | None = None,
    class_weight: str | None = None,
    time_limit: str | float | None = None,
    refit: bool | None = None,
    layers: int | None = None,
    hidden: int | None = None,
    aggr: str | Sequence[str] | None = None,
    dropout: float | None = None,
    residual: bool | str | None = None,
    norm: str | None = None,
    jk: str | None = None,
    shortcuts: int | None = None,
    known_labels: bool | str | None = None,
    node_vectors: bool | str | None = None,
    epochs: int | None = None,
    patience: int | None = None,
    lr: float | None = None,
    weight_decay: float | None = None,
    batch_size: int | None = None,
    fanout: Sequence[int] | str | None = None,
    sampler: str | None = None,
    sample: int | None = None,
    precision: str | None = None,
    seed: int | None = None,
    config: str | os.PathLike[str] | None = None,
    callback: EpochCallback | None = None,
    loss: PairLoss | None = None,
    from_model: Model | str | os.PathLike[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = DEFAULT_CHECKPOINT_SECONDS,
    resume: bool = False,
    device: str | None = None,
    memory: str | None = None,
    threads: int | None = None,
    quiet: bool | None = None,
    **unknown_options: Never,
) -> Model:
    """Train a model. The keywords are the options of `graphsage train`; one left as None is chosen from the data.

    Args:
        graph: The training graph, or a list of graphs whose `graph_label` is to be predicted.
        label: The column to predict, or an array with a row for each node or graph. Blank cells are unlabeled. A
            pandas Series that is indexed by id is matched by its index, here and for `split` and `label_time`.
        unlabeled: One or more label values that mean "no label", such as -1. With "none", every value is a label.
        labels: A table or path with the columns id, `time`, `label` and perhaps `split`. An id may have many rows.
        task: "node", "graph", "link", "rank" or "embed". Default: by the table that has the label, else "embed".
        split: A column of "train", "val" and "test", an array of them, or a mapping from them to row indices.
        sample_weight: A column, or an array, with each example's weight in the loss. Metrics stay unweighted.
        id: The node id column.
        source: The edge source column.
        target: The edge target column.
        ignore: Columns to leave out.
        column_type: The types of columns, as `{"zip": "category"}` or `"zip=category"`.
        text_model: The name of a sentence-transformers model for the text columns. Default: hashed words.
        weight: The edge weight column.
        edge_feature: Edge columns to learn from.
        directed: Whether to keep the edges' direction, and aggregate in- and out-neighbors separately.
        graph_id: The node column that names each node's graph.
        node_type: The type of node to label. Default: the one that has the label.
        relation: The relation whose edges to predict. Default: the first.
        time: The edge time column. Every example then sees only earlier edges.
        label_time: The column, or an array, with the time as of which each label holds. For the label of an edge,
            the column with the time at which it became known.
        label_delay: How long after its time a label becomes known, such as "30d" or 0.
        label_event: Derive the labels of `node_type` from the rows of this table after each cutoff, as "TABLE" or
            "TABLE.COLUMN".
        label_aggregate: "any" (the default), "none", "count", "sum", "mean", "min" or "max" of those rows.
        horizon: The length of time that a label covers, such as "90d".
        schema: For a graph from `Graph.from_database`: a TOML file with its keys, times and unused columns.
        node_time: The node column with the time from which each node exists.
        table_time: The time columns of single node types and relations, as `{"user:rates:movie": "date"}`.
        as_of: Train on the edges strictly before this time.
        window: With `time`: the maximum age of a visible edge, such as "30d".
        recent: With `time`: the maximum number of visible edges of each node, newest first. Default: 20.
        inductive: Whether to keep validation and test nodes, and their edges, out of training.
        estimator: "network"; "trees", boosted on neighborhood aggregates; or "auto", which blends both by validation.
            Default: "auto", or "network" if an option such as `layers` or `epochs` describes the network.
        metric: The key of `Model.metrics` that model selection and early stopping optimize.
        class_weight: "balanced" gives all classes the same total weight in the loss.
        time_limit: Seconds, or a span such as "5m", after which training stops. Scoring the model takes some more.
        refit: Whether to train again on all examples, after `Model.metrics` are measured.
        layers: Number of layers.
        hidden: Width of each layer.
        aggr: The aggregator. "max+sum" or a list combines several; "mean,max" names one for each layer.
        dropout: Dropout probability of hidden values.
        residual: Whether to add each layer's input to its output.
        norm: "layer_norm", "batch_norm" or "none".
        jk: Jumping knowledge: "cat", "max" or "none".
        shortcuts: Add edges to the nodes with the highest personalized PageRank within this many hops.
        known_labels: Whether other nodes' training labels are inputs.
        node_vectors: Whether to learn a vector for each node.
        epochs: Maximum number of passes over the training examples.
        patience: Number of validations without improvement after which training stops.
        lr: Adam's learning rate.
        weight_decay: Adam's L2 penalty.
        batch_size: Examples in each step, for each worker.
        fanout: Neighbors to sample at each hop, nearest first. -1 takes all.
        sampler: "uniform", "labor", or "none" for the whole graph in every step.
        sample: Train on a well-connected sample of this many nodes.
        precision: "fp32" or "bf16".
        seed: The random seed. Default: 0.
        config: A TOML file of these options, such as a model's `options.toml`. A keyword overrides the file.
        callback: A function that receives an `EpochReport` after each epoch of each network.
        loss: For a model of edges without a label: a loss like `gs.nn.two_margin_loss`.
        from_model: A model or its directory, whose options, encoders and weights training starts from.
        checkpoint: A file in which progress is saved between epochs.
        checkpoint_seconds: Minimum time between checkpoints.
        resume: Whether to continue from `checkpoint`.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        memory: A memory budget, such as "2GB". Larger arrays go to disk.
        threads: Number of compute threads.
        quiet: Whether to hide progress. Notices about the data are still shown.
        unknown_options: Any other keyword raises `InputError`, which names the closest option.

    Returns:
        The model with the best validation score. Its `metrics` hold the validation and test scores.

    Raises:
        InputError: If the data or an option is invalid.
    """
    options = {name: value for name, value in locals().items() if name not in _CALL_PARAMETERS}
    if from_model is not None and not isinstance(from_model, Model):
        from_model = load(from_model)
    fitted_model = fit_model(
        get_graph_source(graph),
        _merge_config_file(options | unknown_options),
        loss=loss,
        base_model=None if from_model is None else get_fitted_model(from_model),
        checkpoint=None if checkpoint is None else Path(checkpoint),
        checkpoint_seconds=checkpoint_seconds,
        resume=resume,
    )
    return Model(fitted_model)


def tune(graph: Graph | Sequence[Graph], minutes: float | None = None, **options: object) -> Model:
    """Search for the best hyperparameters of any task. The defaults are tried first.

    Args:
        graph: The training graph, or a list of graphs.
        minutes: The time limit. Default: 10. The result depends on how many trials fit into it.
        options: The column, training and runtime keywords of `gs.fit`. Those that are given stay fixed.

    Returns:
        The model with the best validation score.
    """
    options = _merge_config_file(options | {"minutes": minutes})
    given_minutes = options.pop("minutes")
    minutes = _DEFAULT_TUNING_MINUTES if given_minutes is None else cast(float, given_minutes)
    return Model(tune_model(get_graph_source(graph), options, minutes=minutes))


def compare(graph: Graph | Sequence[Graph], seeds: int = 3, **options: object) -> pd.DataFrame:
    """Compare aggregators and depths with two baselines, on the validation examples. Test examples are not used.

    Args:
        graph: The training graph, or a list of graphs.
        seeds: Number of runs of each network.
        options: The column, training and runtime keywords of `gs.fit`. `aggr` or `layers` fixes that choice.

    Returns:
        A row for each model, with `model`, two mean validation metrics, `seconds`, and each metric's standard
        deviation over the seeds as `<metric>_spread`.
    """
    return compare_models(get_graph_source(graph), _merge_config_file(options), seed_count=seeds)


def compare_fitted(
    models: Mapping[str, Model] | Sequence[Model],
    graph: Graph | Sequence[Graph],
    *,
    subset: str = "test",
    metric: str | None = None,
    split: object = None,
    label: object = None,
    labels: TableInput | None = None,
    as_of: object = None,
) -> pd.DataFrame:
    """Score models of one label on the same examples, with a paired bootstrap interval on each difference.

    Args:
        models: Two or more models, by name or as a list. The others are compared with the first.
        graph: The graph with the labels.
        subset: "test" or "val". Only the examples that are in this split for every model are scored.
        metric: A key of `Model.metrics`. Default: the one that the first model's report opens with.
        split: As in `Model.evaluate`.
        label: As in `Model.evaluate`.
        labels: As in `Model.evaluate`.
        as_of: Use only the edges strictly before this time.

    Returns:
        A row for each model, with `model`, the metric, its `difference` from the first model's, the 95% interval of
        that as `low` and `high`, and the number of `examples`.

    Raises:
        InputError: If the models predict different labels or none, or have no example of `subset` in common.
    """
    named_models = list(models.items() if isinstance(models, Mapping) else enumerate(models))
    for _, model in named_models:
        if not isinstance(model, Model):
            raise InputError(f"`models` must hold `gs.Model` objects, not a {type(model).__name__}. Use `gs.load`.")
    return compare_fitted_models(
        {str(name): get_fitted_model(model) for name, model in named_models},
        get_graph_source(graph),
        subset=subset,
        metric=metric,
        split=split,
        label=label,
        labels=labels,
        as_of=as_of,
    )


def _merge_config_file(options: Mapping[str, object]) -> dict[str, object]:
    """Return `options` without `config`, and with that file's value for each option that is not given."""
    keywords = dict(options)
    path = keywords.pop("config", None)
    if path is None:
        return keywords
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"`config` is the path of a TOML file, not a {type(path).__name__}. Pass options as keywords.")
    given = {name: value for name, value in keywords.items() if value is not None}
    return keywords | read_options(Path(path)) | given
