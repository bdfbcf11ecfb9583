"""An argument that is accepted is honored. Any other is refused."""

import numpy as np
import pytest
import torch
from builders import fit_model, get_state, has_same_weights, make_edge_index, make_market, make_shop

import graphsage as gs


def test_integers_are_booleans(tmp_path):
    options = {"epochs": 1, "layers": 1}
    model = fit_model(*make_shop(), inductive=1, directed=np.int64(1), residual=0, **options)
    assert has_same_weights(model, fit_model(*make_shop(), inductive=True, directed=True, residual=False, **options))
    model.save(tmp_path / "model")
    assert get_state(gs.load(tmp_path / "model")).config.inductive is True


@pytest.mark.parametrize("name", ["inductive", "directed", "quiet"])
@pytest.mark.parametrize("value", ["false", 2])
def test_other_values_are_not_booleans(name, value):
    with pytest.raises(gs.InputError, match=f"`{name}` must be True or False"):
        fit_model(*make_shop(), **{name: value})


def test_directed_false_overrides_the_graph():
    graph = gs.Graph.from_tables(*make_shop(), directed=True)
    model = gs.fit(graph, label="category", directed=False, epochs=1, layers=1, quiet=True)
    assert len(model.encode(graph).relations) == 1


def test_a_warm_start_keeps_the_given_options_and_not_the_sample():
    base = fit_model(*make_shop(), seed=5, inductive=True, sample=60, batch_size=16, epochs=1, layers=1)
    state = get_state(fit_model(*make_shop(), from_model=base, seed=0, inductive=False, epochs=1))
    assert (state.config.seed, state.config.inductive, state.config.sample) == (0, False, None)
    assert state.config.batch_size is None  # Only this option is multiplied by the number of workers.
    assert state.hyperparameters.optimization.batch_size == 16


def test_the_order_of_repeated_edge_rows_does_not_matter():
    nodes, edges = make_shop()
    rng = np.random.default_rng(0)
    edges = edges.loc[edges.index.repeat(3)]
    edges = edges.assign(amount=rng.integers(8, size=len(edges)) / 4, fraud=rng.integers(2, size=len(edges)))
    options = {"label": "fraud", "edge_feature": "amount", "epochs": 1}
    shuffled = edges.sample(frac=1, random_state=0)
    assert has_same_weights(fit_model(nodes, edges, **options), fit_model(nodes, shuffled, **options))


@pytest.mark.parametrize(
    "options",
    [{"label": "taste", "relation": "bought"}, {"task": "link", "node_type": "user"}, {"unlabeled": -1}],
    ids=["relation", "node_type", "unlabeled"],
)
def test_a_role_that_the_task_would_ignore_is_refused(options):
    with pytest.raises(gs.InputError, match=f"`{list(options)[-1]}` applies only to"):
        gs.fit(gs.Graph.from_tables(*make_market()), **options)


def test_a_link_model_is_not_evaluated_on_a_label():
    graph = gs.Graph.from_tables(*make_shop())
    with pytest.raises(gs.InputError, match="Leave out `label`"):
        gs.fit(graph, task="link", epochs=1, hidden=8, quiet=True).evaluate(graph, label="category")


def test_an_unknown_keyword_gets_a_suggestion():
    with pytest.raises(gs.InputError, match="Did you mean 'weight'"):
        gs.Graph.from_tables(*make_shop(), weights="w")
    with pytest.raises(gs.InputError, match="Did you mean 'threads'"), gs.using(thread=1):
        pass


def test_all_relations_are_counted_reversed_and_converted():
    data_module = pytest.importorskip("torch_geometric.data")
    edge_type = torch.tensor([0] * 2 + [1] * 400)
    data = data_module.Data(torch.randn(50, 3), make_edge_index(50, 402), edge_type=edge_type, time=torch.rand(402))
    graph = gs.Graph.from_pyg(data)
    assert [block.num_edges for block in graph.with_reverse().relations] == [2, 400, 2, 400]
    assert gs.Graph.collate([graph, graph]).num_edges == 804
    assert torch.equal(graph.to_pyg().edge_type, edge_type)
    assert torch.equal(graph.edge_time.sort().values.float(), data.time.sort().values)
    with pytest.raises(gs.InputError, match="not a dict"):
        gs.Graph.from_pyg(data.to_dict())


def test_masks_with_several_splits_are_refused():
    node_data = {"y": torch.arange(50) % 2, "train_mask": torch.rand(50, 10) < 0.5}
    with pytest.raises(gs.InputError, match="several splits"):
        gs.fit(gs.Graph(torch.randn(50, 3), make_edge_index(50, 100), node_data=node_data))


def test_info_on_a_model_refuses_column_options(run_cli, model_directory):
    status, _, log = run_cli("info", model_directory, "--ignore", "price")
    assert status == 2
    assert "--ignore describes a graph" in log


def test_a_store_keeps_the_unlabeled_values(tmp_path):
    gs.Graph.from_tables(*make_shop(), label="category", unlabeled="toys").save(tmp_path / "store")
    assert "2 classes" in gs.fit(gs.Graph.open(tmp_path / "store"), epochs=1, layers=1, quiet=True).describe()
