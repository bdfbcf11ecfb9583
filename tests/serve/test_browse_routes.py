"""/search, /rows, /neighbours and /schema, which read the current graph without the model."""

import jsonschema
import numpy as np
import pandas as pd
import pytest
from builders import make_market
from fastapi.testclient import TestClient

import graphsage as gs
from graphsage.api.live import get_live_session
from graphsage.live.browse.titles import find_title_column
from graphsage.serve.app import create_app


def create_client(live):
    return TestClient(create_app(get_live_session(live)), "http://localhost")


def post_query(client, route, **body):
    return client.post(route, json=body).raise_for_status().json()


def list_ids(reply):
    return [row["id"] for row in reply["results"]]


@pytest.fixture
def live(shop_model, shop):
    nodes, edges = shop
    nodes["Name"] = [f"{'Red' if index % 2 else 'Blue'} Café no. {index}" for index in nodes.index]
    nodes.loc[0, "Name"] = "Goes with p11"
    nodes.loc[5, "price"] = np.nan
    return shop_model.live(gs.Graph.from_tables(nodes, edges))


def test_search_ranks_ids_first_and_needs_every_word(live):
    client = create_client(live)
    assert list_ids(post_query(client, "/search", query="P11")) == [
        "p11",
        *(f"p11{digit}" for digit in range(10)),
        "p0",
    ]
    page = post_query(client, "/search", query=" CAFÉ  red ", top=2, offset=1)
    assert page == {"results": [{"id": f"p{index}", "title": f"Red Café no. {index}"} for index in (3, 5)], "total": 60}
    assert post_query(client, "/search", query=".*")["total"] == 0
    assert post_query(client, "/search", query="", offset=500) == {"results": [], "total": 120}


def test_search_and_rows_follow_updates(live):
    client = create_client(live)
    assert post_query(client, "/search", query="red")["total"] == 60
    new_node = {"id": "new", "Name": "green tea", "price": 1, "brand": None}
    live.update(nodes=[new_node, {"id": "p1", "Name": "Green lamp"}], edges=[["p2", "implicit"]], remove_nodes=["p3"])
    assert post_query(client, "/search", query="red")["total"] == 58
    assert set(list_ids(post_query(client, "/search", query="green"))) == {"new", "p1"}
    changed, implicit, blank = post_query(client, "/rows", ids=["p1", "implicit", "p5"])["results"]
    assert (changed["title"], changed["values"]["category"]) == ("Green lamp", "kitchen")
    assert implicit == {"id": "implicit", "values": dict.fromkeys(["price", "brand", "category", "Name"])}
    assert blank["values"]["price"] is None
    assert client.post("/rows", json={"ids": ["p3"]}).status_code == 422


def test_neighbor_pages_equal_the_current_edge_table_after_random_updates(live):
    client = create_client(live)
    rng = np.random.default_rng(0)
    ids = [f"p{index}" for index in range(6)] + ["a", "b"]
    for _ in range(15):
        stored_ids = sorted(set(ids) & set(live.graph().ids))
        live.update(
            remove_edges=rng.choice(stored_ids, (3, 2)).tolist(),
            remove_nodes=rng.choice(stored_ids, rng.integers(2)).tolist(),
            edges=rng.choice(ids, (4, 2)).tolist(),
        )
        (table,) = get_live_session(live).build_source().dataset.edges.values()
        pairs = list(zip(*(table.table.columns[name].to_pylist() for name in table.endpoint_columns), strict=True))
        node_id = str(rng.choice(sorted(set(ids) & set(live.graph().ids))))
        expected = sorted({pair[1 - side] for pair in pairs for side in (0, 1) if pair[side] == node_id})
        first_page = post_query(client, "/neighbours", ids=[node_id], top=2)
        second_page = post_query(client, "/neighbours", ids=[node_id], offset=2)
        assert sorted(list_ids(first_page) + list_ids(second_page)) == expected
        assert first_page["total"] == len(expected)


def test_typed_replies_match_the_openapi_document():
    graph = gs.Graph.from_tables(*make_market())
    client = create_client(gs.fit(graph, label="taste", node_type="user", layers=1, epochs=1, quiet=True).live(graph))
    user = {"id": 1, "type": "user"}
    replies = {
        "/search": post_query(client, "/search", query="1"),
        "/rows": post_query(client, "/rows", ids=[user]),
        "/neighbours": post_query(client, "/neighbours", ids=[user]),
        "/schema": client.get("/schema").json(),
    }
    assert replies["/search"]["results"][:2] == [{"id": 1, "type": "item"}, user]
    assert list_ids(post_query(client, "/search", query="1", type="maker")) == ["m1"]
    follows = {"direction": "both", "relation": "user:follows:user"}
    assert replies["/neighbours"]["results"][-1] == {"id": 2, "type": "user", "edges": [follows]}
    assert replies["/neighbours"]["results"][0]["edges"] == [{"direction": "out", "relation": "user:bought:item"}]
    assert replies["/schema"]["node_types"][0]["columns"][0]["choices"] == ["x", "y", "z"]
    document = client.get("/openapi.json").json()
    for path, reply in replies.items():
        (operation,) = document["paths"][path].values()
        schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
        jsonschema.validate(reply, schema | {"components": document["components"]})


def test_invalid_requests_are_rejected(live):
    client = create_client(live)
    for route, body, expected_status in [
        ("/search", "{}", 422),
        ("/search", '{"query": 1}', 422),
        ("/search", r'{"query": "\ud800"}', 422),
        ("/search", '{"query": "a", "type": ["user"]}', 422),
        ("/search", '{"query": "a", "offset": -1}', 422),
        ("/neighbours", '{"ids": ["p1"], "top": 0}', 422),
        ("/rows", '{"ids": "p1"}', 422),
        ("/rows", f'{{"ids": {[1] * 101}}}', 413),
    ]:
        assert client.post(route, content=body).status_code == expected_status, body
    assert client.get("/static/missing.js").status_code == 404


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"text": ["one", "two", "six"], "Title": ["aa", "aa", "aa"]}, "Title"),
        ({"text": ["one", "two", "six"], "product_name": ["aa", "bb", "cc"]}, "product_name"),
        ({"day": ["2024-01-01", "2024-01-02", "2024-01-03"], "text": ["one", "two", "six"]}, "text"),
        ({"color": ["red", "red", "red"], "name": [1, 2, 3]}, None),
    ],
)
def test_title_column(columns, expected):
    graph = gs.Graph.from_tables(
        pd.DataFrame({"id": ["aa", "bb", "cc"], **columns}), pd.DataFrame({"src": ["aa"], "dst": ["bb"]})
    )
    assert find_title_column(graph.dataset.nodes[""], excluded=()) == expected
