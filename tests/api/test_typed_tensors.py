"""Typed graphs of tensors, and PyG's `HeteroData`."""

import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

import graphsage as gs

BUYS = ("user", "buys", "item")
FIT_OPTIONS = {"layers": 2, "hidden": 16, "epochs": 40, "quiet": True}


@pytest.fixture
def data():
    """Users without features, whose label is the class that the features of their items reveal."""
    torch.manual_seed(0)
    users = torch.arange(200).repeat(5)
    items = 2 * torch.randint(30, users.shape) + users % 2
    data = HeteroData()
    data["user"].update({"num_nodes": 200, "y": torch.arange(200) % 2})
    for index, split_name in enumerate(("train", "val", "test")):
        data["user"][f"{split_name}_mask"] = torch.arange(200) % 3 == index
    data["item"].x = 0.3 * torch.randn(60, 3) + (torch.arange(60) % 2)[:, None]
    data[BUYS].edge_index = torch.stack([users, items])
    return ToUndirected()(data)


def test_hetero_data_round_trips_and_has_one_index_space(data):
    data[BUYS].update(
        {"edge_weight": torch.rand(1000), "edge_attr": torch.rand(1000, 2), "edge_time": torch.rand(1000)}
    )
    graph = gs.Graph.from_pyg(data)
    torch.testing.assert_close(graph.to_pyg().to_dict(), data.to_dict())
    assert graph.node_ranges == {"item": range(60), "user": range(60, 260)}
    assert graph.relation_names == ("user:buys:item", "item:rev_buys:user")
    assert graph.num_edges == len(graph.edge_weight) == len(graph.edge_features) == len(graph.edge_time) == 2000
    assert torch.equal(graph.node_features, torch.block_diag(data["item"].x, torch.ones(200, 1)))
    assert graph.node_data["y"].tolist() == [-1] * 60 + data["user"].y.tolist()
    assert graph.subgraph([0, 61]).node_data["node_type"].tolist() == [0, 1]


@pytest.mark.slow
def test_fit_uses_y_and_the_masks(data):
    model = gs.fit(gs.Graph.from_pyg(data), **FIT_OPTIONS)
    assert model.metrics["test"]["accuracy"] > 0.95
    labels = data["user"].y
    for name in ("y", "train_mask", "val_mask", "test_mask"):
        del data["user"][name]
    predictions = model.predict(gs.Graph.from_pyg(data))
    assert predictions["id"].tolist() == list(range(200))
    assert (predictions["prediction"].to_numpy() == labels.numpy()).mean() > 0.95


@pytest.mark.slow
def test_node_data_is_never_an_input(data):
    data["user"].y = torch.randint(2, (200,))
    data["user"].copy_of_label = data["user"].y
    model = gs.fit(gs.Graph.from_pyg(data), label=data["user"].y, node_type="user", **FIT_OPTIONS)
    assert model.metrics["test"]["accuracy"] < 0.7


@pytest.mark.slow
def test_a_reverse_relation_does_not_reveal_held_out_edges():
    torch.manual_seed(0)
    buys = torch.randint(150, (2, 1500))
    weights = {BUYS: torch.rand(1500)}
    edges = {("item", "rev_buys", "user"): buys.flip(0), BUYS: buys}
    graph = gs.Graph.from_typed_tensors({"user": 150, "item": 150}, edges, edge_weight=weights)
    model = gs.fit(graph, task="link", **FIT_OPTIONS | {"epochs": 5})
    assert model.metrics["test"]["roc_auc"] < 0.65


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ({}, {}, "at least one relation"),
        ({"buys": [[0], [0]]}, {}, "TYPE:RELATION:TYPE"),
        ({"user:buys:shop": [[0], [0]]}, {}, "no type 'shop'"),
        ({BUYS: [[0], [2]]}, {}, r"user:buys:item.*edge_index\[1\] holds 2"),
        ({BUYS: [[0], [1]]}, {"edge_weight": {"user:likes:item": [1.0]}}, "`edge_weight` names"),
        ({BUYS: [[0], [1]]}, {"node_data": {"user": {"y": [1]}}}, "3 nodes"),
    ],
)
def test_inconsistent_tensors_are_refused(edges, options, message):
    with pytest.raises(gs.InputError, match=message):
        gs.Graph.from_typed_tensors({"user": 3, "item": torch.ones(2, 4)}, edges, **options)
