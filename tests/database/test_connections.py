"""Reading from and writing to SQLite, DuckDB and a PostgreSQL server."""

import sqlite3
from contextlib import closing

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy

import graphsage as gs
from graphsage.database.sources import sql_catalog
from graphsage.database.sources.location import locate_database
from graphsage.database.sources.sql_connection import open_transaction
from graphsage.database.writer import OutputTable

HOSTILE_NAME = 'a"; DROP TABLE t; -- %s :x'
SCORES = pa.table({"id": [1, 2], HOSTILE_NAME: [0.25, 0.75]})


def format_url(url):
    return url.render_as_string(hide_password=False)


def write_duckdb(tables, path):
    with duckdb.connect(str(path)) as connection:
        for name, table in tables.items():
            connection.from_df(table).create(name)


@pytest.fixture(params=["sqlite", "duckdb", pytest.param("postgres", marks=pytest.mark.slow)])
def database(request, tmp_path):
    """A source, and a function that runs one statement in it and returns the rows."""
    if request.param == "postgres":
        engine = request.getfixturevalue("postgres_engine")
        source = format_url(engine.url)
        open_connection = engine.raw_connection
    else:
        source = str(tmp_path / f"my #1%20.{request.param}")
        module = sqlite3 if request.param == "sqlite" else duckdb

        def open_connection():
            return module.connect(source)

    def run_sql(statement):
        with closing(open_connection()) as connection:
            cursor = connection.cursor()
            cursor.execute(statement)
            rows = cursor.fetchall() if cursor.description else None
            connection.commit()
        return rows

    return source, run_sql


def quote_identifier(name):
    return '"' + name.replace('"', '""') + '"'


@pytest.mark.slow
def test_every_kind_of_database_gives_the_same_model(
    order_tables, churn_options, shop_database, write_directory, postgres_engine, tmp_path
):
    for name, table in order_tables.items():
        column_types = {"total": sqlalchemy.Numeric(10, 2)} if name == "orders" else None
        table.sample(frac=1, random_state=0).to_sql(name, postgres_engine, index=False, dtype=column_types)
    write_duckdb(order_tables, tmp_path / "shop.duckdb")
    schema = tmp_path / "schema.toml"
    gs.Graph.from_database(shop_database, write_schema=schema)

    predictions = []
    for source in (shop_database, write_directory(order_tables), tmp_path / "shop.duckdb", postgres_engine.url):
        graph = gs.Graph.from_database(source, schema=schema)
        model = gs.fit(graph, **churn_options, epochs=1, layers=2, hidden=8, quiet=True)
        predictions.append(model.predict(graph).sort_values("id", ignore_index=True))
    for other in predictions[1:]:
        pd.testing.assert_frame_equal(other, predictions[0], check_exact=True)


def test_declared_keys_and_identifiers_with_quotes(database):
    source, run_sql = database
    name = quote_identifier(HOSTILE_NAME)
    run_sql(f"CREATE TABLE {name} ({name} INTEGER PRIMARY KEY, price DECIMAL(6, 2))")
    run_sql(f'CREATE TABLE t (n INTEGER PRIMARY KEY, "select" INTEGER REFERENCES {name} ({name}), day DATE)')
    run_sql(f"INSERT INTO {name} VALUES (5, 0.99), (6, 1.13)")
    run_sql("INSERT INTO t VALUES (1, 6, '2024-01-31')")
    dataset = gs.Graph.from_database(source).dataset
    assert dataset.nodes[HOSTILE_NAME].table.columns["price"].to_pylist() == [0.99, 1.13]
    assert dataset.edges["t", "select", HOSTILE_NAME].targets.tolist() == [1]
    assert dataset.roles.table_times == {"t": "day"}


