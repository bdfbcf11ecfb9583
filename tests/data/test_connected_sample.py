"""Training on a well-connected sample of a graph's nodes."""

import pytest
from builders import get_state

import graphsage as gs
from graphsage.data.subsample import sample_connected_nodes


def compute_class_fractions(dataset):
    return dataset.nodes[""].table.columns["label"].to_pandas().value_counts(normalize=True)


@pytest.mark.slow
def test_a_sample_keeps_the_class_fractions_and_many_edges(data_directory, capsys):
    directory = data_directory / "amazon_photo"
    graph = gs.Graph.from_tables(directory / "nodes.parquet", directory / "edges.parquet", label="label")
    sample = sample_connected_nodes(graph.dataset, 765, 0)
    assert sample.num_nodes == 765
    assert (compute_class_fractions(sample) - compute_class_fractions(graph.dataset)).abs().max() < 0.002

    # A uniform sample of a tenth of the nodes keeps a hundredth of the undirected edges.
    uniform_edge_count = graph.num_edges / 2 / 100
    (edges,) = sample.edges.values()
    assert len(edges) > 5 * uniform_edge_count
    assert "of the graph's" in capsys.readouterr().err
    assert len(get_state(gs.fit(graph, sample=300, epochs=1, quiet=True)).training_manifest.splits) < 300
