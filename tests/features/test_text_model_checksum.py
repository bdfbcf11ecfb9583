"""A model refuses other weights under its text model's name."""

import pandas as pd
import pytest
import torch
from builders import fit_model

import graphsage as gs
from graphsage.features.encoders import text


class LetterModel(torch.nn.Embedding):
    """Embeds a text by its last letter, in place of a model that would have to be downloaded."""

    def encode(self, sentences, **_):
        return self.weight.detach().numpy()[[ord(f" {sentence}"[-1]) for sentence in sentences]]


def test_other_weights_are_refused(monkeypatch, tmp_path):
    def install_text_model(seed):
        torch.manual_seed(seed)
        text_model = LetterModel(128, 4)
        monkeypatch.setattr(text, "_load_sentence_model", lambda *_, **__: text_model)

    nodes = pd.DataFrame({"id": range(30), "title": [f"the product number {index}" for index in range(30)]})
    nodes["category"] = nodes["id"] % 2
    edges = pd.DataFrame({"src": [0], "dst": [1]})
    install_text_model(seed=0)
    fit_model(nodes, edges, text_model="letters", column_type="title=text", epochs=1).save(tmp_path / "model")

    install_text_model(seed=0)
    assert len(gs.load(tmp_path / "model").predict(gs.Graph.from_tables(nodes, edges))) == 30
    install_text_model(seed=1)
    with pytest.raises(gs.InputError, match="'letters' has other weights"):
        gs.load(tmp_path / "model").predict(gs.Graph.from_tables(nodes, edges))
