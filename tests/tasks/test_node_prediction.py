"""Training and querying a model of node labels."""

import numpy as np
import pandas as pd
import pytest
import torch
from builders import fit_model, get_state, has_same_weights, make_chains, make_edge_index, make_shop
from sklearn.metrics import average_precision_score

import graphsage as gs
from graphsage.graph import SparseRows

pytestmark = pytest.mark.usefixtures("two_threads")

TRAINING_MODES = pytest.mark.parametrize("mode", [{}, {"fanout": "3,2", "batch_size": 16}], ids=["full", "sampled"])


def predict_tables(model, nodes, edges, **options):
    return model.predict(gs.Graph.from_tables(nodes, edges), **options)


def make_tables(labels, pairs=((0, 1), (1, 2), (2, 3))):
    nodes = pd.DataFrame({"id": range(len(labels)), "size": np.arange(len(labels)) ** 1.5, "category": labels})
    return nodes, pd.DataFrame(list(pairs), columns=["src", "dst"])


def test_predicts_the_nodes_of_a_new_graph(shop_model):
    nodes, edges = make_shop(300, seed=5)
    result = predict_tables(shop_model, nodes.drop(columns="category"), edges, probabilities=True)
    assert list(result) == ["id", "prediction", "confidence", "p_garden", "p_kitchen", "p_toys"]
    assert (result["prediction"] == nodes["category"]).mean() > 0.95
    probabilities = result.iloc[:, 3:]
    np.testing.assert_allclose(probabilities.max(axis=1), result["confidence"])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)


@TRAINING_MODES
@pytest.mark.parametrize("pairs", [((0, 1), (1, 2), (2, 3)), ()])
def test_isolated_nodes_are_predicted(mode, pairs):
    tables = make_tables(list("ababab"), pairs)
    result = predict_tables(fit_model(*tables, **mode), *tables)
    assert result["id"].tolist() == list(range(6))
    assert result["confidence"].between(0.5, 1).all()


@pytest.mark.parametrize("blank", [None, "", " "])
def test_blank_is_not_a_class(blank):
    tables = make_tables(["a", blank, "b", blank] * 5)
    result = predict_tables(fit_model(*tables), *tables, probabilities=True)
    assert len(result) == 20
    assert list(result)[3:] == ["p_a", "p_b"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["NA", "EU"], ["EU", "NA"]),
        (["1", "2", "NA", "\\N", "2"], ["1", "2"]),
        ([10, 9], [9, 10]),
        ([1.0, 0.0, np.nan], [0.0, 1.0]),
        ([True, False], [False, True]),
        (["01", "1"], ["01", "1"]),
    ],
)
def test_classes_keep_their_values_and_types(labels, expected, tmp_path):
    fit_model(*make_tables(labels * 6)).save(tmp_path / "model")
    class_values = get_state(gs.load(tmp_path / "model")).target.class_values
    assert class_values == expected
    assert list(map(type, class_values)) == list(map(type, expected))


def test_a_spelling_variant_is_not_a_new_class(shop, capsys):
    nodes, edges = shop
    misspelled = nodes.assign(category=["GARDEN", "kitchen.", "\uff54oys", *nodes["category"][3:]])
    expected = fit_model(nodes, edges)
    model = fit_model(misspelled, edges)
    assert get_state(model).target == get_state(expected).target
    assert has_same_weights(model, expected)
    assert "'GARDEN'" in capsys.readouterr().err
    assert get_state(fit_model(*make_tables(list("aA" * 9)))).target.class_values == ["A", "a"]


@pytest.mark.parametrize(
    ("labels", "options", "label_type"),
    [
        (np.arange(300) % 50, {}, "category"),
        (np.arange(300) % 50 + 18, {}, "number"),
        (np.arange(300) ** 2, {}, "number"),
        (np.arange(300) % 5, {"column_type": {"category": "number"}}, "number"),
        ([[0, 1, 1], [1, 0, 0]] * 150, {}, "tags"),
    ],
)
def test_the_label_type_is_inferred(labels, options, label_type):
    model = fit_model(*make_tables(labels), epochs=1, **options)
    assert get_state(model).target.label_type == label_type


