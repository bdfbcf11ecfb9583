"""Test scores on academic graphs, with default options unless a row says otherwise, as a Markdown table."""

import argparse
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from common import DEFAULT_DATA_DIRECTORY, print_header, print_row, read_tables, time_call

import graphsage as gs

Metrics = dict[str, float]

METRIC_BY_GRAPH = {"cora": "accuracy", "citeseer": "accuracy", "minesweeper": "roc_auc", "amazon_photo": "accuracy"}
_OFFICIAL_SPLIT_COUNT = 10
_SIGNAL_HOPS = 6


def print_runs(title: str, metric: str, run_count: int, run: Callable[[int], Metrics]) -> None:
    """Print the mean and range of `metric` over `run(0)`, `run(1)` and so on, and the time of the slowest run."""
    results = [time_call(run, index) for index in range(run_count)]
    values = np.array([metrics[metric] for metrics, _ in results])
    summary = f"{metric} {values.mean():.4g} ({values.min():.4g} to {values.max():.4g})"
    print_row(title, summary, f"{max(seconds for _, seconds in results):.0f} s")


def read_graph(options: Namespace, name: str, *, split_index: int | None = None) -> gs.Graph:
    nodes, edges = read_tables(options.data / name, "nodes", "edges")
    if split_index is not None:
        nodes["split"] = pd.read_parquet(options.data / name / "splits.parquet")[f"split{split_index}"]
    return gs.Graph.from_tables(nodes, edges)


def print_seed_runs(options: Namespace, name: str, metric: str, *, label: str = "label", **keywords: object) -> None:
    def score_seed(seed: int) -> Metrics:
        return gs.fit(read_graph(options, name), label=label, seed=seed, **keywords).metrics["test"]

    title = ", ".join([name, *(f"{key}={value}" for key, value in keywords.items())])
    print_runs(title, metric, options.seeds, score_seed)


def benchmark_published(options: Namespace) -> None:
    for name in options.graphs:
        print_seed_runs(options, name, METRIC_BY_GRAPH[name])


def benchmark_chameleon(options: Namespace) -> None:
    def score_split(split_index: int) -> Metrics:
        return gs.fit(read_graph(options, "chameleon_filtered", split_index=split_index), label="label").metrics["test"]

    print_runs("chameleon_filtered, 10 splits", "accuracy", _OFFICIAL_SPLIT_COUNT, score_split)


def benchmark_without_labels(options: Namespace) -> None:
    print_seed_runs(options, "minesweeper", "roc_auc", known_labels=False)


def benchmark_other_graphs(options: Namespace) -> None:
    print_seed_runs(options, "amazon_photo", "accuracy", inductive=True)
    print_seed_runs(options, "cora_text", "accuracy")
    print_seed_runs(options, "wiki_chameleon", "r2", label="target")

    def score_transfer(seed: int) -> Metrics:
        model = gs.fit(read_graph(options, "twitch_de"), label="label", seed=seed)
        return model.evaluate(read_graph(options, "twitch_engb"))["test"]

    print_runs("twitch_de to twitch_engb", "roc_auc", options.seeds, score_transfer)


def benchmark_proteins(options: Namespace) -> None:
    nodes, edges, graphs, folds = read_tables(options.data / "proteins", "nodes", "edges", "graphs", "splits")

    def score_fold(fold_index: int) -> Metrics:
        graphs["split"] = graphs["graph"].map(folds.set_index("graph")[f"split{fold_index}"])
        return gs.fit(gs.Graph.from_tables(nodes, edges, graphs=graphs), task="graph", label="label").metrics["test"]

    print_runs("PROTEINS, 10 folds", "accuracy", _OFFICIAL_SPLIT_COUNT, score_fold)


def generate_payments(seed: int, account_count: int = 8000) -> gs.Graph:
    """The label says that a flagged account lies within six hops upstream. Just under a tenth of accounts have it."""
    rng = np.random.default_rng(seed)
    edges = rng.integers(account_count, size=(2, 3 * account_count // 2))
    downstream = scipy.sparse.csr_array((np.ones(edges.shape[1]), edges[::-1]), (account_count, account_count))
    for flagged_count in range(account_count // 100, 0, -1):
        is_flagged = np.arange(account_count) < flagged_count
        frontier = is_flagged
        is_reached = np.zeros(account_count, bool)
        for _ in range(_SIGNAL_HOPS):
            frontier = downstream @ frontier > 0
            is_reached |= frontier
        if is_reached.mean() <= 0.1:
            break
    balances = rng.lognormal(size=account_count)
    nodes = pd.DataFrame({"id": range(account_count), "flagged": is_flagged, "balance": balances, "label": is_reached})
    return gs.Graph.from_tables(nodes, pd.DataFrame(edges.T, columns=["src", "dst"]))


def benchmark_distant_signal(options: Namespace) -> None:
    def score_seed(seed: int, **keywords: object) -> Metrics:
        model = gs.fit(generate_payments(seed), label="label", directed=True, known_labels=False, **keywords)
        return model.evaluate(generate_payments(seed + 100))["test"]

    networks = [{"layers": 2}, {"layers": 6, "aggr": "max", "jk": "max"}, {"layers": 2, "aggr": "max", "shortcuts": 6}]
    for network in networks:
        print_runs(f"payments, on a second graph, {network}", "roc_auc", options.seeds, partial(score_seed, **network))


def benchmark_tuning(options: Namespace) -> None:
    def score_seed(name: str, seed: int) -> Metrics:
        return gs.tune(read_graph(options, name), 10, label="label", seed=seed).metrics["test"]

    for name in options.graphs:
        print_runs(f"{name}, tune", METRIC_BY_GRAPH[name], 1, partial(score_seed, name))


SUITES = {
    "published": benchmark_published,
    "chameleon": benchmark_chameleon,
    "without_labels": benchmark_without_labels,
    "others": benchmark_other_graphs,
    "proteins": benchmark_proteins,
    "distant": benchmark_distant_signal,
    "tuned": benchmark_tuning,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA_DIRECTORY)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--graphs", nargs="+", choices=METRIC_BY_GRAPH, default=list(METRIC_BY_GRAPH))
    options = parser.parse_args()
    print_header("graph", "mean (lowest to highest)", "slowest run")
    with gs.using(quiet=True):
        for suite in options.suites:
            SUITES[suite](options)


if __name__ == "__main__":
    main()
