"""Whatever a server acknowledges loads again, and live, restarted and batch answers agree."""

import shutil

import numpy as np
import pandas as pd
import pytest
from builders import get_fitted_model, make_shop
from hypothesis import example, given, settings
from hypothesis import strategies as st

import graphsage as gs
from graphsage.io import update_log
from graphsage.live import session

pytestmark = pytest.mark.slow

NODE_COUNT = 36
TEXT_SAMPLES = [
    *(
        "",
        " ",
        "NA",
        "nan",
        "inf",
        "yes",
        "false",
        "7",
        "007",
        "1,5",
        "1.821",
        "1,234.5",
        "1.393,34",
        "$3",
        "5%",
        "1e400",
    ),
    *("2024-01-31", "13/01/2024", "01/13/2024", "2024-01-31T10:00+02:00", "9999-12-31", "0001-01-01", "20240131"),
    *("a|b", "['a', 'b']", "[1, 2, 3]", "1 2 3", "[true, false, true]", "\x00", "\x1f", "é"),
]
SCALARS = st.one_of(
    st.sampled_from([None, True, False, 0, 1, -1, 1.5, 1e300, 2**63, 10**30, 10**400, 1_700_000_000]),
    st.sampled_from(TEXT_SAMPLES),
)
VALUES = SCALARS | st.lists(SCALARS, max_size=1) | st.lists(SCALARS, min_size=3, max_size=3)
COLUMNS = ["price", "count", "comma", "flag", "word_flag", "day", "brand", "tags", "flags", "vector", "category"]


def query_rows(client, route, **body):
    response = client.post(route, json=body)
    assert response.is_success, response.text
    return pd.DataFrame(response.json()["results"])


def assert_same_values(actual, expected):
    """Compare the embeddings, or else the floating-point columns, of rows in the same order."""
    if "embedding" in expected:
        np.testing.assert_allclose(np.stack(actual["embedding"]), np.stack(expected["embedding"]), atol=1e-4, rtol=1e-4)
        return
    columns = expected.select_dtypes("floating").columns
    assert len(columns)
    np.testing.assert_allclose(actual[columns], expected[columns], atol=1e-4, rtol=1e-4)


def embed_in_batch(model, directory, ids):
    embeddings = model.embed(gs.Graph.open(directory))
    return embeddings.set_index(embeddings["id"].astype(str)).loc[[str(node_id) for node_id in ids]]


@pytest.fixture(scope="module", params=["csv", "parquet"])
def model_and_graph(request, tmp_path_factory):
    """A model with an input of every column type, from a file without types and from one with them."""
    nodes, edges = make_shop(NODE_COUNT)
    rng = np.random.default_rng(0)
    nodes["count"] = rng.integers(500, size=NODE_COUNT)
    nodes["comma"] = nodes["price"].astype(str).str.replace(".", ",")
    nodes["flag"] = rng.random(NODE_COUNT) < 0.5
    nodes["word_flag"] = rng.choice(["yes", "no"], NODE_COUNT)
    nodes["day"] = pd.date_range("2024-01-01", periods=NODE_COUNT)
    nodes["tags"] = [["a", "b", "c"][: 1 + row % 3] for row in range(NODE_COUNT)]
    nodes["flags"] = rng.integers(2, size=(NODE_COUNT, 3)).tolist()
    nodes["vector"] = rng.normal(size=(NODE_COUNT, 3)).tolist()
    path = tmp_path_factory.mktemp("tables") / f"nodes.{request.param}"
    getattr(nodes, f"to_{request.param}")(path, index=False)
    graph = gs.Graph.from_tables(path, edges)
    column_types = ["flags=vector", "count=number"]
    return gs.fit(graph, label="category", column_type=column_types, epochs=1, hidden=8, quiet=True), graph


@settings(max_examples=3)
@given(cells=st.lists(st.tuples(st.sampled_from(COLUMNS), VALUES), min_size=20, max_size=NODE_COUNT))
@example(cells=[("flags", [True, False, True]), ("vector", [True, None, False]), ("tags", [True, False])])
@example(cells=[("flags", "[true, false, true]"), ("vector", ["1,5", "2", "3"]), ("vector", ["yes", "no", "no"])])
def test_acknowledged_values_load_again(serve_state, model_and_graph, tmp_path_factory, cells):
    model, graph = model_and_graph
    directory = tmp_path_factory.mktemp("server") / "state"
    with serve_state(model, directory, graph) as client:
        for row, (column, value) in enumerate(cells):
            response = client.post("/update", json={"nodes": [{"id": f"p{row}", column: value}]})
            assert response.status_code in (200, 422)
        live = query_rows(client, "/embed", ids=graph.ids)
        assert_same_values(embed_in_batch(model, directory, graph.ids), live)
    with serve_state(model, directory) as client:
        assert_same_values(query_rows(client, "/embed", ids=graph.ids), live)


