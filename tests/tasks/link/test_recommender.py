"""A recommender in use: new users, ratings, live updates, list options, explanations, stages and the report."""

import numpy as np
import pandas as pd
import pytest
from builders import get_state, has_same_weights

import graphsage as gs

pytestmark = pytest.mark.slow

RELATION = "user:rated:item"
USER_COUNT = 400
ITEM_COUNT = 300
GENRE_COUNT = 5
NEW_USER = 1000
FIRST_GENRE = [5, 10, 15, 20, 25]
SECOND_GENRE = [6, 11, 16, 21, 26]
ITEMS = pd.DataFrame({"id": range(ITEM_COUNT), "title": [f"Film {item}" for item in range(ITEM_COUNT)]})


def make_ratings():
    """Each user mostly rates the items of one genre, which is the id modulo 5. Items with low ids are more popular."""
    rng = np.random.default_rng(0)
    items = np.arange(ITEM_COUNT)
    rows = []
    for user in range(USER_COUNT):
        weights = np.where(items % GENRE_COUNT == user % GENRE_COUNT, 30, 1) / (items + 20)
        rows += [(user, item) for item in rng.choice(items, 14, replace=False, p=weights / weights.sum())]
    ratings = pd.DataFrame(rows, columns=["user", "item"])
    return ratings.assign(stars=rng.choice([0.5, 3, 4, 5], len(ratings), p=[0.05, 0.25, 0.4, 0.3]))


RATINGS = make_ratings()


def build_graph(new_ratings=None):
    """Return the graph with one more user, whose ratings are `new_ratings`, by item."""
    rows = pd.DataFrame([(NEW_USER, *rating) for rating in (new_ratings or {}).items()], columns=RATINGS.columns)
    users = pd.DataFrame({"id": [*range(USER_COUNT), NEW_USER]})
    ratings = pd.concat([RATINGS, rows]) if new_ratings else RATINGS
    return gs.Graph.from_tables({"user": users, "item": ITEMS}, {RELATION: ratings})


def recommend_to_new_user(model, new_ratings):
    return model.recommend(build_graph(new_ratings), 10, only=[NEW_USER])["target"]


def fit_recommender(**options):
    return gs.fit(build_graph(), **{"task": "link", "weight": "stars", "ignore": "title", "epochs": 3, **options})


@pytest.fixture(scope="module")
def model():
    return fit_recommender(quiet=True)


def test_lists_beat_the_baselines(model):
    recalls = {name: model.metrics[name]["recall@20"] for name in ("test", "item_neighbors", "popularity")}
    assert recalls["test"] > 1.5 * recalls["popularity"]
    assert recalls["test"] > 0.95 * recalls["item_neighbors"]


@pytest.mark.parametrize("options", [None, {"node_vectors": False}])
def test_a_user_without_edges_gets_the_most_popular_items(model, options):
    counts = RATINGS["item"].value_counts()
    targets = recommend_to_new_user(model if options is None else fit_recommender(quiet=True, **options), None)
    assert counts[targets].tolist() == counts.head(10).tolist()


def test_a_low_rating_counts_against_similar_items(model):
    assert (recommend_to_new_user(model, dict.fromkeys(FIRST_GENRE, 5)) % GENRE_COUNT == 0).all()
    assert (recommend_to_new_user(model, dict.fromkeys(FIRST_GENRE, 0.5)) % GENRE_COUNT != 0).all()
    mixed_ratings = dict.fromkeys(FIRST_GENRE, 0.5) | dict.fromkeys(SECOND_GENRE, 5)
    assert (recommend_to_new_user(model, mixed_ratings) % GENRE_COUNT == 1).all()


def test_a_count_of_one_is_a_positive():
    purchases = RATINGS.assign(stars=np.random.default_rng(0).geometric(0.5, len(RATINGS))).rename(
        columns={"stars": "w"}
    )
    graph = gs.Graph.from_tables(None, {RELATION: purchases})
    live_graph = gs.fit(graph, task="rank", weight="w", epochs=3, quiet=True).live(graph)
    edges = [{"user": NEW_USER, "item": item, "w": 1} for item in FIRST_GENRE]
    targets = live_graph.recommend(nodes=[{"id": NEW_USER, "type": "user"}], edges=edges)["target"]
    assert (targets % GENRE_COUNT == 0).all()


