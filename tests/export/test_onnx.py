"""ONNX Runtime reproduces the model's outputs, also on graphs of other sizes."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from builders import fit_model, get_state, make_shop, make_timed_shop

import graphsage as gs

BASE_OPTIONS = {"layers": 3, "known_labels": False, "ignore": "title", "residual": False}
AGGREGATOR_NAMES = ("mean", "sum", "max", "min", "std", "softmax", "gcn", "max-pool", "mean-pool")
EXPORTABLE_OPTIONS = {
    **{aggr: {**BASE_OPTIONS, "aggr": aggr} for aggr in AGGREGATOR_NAMES},
    "sparse features": {"layers": 2, "known_labels": False},
    "sparse features with max": {"layers": 1, "aggr": "max+sum", "known_labels": False},
    "edge values": {
        **BASE_OPTIONS,
        "weight": "w",
        "edge_feature": "t",
        "directed": True,
        "layers": 4,
        "jk": "cat",
        "norm": "batch_norm",
    },
    "weighted regression": {**BASE_OPTIONS, "weight": "w", "label": "price", "ignore": ["title", "category"]},
    "piecewise encoding": {"ignore": "title", "batch_size": 16},
    "vectors and labels": {"node_vectors": True, "known_labels": True, "layers": 2},
    "link": {"task": "link", "label": None, "ignore": "category"},
    "embed": {"label": None, "node_vectors": False, "ignore": "category"},
}


def fit_small_model(options):
    return fit_model(*make_timed_shop(), epochs=2, hidden=16, **options)


def run_onnx(path, model, graph):
    """Return the outputs by name. The optional input "slot" is omitted if no node is in the vocabulary."""
    inputs = model.onnx_inputs(graph)
    if "slot" in inputs and inputs["slot"].max() < 0:
        del inputs["slot"]
    session = onnxruntime.InferenceSession(path)
    output_names = [output.name for output in session.get_outputs()]
    return dict(zip(output_names, session.run(None, inputs), strict=True))


@pytest.mark.parametrize("name", EXPORTABLE_OPTIONS)
def test_onnx_outputs_match_the_model(name, tmp_path):
    model = fit_small_model(EXPORTABLE_OPTIONS[name])
    path = tmp_path / "model.onnx"
    model.export(path)
    small_nodes, small_edges = make_timed_shop(9)
    for nodes, edges in (make_timed_shop(), (small_nodes, small_edges), (small_nodes, small_edges[:0])):
        graph = gs.Graph.from_tables(nodes, edges)
        outputs = run_onnx(path, model, graph)
        np.testing.assert_allclose(outputs["embedding"], np.stack(model.embed(graph)["embedding"]), atol=1e-4)
        if name in ("link", "embed"):
            assert list(outputs) == ["embedding"]
        elif name == "weighted regression":
            np.testing.assert_allclose(outputs["prediction"][:, 0], model.predict(graph)["prediction"], rtol=1e-4)
        else:
            expected = model.predict(graph, probabilities=True).filter(regex="^p_")
            np.testing.assert_allclose(torch.from_numpy(outputs["logits"]).softmax(1), expected, atol=1e-4)


def test_quantile_encoding_of_many_numbers_is_exported(tmp_path):
    nodes, edges = make_shop()
    numbers = pd.DataFrame(np.random.default_rng(0).lognormal(size=(len(nodes), 70))).add_prefix("x")
    nodes = nodes.join(numbers)
    model = fit_model(nodes, edges, epochs=1, hidden=8, batch_size=32)
    assert get_state(model).hyperparameters.input_embedding.numeric_encoding == "quantile"
    model.export(tmp_path / "model.onnx")
    graph = gs.Graph.from_tables(nodes, edges)
    embeddings = run_onnx(tmp_path / "model.onnx", model, graph)["embedding"]
    np.testing.assert_allclose(embeddings, np.stack(model.embed(graph)["embedding"]), atol=1e-4)


def test_metadata_lists_the_classes(tmp_path):
    fit_small_model(BASE_OPTIONS).export(tmp_path / "model.onnx")
    metadata = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["values"]) == ["garden", "kitchen", "toys"]
    assert json.loads(metadata["threshold"]) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aggr": "lstm"}, "LSTM"),
        ({"shortcuts": 3, "layers": 1}, "`shortcuts`"),
        ({"time": "t", "layers": 2}, "`time`"),
    ],
)
def test_unsupported_network_is_rejected(options, message, tmp_path):
    model = fit_small_model({**BASE_OPTIONS, **options})
    with pytest.raises(gs.InputError, match=message):
        model.export(tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


def test_edge_label_model_is_rejected(tmp_path):
    nodes, edges = make_shop()
    model = fit_model(nodes, edges.assign(is_returned=edges.index % 2 == 0), label="is_returned", epochs=1)
    with pytest.raises(gs.InputError, match="pair features"):
        model.export(tmp_path / "model.onnx")


@pytest.mark.slow
def test_export_command_on_a_tensor_model(run_cli, tmp_path):
    graph = gs.Graph(torch.randn(5, 3), torch.tensor([[0, 1, 2], [1, 2, 3]]))
    model = gs.fit(graph, label=pd.Series([0, 1, 0, 1, 0]), epochs=2, quiet=True)
    model_directory = tmp_path / "model"
    model.save(model_directory)
    status, _, _ = run_cli("export", model_directory, "--out", tmp_path / "model.onnx")
    assert status == 0

    larger_graph = gs.Graph(torch.randn(9, 3), torch.randint(9, (2, 20)))
    actual = run_onnx(tmp_path / "model.onnx", model, larger_graph)["embedding"]
    np.testing.assert_allclose(actual, np.stack(model.embed(larger_graph)["embedding"]), atol=1e-5)

    status, _, errors = run_cli("export", model_directory, "--out", model_directory / "model.json")
    assert status == 2
    assert ".onnx" in errors


def test_gcn_matches_the_model_where_all_weights_of_a_node_are_zero(tmp_path):
    edge_index = torch.randint(30, (2, 90))
    graph = gs.Graph(torch.randn(30, 4), edge_index, edge_weight=(edge_index[1] >= 10).float())
    model = gs.fit(graph, label=torch.arange(30) % 2, aggr="gcn", layers=2, epochs=1, quiet=True)
    model.export(tmp_path / "model.onnx")
    outputs = run_onnx(tmp_path / "model.onnx", model, graph)
    np.testing.assert_allclose(outputs["embedding"], np.stack(model.embed(graph)["embedding"]), atol=1e-4)
