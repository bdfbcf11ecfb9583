"""Keys, times and link tables that a database does not declare."""

import numpy as np
import pandas as pd
import pytest

import graphsage as gs
from graphsage.database.schema_file import format_schema, read_schema

DAYS = pd.date_range("2024-01-01", periods=40)


def read_inferred_tables(source):
    return read_schema(gs.Graph.from_database(source).dataset.roles.schema).tables


def list_references(table):
    return {key.name: key.table for key in table.foreign_keys}


def make_customers_and_orders(**order_columns):
    orders = {"order_id": range(40), "customer_id": np.arange(40) % 5, **order_columns}
    return {"customers": {"id": range(5)}, "orders": orders}


def test_keys_times_and_links_are_inferred(shop_database):
    tables = read_inferred_tables(shop_database)
    assert len(tables) == 10
    assert tables["order_lines"].key == ("order_line_id",)
    assert list_references(tables["order_lines"]) == {"order_id": "orders", "product_id": "products"}
    assert list_references(tables["products"]) == {"category_id": "categories", "brand_id": "brands"}
    assert tables["order_lines"].time_from == ("order_id",)
    assert {name: table.time for name, table in tables.items() if table.time} == {
        "customers": "signed_up_at",
        "orders": "ordered_at",
        "reviews": "reviewed_at",
        "tickets": "created_at",
    }
    assert [name for name, table in tables.items() if table.link] == ["reviews"]


def test_formula1_needs_no_schema(data_directory, caplog):
    tables = read_inferred_tables(data_directory / "formula1")
    assert "skipped 'tasks'" in caplog.text
    assert list_references(tables["results"]) == {
        "raceId": "races",
        "driverId": "drivers",
        "constructorId": "constructors",
    }
    assert tables["results"].categories == ("statusId",)
    assert tables["races"].time == "date"
    assert not tables["drivers"].is_timed
    assert sum(len(table.foreign_keys) for table in tables.values()) == 13


def test_chinook_uses_its_declared_keys(data_directory):
    tables = read_inferred_tables(data_directory / "chinook" / "chinook.sqlite")
    assert list_references(tables["Employee"]) == {"ReportsTo": "Employee"}
    assert tables["Employee"].time == "HireDate"
    assert tables["InvoiceLine"].time_from == ("InvoiceId",)
    assert not tables["Customer"].is_timed
    assert tables["PlaylistTrack"].link


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"date_of_birth": DAYS}, None),
        ({"time": ["13:00:00"] * 40}, None),
        ({"updated_at": DAYS}, None),
        ({"shipped_at": DAYS + pd.Timedelta("2D"), "order_date": DAYS}, "order_date"),
        ({"second": DAYS + pd.Timedelta("2D"), "first": DAYS}, "first"),
        ({"when": DAYS.strftime("%Y-%m-%d"), "amount": np.arange(40) + 1.6e9}, "when"),
        ({"timestamp": np.arange(40) + 1_700_000_000}, "timestamp"),
    ],
)
def test_the_event_time_is_told_from_attributes(write_directory, columns, expected):
    assert read_inferred_tables(write_directory(make_customers_and_orders(**columns)))["orders"].time == expected


def test_a_date_after_an_entitys_events_is_an_attribute(write_directory):
    tables = make_customers_and_orders(date=DAYS)
    tables["customers"]["reviewed"] = pd.date_range("2025-01-01", periods=5)
    assert not read_inferred_tables(write_directory(tables))["customers"].is_timed


def test_keys_are_found_by_role_names_and_by_values(write_directory):
    emails = [f"user{index}@example.org" for index in range(6)]
    directory = write_directory(
        {
            "employees": {"id": range(6), "manager_id": [None, 0, 0, 1, 1, 2], "level": [1, 2, 2, 3, 3, 3]},
            "users": {"email": emails},
            "calls": {
                "id": range(12),
                "handling_employee_id": [0, 1, 2] * 4,
                "caller": emails * 2,
                "kind_id": [1, 2] * 6,
            },
        }
    )
    tables = read_inferred_tables(directory)
    assert list_references(tables["employees"]) == {"manager_id": "employees"}
    assert list_references(tables["calls"]) == {"handling_employee_id": "employees", "caller": "users"}
    assert tables["calls"].categories == ("kind_id",)


