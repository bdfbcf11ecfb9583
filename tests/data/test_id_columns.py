"""Choosing the id columns, and one or two id spaces, by names and values."""

import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import graphsage as gs
from graphsage.cli.flags import replace_keywords_with_flags
from graphsage.config import ColumnRoles
from graphsage.data.dataset import Relation
from graphsage.data.declarations import Declarations
from graphsage.data.schema_inference import GraphTables
from graphsage.data.table_source import TableSource
from graphsage.io.open import open_tables
from graphsage.io.reader import read_table

NODE_COUNT = 100
EDGE_COUNT = 400
COURSE_COUNT = 30

SOURCES, TARGETS = np.random.default_rng(0).integers(NODE_COUNT, size=(2, EDGE_COUNT))
SOURCES[:NODE_COUNT] = np.arange(NODE_COUNT)
COURSES = TARGETS % COURSE_COUNT
ROW_IDS = np.arange(EDGE_COUNT)
NAMES = np.array([f"gene{index}" for index in range(NODE_COUNT)])
CODES = ROW_IDS % 3
INTEGER_NODES = pd.DataFrame({"id": range(NODE_COUNT), "size": np.arange(NODE_COUNT) % 7})
NAMED_NODES = INTEGER_NODES.assign(id=NAMES)


def open_dataset(nodes, edges, **roles):
    edges = pd.DataFrame(edges) if isinstance(edges, dict) else edges
    return open_tables(nodes, edges, roles=ColumnRoles(**roles)).dataset


def get_endpoint_columns(dataset):
    (edge_table,) = dataset.edges.values()
    return edge_table.endpoint_columns


def count_nodes(dataset):
    return {node_type: len(entities) for node_type, entities in dataset.nodes.items()}


@pytest.mark.parametrize("has_node_table", [True, False])
@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        ({"payment_id": ROW_IDS, "payer": SOURCES, "payee": TARGETS, "amount": ROW_IDS / 7}, ("payer", "payee")),
        ({"txn": ROW_IDS, "to_account": TARGETS, "from_account": SOURCES}, ("from_account", "to_account")),
        ({"pubmed": ROW_IDS, "protein1": SOURCES, "protein2": TARGETS}, ("protein1", "protein2")),
        ({"step": CODES, "nameOrig": SOURCES, "nameDest": TARGETS}, ("nameOrig", "nameDest")),
        ({"child": SOURCES, "parent": TARGETS}, ("child", "parent")),
        ({"strength": ROW_IDS / 7, "p": SOURCES, "q": TARGETS}, ("p", "q")),
        ({"day": "2024-01-31", "p": SOURCES, "weight": CODES, "q": TARGETS}, ("p", "q")),
        ({"p": SOURCES, "q": TARGETS, "calls": ROW_IDS % 90}, ("p", "q")),
        ({"p": SOURCES, "q": TARGETS, "from_floor": CODES, "to_floor": CODES[::-1]}, ("p", "q")),
        (
            {"regulator": NAMES[SOURCES], "effect": np.array(["up", "down", "no"])[CODES], "z": NAMES[TARGETS]},
            ("regulator", "z"),
        ),
    ],
)
def test_endpoints_are_chosen_by_names_and_values(edges, expected, has_node_table):
    nodes = NAMED_NODES if "regulator" in edges else INTEGER_NODES
    dataset = open_dataset(nodes if has_node_table else None, edges)
    assert get_endpoint_columns(dataset) == expected
    assert count_nodes(dataset) == {"": NODE_COUNT}


def test_node_ids_identify_endpoints_with_unfamiliar_names():
    edges = {"buchung": ROW_IDS, "zahler": SOURCES, "empfaenger": TARGETS}
    assert get_endpoint_columns(open_dataset(INTEGER_NODES, edges)) == ("zahler", "empfaenger")


@pytest.mark.parametrize("nodes", [None, pd.DataFrame({"id": range(EDGE_COUNT)})])
def test_unclear_endpoints_are_refused_with_options_that_resolve_them(nodes):
    edges = {"buchung": ROW_IDS, "zahler": SOURCES * 3, "empfaenger": TARGETS * 3}
    with pytest.raises(gs.InputError, match="Add `source='zahler'` `target='empfaenger'`, or `source='buchung'`"):
        open_dataset(nodes, edges)
    assert open_dataset(nodes, edges, source="zahler", target="empfaenger").num_nodes in (NODE_COUNT, EDGE_COUNT)


@pytest.mark.slow
def test_row_numbers_of_r_are_neither_ids_nor_features(tmp_path, capsys):
    nodes = pd.DataFrame({"name": NAMES, "group": np.arange(NODE_COUNT) % 2}, index=np.arange(NODE_COUNT) ** 2 + 1)
    nodes.to_csv(tmp_path / "nodes.csv")
    pd.DataFrame({"p": NAMES[SOURCES], "q": NAMES[TARGETS]}, index=ROW_IDS + 1).to_csv(tmp_path / "edges.csv")
    graph = gs.Graph.from_tables(tmp_path / "nodes.csv", tmp_path / "edges.csv")
    assert graph.ids == NAMES.tolist()
    gs.fit(graph, label="group", epochs=1, hidden=4)
    log = capsys.readouterr().err
    assert "Id columns: nodes in 'name'; edges from 'p' to 'q'." in log
    assert "left out (row names): 'column0'" in log


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"team": np.arange(NODE_COUNT) % 5, "badge": range(NODE_COUNT)}, "badge"),
        ({"row": range(1, NODE_COUNT + 1), "badge": range(NODE_COUNT)}, "badge"),
        ({"badge": range(NODE_COUNT), "rank": range(NODE_COUNT)[::-1]}, "badge"),
    ],
)
def test_node_id_column_is_the_one_that_the_edges_refer_to(columns, expected):
    dataset = open_dataset(pd.DataFrame(columns), {"src": SOURCES, "dst": TARGETS})
    assert dataset.nodes[""].id_column == expected