LINK_OPTIONS = {"label": None, "task": "link", "ignore": "category"}
TASK_OPTIONS = {
    "classes": {"known_labels": True, "node_vectors": True},
    "regression": {"label": "price"},
    "timed": {"time": "t"},
    "blend": {"estimator": "auto"},
    "timed edge blend": {"label": "kind", "edge_feature": "w", "time": "t", "label_delay": 2, "estimator": "auto"},
    "link": {**LINK_OPTIONS, "node_vectors": True},
    "timed link": {**LINK_OPTIONS, "time": "t"},
    "rank": {**LINK_OPTIONS, "task": "rank", "weight": "w"},
    "embed": {"label": None, "ignore": "category"},
    "edge label": {"label": "kind", "edge_feature": "w"},
    "graph": {"label": "parity", "task": "graph"},
}


def make_grouped_tables():
    """Return groups of three nodes, with edges only within a group."""
    nodes, _ = make_shop(2 * NODE_COUNT)
    rows = np.arange(len(nodes))
    nodes["group"] = rows // 3
    edges = pd.DataFrame({"src": nodes["id"], "dst": nodes["id"].to_numpy()[rows // 3 * 3 + (rows + 1) % 3]})
    return nodes, edges


@pytest.fixture(scope="module", params=TASK_OPTIONS)
def task_case(request):
    nodes, edges = make_grouped_tables() if request.param == "graph" else make_shop(NODE_COUNT)
    rows = np.arange(len(edges))
    edges = edges.assign(w=rows % 3 + 0.5, t=rows, kind=np.where(rows % 2, "odd", "even"))
    graph = gs.Graph.from_tables(nodes, edges)
    if request.param == "graph":
        groups = pd.DataFrame({"group": nodes["group"].unique(), "parity": nodes["group"].unique() % 2})
        graph = gs.Graph.from_tables(nodes, edges, graphs=groups, graph_id="group")
    options = {"label": "category", "epochs": 2, "hidden": 8, "quiet": True, **TASK_OPTIONS[request.param]}
    return gs.fit(graph, **options), graph, nodes, edges


def generate_updates(rng, nodes, edges):
    """Yield updates that replace nine tenths of the edges, and that edit, add and remove nodes."""
    groups = nodes["group"] if "group" in nodes else pd.Series(0, nodes.index)
    last_time = len(edges)
    replaced_pairs = edges[["src", "dst"]].sample(frac=0.9, random_state=rng).to_numpy()
    for step, removed_pairs in enumerate(np.array_split(replaced_pairs, 6)):
        template = nodes.sample(random_state=rng).iloc[0].to_dict()
        new_node = template | {"id": f"new{step}", "price": rng.normal(12, 3)}
        new_pairs = [[new_node["id"], template["id"]]]
        for group in rng.choice(groups, len(removed_pairs)):
            new_pairs.append(rng.choice(nodes["id"][groups == group], 2, replace=False).tolist())
        yield {
            "nodes": [new_node, {"id": rng.choice(nodes["id"]), "brand": rng.choice(["acme", "unseen"])}],
            "edges": [{"src": src, "dst": dst, "w": 1.5, "t": last_time + step} for src, dst in new_pairs],
            "remove_edges": removed_pairs.tolist(),
            "remove_nodes": [f"new{step - 1}"] if step % 2 else [],
        }


@settings(max_examples=1)
@given(seed=st.integers(0, 999))
def test_live_restarted_and_batch_answers_agree(serve_state, task_case, tmp_path_factory, seed):
    model, graph, nodes, edges = task_case
    task = get_fitted_model(model).task
    directory = tmp_path_factory.mktemp("server") / "state"
    ids = [0, 1, 5, 9] if task.is_graph_level else ["new5", *nodes["id"][:8]]
    pairs = [[ids[0], target] for target in ids[1:]]

    def query_server(client):
        answers = [query_rows(client, "/embed", ids=ids)]
        if task.predicts_entity_labels:
            answers.append(query_rows(client, "/predict", ids=ids))
        elif get_fitted_model(model).state.config.task != "embed":
            answers.append(query_rows(client, "/score", pairs=pairs))
        return answers

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(update_log, "MIN_COMPACTION_BYTES", 0)
        monkeypatch.setattr(session, "MIN_COMPACTION_ROWS", 80)
        with serve_state(model, directory, graph) as client:
            for update in generate_updates(np.random.default_rng(seed), nodes, edges):
                response = client.post("/update", json=update)
                assert response.is_success, response.text
                query_rows(client, "/embed", ids=ids[1:])  # This fills the caches that the next update must invalidate.
            live_answers = query_server(client)
            running_graph = gs.Graph.open(directory)

    batch_answers = [model.embed(running_graph, only=ids)]
    if len(live_answers) > 1:
        batch_answers.append(
            model.predict(running_graph, **{"only": ids} if task.predicts_entity_labels else {"pairs": pairs})
        )
    with serve_state(model, shutil.copytree(directory, directory.with_name("copy"))) as client:
        restarted_answers = query_server(client)
    for live, restarted, batch in zip(live_answers, restarted_answers, batch_answers, strict=True):
        assert_same_values(restarted, live)
        assert_same_values(batch, live)
