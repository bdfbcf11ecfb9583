"""Reading and training on a directory in the Open Graph Benchmark's layout."""

import sys

import numpy as np
import pandas as pd
import pytest

import graphsage as gs


@pytest.fixture
def ogb_directory(tmp_path):
    directory = tmp_path / "ogb"
    labels = np.arange(90) % 3
    files = {
        "raw/edge": np.column_stack([np.arange(87), np.arange(3, 90)]),
        "raw/num-node-list": [90],
        "raw/num-edge-list": [87],
        "raw/node-feat": np.random.default_rng(0).normal(labels[:, None], 0.1, (90, 4)).round(4),
        "raw/node-label": labels,
        "split/sales_ranking/train": np.arange(50),
        "split/sales_ranking/valid": np.arange(50, 65),
        "split/sales_ranking/test": np.arange(65, 90),
    }
    for name, values in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(values).to_csv(directory / f"{name}.csv.gz", header=False, index=False)
    (directory / "mapping").mkdir()
    class_names = pd.DataFrame({"label idx": range(3), "product category": ["Books", "Arts, Crafts", None]})
    class_names.to_csv(directory / "mapping" / "labelidx2productcategory.csv.gz", index=False)
    return directory


def sort_edges(edge_index):
    return sorted(edge_index.T.tolist())


@pytest.mark.slow
def test_the_graph_equals_the_one_that_ogb_reads(ogb_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "outdated", None)  # Or importing ogb would ask the network for its version.
    from ogb.io import read_graph_raw

    raw_directory = ogb_directory / "raw"
    (expected,) = read_graph_raw.read_csv_graph_raw(str(raw_directory), add_inverse_edge=True)
    graph = gs.Graph.open(ogb_directory)
    np.testing.assert_array_equal(graph.node_features, expected["node_feat"])
    assert sort_edges(graph.edge_index) == sort_edges(expected["edge_index"])

    np.savez(
        raw_directory / "data.npz",
        edge_index=expected["edge_index"],
        node_feat=expected["node_feat"],
        num_nodes_list=[90],
        num_edges_list=[174],
    )
    labels = np.append(np.arange(89) % 3, np.nan)
    np.savez(raw_directory / "node-label.npz", node_label=labels[:, None])
    (expected,) = read_graph_raw.read_binary_graph_raw(str(raw_directory))
    graph = gs.Graph.open(ogb_directory)
    assert sort_edges(graph.edge_index) == sort_edges(expected["edge_index"])
    assert graph.dataset.nodes[""].table.columns["label"].to_pylist()[-3:] == ["Books", "Arts, Crafts", None]


@pytest.mark.slow
def test_training_uses_the_split_and_the_class_names(run_cli, ogb_directory, tmp_path):
    _, _, stderr = run_cli("train", "--graph", ogb_directory, "--epochs", 40, "--out", tmp_path / "model")
    assert "50 train, 15 val, 25 test" in stderr
    run_cli("predict", tmp_path / "model", "--graph", ogb_directory, "--out", tmp_path / "result.csv")
    assert pd.read_csv(tmp_path / "result.csv")["prediction"][-3:].tolist() == ["Books", "Arts, Crafts", "class 2"]


def test_a_corrupt_file_is_reported(run_cli, ogb_directory):
    (ogb_directory / "raw" / "edge.csv.gz").write_bytes(b"broken")
    assert "cannot be read as an OGB" in run_cli("info", "--graph", ogb_directory)[2]


def test_edge_features_and_further_node_columns_are_read(ogb_directory):
    edge_features = np.arange(174).reshape(87, 2)
    for name, values in (("edge-feat", edge_features), ("node_year", np.arange(90) + 1900)):
        pd.DataFrame(values).to_csv(ogb_directory / "raw" / f"{name}.csv.gz", header=False, index=False)
    dataset = gs.Graph.open(ogb_directory).dataset
    (edges,) = dataset.edges.values()
    assert dataset.roles.edge_feature == ("edge_feat",)
    assert edges.table.columns["edge_feat"].to_pylist() == edge_features.tolist()
    assert dataset.nodes[""].table.columns["node_year"].to_pylist() == list(range(1900, 1990))


@pytest.mark.parametrize("name", ["raw/triplet-type-list.csv.gz", "split/sales_ranking/train.pt"])
def test_typed_and_link_datasets_are_rejected_by_name(ogb_directory, name):
    (ogb_directory / name).touch()
    with pytest.raises(gs.InputError, match=name):
        gs.Graph.open(ogb_directory)
