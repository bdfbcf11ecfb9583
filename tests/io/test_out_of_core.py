"""Under a memory budget of a few kilobytes, stores and tables give the results that they give in memory."""

import threading

import numpy as np
import pandas as pd
import pytest
import torch
from builders import fit_model, get_state, make_shop

import graphsage as gs
from graphsage.runtime.context import RuntimeContext
from graphsage.sampling.prefetch import prefetch_features
from graphsage.storage import spill
from graphsage.training.optimizer import Optimizer

SAMPLED = {"fanout": [3, 3], "batch_size": 64}
JOBS = {
    "node": SAMPLED,
    "weights": {"weight": "stars", "directed": True, "aggr": "max-pool,mean", "jk": "cat", **SAMPLED},
    "edge features": {"edge_feature": "stars", "ignore": "tags", "inductive": True, "known_labels": True, **SAMPLED},
    "time": {"time": "time", "edge_feature": "stars", "as_of": 450},
    "rank": {"task": "rank", "label": None, "weight": "stars"},
    "embed": {"task": "embed", "node_vectors": False},
    "edge label": {"label": "stars"},
    "link": {"task": "link", "label": None, "inductive": True, **SAMPLED},
    "link with a split": {"task": "link", "label": None, "directed": True, "split": "part"},
    "temporal link": {"task": "link", "label": None, "time": "date", "edge_feature": "stars"},
    "temporal edge label": {"label": "stars", "time": "time", "split": "part"},
    "shortcuts": {"shortcuts": 3, **SAMPLED},
}
PARQUET_JOBS = ("time", "rank", "edge label", "link", "temporal link", "temporal edge label")
PREFETCH_TIMEOUT_SECONDS = 20


@pytest.fixture
def use_tiny_budget(monkeypatch):
    """A function that sets a 16 kB budget for the rest of the test, and returns a list that counts the spill files."""
    spill_calls = []
    create_spill_file = spill.create_spill_file

    def record_spill_file():
        spill_calls.append(None)
        return create_spill_file()

    def apply_budget():
        monkeypatch.setattr(spill, "create_spill_file", record_spill_file)
        monkeypatch.setattr("graphsage.runtime.memory.MIN_CHUNK_BYTES", 1024)
        monkeypatch.setattr(RuntimeContext, "effective_memory_budget", 16_000)
        monkeypatch.setattr("graphsage.sampling.prefetch.exceeds_page_cache", lambda num_bytes: True)
        return spill_calls

    return apply_budget


def write_shop_files(directory, suffix):
    """Write shop tables with tags, vectors, weights, times, a split, an unlisted id and an incomplete edge."""
    nodes, edges = make_shop(300)
    rng = np.random.default_rng(0)
    nodes["tags"] = [f"a{index % 90}|b{index % 70}" if index % 9 else None for index in range(300)]
    nodes["x"] = rng.normal(size=(300, 5)).round(3).tolist()
    edges = edges.assign(stars=rng.integers(1, 6, 900), time=rng.integers(500, size=900))
    edges.loc[len(edges)] = ["p1", "unlisted", 1, 3]
    edges.loc[len(edges)] = ["p2", None, 1, 3]
    edges["part"] = pd.cut(edges["time"], [-1, 300, 400, 500], labels=["train", "val", "test"]).astype(str)
    edges["date"] = pd.to_datetime(edges["time"], unit="D").dt.strftime("%d/%m/%Y")
    edges = edges.sort_values("date")  # So that no early chunk shows that the day comes first.
    write = pd.DataFrame.to_csv if suffix == "csv" else pd.DataFrame.to_parquet
    write(nodes.sample(frac=1, random_state=0), directory / f"nodes.{suffix}", index=False)
    write(edges, directory / f"edges.{suffix}", index=False)
    return directory / f"nodes.{suffix}", directory / f"edges.{suffix}"


def make_graph_collection(node_count, graph_count):
    """Return shop nodes without edges, spread over graphs that have the label `kind`."""
    nodes, edges = make_shop(node_count)
    graphs = pd.DataFrame({"graph": range(graph_count), "kind": np.arange(graph_count) % 2})
    return gs.Graph.from_tables(nodes.assign(graph=np.arange(node_count) % graph_count), edges[:0], graphs=graphs)


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_store_on_disk_matches_tables_in_memory(job, tmp_path, use_tiny_budget):
    paths = write_shop_files(tmp_path, "parquet" if job in PARQUET_JOBS else "csv")
    options = {"label": "category", "epochs": 2, "hidden": 8, "precision": "fp32", "quiet": True} | JOBS[job]
    tables = gs.Graph.from_tables(*paths)
    model = gs.fit(tables, **options)
    expected = model.embed(tables)
    expected_recommendations = model.recommend(tables, 3)

    spill_calls = use_tiny_budget()
    gs.Graph.from_tables(*paths).save(tmp_path / "store")
    store = gs.Graph.open(tmp_path / "store")
    for graph in (store, gs.Graph.from_tables(*paths)):
        actual = model.embed(graph)
        assert actual["id"].tolist() == expected["id"].tolist()
        np.testing.assert_allclose(np.stack(actual["embedding"]), np.stack(expected["embedding"]), atol=1e-5)
    store_model = gs.fit(store, **options)
    assert spill_calls
    assert store_model.metrics["test"] == pytest.approx(model.metrics["test"], abs=0.02)
    pd.testing.assert_frame_equal(model.recommend(store, 3), expected_recommendations, check_dtype=False, atol=1e-4)
    expected_weights = get_state(model).network.backbone.state_dict()
    torch.testing.assert_close(
        get_state(store_model).network.backbone.state_dict(), expected_weights, atol=1e-3, rtol=0
    )


