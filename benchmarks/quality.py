"""Links, recommendations, embeddings and time with default options, beside their baselines, as a Markdown table.

Test edges are held out here, so graphsage never receives them, and every method gets the same negatives.
"""

import argparse
from argparse import Namespace
from collections.abc import Callable, Sequence
from itertools import product
from operator import itemgetter
from pathlib import Path

import baselines
import numpy as np
import pandas as pd
import scipy.sparse
import torch
from common import DEFAULT_DATA_DIRECTORY, print_header, print_row, read_tables, time_call
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

import graphsage as gs

NEGATIVE_COUNT = 100
LIST_LENGTH = 20
HISTORY_LENGTHS = (0, 1, 5)
SCORED_EVENTS = 4000
USERS_PER_CHUNK = 500

Metric = Callable[[np.ndarray, np.ndarray], float]


def print_scores(job: str, scores: dict[str, float], seconds: float | None = None) -> None:
    cells = ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
    print_row(job, cells, "" if seconds is None else f"{seconds:.0f} s")


def fit_model(options: Namespace, graph: gs.Graph, **keywords: object) -> tuple[gs.Model, float]:
    return time_call(gs.fit, graph, seed=options.seed, **keywords)


def read_undirected_graph(options: Namespace, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the nodes, numbered from 0, and each edge once, without self-loops."""
    if name == "snap_astroph":
        endpoints = np.loadtxt(options.data / name / "raw" / "ca-AstroPh.txt", np.int64)
        nodes = pd.DataFrame({"id": np.unique(endpoints)})
    else:
        nodes, edges = read_tables(options.data / name, "nodes", "edges")
        endpoints = edges[["src", "dst"]].to_numpy()
    indices = pd.Index(nodes["id"]).get_indexer(endpoints.ravel()).reshape(-1, 2)
    pairs = np.unique(np.sort(indices), axis=0)
    return nodes.assign(id=np.arange(len(nodes))), pairs[pairs[:, 0] != pairs[:, 1]]


def build_graph(nodes: pd.DataFrame, pairs: np.ndarray) -> gs.Graph:
    return gs.Graph.from_tables(nodes, pd.DataFrame(pairs, columns=["src", "dst"]))


def benchmark_links(options: Namespace) -> None:
    for name in ("cora", "amazon_photo", "snap_astroph"):
        nodes, pairs = read_undirected_graph(options, name)
        rng = np.random.default_rng(options.seed)
        test_pairs, train_pairs = np.split(rng.permutation(pairs), [len(pairs) // 10])
        test_pairs = rng.permuted(test_pairs[:5000], axis=1)
        targets = np.column_stack([test_pairs[:, 1], rng.integers(len(nodes), size=(len(test_pairs), NEGATIVE_COUNT))])
        queries = np.column_stack([test_pairs[:, 0].repeat(1 + NEGATIVE_COUNT), targets.ravel()])
        is_edge = baselines.build_adjacency(pairs, len(nodes))[*queries.T] > 0
        is_negative = ~is_edge & (queries[:, 0] != queries[:, 1])

        graph = build_graph(nodes.filter(["id", "x"]), train_pairs)
        model, seconds = fit_model(options, graph, task="link")
        scores = {
            "graphsage": model.predict(graph, pairs=pd.DataFrame(queries, columns=["src", "dst"]))["score"].to_numpy(),
            "Adamic-Adar": baselines.score_adamic_adar(baselines.build_adjacency(train_pairs, len(nodes)), queries),
        }
        feature_variants = [None]
        if "x" in nodes:
            x = torch.from_numpy(np.stack(nodes["x"]))
            feature_variants = [x, torch.nn.functional.normalize(x - x.mean(0))]
        for layer_name in ("GCNConv", "SAGEConv"):
            runs = [baselines.train_pyg_link_model(x, len(nodes), train_pairs, layer_name) for x in feature_variants]
            _, embeddings = max(runs, key=itemgetter(0))
            scores[f"PyG {layer_name}"] = np.einsum("ij,ij->i", embeddings[queries[:, 0]], embeddings[queries[:, 1]])
        mrr_by_method = {method: compute_mrr(values, is_negative) for method, values in scores.items()}
        print_scores(f"{name}: MRR", mrr_by_method, seconds)


def compute_mrr(scores: np.ndarray, is_negative: np.ndarray, negative_count: int = NEGATIVE_COUNT) -> float:
    """Each positive is followed by its negatives. A tie takes the middle rank."""
    scores = scores.reshape(-1, 1 + negative_count)
    is_negative = is_negative.reshape(scores.shape)
    higher_counts = ((scores > scores[:, :1]) & is_negative).sum(1)
    tie_counts = ((scores == scores[:, :1]) & is_negative).sum(1)
    return float((1 / (1 + higher_counts + tie_counts / 2)).mean())


def compute_recall(
    lists: pd.DataFrame, relevant: pd.DataFrame, *, query_column: str = "userId", item_column: str = "movieId"
) -> float:
    hits = relevant.merge(lists, left_on=[query_column, item_column], right_on=["id", "target"])
    return float((hits.groupby(query_column).size() / relevant.groupby(query_column).size()).fillna(0).mean())


def build_baseline_lists(
    score: Callable[..., np.ndarray],
    interactions: pd.DataFrame,
    settings: Sequence[float] = (),
    *,
    query_column: str = "userId",
    item_column: str = "movieId",
) -> pd.DataFrame:
    table = pd.crosstab(interactions[query_column], interactions[item_column])
    matrix = table.to_numpy(np.float32)
    scores = np.where(matrix > 0, -np.inf, score(matrix, *settings))
    top_items = torch.from_numpy(scores).topk(LIST_LENGTH).indices.numpy()
    return pd.DataFrame({"id": table.index.repeat(LIST_LENGTH), "target": table.columns[top_items.ravel()]})


def build_rating_graph(movies: pd.DataFrame, ratings: pd.DataFrame) -> gs.Graph:
    return gs.Graph.from_tables({"movie": movies}, {"user:rated:movie": ratings})


def benchmark_movielens(options: Namespace) -> None:
    directory = options.data / "movielens_small" / "raw"
    ratings = pd.read_csv(directory / "ratings.csv")
    movies = pd.read_csv(directory / "movies.csv")
    rng = np.random.default_rng(options.seed)
    draws = rng.random(len(ratings))
    test = ratings[draws < 0.2]
    visible = ratings[draws >= 0.2]
    tuning_val = ratings[(draws >= 0.2) & (draws < 0.3)]
    tuning_train = ratings[draws >= 0.3]
    graph = build_rating_graph(movies, visible)

    def build_tuned_lists(score: Callable[..., np.ndarray], grid: Sequence[Sequence[float]]) -> pd.DataFrame:
        recalls = [compute_recall(build_baseline_lists(score, tuning_train, point), tuning_val) for point in grid]
        return build_baseline_lists(score, visible, grid[np.argmax(recalls)])

    def compute_order_accuracy(model: gs.Model) -> float:
        scored = test[["userId", "rating"]].assign(score=model.predict(graph, pairs=test)["score"].to_numpy())
        ordered_pairs = scored.merge(scored, on="userId").query("rating_x > rating_y")
        is_correct = ordered_pairs["score_x"] > ordered_pairs["score_y"]
        return float(is_correct.groupby(ordered_pairs["userId"]).mean().mean())

    models = {task: fit_model(options, graph, task=task, weight="rating") for task in ("link", "rank")}
    lists = {task: model.recommend(graph, LIST_LENGTH) for task, (model, _) in models.items()}
    lists["EASE"] = build_tuned_lists(baselines.score_ease, [(100,), (200,), (400,), (800,)])
    lists["ALS"] = build_tuned_lists(baselines.score_als, list(product((32, 128), (10, 50), (1, 4))))
    lists["popularity"] = build_baseline_lists(baselines.score_popularity, visible)
    recalls = {method: compute_recall(method_lists, test) for method, method_lists in lists.items()}
    print_scores("MovieLens: recall@20", recalls, models["rank"][1])
    order_accuracies = {task: compute_order_accuracy(model) for task, (model, _) in models.items()}
    print_scores("MovieLens: held-out ratings in order", order_accuracies)
    benchmark_cold_start(options, movies, ratings, rng)


def benchmark_cold_start(
    options: Namespace, movies: pd.DataFrame, ratings: pd.DataFrame, rng: np.random.Generator
) -> None:
    """Recommend for 100 users and 100 movies that training never saw, given 0, 1 or 5 ratings of each."""
    new_ids = {}
    for column in ("userId", "movieId"):
        counts = ratings[column].value_counts()
        new_ids[column] = rng.choice(counts.index[counts >= 20], 100, replace=False)
    is_new = {column: ratings[column].isin(ids) for column, ids in new_ids.items()}
    old_ratings = ratings[~is_new["userId"] & ~is_new["movieId"]]
    old_movies = movies[~movies["movieId"].isin(new_ids["movieId"])]
    model, _ = fit_model(options, build_rating_graph(old_movies, old_ratings), task="rank", weight="rating")
    for query_column, item_column, node_type in (("userId", "movieId", "user"), ("movieId", "userId", "movie")):
        columns = {"query_column": query_column, "item_column": item_column}
        new_ratings = ratings[is_new[query_column] & ~is_new[item_column]].sample(frac=1, random_state=options.seed)
        relevant = new_ratings.groupby(query_column).tail(-max(HISTORY_LENGTHS))
        only = pd.DataFrame({"id": new_ids[query_column], "type": node_type})
        for history_length in HISTORY_LENGTHS:
            visible = pd.concat([old_ratings, new_ratings.groupby(query_column).head(history_length)])
            users = pd.DataFrame({"userId": ratings["userId"].unique()})
            graph = gs.Graph.from_tables({"user": users, "movie": movies}, {"user:rated:movie": visible})
            lists = {
                "graphsage": model.recommend(graph, LIST_LENGTH, only),
                "popularity": build_popular_lists(visible, only["id"], **columns),
            }
            recalls = {method: compute_recall(rows, relevant, **columns) for method, rows in lists.items()}
            print_scores(f"MovieLens: recall@20 for a new {node_type} with {history_length} ratings", recalls)


def build_popular_lists(
    interactions: pd.DataFrame, query_ids: pd.Series, *, query_column: str, item_column: str
) -> pd.DataFrame:
    histories = interactions.groupby(query_column)[item_column].agg(list)
    ranking = interactions[item_column].value_counts().index
    rows = [
        (query_id, target)
        for query_id in query_ids
        for target in ranking[~ranking.isin(histories.get(query_id, []))][:LIST_LENGTH]
    ]
    return pd.DataFrame(rows, columns=["id", "target"])


def benchmark_gowalla(options: Namespace) -> None:
    train, test = read_tables(options.data / "gowalla", "train", "test")
    graph = gs.Graph.from_tables(None, {"user:visits:item": train})
    model, seconds = fit_model(options, graph, task="link")
    users = np.random.default_rng(options.seed).permutation(test["src"].unique())[: options.users]
    columns = {"query_column": "src", "item_column": "dst"}
    interactions = scipy.sparse.csr_array((np.ones(len(train), np.float32), (train["src"], train["dst"])))
    top_items = []
    for chunk in np.array_split(users, len(users) // USERS_PER_CHUNK + 1):
        scores = baselines.score_item_neighbors(interactions, chunk)
        scores[interactions[chunk].nonzero()] = -np.inf
        top_items.append(torch.from_numpy(scores).topk(LIST_LENGTH).indices.numpy().ravel())
    lists = {
        "graphsage": model.recommend(graph, LIST_LENGTH, users),
        "item neighbors": pd.DataFrame({"id": users.repeat(LIST_LENGTH), "target": np.concatenate(top_items)}),
    }
    recalls = {method: compute_recall(rows, test[test["src"].isin(users)], **columns) for method, rows in lists.items()}
    print_scores(f"Gowalla: recall@20 of {len(users):,} users", recalls, seconds)


def benchmark_hard_negatives(options: Namespace) -> None:
    """Follow HeaRT (Li et al. 2023), in which only the training edges are inputs when the test edges are scored."""
    nodes, edges, negatives = read_tables(options.data / "heart_citeseer", "nodes", "edges", "hard_negatives")
    model, seconds = fit_model(options, gs.Graph.from_tables(nodes, edges), task="link")
    positives = edges.assign(edge=edges.index, is_negative=False)
    pairs = pd.concat([positives, negatives.assign(is_negative=True)]).query("split == 'test'")
    pairs = pairs.sort_values(["edge", "is_negative"], kind="stable")
    train_edges = edges.query("split == 'train'")
    endpoints = pairs[["src", "dst"]]
    adjacency = baselines.build_adjacency(train_edges[["src", "dst"]].to_numpy(), len(nodes))
    scores = {
        "graphsage": model.predict(gs.Graph.from_tables(nodes, train_edges), pairs=endpoints)["score"].to_numpy(),
        "Adamic-Adar": baselines.score_adamic_adar(adjacency, endpoints.to_numpy()),
    }
    is_negative = pairs["is_negative"].to_numpy()
    negative_count = is_negative.sum() // (~is_negative).sum()
    mrr_by_method = {method: compute_mrr(values, is_negative, negative_count) for method, values in scores.items()}
    print_scores(f"HeaRT Citeseer: MRR among {negative_count} hard negatives", mrr_by_method, seconds)


def benchmark_next_events(options: Namespace) -> None:
    """Score a sample of the last 15% of the events, each against one random target at the same time."""
    for name in ("collegemsg", "enron"):
        events = read_events(options, name)
        graph = gs.Graph.from_tables(None, events)
        model, seconds = fit_model(options, graph, task="link", time="time", directed=True)
        positives = events[["src", "dst", "time"]].tail(int(0.15 * len(events)))
        positives = positives.sample(SCORED_EVENTS, random_state=options.seed)
        targets = np.random.default_rng(options.seed).choice(events["dst"].unique(), SCORED_EVENTS)
        pairs = pd.concat([positives, positives.assign(dst=targets)])
        y_true = np.arange(len(pairs)) < SCORED_EVENTS
        scores = {
            "average precision": average_precision_score(y_true, model.predict(graph, pairs=pairs)["score"]),
            "MRR": model.metrics["test"]["mrr"],
            "MRR of recency": model.metrics["recency"]["mrr"],
        }
        print_scores(f"{name}: the next link", scores, seconds)


def predict_with_probe(embeddings: np.ndarray, y_true: np.ndarray, split: pd.Series, metric: Metric) -> np.ndarray:
    """Return the test probabilities of a logistic regression, whose strength is chosen on the validation rows."""
    is_train = (split == "train").to_numpy()
    is_val = (split == "val").to_numpy()
    probes = [LogisticRegression(C=strength, max_iter=500) for strength in (0.01, 0.1, 1, 10, 100)]
    if y_true.ndim > 1:
        probes = [OneVsRestClassifier(probe) for probe in probes]
    for probe in probes:
        probe.fit(embeddings[is_train], y_true[is_train])
    best_probe = max(probes, key=lambda probe: metric(y_true[is_val], probe.predict_proba(embeddings[is_val])))
    return best_probe.predict_proba(embeddings[(split == "test").to_numpy()])


def compute_accuracy(y_true: np.ndarray, probabilities: np.ndarray) -> float:
    return float((probabilities.argmax(1) == y_true).mean())


def compute_top_tags_f1(y_true: np.ndarray, probabilities: np.ndarray) -> float:
    """As in the node2vec paper, each node gets as many tags as it really has."""
    ranks = (-probabilities).argsort(1).argsort(1)
    return f1_score(y_true, ranks < y_true.sum(1)[:, None], average="micro")


def benchmark_embeddings(options: Namespace) -> None:
    for name in ("cora", "amazon_photo"):
        nodes, pairs = read_undirected_graph(options, name)
        graph = build_graph(nodes[["id", "x"]], pairs)
        y_true = pd.factorize(nodes["label"])[0]
        model, seconds = fit_model(options, graph)
        adjacency = baselines.build_adjacency(pairs, len(nodes))
        embeddings_by_method = {
            "graphsage": np.stack(model.embed(graph)["embedding"]),
            "node2vec": baselines.train_node2vec(adjacency, p=1, q=1, seed=options.seed),
        }
        scores = {}
        for method, embeddings in embeddings_by_method.items():
            probabilities = predict_with_probe(embeddings, y_true, nodes["split"], compute_accuracy)
            scores[method] = compute_accuracy(y_true[nodes["split"] == "test"], probabilities)
        print_scores(f"{name}: accuracy of a probe", scores, seconds)


def benchmark_featureless(options: Namespace) -> None:
    metrics_by_graph = {
        "lastfm_asia": {"accuracy": compute_accuracy},
        "ppi_node2vec": {"ROC AUC": roc_auc_score, "micro F1": compute_top_tags_f1},
    }
    for name, metrics in metrics_by_graph.items():
        nodes, pairs = read_undirected_graph(options, name)
        rng = np.random.default_rng(options.seed)
        nodes["split"] = rng.choice(["train", "val", "test"], len(nodes), p=[0.7, 0.15, 0.15])
        is_test = (nodes["split"] == "test").to_numpy()
        is_multilabel = name == "ppi_node2vec"
        y_true = MultiLabelBinarizer().fit_transform(nodes["label"]) if is_multilabel else nodes["label"].to_numpy()
        graph = build_graph(nodes, pairs)
        model, seconds = fit_model(options, graph, label="label")
        probabilities = model.predict(graph, probabilities=True).filter(regex="^p_").to_numpy()[is_test]
        adjacency = baselines.build_adjacency(pairs, len(nodes))
        node2vec = baselines.train_node2vec(adjacency, p=4 if is_multilabel else 1, q=1, seed=options.seed)
        for metric_name, metric in metrics.items():
            scores = {
                "graphsage": metric(y_true[is_test], probabilities),
                "node2vec": metric(y_true[is_test], predict_with_probe(node2vec, y_true, nodes["split"], metric)),
            }
            print_scores(f"{name}: {metric_name}", scores, seconds)


def read_events(options: Namespace, name: str) -> pd.DataFrame:
    return pd.read_parquet(options.data / name / "edges.parquet").sort_values("time", ignore_index=True)


def benchmark_temporal(options: Namespace) -> None:
    """Training itself scores the next links, on the last 15% of the events."""
    for name in ("collegemsg", "bitcoin_otc"):
        graph = gs.Graph.from_tables(None, read_events(options, name))
        model, seconds = fit_model(options, graph, task="link", time="time", directed=True)
        scores = {method: model.metrics[method]["mrr"] for method in ("test", "recency", "popularity")}
        print_scores(f"{name}: MRR of the next link", scores, seconds)

    edges = read_events(options, "bitcoin_otc")
    edges["negative"] = edges["rating"] < 0
    graph = gs.Graph.from_tables(None, edges)
    is_test = edges.index >= 0.85 * len(edges) + 1
    received = edges.groupby("dst")["rating"]
    past_means = ((received.cumsum() - edges["rating"]) / received.cumcount()).fillna(edges["rating"][~is_test].mean())
    predictions = {"the receiver's mean past rating": -past_means[is_test]}
    for label, sign in (("negative", 1), ("rating", -1)):
        model, seconds = fit_model(options, graph, label=label, time="time", directed=True, label_delay=0)
        predictions[f"--label {label}"] = sign * model.predict(graph, pairs=edges[is_test])["score"]
    scores = {method: roc_auc_score(edges["negative"][is_test], values) for method, values in predictions.items()}
    print_scores("bitcoin_otc: ROC AUC for a negative rating", scores, seconds)


SUITES = {
    "links": benchmark_links,
    "heart": benchmark_hard_negatives,
    "movielens": benchmark_movielens,
    "gowalla": benchmark_gowalla,
    "events": benchmark_next_events,
    "embeddings": benchmark_embeddings,
    "featureless": benchmark_featureless,
    "time": benchmark_temporal,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA_DIRECTORY)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--users", type=int, help="Score only this many random users of Gowalla.")
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    print_header("job", "scores", "graphsage's training")
    with gs.using(quiet=True):
        for suite in options.suites:
            SUITES[suite](options)


if __name__ == "__main__":
    main()
