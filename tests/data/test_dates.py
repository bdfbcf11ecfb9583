"""Parsing dates."""

import numpy as np
import pytest

import graphsage as gs

SERIAL_DATE_2024 = 45_292


@pytest.mark.parametrize(("name", "column_types"), [("created_at", {}), ("launch", {"launch": "date"})])
def test_spreadsheet_serial_numbers_are_dates(name, column_types, shop, tmp_path):
    nodes, edges = shop

    def encode_dates(dates):
        nodes.assign(**{name: dates}).to_csv(tmp_path / "nodes.csv", index=False)
        graph = gs.Graph.from_tables(tmp_path / "nodes.csv", edges)
        model = gs.fit(graph, label="category", column_type=column_types, epochs=1, quiet=True)
        return model.encode(graph).node_features

    days = np.arange(120) * 3 % 100
    expected = encode_dates(np.datetime64("2024-01-01") + days)
    np.testing.assert_array_equal(encode_dates(SERIAL_DATE_2024 + days), expected)
