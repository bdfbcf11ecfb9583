"""Models that are trained on a database."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphsage as gs

TIME_COLUMNS = {"customers": "signed_up_at", "orders": "ordered_at", "reviews": "reviewed_at", "tickets": "created_at"}
PRIMARY_KEYS = {
    "customers": "customer_id",
    "orders": "order_id",
    "order_lines": "order_line_id",
    "tickets": "ticket_id",
}


def randomize_later_rows(tables, cutoff, rng, *, own_order_id=None):
    """Return the tables with other values, keys and times in the rows from `cutoff` on. Some of them are deleted."""
    is_later = {name: tables[name][column] >= cutoff for name, column in TIME_COLUMNS.items()}
    later_order_ids = tables["orders"]["order_id"][is_later["orders"]]
    is_later["order_lines"] = tables["order_lines"]["order_id"].isin(later_order_ids)
    is_later["orders"] &= tables["orders"]["order_id"] != own_order_id
    changed = dict(tables)
    for name, mask in is_later.items():
        table = tables[name].copy()
        for column in table.columns.drop(PRIMARY_KEYS.get(name, [])):
            candidates = later_order_ids if column == "order_id" else table[column]
            if column == TIME_COLUMNS.get(name):
                candidates = (cutoff + pd.to_timedelta([0, 0, 1, 500], "D")).as_unit("s")
            if mask.any():
                table.loc[mask, column] = rng.choice(np.asarray(candidates), mask.sum())
        is_deleted = mask & (rng.random(len(table)) < 0.3) & (name in ("order_lines", "reviews", "tickets"))
        changed[name] = table[~is_deleted]
    return changed


@pytest.fixture(scope="module")
def order_model(order_tables, tmp_path_factory):
    """A model of a column of the orders."""
    directory = tmp_path_factory.mktemp("orders")
    for name, table in order_tables.items():
        table.to_parquet(directory / f"{name}.parquet")
    return gs.fit(gs.Graph.from_database(directory), label="total", epochs=1, hidden=8, layers=2, quiet=True)


@pytest.mark.slow
@settings(max_examples=5)
@given(position=st.floats(0.1, 0.9), seed=st.integers(0, 1000))
def test_rows_from_the_cutoff_on_change_no_answer(
    churn_model, order_model, order_tables, write_directory, position, seed
):
    orders = order_tables["orders"]
    order = orders.iloc[int(position * len(orders))]
    cutoff = order["ordered_at"]
    customers = order_tables["customers"]
    queries = [
        (
            churn_model,
            pd.DataFrame({"id": customers["customer_id"][customers["signed_up_at"] < cutoff], "time": cutoff}),
        ),
        (order_model, [order["order_id"]]),
    ]
    graph = gs.Graph.from_database(write_directory(order_tables))
    changed_tables = randomize_later_rows(
        order_tables, cutoff, np.random.default_rng(seed), own_order_id=order["order_id"]
    )
    changed_graph = gs.Graph.from_database(write_directory(changed_tables), schema=graph.dataset.roles.schema)
    for model, only in queries:
        pd.testing.assert_frame_equal(
            model.predict(changed_graph, only=only), model.predict(graph, only=only), rtol=1e-6
        )
    assert not churn_model.predict(changed_graph).equals(churn_model.predict(graph))


@pytest.mark.slow
def test_a_row_sees_its_own_foreign_keys(order_model, order_tables, write_directory):
    orders = order_tables["orders"].copy()
    only = [orders["order_id"].iloc[-1]]
    expected = order_model.embed(gs.Graph.from_database(write_directory(order_tables)), only=only)
    orders.loc[orders.index[-1], "customer_id"] = orders["customer_id"].iloc[0]
    changed = order_model.embed(gs.Graph.from_database(write_directory(order_tables | {"orders": orders})), only=only)
    assert not np.allclose(np.stack(changed["embedding"]), np.stack(expected["embedding"]))


@pytest.mark.slow
def test_a_model_applies_its_own_schema_and_label(
    churn_model, order_tables, shop_database, write_directory, run_cli, tmp_path
):
    model = tmp_path / "churn"
    churn_model.save(model)
    assert '<section id="schema">' in (model / "report.html").read_text()
    status, output, _ = run_cli("info", model, "--write-schema", tmp_path / "schema.toml")
    assert status == 0 and "order_lines: key order_line_id; time from orders" in output and "90d" in output
    assert "[tables.reviews]" in (tmp_path / "schema.toml").read_text()

    # Inference would refuse this database, whose new table makes every key to the customers ambiguous.
    directory = write_directory(order_tables | {"customer": order_tables["customers"]})
    assert run_cli("predict", model, "--database", directory, "--out", tmp_path / "scores.csv")[0] == 0
    scores = pd.read_csv(tmp_path / "scores.csv")
    graph = gs.Graph.from_database(shop_database)
    after_end = pd.DataFrame({"id": scores["id"], "time": get_end_time(order_tables)})
    np.testing.assert_allclose(
        scores["confidence"], churn_model.predict(graph, only=after_end)["confidence"], atol=1e-3
    )

    status, output, _ = run_cli("evaluate", model, "--database", shop_database, "--json")
    assert json.loads(output) == {"test": pytest.approx(churn_model.metrics["test"], abs=1e-5)}
    assert run_cli("explain", model, "--database", shop_database, "--node", "7", "--top", "2")[0] == 0


def get_end_time(tables):
    return max(tables[name][column].max() for name, column in TIME_COLUMNS.items()) + pd.Timedelta("1ms")


@pytest.mark.slow
def test_a_store_and_a_live_graph_answer_like_the_database(
    churn_model, churn_options, shop_database, run_cli, tmp_path
):
    assert run_cli("import", "--database", shop_database, "--out", tmp_path / "store")[0] == 0
    store = gs.Graph.open(tmp_path / "store")
    graph = gs.Graph.from_database(shop_database)
    expected = churn_model.predict(graph)
    pd.testing.assert_frame_equal(churn_model.predict(store), expected)
    live_answers = churn_model.live(graph).predict(expected["id"][:5].tolist())
    np.testing.assert_allclose(live_answers["confidence"], expected["confidence"][:5], atol=1e-5)
    assert gs.fit(store, from_model=churn_model, epochs=1, quiet=True).metrics.keys() == churn_model.metrics.keys()


@pytest.mark.slow
def test_the_depth_follows_the_schema(write_directory, caplog):
    tables = {"t0": {"id": range(30), "kind": ["x", "y"] * 15}}
    tables |= {
        name: {"id": range(30), f"{parent}_id": range(30)} for parent, name in zip(["t0", *"abc"], "abcd", strict=True)
    }
    model = gs.fit(gs.Graph.from_database(write_directory(tables)), label="kind", epochs=1, hidden=4, quiet=True)
    assert "Out of reach of 't0' with 3 layers: 'd'" in caplog.text
    assert "3 layers" in model.describe() or "3 residual layers" in model.describe()


@pytest.mark.slow
def test_a_link_table_is_a_relation_to_recommend(shop_database):
    graph = gs.Graph.from_database(shop_database)
    model = gs.fit(graph, task="link", relation="reviews", epochs=1, hidden=8, quiet=True)
    assert len(model.recommend(graph, top=2, only=[1, 2])) == 4