@TRAINING_MODES
def test_row_order_changes_no_bit(shop, mode):
    nodes, edges = shop
    shuffled_nodes = nodes.sample(frac=1, random_state=1)
    shuffled_edges = pd.concat([edges, edges.set_axis(["dst", "src"], axis=1)]).sample(frac=1, random_state=2)
    model = fit_model(nodes, edges, **mode)
    assert has_same_weights(model, fit_model(shuffled_nodes, shuffled_edges, **mode))
    assert not has_same_weights(model, fit_model(nodes, edges, seed=1, **mode))
    result = predict_tables(model, shuffled_nodes, shuffled_edges)
    assert result["id"].tolist() == shuffled_nodes["id"].tolist()
    assert result.set_index("id").loc[nodes["id"]].reset_index().equals(predict_tables(model, nodes, edges))


@pytest.mark.parametrize("options", [{}, {"aggr": "lstm"}, {"aggr": "max+sum,gcn", "directed": True}])
def test_a_prediction_depends_only_on_the_neighborhood(shop, options):
    nodes, edges = shop
    edges = pd.concat([edges, pd.DataFrame({"src": "p0", "dst": nodes["id"][1:51]})])
    model = fit_model(nodes, edges, fanout="5,5", epochs=2, **options)
    expected = predict_tables(model, nodes, edges, probabilities=True).set_index("id")

    other_nodes, other_edges = make_shop(600, seed=3)
    other_nodes = other_nodes.assign(id="a" + other_nodes["id"], price=other_nodes["price"] * 1000, brand="unseen")
    union = gs.Graph.from_tables(pd.concat([other_nodes, nodes]), pd.concat([edges, "a" + other_edges]))
    all_embeddings = model.embed(union).set_index("id")["embedding"]
    for ids in (["p0"], ["p7", "p0", "p7"], nodes["id"]):
        actual = model.predict(union, only=ids, probabilities=True)
        pd.testing.assert_frame_equal(actual, expected.loc[ids].reset_index(), atol=1e-5)
        embeddings = model.embed(union, only=ids)["embedding"]
        np.testing.assert_allclose(np.stack(embeddings), np.stack(all_embeddings.loc[ids]), atol=1e-5)


def test_evaluate_recognizes_the_training_examples(shop, shop_model):
    nodes, edges = shop
    metrics = shop_model.evaluate(gs.Graph.from_tables(nodes.sample(frac=1, random_state=0), edges))
    assert list(metrics) == ["train", "val", "test"]
    assert metrics["test"] == pytest.approx(shop_model.metrics["test"])
    other_graph_with_same_ids = gs.Graph.from_tables(*make_shop(seed=9))
    assert list(shop_model.evaluate(other_graph_with_same_ids)) == ["test"]
    assert list(shop_model.evaluate(gs.Graph.from_tables(nodes.assign(part="val"), edges), split="part")) == ["val"]


def test_a_split_may_lack_test_and_validation_rows(shop):
    nodes, edges = shop
    nodes = nodes.assign(part=np.resize([None, "train", "Train"], 120), category=np.arange(120) % 2)
    assert list(fit_model(nodes, edges, split="part").metrics) == ["val"]


@TRAINING_MODES
@pytest.mark.parametrize("as_lists", [False, True])
def test_multilabel_classification(shop, mode, as_lists):
    nodes, edges = shop
    tags = nodes["category"].map({"garden": "green|out", "kitchen": "in", "toys": "in|out"})
    nodes = nodes.assign(category=tags.str.split("|") if as_lists else tags)
    model = fit_model(nodes, edges, epochs=60, **mode)
    assert model.metrics["test"]["micro_f1"] > 0.9
    assert (predict_tables(model, nodes, edges)["prediction"].map("|".join) == tags).mean() > 0.9


@pytest.mark.slow
def test_regression_sums_neighbors_and_keeps_a_large_offset():
    pairs = make_edge_index(400, 1200).T.numpy()
    pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)
    sizes = np.random.default_rng(0).random(400)
    neighbor_sums = np.zeros(400)
    np.add.at(neighbor_sums, pairs.ravel(), sizes[pairs[:, ::-1].ravel()])
    nodes = pd.DataFrame({"id": range(400), "size": sizes, "category": 1e12 + neighbor_sums})
    edges = pd.DataFrame(pairs, columns=["a", "b"])

    model = fit_model(nodes, edges, epochs=200)
    result = predict_tables(model, nodes, edges)
    assert list(result) == ["id", "prediction"]
    assert model.metrics["test"]["r2"] > 0.95
    assert np.abs(result["prediction"] - nodes["category"]).mean() < 0.3


