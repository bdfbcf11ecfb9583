"""Whatever `save` writes loads again, and gives the same answers."""

import numpy as np
import pytest
from builders import fit_model, make_timed_shop
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import graphsage as gs

SWITCHES = st.sampled_from([True, False, 1, 0, np.True_, "on", "off"])
FLAGS = st.sampled_from([True, False, 1, 0, np.True_])
TASKS = st.sampled_from([{}, {"label": "price"}, {"label": None}, {"label": None, "task": "link"}, {"label": "w"}])
OPTIONS = {
    "layers": st.sampled_from([1, np.int64(2), True]),
    "dropout": st.sampled_from([0, 0.5, np.float32(0.25)]),
    "lr": st.sampled_from([1, 1e-30, np.float64(0.01)]),
    "seed": st.sampled_from([0, 2**31 - 1, np.uint8(3)]),
    "fanout": st.sampled_from([[-1], (np.int64(2),), "3,2", np.array([2, 2])]),
    "aggr": st.sampled_from(["max+mean", "MEAN", "lstm"]),
    "norm": st.sampled_from(["none", "batch_norm"]),
    "ignore": st.sampled_from(["title", ("brand", "title"), {"brand"}, np.str_("brand")]),
    "weight": st.just(np.str_("t")),
    "time": st.just("t"),
    "directed": FLAGS,
    "inductive": FLAGS,
    "residual": SWITCHES,
    "known_labels": SWITCHES,
    "node_vectors": SWITCHES,
}


@pytest.mark.slow
@settings(max_examples=10)
@given(task_options=TASKS, option_names=st.sets(st.sampled_from(list(OPTIONS)), min_size=2, max_size=4), data=st.data())
def test_a_saved_model_loads_with_the_same_answers(tmp_path_factory, task_options, option_names, data):
    options = {name: data.draw(OPTIONS[name], label=name) for name in sorted(option_names)}
    tables = make_timed_shop()
    try:
        model = fit_model(*tables, epochs=1, hidden=4, **task_options, **options)
    except gs.InputError:
        assume(False)
    directory = tmp_path_factory.mktemp("saved") / "model"
    model.save(directory)
    graph = gs.Graph.from_tables(*tables)
    np.testing.assert_array_equal(
        np.stack(gs.load(directory).embed(graph)["embedding"]), np.stack(model.embed(graph)["embedding"])
    )
