"""The tasks link, rank, embed and edge labels: nothing leaks, negatives are true negatives, and new nodes work."""

import numpy as np
import pandas as pd
import pytest
import torch
from builders import get_state, has_same_weights, make_shop

import graphsage as gs
from graphsage.api.graph import get_graph_source
from graphsage.config import TrainConfig
from graphsage.data.split import Split
from graphsage.graph.edge_set import has_edges
from graphsage.tasks.link import edge_prediction, objectives
from graphsage.tasks.link.data_module import LinkDataModule, SplitContexts
from graphsage.tasks.link.evaluation import sample_negatives
from graphsage.tasks.link.plan import LinkPlan
from graphsage.tasks.resolve import resolve_task

SPLIT_CYCLE = ["train"] * 4 + ["val", "test"]


def make_edge_table(pairs, **columns):
    return pd.DataFrame(pairs, columns=["src", "dst"]).assign(**columns)


def make_clusters(cluster_size=20, cluster_count=2, *, seed=0):
    """Return disjoint random graphs on consecutive ids, each with 40% of its possible edges."""
    rng = np.random.default_rng(seed)
    pairs = [
        (source, target)
        for source in range(cluster_size * cluster_count)
        for target in range(source)
        if source // cluster_size == target // cluster_size and rng.random() < 0.4
    ]
    return make_edge_table(pairs)


def make_ratings(user_count=150, item_count=40):
    """Return ratings in which each user rates 60% of one half of the items: even items with 4, and odd ones with 2."""
    rows = [
        (user, item, 4 if item % 2 == 0 else 2)
        for user in range(user_count)
        for item in range(item_count)
        if user % 2 == 2 * item // item_count
    ]
    ratings = pd.DataFrame(rows, columns=["user", "item", "rating"])
    return ratings.sample(frac=0.6, random_state=np.random.default_rng(0))


def make_complete_pairs(node_count):
    return [(source, target) for target in range(node_count) for source in range(target)]


def fit_on_edges(edges, nodes=None, **options):
    return gs.fit(gs.Graph.from_tables(nodes, edges), **{"task": "link", "epochs": 4, "quiet": True, **options})


def create_data_module(edges, **options):
    task, dataset = resolve_task(get_graph_source(gs.Graph.from_tables(None, edges)), options, "link")
    config = TrainConfig.from_options({**options, "task": task.name})
    return LinkDataModule.from_dataset(dataset.sort_by_id(), config, LinkPlan(is_implicit_bipartite=False))


def to_pair_set(edges):
    return set(zip(edges.sources.tolist(), edges.targets.tolist(), strict=True))


def compute_embeddings(model, edges):
    return np.stack(model.embed(gs.Graph.from_tables(None, edges))["embedding"])


@pytest.fixture(scope="module")
def cluster_edges():
    return make_clusters(30, 6)


@pytest.fixture(scope="module")
def cluster_model(cluster_edges):
    return fit_on_edges(cluster_edges, epochs=20)


@pytest.mark.parametrize("directed", [False, True])
def test_no_holdout_pair_is_in_the_training_graph(directed):
    ring = [(node, (node + 1) % 12) for node in range(12)]
    edges = make_edge_table(ring + [pair[::-1] for pair in ring] + ring[:5])
    all_holdout_pairs = set()
    for seed in range(30):
        split = create_data_module(edges, seed=seed, directed=directed).edge_split
        (visible_edges,) = split.get_visible_dataset(Split.TRAIN).edges.values()
        holdout_pairs = to_pair_set(split.get_edges(Split.VAL)) | to_pair_set(split.get_edges(Split.TEST))
        assert holdout_pairs
        assert holdout_pairs.isdisjoint(to_pair_set(visible_edges))
        assert {pair[::-1] for pair in holdout_pairs}.isdisjoint(to_pair_set(visible_edges))
        all_holdout_pairs |= holdout_pairs
    assert len(all_holdout_pairs) >= 12