def test_a_composite_key_is_inferred(write_directory):
    tables = make_customers_and_orders()
    tables["lines"] = {"order_id": [0, 0, 1, 1], "position": [1, 2, 1, 2]}
    tables["returns"] = {"return_id": [7, 8, 9], "order_id": [0, 1, 1], "position": [2, 1, 1]}
    inferred = read_inferred_tables(write_directory(tables))
    assert inferred["lines"].key == ("order_id", "position")
    assert list_references(inferred["returns"])["order_id+position"] == "lines"


def test_an_ambiguous_time_is_refused_until_the_schema_is_corrected(write_directory, run_cli, tmp_path):
    directory = write_directory(make_customers_and_orders(seen=DAYS, noted=DAYS[::-1]))
    status, _, error = run_cli("info", "--database", directory)
    assert status == 2 and "'seen', 'noted'" in error and "--write-schema" in error

    path = tmp_path / "schema.toml"
    assert run_cli("info", "--database", directory, "--write-schema", path)[0] == 0
    assert "# CHECK: The time of a row of 'orders'" in path.read_text()
    path.write_text(path.read_text().replace('time = "seen"', 'time = "noted"\nignore = "seen"'))
    status, output, _ = run_cli("info", "--database", directory, "--schema", path)
    assert status == 0 and "time noted" in output and "seen" not in output


@pytest.mark.parametrize(
    ("changed_tables", "message"),
    [
        ({"customer": {"id": range(5)}}, "may refer to any of 'customer', 'customers'"),
        ({"customers": {"id": [0, 1, 2, 3, 3]}}, "repeated or missing values"),
        ({"customers": {"id": range(100, 105)}}, "almost none of its keys"),
    ],
)
def test_ambiguous_keys_are_refused(write_directory, changed_tables, message):
    with pytest.raises(gs.InputError, match=message):
        gs.Graph.from_database(write_directory(make_customers_and_orders() | changed_tables))


def test_a_schema_survives_its_file(create_sqlite, tmp_path):
    path = create_sqlite(
        """
        CREATE TABLE "a ""b"".ü" ("k]\\" INTEGER PRIMARY KEY);
        CREATE TABLE c ("x y" INTEGER REFERENCES "a ""b"".ü");
        INSERT INTO "a ""b"".ü" VALUES (1); INSERT INTO c VALUES (1), (1);
        """
    )
    graph = gs.Graph.from_database(path, write_schema=tmp_path / "schema.toml")
    assert format_schema(read_schema(str(tmp_path / "schema.toml"))) == graph.dataset.roles.schema
    assert list(graph.dataset.nodes) == ['a "b".ü', "c"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tables.orders\n", "not valid TOML"),
        ("[orders]\n", "must consist of sections"),
        ("[tables.orders]\nkeys = 'order_id'\n", "unknown field `keys`"),
        ("[tables.orders]\nforeign_keys = [{ columns = 'a', table = 'b' }]\n", "'b', which is not listed"),
        ("[tables.orders]\nlink = true\n", "exactly two foreign keys"),
        ("[tables.orders]\ntime_from = 'customer_id'\n", "not a foreign key to a table with a time"),
        ("[tables.order]\n", "has no table 'order'"),
        ("[tables.orders]\n", "No foreign key joins"),
        (
            "[tables.orders]\nkey = 'customer_id'\nforeign_keys = [{ columns = 'order_id', table = 'orders' }]\n",
            "has the value .* in several rows",
        ),
    ],
)
def test_an_invalid_schema_is_refused(write_directory, text, message):
    with pytest.raises(gs.InputError, match=message):
        gs.Graph.from_database(write_directory(make_customers_and_orders()), schema=text)
