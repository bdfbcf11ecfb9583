"""Fitted models side by side on the same examples, with a paired bootstrap interval on each difference."""

import logging
from collections.abc import Mapping
from functools import reduce

import numpy as np
import pandas as pd

from graphsage.data.convert import GraphSource
from graphsage.data.split import Split
from graphsage.diagnostics.bootstrap import Bootstrap
from graphsage.errors import InputError, format_count, quote_value
from graphsage.io.reader import TableInput
from graphsage.model.fitted_model import FittedModel
from graphsage.targets.base import Target
from graphsage.tasks.base import ScoredExamples

logger = logging.getLogger(__name__)

_SUBSETS = {"test": Split.TEST, "val": Split.VAL}
# Models that agree in these roles, in their task and in their type of label predict the same thing.
_LABEL_ROLES = ("label", "node_type", "relation", "label_event", "label_aggregate", "horizon")


def compare_fitted_models(
    models: Mapping[str, FittedModel],
    source: GraphSource,
    *,
    subset: str = "test",
    metric: str | None = None,
    split: object = None,
    label: object = None,
    labels: TableInput | None = None,
    as_of: object = None,
) -> pd.DataFrame:
    """Return a row for each of `models`. `api.training.compare_fitted` documents the arguments and the columns."""
    if subset not in _SUBSETS:
        raise InputError(f"`subset` must be one of {', '.join(_SUBSETS)}, not {quote_value(subset)}.")
    targets = _select_targets(models, metric)
    all_examples = []
    for model in models.values():
        with model.start_query(source, as_of) as session:
            all_examples.append(model.score_examples(session, split=split, label=label, labels=labels))
    common_rows = _find_common_rows(all_examples, subset)

    metric = targets[0].primary_metric
    example_count = len(common_rows[0])
    entity_indices = all_examples[0].entity_indices[common_rows[0]]
    bootstrap = Bootstrap(example_count, targets[0].num_outputs, entity_indices.take)
    values = []
    resampled_values = []
    for target, examples, rows in zip(targets, all_examples, common_rows, strict=True):
        value = target.compute_primary_metric(examples.outputs[rows], examples.y_true[rows])
        if value is None:
            raise InputError(f"{metric} is undefined on these {subset} examples. Choose another `metric`.")
        values.append(value)
        sample = rows[bootstrap.sample]
        resampled_values.append(bootstrap.resample_metric(target, examples.outputs[sample], examples.y_true[sample]))

    differences = np.array(values) - values[0]
    margins = np.array([bootstrap.compute_margin(resampled - resampled_values[0]) for resampled in resampled_values])
    return pd.DataFrame(
        {
            "model": list(models),
            metric: values,
            "difference": differences,
            "low": differences - margins,
            "high": differences + margins,
            "examples": example_count,
        }
    )


def _select_targets(models: Mapping[str, FittedModel], metric: str | None) -> list[Target]:
    """Return each model's target with one primary metric, or raise InputError unless all predict the same label."""
    if len(models) < 2:
        raise InputError(f"A comparison needs two different models or more, not {len(models)}.")
    targets = []
    label_keys = set()
    for name, model in models.items():
        target = model.state.target
        if target is None:
            raise InputError(f"Model {quote_value(name)} predicts no `label`, so it has no examples. Use evaluate.")
        label_roles = [getattr(model.state.roles, role) for role in _LABEL_ROLES]
        label_keys.add((model.task.name, target.label_type, *label_roles))
        if len(label_keys) > 1:
            raise InputError(f"Model {quote_value(name)} predicts another label than the first model.")
        metric = metric or target.primary_metric
        targets.append(target.select_metric(metric))
    return targets


def _find_common_rows(all_examples: list[ScoredExamples], subset: str) -> list[np.ndarray]:
    """Return for each model the rows of the examples that are in `subset` for all models, in the same order."""
    rows_by_key = []
    for examples in all_examples:
        rows = np.flatnonzero(examples.splits == _SUBSETS[subset])
        keys = pd.DataFrame({"entity": examples.entity_indices[rows]})
        keys["time"] = 0.0 if examples.times is None else examples.times[rows]
        keys["repeat"] = keys.groupby(["entity", "time"]).cumcount()
        rows_by_key.append(pd.Series(rows, pd.MultiIndex.from_frame(keys)))
    common_keys = reduce(pd.MultiIndex.intersection, [rows.index for rows in rows_by_key])
    remedy = "Train them with the same `split` column, or the same `seed`."
    if not len(common_keys):
        raise InputError(f"No example is a {subset} example of every model. {remedy}")
    if len(common_keys) < max(map(len, rows_by_key)):
        example_count = format_count(len(common_keys), f"{subset} example")
        logger.warning(f"The models have different splits, and only {example_count} in common. {remedy}")
    return [rows.reindex(common_keys).to_numpy(copy=True) for rows in rows_by_key]
