"""The core paths where libraries tend to break: in threads, after a fork, read-only, and with no network."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from builders import make_edge_index, run_python

import graphsage as gs

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("two_threads")
def test_several_threads_share_one_model_and_graph(shop, shop_model):
    graph = gs.Graph(torch.randn(3000, 64), make_edge_index(3000, 60_000))
    network = gs.nn.GraphSAGE(64, 64, 2).eval()
    table_graph = gs.Graph.from_tables(*shop)

    def compute_outputs():
        batch = next(iter(gs.NeighborLoader(graph, [9, 9], seed=1)))
        confidence = torch.tensor(shop_model.predict(table_graph)["confidence"])
        return network(batch).detach(), network.inference(graph), confidence

    with ThreadPoolExecutor(4) as executor:
        futures = [executor.submit(compute_outputs) for _ in range(8)]
        for future in futures:
            torch.testing.assert_close(future.result(), compute_outputs())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
@pytest.mark.usefixtures("two_threads")
def test_a_forked_data_loader_worker_samples_and_computes():
    script = """
import torch
import graphsage as gs

graph = gs.Graph(torch.randn(3000, 64), torch.randint(3000, (2, 60_000)))
network = gs.nn.GraphSAGE(64, 64, 2).eval()

def compute_outputs(seeds):
    batch = next(iter(gs.NeighborLoader(graph, [9, 9], seeds, seed=1)))
    return network(batch).detach()

expected = compute_outputs(range(1000))  # This starts the thread pool before the fork.
loader = torch.utils.data.DataLoader(
    range(2000), 1000, collate_fn=compute_outputs, num_workers=2, multiprocessing_context="fork", timeout=60
)
print(torch.allclose(next(iter(loader)), expected, atol=1e-5))
"""
    assert run_python("-c", script) == "True\n"


def test_an_installation_where_nothing_can_be_cached(tmp_path):
    package = tmp_path / "graphsage"
    shutil.copytree(Path(gs.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in place of each cache directory blocks it even for root, which permissions would not.
    (package / "kernels" / "cpu" / "__pycache__").touch()
    (tmp_path / "home").touch()
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home"))
    script = """
import torch
import graphsage as gs

graph = gs.Graph(torch.ones(2, 1), torch.tensor([[0], [1]]))
[batch] = gs.NeighborLoader(graph, [1])
print(gs.__file__, batch.num_edges)
"""
    assert run_python("-c", script, cwd=tmp_path, env=environment) == f"{package / '__init__.py'} 1\n"


def test_no_command_opens_a_socket(shop_arguments, tmp_path):
    script = """
import shlex
import sys

socket_events = []

def record_socket_event(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        socket_events.append(event)

sys.addaudithook(record_socket_event)
from graphsage.cli import main

graph_arguments = sys.argv[1:]
for command in ("import --out store", "train --label category --epochs 1 --out m", "predict m --out p.csv"):
    sys.argv = ["graphsage", *shlex.split(command), *graph_arguments]
    try:
        main()
    except SystemExit as error:
        assert not error.code, command
print("sockets:", socket_events)
"""
    assert run_python("-c", script, *shop_arguments, cwd=tmp_path).endswith("sockets: []\n")
    assert (tmp_path / "p.csv").exists()
