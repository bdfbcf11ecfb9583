"""Arrow arrays in spill files."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphsage.data.spill import collect_columns, spill_columns

VALUES_BY_TYPE = {
    pa.int16(): st.integers(-9, 9),
    pa.bool_(): st.booleans(),
    pa.string(): st.text(max_size=4),
    pa.timestamp("ms", "UTC"): st.integers(0, 99),
    pa.list_(pa.large_string()): st.lists(st.none() | st.text(max_size=2), max_size=3),
    pa.list_(pa.float32(), 2): st.lists(st.sampled_from([None, 0.5, 2.0]), min_size=2, max_size=2),
    pa.struct([("a", pa.int8())]): st.fixed_dictionaries({"a": st.integers(0, 3)}),
}


@pytest.mark.parametrize("dtype", VALUES_BY_TYPE, ids=str)
@given(st.data())
def test_spilled_column_equals_its_chunks(dtype, data):
    lists = data.draw(st.lists(st.lists(st.none() | VALUES_BY_TYPE[dtype], max_size=11), min_size=1, max_size=4))
    chunks = [pa.array(values, dtype)[1:] for values in lists]  # Sliced, so that they have an offset.
    (column,) = spill_columns([[chunk] for chunk in chunks], [dtype])
    column.validate(full=True)
    assert column.to_pylist() == [value for chunk in chunks for value in chunk.to_pylist()]


def test_wide_table_spills(monkeypatch):
    monkeypatch.setattr("graphsage.data.spill.should_spill", lambda num_bytes: True)
    chunks = [[pa.array(np.arange(start, start + 50) * factor) for factor in range(150)] for start in (0, 50, 100)]
    assert [column.to_pylist() for column in collect_columns(chunks)] == np.outer(range(150), range(150)).tolist()
