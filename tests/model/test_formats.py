"""What users stored must open in every later release. The directories in `tests/formats` are never rewritten."""

import json
import shutil

import pandas as pd
import pytest
from builders import TESTS_DIRECTORY

import graphsage as gs
from graphsage.io import state_snapshot, store
from graphsage.model import schema

FORMATS_DIRECTORY = TESTS_DIRECTORY / "formats"
MODEL_DIRECTORIES = sorted(FORMATS_DIRECTORY.glob("model-*"))
GRAPH_DIRECTORIES = sorted([*FORMATS_DIRECTORY.glob("store-*"), *FORMATS_DIRECTORY.glob("state-*")])


@pytest.mark.parametrize(("name", "module"), [("model", schema), ("store", store), ("state", state_snapshot)])
def test_each_format_version_has_a_fixture(name, module):
    for version in range(1, module.FORMAT_VERSION + 1):
        assert list(FORMATS_DIRECTORY.glob(f"{name}-{version}*"))


def assert_stored_answers(model, graph, model_directory):
    expected = pd.DataFrame(json.loads((model_directory / "answers.json").read_text()))
    if "prediction" in expected:
        actual = model.predict(graph, only=expected["id"].tolist())
        # Version 0.1.0 answered a training node with its stored label, at confidence 1. That is not a prediction.
        is_prediction = expected["confidence"] < 1
        assert is_prediction.any()
        assert (actual["confidence"] < 1).all()
        actual = actual[is_prediction]
        expected = expected[is_prediction]
    else:
        actual = model.recommend(graph, 2, ["p1", "p2"])
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize("graph_directory", GRAPH_DIRECTORIES, ids=lambda path: path.name)
@pytest.mark.parametrize("model_directory", MODEL_DIRECTORIES, ids=lambda path: path.name)
def test_a_stored_model_gives_its_stored_answers(model_directory, graph_directory, tmp_path):
    graph = gs.Graph.open(shutil.copytree(graph_directory, tmp_path / "graph"))
    assert_stored_answers(gs.load(model_directory), graph, model_directory)


@pytest.mark.parametrize("model_directory", MODEL_DIRECTORIES, ids=lambda path: path.name)
def test_a_stored_model_is_saved_again_in_the_current_version(model_directory, tmp_path):
    gs.load(model_directory).save(tmp_path / "model")
    assert json.loads((tmp_path / "model" / "model.json").read_text())["format_version"] == schema.FORMAT_VERSION
    model = gs.load(tmp_path / "model")
    assert model.metrics == json.loads((model_directory / "metrics.json").read_text())
    assert_stored_answers(model, gs.Graph.open(FORMATS_DIRECTORY / "store-1"), model_directory)
