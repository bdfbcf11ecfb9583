"""Time a live graph on a stream of payments, with the default model of a delayed edge label.

Accounts pay each other, with 10 payments for each account and a few merchants that receive a tenth of all. One model is
trained on `--training-edges` payments, and then serves graphs of each size. Validation chooses the network's weight
in the blend, and at 0 the network does not run, so both cases are timed. Everything runs in one process.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from common import measure_seconds, print_header, print_row, time_call

import graphsage as gs
from graphsage.api.graph import get_graph_source
from graphsage.api.live import LiveGraph
from graphsage.api.model import get_fitted_model
from graphsage.model.fitted_model import FittedModel

PAYMENTS_PER_ACCOUNT = 10
MERCHANT_COUNT = 10
PERIOD_SECONDS = 180 * 86_400
START_SECONDS = 1_700_000_000
REPEAT_COUNT = 100
BATCH_SIZE = 100
BATCH_COUNT = 20

Payment = dict[str, object]


def generate_payments(count: int, account_count: int, start: int, stop: int) -> pd.DataFrame:
    """Return payments in order of time. Large ones from every tenth account are mostly fraud."""
    rng = np.random.default_rng(start)
    sources, targets = rng.integers(account_count, size=(2, count))
    targets = np.where(rng.random(count) < 0.1, targets % MERCHANT_COUNT, targets)
    amounts = rng.lognormal(3, 1, count).round(2)
    is_fraud = rng.random(count) < np.where((sources % 10 == 0) & (amounts > 20), 0.7, 0.005)
    times = np.sort(rng.integers(start, stop, size=count))
    return pd.DataFrame({"source": sources, "target": targets, "time": times, "amount": amounts, "fraud": is_fraud})


def generate_history(count: int) -> pd.DataFrame:
    return generate_payments(count, count // PAYMENTS_PER_ACCOUNT, START_SECONDS, START_SECONDS + PERIOD_SECONDS)


def generate_stream(edge_count: int) -> Iterator[Payment]:
    """Return the unlabeled payments of the day after `generate_history(edge_count)`."""
    start = START_SECONDS + PERIOD_SECONDS
    count = 3 * REPEAT_COUNT + BATCH_SIZE * BATCH_COUNT
    payments = generate_payments(count, edge_count // PAYMENTS_PER_ACCOUNT, start, start + 86_400)
    return iter(payments.drop(columns="fraud").to_dict("records"))


def measure_latency(function: Callable[[Payment], object], payments: list[Payment]) -> str:
    milliseconds = [1000 * measure_seconds(function, payment) for payment in payments]
    return f"{np.median(milliseconds):.1f} ms ({np.quantile(milliseconds, 0.99):.1f})"


def benchmark_live_graph(live: LiveGraph, history: pd.DataFrame) -> list[str]:
    stream = generate_stream(len(history))

    def take_payments(count: int) -> list[Payment]:
        return [next(stream) for _ in range(count)]

    def add_and_score(*payments: Payment) -> None:
        live.update(edges=payments)
        live.score(payments)

    def attach_label(payment: Payment) -> None:
        live.update(edit_edges=[payment | {"set": {"fraud": True}}])

    for payment in take_payments(REPEAT_COUNT):  # Warm-up.
        add_and_score(payment)
    late_payments = [payment | {"time": START_SECONDS + 150 * 86_400} for payment in take_payments(REPEAT_COUNT)]
    old_payments = history[len(history) * 5 // 6 :][:REPEAT_COUNT].drop(columns="fraud").to_dict("records")
    cells = [
        measure_latency(add_and_score, take_payments(REPEAT_COUNT)),
        measure_latency(add_and_score, late_payments),
        measure_latency(attach_label, old_payments),
    ]
    start_time = time.perf_counter()
    for _ in range(BATCH_COUNT):
        add_and_score(*take_payments(BATCH_SIZE))
    return [*cells, f"{BATCH_SIZE * BATCH_COUNT / (time.perf_counter() - start_time):,.0f}"]


def replace_network_weight(model: FittedModel, weight: float) -> FittedModel:
    blend = model.state.blend
    if blend is None:
        raise SystemExit("Validation dropped the trees. Give another --training-edges.")
    return FittedModel(model.task, replace(model.state, blend=replace(blend, network_weight=weight)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--training-edges", type=int, default=20_000)
    arguments = parser.parse_args()

    training_graph = gs.Graph.from_tables(None, generate_history(arguments.training_edges))
    options = {"time": "time", "edge_feature": "amount", "label_delay": "1d", "directed": True}
    model = gs.fit(training_graph, label="fraud", quiet=True, **options)
    print(model.describe())
    print("Latencies are medians, with the 99th percentile in parentheses.")
    print_header("members", "edges", "start", "update and score", "30 days late", "attach a label", "events a second")
    for members, network_weight in (("trees and network", 0.5), ("trees", 0.0)):
        fitted_model = replace_network_weight(get_fitted_model(model), network_weight)
        for edge_count in arguments.edges:
            history = generate_history(edge_count)
            source = get_graph_source(gs.Graph.from_tables(None, history))
            live, start_seconds = time_call(LiveGraph, fitted_model, source)
            print_row(members, f"{edge_count:,}", f"{start_seconds:.1f} s", *benchmark_live_graph(live, history))


if __name__ == "__main__":
    main()
