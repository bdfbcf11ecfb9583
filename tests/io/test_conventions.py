"""The file conventions of Neo4j, RecBole, KONECT, SNAP, Cytoscape, MovieLens, R, NetworkX and Matrix Market."""

import networkx as nx
import pytest

import graphsage as gs
from graphsage.io.reader import read_table

EDGES = {"source": ["1", "2"], "target": ["3", "1"]}
WEIGHTED_EDGES = EDGES | {"weight": ["2", "0.5"]}
BANNER = "%%MatrixMarket matrix coordinate"


def write_file(path, text):
    path.write_text(text)
    return path


def list_edges(graph):
    ids = graph.ids
    return sorted((ids[source], ids[target]) for source, target in graph.edge_index.T.tolist())


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("out.a", "% sym unweighted\n1 3 \n2\t1 \n", EDGES),
        ("out.a", "% sym unweighted\n% 2 3 3\n1\t3\n2\t1\n", EDGES),
        ("out.a", "% asym posweighted\n% 2 3 3\n1 3  2\n2 1  0.5\n", WEIGHTED_EDGES),
        ("out.a", "% asym positive\n% 2 3 3\n1 3 2 7\n2 1 0.5 8\n", WEIGHTED_EDGES | {"time": ["7", "8"]}),
        ("snap.txt", "# Directed graph\n# Nodes: 3 Edges: 2\n# source\ttarget\n1\t3\n2\t1\n", EDGES),
        ("snap.txt", "# A small graph\n# source target weight\n1 3 2\n2 1 0.5\n", WEIGHTED_EDGES),
        ("a.edges", "% 2 3\n1 3 2\n2 1 5\n", {"column0": ["1", "2"], "column1": ["3", "1"], "column2": ["2", "5"]}),
        ("a.edgelist", "1 3 {}\n2 1 {}\n", EDGES),
        ("a.edgelist", "1 3 {'weight': 2}\n2 1 {'weight': 0.5}\n", WEIGHTED_EDGES),
        ("a.mtx", f"{BANNER} pattern general\n% note\n3 3 2\n1 3\n2 1\n", EDGES),
        ("a.txt", f"{BANNER} real general\n3 3 2\n1 3 2\n2 1 0.5\n", WEIGHTED_EDGES),
        ("a.mtx", f"{BANNER} pattern symmetric\n3 3 2\n3 1\n2 2\n", {"source": ["3", "2"], "target": ["1", "2"]}),
        ("a.sif", "a pp b c\nd\n", {"source": [*"aad"], "interaction": ["pp", "pp", None], "target": [*"bc", None]}),
        ("a.sif", "a b\tbinds to\tc d\n", {"source": ["a b"], "interaction": ["binds to"], "target": ["c d"]}),
        ("movies.dat", '1::"A", B::x|y\n', {"movieId": ["1"], "title": ['"A", B'], "genres": ["x|y"]}),
        ("a.dat", "1::3\n2::1\n", {"column0": ["1", "2"], "column1": ["3", "1"]}),
        ("a.csv", "src,dst\n2001::1,2001::2\n", {"src": ["2001::1"], "dst": ["2001::2"]}),
        ("r.csv", '"","source","target"\n"1",1,3\n"2",2,1\n', {"column0": ["1", "2"]} | EDGES),
        ("r.txt", '"source" "target"\n"1" 1 3\n"2" 2 1\n', {"column0": ["1", "2"]} | EDGES),
    ],
)
def test_cells(tmp_path, name, text, expected):
    table = read_table(write_file(tmp_path / name, text), "edge")
    assert {column.name: column.text.to_pylist() for column in table} == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("out.a", "% sym unweighted\n1 2\n3\n", "line 3"),
        ("a.dat", "1::2\n3::4\n5::6::7\n", "line 3"),
        ("a.sif", "a pp b\nc pp\n", "line 2"),
        ("a.edgelist", "1 2 {'w': np.float64(1)}\n", "line 1"),
        ("a.mtx", f"{BANNER} pattern general\n3 3 2\n1 3\n", "cannot be read as Matrix Market"),
        ("a.net", "*Vertices 2\n", "not a table"),
        ("a.csv", "a:ID,b:ID\n1,2\n", "composite id"),
        ("a.csv", ":ID,x:float[]\n1,2;a\n", "declares lists of numbers"),
    ],
)
def test_malformed_file_is_rejected(tmp_path, name, text, message):
    with pytest.raises(gs.InputError, match=f"{name}.*{message}"):
        read_table(write_file(tmp_path / name, text), "edge")


