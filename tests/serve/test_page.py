"""The explorer and the API page, in a browser. Each server runs on a thread of this process."""

import socket
import threading
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import uvicorn
from builders import make_market, make_timed_shop
from playwright.sync_api import expect

import graphsage as gs
from graphsage.api.live import LiveGraph, get_live_session
from graphsage.datasets.synthetic_shop import generate_shop
from graphsage.serve.app import create_app

pytestmark = pytest.mark.slow

TIMEOUT_MILLISECONDS = 60_000  # The first query may compile kernels.
DESKTOP_SIZE = {"width": 900, "height": 600}
PHONE_SIZE = {"width": 375, "height": 700}
TOKEN = "correct-hörse"
LARGE_ID = 9_000_000_000_000_000_000
MARKUP = "<img src=x onerror=document.title=1>"
LONG_TITLE = "a very long title that starts alike, " * 2 + "{}" + ", and that also ends alike" * 2
HUB_ID = "P0007"

expect.set_options(timeout=TIMEOUT_MILLISECONDS)


class Server(NamedTuple):
    url: str
    live: LiveGraph


@contextmanager
def serve_model(graph, *, token=None, **options):
    live = gs.fit(graph, **{"epochs": 2, "layers": 1, "hidden": 16, "quiet": True, **options}).live(graph)
    server = uvicorn.Server(uvicorn.Config(create_app(get_live_session(live), token=token), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Server(f"http://127.0.0.1:{listener.getsockname()[1]}/", live)
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def tables():
    """A small demo shop with a hub, markup in one title, and two long titles that differ in the middle."""
    shop_tables = generate_shop(300).tables
    products = shop_tables["products.csv"].copy()
    products.loc[[200, 201, 202], "title"] = [MARKUP, LONG_TITLE.format("one"), LONG_TITLE.format("two")]
    added_pairs = [(HUB_ID, target) for target in products["id"][100:170]]
    added_pairs += [("P0203", target) for target in ("P0200", "P0201", "P0202")]
    return products, pd.concat(
        [shop_tables["bought_together.csv"], pd.DataFrame(added_pairs, columns=["source", "target"])]
    )


@pytest.fixture(scope="module")
def titles(tables):
    return tables[0].set_index("id")["title"]


@pytest.fixture(scope="module")
def server(tables):
    with serve_model(gs.Graph.from_tables(*tables), label="category", layers=2, epochs=5) as server:
        yield server


@pytest.fixture
def start_server():
    with ExitStack() as stack:
        yield lambda graph, **options: stack.enter_context(serve_model(graph, **options))


@pytest.fixture(scope="module")
def shared_page(browser):
    """One tab for all tests, because starting its renderer takes longer than most of them."""
    page = browser.new_page(reduced_motion="reduce")
    page.set_default_timeout(TIMEOUT_MILLISECONDS)
    return page


@pytest.fixture
def page(shared_page):
    """A blank tab that fails its test after a script error, or a request to a second origin."""
    errors = []
    origins = set()
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "request": lambda request: origins.add(request.url.split("/")[2]),
    }
    shared_page.goto("about:blank")
    shared_page.set_viewport_size(DESKTOP_SIZE)
    for event, listener in listeners.items():
        shared_page.on(event, listener)
    yield shared_page
    for event, listener in listeners.items():
        shared_page.remove_listener(event, listener)
    shared_page.unroute_all()
    assert not errors
    assert len(origins) <= 1


def get_card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def wait_for_results(page):
    """Wait until every card has loaded, and assert that none failed."""
    expect(page.locator("main section").first).to_be_visible()
    expect(page.locator(".loading")).to_have_count(0)
    assert page.get_by_role("alert").all_inner_texts() == []


def open_view(page, server, fragment):
    page.goto(f"{server.url}#/{fragment}")
    wait_for_results(page)


def submit_form(page, label="Try it"):
    page.get_by_role("button", name=label, exact=True).click()
    wait_for_results(page)
    return get_card(page, "Prediction").inner_text()


def list_neighbors(tables, node_id):
    pairs = tables[1]
    return sorted({*pairs["target"][pairs["source"] == node_id], *pairs["source"][pairs["target"] == node_id]})


def format_confidence(predictions):
    return f"{predictions['confidence'][0]:.1%}"


def test_search_lists_matches_to_choose_from(page, server, titles):
    expected_ids = titles.index[titles.str.contains("lantern")].tolist()
    open_view(page, server, "")
    page.get_by_role("combobox").fill("Lantern")
    page.keyboard.press("Enter")
    expect(get_card(page, "Matches").locator(".id")).to_have_text(expected_ids)
    page.get_by_role("link", name=expected_ids[1]).click()
    expect(page.locator("h1")).to_contain_text(expected_ids[1])


def test_node_has_its_title_and_columns_and_titled_neighbors(page, server, tables, titles):
    open_view(page, server, "node?id=P0041")
    assert page.inner_text("h1") == f"{titles['P0041']} P0041"
    assert f"brand\t\n{tables[0]['brand'][41]}" in get_card(page, "Columns").inner_text()
    links = get_card(page, "Neighborhood").locator("li a")
    assert links.all_inner_texts() == [f"{titles[node_id]} {node_id}" for node_id in list_neighbors(tables, "P0041")]
    assert format_confidence(server.live.predict(["P0041"])) in get_card(page, "Prediction").inner_text()


def test_link_model_recommends_and_scores_pairs(page, start_server, tables):
    server = start_server(gs.Graph.from_tables(*tables), task="link", ignore=["category"])
    expected_ids = server.live.recommend(["P0041"], top=8)["target"].tolist()
    open_view(page, server, "node?id=P0041")
    assert get_card(page, "Recommendations").locator(".id").all_inner_texts() == expected_ids

    assert "P0041" not in expected_ids
    page.get_by_role("link", name="why?").first.click()
    expect(get_card(page, "Target")).to_contain_text(expected_ids[0])
    wait_for_results(page)
    assert get_card(page, "Why").locator("tbody tr").count() > 0
    expected_score = server.live.score([["P0041", expected_ids[0]]])["score"][0]
    assert float(page.inner_text(".prediction")) == pytest.approx(expected_score, rel=1e-4)

    page.get_by_role("combobox", name="Target").fill("nobody")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("No such node: nobody")


def test_back_and_reload_keep_the_node(page, server):
    open_view(page, server, "node?id=P0041")
    visited_ids = []
    for _ in range(2):
        link = get_card(page, "Neighborhood").locator("li a").last
        visited_ids.append(link.locator(".id").inner_text())
        link.click()
        expect(page.locator("h1")).to_contain_text(visited_ids[-1])
    page.go_back()
    expect(page.locator("h1")).to_contain_text(visited_ids[0])
    page.reload()
    expect(page.locator("h1")).to_contain_text(visited_ids[0])


def test_new_node_refuses_an_edge_to_a_mistyped_id(page, server):
    page.goto(f"{server.url}#/new")
    page.get_by_role("combobox", name="Neighbor").fill("p0041")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("No such node: p0041")
    assert get_card(page, "Prediction").count() == 0


def test_renamed_new_node_keeps_its_edges_and_a_stored_id_is_refused(page, server):
    row = dict.fromkeys(["brand", "tags", "launched"]) | {"id": "new", "title": "kit", "price": 12.5, "in_stock": True}
    expected = server.live.predict(nodes=[row], edges=[["new", "P0041"], ["new", "P0125"]])
    page.goto(f"{server.url}#/new")
    page.fill("[name=title]", "kit")
    page.fill("[name=price]", "12.5")
    page.select_option("[name=in_stock]", "true")
    page.get_by_role("combobox", name="Neighbor").fill("p0041")
    page.get_by_role("option", name="P0041").click()
    page.get_by_role("button", name="Add edge").click()
    page.keyboard.type("P0125")
    page.keyboard.press("Escape")
    first_result = submit_form(page)
    assert format_confidence(expected) in first_result

    page.fill("[name=id]", "renamed")
    assert submit_form(page) == first_result
    page.fill("[name=id]", "P0003")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("P0003 exists already")


def test_neighbors_are_counted_paged_and_expanded(page, server, tables):
    expected_ids = list_neighbors(tables, HUB_ID)
    open_view(page, server, f"node?id={HUB_ID}")
    card = get_card(page, "Neighborhood")
    expect(card.get_by_role("status")).to_have_text(f"50 of {len(expected_ids)} neighbors")
    card.get_by_role("button", name="Show more").click()
    expect(card.locator("li .id")).to_have_text(expected_ids)

    second_hop_ids = list_neighbors(tables, expected_ids[0])
    card.get_by_role("button", name=f"Neighbors of {expected_ids[0]}").click()
    expect(card.locator(".sublist .id")).to_have_text(second_hop_ids)
    expect(card.locator("circle")).to_have_count(len({*expected_ids, *second_hop_ids}))


def test_causes_are_sorted_and_their_origins_marked(page, server):
    (explanation,) = server.live.explain(["P0041"])
    effects = [node["effect"] for node in explanation["neighbours"]]
    effects += [column[part] for column in explanation["columns"] for part in ("own", "neighbours")]
    open_view(page, server, "node?id=P0041")
    card = get_card(page, "Why")
    card.get_by_role("button", name="Show all").click()
    assert card.locator("th").all_inner_texts() == ["Cause", "Origin", "Effect"]
    shown_effects = [float(text) for text in card.locator(".effect").all_inner_texts()]
    assert shown_effects == pytest.approx(sorted(filter(None, effects), key=abs, reverse=True), abs=1e-3)
    origins = card.locator(".origin").all_inner_texts()
    assert {"own column", "neighbors\N{RIGHT SINGLE QUOTATION MARK} column", "neighbor, 1 hop"} <= set(origins)
    assert origins.count("node, 2 hops") == sum(node["hops"] == 2 for node in explanation["neighbours"])


def test_slow_and_failed_requests(page, server):
    open_view(page, server, "node?id=P0041")
    delayed_routes = []
    page.route("**/predict", lambda route: delayed_routes.append(route), times=1)
    with page.expect_request("**/predict"):
        page.goto(f"{server.url}#/node?id=P0042")
    expect(get_card(page, "Prediction").get_by_role("status")).to_contain_text("Loading")
    assert page.locator(".prediction").count() == 0
    expect(get_card(page, "Why").locator("table")).to_be_visible()

    page.goto(f"{server.url}#/node?id=P0043")
    expect(page.locator(".prediction")).to_be_visible()
    delayed_routes[0].fulfill(status=500)
    wait_for_results(page)
    assert format_confidence(server.live.predict(["P0043"])) in get_card(page, "Prediction").inner_text()

    page.route("**/predict", lambda route: route.abort(), times=1)
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached.")
    page.route("**/predict", lambda route: route.fulfill(status=502, body="<h1>Bad gateway</h1>"), times=1)
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("alert")).to_have_text("The server failed with status 502.")
    page.get_by_role("button", name="Try again").click()
    wait_for_results(page)