def test_results_replace_only_earlier_results(database):
    source, run_sql = database
    run_sql("CREATE TABLE t (id INTEGER PRIMARY KEY, parent INTEGER REFERENCES t (id))")
    run_sql("INSERT INTO t VALUES (1, NULL)")
    run_sql("CREATE VIEW v AS SELECT * FROM t")
    for name in ("t", "v"):
        with pytest.raises(gs.InputError, match="that graphsage did not write"):
            OutputTable.from_options(source, name)

    for results in (SCORES, SCORES[:1], pa.table({"t_id": [1], "prediction": ["a"]})):
        OutputTable.from_options(source, HOSTILE_NAME).write(results)
        assert run_sql(f"SELECT * FROM {quote_identifier(HOSTILE_NAME)}") == [
            tuple(row.values()) for row in results.to_pylist()
        ]
    assert list(gs.Graph.from_database(source).dataset.nodes) == ["t"]

    output = OutputTable.from_options(source, HOSTILE_NAME)
    run_sql(f"DROP TABLE {quote_identifier(HOSTILE_NAME)}")
    run_sql(f"CREATE TABLE {quote_identifier(HOSTILE_NAME)} (id INTEGER)")
    with pytest.raises(gs.InputError, match="that graphsage did not write"):
        output.write(SCORES)


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True)
def test_a_failed_write_keeps_the_earlier_results(database):
    source, run_sql = database
    output = OutputTable.from_options(source, "scores")
    output.write(SCORES)
    run_sql("CREATE UNIQUE INDEX unique_ids ON scores (id)")
    with pytest.raises(gs.InputError, match="Cannot write to the database"):
        output.write(SCORES.take([0, 0]))
    assert run_sql("SELECT * FROM scores") == [(1, 0.25), (2, 0.75)]


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True)
def test_reading_sees_one_snapshot_and_cannot_write(database, monkeypatch):
    source, run_sql = database
    if "://" not in source:
        run_sql("PRAGMA journal_mode = WAL")  # Otherwise the reader would block the writer.
    run_sql("CREATE TABLE a (id INTEGER PRIMARY KEY)")
    run_sql("CREATE TABLE b (a_id INTEGER REFERENCES a)")
    run_sql("INSERT INTO a VALUES (1)")
    read_table = sql_catalog.SqlCatalog.read_table

    def read_after_insert(*arguments):
        run_sql("INSERT INTO b VALUES (1)")
        return read_table(*arguments)

    monkeypatch.setattr(sql_catalog.SqlCatalog, "read_table", read_after_insert)
    assert len(gs.Graph.from_database(source).dataset.nodes["b"]) == 0
    location = locate_database(source, "database")
    with pytest.raises(gs.InputError, match=r"read-?only"), open_transaction(location, read_only=True) as connection:
        connection.exec_driver_sql("DELETE FROM b")


@pytest.mark.slow
def test_a_password_reaches_no_file_or_message(order_tables, postgres_engine, run_cli, tmp_path):
    for name in ("customers", "orders"):
        order_tables[name].to_sql(name, postgres_engine, index=False)
    url = postgres_engine.url
    in_query = url._replace(password=None).update_query_dict({"password": url.password})
    model = tmp_path / "model"
    label = ["--node-type", "customers", "--label-event", "orders", "--horizon", "90d", "--epochs", "1"]
    source = ["--database", format_url(url)]
    outcomes = [
        (0, run_cli("train", *source, *label, "--out", model)),
        (0, run_cli("predict", model, *source, "--out", format_url(in_query), "--out-table", "scores")),
        (2, run_cli("predict", model, *source, "--out", format_url(url))),
        (2, run_cli("predict", model, *source, "--out", format_url(url), "--out-table", "orders")),
        (2, run_cli("info", "--database", format_url(url.set(password="wrong-s3cret")))),
        (2, run_cli("info", "--database", format_url(in_query.set(database="absent")))),
        (2, run_cli("info", "--database", format_url(url).replace("://", ":/"))),
        (2, run_cli("info", "--database", format_url(url).replace("tester:", "tester:a@"))),
        (2, run_cli("info", "--database", format_url(url.set(drivername="absent")))),
    ]
    for expected_status, (status, output, error) in outcomes:
        assert status == expected_status, error
        assert "s3cret" not in output + error
    assert not any(b"s3cret" in path.read_bytes() for path in model.iterdir())
    assert len(pd.read_sql("scores", postgres_engine)) == len(order_tables["customers"])


def test_a_missing_or_foreign_file_is_refused_and_not_created(tmp_path):
    (tmp_path / "table.csv").write_text("id\n1\n")
    with pytest.raises(gs.InputError, match="neither a SQLite nor a DuckDB file"):
        gs.Graph.from_database(tmp_path / "table.csv")
    with pytest.raises(gs.InputError, match="There is no database"):
        gs.Graph.from_database(f"sqlite:///{tmp_path}/absent.db")
    assert not (tmp_path / "absent.db").exists()
