"""Several workers, as real processes under torchrun, on the loopback interface."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from builders import SCRIPTS_DIRECTORY, get_state, make_shop, run_python

import graphsage as gs

TORCHRUN = ["-m", "torch.distributed.run"]
WORKER_VARIABLES = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
TIMEOUT_SECONDS = 280

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the tests use Linux's loopback interface and /proc"),
]


def make_rendezvous_arguments():
    """Return torchrun's arguments for a rendezvous on a free local port."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        _, port = server.getsockname()
    return ["--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{port}", "--local-addr", "127.0.0.1"]


def run_two_workers(*arguments):
    launcher_arguments = [*TORCHRUN, "--nproc-per-node", 2, *make_rendezvous_arguments()]
    return run_python(*launcher_arguments, *arguments, env=os.environ | WORKER_VARIABLES, timeout=TIMEOUT_SECONDS)


def wait_until_exists(path, launchers):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not path.exists():
        assert all(launcher.poll() is None for launcher in launchers), f"a launcher exited before writing {path}"
        assert time.monotonic() < deadline, f"timed out waiting for {path}"
        time.sleep(0.005)


def get_worker_pid(launcher):
    """Return the process id of the launcher's only child."""
    child_lists = Path(f"/proc/{launcher.pid}/task").glob("*/children")
    return int("".join(path.read_text() for path in child_lists))


def test_two_workers_give_the_gradients_of_one_with_a_doubled_batch():
    assert run_two_workers(SCRIPTS_DIRECTORY / "worker_jobs.py").split().count("equal") == 7


def test_two_machines_survive_the_loss_of_a_worker(run_cli, tmp_path):
    store = tmp_path / "store"
    log_path = tmp_path / "log"
    checkpoint_path = tmp_path / "distributed.checkpoint"
    gs.Graph.from_tables(*make_shop(900)).save(store)
    options = "--label category --fanout 3,3 --hidden 8 --epochs 40 --patience 40 --dropout 0 --precision fp32"
    train_arguments = ["train", "--graph", store, *options.split(), "--checkpoint-seconds", 0]
    launcher_arguments = [*TORCHRUN, "--nnodes", 2, "--max-restarts", 3, "--rdzv-conf", "keep_alive_interval=1"]
    worker_arguments = ["-m", "graphsage", *train_arguments, "--batch-size", 50, "--out", tmp_path / "distributed"]
    command = list(map(str, [sys.executable, *launcher_arguments, *make_rendezvous_arguments(), *worker_arguments]))

    with log_path.open("w") as log_file:
        environment = os.environ | WORKER_VARIABLES
        launchers = [subprocess.Popen(command, env=environment, stdout=log_file, stderr=log_file) for _ in range(2)]
    try:
        wait_until_exists(checkpoint_path, launchers)
        os.kill(get_worker_pid(launchers[1]), signal.SIGKILL)
        assert [launcher.wait(TIMEOUT_SECONDS) for launcher in launchers] == [0, 0], log_path.read_text()
    finally:
        for launcher in launchers:
            launcher.terminate()
    log = log_path.read_text()
    assert log.count("Resuming after epoch") == 1
    assert log.count("Wrote the model") == 1
    assert not checkpoint_path.exists()

    run_cli(*train_arguments, "--batch-size", 100, "--out", tmp_path / "single")
    distributed_model = gs.load(tmp_path / "distributed")
    expected_weights = get_state(gs.load(tmp_path / "single")).network.state_dict()
    torch.testing.assert_close(get_state(distributed_model).network.state_dict(), expected_weights, atol=2e-3, rtol=0)

    output_path = tmp_path / "predictions.parquet"
    run_two_workers("-m", "graphsage", "predict", tmp_path / "distributed", "--graph", store, "--out", output_path)
    expected_predictions = distributed_model.predict(gs.Graph.open(store))
    pd.testing.assert_frame_equal(pd.read_parquet(output_path), expected_predictions, atol=1e-5)
