"""Typical PyG programs, with only the import changed, learn the communities of a synthetic graph."""

import pytest
import torch
import torch_geometric.nn as pyg_nn
from sklearn.metrics import roc_auc_score
from torch.nn import functional
from torch_geometric.data import Data, HeteroData
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import to_hetero
from torch_geometric.transforms import RandomLinkSplit, ToUndirected
from torch_geometric.utils import trim_to_layer

from graphsage.pyg import GraphSAGE, LinkNeighborLoader, NeighborLoader, SAGEConv

pytestmark = pytest.mark.slow

NUM_NODES = 800
NUM_CLASSES = 4
CHANNELS = 32
RATES = ("user", "rates", "item")


@pytest.fixture
def data():
    """A graph whose edges connect nodes of the same class, and whose features are too noisy to classify alone."""
    torch.manual_seed(0)
    y = torch.arange(NUM_NODES) % NUM_CLASSES
    sources = torch.randint(NUM_NODES, (10 * NUM_NODES,))
    targets = torch.randint(NUM_NODES // NUM_CLASSES, sources.shape) * NUM_CLASSES + y[sources]
    x = torch.randn(NUM_NODES, CHANNELS) + functional.one_hot(y, CHANNELS)
    return Data(x, torch.stack([sources, targets]), y=y, train_mask=torch.arange(NUM_NODES) < NUM_NODES // 2)


class TrimmedNetwork(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = torch.nn.ModuleList([SAGEConv(CHANNELS, CHANNELS), SAGEConv(CHANNELS, NUM_CLASSES)])

    def forward(self, x, edge_index, node_counts=None, edge_counts=None):
        for layer, conv in enumerate(self.convs):
            if node_counts is not None:
                x, edge_index, _ = trim_to_layer(layer, node_counts, edge_counts, x, edge_index)
            x = conv(x.relu() if layer else x, edge_index)
        return x


def train_model(model, loader, compute_loss, *, epochs):
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            compute_loss(batch).backward()
            optimizer.step()
    model.eval()


def train_classifier(model, data, compute_logits):
    def compute_loss(batch):
        return functional.cross_entropy(compute_logits(batch)[: batch.batch_size], batch.y[: batch.batch_size])

    loader = NeighborLoader(data, [10, 10], data.train_mask, batch_size=100, shuffle=True)
    train_model(model, loader, compute_loss, epochs=8)


def compute_test_accuracy(logits, data):
    return (logits.argmax(1) == data.y)[~data.train_mask].float().mean()


def score_pairs(sources, targets, edge_label_index):
    return (sources[edge_label_index[0]] * targets[edge_label_index[1]]).sum(1)


def train_link_model(model, loader, score_batch, *, epochs):
    """Return the next epoch's ROC AUC. A quarter of the negatives are in their source's class, so 0.875 is best."""
    train_model(
        model, loader, lambda batch: functional.binary_cross_entropy_with_logits(*score_batch(batch)), epochs=epochs
    )
    with torch.no_grad():
        scores, labels = map(torch.cat, zip(*map(score_batch, loader), strict=True))
    return roc_auc_score(labels, scores)


def test_node_classification_with_layerwise_inference(data):
    model = GraphSAGE(CHANNELS, CHANNELS, 2, NUM_CLASSES, dropout=0.2)
    train_classifier(model, data, lambda batch: model(batch.x, batch.edge_index))
    logits = model.inference(NeighborLoader(data, [-1], batch_size=400))
    torch.testing.assert_close(logits, model.forward(data.x, data.edge_index), atol=1e-4, rtol=1e-4)
    assert compute_test_accuracy(logits, data) > 0.9


def test_trimming(data):
    model = TrimmedNetwork()
    train_classifier(
        model, data, lambda batch: model(batch.x, batch.edge_index, batch.num_sampled_nodes, batch.num_sampled_edges)
    )
    assert compute_test_accuracy(model(data.x, data.edge_index), data) > 0.9


@pytest.mark.parametrize("is_temporal", [False, True])
def test_unsupervised_and_temporal_links(data, is_temporal):
    model = GraphSAGE(CHANNELS, CHANNELS, 2)
    options = {"edge_label_index": data.edge_index[:, -2000:]}
    if is_temporal:
        data.time = torch.arange(data.num_edges)
        options |= {"time_attr": "time", "edge_label_time": data.time[-2000:] - 1, "temporal_strategy": "last"}
    loader = LinkNeighborLoader(data, [5, 5], neg_sampling="binary", batch_size=200, shuffle=True, **options)

    def score_batch(batch):
        if is_temporal:
            assert (batch.time <= batch.edge_label_time[batch.batch[batch.edge_index[1]]]).all()
        embeddings = model(batch.x, batch.edge_index)
        return score_pairs(embeddings, embeddings, batch.edge_label_index), batch.edge_label

    assert train_link_model(model, loader, score_batch, epochs=3) > 0.75


def test_recommender_with_to_hetero(data):
    typed_data = HeteroData({"user": {"x": data.x}, "item": {"x": data.x[:, :20]}})
    typed_data[RATES].edge_index = data.edge_index
    split = RandomLinkSplit(
        0.0,
        0.0,
        disjoint_train_ratio=0.3,
        add_negative_train_samples=False,
        edge_types=RATES,
        rev_edge_types=("item", "rev_rates", "user"),
    )
    train_data, _, _ = split(ToUndirected()(typed_data))
    pairs = (RATES, train_data[RATES].edge_label_index)
    loader = LinkNeighborLoader(train_data, [10, 10], pairs, neg_sampling="binary", batch_size=300, shuffle=True)
    model = to_hetero(GraphSAGE((-1, -1), CHANNELS, 2), train_data.metadata())

    def score_batch(batch):
        embeddings = model(batch.x_dict, batch.edge_index_dict)
        return score_pairs(embeddings["user"], embeddings["item"], batch[RATES].edge_label_index), batch[
            RATES
        ].edge_label

    score_batch(next(iter(loader)))  # Initializes the lazy layers.
    assert train_link_model(model, loader, score_batch, epochs=4) > 0.75


def test_gnn_explainer_learns_a_mask_of_the_edges_in_range(data):
    reference = pyg_nn.GraphSAGE(CHANNELS, CHANNELS, 2, NUM_CLASSES)
    model = GraphSAGE(CHANNELS, CHANNELS, 2, NUM_CLASSES)
    model.load_state_dict(reference.state_dict())
    model_config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}

    def compute_edge_mask(network):
        torch.manual_seed(0)
        explainer = Explainer(network, GNNExplainer(epochs=5), "model", model_config, edge_mask_type="object")
        return explainer(data.x, data.edge_index, index=0).edge_mask

    edge_mask = compute_edge_mask(model)
    assert (edge_mask[data.edge_index[1] == 0] > 0).all()
    torch.testing.assert_close(edge_mask, compute_edge_mask(reference))
