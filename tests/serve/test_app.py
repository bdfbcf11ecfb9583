"""The application in process: its queues, access checks, metrics, OpenAPI document and model replacement."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from builders import fit_model, get_fitted_model
from fastapi.testclient import TestClient

import graphsage as gs
from graphsage.api.live import get_live_session
from graphsage.live.full_recompute import FullRecomputeEngine
from graphsage.serve import worker
from graphsage.serve.app import create_app

QUERY = {"nodes": [{"id": "new", "price": 13, "brand": "bolt"}], "edges": [{"src": "new", "dst": "p1"}]}


@pytest.fixture
def session(shop_model, shop):
    return get_live_session(shop_model.live(gs.Graph.from_tables(*shop)))


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, "The condition did not become true before the timeout."
        time.sleep(0.01)


def test_full_queue_returns_429(session, monkeypatch):
    monkeypatch.setattr(worker, "MAX_PENDING_REQUESTS", 2)
    with TestClient(create_app(session), "http://localhost") as client, ThreadPoolExecutor(2) as executor:
        with session.lock:  # This blocks the compute thread.
            pending_responses = [executor.submit(client.post, "/embed", json=QUERY) for _ in range(2)]
            wait_until(lambda: "graphsage_waiting_requests 2" in client.get("/metrics").text)
            assert client.post("/embed", json=QUERY).status_code == 429
        assert [response.result().status_code for response in pending_responses] == [200, 200]


def test_token_is_required_except_on_public_routes(session):
    with TestClient(create_app(session, token="secret")) as client:
        assert client.post("/predict", json=QUERY).status_code == 401
        assert client.post("/predict", json=QUERY, headers={"Authorization": "Bearer wrong"}).status_code == 401
        assert client.post("/predict", json=QUERY, headers={"Authorization": "Bearer secret"}).status_code == 200
        assert client.get("/about").status_code == 401
        assert client.get("/metrics").status_code == 401
        assert client.get("/health").status_code == 200


@pytest.mark.parametrize("header", ["X-Forwarded-For", "X-Forwarded-Host", "Forwarded", "X-Real-IP", "Via"])
def test_a_request_through_a_proxy_needs_a_token(session, header):
    headers = {header: "proxy"}
    with TestClient(create_app(session), "http://localhost", headers=headers) as client:
        assert client.post("/update", json=QUERY).status_code == 403
        assert client.get("/health").status_code == 200
    with TestClient(create_app(session, token="secret"), headers=headers) as client:
        assert client.post("/predict", json=QUERY, headers={"Authorization": "Bearer secret"}).status_code == 200


@pytest.mark.parametrize(
    ("path", "body", "expected_message"),
    [
        ("/similar?top=3", {"ids": ["p1"]}, "no query parameters"),
        ("/predict", {"ids": [{"id": "p1", "price": 99}]}, "'price'"),
        ("/update", {"remove_nodes": [{"id": "p1", "brand": "acme"}]}, "'brand'"),
        ("/update", {"edges": [{"src": "p1", "source": "p2", "dst": "p3"}]}, "two values"),
        ("/update", {"request_id": True}, "`request_id`"),
        ("/reload", {"model": "other"}, "no fields"),
    ],
)
def test_fields_that_would_be_ignored_are_refused(
    serve_state, shop_model, shop, tmp_path, path, body, expected_message
):
    with serve_state(shop_model, tmp_path / "state", gs.Graph.from_tables(*shop)) as client:
        response = client.post(path, json=body)
    assert response.status_code == 422
    assert expected_message in response.json()["detail"]


def test_a_running_explanation_blocks_no_other_request(serve_state, shop_model, shop, tmp_path, monkeypatch):
    has_started = threading.Event()
    may_finish = threading.Event()
    explain = FullRecomputeEngine.explain

    def wait_and_explain(*arguments, **options):
        has_started.set()
        assert may_finish.wait(60)
        return explain(*arguments, **options)

    monkeypatch.setattr(FullRecomputeEngine, "explain", wait_and_explain)
    graph = gs.Graph.from_tables(*shop)
    with serve_state(shop_model, tmp_path / "state", graph) as client, ThreadPoolExecutor(1) as executor:
        explanation = executor.submit(client.post, "/explain", json={"ids": ["p7"]})
        assert has_started.wait(60)
        assert client.post("/predict", json=QUERY).is_success
        assert client.post("/update", json={"remove_nodes": ["p7"]}).is_success
        may_finish.set()
        assert explanation.result().json()["results"][0]["id"] == "p7"


def test_the_model_is_replaced_without_a_refused_request(serve_state, shop_model, shop, tmp_path):
    nodes, edges = shop
    new_model = fit_model(nodes, edges, label="brand", epochs=1)
    models = [fit_model(nodes.assign(extra=nodes["price"]), edges, epochs=1), new_model]
    directory = tmp_path / "state"
    graph = gs.Graph.from_tables(nodes, edges)

    with (
        serve_state(shop_model, directory, graph, load_model=lambda: get_fitted_model(models.pop(0))) as client,
        ThreadPoolExecutor(1) as executor,
    ):
        assert "'extra'" in client.post("/reload").json()["detail"]
        assert client.post("/predict", json=QUERY).json()["results"][0]["prediction"] == "kitchen"

        reload = executor.submit(client.post, "/reload")
        while not reload.done():
            client.post("/update", json={"edges": [["p1", "p5"]]}).raise_for_status()
            client.post("/predict", json={"ids": ["p1"]}).raise_for_status()
        assert reload.result().is_success
        expected = new_model.predict(gs.Graph.open(directory), ["p1"]).iloc[0].to_dict()
        assert client.post("/predict", json={"ids": ["p1"]}).json()["results"] == [pytest.approx(expected, abs=1e-4)]
        assert client.get("/about").json()["description"] == new_model.describe()


def test_metrics_show_the_process_and_drift(session):
    rows = [
        {"id": "a", "price": None, "brand": "ACME"},
        {"id": "b", "price": 0, "brand": "unseen"},
        {"id": "c", "price": 2, "brand": ""},
        {"id": "d", "price": 3, "brand": "other"},
    ]
    with TestClient(create_app(session), "http://localhost") as client:
        client.post("/predict", json={"nodes": rows}).raise_for_status()
        lines = client.get("/metrics").text.splitlines()
    assert 'graphsage_blank_ratio{column="price",table="nodes"} 0.25' in lines
    assert 'graphsage_blank_ratio{column="brand",table="nodes"} 0.25' in lines
    assert 'graphsage_unseen_ratio{column="price",table="nodes"} 0.0' in lines
    assert 'graphsage_unseen_ratio{column="brand",table="nodes"} 0.5' in lines
    assert any(line.startswith("python_gc_collections_total") for line in lines)


def test_replies_match_the_openapi_document(serve_state, shop_model, shop, tmp_path):
    node_paths = ["/predict", "/embed", "/recommend", "/similar", "/explain", "/neighbours"]
    bodies = {path: {"ids": ["p1"]} for path in node_paths}
    bodies |= {"/update": QUERY, "/compact": {}, "/score": {"pairs": [["p1", "p2"]]}, "/about": None, "/health": None}
    with serve_state(shop_model, tmp_path / "state", gs.Graph.from_tables(*shop)) as client:
        document = client.get("/openapi.json").json()
        for path, body in bodies.items():
            ((method, operation),) = document["paths"][path].items()
            response = client.request(method, path, json=body)
            assert response.status_code == (422 if path == "/score" else 200)
            schema = operation["responses"][str(response.status_code)]["content"]["application/json"]["schema"]
            jsonschema.validate(response.json(), schema | {"components": document["components"]})
            if body is not None:
                request = operation["requestBody"]["content"]["application/json"]
                jsonschema.validate(request["example"], request["schema"])
    assert document["components"]["securitySchemes"]["bearer"]["scheme"] == "bearer"
    assert {"bearer": []} in document["paths"]["/predict"]["post"]["security"]
    assert document["paths"]["/health"]["get"]["security"] == []
