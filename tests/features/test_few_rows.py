"""Columns that are cast and encoded together give the results of each column alone."""

import numpy as np
import pyarrow as pa
import pytest

from graphsage.data.table import RowNumbers, Table
from graphsage.features.columns import concat_dense, encode_columns
from graphsage.features.encoders.numeric import NumberEncoder
from graphsage.live.casting import SchemaCaster

COLUMNS = {
    "count": pa.array([1, None, 3, 40]),
    "price": pa.array([0.5, 2.0, float("inf"), -1.0]),
    "rank": pa.array([1, 2, 3, 4]),
    "ratio": pa.array([0.1, None, float("nan"), 0.7], pa.float32()),
    "size": pa.array(["1.5", "2", None, "8"], pa.large_string()),
    "weight": pa.array([1.5, 2.5, 3.5, 9.0]),
}
TABLE = Table("The node table", COLUMNS, RowNumbers(4))


@pytest.mark.parametrize("rows", [slice(0, 4), slice(2, 3), slice(0, 0)])
def test_mixed_types_and_missing_values_are_encoded_in_one_matrix(rows):
    encoders = [NumberEncoder.fit(column) for column in TABLE]
    table = TABLE.slice_rows(rows)
    (matrix,) = encode_columns(encoders, table)
    expected = concat_dense([encoder.encode(table.get_column(encoder.column)) for encoder in encoders])
    np.testing.assert_array_equal(matrix, expected)
    assert matrix.dtype == np.float32


@pytest.mark.parametrize("value", [None, 2, 2.0, 2.5, True, "3", "text", 2**60 + 1, 2**70, [1.0]])
@pytest.mark.parametrize("name", ["count", "price", "size"])
def test_a_value_does_not_change_the_cast_of_other_columns(name, value):
    rows = [{"count": 1, "price": 0.25, "rank": 2**60 + 1, "size": 4.5, "weight": 3} | {name: value}, {}]
    caster = SchemaCaster(TABLE)
    table = caster.build_table(rows, COLUMNS, "nodes")
    assert list(table.columns) == list(COLUMNS)
    for column_name, values in table.columns.items():
        assert values.equals(caster.build_table(rows, [column_name], "nodes").columns[column_name])