@pytest.mark.slow
@pytest.mark.parametrize("job", ["node", "time", "rank", "embed", "edge label", "link", "temporal link", "graph"])
def test_next_batch_is_prefetched_during_a_step(job, tmp_path, use_tiny_budget, monkeypatch):
    if job == "graph":
        graph = make_graph_collection(300, 100)
        options = {"label": "kind", "batch_size": 8}
    else:
        graph = gs.Graph.from_tables(*write_shop_files(tmp_path, "parquet"))
        options = SAMPLED | JOBS[job]
    background_reads = threading.Semaphore(0)
    overlaps = []
    run_step = Optimizer.step

    def count_background_read(*arguments):
        prefetch_features(*arguments)
        if threading.current_thread() is not threading.main_thread():
            background_reads.release()

    def run_step_after_two_reads(optimizer):
        if not overlaps:
            overlaps.append(all(background_reads.acquire(timeout=PREFETCH_TIMEOUT_SECONDS) for _ in range(2)))
        run_step(optimizer)

    monkeypatch.setattr("graphsage.tasks.backbone.prefetch_features", count_background_read)
    monkeypatch.setattr("graphsage.tasks.graph_prediction.prefetch_features", count_background_read)
    monkeypatch.setattr(Optimizer, "step", run_step_after_two_reads)
    use_tiny_budget()
    gs.fit(graph, **{"label": "category", "epochs": 1, "hidden": 8, "quiet": True} | options)
    assert overlaps == [True]


@pytest.mark.slow
def test_every_command_accepts_a_store(run_cli, shop_arguments, tmp_path, use_tiny_budget):
    store = tmp_path / "store"
    model = tmp_path / "model"
    assert "120 nodes and 360 edge rows" in run_cli("import", *shop_arguments, "--label", "category", "--out", store)[2]
    assert run_cli("train", "--graph", store, "--epochs", 5, "--memory", "2GB", "--out", model)[0] == 0
    assert run_cli("info", "--graph", store)[1].splitlines()[:4] == run_cli("info", *shop_arguments)[1].splitlines()[:4]
    for command, flags in {"evaluate": [], "explain": ["--node", "p3"]}.items():
        expected = run_cli(command, model, *shop_arguments, *flags)[:2]
        assert expected[0] == 0
        assert run_cli(command, model, "--graph", store, *flags)[:2] == expected

    commands = {"predict": ["--probabilities"], "embed": [], "similar": [], "recommend": [], "bundles": []}
    for command, flags in commands.items():
        assert run_cli(command, model, *shop_arguments, *flags, "--out", tmp_path / f"{command}.parquet")[0] == 0
    use_tiny_budget()
    for command, flags in commands.items():
        assert run_cli(command, model, "--graph", store, *flags, "--out", tmp_path / "actual.csv")[0] == 0
        actual = pd.read_csv(tmp_path / "actual.csv")
        expected = pd.read_parquet(tmp_path / f"{command}.parquet")
        if command == "embed":
            expected = expected[["id"]].assign(e1=expected["embedding"].str[1])
        pd.testing.assert_frame_equal(actual[expected.columns], expected, check_dtype=False, atol=1e-4)
    assert "fixed when it is written" in run_cli("info", "--graph", store, "--id", "brand")[2]


@pytest.mark.slow
def test_typed_graph_and_graph_collection_in_a_store_and_live(shop, tmp_path, use_tiny_budget):
    nodes, edges = shop
    sales = pd.DataFrame({"user": np.arange(400) % 37, "item": np.resize(nodes["id"], 400)})
    typed_graph = gs.Graph.from_tables({"item": nodes}, {"item:near:item": edges, "user:bought:item": sales})
    cases = []
    for graph, label in ((typed_graph, "category"), (make_graph_collection(120, 40), "kind")):
        model = gs.fit(graph, label=label, epochs=2, quiet=True)
        cases.append((graph, model, model.predict(graph).sort_values("id")))
    use_tiny_budget()
    for graph, model, expected in cases:
        graph.save(tmp_path / "store")
        store = gs.Graph.open(tmp_path / "store")
        for actual in (model.predict(store), model.live(store).predict()):
            np.testing.assert_allclose(actual.sort_values("id")["confidence"], expected["confidence"], atol=1e-5)
    assert not list((tmp_path / "store").glob("edges-1*"))  # Only the replaced store had a second relation.


def test_memory_option_is_checked_before_any_work(shop, monkeypatch):
    with pytest.raises(gs.InputError, match=r"`memory` .* size"):
        fit_model(*shop, memory="plenty")
    monkeypatch.setattr("graphsage.runtime.memory._BYTES_PER_EMBEDDING_VALUE", 10**6)
    with pytest.raises(gs.InputError, match=r"8\.4 GB in memory for 120 nodes and their learned vectors"):
        fit_model(*shop, task="link", label=None, memory="2GiB")
