"""The default model on business data, beside gradient boosting on aggregates, as a Markdown table."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import aggregate_baseline
import numpy as np
import pandas as pd
from common import DEFAULT_DATA_DIRECTORY, print_header, print_row, read_tables, time_call
from sklearn.metrics import average_precision_score, mean_absolute_error, r2_score, roc_auc_score

import graphsage as gs
from graphsage.api.model import get_fitted_model
from graphsage.diagnostics.names import NETWORK_NAME, TREES_NAME

SCORERS = {
    "average_precision": average_precision_score,
    "mae": mean_absolute_error,
    "r2": r2_score,
    "roc_auc": roc_auc_score,
}


class Job(NamedTuple):
    """One dataset, as the input of `gs.fit` and of the baseline. `examples` has the columns `label` and `split`."""

    open_graph: Callable[[], gs.Graph]
    options: dict[str, object]
    examples: pd.DataFrame
    build_baseline_features: Callable[[], np.ndarray]


def load_node_job(name: str, data_directory: Path) -> Job:
    nodes, edges = read_tables(data_directory / name, "nodes", "edges")
    build_features = partial(aggregate_baseline.aggregate_neighbors, nodes, edges)
    return Job(partial(gs.Graph.from_tables, nodes, edges), {"label": "label"}, nodes, build_features)


def load_bitcoin_job(data_directory: Path) -> Job:
    (edges,) = read_tables(data_directory / "bitcoin_fraud", "edges")
    options = {"label": "label", "time": "time", "directed": True, "label_delay": 0}
    build_features = partial(aggregate_baseline.aggregate_edge_history, edges)
    return Job(partial(gs.Graph.from_tables, None, edges), options, edges, build_features)


def load_churn_job(data_directory: Path) -> Job:
    ratings = pd.read_csv(data_directory / "movielens_small/raw/ratings.csv", usecols=range(4))
    ratings["timestamp"] = pd.to_datetime(ratings["timestamp"], unit="s")
    (labels,) = read_tables(data_directory / "movielens_churn", "labels")
    return Job(
        partial(gs.Graph.from_tables, None, {"user:rates:movie": ratings}, source="userId", target="movieId"),
        {"labels": labels, "time": "timestamp", "edge_feature": "rating", "node_type": "user"},
        labels,
        partial(aggregate_baseline.aggregate_entity_history, labels, "userId", [ratings], "timestamp"),
    )


def load_formula1_job(task_name: str, data_directory: Path, **options: object) -> Job:
    directory = data_directory / "formula1"
    (labels,) = read_tables(directory / "tasks", task_name)
    event_tables = read_tables(directory, "results", "standings", "qualifying")
    build_features = partial(aggregate_baseline.aggregate_entity_history, labels, "driverId", event_tables, "date")
    return Job(partial(gs.Graph.from_database, directory), {"labels": labels, **options}, labels, build_features)


JOBS = {
    "bitcoin_fraud": ("average_precision", load_bitcoin_job),
    "movielens_churn": ("roc_auc", load_churn_job),
    "driver-dnf": ("roc_auc", partial(load_formula1_job, "driver-dnf")),
    "driver-position": ("mae", partial(load_formula1_job, "driver-position", metric="mae")),
    "airports": ("r2", partial(load_node_job, "airports")),
    "us_county": ("r2", partial(load_node_job, "us_county")),
    "amazon_fraud": ("average_precision", partial(load_node_job, "amazon_fraud")),
}


def score_baseline(job: Job, features: np.ndarray, metric: str, seed: int) -> float:
    loss = "absolute_error" if metric == "mae" else "squared_error"
    predictions = aggregate_baseline.fit_and_predict(features, job.examples, loss=loss, seed=seed)
    is_test = (job.examples["split"] == "test").to_numpy()
    return SCORERS[metric](job.examples["label"][is_test], predictions[is_test])


def score_default_model(job: Job, metric: str, seed: int) -> list[float]:
    """Return the test scores of the trees alone, of the network alone and of the model, all from one fit."""
    model = gs.fit(job.open_graph(), seed=seed, **job.options)
    members = get_fitted_model(model).state.diagnostics["member_metrics"]
    return [members[TREES_NAME][metric], members[NETWORK_NAME][metric], model.metrics["test"][metric]]


def benchmark_job(name: str, data_directory: Path, seed_count: int) -> None:
    metric, load_job = JOBS[name]
    job = load_job(data_directory)
    features = job.build_baseline_features()
    baseline_scores = [score_baseline(job, features, metric, seed) for seed in range(seed_count)]
    runs = [time_call(score_default_model, job, metric, seed) for seed in range(seed_count)]
    scores = np.column_stack([baseline_scores, [run_scores for run_scores, _ in runs]])
    means = [f"{mean:.3f}" for mean in scores.mean(0)]
    model_range = f"{scores[:, -1].min():.3f} to {scores[:, -1].max():.3f}"
    print_row(name, metric, *means, model_range, f"{max(seconds for _, seconds in runs):.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA_DIRECTORY)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print_header("data", "metric", "baseline", "trees alone", "network alone", "default", "its range", "slowest fit")
    with gs.using(quiet=True):
        for name in options.jobs:
            benchmark_job(name, options.data, options.seeds)


if __name__ == "__main__":
    main()