@pytest.mark.parametrize("options", [{}, {"fanout": [3, 3], "batch_size": 8}, {"task": "rank"}, {"directed": True}])
def test_an_edge_is_absent_while_it_is_predicted(monkeypatch, options):
    edges = make_clusters()
    edges = pd.concat([edges, edges.rename(columns={"src": "dst", "dst": "src"})])
    edges["w"] = edges["src"] % 3 + 1
    build_step = objectives.build_contrastive_step
    batch_sizes = []

    def check_and_build_step(graph, pairs, *arguments):
        for block in graph.relations:
            assert not has_edges(block.csr, pairs.sources, pairs.targets).any()
            assert not has_edges(block.csr, pairs.targets, pairs.sources).any()
            # The weights are normalized over the remaining edges, so they do not reveal the removed ones.
            weight_sums = torch.zeros(graph.num_nodes).index_add_(0, block.csr.expand_row_indices(), block.weights)
            torch.testing.assert_close(weight_sums, block.csr.degrees.float())
        batch_sizes.append(len(pairs))
        return build_step(graph, pairs, *arguments)

    monkeypatch.setattr(objectives, "build_contrastive_step", check_and_build_step)
    fit_on_edges(edges, weight="w", **options)
    assert len(batch_sizes) >= 4


@pytest.mark.slow
@pytest.mark.parametrize("task", ["link", "rank", "embed"])
def test_test_edges_do_not_influence_training(task):
    nodes = pd.DataFrame({"id": range(120)})
    edges = make_clusters(30, 4)
    edges = edges.assign(split=np.resize(SPLIT_CYCLE, len(edges)), w=edges["src"] % 4 + 1.0)
    other_test_edges = make_edge_table([(0, 119), (5, 64)], split="test", w=99.0)
    changed_edges = pd.concat([edges[edges["split"] != "test"], other_test_edges])

    model = fit_on_edges(edges, nodes, task=task, weight="w")
    changed_model = fit_on_edges(changed_edges, nodes, task=task, weight="w")
    assert has_same_weights(model, changed_model)
    assert get_state(model).history == get_state(changed_model).history


@pytest.mark.slow
def test_the_model_beats_the_baselines(cluster_model):
    metrics = cluster_model.metrics
    assert metrics["test"]["roc_auc"] > 0.93
    assert metrics["test"]["mrr"] > 2 * metrics["popularity"]["mrr"]
    assert {"mrr", "hits@10", "roc_auc"} <= metrics["adamic_adar"].keys()
    assert "ndcg@20" in metrics["test"]


@pytest.mark.slow
def test_saving_and_row_order_change_nothing(cluster_model, cluster_edges, tmp_path):
    cluster_model.save(tmp_path / "model")
    loaded_model = gs.load(tmp_path / "model")
    shuffled_pairs = cluster_edges.sample(frac=1, random_state=0)[["dst", "src"]].to_numpy()
    shuffled_graph = gs.Graph.from_tables(None, make_edge_table(shuffled_pairs))
    pairs = [(0, 1), (3, 100), (1, 0)]

    predictions = cluster_model.predict(gs.Graph.from_tables(None, cluster_edges), pairs=pairs)
    pd.testing.assert_frame_equal(loaded_model.predict(shuffled_graph, pairs=pairs), predictions)
    assert list(predictions) == ["source", "target", "score"]
    within_cluster, across_clusters, reversed_pair = predictions["score"]
    assert within_cluster > 0.5 > across_clusters
    assert within_cluster == pytest.approx(reversed_pair)
    assert loaded_model.evaluate(shuffled_graph) | {"val": cluster_model.metrics["val"]} == cluster_model.metrics


@pytest.mark.slow
def test_a_new_node_is_embedded_from_its_neighbors(cluster_model, cluster_edges):
    new_edges = make_edge_table([(999, 61), (999, 62), (999, 63)])
    graph = gs.Graph.from_tables(None, pd.concat([cluster_edges, new_edges]))
    assert cluster_model.recommend(graph, 5, only=[999])["target"].between(60, 89).all()

    pairs = [(999, 70), (999, 10), (12345, 70), (54321, 70)]
    own_cluster, other_cluster, unknown_id, other_unknown_id = cluster_model.predict(graph, pairs=pairs)["score"]
    assert own_cluster > 0.5 > other_cluster
    assert unknown_id < own_cluster
    assert unknown_id == pytest.approx(other_unknown_id)


@pytest.mark.slow
def test_ids_that_match_by_chance_get_no_node_vectors(cluster_model, cluster_edges, capsys):
    permutation = np.random.default_rng(0).permutation(180)
    unrelated_edges = make_edge_table(permutation[make_clusters(30, 6, seed=1).to_numpy()])
    embeddings = compute_embeddings(cluster_model, unrelated_edges)
    assert "taken as another graph" in capsys.readouterr().err
    assert np.array_equal(embeddings, compute_embeddings(cluster_model, unrelated_edges + 1000))

    compute_embeddings(cluster_model, cluster_edges[::3])
    assert "the graph that was trained on" in capsys.readouterr().err