@pytest.mark.slow
@pytest.mark.parametrize(("common_class", "rare_class"), [("fine", "fraud"), ("ok", "bad")])
def test_a_rare_class_gets_its_own_metric_and_threshold(common_class, rare_class):
    node_count = 12_000
    rng = np.random.default_rng(0)
    is_rare = rng.random(node_count) < 0.015
    nodes = pd.DataFrame(
        {
            "id": range(node_count),
            "risk": rng.normal(np.where(is_rare, 2.0, 0.0)),
            "other": rng.normal(size=node_count),
            "category": np.where(is_rare, rare_class, common_class),
            "split": np.resize(["train", "val", "test"], node_count),
        }
    )
    edges = pd.DataFrame({"src": [0], "dst": [1]})
    model = fit_model(nodes, edges, epochs=60, layers=1, hidden=8, lr=0.03, known_labels=False)

    is_test = nodes["split"] == "test"
    metrics = model.metrics["test"]
    result = predict_tables(model, nodes, edges, probabilities=True)[is_test]
    rare_probabilities = result[f"p_{rare_class}"]
    assert get_state(model).diagnostics["primary_metric"]["name"] == "average_precision"
    assert metrics["recall"] >= 0.15
    assert metrics["precision"] > 0.15
    expected_precision = average_precision_score(is_rare[is_test], rare_probabilities)
    assert metrics["average_precision"] == pytest.approx(expected_precision, abs=1e-3)
    assert metrics["recall"] == (result["prediction"] == rare_class)[is_rare[is_test]].mean()
    assert rare_probabilities.mean() == pytest.approx(0.015, abs=0.007)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "is_reached"),
    [
        ({"layers": 2}, False),
        ({"layers": 2, "shortcuts": 6}, True),
        ({"layers": 6, "aggr": "max", "jk": "max", "residual": True}, True),
    ],
)
def test_a_signal_six_hops_away(options, is_reached, tmp_path):
    fit_model(*make_chains(0), directed=True, epochs=60, hidden=32, **options).save(tmp_path / "model")
    model = gs.load(tmp_path / "model")
    graph = gs.Graph.from_tables(*make_chains(1))
    best_roc_auc = max(metrics["roc_auc"] for metrics in model.evaluate(graph).values())
    assert (best_roc_auc > 0.99) == is_reached
    expected = model.predict(graph)[13:14].reset_index(drop=True)
    pd.testing.assert_frame_equal(model.predict(graph, only=[13]), expected, atol=1e-5)


@pytest.mark.parametrize(("aggr", "embed_input"), [("mean", False), ("max", True)])
def test_sparse_columns_stay_sparse(shop, aggr, embed_input):
    nodes, edges = shop
    nodes = nodes.assign(text=[f"w{row} w{row + 1} v{row // 2} and more words" for row in range(120)])
    model = fit_model(nodes, edges, epochs=1, aggr=aggr, ignore="price", known_labels=False)
    assert isinstance(model.encode(gs.Graph.from_tables(nodes, edges)).node_features, SparseRows)
    assert get_state(model).hyperparameters.architecture.embed_input == embed_input


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"label": None, "task": "node"}, "with `label`"),
        ({}, {"label": "nope"}, "no column 'nope' for `label`"),
        ({}, {"ignore": "nope"}, "no column 'nope' for `ignore`"),
        ({}, {"weight": "nope"}, "no column 'nope' for `weight`"),
        ({}, {"label": "id"}, "both the id and the label"),
        ({}, {"split": "category"}, "both the label and the split"),
        ({}, {"epoch": 3}, "Did you mean .epochs."),
        ({}, {"dropout": 1}, "`dropout` must be"),
        ({}, {"layers": 2.5}, "`layers` must be an integer"),
        ({}, {"fanout": "5,x"}, "`fanout` takes"),
        ({}, {"fanout": "5,5", "layers": 3}, "`layers` is for 3 layers but `fanout` is for 2"),
        ({}, {"aggr": "median"}, "no aggregator 'median'"),
        ({}, {"task": "graph"}, "`graph_id`"),
        ({}, {"task": "nodes"}, "`task` must be one of node, link, rank, embed, graph"),
        ({}, {"lr": 1e6, "layers": 8, "epochs": 50}, "diverged"),
        ({"category": "same"}, {}, "at least two classes"),
        ({"category": None}, {}, "no training row has a label"),
        ({"part": "holdout"}, {"split": "part"}, "row 1: 'holdout' is not a"),
    ],
)
def test_an_invalid_option_is_named(shop, columns, options, message):
    nodes, edges = shop
    with pytest.raises(gs.InputError, match=message):
        fit_model(nodes.assign(**columns), edges, **options)


