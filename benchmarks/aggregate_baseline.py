"""Gradient boosting on generic neighborhood aggregates: what a data scientist would use instead of a GNN.

No feature is written for a particular dataset. Every temporal aggregate reads strictly earlier events only.
"""

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

WINDOW_DAYS = (1, 7, 30, 90, 365)
RECENT_COUNTS = (1, 3, 10, 30, 10**9)
MAX_CATEGORIES = 8

_BOOSTING_OPTIONS = {
    "max_iter": 1000,
    "learning_rate": 0.03,
    "max_features": 0.2,
    "max_leaf_nodes": 15,
    "early_stopping": True,
    "n_iter_no_change": 50,
}


def encode_columns(table: pd.DataFrame) -> np.ndarray:
    """Numbers as they are, and an indicator for each of a column's most frequent values."""
    columns = [np.empty((len(table), 0))]
    for _, column in table.items():
        counts = column.value_counts()
        if pd.api.types.is_numeric_dtype(column):
            columns += [column.to_numpy(float, na_value=np.nan)] + [column.isna().to_numpy()] * bool(
                column.isna().any()
            )
        has_few_values = len(counts) > 2 and counts.head(MAX_CATEGORIES).sum() > len(column) / 2
        if has_few_values or column.dtype.kind not in "iufb":
            columns += [column.eq(value).fillna(False).to_numpy(bool) for value in counts.index[:MAX_CATEGORIES]]
    return np.column_stack(columns).astype(float)


def aggregate_neighbors(nodes: pd.DataFrame, edges: pd.DataFrame) -> np.ndarray:
    """Own columns and degrees; their one-hop mean, maximum and minimum; and the two-hop mean and maximum."""
    index = pd.Index(nodes["id"])
    endpoints = index.get_indexer(edges["src"]), index.get_indexer(edges["dst"])
    multiplicity = scipy.sparse.csr_array((np.ones(len(edges)), endpoints), shape=(len(nodes),) * 2)
    multiplicity = multiplicity + multiplicity.T
    adjacency = (multiplicity > 0).astype(float).tocsr()
    degrees = adjacency.sum(1)

    def reduce_rows(operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        result = np.zeros_like(values)
        starts = adjacency.indptr[:-1][degrees > 0]
        for column in range(values.shape[1]):
            result[degrees > 0, column] = operation.reduceat(values[adjacency.indices, column], starts)
        return result

    own = encode_columns(nodes.drop(columns=["id", "label", "split"]))
    own = np.c_[np.where(np.isnan(own), np.nanmean(own, 0), own), degrees, multiplicity.sum(1)]
    mean = adjacency @ own / np.maximum(degrees, 1)[:, None]
    second_mean = adjacency @ mean / np.maximum(degrees, 1)[:, None]
    return np.c_[
        own,
        mean,
        reduce_rows(np.maximum, own),
        reduce_rows(np.minimum, own),
        second_mean,
        reduce_rows(np.maximum, mean),
    ]


def aggregate_history(
    keys: pd.Series, times: pd.Series, values: np.ndarray, query_keys: pd.Series, cutoffs: pd.Series
) -> np.ndarray:
    """For each (key, cutoff): event counts in windows, the ages of events, and means over the newest events."""
    codes = pd.factorize(pd.concat([keys, query_keys]))[0].astype(np.int64) << 36
    seconds, cutoff_seconds = (column.to_numpy("datetime64[s]").astype(np.int64) + 2**34 for column in (times, cutoffs))
    order = np.argsort(codes[: len(keys)] + seconds, kind="stable")
    sorted_keys, query_codes = (codes[: len(keys)] + seconds)[order], codes[len(keys) :]
    starts, stops = (
        np.searchsorted(sorted_keys, query_codes),
        np.searchsorted(sorted_keys, query_codes + cutoff_seconds),
    )
    sums, counts = (
        np.pad(part[order].cumsum(0), ((1, 0), (0, 0))) for part in (np.nan_to_num(values), ~np.isnan(values))
    )
    features = [stops - starts]
    features += [
        stops - np.searchsorted(sorted_keys, query_codes + cutoff_seconds - 86_400 * days) for days in WINDOW_DAYS
    ]
    for recent_count in RECENT_COUNTS:
        firsts = np.maximum(starts, stops - recent_count)
        ages = query_codes + cutoff_seconds - sorted_keys[np.minimum(firsts, len(keys) - 1)]
        with np.errstate(invalid="ignore", divide="ignore"):
            features += [
                np.where(stops > starts, ages, np.nan),
                (sums[stops] - sums[firsts]) / (counts[stops] - counts[firsts]),
            ]
    return np.column_stack(features)


def aggregate_edge_history(edges: pd.DataFrame) -> np.ndarray:
    """The histories of both endpoints in both directions, and of the pair in both directions."""
    values = encode_columns(edges.drop(columns=["src", "dst", "time", "split"]))
    sources = edges["src"]
    targets = edges["dst"]
    pairs = sources.astype(str) + ">" + targets.astype(str)
    reversed_pairs = targets.astype(str) + ">" + sources.astype(str)
    key_pairs = [(key, query) for key in (sources, targets) for query in (sources, targets)] + [
        (pairs, pairs),
        (pairs, reversed_pairs),
    ]
    return np.hstack([aggregate_history(key, edges["time"], values, query, edges["time"]) for key, query in key_pairs])


def aggregate_entity_history(
    labels: pd.DataFrame, key: str, event_tables: list[pd.DataFrame], time_column: str
) -> np.ndarray:
    parts = []
    for table in event_tables:
        foreign_keys = [name for name in table if name.endswith("Id") and name != "statusId"]
        values = encode_columns(table.drop(columns=[time_column, *foreign_keys]))
        parts.append(aggregate_history(table[key], table[time_column], values, labels[key], labels["time"]))
    return np.hstack(parts)


def fit_and_predict(features: np.ndarray, examples: pd.DataFrame, *, loss: str, seed: int) -> np.ndarray:
    """Train on the `train` rows, stop early on the `val` rows, and predict all rows."""
    labels = examples["label"].to_numpy()
    is_train = examples["split"] == "train"
    is_val = examples["split"] == "val"
    features = features[:, (~np.isnan(features[is_train])).any(0)]
    options = _BOOSTING_OPTIONS | {"random_state": seed}
    is_regression = examples["label"].nunique() > 2
    model = (
        HistGradientBoostingRegressor(loss, **options) if is_regression else HistGradientBoostingClassifier(**options)
    )
    model.fit(features[is_train], labels[is_train], X_val=features[is_val], y_val=labels[is_val])
    return model.predict(features) if is_regression else model.predict_proba(features)[:, 1]
