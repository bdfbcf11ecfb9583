"""In a graph with many relations, blocks are shared, so that memory is linear in the data."""

import numpy as np
import pandas as pd
import pytest
from builders import get_state

import graphsage as gs
from graphsage.features import shared_blocks
from graphsage.graph.transfer import list_tensors

NODES_PER_TYPE = 40


def make_typed_graph(type_count, *, is_star=False):
    """Return a ring or a star of node types. The label of t0 is the sign of its one neighbor's `size` in the last."""
    rng = np.random.default_rng(0)
    ids = np.arange(NODES_PER_TYPE)
    nodes = {f"t{index}": pd.DataFrame({"id": ids, "size": rng.normal(size=len(ids))}) for index in range(type_count)}
    edges = {}
    for index in range(type_count):
        table = pd.DataFrame({"source": ids, "target": rng.permutation(ids), "t": rng.permutation(ids) + index})
        target_index = 0 if is_star else (index + 1) % type_count
        edges[f"t{index}:r{index}:t{target_index}"] = table.assign(w=ids % 3 + 1.0) if index % 2 else table
    nodes["t0"].loc[table["target"], "label"] = np.sign(nodes[f"t{type_count - 1}"]["size"]).to_numpy()
    return gs.Graph.from_tables(nodes, edges)


def fit_labels(graph, **options):
    return gs.fit(graph, **{"label": "label", "layers": 1, "hidden": 8, "epochs": 1, "quiet": True, **options})


def list_edges(graph):
    """Return the sorted (target, source, weight, time, features) of the edges of all blocks."""
    rows = []
    for block in graph.relations:
        ones = np.ones(block.num_edges)
        values = [ones if value is None else value.numpy() for value in block.edge_values]
        rows += np.column_stack([block.csr.expand_row_indices(), block.csr.indices, *values]).round(5).tolist()
    return sorted(rows)


@pytest.mark.parametrize("options", [{"weight": "w"}, {"time": "t"}, {"edge_feature": "t"}], ids=str)
def test_shared_blocks_hold_the_same_edges(options, monkeypatch):
    graph = make_typed_graph(12, is_star=True)
    separate = fit_labels(graph, **options).encode(graph)
    monkeypatch.setattr(shared_blocks, "MAX_SEPARATE_BLOCKS", 4)
    shared = fit_labels(graph, **options).encode(graph)
    assert len(shared.relations) == 1 + shared_blocks.MAX_SHARED_BLOCKS < len(separate.relations)
    assert list_edges(shared) == list_edges(separate)
    for block in shared.relations:
        if block.times is not None:
            is_same_row = np.diff(block.csr.expand_row_indices()) == 0
            assert (np.diff(block.times)[is_same_row] >= 0).all()


@pytest.mark.slow
def test_encoded_bytes_are_linear_in_the_number_of_types():
    def count_bytes(type_count):
        graph = make_typed_graph(type_count)
        encoded = fit_labels(graph).encode(graph)
        return sum(tensor.nbytes for tensor in list_tensors([encoded.node_features, encoded.relations]))

    assert count_bytes(100) <= 4.2 * count_bytes(25)


@pytest.mark.slow
def test_a_model_with_shared_blocks_learns_loads_and_serves(tmp_path):
    graph = make_typed_graph(25)
    fit_labels(graph, epochs=150, hidden=32, dropout=0, known_labels=False).save(tmp_path / "model")
    model = gs.load(tmp_path / "model")
    assert get_state(model).graph_encoder.edge_block_count == 4
    predictions = model.predict(graph)
    assert (predictions["prediction"] == graph.dataset.nodes["t0"].table.columns["label"].to_numpy()).mean() > 0.9
    np.testing.assert_allclose(model.live(graph).predict()["confidence"], predictions["confidence"], atol=1e-5)


def test_the_predicted_relation_keeps_its_own_blocks():
    graph = make_typed_graph(25)
    model = gs.fit(graph, task="link", relation="r7", epochs=1, hidden=8, quiet=True)
    assert model.encode(graph).relation_names[:2] == ("t7:r7:t8", "rev_t7:r7:t8")
    assert len(model.recommend(graph, 3)) == 3 * NODES_PER_TYPE