def test_a_query_may_have_missing_values_but_not_lack_a_column(shop, shop_model):
    nodes, edges = shop
    assert predict_tables(shop_model, nodes.assign(price=None, brand="unseen"), edges)["confidence"].notna().all()
    with pytest.raises(gs.InputError, match="lacks 'price'"):
        predict_tables(shop_model, nodes.drop(columns="price"), edges)
    with pytest.raises(gs.InputError, match="not among the nodes: 'nobody'"):
        predict_tables(shop_model, nodes, edges, only=["p1", "nobody"])
    assert predict_tables(shop_model, nodes, edges, only=[]).empty


def test_column_names_may_be_integers(shop):
    nodes, edges = (table.set_axis(range(table.shape[1]), axis=1) for table in shop)
    nodes[4] = pd.Categorical(np.arange(120) % 4)
    model = fit_model(nodes[1:], edges, label=3, id=0, ignore=[1])
    assert len(predict_tables(model, nodes, edges)) == 120


def test_a_model_stores_its_id_columns(shop):
    nodes, edges = shop
    nodes = nodes.rename(columns={"id": "sku"})
    edges = edges.set_axis(["a", "b"], axis=1)
    model = fit_model(nodes, edges)
    with_misleading_id = nodes.assign(id=nodes["sku"].to_numpy()[::-1])
    assert predict_tables(model, with_misleading_id, edges).equals(predict_tables(model, nodes, edges))


@pytest.mark.slow
@TRAINING_MODES
@pytest.mark.parametrize(
    "aggr", ["sum,min", "std+mean", "var+max", "learned-softmax", "gcn", "max-pool,mean-pool", "lstm"]
)
def test_every_aggregator_learns_and_is_saved(shop, mode, aggr, tmp_path):
    model = fit_model(*shop, aggr=aggr, epochs=30, **mode)
    assert model.metrics["val"]["accuracy"] > 0.8
    model.save(tmp_path / "model")
    assert predict_tables(gs.load(tmp_path / "model"), *shop).equals(predict_tables(model, *shop))


def test_a_graph_of_tensors(tmp_path):
    y_true = torch.arange(90) % 3
    graph = gs.Graph(torch.randn(90, 3) + 4 * torch.eye(3)[y_true], make_edge_index(90, 100))
    split = {"train": range(50), "val": range(50, 70), "test": range(70, 90)}
    model = gs.fit(graph, label=y_true, split=split, epochs=40, quiet=True)
    model.save(tmp_path / "model")
    assert (gs.load(tmp_path / "model").predict(graph)["prediction"] == y_true.numpy()).mean() > 0.9
    assert model.evaluate(graph, label=y_true)["test"] == pytest.approx(model.metrics["test"])
    with pytest.raises(gs.InputError, match="NaN"):
        model.predict(gs.Graph(torch.full((2, 3), torch.nan), make_edge_index(2, 1)))


def test_a_model_without_features_or_edges_is_saved(tmp_path):
    nodes = pd.DataFrame({"id": range(9), "category": list("aab" * 3)})
    edges = pd.DataFrame({"src": [], "dst": []})
    fit_model(nodes, edges).save(tmp_path / "model")
    assert len(predict_tables(gs.load(tmp_path / "model"), nodes, edges)) == 9