def test_docs_send_requests(page, server):
    page.goto(f"{server.url}docs")
    page.click("#rows summary")
    page.click("#rows button")
    expect(page.locator("#rows pre")).to_contain_text('"id": "P0007"')
    page.fill("#rows textarea", f'{{"ids": [{LARGE_ID + 1}]}}')
    page.click("#rows button")
    expect(page.locator("#rows .output")).to_contain_text("422")
    expect(page.locator("#rows pre")).to_contain_text(str(LARGE_ID + 1))
    page.click("#health summary")
    page.click("#health button")
    expect(page.locator("#health pre")).to_contain_text('"status": "ok"')


def test_keyboard_and_phone(page, server):
    page.set_viewport_size(PHONE_SIZE)
    open_view(page, server, "")
    for _ in range(2):
        page.keyboard.press("Tab")
    page.keyboard.type("p0203")
    expect(page.get_by_role("option")).to_have_count(1)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("P0203")
    wait_for_results(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_SIZE["width"]


def test_markup_stays_text_and_long_titles_stay_distinct(page, server):
    open_view(page, server, "node?id=P0203")
    card = get_card(page, "Neighborhood")
    assert {MARKUP, LONG_TITLE.format("one"), LONG_TITLE.format("two")} <= set(card.locator("bdi").all_inner_texts())
    labels = card.locator("svg text").all_text_contents()
    assert len(set(labels)) == len(labels) > 3
    assert page.locator("img").count() == 0


def test_typed_graph_with_large_ids_and_a_token(page, start_server):
    nodes, edges = make_market()
    nodes["user"]["id"] += LARGE_ID
    edges["user:bought:item"]["src"] += LARGE_ID
    edges["user:follows:user"] += LARGE_ID
    server = start_server(gs.Graph.from_tables(nodes, edges), token=TOKEN, label="taste", node_type="user")
    page.goto(f"{server.url}#/node?id={LARGE_ID + 1}&type=user")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That token is wrong.")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    wait_for_results(page)

    get_card(page, "Neighborhood").locator("li a", has_text=str(LARGE_ID + 2)).click()
    expect(page.locator("h1")).to_have_text(f"{LARGE_ID + 2} user")
    get_card(page, "Neighborhood").locator("li a", has_text="item").first.click()
    expect(page.locator("h1")).to_contain_text("item")
    page.reload()
    wait_for_results(page)

    page.get_by_role("link", name="New node").click()
    page.get_by_role("combobox", name="Edge").select_option("follows: to user")
    page.get_by_role("combobox", name="Neighbor").fill(str(LARGE_ID + 1))
    page.keyboard.press("Escape")
    edge = {"src": "new", "dst": LARGE_ID + 1, "relation": "follows"}
    expected = server.live.predict(nodes=[{"id": "new", "type": "user"}], edges=[edge])
    assert format_confidence(expected) in submit_form(page)


def test_timed_edge_label(page, start_server):
    nodes, edges = make_timed_shop(120)
    edges["is_fraud"] = edges.index % 2 == 0
    server = start_server(gs.Graph.from_tables(nodes, edges), label="is_fraud", time="t", edge_feature=["w"])
    open_view(page, server, "node?id=p1")
    page.get_by_role("link", name="Score a pair with this node").click()
    page.get_by_role("combobox", name="Target").fill("p2")
    page.fill("[name=w]", "2.5")
    expected = server.live.score([{"src": "p1", "dst": "p2", "w": 2.5, "t": edges["t"].max()}])
    assert format_confidence(expected) in submit_form(page, "Score")


def test_embedding_model(page, start_server, shop):
    server = start_server(gs.Graph.from_tables(*shop))
    open_view(page, server, "node?id=p1")
    expected_ids = server.live.similar(["p1"], top=8)["target"].tolist()
    assert get_card(page, "Similar nodes").get_by_role("link").all_inner_texts() == expected_ids
    assert get_card(page, "Why this embedding").locator("tbody tr").count() > 0


def test_model_of_whole_graphs(page, start_server):
    molecules, atoms = np.divmod(np.arange(160), 4)
    nodes = pd.DataFrame({"molecule": molecules, "id": atoms, "mass": atoms + molecules % 2})
    graphs = pd.DataFrame({"molecule": range(40), "toxic": np.arange(40) % 2})
    edges = pd.DataFrame({"molecule": molecules, "src": atoms, "dst": (atoms + 1) % 4})
    server = start_server(
        gs.Graph.from_tables(nodes, edges, graphs=graphs, graph_id="molecule"), task="graph", label="toxic"
    )
    open_view(page, server, "")
    page.get_by_role("link", name="3", exact=True).click()
    expect(get_card(page, "Nodes").locator("line")).to_have_count(4)
    wait_for_results(page)
    assert format_confidence(server.live.predict([3])) in get_card(page, "Prediction").inner_text()

    page.get_by_role("link", name="New graph").click()
    page.locator("[name=mass]").first.fill("2")
    rows = [{"molecule": "new", "id": "a", "mass": 2}, {"molecule": "new", "id": "b", "mass": None}]
    expected = server.live.predict(nodes=rows, edges=[{"molecule": "new", "src": "a", "dst": "b"}])
    assert format_confidence(expected) in submit_form(page)