def test_saved_live_and_batch_lists_agree_after_updates(model, tmp_path):
    new_ratings = dict.fromkeys(FIRST_GENRE, 0.5) | dict.fromkeys(SECOND_GENRE, 4)
    users = [0, 7, NEW_USER]
    model.save(tmp_path / "model")
    live_graph = gs.load(tmp_path / "model").live(build_graph())
    live_graph.recommend(users)
    live_graph.update(edges=[{"user": NEW_USER, "item": item, "stars": stars} for item, stars in new_ratings.items()])

    graph = build_graph(new_ratings)
    for options in ({}, {"candidates": list(range(30, 280)), "exclude": [31, 35, 36], "columns": "title"}):
        expected = model.recommend(graph, 10, users, **options)
        actual = live_graph.recommend(users, 10, **options)
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=1e-4)
    assert set(expected["target"]) <= set(range(30, 280)) - {31, 35, 36}
    assert expected["title"].tolist() == [f"Film {item}" for item in expected["target"]]
    np.testing.assert_allclose(
        model.predict(graph, pairs=expected[["id", "target"]].values)["score"], expected["score"]
    )


def test_list_options_are_validated(model):
    graph = build_graph()
    with pytest.raises(gs.InputError, match="'year'"):
        model.recommend(graph, only=[0], columns=["year"])
    with pytest.raises(gs.InputError, match="9999"):
        model.recommend(graph, only=[0], exclude=[9999])
    assert model.recommend(graph, only=[0], exclude=ITEMS).empty


def test_a_pair_is_explained_by_the_similar_items_of_the_history(model):
    graph = build_graph(dict.fromkeys([5, 10, 6, 11], 5))
    explanation = model.explain(graph, pair=(NEW_USER, 15))
    assert explanation["score"] == pytest.approx(model.predict(graph, pairs=[(NEW_USER, 15)])["score"][0])
    assert {reason["id"] for reason in explanation["because"][:2]} == {5, 10}

    (live_explanation,) = model.live(graph).explain(pairs=[[NEW_USER, 15]])
    assert [reason["id"] for reason in live_explanation["because"]] == [row["id"] for row in explanation["because"]]
    for arguments in ({}, {"node": 0, "pair": (0, 1)}, {"pair": (0, 9999)}, {"pair": 0}):
        with pytest.raises(gs.InputError):
            model.explain(graph, **arguments)


def test_validation_edges_are_learned_and_not_scored_again(model):
    assert "val" in model.metrics
    assert model.evaluate(build_graph()) == {name: values for name, values in model.metrics.items() if name != "val"}

    continued_model = gs.fit(build_graph(), from_model=model, quiet=True)
    assert "val" not in continued_model.metrics
    assert continued_model.metrics["test"]["recall@20"] > 0.9 * model.metrics["test"]["recall@20"]


def test_refit_learns_the_test_edges_after_scoring(model):
    refitted_model = fit_recommender(refit=True, quiet=True)
    assert refitted_model.metrics == model.metrics
    assert not has_same_weights(refitted_model, model)
    with pytest.raises(gs.InputError, match="no held-out edges"):
        refitted_model.evaluate(build_graph())


def test_the_report_names_its_baselines_and_protocols(model, tmp_path):
    model.save(tmp_path / "model")
    page = (tmp_path / "model" / "report.html").read_text()
    for text in ("Baseline: item neighbours", "Catalogue coverage", "Recall@20 by length of history", "100 random"):
        assert text in page
    for text in ("Adamic-Adar", "worst mistakes", "confidence"):
        assert text not in page


def test_tune_keeps_the_best_trial_and_the_given_options():
    pytest.importorskip("optuna")
    graph = gs.Graph.from_tables(None, {RELATION: RATINGS[:600]})
    fixed_options = {"task": "link", "epochs": 1, "hidden": 16, "layers": 1, "aggr": "mean", "dropout": 0, "lr": 0.01}
    default_model = gs.fit(graph, quiet=True, **fixed_options)
    tuned_model = gs.tune(graph, minutes=5, quiet=True, **fixed_options)  # Only three values of `patience` remain.
    assert tuned_model.metrics["val"]["ndcg@20"] >= default_model.metrics["val"]["ndcg@20"]
    assert get_state(tuned_model).hyperparameters.architecture.hidden_channels == 16
