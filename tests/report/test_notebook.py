"""What a notebook displays: the report, the schema, the plots and the progress bar."""

import html

import numpy as np
import pytest
import torch
from builders import REPOSITORY_DIRECTORY, make_market

import graphsage as gs

MARKUP = "<script>$x_$</script>"


def get_legend_labels(figure):
    return {text.get_text() for text in figure.axes[0].get_legend().get_texts()}


def test_the_schema_shows_names_as_text(shop):
    nodes, edges = shop
    page = gs.Graph.from_tables(nodes.rename(columns={"brand": MARKUP}), edges.assign(**{MARKUP: 1}))._repr_html_()
    assert MARKUP not in page
    assert html.unescape(page).count(MARKUP) == 2
    assert "user:bought:item" in gs.Graph.from_tables(*make_market())._repr_html_()
    assert "[5, 3]" in gs.Graph(torch.ones(5, 3), torch.tensor([[0], [1]]))._repr_html_()


def test_a_neighborhood_has_the_nodes_within_its_hops():
    path = gs.Graph(torch.ones(9, 1), torch.tensor([list(range(8)), list(range(1, 9))]))
    axes = path.plot_neighborhood(4, hops=2).axes[0]
    assert [text.get_text() for text in axes.texts] == ["4", "3", "5", "2", "6"]
    assert len(axes.collections[0].get_segments()) == 4
    assert path.plot_neighborhood(4, max_nodes=3).axes[0].get_title() == "4: the nearest 3 nodes within 2 hops"
    with pytest.raises(gs.InputError, match="no node 9"):
        path.plot_neighborhood(9)


def test_a_typed_neighborhood_is_colored_by_type_or_column():
    graph = gs.Graph.from_tables(*make_market())
    with pytest.raises(gs.InputError, match="node_type"):
        graph.plot_neighborhood(0)
    assert get_legend_labels(graph.plot_neighborhood(0, node_type="user")) == {"user", "item", "maker"}
    assert get_legend_labels(graph.plot_neighborhood(0, 1, node_type="user", color="kind")) == {"x", "(blank)"}


def test_embeddings_are_colored_by_any_column(shop, shop_model):
    nodes, edges = shop
    dates = (np.datetime64("2024-01-01") + np.arange(len(nodes))).astype(str)
    graph = gs.Graph.from_tables(nodes.assign(added=dates, note=MARKUP), edges)
    assert get_legend_labels(shop_model.plot_embeddings(graph)) == {"garden", "kitchen", "toys"}
    points = shop_model.plot_embeddings(graph, color="price").axes[0].collections[0]
    np.testing.assert_allclose(points.get_array(), nodes["price"])
    assert shop_model.plot_embeddings(graph, color="added").axes[1].get_ylabel() == "added"
    assert shop_model.plot_embeddings(graph, color="note")._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(gs.InputError, match="`color`"):
        shop_model.plot_embeddings(graph, color="weight")


@pytest.mark.slow
def test_the_example_notebook_runs_in_a_kernel(tmp_path, monkeypatch):
    nbclient = pytest.importorskip("nbclient")
    nbformat = pytest.importorskip("nbformat")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(REPOSITORY_DIRECTORY / "examples" / "quickstart.ipynb", as_version=4)
    displayed_html = []

    class RecordingClient(nbclient.NotebookClient):
        def process_message(self, message, cell, cell_index):
            displayed_html.append(message["content"].get("data", {}).get("text/html", ""))
            return super().process_message(message, cell, cell_index)

    RecordingClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = {
        cell.id: output.data
        for cell in notebook.cells
        for output in cell.get("outputs", ())
        if output.output_type == "execute_result"
    }
    assert "undirected" in outputs["graph"]["text/html"]
    assert "<svg" in html.unescape(outputs["fit"]["text/html"])
    assert "image/png" in outputs["neighborhood"]
    assert "image/png" in outputs["embeddings"]
    assert len({content for content in displayed_html if content.startswith("<progress")}) > 1
    assert "<progress" not in nbformat.writes(notebook)
