"""The `serve` command, as a separate process on a loopback port."""

import itertools
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import pandas as pd
import pytest
from builders import fit_model, make_shop

import graphsage as gs

pytestmark = pytest.mark.slow

MARKUP_ID = "<img src=x onerror=document.title=1>"
NEW_NODE = {"nodes": [{"id": "new", "price": 13, "brand": "bolt"}], "edges": [{"src": "new", "dst": "p1"}]}


class ServedFiles(NamedTuple):
    model: Path
    nodes: Path
    edges: Path

    @property
    def arguments(self):
        return [self.model, "--nodes", self.nodes, "--edges", self.edges]


@contextmanager
def start_server(*arguments):
    """Yield an HTTP client and the server's process, which is killed afterward."""
    command = [sys.executable, "-m", "graphsage", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            with httpx.Client(base_url=read_server_url(process), trust_env=False, timeout=60) as client:
                yield client, process
        finally:
            process.kill()


def read_server_url(process):
    log_lines = []
    for line in process.stderr:
        if line.startswith("Serving"):
            return line.split()[-1]
        log_lines.append(line)
    raise AssertionError(f"The server exited before it listened:\n{''.join(log_lines)}")


def post_query(client, route, body):
    return client.post(route, json=body).raise_for_status().json()["results"]


def get_startup_error(run_cli, *arguments):
    status, _, message = run_cli("serve", *arguments, "--port", 0)
    assert status == 2
    return message


@pytest.fixture(scope="module")
def files(shop_model, tmp_path_factory):
    """The shop model and its tables, in which a neighbor of p1 has HTML markup as its id."""
    directory = tmp_path_factory.mktemp("served")
    files = ServedFiles(directory / "model", directory / "nodes.csv", directory / "edges.csv")
    nodes, edges = make_shop()
    edges = pd.concat([edges, pd.DataFrame({"src": ["p1"], "dst": ["p4"]})])
    nodes.replace("p4", MARKUP_ID).to_csv(files.nodes, index=False)
    edges.replace("p4", MARKUP_ID).to_csv(files.edges, index=False)
    shop_model.save(files.model)
    return files


@pytest.fixture(scope="module")
def client(files):
    with start_server(*files.arguments) as (client, _):
        yield client


def test_routes(client, files, shop_model):
    expected = shop_model.predict(gs.Graph.from_tables(files.nodes, files.edges), ["p7"]).iloc[0].to_dict()
    assert post_query(client, "/predict", {"ids": ["p7"]}) == [pytest.approx(expected)]
    assert post_query(client, "/predict", NEW_NODE)[0]["prediction"] == "kitchen"
    assert client.post("/predict", json={"ids": ["new"]}).status_code == 422
    assert len(post_query(client, "/embed", NEW_NODE)[0]["embedding"]) > 8
    for route in ("/recommend", "/similar"):
        assert [row["rank"] for row in post_query(client, route, NEW_NODE | {"top": 3})] == [1, 2, 3]
    assert post_query(client, "/explain", NEW_NODE)[0]["neighbours"]
    assert {"id": MARKUP_ID} in post_query(client, "/neighbours", {"ids": ["p1"]})
    assert "`task='link'`" in client.post("/score", json={"pairs": [["p1", "p2"]]}).json()["detail"]
    assert "`state`" in client.post("/update", json=NEW_NODE).json()["detail"]
    assert 'graphsage_requests_total{route="/predict",status="200"}' in client.get("/metrics").text
    assert {"/update", "/score", "/health"} <= client.get("/openapi.json").json()["paths"].keys()


@pytest.mark.parametrize(
    ("body", "expected_status"),
    [
        pytest.param(b" " * (33 * 2**20), 413, id="too many bytes"),
        pytest.param(b'{"ids": [' + b"1," * 50_000 + b"1]}", 413, id="too many ids"),
        pytest.param(b"[" * 100_000, 422, id="deeper than the recursion limit"),
        pytest.param(b'{"nodes": [{"id": 1, "price": [[1]]}]}', 422, id="five levels deep"),
        pytest.param(b"", 422, id="empty"),
        pytest.param(b"\xff", 422, id="not UTF-8"),
        pytest.param(b"[]", 422, id="not an object"),
        pytest.param(b"{}", 422, id="no fields"),
        pytest.param(b'{"ids": "p1"}', 422, id="ids is not a list"),
        pytest.param(b'{"id": ["p1"]}', 422, id="unknown field"),
        pytest.param(b'{"ids": [null]}', 422, id="null id"),
        pytest.param(b'{"ids": [[1]]}', 422, id="list as id"),
        pytest.param(b'{"nodes": [3]}', 422, id="number as row"),
    ],
)
def test_oversized_and_invalid_bodies_are_rejected(client, body, expected_status):
    response = client.post("/predict", content=body)
    assert response.status_code == expected_status
    assert response.json()["detail"]


@pytest.mark.parametrize(
    "headers", [{"Origin": "http://elsewhere.example"}, {"Origin": "null"}, {"Host": "rebound.example"}]
)
def test_other_origins_and_host_names_are_rejected(client, headers):
    response = client.post("/predict", json={"ids": ["p1"]}, headers=headers)
    assert response.status_code == 403
    assert "access-control-allow-origin" not in response.headers
    for path in ("/", "/openapi.json", "/about"):
        assert client.get(path, headers=headers).status_code == 403


def test_non_loopback_host_needs_a_token(run_cli, files, monkeypatch):
    monkeypatch.delenv("GRAPHSAGE_TOKEN", raising=False)
    assert "GRAPHSAGE_TOKEN" in get_startup_error(run_cli, *files.arguments, "--host", "0.0.0.0")


def test_state_survives_a_restart_with_a_retrained_model(run_cli, files, tmp_path):
    state_directory = tmp_path / "state"
    retrained_model = tmp_path / "retrained"
    update = {"request_id": "first", "remove_nodes": ["p2"], **NEW_NODE}
    invalid_update = {"edges": [["p1", "p3"]], "nodes": [{"id": "p1", "price": "x"}]}
    with start_server(*files.arguments, "--state", state_directory) as (client, _):
        first_reply = client.post("/update", json=update).json()
        assert first_reply["new_nodes"] == 1
        assert not first_reply["repeated"]
        assert client.post("/update", json=update).json() == first_reply | {"repeated": True}
        assert client.post("/update", json=update | {"remove_nodes": []}).status_code == 409
        assert client.post("/update", json=invalid_update).status_code == 422
        client.post("/update", json={"nodes": [{"id": "p3", "price": 1.5}]}).raise_for_status()
        served_confidences = [row["confidence"] for row in post_query(client, "/predict", {"ids": ["new", "p3"]})]

        assert "Another server" in get_startup_error(run_cli, *files.arguments, "--state", state_directory)
        status, _, _ = run_cli(
            "train", "--graph", state_directory, "--from", files.model, "--epochs", 2, "--out", retrained_model
        )
        assert status == 0

    graph = gs.Graph.open(state_directory)
    assert graph.num_nodes == 120
    assert "p2" not in graph.ids
    assert graph.dataset.nodes[""].table.get_column("category").text.null_count == 1
    confidences = gs.load(files.model).predict(graph, ["new", "p3"])["confidence"].tolist()
    assert confidences == pytest.approx(served_confidences, abs=1e-5)

    with start_server(retrained_model, "--state", state_directory) as (client, _):
        assert client.post("/update", json=update).json()["repeated"]
        assert client.post("/predict", json={"ids": ["new"]}).is_success

    other_files = files._replace(edges=tmp_path / "other.csv")
    other_files.edges.write_text("src,dst\np1,p3\n")
    assert "another graph" in get_startup_error(run_cli, *other_files.arguments, "--state", state_directory)
    assert "not a server's state" in get_startup_error(run_cli, *files.arguments, "--state", files.model)


def test_a_reloaded_server_stops_with_every_update_in_one_file(files, shop, tmp_path):
    state_directory = tmp_path / "state"
    served_files = files._replace(model=shutil.copytree(files.model, tmp_path / "model"))
    with start_server(*served_files.arguments, "--state", state_directory) as (client, process):
        client.post("/update", json=NEW_NODE).raise_for_status()
        fit_model(*shop, label="brand", epochs=1).save(served_files.model)
        client.post("/reload").raise_for_status()
        assert post_query(client, "/predict", {"ids": ["new"]})[0]["prediction"] in set(shop[0]["brand"])
        process.terminate()
        process.wait()
    shutil.copy(state_directory / "state.sqlite", tmp_path)
    assert "new" in gs.Graph.open(tmp_path).ids


def test_failed_first_start_leaves_no_state(run_cli, files, tmp_path):
    state_directory = tmp_path / "state"
    invalid_files = files._replace(nodes=tmp_path / "nodes.csv")
    pd.read_csv(files.nodes).drop(columns="price").to_csv(invalid_files.nodes, index=False)
    assert "lacks 'price'" in get_startup_error(run_cli, *invalid_files.arguments, "--state", state_directory)
    assert not state_directory.exists()
    assert "no server's state" in get_startup_error(run_cli, files.model, "--state", state_directory)


def test_no_acknowledged_update_is_lost_when_the_server_is_killed(files, tmp_path):
    state_directory = tmp_path / "state"
    restart_count = 20
    new_ids = (f"n{index}" for index in itertools.count())
    acknowledged_ids = []

    def add_node(client):
        node_id = next(new_ids)
        update = {"nodes": [{"id": node_id, "price": 1, "brand": None}], "edges": [[node_id, "p0"], [node_id, "p3"]]}
        client.post("/update", json=update).raise_for_status()
        acknowledged_ids.append(node_id)

    for restart_index in range(restart_count):
        with start_server(*files.arguments, "--state", state_directory) as (client, process):
            assert len(post_query(client, "/predict", {"ids": acknowledged_ids})) == len(acknowledged_ids)
            add_node(client)  # Each run acknowledges at least one update, however slow the machine is.
            # The varying delay interrupts different phases of an update.
            threading.Timer(0.05 + 0.007 * restart_index, process.kill).start()
            with pytest.raises(httpx.TransportError):
                while True:
                    add_node(client)

    graph = gs.Graph.open(state_directory)
    degrees = dict(zip(graph.ids, graph.relations[0].csr.degrees.tolist(), strict=True))
    assert set(acknowledged_ids) <= degrees.keys()
    # An unacknowledged update may be stored too, but never in part.
    assert {degree for node_id, degree in degrees.items() if node_id.startswith("n")} == {2}


def test_a_killed_server_of_timed_trees_keeps_its_edits_and_scores(tmp_path):
    _, edges = make_shop()
    edges = edges.assign(t=range(len(edges)), amount=[row % 7 + 0.5 for row in range(len(edges))])
    edges.assign(fraud=edges["amount"] > 5).to_csv(tmp_path / "edges.csv", index=False)
    options = {"label": "fraud", "time": "t", "label_delay": 0, "edge_feature": "amount", "estimator": "trees"}
    model = gs.fit(gs.Graph.from_tables(None, tmp_path / "edges.csv"), quiet=True, **options)
    model.save(tmp_path / "model")
    arguments = [tmp_path / "model", "--edges", tmp_path / "edges.csv", "--state", tmp_path / "state"]
    times = itertools.count(len(edges))
    acknowledged_times = []

    def add_and_label_payment(client):
        payment = {"src": "p0", "dst": "p3", "t": next(times)}
        client.post("/update", json={"edges": [payment | {"amount": 9}]}).raise_for_status()
        client.post("/update", json={"edit_edges": [payment | {"set": {"fraud": True}}]}).raise_for_status()
        acknowledged_times.append(payment["t"])

    with start_server(*arguments) as (client, process):
        add_and_label_payment(client)
        threading.Timer(0.1, process.kill).start()
        with pytest.raises(httpx.TransportError):
            while True:
                add_and_label_payment(client)
    pairs = [{"src": "p0", "dst": "p3", "amount": 5.2}, {"src": "p3", "dst": "p1", "amount": 1.0}]
    with start_server(*arguments) as (client, _):
        scores = [row["score"] for row in post_query(client, "/score", {"pairs": pairs})]

    graph = gs.Graph.open(tmp_path / "state")
    assert scores == pytest.approx(model.predict(graph, pairs=pd.DataFrame(pairs))["score"].tolist(), abs=1e-4)
    (stored_edges,) = graph.dataset.edges.values()
    columns = [stored_edges.table.get_column(name).text.to_pylist()[len(edges) :] for name in ("t", "fraud")]
    assert [int(time) for time in columns[0][: len(acknowledged_times)]] == acknowledged_times
    assert {label.lower() for label in columns[1][: len(acknowledged_times)]} == {"true"}
    assert len(set(columns[0])) == len(columns[0])  # No edit was applied in part.