def test_a_star_with_one_test_edge():
    edges = make_edge_table([(0, leaf) for leaf in range(1, 7)], split=["train"] * 5 + ["test"])
    model = fit_on_edges(edges)
    assert "mrr" in model.metrics["test"]

    # Node 6 has no training edge, so it is scored like any other unknown id.
    scores = model.predict(gs.Graph.from_tables(None, edges[:5]), pairs=[(0, 6), (0, 77), (6, 0)])["score"]
    assert 0 < scores[0] < 1
    np.testing.assert_allclose(scores, scores[0], rtol=1e-5)


def test_only_unlinked_pairs_are_negatives():
    unlinked_pairs = {(0, 1), (2, 5)}
    edges = make_edge_table([pair for pair in make_complete_pairs(6) if pair not in unlinked_pairs])
    data = create_data_module(edges)
    state = get_state(fit_on_edges(edges))
    context = SplitContexts(data, state.graph_encoder, state.hyperparameters, None).get_context(Split.VAL)
    examples = data.edge_split.edges.add_reverse_edges()

    targets, is_negative = sample_negatives(context, examples, data.get_positives_through(Split.TEST))
    sources = examples.sources[:, None].expand_as(targets)
    negative_pairs = torch.column_stack([sources[is_negative], targets[is_negative]]).sort().values
    assert set(map(tuple, negative_pairs.tolist())) == unlinked_pairs


@pytest.mark.parametrize("task", ["link", "rank", "embed"])
def test_graphs_with_nothing_to_learn_are_rejected(task):
    with pytest.raises(gs.InputError, match="no negatives"):
        fit_on_edges(make_edge_table(make_complete_pairs(6)), task=task)
    with pytest.raises(gs.InputError, match="no edges"):
        fit_on_edges(make_edge_table([(1, 1), (2, 2)]), task=task)


@pytest.mark.slow
def test_embeddings_separate_clusters_that_features_do_not():
    nodes = pd.DataFrame({"id": range(40), "x": 1 + 1e-6 * np.random.default_rng(0).random(40)})
    graph = gs.Graph.from_tables(nodes, make_clusters())
    model = gs.fit(graph, quiet=True)
    assert get_state(model).config.task == "embed"

    embeddings = np.stack(model.embed(graph)["embedding"])
    cosines = embeddings @ embeddings.T
    clusters = np.arange(40) // 20
    is_same_cluster = clusters[:, None] == clusters
    np.testing.assert_allclose(cosines.diagonal(), 1, atol=1e-5)
    assert cosines[is_same_cluster].min() > cosines[~is_same_cluster].max()


def test_collapsed_embeddings_are_an_error():
    identical_components = make_edge_table([(0, 1), (2, 3), (4, 5), (6, 7)])
    with pytest.raises(gs.InputError, match="collapsed"):
        fit_on_edges(identical_components, task="embed", node_vectors=False)


def test_a_short_path_does_not_collapse():
    path = make_edge_table([(node, node + 1) for node in range(4)], split="train")
    embeddings = compute_embeddings(fit_on_edges(path, task="embed"), path)
    assert np.linalg.norm(embeddings[0] - embeddings[-1]) > 0.1


def test_a_label_named_for_embed_is_not_an_input():
    nodes, edges = make_shop()
    description = fit_on_edges(edges, nodes.assign(split="train"), task="embed", label="category").describe()
    assert "category" not in description.replace("category of", "")
    assert "split" not in description


@pytest.mark.slow
def test_rank_scores_strong_edges_above_weak_edges_above_unlinked_pairs():
    ratings = make_ratings()
    unseen_ratings = ratings[:200]
    graph = gs.Graph.from_tables(None, {"user:rated:item": ratings[200:]})
    model = gs.fit(graph, task="rank", weight="rating", epochs=30, quiet=True)

    scores = model.predict(graph, pairs=unseen_ratings)["score"]
    median_by_rating = scores.groupby(unseen_ratings["rating"].to_numpy()).median()
    unlinked_pairs = unseen_ratings.assign(item=(unseen_ratings["item"] + 20) % 40)
    unlinked_median = model.predict(graph, pairs=unlinked_pairs)["score"].median()
    assert median_by_rating[4] > median_by_rating[2] > unlinked_median