def test_neo4j_header_declares_roles_and_types(tmp_path):
    text = "zip:string,key:ID(Person),x:float[],old:IGNORE,:LABEL\n12,p,1;2.5,a,Person\n"
    nodes = read_table(write_file(tmp_path / "nodes.csv", text), "node")
    assert list(nodes.columns) == ["zip", "key", "x", "LABEL"]
    assert (nodes.declared.id, nodes.declared.id_space) == ("key", "Person")
    assert nodes.get_column("zip:string").is_categorical
    assert nodes.columns["x"].to_pylist() == [[1, 2.5]]

    edges = read_table(write_file(tmp_path / "edges.csv", "role,:END_ID(Firm),:START_ID(Person)\nchair,7,p\n"), "edge")
    assert (edges.declared.source, edges.declared.source_space) == ("source", "Person")
    assert edges.columns["target"].to_pylist() == ["7"]
    assert edges.declared.is_bipartite


def test_recbole_header_declares_types(tmp_path):
    text = "item_id:token\tyear:token\tgenre:token_seq\tprice:float\n1\t1995\twar drama\t2\n"
    table = read_table(write_file(tmp_path / "shop.item", text), "node")
    assert table.declared.categorical == {"item_id", "year"}
    assert table.columns["genre"].to_pylist() == [["war", "drama"]]


def test_colon_in_an_ordinary_header_is_kept(tmp_path):
    table = read_table(write_file(tmp_path / "t.csv", "id,start:date\n1,2\n"), "node")
    assert list(table.columns) == ["id", "start:date"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("out.a", "% bip unweighted\n1 1\n1 2\n2 1\n"),
        ("ratings.dat", "1::1::5::978000000\n1::2::3::978000001\n2::1::4::978000002\n"),
        ("a.csv", ":START_ID(A),:END_ID(B)\n1,1\n1,2\n2,1\n"),
        ("shop.inter", "user_id:token\titem_id:token\n1\t1\n1\t2\n2\t1\n"),
    ],
)
def test_file_marked_bipartite_has_two_id_spaces(tmp_path, name, text):
    graph = gs.Graph.from_tables(None, write_file(tmp_path / name, text))
    assert [len(nodes) for nodes in graph.dataset.nodes.values()] == [2, 2]


@pytest.mark.parametrize("graph_class", [nx.Graph, nx.DiGraph])
@pytest.mark.parametrize("suffix", ["graphml", "gexf", "gml", "graphml.gz"])
def test_graph_file_equals_its_networkx_graph(tmp_path, graph_class, suffix):
    network = graph_class([("b", "a", {"weight": 2.0}), ("a", "é", {"weight": 0.5})])
    network.add_node("isolated", color="red")
    path = tmp_path / f"g.{suffix}"
    getattr(nx, f"write_{suffix.removesuffix('.gz')}")(network, path)
    graph = gs.Graph.open(path)
    assert graph.ids == list(network)
    assert list_edges(graph) == list_edges(gs.Graph.from_networkx(network))
    assert graph.dataset.nodes[""].table.columns["color"].to_pylist() == [None, None, None, "red"]
    assert gs.Graph.open(path, encoding="utf-8").ids == graph.ids

    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(gs.InputError, match="cannot be read"):
        gs.Graph.open(path)


def test_graphml_default_values_are_applied(tmp_path):
    network = nx.Graph([("a", "b")], node_default={"color": "red"})
    network.nodes["a"]["color"] = "blue"
    nx.write_graphml(network, tmp_path / "g.graphml")
    table = gs.Graph.open(tmp_path / "g.graphml").dataset.nodes[""].table
    assert table.columns["color"].to_pylist() == ["blue", "red"]


def test_gml_with_repeated_labels_and_edges(tmp_path):
    nodes = 'node [ id 4 label "x" ] node [ id 5 label "x" ]'
    path = write_file(tmp_path / "g.gml", f"graph\n[ {nodes} {'edge [ source 4 target 5 ] ' * 2}]")
    assert list_edges(gs.Graph.open(path)) == [(4, 5), (5, 4)]


def test_matrix_market_graph_has_a_node_for_each_row(tmp_path):
    graph = gs.Graph.open(write_file(tmp_path / "a.mtx", f"{BANNER} pattern symmetric\n4 4 1\n3 1\n"))
    assert graph.ids == [1, 2, 3, 4]
    assert list_edges(graph) == [(1, 3), (3, 1)]
    graph = gs.Graph.open(write_file(tmp_path / "b.mtx", f"{BANNER} pattern general\n2 3 2\n1 1\n2 3\n"))
    assert {name: len(nodes) for name, nodes in graph.dataset.nodes.items()} == {"row": 2, "column": 3}
