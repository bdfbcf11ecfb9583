"""Text columns encoded by a sentence-transformers model."""

import pandas as pd
import pytest
from builders import fit_model

import graphsage as gs

MODEL_NAME = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture
def text_model_name():
    """Skip only if the library itself cannot fetch the model, so that a fault in graphsage still fails."""
    sentence_transformers = pytest.importorskip("sentence_transformers")
    try:
        sentence_transformers.SentenceTransformer(MODEL_NAME, device="cpu")
    except OSError:
        pytest.skip(f"{MODEL_NAME} cannot be downloaded")
    return MODEL_NAME


@pytest.mark.slow
def test_a_pretrained_model_generalizes_to_unseen_words(text_model_name, tmp_path):
    words = {"pets": "dog cat puppy kitten hamster parrot", "cars": "truck sedan engine tyre brake gearbox"}
    rows = [
        (f"a guide to your new {word}, part {number}", category)
        for category in words
        for word in words[category].split()
        for number in range(5)
    ]
    nodes = pd.DataFrame(rows, columns=["title", "category"]).rename_axis("id")
    edges = pd.DataFrame({"src": [0], "dst": [1]})
    fit_model(nodes, edges, text_model=text_model_name, epochs=30).save(tmp_path / "model")

    model = gs.load(tmp_path / "model")
    unseen = pd.DataFrame({"id": [0, 1, 2, 3], "title": [None, "", "rabbit care", "clutch repair"]})
    assert text_model_name in model.describe()
    assert model.predict(gs.Graph.from_tables(unseen, edges))["prediction"][2:].tolist() == ["pets", "cars"]
