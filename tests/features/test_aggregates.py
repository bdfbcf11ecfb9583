"""Neighborhood aggregates equal plain reductions, read nothing from the future, and repeat in every bit."""

import msgspec
import numpy as np
import pandas as pd
import pytest
import torch

import graphsage as gs
from graphsage.config import ColumnRoles
from graphsage.data.convert import to_dataset
from graphsage.data.dataset import Relation
from graphsage.data.temporal import apply_cutoff
from graphsage.features.aggregates import fit
from graphsage.features.aggregates.compute import compute_aggregates, get_aggregates
from graphsage.features.aggregates.fit import fit_aggregate_plan
from graphsage.features.aggregates.plan import Examples
from graphsage.features.aggregates.source import GraphSource
from graphsage.features.graph_encoder import encode_dataset, fit_graph_encoder
from graphsage.io.open import open_tables
from graphsage.model.records import from_record, to_record
from graphsage.model.schema import AggregatePlanRecord

NODE_COUNT = 60
START = pd.Timestamp("2024-01-01")
DAY_SECONDS = 86_400
EVENT_ROLES = {"time": "time", "directed": True, "edge_feature": ("amount",), "label": "is_fraud", "label_delay": "0"}


def make_tables(seed=0, *, node_count=NODE_COUNT, edge_count=900):
    """Return nodes with missing cells and a date, and payments of which many share a day or a pair."""
    rng = np.random.default_rng(seed)
    nodes = pd.DataFrame(
        {
            "id": np.arange(node_count),
            "score": np.where(rng.random(node_count) < 0.2, np.nan, rng.normal(5, 2, node_count)),
            "kind": rng.choice(["shop", "person", "bank"], node_count),
            "verified": START + pd.to_timedelta(rng.integers(0, 200, node_count), "D"),
        }
    )
    edges = pd.DataFrame(
        {
            "source": rng.integers(0, node_count - 3, edge_count),
            "target": rng.integers(0, node_count // 3, edge_count),
            "time": START + pd.to_timedelta(rng.integers(0, 200, edge_count), "D"),
            "amount": np.where(rng.random(edge_count) < 0.1, np.nan, rng.lognormal(3, 1.5, edge_count)),
            "is_fraud": rng.integers(0, 2, edge_count),
        }
    )
    return nodes, edges


def open_dataset(nodes, edges, **roles):
    return apply_cutoff(open_tables(nodes, edges, roles=ColumnRoles(**roles)).dataset, None)


def to_seconds(times):
    return times.to_numpy("datetime64[s]").astype(np.float64)


def fit_encoder(dataset):
    return fit_graph_encoder(dataset, dataset, labeled_relation=Relation() if dataset.roles.label else None)


def fit_plan(dataset, examples, **options):
    """Return the graph encoder, and the plan for `examples`."""
    encoder = fit_encoder(dataset)
    return encoder, fit_aggregate_plan(encoder, encode_dataset(encoder, dataset), examples, **options)


def compute_frame(encoder, plan, dataset, examples):
    matrix = compute_aggregates(plan, GraphSource(plan, encode_dataset(encoder, dataset)), examples)
    assert matrix.dtype == np.float32
    return pd.DataFrame(matrix, columns=[feature.name for feature in plan.features])


def list_edge_examples(edges):
    return Examples((edges["source"].to_numpy(), edges["target"].to_numpy()), to_seconds(edges["time"]))


def assert_columns_close(frame, expected_columns):
    for name, expected in expected_columns.items():
        np.testing.assert_allclose(frame[name], np.asarray(expected, float), rtol=1e-4, atol=1e-3, err_msg=name)


def test_static_aggregates_equal_grouped_reductions():
    nodes, edges = make_tables(edge_count=150)
    dataset = open_dataset(nodes, edges[["source", "target"]], directed=True)
    examples = Examples((np.arange(NODE_COUNT),))
    frame = compute_frame(*fit_plan(dataset, examples), dataset, examples)

    pairs = edges.drop_duplicates(["source", "target"])

    def reduce_neighbors(values, reduction, *, row="target", neighbor="source"):
        grouped = pd.Series(values.to_numpy(float)[pairs[neighbor]]).groupby(pairs[row].to_numpy())
        return grouped.agg(reduction).reindex(nodes["id"])

    outgoing_means = reduce_neighbors(nodes["score"], "mean", row="source", neighbor="target")
    assert_columns_close(
        frame,
        {
            "edges: count": reduce_neighbors(nodes["id"], "size").fillna(0),
            "edges: mean of score": reduce_neighbors(nodes["score"], "mean"),
            "edges: max of score": reduce_neighbors(nodes["score"], "max"),
            "edges: min of score": reduce_neighbors(nodes["score"], "min"),
            "edges: mean of kind=bank": reduce_neighbors(nodes["kind"] == "bank", "mean"),
            "rev_edges: mean of score": outgoing_means,
            "edges: mean of (rev_edges: mean of score)": reduce_neighbors(outgoing_means, "mean"),
            "edges: max of (rev_edges: mean of score)": reduce_neighbors(outgoing_means, "max"),
        },
    )
    assert (frame["score"].isna() == nodes["score"].isna()).all()


def test_static_means_use_weights_and_edge_columns():
    nodes, edges = make_tables(edge_count=300)
    edges = edges.dropna().drop_duplicates(["source", "target"])
    edges = edges.assign(weight=edges["is_fraud"] * 3 + 1.0)
    dataset = open_dataset(nodes, edges, directed=True, weight="weight", edge_feature=("amount",))
    examples = Examples((np.arange(NODE_COUNT),))
    frame = compute_frame(*fit_plan(dataset, examples), dataset, examples)

    totals = edges.assign(product=edges["amount"] * edges["weight"]).groupby("target")[["product", "weight"]].sum()
    expected = (totals["product"] / totals["weight"]).reindex(nodes["id"])
    np.testing.assert_allclose(frame["edges: mean of amount"], expected, rtol=2e-3)
    assert_columns_close(frame, {"edges: max of amount": edges.groupby("target")["amount"].max().reindex(nodes["id"])})


@pytest.mark.parametrize("window_days", [None, 100])
def test_temporal_aggregates_equal_filtered_reductions(window_days):
    nodes, edges = make_tables()
    dataset = open_dataset(nodes, edges, **EVENT_ROLES)
    window = None if window_days is None else window_days * DAY_SECONDS
    encoder, plan = fit_plan(dataset, list_edge_examples(edges), window=window)
    queries = edges.head(40)
    frame = compute_frame(encoder, plan, dataset, list_edge_examples(queries))

    def summarize_payment(payment):
        ages = (payment["time"] - edges["time"]).dt.days
        visible = edges.assign(age=ages)[(ages > 0) & (ages <= (window_days or np.inf))]
        visible = visible.sort_values(["age", "target"], ascending=[True, False])
        sent = visible[visible["source"] == payment["source"]]
        newest = sent[sent["age"] <= sent["age"].head(3).max()]
        pair = sent[sent["target"] == payment["target"]]
        payee_rates = visible.groupby("target")["is_fraud"].mean()[sent["target"].head(8)]
        return {
            "source rev_edges: count": len(sent),
            "source rev_edges: count in the last 30d": (sent["age"] <= 30).sum(),
            "source rev_edges: age of the newest 3": newest["age"].max() * DAY_SECONDS,
            "source rev_edges: age of the oldest": sent["age"].max() * DAY_SECONDS,
            "source rev_edges: mean of amount in the newest 3": newest["amount"].mean(),
            "source rev_edges: mean of score in all": nodes["score"][sent["target"]].mean(),
            "source rev_edges: sum of amount in the last 30d": sent["amount"][sent["age"] <= 30].sum(),
            "source rev_edges: mean of (edges: mean of is_fraud in all)": payee_rates.mean(),
            "target edges: count": (visible["target"] == payment["target"]).sum(),
            "pair rev_edges: count": len(pair),
            "pair rev_edges: mean of is_fraud in all": pair["is_fraud"].mean(),
        }

    assert_columns_close(frame, queries.apply(summarize_payment, axis=1, result_type="expand"))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("delay_days", [0, 20])
def test_nothing_known_at_or_after_the_cutoff_changes_an_aggregate(seed, delay_days):
    nodes, edges = make_tables(seed)
    roles = EVENT_ROLES | {"label_delay": f"{delay_days}d" if delay_days else "0"}
    dataset = open_dataset(nodes, edges, **roles)
    encoder, plan = fit_plan(dataset, list_edge_examples(edges))
    cutoff = edges["time"].sort_values().iloc[200 + 250 * seed]
    examples = list_edge_examples(edges[edges["time"] <= cutoff])
    assert any(feature.column == "is_fraud" for feature in plan.features)

    _, other_edges = make_tables(seed + 10)
    past = edges[edges["time"] < cutoff]
    is_label_unknown = past["time"] + pd.Timedelta(days=delay_days) >= cutoff
    past = past.assign(is_fraud=past["is_fraud"].mask(is_label_unknown, 1 - past["is_fraud"]))
    changed_edges = pd.concat([other_edges[other_edges["time"] >= cutoff], other_edges.assign(time=cutoff), past])
    changed_nodes = nodes.assign(verified=nodes["verified"].mask(nodes["verified"] >= cutoff, cutoff))
    changed_dataset = open_dataset(changed_nodes, changed_edges, **roles)

    expected = compute_frame(encoder, plan, dataset, examples)
    np.testing.assert_array_equal(compute_frame(encoder, plan, changed_dataset, examples), expected)
    later = Examples(examples.endpoints, examples.cutoffs + DAY_SECONDS)
    assert not compute_frame(encoder, plan, changed_dataset, later).equals(compute_frame(encoder, plan, dataset, later))


def test_plan_does_not_depend_on_later_edges():
    nodes, edges = make_tables()
    cutoff = edges["time"].median()
    past = edges[edges["time"] < cutoff]
    encoder = fit_encoder(open_dataset(nodes, past, **EVENT_ROLES))
    plans = [
        fit_aggregate_plan(
            encoder, encode_dataset(encoder, open_dataset(nodes, table, **EVENT_ROLES)), list_edge_examples(past)
        )
        for table in (past, edges)
    ]
    assert plans[0] == plans[1]


@pytest.mark.parametrize("is_temporal", [False, True])
def test_values_are_identical_in_any_batch_and_chunk_size(is_temporal):
    nodes, edges = make_tables(node_count=600, edge_count=12_000)
    dataset = open_dataset(nodes, edges, **(EVENT_ROLES if is_temporal else {"edge_feature": ("amount",)}))
    examples = list_edge_examples(edges.head(300)) if is_temporal else Examples((np.arange(600),))
    encoder, plan = fit_plan(dataset, examples)
    graph = encode_dataset(encoder, dataset)
    expected = compute_aggregates(plan, GraphSource(plan, graph), examples).view(np.int32)

    with gs.using(memory="8MB"):
        chunked = compute_aggregates(plan, GraphSource(plan, graph), examples)
    np.testing.assert_array_equal(chunked.view(np.int32), expected)
    for rows in (np.array([7]), np.array([250, 3, 3]), np.arange(0)):
        np.testing.assert_array_equal(get_aggregates(plan, graph, examples[rows]).view(np.int32), expected[rows])


def test_static_values_are_identical_in_any_order_of_nodes_and_edges():
    nodes, edges = make_tables()
    edges = edges[["source", "target"]]
    dataset = open_dataset(nodes, edges)
    encoder, plan = fit_plan(dataset, Examples((np.arange(NODE_COUNT),)))
    expected = compute_frame(encoder, plan, dataset, Examples((np.arange(NODE_COUNT),)))

    shuffled_nodes = nodes.sample(frac=1, random_state=0)
    shuffled = open_dataset(shuffled_nodes, edges.sample(frac=1, random_state=1))
    actual = compute_frame(encoder, plan, shuffled, Examples((shuffled_nodes["id"].to_numpy().argsort(),)))
    np.testing.assert_array_equal(actual, expected)


def test_foreign_keys_are_followed_to_a_third_table():
    rng = np.random.default_rng(0)
    nodes = {
        "customer": pd.DataFrame({"id": np.arange(20)}),
        "order": pd.DataFrame({"id": np.arange(50)}),
        "line": pd.DataFrame({"id": np.arange(200), "quantity": rng.integers(1, 9, 200)}),
        "product": pd.DataFrame({"id": np.arange(10), "price": rng.uniform(1, 9, 10)}),
    }
    orders = pd.DataFrame({"order": np.arange(50), "customer": np.arange(50) % 20})
    lines = pd.DataFrame({"line": np.arange(200), "order": np.arange(200) % 50, "product": rng.integers(0, 10, 200)})
    edges = {
        "order:by:customer": orders.set_axis(["source", "target"], axis=1),
        "line:in:order": lines[["line", "order"]].set_axis(["source", "target"], axis=1),
        "line:of:product": lines[["line", "product"]].set_axis(["source", "target"], axis=1),
    }
    dataset = open_dataset(nodes, edges)
    examples = Examples((dataset.get_node_indices("customer"),))
    encoder, plan = fit_plan(dataset, examples)
    frame = compute_frame(encoder, plan, dataset, examples)

    order_prices = nodes["product"]["price"][lines["product"]].groupby(lines["order"].to_numpy()).mean()
    name = "order:by:customer: mean of (line:in:order: mean of (rev_line:of:product: mean of product: price))"
    assert_columns_close(frame, {name: order_prices.groupby(orders["customer"]).mean()})
    assert next(feature for feature in plan.features if feature.name == name)[1:] == ("product: price", 3)
    assert not any("rev_order:by:customer" in feature.name for feature in plan.features)
    assert fit_plan(dataset, examples, max_hops=1)[1].radius == 1


def test_wide_tables_are_capped_and_bags_of_words_are_skipped():
    rng = np.random.default_rng(0)
    _, edges = make_tables()
    examples = Examples((np.arange(NODE_COUNT),))
    numbers = pd.DataFrame(rng.normal(size=(NODE_COUNT, 200))).add_prefix("x").assign(id=np.arange(NODE_COUNT))
    _, plan = fit_plan(open_dataset(numbers, edges[["source", "target"]]), examples)
    hops = np.array([feature.hops for feature in plan.features])
    assert (hops == 0).sum() == 200
    assert fit.MAX_AGGREGATES / 2 < (hops > 0).sum() <= fit.MAX_AGGREGATES

    words = torch.from_numpy(rng.random((NODE_COUNT, 500)) < 0.05).float()
    graph = gs.Graph(words, torch.tensor(edges[["source", "target"]].to_numpy().T))
    assert fit_plan(to_dataset(graph, ColumnRoles(), None), examples)[1] is None


def test_plan_survives_its_stored_form():
    nodes, edges = make_tables()
    _, plan = fit_plan(open_dataset(nodes, edges, **EVENT_ROLES), list_edge_examples(edges))
    record = msgspec.json.decode(msgspec.json.encode(to_record(plan)), type=AggregatePlanRecord)
    assert from_record(record) == plan
