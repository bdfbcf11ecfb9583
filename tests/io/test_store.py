"""Writing stores, and rejecting corrupt ones."""

import json
import zlib
from dataclasses import fields

import numpy as np
import pyarrow as pa
import pytest
import torch
from builders import SCRIPTS_DIRECTORY, fit_model, has_same_weights, make_shop, run_python

import graphsage as gs
from graphsage.config import ColumnRoles
from graphsage.errors import CorruptFileError
from graphsage.io.store_schema import RolesRecord
from graphsage.live.state import open_update_log


@pytest.fixture
def store(shop, tmp_path):
    gs.Graph.from_tables(*shop).save(tmp_path / "store")
    return tmp_path / "store"


def update_manifest(store, **changes):
    path = store / "store.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def rewrite_arrow_file(path, transform):
    """Replace the file's data frame by `transform(frame)`, and update its checksum in the manifest."""
    transform(pa.ipc.open_file(path.read_bytes()).read_pandas()).to_feather(path, compression="uncompressed")
    checksums = json.loads((path.parent / "store.json").read_text())["files"]
    update_manifest(path.parent, files=checksums | {path.name: zlib.crc32(path.read_bytes())})


def test_schema_has_every_role():
    assert RolesRecord.__struct_fields__ == tuple(field.name for field in fields(ColumnRoles))


def test_truncated_or_modified_file_is_rejected(run_cli, store):
    for path in store.iterdir():
        original = path.read_bytes()
        flipped = bytearray(original)
        flipped[len(original) // 2] ^= 128
        for contents in (original[: len(original) // 2], flipped):
            path.write_bytes(contents)
            status, _, stderr = run_cli("info", "--graph", store)
            assert status == 2
            assert "is corrupt" in stderr
        path.write_bytes(original)


@pytest.mark.parametrize(
    ("stem", "column"), [("edges-0.both", "neighbour"), ("edges-0.ids", "source"), ("edges-0.both.starts", "start")]
)
@pytest.mark.parametrize("defect", ["index out of range", "missing column", "float column"])
def test_invalid_indices_with_matching_checksums_are_rejected(store, stem, column, defect):
    transforms = {
        "index out of range": lambda frame: frame.assign(**{column: frame[column].mask(frame.index == 3, 10**9)}),
        "missing column": lambda frame: frame.rename(columns={column: "other"}),
        "float column": lambda frame: frame.assign(**{column: frame[column] + 0.5}),
    }
    rewrite_arrow_file(store / f"{stem}.arrow", transforms[defect])
    with pytest.raises(CorruptFileError):
        gs.Graph.open(store)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"types": None}, r"Expected `array`, got `null` - at `\$.types`"),
        ({"roles": {"directed": 1}}, r"\$.roles.directed"),
        ({"roles": {"color": "red"}}, "unknown field `color`"),
        ({"relations": []}, "no edge table"),
        ({"types": [{"untyped": False, "id": "id", "type": "user"}]}, "unknown node type ''"),
        ({"files": {"../other.arrow": 0}}, "other.arrow is missing"),
    ],
)
def test_invalid_manifest_is_rejected_with_the_cause(store, changes, message):
    update_manifest(store, **changes)
    with pytest.raises(CorruptFileError, match=message):
        gs.Graph.open(store)


def test_newer_store_asks_for_an_upgrade(store):
    update_manifest(store, format_version=99, types="a future schema")
    with pytest.raises(gs.InputError, match="Upgrade graphsage"):
        gs.Graph.open(store)


@pytest.mark.parametrize("error_type", [TypeError, AttributeError, RuntimeError, KeyError, ValueError])
def test_bug_in_the_reader_is_not_reported_as_corruption(store, monkeypatch, error_type):
    def raise_error(*arguments):
        raise error_type("a bug")

    monkeypatch.setattr("graphsage.io.store.validate_csr", raise_error)
    with pytest.raises(error_type) as error_info:
        gs.Graph.open(store)
    assert not isinstance(error_info.value, gs.InputError)


def test_import_replaces_only_a_store(run_cli, shop_arguments, store, tmp_path):
    assert "is not a store" in run_cli("import", *shop_arguments, "--out", tmp_path)[2]
    assert "also an input" in run_cli("import", "--graph", store, "--out", store)[2]
    update_manifest(store, files=None)
    assert run_cli("import", *shop_arguments, "--out", store)[0] == 0
    assert gs.Graph.open(store).num_nodes == 120


@pytest.mark.slow
@pytest.mark.usefixtures("shop_arguments")
def test_full_disk_changes_no_file(store, tmp_path):
    def read_all_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    expected = read_all_files()
    script = SCRIPTS_DIRECTORY / "write_to_full_disk.py"
    save_error, *spill_errors = run_python(script, tmp_path / "nodes.csv", tmp_path / "edges.csv", store).splitlines()
    assert "unchanged" in save_error
    assert ["TMPDIR" in message for message in spill_errors] == [True, True]
    assert read_all_files() == expected


@pytest.mark.slow
def test_bfloat16_halves_the_vectors(tmp_path):
    nodes, edges = make_shop(600)
    vectors = torch.randn(600, 64)
    nodes["x"] = [None, *vectors[1:].numpy()]
    file_bytes = {}
    for precision in ("fp32", "bf16"):
        gs.Graph.from_tables(nodes, edges).save(tmp_path / precision, precision)
        file_bytes[precision] = (tmp_path / precision / "nodes-0.arrow").stat().st_size
    assert 0.45 * vectors.nbytes < file_bytes["fp32"] - file_bytes["bf16"] < 0.55 * vectors.nbytes

    nodes["x"] = [None, *vectors[1:].bfloat16().float().numpy()]
    graph = gs.Graph.open(tmp_path / "bf16")
    model = fit_model(nodes, edges, epochs=2)
    assert has_same_weights(model, gs.fit(graph, label="category", epochs=2, quiet=True))
    labels = nodes.set_index("id")["category"][graph.ids].to_numpy()
    assert model.evaluate(graph, label=labels) == model.evaluate(graph)

    open_update_log(tmp_path / "state", graph.dataset).close()
    assert gs.Graph.open(tmp_path / "state").dataset.nodes[""].table.columns["x"].type.value_type == pa.float32()
    live = model.live(graph)
    live.update(nodes=[{"id": "p1", "price": 3}])
    expected = model.predict(live.graph(), ["p1"])["confidence"]
    np.testing.assert_allclose(live.predict(["p1"])["confidence"], expected, rtol=1e-4)
