"""Training and querying a model of graph labels."""

import numpy as np
import pandas as pd
import pytest
import torch

import graphsage as gs


def make_rings(count=120):
    """Return rings of identical nodes. Odd rings have chords, so only the degrees distinguish the classes."""
    graphs = []
    for index in range(count):
        size = 6 + index % 7
        label = index % 2
        nodes = torch.arange(size)
        offsets = (1, 2) if label else (1,)
        edge_index = torch.cat([torch.stack([nodes, (nodes + offset) % size]) for offset in offsets], dim=1)
        graphs.append(gs.Graph(torch.ones(size, 1), torch.cat([edge_index, edge_index.flip(0)], dim=1), label))
    return graphs


def convert_to_tables(graphs):
    """Return node, edge and graph tables. Each graph numbers its nodes from 0."""
    by_name = {f"g{index}": graph for index, graph in enumerate(graphs)}
    nodes = [pd.DataFrame({"id": range(graph.num_nodes), "molecule": name}) for name, graph in by_name.items()]
    edges = [
        pd.DataFrame(graph.edge_index.T, columns=["src", "dst"]).assign(molecule=name)
        for name, graph in by_name.items()
    ]
    labels = pd.DataFrame({"molecule": list(by_name), "kind": [f"k{graph.graph_label}" for graph in graphs]})
    return {"nodes": pd.concat(nodes), "edges": pd.concat(edges), "graphs": labels}


def test_the_defaults_count_neighbors():
    graphs = make_rings()
    model = gs.fit(graphs, epochs=15, quiet=True)
    assert model.metrics["test"]["accuracy"] == 1
    assert model.predict(graphs[:4])["prediction"].tolist() == [0, 1, 0, 1]
    assert model.predict(graphs[3])["prediction"].tolist() == [1]
    assert model.evaluate(graphs)["test"] == pytest.approx(model.metrics["test"], abs=1e-5)


@pytest.mark.slow
def test_the_defaults_keep_the_graph_size():
    graphs = make_rings()
    sizes = [graph.num_nodes + 0.5 for graph in graphs]
    assert gs.fit(graphs, label=sizes, epochs=40, quiet=True).metrics["test"]["r2"] > 0.95


@pytest.mark.parametrize("options", [{"fanout": [3, 3]}, {"sampler": "labor"}, {"node_vectors": True}])
def test_node_level_options_are_rejected(options):
    (name,) = options
    with pytest.raises(gs.InputError, match=f"`{name}.* does not apply"):
        gs.fit(make_rings(20), quiet=True, **options)


@pytest.mark.slow
def test_tables_on_the_command_line(run_cli, tmp_path):
    for name, table in convert_to_tables(make_rings()).items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    graph_arguments = ["--nodes", tmp_path / "nodes.csv", "--edges", tmp_path / "edges.csv"]
    label_arguments = ["--graphs", tmp_path / "graphs.csv", "--graph-id", "molecule", "--label", "kind"]
    train_arguments = ["--task", "graph", "--epochs", 15, "--out", tmp_path / "model"]
    assert run_cli("train", *graph_arguments, *label_arguments, *train_arguments)[0] == 0
    assert run_cli("predict", tmp_path / "model", *graph_arguments, "--out", tmp_path / "result.csv")[0] == 0
    result = pd.read_csv(tmp_path / "result.csv")
    assert result["id"].tolist() == [f"g{index}" for index in range(120)]
    assert result["prediction"].tolist() == ["k0", "k1"] * 60


def test_an_edge_between_two_graphs_is_rejected():
    nodes = pd.DataFrame({"id": [1, 2], "graph": [0, 1]})
    edges = pd.DataFrame({"src": [1], "dst": [2]})
    with pytest.raises(gs.InputError, match="row 1: the edge joins two graphs"):
        gs.Graph.from_tables(nodes, edges, graph_id="graph")


@pytest.mark.slow
def test_a_tu_directory(data_directory, run_cli, tmp_path):
    directory = data_directory / "mutag" / "raw"
    status, _, stderr = run_cli("train", "--graph", directory, "--out", tmp_path / "model", "--epochs", 60)
    assert status == 0
    assert "edge_label  category of 4 values" in stderr
    result = gs.load(tmp_path / "model").predict(gs.Graph.open(directory))
    assert result["id"].tolist() == list(range(1, 189))
    assert (result["prediction"] == np.loadtxt(directory / "MUTAG_graph_labels.txt")).mean() > 0.8
