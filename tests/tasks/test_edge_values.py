"""Training uses edge directions, weights and features, on labels that no other input reveals."""

import numpy as np
import pandas as pd
import pytest
from builders import fit_model, get_state

import graphsage as gs

CENTER_COUNT = 300


def make_signed_stars():
    """Return nodes, edges and an edge mask. Each labeled center has two leaves of its own, with signs -1 and 1.

    The mask selects the edge to the leaf whose sign corresponds to the center's label.
    """
    labels = np.random.default_rng(0).integers(2, size=CENTER_COUNT)
    leaf_labels = [None] * (2 * CENTER_COUNT)
    nodes = pd.DataFrame(
        {
            "id": range(3 * CENTER_COUNT),
            "sign": np.repeat([0.0, -1, 1], CENTER_COUNT),
            "category": [*labels, *leaf_labels],
        }
    )
    edges = pd.DataFrame({"src": np.arange(CENTER_COUNT, 3 * CENTER_COUNT), "dst": np.tile(np.arange(CENTER_COUNT), 2)})
    return nodes, edges, np.append(labels == 0, labels == 1)


def measure_accuracy(nodes, edges, **options):
    return fit_model(nodes, edges, epochs=40, **options).metrics["test"]["accuracy"]


@pytest.mark.slow
@pytest.mark.parametrize("sampling", [{}, {"fanout": "2,2"}], ids=["full", "sampled"])
def test_direction_and_weight_are_learned(sampling):
    nodes, edges, matches_label = make_signed_stars()
    # Only the edge that matches the label points to the center.
    oriented_edges = edges.assign(
        src=edges["src"].where(matches_label, edges["dst"]), dst=edges["dst"].where(matches_label, edges["src"])
    )
    assert measure_accuracy(nodes, oriented_edges, **sampling) < 0.7
    assert measure_accuracy(nodes, oriented_edges, directed=True, **sampling) == 1
    assert measure_accuracy(nodes, edges.assign(w=np.where(matches_label, 10, 1)), weight="w", **sampling) == 1


@pytest.mark.parametrize(("values", "role"), [(["cash", "card"], "edge_feature"), ([-3, 5], "weight")])
def test_edge_features_and_signed_weights_are_learned(values, role):
    nodes, edges, _ = make_signed_stars()
    labels = nodes["category"][:CENTER_COUNT].astype(int)
    edges["payment"] = np.array(values)[np.tile(labels, 2)]
    assert measure_accuracy(nodes, edges, **{role: "payment"}) == 1


def test_predictions_ignore_weight_scale_and_reverse_duplicates(shop):
    nodes, edges = shop
    edges = edges[edges["src"] < edges["dst"]]
    edges = edges.assign(w=np.arange(len(edges)) % 7 + 1.0, f=edges.index % 3)
    model = fit_model(nodes, edges, weight="w", edge_feature="f")
    both_directions = pd.concat([edges, edges.rename(columns={"src": "dst", "dst": "src"})])
    both_directions["w"] *= 1e6
    expected = model.predict(gs.Graph.from_tables(nodes, edges))
    actual = model.predict(gs.Graph.from_tables(nodes, both_directions))
    pd.testing.assert_frame_equal(actual, expected, atol=1e-6)


def test_missing_weight_is_reported_with_its_row(shop):
    nodes, edges = shop
    with pytest.raises(gs.InputError, match=r"column 'w', row 4: .* is not a weight"):
        fit_model(nodes, edges.assign(w=np.where(edges.index == 3, np.nan, 1)), weight="w")


@pytest.mark.slow
def test_bf16_edge_label_training_follows_fp32(shop):
    """The head of an edge label model consists of plain PyTorch layers, which autocast must cover too."""
    nodes, edges = shop
    edges["is_toy"] = edges["src"].map(nodes.set_index("id")["category"]) == "toys"

    def fit_final_record(precision):
        options = {"label": "is_toy", "ignore": "category", "epochs": 8, "dropout": 0, "batch_size": 32}
        return get_state(fit_model(nodes, edges, precision=precision, **options)).history.records[-1]

    expected = fit_final_record("fp32")
    actual = fit_final_record("bf16")
    assert actual.train_loss == pytest.approx(expected.train_loss, abs=0.05)
    assert actual.val_loss == pytest.approx(expected.val_loss, abs=0.05)
