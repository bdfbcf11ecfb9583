"""Any input gives a finite result or an `InputError`. Every other exception fails the test."""

import hashlib
import json
import shutil
import zlib
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from builders import fit_model, get_state, make_shop
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

import graphsage as gs
from graphsage.api.live import get_live_session
from graphsage.live.state import open_update_log
from graphsage.serve.app import create_app
from graphsage.serve.routes import ROUTES

pytestmark = pytest.mark.slow

CELLS = st.sampled_from(
    ["", " ", "1", "2", "01", "1.0", "-3", "1e400", "a", "A|b", "NA", "nan", "2024-01-31", '"', "é", "[1, 2]"]
)
SIMPLE_JSON = st.sampled_from([None, True, -1, 0, 1, 3, 10**12, 0.5, 1e308, "", "x", "max", [], [0], ["a"], {}])
ROW_KEYS = st.sampled_from(["id", "price", "brand", "src", "dst", "type", "relation"])
NESTED_JSON = st.recursive(
    SIMPLE_JSON | st.sampled_from(["p1", "p2", "new", "\ud800", "\0", 10**30]),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(ROW_KEYS, children, max_size=4),
    max_leaves=8,
)
TENSOR_MUTATIONS = {
    "large": lambda tensor: torch.full_like(tensor, 100),
    "negative": lambda tensor: torch.full_like(tensor, -100),
    "nan": lambda tensor: tensor * torch.nan,
    "truncated": lambda tensor: torch.atleast_1d(tensor)[1:],
    "extra dimension": lambda tensor: tensor[None],
    "float64": lambda tensor: tensor.double(),
}


def is_finite(frame):
    return np.isfinite(frame.select_dtypes("number").to_numpy(float)).all()


@settings(max_examples=60)
@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8),
    st.lists(st.tuples(st.integers(0, 9).map(str) | CELLS, st.integers(0, 9).map(str), CELLS), max_size=10),
    st.sampled_from([{}, {"weight": "w"}, {"edge_feature": "w"}, {"time": "w"}, {"directed": True}]),
    st.sampled_from(["node", "node", "link", "embed"]),
)
def test_any_tables(tmp_path_factory, node_rows, edge_rows, roles, task):
    directory = tmp_path_factory.mktemp("tables")
    nodes = pd.DataFrame(node_rows, columns=["a", "b"]).assign(y=lambda frame: frame.index % 2)
    nodes.to_csv(directory / "nodes.csv", index_label="id")
    pd.DataFrame(edge_rows, columns=["src", "dst", "w"]).to_csv(directory / "edges.csv", index=False)
    try:
        tables = gs.Graph.from_tables(directory / "nodes.csv", directory / "edges.csv", **roles)
    except gs.InputError:
        return
    tables.save(directory / "store")
    graph = gs.Graph.open(directory / "store")  # Accepted tables must give a valid store.
    with suppress(gs.InputError):
        model = gs.fit(graph, task=task, label="y" if task == "node" else None, epochs=1, hidden=4, quiet=True)
        assert np.isfinite(np.stack(model.embed(graph)["embedding"])).all()
        assert is_finite(model.predict(graph) if task == "node" else model.recommend(graph))


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.integers(-1, 7), st.integers(0, 6)), max_size=30),
    st.lists(st.integers(-1, 7), max_size=6),
    st.lists(st.integers(-2, 4), max_size=3),
    st.sampled_from(["uniform", "labor", "weighted", "temporal"]),
)
def test_batch_has_only_edges_of_the_graph(pairs, seeds, fanouts, mode):
    edge_index = torch.tensor(pairs, dtype=torch.int64).view(-1, 2).T
    edge_values = torch.arange(len(pairs)) % 3.0
    graph_options, loader_options = {
        "uniform": ({}, {}),
        "labor": ({}, {"shared": True}),
        "weighted": ({"edge_weight": edge_values}, {"by_weight": True}),
        "temporal": ({"edge_time": edge_values}, {"times": torch.arange(len(seeds)) % 4}),
    }[mode]
    with suppress(gs.InputError):
        graph = gs.Graph(torch.randn(7, 2), edge_index, **graph_options)
        for batch in gs.NeighborLoader(graph, fanouts, seeds, 4, **loader_options):
            assert set(map(tuple, batch.n_id[batch.edge_index].T.tolist())) <= set(pairs)
            assert gs.nn.GraphSAGE(2, 3, len(fanouts), aggr="std+max")(batch).isfinite().all()


