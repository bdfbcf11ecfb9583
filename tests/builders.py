"""Builders of small graphs and models, and helpers that several test modules share."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import graphsage as gs

TESTS_DIRECTORY = Path(__file__).resolve().parent
SCRIPTS_DIRECTORY = TESTS_DIRECTORY / "scripts"
REPOSITORY_DIRECTORY = TESTS_DIRECTORY.parent
SHARED_DIRECTORY = REPOSITORY_DIRECTORY.parent / "shared"


def make_shop(size=120, seed=0):
    """Return node and edge tables with three classes. A node's columns predict its class weakly, its neighbors well."""
    rng = np.random.default_rng(seed)
    classes = np.arange(size) % 3
    nodes = pd.DataFrame(
        {
            "id": [f"p{index}" for index in range(size)],
            "price": (10 + 3 * classes + rng.normal(0, 2, size)).round(2),
            "brand": np.array(["acme", "bolt", "core", "dune"])[classes + rng.integers(2, size=size)],
            "category": np.array(["garden", "kitchen", "toys"])[classes],
        }
    )
    sources = rng.integers(size, size=3 * size)
    targets = (sources + 3 * rng.integers(1, size // 3, size=len(sources))) % size
    ids = nodes["id"].to_numpy()
    return nodes, pd.DataFrame({"src": ids[sources], "dst": ids[targets]})


def make_timed_shop(size=60):
    """Return `make_shop` with a text column `title`, and `size` edges with a weight `w` and a time `t`."""
    nodes, edges = make_shop(size)
    titles = [" ".join(f"w{(7 * row + 13 * position) % 150}" for position in range(6)) for row in range(size)]
    edges = edges[:size].assign(w=np.arange(size) % 3 + 0.5, t=np.arange(size))
    return nodes.assign(title=titles), edges


def make_market(user_count=90, item_count=30):
    """Return a typed graph whose user and item ids overlap. A user buys within one of three kinds of item."""
    rng = np.random.default_rng(0)
    purchases = [
        (user, item)
        for user in range(user_count)
        for item in range(item_count)
        if user % 3 == item % 3 and rng.random() < 0.5
    ]
    tastes = np.array(["a", "b", "c"])[np.arange(user_count) % 3]
    kinds = np.array(["x", "y", "z"])[np.arange(item_count) % 3]
    makers = [f"m{item % 5}" for item in range(item_count)]
    nodes = {
        "user": pd.DataFrame({"id": range(user_count), "taste": tastes}),
        "item": pd.DataFrame({"id": range(item_count), "kind": kinds}),
    }
    edges = {
        "user:bought:item": pd.DataFrame(purchases, columns=["src", "dst"]),
        ("item", "from", "maker"): pd.DataFrame({"maker": makers, "item": range(item_count)}),
        "user:follows:user": pd.DataFrame({"src": range(user_count - 1), "dst": range(1, user_count)}),
    }
    return nodes, edges


def make_chains(seed, chain_count=150):
    """Return directed paths of seven nodes. The last node's label equals the first node's `flagged` column."""
    is_flagged = np.random.default_rng(seed).random(chain_count) < 0.5
    ids = np.arange(7 * chain_count)
    chains, positions = np.divmod(ids, 7)
    nodes = pd.DataFrame({"id": ids, "flagged": is_flagged[chains] & (positions == 0), "age": positions % 2})
    nodes["category"] = pd.Series(is_flagged[chains]).where(positions == 6)
    sources = nodes["id"][positions < 6]
    return nodes, pd.DataFrame({"src": sources, "dst": sources + 1})


def make_edge_index(source_count, edge_count, target_count=None):
    """Return a uniformly random `[2, edge_count]` tensor."""
    sources = torch.randint(source_count, (edge_count,))
    targets = torch.randint(target_count or source_count, (edge_count,))
    return torch.stack([sources, targets])


def fit_model(nodes, edges, **options):
    """Fit `category` for 10 epochs, unless `options` say otherwise."""
    return gs.fit(gs.Graph.from_tables(nodes, edges), **{"label": "category", "epochs": 10, "quiet": True, **options})


def get_fitted_model(model):
    """Return the internal `FittedModel` of a public `gs.Model`."""
    return model._fitted_model


def get_state(model):
    """Return the `FittedState` of a public `gs.Model`: its network, encoders, history and so on."""
    return get_fitted_model(model).state


def has_same_weights(first_model, second_model):
    first = get_state(first_model).network.state_dict()
    second = get_state(second_model).network.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def read_files(directory):
    """Return the bytes of every file below `directory`, by relative path."""
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def run_python(*arguments, **options):
    """Run a new interpreter, assert that it succeeds, and return its standard output."""
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def make_accounts(size=400, seed=0):
    """Return node and edge tables whose labels depend on thresholds of own and neighbors' columns, as trees learn.

    `risk` is a number, `fraud` a rare class, `tier` one of three classes and `flags` a list of tags.
    """
    rng = np.random.default_rng(seed)
    edges = pd.DataFrame(rng.integers(size, size=(2 * size, 2)), columns=["src", "dst"])
    nodes = pd.DataFrame({"id": np.arange(size), "balance": rng.normal(size=size), "noise": rng.normal(size=size)})
    both_directions = pd.concat([edges, edges.rename(columns={"src": "dst", "dst": "src"})])
    highest = nodes["balance"].iloc[both_directions["dst"]].groupby(both_directions["src"].to_numpy()).max()
    is_exposed = highest.reindex(nodes["id"]).to_numpy() > 1
    risk = 2.0 * is_exposed + (nodes["balance"].abs() < 0.5) + rng.normal(0, 0.3, size)
    labels = {
        "risk": risk,
        "fraud": (risk > risk.quantile(0.92)).astype(int),
        "tier": pd.qcut(risk, 3, labels=["low", "medium", "high"]).astype(str),
        "flags": [
            ["exposed"] * int(flag) + ["risky"] * int(value > 1) + ["any"]
            for flag, value in zip(is_exposed, risk, strict=True)
        ],
    }
    return nodes.assign(**labels), edges


def fit_accounts(label, tables=None, **options):
    """Fit a blend with a small network to one label of `make_accounts`. Return the model and the graph."""
    nodes, edges = tables or make_accounts()
    graph = gs.Graph.from_tables(nodes.drop(columns=list({"risk", "fraud", "tier", "flags"} - {label})), edges)
    defaults = {"estimator": "auto", "epochs": 20, "hidden": 16, "layers": 2, "quiet": True}
    return gs.fit(graph, label=label, **defaults | options), graph


def make_payments(size=900, seed=0):
    """Return timed edges. A payment is `fraud` if its `amount` is in a band and its payer has paid that day."""
    rng = np.random.default_rng(seed)
    payments = pd.DataFrame(
        {
            "src": rng.integers(20, size=size),
            "dst": rng.integers(20, 50, size=size),
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(rng.integers(40 * 86_400, size=size)), "s"),
            "amount": rng.uniform(0, 100, size).round(2),
        }
    )
    is_repeated = payments.groupby("src")["time"].diff() < pd.Timedelta(days=1)
    return payments.assign(fraud=(is_repeated & payments["amount"].between(50, 90)).astype(int))
