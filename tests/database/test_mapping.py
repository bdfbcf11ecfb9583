"""From tables and keys to nodes and edges."""

import numpy as np
import pyarrow as pa
import pytest

import graphsage as gs
from graphsage.data.temporal import apply_cutoff


def list_edges(dataset, name):
    edges = dataset.edges[dataset.relations_by_name[name]]
    return list(zip(dataset.get_ids(edges.sources).to_list(), dataset.get_ids(edges.targets).to_list(), strict=True))


def test_composite_null_dangling_and_self_referring_keys(create_sqlite, caplog):
    path = create_sqlite(
        """
        CREATE TABLE part (maker TEXT, model TEXT, photo BLOB, PRIMARY KEY (maker, model));
        CREATE TABLE unit (
            serial BLOB PRIMARY KEY, maker TEXT, model TEXT, replaces BLOB REFERENCES UNIT, weight,
            FOREIGN KEY (maker, model) REFERENCES part (maker, model)
        );
        INSERT INTO part VALUES ('a|b', 'c', x'ff'), ('a', 'b|c', x'fe');
        INSERT INTO unit VALUES
            (x'01', 'a', 'b|c', NULL, 1), (x'02', 'a|b', 'c', x'01', 2.5), (x'03', 'a', NULL, x'09', NULL);
        """
    )
    dataset = gs.Graph.from_database(path).dataset
    assert list_edges(dataset, "unit:maker+model:part") == [("01", r"a|b\|c"), ("02", r"a\|b|c")]
    assert list_edges(dataset, "unit:replaces:unit") == [("02", "01")]
    assert "in 1 row, such as row 3, 'replaces' refers to no row of 'unit'" in caplog.text
    assert list(dataset.nodes["part"].table.columns) == ["id", "maker", "model"]
    assert list(dataset.nodes["unit"].table.columns) == ["serial", "weight"]
    assert dataset.nodes["unit"].table.columns["weight"].to_pylist() == [1, 2.5, None]


def test_a_foreign_key_may_refer_to_a_unique_column(create_sqlite):
    path = create_sqlite(
        """
        CREATE TABLE airport (id INTEGER PRIMARY KEY, iata TEXT UNIQUE);
        CREATE TABLE flight (id INTEGER PRIMARY KEY, origin TEXT REFERENCES airport (iata));
        INSERT INTO airport VALUES (1, NULL), (2, 'OSL'), (3, 'LIS');
        INSERT INTO flight VALUES (10, 'LIS'), (11, NULL), (12, 'OSL');
        """
    )
    assert list_edges(gs.Graph.from_database(path).dataset, "flight:origin:airport") == [(10, 3), (12, 2)]


def test_a_line_takes_its_orders_time_and_an_event_without_a_time_has_no_edges(create_sqlite):
    path = create_sqlite(
        """
        CREATE TABLE customer (id INTEGER PRIMARY KEY);
        CREATE TABLE invoice (id INTEGER PRIMARY KEY, customer_id INTEGER, date DATE);
        CREATE TABLE line (id INTEGER PRIMARY KEY, invoice_id INTEGER);
        INSERT INTO customer VALUES (1);
        INSERT INTO invoice VALUES (1, 1, '1970-01-02'), (2, 1, '1970-01-03'), (3, 1, NULL);
        INSERT INTO line VALUES (1, 2), (2, 1), (3, 3);
        """
    )
    dataset = apply_cutoff(gs.Graph.from_database(path).dataset, None)
    assert dataset.node_times[dataset.get_node_indices("line")].tolist() == [2 * 86_400, 86_400, -np.inf]
    assert list_edges(dataset, "invoice:customer_id:customer") == [(1, 1), (2, 1)]
    assert list_edges(dataset, "line:invoice_id:invoice") == [(1, 2), (2, 1)]


def test_sqlite_values_of_another_type_widen_their_column(create_sqlite):
    rows = ", ".join(f"({index}, {index}, {index}, '00{index}', 1)" for index in range(300))
    path = create_sqlite(
        f"""
        CREATE TABLE item (id INTEGER PRIMARY KEY, size INTEGER, note INTEGER, zip TEXT, parent INT REFERENCES item);
        INSERT INTO item VALUES {rows}, (300, 0.5, 'none', '007', 1);
        """
    )
    columns = gs.Graph.from_database(path).dataset.nodes["item"].table.columns
    assert columns["size"].type == pa.float64() and columns["size"].to_pylist() == [*range(300), 0.5]
    assert columns["note"].to_pylist() == [*map(str, range(300)), "none"]
    assert columns["zip"][7].as_py() == "007"


def test_options_choose_between_node_type_and_link_table(shop_database):
    def open_dataset(**options):
        return gs.Graph.from_database(shop_database, **options).dataset

    assert open_dataset().roles.edge_feature == ("stars",)
    assert open_dataset(ignore="stars").roles.edge_feature == ()
    assert "reviews" in open_dataset(node_type="reviews").nodes
    assert "orders:order_lines:products" in open_dataset(relation="order_lines").relations_by_name
    labeled_by_key = open_dataset(node_type="products", label="brand_id")
    assert "products:brand_id:brands" not in labeled_by_key.relations_by_name
    assert labeled_by_key.roles.column_types == {"brand_id": "category"}


def test_a_directory_may_hold_text_files_and_parts(tmp_path, caplog):
    (tmp_path / "users.csv").write_text("user_id,age\n1,30\n2,40\n")
    (tmp_path / "README.md").write_text("Not a table.")
    (tmp_path / "notes.csv").write_text("text\nunrelated\n")
    (tmp_path / "visits").mkdir()
    for index in (1, 2):
        (tmp_path / "visits" / f"part-{index}.csv").write_text(
            f"user_id,date\n1,2024-01-0{index}\n2,2024-02-0{index}\n"
        )
    dataset = gs.Graph.from_database(tmp_path).dataset
    assert list_edges(dataset, "visits:user_id:users") == [(1, 1), (2, 2), (3, 1), (4, 2)]
    assert "skipped 'README.md'" in caplog.text and "Left out 'notes'" in caplog.text


def test_entities_without_a_table_are_the_values_of_their_key(write_directory):
    directory = write_directory({"ratings": {"userId": [7, 3, 7], "stars": [1, 5, 4]}})
    dataset = gs.Graph.from_database(directory, node_type="user").dataset
    assert list_edges(dataset, "ratings:userId:user") == [(1, 7), (2, 3), (3, 7)]
    assert gs.Graph.from_database(directory, schema=dataset.roles.schema).dataset.nodes["user"].ids.to_list() == [3, 7]


def test_options_of_other_graphs_are_refused(shop_database, shop):
    with pytest.raises(gs.InputError, match="`time` does not apply to a database"):
        gs.fit(gs.Graph.from_database(shop_database), time="ordered_at")
    with pytest.raises(gs.InputError, match="which is a foreign key"):
        gs.Graph.from_database(shop_database, ignore="store_id")
    with pytest.raises(gs.InputError, match="`schema` describes a `database`"):
        gs.fit(gs.Graph.from_tables(*shop), schema="schema.toml")
