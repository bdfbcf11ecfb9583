"""Directories of part files, as Spark, Hive and Neo4j write them."""

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest

import graphsage as gs
from graphsage.io.reader import read_table
from graphsage.storage.atomic import check_output_path


def write_files(directory, contents_by_name):
    for name, contents in contents_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(contents)
    return directory


def read_columns(source):
    return {column.name: column.values.to_pylist() for column in read_table(source, "edge")}


@pytest.mark.parametrize("pattern", ["", "*", "**/*.csv"])
def test_spark_csv_parts_omit_markers_leftovers_and_empty_parts(tmp_path, pattern):
    files = {
        "_SUCCESS": "",
        "._SUCCESS.crc": "crc",
        "_temporary/0/part-00003.csv": "src,dst\n8,9\n",
        "part-00000.csv": "",
        "part-00001.csv": "src,dst\n1,2\n",
        "part-00002.csv": "src,dst\n3,4\n",
    }
    assert read_columns(write_files(tmp_path, files) / pattern) == {"src": ["1", "3"], "dst": ["2", "4"]}


@pytest.mark.parametrize("pattern", ["", "split=*", "*/*/*.parquet"])
def test_partition_columns_equal_those_of_pyarrow(tmp_path, pattern):
    table = pa.table({"id": [1, 2, 3], "split": ["a/b c", "train", None], "year": [2020, 2021, 2021]})
    pyarrow.dataset.write_dataset(
        table, tmp_path, format="parquet", partitioning=["split", "year"], partitioning_flavor="hive"
    )
    assert pa.table(read_columns(tmp_path / pattern)).sort_by("id").to_pydict() == table.to_pydict()


def test_partitioned_csv(tmp_path):
    write_files(tmp_path, {"zip=007/a.csv": "id\n1\n", "zip=12/a.csv": "id\n2\n"})
    assert read_columns(tmp_path) == {"id": ["1", "2"], "zip": ["007", "12"]}


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("pattern", ["", "data", "data/*.parquet"])
def test_table_with_a_transaction_log_is_rejected(tmp_path, log, pattern):
    write_files(tmp_path, {log: "{}", "data/part-0.parquet": ""})
    with pytest.raises(gs.InputError, match="also hold deleted rows"):
        read_columns(tmp_path / pattern)


def test_headers_that_differ_only_in_case_are_not_confused(tmp_path):
    write_files(tmp_path, {"1.csv": "id,x,X\n1,2,3\n", "2.csv": "id,X,x\n4,6,5\n"})
    assert read_columns(tmp_path) == {"id": ["1", "4"], "x": ["2", "5"], "X": ["3", "6"]}
    write_files(tmp_path, {"2.csv": "ID,X,x\n4,6,5\n"})
    with pytest.raises(gs.InputError, match=r"2\.csv has the columns"):
        read_columns(tmp_path)


def test_later_parts_of_a_table_without_a_header_have_none(tmp_path):
    write_files(tmp_path, {"1.csv": "1,2\n", "2.csv": "a,b\n3,4\n"})
    assert read_columns(tmp_path)["column0"] == ["1", "a", "3"]


def test_parquet_parts_with_range_indices(tmp_path):
    frame = pd.DataFrame({"x": [5, 6, 7]}, index=pd.RangeIndex(3, name="id"))
    frame[:2].to_parquet(tmp_path / "0.parquet")
    frame[2:].to_parquet(tmp_path / "1.parquet")
    assert read_columns(tmp_path) == {"id": [0, 1, 2], "x": [5, 6, 7]}


def test_neo4j_header_files(tmp_path):
    files = {
        "nodes_Person_header.csv": ":ID,name\n",
        "nodes_Person_0.csv": "a,ann\n",
        "nodes_Person_1.csv": "b,bo\n",
        "relationships_KNOWS_header.csv": ":START_ID,:END_ID\n",
        "relationships_KNOWS_0.csv": "a,b\n",
    }
    write_files(tmp_path, files)
    listed = ",".join(str(tmp_path / name) for name in files if name.startswith("nodes"))
    patterns = ("nodes_*", "nodes_Person_[01].csv", "nodes_Person_header.csv")
    for source in (listed, *(tmp_path / pattern for pattern in patterns)):
        assert read_columns(source) == {"id": ["a", "b"], "name": ["ann", "bo"]}
    assert read_columns(tmp_path / "relationships_KNOWS_0.csv") == {"source": ["a"], "target": ["b"]}
    assert gs.Graph.open(tmp_path).ids == ["a", "b"]
    with pytest.raises(gs.InputError, match="holds several tables"):
        read_columns(tmp_path)


def test_output_may_not_replace_a_part(tmp_path):
    write_files(tmp_path, {"day=1/a.csv": "id\n1\n", "_SUCCESS": ""})
    with pytest.raises(gs.InputError, match="also an input"):
        check_output_path(tmp_path / "day=1" / "a.csv", [tmp_path])
