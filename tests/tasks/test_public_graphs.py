"""Default options on real graphs."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

import graphsage as gs

pytestmark = pytest.mark.slow


def load_graph(directory):
    return gs.Graph.from_tables(directory / "nodes.parquet", directory / "edges.parquet")


def read_text_table(path):
    return pd.read_csv(path, keep_default_na=False, dtype=str).fillna("")


@pytest.mark.parametrize(("inductive", "min_accuracy"), [(False, 0.955), (True, 0.945)])
def test_amazon_photo(data_directory, inductive, min_accuracy):
    graph = load_graph(data_directory / "amazon_photo")
    model = gs.fit(graph, label="label", split="split", inductive=inductive, quiet=True)
    assert model.metrics["test"]["accuracy"] >= min_accuracy


def test_free_text(data_directory):
    model = gs.fit(load_graph(data_directory / "cora_text"), label="label", quiet=True)
    assert model.metrics["test"]["accuracy"] > 0.83


def test_a_heavy_tailed_number(data_directory):
    """A few pages have a hundred times the usual traffic, so the mean and the median are far apart."""
    graph = load_graph(data_directory / "wiki_chameleon")
    traffic = pd.read_parquet(data_directory / "wiki_chameleon" / "nodes.parquet")["target"]
    is_test = np.arange(len(traffic)) % 5 == 0
    split = np.where(is_test, "test", "train")
    mean_model = gs.fit(graph, label="target", split=split, quiet=True)
    assert mean_model.predict(graph)["prediction"].sum() == pytest.approx(traffic.sum(), rel=0.2)
    assert mean_model.metrics["test"]["r2"] > 0.1

    model = gs.fit(graph, label="target", split=split, metric="mae", quiet=True)
    y_true = traffic[is_test]
    y_pred = model.predict(graph)["prediction"][is_test]
    assert r2_score(np.log(y_true), np.log(y_pred)) > 0.6
    assert model.metrics["test"]["mae"] < (y_true - y_true.median()).abs().mean()


def test_another_graph_whose_ids_overlap_by_chance(data_directory):
    model = gs.fit(load_graph(data_directory / "twitch_de"), label="label", quiet=True)
    metrics = model.evaluate(load_graph(data_directory / "twitch_engb"))
    assert list(metrics) == ["test"]
    assert metrics["test"]["roc_auc"] > 0.57


def test_north_america_is_a_class_and_not_a_missing_value(data_directory):
    nodes = read_text_table(data_directory / "air_routes" / "raw" / "air-routes-latest-nodes.csv")
    edges = read_text_table(data_directory / "air_routes" / "raw" / "air-routes-latest-edges.csv")
    continent_codes = nodes[nodes["~label"] == "continent"].set_index("~id")["code:string"]
    containment = edges[edges["~from"].isin(continent_codes.index)]
    nodes["continent"] = nodes["~id"].map(containment.set_index("~to")["~from"].map(continent_codes))
    graph = gs.Graph.from_tables(nodes, edges[edges["~label"] == "route"])
    atlanta_id = 1
    result = gs.fit(graph, label="continent", epochs=30, quiet=True).predict(graph, only=[atlanta_id])
    assert result["prediction"].tolist() == ["NA"]