def test_row_names_that_match_as_well_as_another_column_are_refused(tmp_path):
    pd.DataFrame({"badge": range(NODE_COUNT)[::-1]}).to_csv(tmp_path / "nodes.csv")
    with pytest.raises(gs.InputError, match="Add `id='badge'` or `id='column0'`"):
        open_dataset(tmp_path / "nodes.csv", {"src": SOURCES, "dst": TARGETS})


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("student_id", "course_id", {"student": NODE_COUNT, "course": COURSE_COUNT}),
        ("AuthorID", "PaperID", {"author": NODE_COUNT, "paper": COURSE_COUNT}),
        ("drug", "disease", {"drug": NODE_COUNT, "disease": COURSE_COUNT}),
        ("payer_id", "payee_id", {"": NODE_COUNT}),
        ("protein1", "protein2", {"": NODE_COUNT}),
        ("employee_id", "manager_id", {"": NODE_COUNT}),
        ("paper_id", "cited_paper_id", {"": NODE_COUNT}),
        ("user_id", "contact_id", {"": NODE_COUNT}),
        ("u", "v", {"": NODE_COUNT}),
    ],
)
def test_headers_decide_the_number_of_id_spaces(source, target, expected):
    assert count_nodes(open_dataset(None, {source: SOURCES, target: COURSES})) == expected


def test_edge_id_before_two_kinds_of_entity_is_skipped():
    dataset = open_dataset(None, {"order_id": ROW_IDS, "customer_id": SOURCES, "product_id": COURSES})
    assert count_nodes(dataset) == {"customer": NODE_COUNT, "product": COURSE_COUNT}


@pytest.mark.parametrize(("source", "target"), [("schueler", "kurs"), ("ship_id", "harbor_id"), ("drug", "target")])
def test_unfamiliar_headers_are_refused_only_if_their_integers_may_collide(source, target, tmp_path):
    path = tmp_path / "edges.csv"
    pd.DataFrame({source: SOURCES, target: COURSES}).to_csv(path, index=False)
    with pytest.raises(gs.InputError, match="ambiguous") as error:
        open_dataset(None, path)
    words = shlex.split(replace_keywords_with_flags(str(error.value), {"edges"}))
    options = [words[index + 1].removesuffix(".") for index, word in enumerate(words) if word == "--edges"]
    graphs = [gs.Graph.from_tables(None, dict([option.split("=", 1)])) for option in options]
    assert [graph.num_nodes for graph in graphs] == [NODE_COUNT + COURSE_COUNT, NODE_COUNT]

    assert open_dataset(None, {source: SOURCES, target: COURSES + 1000}).num_nodes == NODE_COUNT + COURSE_COUNT
    assert open_dataset(None, {source: NAMES[SOURCES], target: NAMES[COURSES]}).num_nodes == NODE_COUNT


def test_node_table_of_one_kind_is_assigned_to_its_type_or_refused():
    edges = {"student_id": SOURCES, "course_id": COURSES}
    for nodes, node_type in (
        (INTEGER_NODES.rename(columns={"id": "student_id"}), "student"),
        (INTEGER_NODES[:COURSE_COUNT], "course"),
    ):
        dataset = open_dataset(nodes, edges)
        assert count_nodes(dataset) == {"student": NODE_COUNT, "course": COURSE_COUNT}
        assert "size" in dataset.nodes[node_type].table.columns
    with pytest.raises(gs.InputError, match=r"`edges=\{'student:has:course': table\}` with `nodes=\{'student'"):
        open_dataset(INTEGER_NODES, edges)


@pytest.mark.parametrize(
    ("is_bipartite", "expected"), [(True, {"Person": NODE_COUNT, "Firm": COURSE_COUNT}), (False, {"": NODE_COUNT})]
)
def test_declared_roles_take_precedence(is_bipartite, expected):
    table = read_table(pd.DataFrame({"from": CODES, "user": SOURCES, "item": COURSES}), "edge")
    declared = Declarations(
        source="user", target="item", source_space="Person", target_space="Firm", is_bipartite=is_bipartite
    )
    dataset = TableSource(GraphTables({}, {Relation(): replace(table, declared=declared)}), ColumnRoles()).dataset
    assert get_endpoint_columns(dataset) == ("user", "item")
    assert count_nodes(dataset) == expected


def test_headerless_routes_are_joined_on_the_airport_columns(data_directory):
    directory = data_directory / "openflights" / "raw"
    assert get_endpoint_columns(open_dataset(None, directory / "routes.dat")) == ("column2", "column4")
    dataset = open_dataset(directory / "airports.dat", directory / "routes.dat")
    assert get_endpoint_columns(dataset) == ("column3", "column5")
