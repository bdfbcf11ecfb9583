"""The encodings of numbers, and the aggregates that a temporal network reads."""

import numpy as np
import pandas as pd
import pytest
import torch
from builders import get_state

import graphsage as gs
from graphsage.graph.features import as_features, to_fastest_layout
from graphsage.tasks.numeric_encoding import NumericEncoding, QuantileBins


def make_histories(*, shuffles_labels=False, node_count=400):
    """Return nodes whose label says whether their 10 oldest of 40 events had large amounts, and the events."""
    rng = np.random.default_rng(0)
    is_large = rng.random(node_count) < 0.5
    sources = np.arange(node_count).repeat(40)
    times = np.tile(np.arange(40), node_count) + rng.random(len(sources))
    amounts = rng.normal(size=len(sources)) + 4 * (is_large[sources] & (times < 10))
    edges = pd.DataFrame({"source": sources, "target": node_count + sources % 5, "t": times, "amount": amounts})
    nodes = pd.DataFrame(
        {
            "id": np.arange(node_count + 5),
            "label": pd.Series(rng.permutation(is_large) if shuffles_labels else is_large, dtype="boolean"),
            "split": pd.Series(np.resize(["train", "test", "val", "test", "train"], node_count)),
        },
        index=np.arange(node_count + 5),
    )
    return gs.Graph.from_tables(nodes, edges, time="t", edge_feature="amount", directed=True)


def test_normal_scores_of_a_skewed_column_are_standard():
    values = np.random.default_rng(0).lognormal(0, 2, 5000).astype(np.float32)
    bins = QuantileBins(2, 32)
    bins.fit([values, np.full(10, np.nan)])
    scores = bins.encode_quantiles(torch.from_numpy(np.column_stack([values, values])))
    assert (scores[values.argsort(), 0].diff() >= 0).all()
    assert abs(scores[:, 0].mean()) < 0.05
    assert abs(scores[:, 0].std() - 1) < 0.05
    assert not scores[:, 1].any()


def test_piecewise_encoding_fills_the_bins_below_a_value():
    bins = QuantileBins(1, 4)
    bins.fit([np.array([0.0, 1, 1, 3, 7])])
    encoded = bins.encode_piecewise(torch.tensor([[-5.0], [2.0], [100.0]]))
    assert encoded[:, 0].tolist() == [[0, 0, 0, 0], [1, 0, 0.5, 0], [1, 0, 1, 1]]


@pytest.mark.parametrize("is_piecewise", [False, True])
def test_sparse_features_are_encoded_like_dense_ones_and_zero_stays_zero(is_piecewise):
    x = torch.randn(300, 200) * (torch.rand(300, 200) < 0.1)
    x[0] = 0
    encoding = NumericEncoding([3, 150], 8, is_piecewise=is_piecewise)
    encoding.fit(x)
    encoded = encoding(x)
    assert torch.equal(encoding(to_fastest_layout(as_features(x))), encoded)
    assert encoded.any()
    assert not encoded[0].any()


@pytest.mark.slow
def test_network_learns_narrow_ranges_of_a_raw_column():
    rng = np.random.default_rng(0)
    codes = rng.uniform(0, 16, 1000)
    nodes = pd.DataFrame({"id": np.arange(1000), "code": codes, "size": rng.normal(size=1000), "y": codes // 1 % 2})
    edges = pd.DataFrame({"source": np.arange(999), "target": np.arange(1, 1000)})
    model = gs.fit(gs.Graph.from_tables(nodes, edges), label="y", epochs=60, quiet=True)
    assert get_state(model).hyperparameters.input_embedding.numeric_encoding == "piecewise"
    assert model.metrics["test"]["roc_auc"] > 0.95


@pytest.mark.slow
def test_temporal_network_learns_from_events_older_than_its_layers_read(tmp_path):
    graph = make_histories()
    model = gs.fit(graph, label="label", recent=5, epochs=4, quiet=True)
    assert model.metrics["test"]["roc_auc"] > 0.95

    model.save(tmp_path / "model")
    loaded = gs.load(tmp_path / "model")
    expected = model.predict(graph)[7:8].reset_index(drop=True)
    pd.testing.assert_frame_equal(loaded.predict(graph, only=[7]), expected, atol=1e-5)
    continued = gs.fit(graph, from_model=loaded, epochs=1, quiet=True)
    assert get_state(continued).network.shapes.aggregate_plan == get_state(model).network.shapes.aggregate_plan


@pytest.mark.slow
def test_temporal_network_scores_at_chance_on_shuffled_labels():
    model = gs.fit(make_histories(shuffles_labels=True), label="label", epochs=4, quiet=True)
    assert abs(model.metrics["test"]["roc_auc"] - 0.5) < 0.14  # Three standard deviations for 160 test nodes.
