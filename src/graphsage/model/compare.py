"""Aggregators and depths side by side, with two baselines."""

import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphsage.config import validate_integer
from graphsage.data.convert import GraphSource
from graphsage.data.split import Split
from graphsage.diagnostics.baselines import fit_baselines
from graphsage.diagnostics.names import BOOSTING_NAME
from graphsage.errors import format_count
from graphsage.model.fit import prepare_search, reject_options
from graphsage.runtime.context import suppress_progress
from graphsage.tasks.base import Task
from graphsage.tasks.data_module import DataModule
from graphsage.training.defaults import resolve_hyperparameters
from graphsage.training.hyperparameters import Hyperparameters

logger = logging.getLogger(__name__)

_AGGREGATORS = ("mean", "max", "sum")
_FULL_BATCH_DEPTHS = (1, 2, 4)
_SAMPLED_DEPTHS = (1, 2)  # A sampled neighborhood of four hops is too large.
_MAX_SEEDS = 1000
_BOOSTING_NAME = "features only (boosting)"


def compare_models(source: GraphSource, options: Mapping[str, object], *, seed_count: int) -> pd.DataFrame:
    """Return a row for each model, with the mean and standard deviation of its validation metrics over seeds."""
    seed_count = validate_integer("seeds", seed_count, 1, _MAX_SEEDS)
    reject_options(options, ("estimator", "refit", "time_limit"), operation="compare")
    rows = []
    with prepare_search(source, options, operation="compare") as (task, data_module):
        for name, hyperparameters in _iter_candidates(task, data_module):
            logger.info("Trying %s.", name)
            for seed_offset in range(seed_count):
                torch.default_generator.manual_seed(data_module.config.seed + seed_offset)
                start_time = time.perf_counter()
                outputs = _predict_with_network(data_module, hyperparameters)
                rows.append(_build_row(data_module, name, outputs, start_time))

        logger.info("Trying %s.", _BOOSTING_NAME)
        start_time = time.perf_counter()
        boosting_outputs = _predict_with_trees(data_module)
        if boosting_outputs is not None:
            rows.append(_build_row(data_module, _BOOSTING_NAME, boosting_outputs, start_time))
        metric_names = ["r2", "rmse"] if data_module.stats.is_regression else ["f1", "log_loss"]

    groups = pd.DataFrame(rows).reindex(columns=["model", *metric_names, "seconds"]).groupby("model", sort=False)
    deviations = groups[metric_names].std(ddof=0).add_suffix("_spread")
    return groups.mean().join(deviations).reset_index()


def _iter_candidates(task: Task, data_module: DataModule) -> Iterator[tuple[str, Hyperparameters]]:
    """Yield named variations of the default network. Options that the user gave stay fixed."""
    stats = data_module.stats
    config = replace(data_module.config, known_labels=data_module.config.known_labels or "off")
    presets = task.choose_hyperparameters(stats, config)
    base = next((preset for preset in presets if preset.architecture.aggr != "gcn"), presets[0])
    depths = _FULL_BATCH_DEPTHS if base.sampling.fanout is None else _SAMPLED_DEPTHS
    variations = [
        resolve_hyperparameters(base.override(aggr=aggr, num_layers=depth), stats, config)
        for aggr, depth in product(_AGGREGATORS, depths)
    ]
    for variation in dict.fromkeys(variations):
        architecture = variation.architecture
        yield f"{architecture.aggr}, {format_count(architecture.num_layers, 'layer')}", variation
    gcn_config = replace(config, aggr="gcn", residual="off", norm="none")
    yield "GCN-style", resolve_hyperparameters(base.override(num_layers=2), stats, gcn_config)


def _predict_with_network(data_module: DataModule, hyperparameters: Hyperparameters) -> Tensor:
    with suppress_progress():
        trainer = data_module.create_trainer(hyperparameters).run()
        trainer.finalize()
    return trainer.network.predict(data_module.val.graph, data_module.val.indices, data_module.val.cutoffs)


def _predict_with_trees(data_module: DataModule) -> Tensor | None:
    validation = data_module.get_labeled_examples(Split.VAL)
    baselines = fit_baselines(data_module.target, data_module.get_labeled_examples(Split.TRAIN), validation)
    if not baselines:
        return None
    return baselines[BOOSTING_NAME].predict(validation.gather_features(np.arange(len(validation.y_true))))


def _build_row(data_module: DataModule, name: str, outputs: Tensor, start_time: float) -> dict[str, object]:
    y_true = data_module.val.y_true
    metrics = data_module.target.calibrate(outputs, y_true).compute_metrics(outputs, y_true)
    return {"model": name, "seconds": time.perf_counter() - start_time, **metrics}
