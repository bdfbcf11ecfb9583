"""The state directory: compaction, migration, restarts and backups."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest
from builders import SCRIPTS_DIRECTORY, TESTS_DIRECTORY, fit_model, read_files

import graphsage as gs
from graphsage.io import update_log
from graphsage.live import state

SECRET_NODE = {"id": "private-person", "price": 1, "brand": "private-brand"}


@pytest.fixture
def graph(shop):
    return gs.Graph.from_tables(*shop)


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "state"


def post_update(client, **update):
    return client.post("/update", json=update).raise_for_status().json()


def add_node(client, node_id):
    return post_update(client, request_id=node_id, nodes=[{"id": node_id, "price": 1, "brand": None}])


def count_bytes(directory):
    return sum(map(len, read_files(directory).values()))


def back_up_state(directory, destination):
    destination.mkdir()
    with (
        closing(sqlite3.connect(directory / "state.sqlite")) as source,
        closing(sqlite3.connect(destination / "state.sqlite")) as target,
    ):
        source.backup(target)
    return destination


def test_compaction_erases_removed_rows_and_keeps_request_ids(serve_state, shop_model, graph, directory):
    with serve_state(shop_model, directory, graph) as client:
        first_reply = post_update(client, request_id="first", nodes=[SECRET_NODE])
        post_update(client, remove_nodes=[SECRET_NODE["id"]])
        assert b"private-brand" in b"".join(read_files(directory).values())
        client.post("/compact").raise_for_status()
        assert b"private-" not in b"".join(read_files(directory).values())
        assert post_update(client, request_id="first", nodes=[SECRET_NODE]) == first_reply | {"repeated": True}
        assert gs.Graph.open(directory).ids == graph.ids


def test_a_request_id_expires_after_a_day(serve_state, shop_model, graph, directory, monkeypatch):
    start_time = time.time()
    with serve_state(shop_model, directory, graph) as client:
        add_node(client, "new")
        for hours, expected_repeated in ((23.9, True), (24.1, False)):
            monkeypatch.setattr(time, "time", lambda hours=hours: start_time + 3600 * hours)
            client.post("/compact").raise_for_status()
            assert add_node(client, "new")["repeated"] == expected_repeated


@pytest.mark.slow
def test_disk_follows_the_graph_and_not_its_history(serve_state, shop_model, graph, directory):
    with serve_state(shop_model, directory, graph) as client:
        for step in range(40):
            post_update(client, nodes=[{"id": "p1", "category": f"{step}" * 50_000}])
        assert "graphsage_compactions_total 0.0" not in client.get("/metrics").text
    assert count_bytes(directory) < 100_000


def test_updates_during_a_compaction_are_kept(serve_state, shop_model, graph, directory, monkeypatch):
    build_snapshot = state._build_snapshot
    with serve_state(shop_model, directory, graph) as client, monkeypatch.context() as patch:

        def update_and_build_snapshot(change_log):
            post_update(client, edges=[["before", "during"]])
            return build_snapshot(change_log)

        post_update(client, edges=[["before", "p1"]])
        patch.setattr(state, "_build_snapshot", update_and_build_snapshot)
        client.post("/compact").raise_for_status()
        patch.undo()
        (edges,) = gs.Graph.open(directory).dataset.edges.values()
        assert len(edges) == 3 * 120 + 2


@pytest.mark.slow
def test_a_kill_during_compaction_loses_nothing(serve_state, shop_model, graph, directory, tmp_path):
    with serve_state(shop_model, directory, graph) as client:
        add_node(client, "new")
        backup = back_up_state(directory, tmp_path / "backup")
    process = subprocess.run([sys.executable, SCRIPTS_DIRECTORY / "compact_until_killed.py", backup])
    assert process.returncode == -signal.SIGKILL
    assert (backup / "state.sqlite-wal").stat().st_size
    with serve_state(shop_model, backup, graph) as client:
        assert add_node(client, "new")["repeated"]
        assert gs.Graph.open(backup).ids == [*graph.ids, "new"]


def test_a_clean_shutdown_leaves_everything_in_one_file(serve_state, shop_model, graph, directory, tmp_path):
    with serve_state(shop_model, directory, graph) as client:
        add_node(client, "new")
    shutil.copy(directory / "state.sqlite", tmp_path)
    assert "new" in gs.Graph.open(tmp_path).ids


def test_a_restart_takes_reordered_rows_but_refuses_edited_cells(serve_state, shop_model, shop, graph, directory):
    nodes, edges = shop
    with serve_state(shop_model, directory, graph) as client:
        add_node(client, "new")
    with serve_state(shop_model, directory, gs.Graph.from_tables(nodes[::-1], edges[::-1])) as client:
        assert client.post("/predict", json={"ids": ["new"]}).is_success
    swapped_nodes = nodes.assign(price=np.roll(nodes["price"], 1))
    with pytest.raises(gs.InputError, match="other cells"):
        state.open_update_log(directory, gs.Graph.from_tables(swapped_nodes, edges).dataset)


def test_integer_ids_stay_integers_after_a_text_id(serve_state, shop, directory):
    nodes, edges = (table.replace(r"^p(\d+)$", r"\1", regex=True) for table in shop)
    tables = (nodes.astype({"id": int}), edges.astype(int))
    model = fit_model(*tables, epochs=1)
    with serve_state(model, directory, gs.Graph.from_tables(*tables)) as client:
        add_node(client, "word")
    with serve_state(model, directory) as client:
        results = client.post("/predict", json={"ids": [7, "word"]}).json()["results"]
        assert [row["id"] for row in results] == [7, "word"]


def test_a_version_1_state_migrates(serve_state, directory):
    shutil.copytree(TESTS_DIRECTORY / "formats" / "state-1", directory)
    model = gs.load(TESTS_DIRECTORY / "formats" / "model-1-links")
    expected = model.embed(gs.Graph.open(directory))
    digest = "0" * 64
    with closing(sqlite3.connect(directory / "state.sqlite")) as database, database:
        database.execute("insert into updates values (null, 'old', ?, '[[],[],[],[]]', '{\"nodes\": 0}')", (digest,))

    with closing(update_log.UpdateLog(directory)) as log:
        assert log.manifest.format_version == 2
        assert log.find_reply("old", digest) == {"nodes": 0}
    assert not list(directory.glob("*.parquet"))
    with serve_state(model, directory) as client:
        results = client.post("/embed", json={"ids": expected["id"].tolist()}).json()["results"]
    np.testing.assert_allclose([row["embedding"] for row in results], np.stack(expected["embedding"]), atol=1e-5)


def test_a_read_only_state_opens_and_is_not_written(serve_state, shop_model, graph, directory, tmp_path, monkeypatch):
    with serve_state(shop_model, directory, graph) as client:
        add_node(client, "new")
        backup = back_up_state(directory, tmp_path / "backup")
    monkeypatch.setattr(os, "access", lambda _, mode: mode != os.W_OK)  # The superuser ignores permission bits.
    modified_time = backup.stat().st_mtime_ns
    assert "new" in gs.Graph.open(backup).ids
    assert backup.stat().st_mtime_ns == modified_time
    with pytest.raises(gs.InputError, match="read-only"):
        update_log.UpdateLog(backup)


def test_a_damaged_snapshot_is_refused(graph, directory):
    state.open_update_log(directory, graph.dataset).close()
    with closing(sqlite3.connect(directory / "state.sqlite")) as database, database:
        database.execute("update snapshot set content = zeroblob(512) where table_index = 1")
    with pytest.raises(gs.InputError, match="corrupt: table 1 does not match its checksum"):
        gs.Graph.open(directory)
