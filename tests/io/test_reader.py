"""Every file format and data frame library gives the same table."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import torch
from builders import fit_model, has_same_weights

import graphsage as gs
from graphsage.features.columns import describe_node_columns
from graphsage.io.base import BatchStream, FileFormat
from graphsage.io.formats import FILE_FORMATS
from graphsage.io.reader import read_table


@pytest.mark.slow
def test_every_format_and_frame_gives_the_same_predictions(shop, shop_model, tmp_path):
    def write_tables(suffix, write):
        paths = [tmp_path / f"nodes.{suffix}", tmp_path / f"edges.{suffix}"]
        for frame, path in zip(shop, paths, strict=True):
            write(frame, path)
        return paths

    nodes, edges = shop
    expected = shop_model.predict(gs.Graph.from_tables(nodes, edges))
    for tables in (
        write_tables("csv", lambda frame, path: frame.to_csv(path)),
        write_tables("tsv.gz", lambda frame, path: frame.to_csv(path, sep="\t", index=False)),
        write_tables("parquet", pd.DataFrame.to_parquet),
        write_tables("jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
        write_tables("json", lambda frame, path: frame.to_json(path, orient="records", indent=1)),
        write_tables("feather", pd.DataFrame.to_feather),
        write_tables("arrows", lambda frame, path: pl.from_pandas(frame).write_ipc_stream(path)),
        [pl.from_pandas(nodes).with_columns(pl.col("brand").cast(pl.Categorical)), pl.from_pandas(edges)],
        [pa.Table.from_pandas(nodes), pa.Table.from_pandas(edges)],
        [nodes.set_index("id").astype({"brand": "category"}), edges.rename(columns={"src": "From", "dst": "TO"})],
        [nodes.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1), edges],
    ):
        pd.testing.assert_frame_equal(shop_model.predict(gs.Graph.from_tables(*tables)), expected)


def test_new_format_needs_one_function_and_one_registry_entry(shop, tmp_path, monkeypatch):
    def read_feather(path, options):
        return BatchStream.from_reader(pyarrow.feather.read_table(path).to_reader())

    monkeypatch.setitem(FILE_FORMATS, ".feather", FileFormat("Feather", read_feather))
    nodes, edges = shop
    edges[:100].to_feather(tmp_path / "part-1.feather")
    edges[100:].reset_index(drop=True).to_feather(tmp_path / "part-2.feather")
    graph = gs.Graph.from_tables(nodes, tmp_path / "part-*.feather")
    assert torch.equal(graph.edge_index, gs.Graph.from_tables(nodes, edges).edge_index)
    (tmp_path / "bad.feather").write_text("not Feather")
    with pytest.raises(gs.InputError, match="cannot be read as Feather"):
        gs.Graph.from_tables(nodes, tmp_path / "bad.feather")


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("t.parquet", "id,a\n1,2\n", "cannot be read as Parquet"),
        ("t.jsonl", '{"id": 1}\n{"id": ', "cannot be read as JSON"),
        ("t.json", "[1, 2]", "not an array of objects"),
        ("t.json", '{"id": {"0": 1}, "a": {"0": 2}}', "nested objects"),
        ("t.arrow", "ARROW1", "cannot be read as Arrow IPC"),
        ("t.csv.xz", "", "Unpack it first"),
        ("t.graphml", "", "holds a whole graph"),
        ("t.xlsx", "PK", "cannot be read as a workbook"),
        ("t.zip", "PK", "Unpack it first"),
    ],
)
def test_error_names_the_file_and_its_format(tmp_path, name, contents, message):
    (tmp_path / name).write_text(contents)
    with pytest.raises(gs.InputError, match=f"{name}.*{message}"):
        gs.Graph.from_tables(tmp_path / name, {"src": [1], "dst": [2]})


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(3, name="key"), pd.Index([7, 3, 5], name="key"), pd.Index(list("abc"))]
)
def test_pandas_index_is_the_first_column(tmp_path, index):
    frame = pd.DataFrame({"age": [2, 0, 1]}, index=index)
    frame.to_parquet(tmp_path / "t.parquet")
    pyarrow.feather.write_feather(frame, tmp_path / "t.feather", chunksize=2)
    for source in (frame, pa.Table.from_pandas(frame), tmp_path / "t.parquet", tmp_path / "t.feather"):
        columns = [(column.name, column.values.to_pylist()) for column in read_table(source, "node")]
        assert columns == [(index.name or "id", index.tolist()), ("age", [2, 0, 1])]


def describe_columns(graph):
    return dict(line.split(maxsplit=1) for line in describe_node_columns(graph.dataset)[1:])


def test_categories_of_digits_remain_categories(tmp_path):
    codes = np.arange(60) % 3 * 100 + 100
    frame = pd.DataFrame({"id": range(60), "text": pd.Categorical(codes.astype(str)), "integer": pd.Categorical(codes)})
    frame.to_parquet(tmp_path / "t.parquet")
    polars_frame = pl.from_pandas(frame[["id", "text"]])
    for nodes in (frame, tmp_path / "t.parquet", polars_frame):
        graph = gs.Graph.from_tables(nodes, {"src": [1], "dst": [2]})
        graph.save(tmp_path / "store")
        for descriptions in map(describe_columns, (graph, gs.Graph.open(tmp_path / "store"))):
            assert {description.split()[0] for description in descriptions.values()} == {"category"}


def test_nested_polars_columns():
    nodes = pl.DataFrame({"id": [3, 1, 2], "address": [{"city": city, "tags": [city]} for city in "abc"]})
    nodes = nodes.with_columns(tags=pl.Series([["a"], ["a", "b"], ["b"]], dtype=pl.List(pl.Categorical)))
    graph = gs.Graph.from_tables(nodes, {"src": [1], "dst": [2]})
    assert graph.dataset.sort_by_id().nodes[""].table.columns["tags"].to_pylist() == [["a", "b"], ["b"], ["a"]]
    assert describe_columns(graph)["address"] == "left out: nested values"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_column_of_tensors_holds_vectors(dtype):
    vectors = torch.arange(4, dtype=dtype).view(2, 2).requires_grad_()
    table = read_table({"id": torch.arange(3), "x": [None, *vectors]}, "node")
    assert table.columns["id"].to_pylist() == [0, 1, 2]
    assert table.columns["x"].to_pylist() == [None, [0, 1], [2, 3]]


def test_int96_timestamp_outside_the_nanosecond_range(tmp_path):
    times = [datetime.datetime(9999, 12, 31)]
    pyarrow.parquet.write_table(pa.table({"t": times}), tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert read_table(tmp_path / "t.parquet", "node").columns["t"].to_pylist() == times


def test_json_ids_that_look_like_dates_remain_text(tmp_path):
    (tmp_path / "e.jsonl").write_text('{"src": "2020-01-01", "dst": "2020-01-02", "w": 1}\n')
    assert gs.Graph.from_tables(None, tmp_path / "e.jsonl").ids == ["2020-01-01", "2020-01-02"]


@pytest.mark.slow
def test_workbook_gives_the_same_model_as_csv(shop, tmp_path):
    nodes, edges = shop
    nodes = nodes.assign(since=pd.date_range("2024-01-01", periods=120), stock=np.arange(120) % 7 > 1, code="007")
    nodes.loc[3, "price"] = None
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    with pd.ExcelWriter(tmp_path / "nodes.xlsx") as writer:
        nodes.to_excel(writer, sheet_name="Products", index=False, startrow=2)
        writer.sheets["Products"]["A1"] = "Our products"
        writer.book.create_sheet("Empty")
    edges.to_excel(tmp_path / "edges.xlsx", index=False)
    csv_model = fit_model(tmp_path / "nodes.csv", edges)
    assert has_same_weights(csv_model, fit_model(tmp_path / "nodes.xlsx", tmp_path / "edges.xlsx"))


def test_workbook_with_two_sheets_is_rejected(shop, tmp_path):
    nodes, edges = shop
    with pd.ExcelWriter(tmp_path / "both.xlsx") as writer:
        nodes.to_excel(writer, sheet_name="Nodes")
        edges.to_excel(writer, sheet_name="Edges")
    with pytest.raises(gs.InputError, match="has the sheets 'Nodes', 'Edges'"):
        gs.Graph.from_tables(tmp_path / "both.xlsx", edges)


@pytest.mark.parametrize(("suffix", "write"), [("csv", pd.DataFrame.to_csv), ("parquet", pd.DataFrame.to_parquet)])
def test_part_files_equal_one_table(shop, tmp_path, suffix, write):
    nodes, edges = shop
    edges["stars"] = np.arange(len(edges)) % 5 + 1
    directory = tmp_path / "parts"
    directory.mkdir()
    for index in range(12):
        frame = edges[30 * index : 30 * (index + 1)].astype({"stars": float if index == 3 else "int32"})
        if index == 5:
            frame = frame[["stars", "dst", "src"]].rename(columns=str.upper)
        write(frame, directory / f"part-{index}.{suffix}", index=False)
    source = directory / "*.csv" if suffix == "csv" else directory
    actual = gs.Graph.from_tables(nodes, source, weight="stars", directed=True)
    expected = gs.Graph.from_tables(nodes, edges, weight="stars", directed=True)
    assert torch.equal(actual.edge_index, expected.edge_index)
    assert torch.equal(actual.edge_weight, expected.edge_weight)

    write(nodes, directory / f"part-12.{suffix}", index=False)
    with pytest.raises(gs.InputError, match=r"part-12.* has the columns 'id'"):
        gs.Graph.from_tables(nodes, source)
    with pytest.raises(gs.InputError, match="No file matches"):
        gs.Graph.from_tables(nodes, tmp_path / "*.tsv")


@pytest.mark.parametrize(
    ("directory", "node_file", "edge_file", "options", "node_count", "row_count", "edge_count"),
    [
        (
            "air_routes",
            "air-routes-latest-nodes.csv",
            "air-routes-latest-edges.csv",
            {"directed": True},
            3749,
            57_645,
            57_645,
        ),
        ("bitcoin_otc", None, "soc-sign-bitcoinotc.csv.gz", {"directed": True}, 5881, 35_592, 35_592),
        ("collegemsg", None, "CollegeMsg.txt", {"directed": True}, 1899, 59_835, 20_296),
        ("cora_raw", "cora.content.gz", "cora.cites", {}, 2708, 5429, 10_556),
        ("movielens_small", "movies.csv", "ratings.csv", {}, 9125 + 671, 100_004, None),
        ("openflights", "airports.dat", "routes.dat", {"source": "column3", "target": "column5"}, 7810, 67_240, None),
        ("ppi_node2vec", None, "node2vec_PPI.edgelist", {}, 3890, 76_584, 76_584),
        ("snap_astroph", None, "ca-AstroPh.txt", {}, 18_772, 396_160, 396_160),
    ],
)
def test_public_files_as_downloaded(
    data_directory, directory, node_file, edge_file, options, node_count, row_count, edge_count
):
    raw_directory = data_directory / directory / "raw"
    graph = gs.Graph.from_tables(node_file and raw_directory / node_file, raw_directory / edge_file, **options)
    assert graph.num_nodes == node_count
    assert [len(edge_table) for edge_table in graph.dataset.edges.values()] == [row_count]
    if edge_count is not None:
        assert graph.num_edges == edge_count