def list_json_paths(value, prefix=()):
    """Return the key path of every value, visiting the first two items of each list, except those only reported."""
    keys = []
    if isinstance(value, dict):
        keys = [key for key in value if key not in ("diagnostics", "history")]
    elif isinstance(value, list):
        keys = range(min(len(value), 2))
    paths = []
    for key in keys:
        paths += [(*prefix, key), *list_json_paths(value[key], (*prefix, key))]
    return paths


def set_json_value(path, key_path, value):
    document = json.loads(path.read_text())
    parent = document
    for key in key_path[:-1]:
        parent = parent[key]
    parent[key_path[-1]] = value
    path.write_text(json.dumps(document))


def check_finite_output(model_directory, store_directory):
    with gs.using(quiet=True):
        model = gs.load(model_directory)
        graph = gs.Graph.open(store_directory)
        assert is_finite(model.predict(graph) if get_state(model).config.task == "node" else model.recommend(graph, 2))


@pytest.fixture(scope="module")
def artifacts(tmp_path_factory):
    """A directory with a "store" and the models "node" and "link", which are valid until a test changes them."""
    directory = tmp_path_factory.mktemp("artifacts")
    tables = make_shop(40)
    gs.Graph.from_tables(*tables).save(directory / "store")
    fit_model(*tables, known_labels=True, epochs=1, hidden=4).save(directory / "node")
    fit_model(*tables, label=None, task="link", epochs=1, hidden=4).save(directory / "link")
    check_finite_output(directory / "node", directory / "store")
    check_finite_output(directory / "link", directory / "store")
    return directory


@settings(max_examples=250)
@given(st.sampled_from(["node/model.json", "link/model.json", "store/store.json"]), st.data(), SIMPLE_JSON)
def test_any_manifest_value(artifacts, name, data, value):
    path = artifacts / name
    original = path.read_text()
    try:
        set_json_value(path, data.draw(st.sampled_from(list_json_paths(json.loads(original)))), value)
        with suppress(gs.InputError):
            check_finite_output(artifacts / ("link" if name.startswith("link") else "node"), artifacts / "store")
    finally:
        path.write_text(original)


@settings(max_examples=60)
@given(st.sampled_from(["node", "link"]), st.data(), st.sampled_from(list(TENSOR_MUTATIONS)))
def test_any_weights_with_a_matching_checksum(artifacts, name, data, mutation):
    model_directory = artifacts / "mutated-model"
    shutil.copytree(artifacts / name, model_directory, dirs_exist_ok=True)
    weights_path = model_directory / "weights.safetensors"
    tensors = safetensors.torch.load(weights_path.read_bytes())
    key = data.draw(st.sampled_from(sorted(tensors)))
    tensors[key] = TENSOR_MUTATIONS[mutation](tensors[key]).clone()
    contents = safetensors.torch.save(tensors)
    weights_path.write_bytes(contents)
    set_json_value(model_directory / "model.json", ["weights_sha256"], hashlib.sha256(contents).hexdigest())
    with suppress(gs.InputError):
        check_finite_output(model_directory, artifacts / "store")


@settings(max_examples=150)
@given(st.data(), st.integers(0, 255))
def test_any_store_byte_with_a_matching_checksum(artifacts, data, byte):
    store = artifacts / "mutated-store"
    shutil.copytree(artifacts / "store", store, dirs_exist_ok=True)
    path = data.draw(st.sampled_from(sorted(store.glob("*.arrow"))))
    contents = bytearray(path.read_bytes())
    contents[data.draw(st.integers(0, 9999)) % len(contents)] = byte
    path.write_bytes(contents)
    set_json_value(store / "store.json", ["files", path.name], zlib.crc32(contents))
    with suppress(gs.InputError):
        check_finite_output(artifacts / "node", store)


@pytest.fixture(scope="module")
def server(shop_model, tmp_path_factory):
    """An in-process client, and the directory of its server's state."""
    graph = gs.Graph.from_tables(*make_shop(30))
    update_log = open_update_log(tmp_path_factory.mktemp("server") / "state", graph.dataset)
    app = create_app(get_live_session(shop_model.live(graph)), update_log)
    with TestClient(app, base_url="http://localhost") as client:
        yield client, update_log.directory
    update_log.close()


@settings(max_examples=400)
@given(st.sampled_from(sorted(ROUTES)), st.data())
def test_any_request(server, route, data):
    client, state_directory = server
    fields = dict.fromkeys(ROUTES[route].fields, st.lists(NESTED_JSON, max_size=2) | SIMPLE_JSON)
    response = client.post(f"/{route}", content=json.dumps(data.draw(st.fixed_dictionaries({}, optional=fields))))
    assert response.status_code in (200, 409, 413, 422)
    assert "NaN" not in response.text
    if route == "update" and response.status_code == 200:  # An accepted update can be replayed.
        assert gs.Graph.open(state_directory).num_nodes
