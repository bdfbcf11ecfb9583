"""A table that a common library wrote is either read as it was written, or rejected."""

import csv
from functools import partial

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphsage.errors import InputError
from graphsage.io.reader import read_table

WORDS = st.sampled_from(["id", "from", "node", "NA", "name", "1", "2.5", "a b", "# x", "%", "::", "{}", "sep=;"])
TEXT = st.text("ab1 ,;|\t\"'#\\\né", max_size=8) | WORDS
ID_STRATEGIES = [
    st.integers(0, 50),
    st.integers(-(2**63), 2**63 - 1),
    st.integers(0, 99).map("{:03}".format),
    TEXT.filter(str.strip),
]
CELL_STRATEGIES = [TEXT, WORDS, st.integers(-5, 5)]


@st.composite
def generate_columns(draw):
    ids = draw(st.lists(draw(st.sampled_from(ID_STRATEGIES)), min_size=1, max_size=8, unique=True))
    columns = {draw(st.sampled_from(["id", "src", "user", "Product code"])): ids}
    for header in draw(st.lists(st.sampled_from(["dst", "text", "x, y", "size"]), min_size=1, max_size=3, unique=True)):
        columns[header] = draw(st.lists(draw(st.sampled_from(CELL_STRATEGIES)), min_size=len(ids), max_size=len(ids)))
    return columns


def write_with_csv_module(columns, path, **options):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows([list(columns), *zip(*columns.values(), strict=True)])


def write_with_pandas(columns, path, *, method="to_csv", **options):
    getattr(pd.DataFrame(columns), method)(path, **options)


def write_with_polars(columns, path, *, method="write_csv", **options):
    getattr(pl.DataFrame(columns), method)(path, **options)


WRITERS = {
    "excel.csv": write_with_csv_module,
    "excel.tsv": partial(write_with_csv_module, dialect="excel-tab"),
    "unix.csv": partial(write_with_csv_module, dialect="unix"),
    "pandas_index.csv": write_with_pandas,
    "pandas.csv": partial(write_with_pandas, index=False, encoding="utf-8-sig"),
    "pandas_semicolon.csv": partial(write_with_pandas, index=False, sep=";"),
    "pandas_bar.csv": partial(write_with_pandas, index=False, sep="|", quoting=csv.QUOTE_NONNUMERIC),
    "pandas.tsv.gz": partial(write_with_pandas, index=False, sep="\t"),
    "pandas.json": partial(write_with_pandas, method="to_json", orient="records"),
    "pandas.parquet": partial(write_with_pandas, method="to_parquet"),
    "polars.csv": write_with_polars,
    "polars.tsv": partial(write_with_polars, separator="\t"),
    "polars.jsonl": partial(write_with_polars, method="write_ndjson"),
    "polars.arrow": partial(write_with_polars, method="write_ipc"),
    "pyarrow.csv": lambda columns, path: pyarrow.csv.write_csv(pa.table(columns), path),
    "pyarrow.parquet": lambda columns, path: pyarrow.parquet.write_table(pa.table(columns), path),
}
MAX_REJECTED_FRACTION = 0.1


@pytest.mark.slow
def test_rows_equal_those_written_or_the_file_is_rejected(tmp_path):
    is_rejected = []

    @settings(max_examples=120, deadline=None, derandomize=True, database=None)
    @given(generate_columns())
    def check_round_trip(columns):
        expected = {header: list(map(str, values)) for header, values in columns.items()}
        for name, write in WRITERS.items():
            write(columns, tmp_path / name)
            try:
                table = read_table(tmp_path / name, "node")
            except InputError:
                is_rejected.append(True)
                continue
            is_rejected.append(False)
            actual = {column.name: list(map(str, column.values.to_pylist())) for column in table}
            actual.pop(table.declared.row_names, None)
            assert actual == expected, name

    check_round_trip()
    assert sum(is_rejected) < MAX_REJECTED_FRACTION * len(is_rejected)
