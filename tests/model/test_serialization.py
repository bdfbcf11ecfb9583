"""Saving a model, and rejecting a corrupt one."""

import re
from dataclasses import fields, is_dataclass

import pytest
from builders import fit_model, read_files

import graphsage as gs
from graphsage.model import serialization
from graphsage.model.records import RECORD_TYPES


@pytest.mark.parametrize("cls", RECORD_TYPES, ids=lambda cls: cls.__name__)
def test_each_stored_class_has_the_fields_of_its_record(cls):
    field_names = {field.name for field in fields(cls)} if is_dataclass(cls) else set(cls._fields)
    assert field_names == set(RECORD_TYPES[cls].__struct_fields__)


def test_saving_keeps_other_files_in_the_model_directory(shop, model_directory):
    (model_directory / "notes.txt").write_text("notes")
    previous_files = read_files(model_directory)
    fit_model(*shop).save(model_directory)
    files = read_files(model_directory)
    assert files["notes.txt"] == b"notes"
    assert files["weights.safetensors"] != previous_files["weights.safetensors"]
    assert [path.name for path in model_directory.parent.iterdir()] == ["model"]


def test_loading_and_saving_changes_no_file(model_directory, tmp_path):
    gs.load(model_directory).save(tmp_path / "copy")
    assert read_files(tmp_path / "copy") == read_files(model_directory)


def set_json_value(key, value):
    return lambda content: re.sub(rf'"{key}": [^,}}]+'.encode(), f'"{key}": {value}'.encode(), content)


@pytest.mark.parametrize(
    ("file_name", "corrupt", "message"),
    [
        ("model.json", set_json_value("format_version", 99), "format version 99"),
        ("model.json", lambda content: content[:50], "is corrupt"),
        ("model.json", set_json_value("hidden_channels", 65), "do not match its network"),
        ("model.json", set_json_value("hidden_channels", 10**9), "hidden_channels"),
        ("model.json", set_json_value("inductive", 1), "config.inductive"),
        ("weights.safetensors", lambda content: content[:-9], "checksum"),
        ("weights.safetensors", lambda content: content[:-1024] + bytes(512) + content[-512:], "checksum"),
    ],
)
def test_a_corrupt_or_newer_model_is_rejected(run_cli, model_directory, file_name, corrupt, message):
    path = model_directory / file_name
    path.write_bytes(corrupt(path.read_bytes()))
    status, _, error = run_cli("info", model_directory)
    assert status == 2
    assert message in error
    assert error.count("\n") == 1


@pytest.mark.parametrize("error_type", [AttributeError, PermissionError])
def test_other_errors_are_not_reported_as_corruption(model_directory, monkeypatch, error_type):
    def raise_error(*_):
        raise error_type("the real cause")

    monkeypatch.setattr(serialization, "_read_files", raise_error)
    with pytest.raises(error_type, match="the real cause"):
        gs.load(model_directory)
