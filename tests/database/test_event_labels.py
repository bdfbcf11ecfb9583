"""Labels that are derived from events."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import graphsage as gs
from graphsage.database.labels.derive import attach_event_labels


def derive_labels(source, *, as_of=None, **options):
    dataset = attach_event_labels(gs.Graph.from_database(source, **options).dataset, as_of, None)
    labels = pa.table(dataset.label_table.columns).to_pandas()
    return labels.set_axis(["id", "time", "label", "split"], axis=1)


ORDERS = "SELECT customer_id, ordered_at AS time, total AS value FROM orders"
LINES = "SELECT customer_id, ordered_at AS time, quantity AS value FROM order_lines JOIN orders USING (order_id)"
REVIEWS = "SELECT customer_id, reviewed_at AS time, stars AS value FROM reviews"


@pytest.mark.parametrize(
    ("event", "aggregate", "events_query", "expression"),
    [
        ("orders", None, ORDERS, "count(value) > 0"),
        ("orders", "none", ORDERS, "count(value) = 0"),
        ("order_lines", "count", LINES, "count(value)"),
        ("order_lines.quantity", "sum", LINES, "total(value)"),
        ("orders.total", "mean", ORDERS, "avg(value)"),
        ("reviews.stars", "min", REVIEWS, "min(value)"),
        ("orders.total", "max", ORDERS, "max(value)"),
    ],
)
def test_labels_equal_those_of_a_sql_query(shop_database, event, aggregate, events_query, expression):
    labels = derive_labels(
        shop_database, node_type="customers", label_event=event, label_aggregate=aggregate, horizon="60d"
    )
    query = f"""
        SELECT customers.customer_id AS id, cutoff AS time, {expression} AS label
        FROM cutoffs JOIN customers ON signed_up_at < cutoff
        LEFT JOIN ({events_query}) AS events ON events.customer_id = customers.customer_id
            AND events.time >= cutoff AND events.time < datetime(cutoff, '+60 days')
        GROUP BY cutoff, customers.customer_id HAVING label IS NOT NULL ORDER BY cutoff, id
    """
    with closing(sqlite3.connect(shop_database)) as connection:
        pd.DataFrame({"cutoff": labels["time"].unique()}).to_sql("cutoffs", connection)
        expected = pd.read_sql(query, connection, parse_dates=["time"])
    assert len(expected) > 50
    pd.testing.assert_frame_equal(labels[["id", "time", "label"]], expected, check_dtype=False)


@pytest.mark.parametrize(
    ("horizon", "as_of"), [("30d", None), ("170d", None), ("36h", None), ("30d", "2024-03-15")], ids=str
)
def test_no_window_reaches_the_next_split_or_passes_the_data(shop_database, order_tables, horizon, as_of):
    labels = derive_labels(shop_database, node_type="customers", label_event="orders", horizon=horizon, as_of=as_of)
    times = labels.groupby("split")["time"]
    window_ends = times.max() + pd.Timedelta(horizon.replace("d", "D"))
    assert window_ends["train"] <= times.min()["val"]
    assert window_ends["val"] <= times.min()["test"]
    assert window_ends["test"] <= pd.Timestamp(as_of or order_tables["orders"]["ordered_at"].max())


def make_visits(user_ids, steps, **columns):
    return {"users": {"id": range(4)}, "visits": {"user_id": user_ids, "step": steps, **columns}}


def test_an_entity_without_a_time_exists_after_its_first_event(write_directory):
    tables = make_visits([0, 1, 0, 2, 0, 1, 2, 0], [0, 5, 15, 20, 25, 31, 39, 40])
    labels = derive_labels(write_directory(tables), node_type="users", label_event="visits", horizon=10)
    assert labels[["id", "time", "label"]].to_numpy().tolist() == [
        *([0, 10, 1], [1, 10, 0]),
        *([0, 20, 1], [1, 20, 0]),
        *([0, 30, 0], [1, 30, 1], [2, 30, 1]),
    ]


def test_entities_always_exist_if_each_has_at_most_one_event(write_directory):
    tables = make_visits([0, 1, 2, 3], [0, 15, 25, 40])
    labels = derive_labels(write_directory(tables), node_type="users", label_event="visits", horizon=10)
    assert len(labels) == 12 and labels["label"].sum() == 2


def test_any_of_a_column_skips_false_values(write_directory):
    steps = np.arange(41)
    tables = make_visits(steps % 4, steps, is_fraud=steps == 33)
    labels = derive_labels(write_directory(tables), node_type="users", label_event="visits.is_fraud", horizon=10)
    assert labels[labels["label"] == 1][["id", "time"]].to_numpy().tolist() == [[1, 30]]


def test_two_keys_to_the_entity_need_a_choice(write_directory):
    steps = np.arange(41)
    transfers = {"from_account_id": steps % 2, "to_account_id": steps % 3, "step": steps}
    directory = write_directory({"accounts": {"id": range(3)}, "transfers": transfers})
    options = {"node_type": "accounts", "label_event": "transfers", "label_aggregate": "count", "horizon": 10}
    with pytest.raises(gs.InputError, match="several ways: 'from_account_id', 'to_account_id'"):
        derive_labels(directory, **options)
    assert derive_labels(directory, relation="from_account_id", **options)["label"].tolist() == [5, 5, 0] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": None}, "needs `horizon`"),
        ({"horizon": "300d"}, "leaves 2 windows"),
        ({"node_type": None}, "Say whose events"),
        ({"label_event": "invoices"}, "The tables are 'brands'"),
        ({"label_event": "orders.price"}, "no column 'price'"),
        ({"label_event": "stores"}, "no rows with a time"),
        ({"node_type": "brands"}, "No foreign key leads"),
        ({"label_aggregate": "sum"}, "needs a column"),
        ({"label_aggregate": "median"}, "must be one of any"),
        ({"label": "age"}, "Leave out `label`"),
        ({"label_delay": "1d"}, "must be at least `horizon`"),
        ({"label_event": None}, "need `label_event`"),
        ({"node_type": "products", "label_event": "order_lines", "horizon": "200d"}, "is always 0"),
    ],
)
def test_an_invalid_label_definition_is_refused(shop_database, churn_options, options, message):
    with pytest.raises(gs.InputError, match=message):
        derive_labels(shop_database, **(churn_options | options))