@pytest.mark.slow
def test_a_custom_loss_trains_the_scores():
    def compute_inverted_loss(positive, negative, lighter):
        return torch.nn.functional.softplus(positive[:, None] - negative).mean()

    edges = make_clusters(30, 4)
    inverted_history = get_state(fit_on_edges(edges, loss=compute_inverted_loss, epochs=12, lr=0.05)).history
    default_history = get_state(fit_on_edges(edges, epochs=12)).history
    assert inverted_history.records[-1].val_loss > 1.5 * default_history.records[-1].val_loss
    with pytest.raises(gs.InputError, match="`loss` is a function"):
        fit_on_edges(edges.assign(y=edges["src"] % 2), label="y", loss=compute_inverted_loss)


@pytest.mark.slow
def test_an_edge_label_is_predicted_and_is_never_an_input(monkeypatch):
    ratings = make_ratings()
    ratings["split"] = np.resize(SPLIT_CYCLE, len(ratings))
    changed_ratings = ratings.assign(rating=ratings["rating"].where(ratings["split"] != "test", 77))
    visible_batch_edges = []

    class RecordingPairFeatures(edge_prediction.PairFeatures):
        def __call__(self, sources, targets, cutoffs):
            for block in self.graph.relations:
                visible_batch_edges.append(int(has_edges(block.csr, sources, targets).sum()))
            return super().__call__(sources, targets, cutoffs)

    monkeypatch.setattr(edge_prediction, "PairFeatures", RecordingPairFeatures)
    options = {"label": "rating", "weight": "rating", "edge_feature": "rating", "column_type": "rating=number"}
    model = fit_on_edges({"user:rated:item": ratings}, epochs=12, **options)
    changed_model = fit_on_edges({"user:rated:item": changed_ratings}, epochs=12, **options)
    assert has_same_weights(model, changed_model)
    assert model.metrics["test"]["r2"] > 0.8
    assert set(visible_batch_edges) == {0}

    changed_graph = gs.Graph.from_tables(None, {"user:rated:item": changed_ratings})
    unlabeled_graph = gs.Graph.from_tables(None, {"user:rated:item": ratings[["user", "item"]]})
    pd.testing.assert_frame_equal(
        model.predict(changed_graph, pairs=ratings), model.predict(unlabeled_graph, pairs=ratings)
    )


@pytest.mark.slow
def test_the_columns_of_a_pair_are_inputs_of_its_label():
    edges = make_clusters(30, 4)
    edges["amount"] = np.random.default_rng(0).lognormal(size=len(edges))
    edges["status"] = np.where(edges["amount"] > 2.5, "fraud", "fine")
    model = fit_on_edges(edges, task=None, label="status", edge_feature="amount", epochs=30)

    pairs = make_edge_table([(0, 1), (0, 1)], amount=[0.1, 9])
    predictions = model.predict(gs.Graph.from_tables(None, edges), pairs=pairs)
    assert predictions["prediction"].tolist() == ["fine", "fraud"]
    assert predictions["score"][0] < 0.5 < predictions["score"][1]


@pytest.mark.slow
def test_inductive_training_never_sees_holdout_nodes():
    nodes, edges = make_shop(300)
    nodes["split"] = np.resize(["train"] * 5 + ["val", "test"], len(nodes))
    is_test = nodes["split"] == "test"
    changed_nodes = nodes.assign(price=nodes["price"].mask(is_test, 1e6), brand=nodes["brand"].mask(is_test, "new"))

    model = fit_on_edges(edges, nodes, inductive=True)
    changed_model = fit_on_edges(edges, changed_nodes, inductive=True)
    assert has_same_weights(model, changed_model)
    assert get_state(model).graph_encoder == get_state(changed_model).graph_encoder
    assert "mrr" in model.metrics["test"]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["link", "embed"])
def test_graphs_of_tensors(task):
    edge_index = torch.from_numpy(make_clusters(30, 4).to_numpy().T.copy())
    graph = gs.Graph(torch.randn(120, 40), torch.cat([edge_index, edge_index.flip(0)], dim=1))
    model = gs.fit(graph, task=task, hidden=32, epochs=10, quiet=True)
    assert model.metrics["test"]["roc_auc"] > 0.85
    assert len(model.embed(graph)["embedding"][0]) == 32
    with pytest.raises(gs.InputError, match="lacks"):
        model.predict(graph, pairs=[(0, 120)])
