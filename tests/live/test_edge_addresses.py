"""An update can edit or remove one edge, which it identifies by its values."""

import pandas as pd
import pytest
from builders import get_fitted_model, make_shop

import graphsage as gs
from graphsage.api.live import get_live_session
from graphsage.errors import InputError
from graphsage.live.changes import deserialize_change, serialize_change
from graphsage.live.session import LiveSession

PAIR = {"src": "p0", "dst": "p1"}
PAYMENTS = [
    PAIR | {"key": 1, "amount": 5.0, "day": "2024-03-01"},
    PAIR | {"key": 2, "amount": 6.5, "day": "2024-03-01"},
    {"src": "p1", "dst": "p0", "key": 3, "amount": 7.0, "day": "2024-03-02"},
    PAIR | {"key": 4, "amount": 8.0, "day": "2024-03-04"},
    PAIR | {"key": 4, "amount": 8.0, "day": "2024-03-04"},
]


@pytest.fixture(scope="module", params=[{"time": "day"}, {"weight": "amount"}], ids=["timed", "untimed"])
def model_and_graph(request):
    nodes, edges = make_shop(30)
    edges = edges.assign(key=0, amount=1.0, day=pd.date_range("2024-01-01", periods=len(edges)).astype(str))
    graph = gs.Graph.from_tables(nodes, pd.concat([edges, pd.DataFrame(PAYMENTS[:3])]))
    return gs.fit(graph, label="category", epochs=1, hidden=8, quiet=True, **request.param), graph


@pytest.fixture
def live(model_and_graph):
    model, graph = model_and_graph
    live = model.live(graph)
    live.update(edges=PAYMENTS[3:])
    return live


def list_payments(source):
    (edges,) = source.dataset.edges.values()
    columns = (edges.table.columns[name].to_pylist() for name in ("key", "amount"))
    return [(key, amount) for key, amount in zip(*columns, strict=True) if key]


def test_one_edge_is_edited_or_removed(model_and_graph, live):
    model, _ = model_and_graph
    counts = live.update(
        remove_edges=[PAIR | {"key": "1"}, PAIR | {"day": "2024-03-04T00:00:00" if has_time(model) else "2024-03-04"}],
        edit_edges=[PAIR | {"amount": 7, "set": {"amount": 70}}],
    )
    assert (counts["edges"], counts["remove_edges"], counts["edit_edges"]) == (0, 2, 1)
    assert list_payments(live.graph()) == [(2, 6.5), (4, 8.0), (3, 70.0)]
    live.update(edit_edges=[PAIR | {"key": 3, "set": {"dst": "p2"}}])
    assert list_payments(live.graph())[-1] == (3, 70.0)
    ids = ["p0", "p1", "p2"]
    pd.testing.assert_frame_equal(
        live.predict(ids), model.predict(live.graph(), only=ids), atol=1e-4, check_dtype=False
    )


def has_time(model):
    return get_fitted_model(model).state.hyperparameters.is_temporal


@pytest.mark.parametrize(
    ("update", "message"),
    [
        ({"remove_edges": [PAIR | {"day": "2024-03-01"}]}, "matches 2 edges, which differ in 'key'"),
        ({"remove_edges": [PAIR | {"key": 9}]}, "matches no stored edge"),
        ({"remove_edges": [PAIR | {"key": 1}] * 2}, "row 2 matches no stored edge"),
        ({"edit_edges": [PAIR | {"key": 1}]}, "with the values to change"),
        ({"edit_edges": [PAIR | {"key": 1, "set": {"color": 1}}]}, "'color'"),
        ({"edit_edges": [PAIR | {"key": 1, "set": {}}], "remove_nodes": ["p1"]}, "the same update removes"),
    ],
)
def test_invalid_address_changes_nothing(live, update, message):
    expected = list_payments(live.graph())
    with pytest.raises(InputError, match=message):
        live.update(**update)
    assert list_payments(live.graph()) == expected


def test_logged_edit_applies_to_rebuilt_tables(model_and_graph):
    model, graph = model_and_graph
    session = get_live_session(model.live(graph))
    session.update(edges=PAYMENTS[3:], remove_edges=[PAIR | {"key": 1}])
    rebuilt = LiveSession(session.model, session.build_source()).copy_change_log()
    session.update(
        edit_edges=[PAIR | {"key": 4, "set": {"amount": 9}}],
        before_apply=lambda change, _: rebuilt.apply_change(deserialize_change(serialize_change(change))),
    )
    assert list_payments(rebuilt.build_source()) == [(2, 6.5), (3, 7.0), (4, 8.0), (4, 9.0)]
