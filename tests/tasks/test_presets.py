"""The hyperparameters that tasks choose by default."""

import pytest
import torch
from builders import fit_model, get_state, make_edge_index

import graphsage as gs
from graphsage.config import TrainConfig
from graphsage.graph.features import to_fastest_layout
from graphsage.tasks.node_prediction import NodeTask
from graphsage.training.hyperparameters import DatasetStats


@pytest.mark.parametrize(("node_count", "batch_size"), [(3000, None), (600_000, 1024)])
def test_only_large_graphs_train_in_batches(node_count, batch_size):
    degree = 30
    indptr = torch.arange(node_count + 1) * degree
    indices = torch.zeros(degree * node_count, dtype=torch.int32)
    graph = gs.Graph.from_csr(indptr, indices, torch.zeros(1, 100).expand(node_count, -1))
    stats = DatasetStats(graph=graph, num_examples=node_count // 10, num_outputs=10)
    assert NodeTask().choose_hyperparameters(stats, TrainConfig())[0].optimization.batch_size == batch_size


def test_a_fully_specified_network_is_the_only_candidate():
    stats = DatasetStats(graph=gs.Graph(torch.randn(300, 8), make_edge_index(300, 900)), num_examples=30, num_outputs=3)
    config = TrainConfig(layers=2, hidden=64, aggr="mean", dropout=0.5, lr=0.01, residual="off", norm="none")
    assert len(NodeTask().choose_hyperparameters(stats, TrainConfig())) == 4
    assert len(NodeTask().choose_hyperparameters(stats, config)) == 1


@pytest.mark.parametrize(
    ("width", "num_examples", "is_wide"), [(3000, 600, True), (700, 600, False), (3000, 90, False)]
)
def test_many_keywords_and_labels_add_a_wide_candidate(width, num_examples, is_wide):
    keywords = to_fastest_layout((torch.rand(1000, width) < 0.01).float())
    stats = DatasetStats(
        graph=gs.Graph(keywords, make_edge_index(1000, 3000)), num_examples=num_examples, num_outputs=3
    )
    candidates = NodeTask().choose_hyperparameters(stats, TrainConfig())
    assert any(candidate.architecture.hidden_channels == 512 for candidate in candidates) == is_wide


def test_column_names_and_ids_do_not_affect_training(shop):
    nodes, edges = shop
    # A prefix keeps the order of the ids, on which random draws depend.
    renamed_nodes = nodes.rename(columns={"category": "cora"}).assign(id="paper-" + nodes["id"])
    expected = get_state(fit_model(nodes, edges))
    actual = get_state(fit_model(renamed_nodes, "paper-" + edges, label="cora"))
    assert actual.hyperparameters == expected.hyperparameters
    assert actual.history == expected.history
    assert actual.metrics == expected.metrics


@pytest.mark.parametrize("options", [{}, {"task": "link", "label": None}], ids=["node", "link"])
def test_sampler_none_forces_full_batch_training(shop, options, monkeypatch):
    monkeypatch.setattr("graphsage.tasks.node_presets.fits_full_batch", lambda *_: False)
    monkeypatch.setattr("graphsage.tasks.link.presets.MAX_FULL_GRAPH_SIZE", 0)
    assert get_state(fit_model(*shop, epochs=1, **options)).hyperparameters.sampling.fanout
    assert get_state(fit_model(*shop, epochs=1, sampler="none", **options)).hyperparameters.sampling.fanout is None


@pytest.mark.parametrize("options", [{"fanout": [3, 3]}, {"batch_size": 16}])
def test_sampler_none_rejects_sampling_options(shop, options):
    with pytest.raises(gs.InputError, match="`sampler='none'`"):
        fit_model(*shop, sampler="none", **options)
