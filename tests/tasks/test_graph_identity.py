"""Whether a graph is the training graph: for scores, for stored labels and vectors, and in a live graph."""

import numpy as np
import pandas as pd
import pytest
from builders import fit_model, make_shop

import graphsage as gs

BOARD_SIZE = 16


def make_board(seed):
    """Return a minesweeper board. All boards have the same ids and edges."""
    rng = np.random.default_rng(seed)
    rows, columns = np.divmod(np.arange(BOARD_SIZE**2), BOARD_SIZE)
    is_adjacent = np.maximum(abs(rows[:, None] - rows), abs(columns[:, None] - columns)) == 1
    has_mine = rng.random(len(rows)) < 0.2
    hints = np.where(rng.random(len(rows)) < 0.5, "hidden", (is_adjacent.astype(int) @ has_mine).astype(str))
    nodes = pd.DataFrame({"id": range(len(rows)), "hint": [f"h{hint}" for hint in hints], "category": has_mine})
    return nodes, pd.DataFrame(np.argwhere(np.triu(is_adjacent)), columns=["src", "dst"])


def make_random_edges(seed, count=800):
    pairs = np.argwhere(np.triu(np.ones((200, 200)), 1))
    return pd.DataFrame(np.random.default_rng(seed).permutation(pairs)[:count], columns=["src", "dst"])


def get_matched_mask(model, graph):
    return (model.encode(graph).embedding_indices >= 0).numpy()


def get_embeddings(result):
    return np.stack(result.sort_values("id")["embedding"].tolist())


def assert_live_equals_batch(model, live):
    expected = model.predict(live.graph()).sort_values("id")["confidence"]
    np.testing.assert_allclose(live.predict().sort_values("id")["confidence"], expected, atol=1e-4)


@pytest.fixture(scope="module")
def board_model():
    return fit_model(*make_board(0), known_labels=True, epochs=3)


@pytest.fixture(scope="module")
def vector_model():
    return gs.fit(gs.Graph.from_tables(None, make_random_edges(0)), task="link", epochs=1, hidden=16, quiet=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda nodes, edges: (nodes.assign(price=nodes["price"] + 1), edges),
        lambda nodes, edges: (nodes.assign(price=0.0, brand="acme"), edges),
        lambda nodes, edges: (nodes.assign(category=np.roll(nodes["category"], 1)), edges),
        lambda nodes, edges: (nodes, make_shop(seed=1)[1]),
    ],
    ids=["one column", "all columns", "labels", "edges"],
)
def test_training_examples_never_count_as_test(change):
    model = fit_model(*make_shop(), epochs=1, layers=1)
    assert model.evaluate(gs.Graph.from_tables(*change(*make_shop()))).keys() == {"train", "val", "test"}


def test_a_split_column_cannot_make_training_examples_test():
    nodes, edges = make_shop()
    model = fit_model(nodes, edges, epochs=1, layers=1)
    metrics = model.evaluate(gs.Graph.from_tables(nodes.assign(part="test"), edges), split="part")
    assert metrics["test"] == pytest.approx(model.metrics["test"], abs=1e-5)


def test_ids_with_only_the_same_labels_are_another_graph():
    model = fit_model(*make_shop(), epochs=1, layers=1)
    assert model.evaluate(gs.Graph.from_tables(*make_shop(seed=1))).keys() == {"test"}


def test_a_second_board_gets_no_stored_labels(board_model):
    assert get_matched_mask(board_model, gs.Graph.from_tables(*make_board(0))).all()
    second_board = gs.Graph.from_tables(*make_board(1))
    assert not get_matched_mask(board_model, second_board).any()
    assert board_model.evaluate(second_board).keys() == {"test"}


def test_a_node_that_is_added_again_is_a_new_node(board_model):
    nodes, edges = make_board(0)
    confidences = []
    for node_id in (0, 9999):
        live = board_model.live(gs.Graph.from_tables(nodes, edges))
        live.update(remove_nodes=[0])
        live.update(nodes=[{"id": node_id, "hint": "h4"}], edges=[[node_id, other] for other in range(100, 140)])
        confidences.append(live.predict([node_id, 100])["confidence"])
        assert_live_equals_batch(board_model, live)
    np.testing.assert_allclose(*confidences, atol=1e-5)


def test_live_predictions_follow_batch_while_the_features_are_replaced(board_model):
    live = board_model.live(gs.Graph.from_tables(*make_board(0)))
    new_rows = make_board(1)[0][["id", "hint"]]
    expected = live.predict()
    live.predict([0], nodes=new_rows)
    pd.testing.assert_frame_equal(live.predict(), expected)
    for start in range(0, len(new_rows), 32):
        live.update(nodes=new_rows[start : start + 32])
        assert_live_equals_batch(board_model, live)


def test_node_vectors_are_lost_gradually_and_live_equals_batch(vector_model):
    old_edges = make_random_edges(0)
    new_edges = make_random_edges(1)
    live = vector_model.live(gs.Graph.from_tables(None, old_edges))
    matched_fractions = []
    for start in range(0, 800, 25):
        live.update(remove_edges=old_edges[start : start + 25], edges=new_edges[start : start + 25])
        graph = live.graph()
        matched_fractions.append(get_matched_mask(vector_model, graph).mean())
        np.testing.assert_allclose(get_embeddings(live.embed()), get_embeddings(vector_model.embed(graph)), atol=1e-4)
    assert matched_fractions[0] > 0.95
    assert matched_fractions[-1] == 0
    assert np.abs(np.diff(matched_fractions)).max() < 0.25


def test_a_grown_or_shrunk_graph_keeps_its_node_vectors(vector_model):
    assert get_matched_mask(vector_model, gs.Graph.from_tables(None, make_random_edges(0, 4000))).mean() > 0.98
    assert get_matched_mask(vector_model, gs.Graph.from_tables(None, make_random_edges(0, 100))).mean() > 0.7
