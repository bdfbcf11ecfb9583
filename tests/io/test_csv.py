"""Delimited text as spreadsheets and other programs save it."""

import gzip

import pandas as pd
import pyarrow as pa
import pytest

import graphsage as gs
from graphsage.config import TextDialect
from graphsage.io.delimiter import infer_delimiter
from graphsage.io.reader import read_table

CLEAN_TEXT = "id,name,size\n1,red mug,3\n2,'tis blue,4\n3,dogs',5\n"


def write_file(path, contents):
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return path


def read_cells(path, **options):
    table = read_table(path, "node", dialect=TextDialect(**options))
    return {column.name.lower(): column.text.to_pylist() for column in table}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_TEXT.replace(",", ";"),
        CLEAN_TEXT.replace(",", "\t"),
        CLEAN_TEXT.replace(",", "|"),
        CLEAN_TEXT.replace(",", ", "),
        CLEAN_TEXT.replace("\n", "\r\n"),
        CLEAN_TEXT.replace("\n", "\r"),
        CLEAN_TEXT.replace("\n", "\r\n", 2).rstrip(),
        CLEAN_TEXT.replace("\n", ",\n"),
        CLEAN_TEXT.replace("3\n", "3\n\n  \n,,\n") + ",,\n\n",
        CLEAN_TEXT.replace("id,name", "ID ,Name"),
        "\ufeff" + CLEAN_TEXT,
        "\n\nStock, as of May\n\n" + CLEAN_TEXT,
        "Stock list,,\n,,\n" + CLEAN_TEXT,
        "Exported by,ann,\nOn,2024-01-01,\n" + CLEAN_TEXT,
        "# about, this, file\n# " + CLEAN_TEXT,
        "sep=;\n" + CLEAN_TEXT.replace(",", ";"),
        CLEAN_TEXT.replace(",", " ").replace("red mug", '"red mug"').replace("'tis blue", '"\'tis blue"'),
    ],
)
def test_every_dialect_gives_the_same_cells(tmp_path, text):
    expected = {"id": ["1", "2", "3"], "name": ["red mug", "'tis blue", "dogs'"], "size": ["3", "4", "5"]}
    assert read_cells(write_file(tmp_path / "it's [a] *.CSV", text)) == expected
    assert read_cells(write_file(tmp_path / "t.csv.gz", gzip.compress(text.encode(), mtime=0))) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id;price\n1;2,5\n2;3,5\n", ";"),
        ("Stock, as of May\nid;price\n1;2,5\n2;3,5\n", ";"),
        ("id\tx\n1\t[1, 2, 3]\n2\t[4, 5, 6]\n", "\t"),
        ("id,tags\n1,a|b|c\n2,d|e|f\n", ","),
        ('"1"|"0,62"\n"2"|"0,78"\n', "|"),
        ("# from, to\n1 2\n3 4\n", " "),
        ('id tags\n1 "a,b"\n2 "c,d"\n', " "),
        ("full name,home town\nann lee,new york\n", ","),
        ("sep=\t\n1\ta|b\n2\tc|d\n", "\t"),
        ("id\n1\n2\n", ","),
    ],
)
def test_delimiter_is_not_confused_with_characters_inside_cells(text, expected):
    assert infer_delimiter(text.splitlines(keepends=True), allow_single_column=False) == expected


@pytest.mark.parametrize("delimiter", ",;|\t")
def test_wide_file_with_any_delimiter(tmp_path, delimiter):
    headers = ["id", *(f"c{index}" for index in range(600))]
    rows = [headers, ["x"] + ['"a,b;c"'] * 600, ["y"] + ['"a,b;c"'] * 600]
    table = read_table(write_file(tmp_path / "wide.csv", "".join(delimiter.join(row) + "\n" for row in rows)), "node")
    assert list(table.columns) == headers
    assert table.columns["c599"].to_pylist() == ["a,b;c"] * 2


def test_no_row_is_mistaken_for_a_comment_or_a_header(tmp_path):
    assert read_cells(write_file(tmp_path / "a.csv", "id,n\n#1,2\n3,4\n"))["id"] == ["#1", "3"]
    assert read_cells(write_file(tmp_path / "b.csv", "1,,\n2,x,5\n3,y,6\n"))["column0"] == ["1", "2", "3"]
    edges = write_file(tmp_path / "c.csv", "ann,bo\nbo,cy\n")
    for nodes in (None, pd.DataFrame({"id": ["ann", "bo", "cy"]})):
        graph = gs.Graph.from_tables(nodes, edges)
        assert [graph.ids.index("ann"), graph.ids.index("bo")] in graph.edge_index.T.tolist()


def test_naming_the_columns_implies_a_header(tmp_path):
    edges = write_file(tmp_path / "e.csv", "a,b\nb,c\n")
    assert gs.Graph.from_tables(None, edges, source="a", target="b").ids == ["b", "c"]


@pytest.mark.parametrize("ids", [["a", "id", "c d"], ["1", "2"]])
@pytest.mark.parametrize("preamble", ["id", 'Sales report\n""\nid', "Sales report\nas of May\n\nID", "Node id"])
def test_list_of_ids_below_a_title(tmp_path, preamble, ids):
    path = write_file(tmp_path / "ids.csv", "\n".join([preamble, *ids]))
    (column,) = read_table(path, "id", allow_single_column=True)
    assert column.text.to_pylist() == ids


def test_very_long_cell(tmp_path):
    text = "word, " * 60_000 + "end"
    assert read_cells(write_file(tmp_path / "t.csv", f'id,text\n1,"{text}"\n2,b\n'))["text"] == [text, "b"]


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "id,a\n", "has no rows"),
        ("t.csv", "id,a", "has no rows"),
        ("t.csv", CLEAN_TEXT + "4,a,b,6\n", "line 5: '4,a,b,6' has 4 cells"),
        ("t.csv", CLEAN_TEXT + "4,a\n", "line 5: '4,a' has 2 cells"),
        ("t.csv", 'id,about\n1,a\n\n\n2,"b\nc\nd"\n3,e\n4,f\n5,g,h\n6,i\n', "line 10: '5,g,h' has 3 cells"),
        ("t.csv", 'id,a\n1,x\n2,"y\n3,z\n', "line 3: a quote opens"),
        ("t.csv", "a,b\n1,2,3\n4,5,6\n", "the header has 2 cells"),
        ("t.csv", "id,a,a\n1,2,3\n", "two columns named 'a'"),
        ("t.csv", "id,a\n1,2\n,3\n", "column 'id', row 2: an empty cell is not an id"),
        ("t.csv", CLEAN_TEXT + "Total,,12\n", "row 4: 'Total' looks like a row of totals"),
        ("t.csv", "id,a\n1,café\n".encode("latin-1"), "not UTF-8.*`encoding`"),
        ("t.csv", CLEAN_TEXT.encode("utf-16"), "not UTF-8"),
        ("t.csv", CLEAN_TEXT.encode("utf-16-le"), "not UTF-8"),
        ("t.csv", "name,color\nx,kara,red\ny,kati,blue\n", "the header has 2 cells"),
        ("t.csv", "a,likes,b\nc,likes,d\n", "may be a header or data"),
        ("t.csv.gz", gzip.compress(CLEAN_TEXT.encode(), mtime=0)[:-9], "cannot be read as CSV"),
    ],
)
def test_error_names_the_file_and_the_cause(tmp_path, name, contents, message):
    with pytest.raises(gs.InputError, match=f"{name}.*{message}"):
        gs.Graph.from_tables(write_file(tmp_path / name, contents), {"src": [1], "dst": [2]})


@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize("column", [1, 2])
@pytest.mark.parametrize("second_cell", ['"second', 'second"', '"second" cell', "no quote"])
def test_stray_quotes_never_merge_rows(tmp_path, delimiter, column, second_cell):
    rows = [["id", "a", "b"], *([str(index), "x", "y"] for index in range(1000))]
    rows[100][column] = '"first'
    rows[650][column] = second_cell
    path = write_file(tmp_path / "t.txt", "\n".join(map(delimiter.join, rows)))
    with pytest.raises(gs.InputError, match=r"line 101: a quote opens.*`quoting='off'`"):
        read_cells(path)
    assert read_cells(path, quoting="off")[rows[0][column]] == [row[column] for row in rows[1:]]


def test_quoted_cells_of_several_lines_are_kept(tmp_path):
    path = write_file(tmp_path / "a.csv", 'id,address\n1,"1 Main St\nSalem, OR"\n2,"a\nb\n"\n')
    assert read_cells(path)["address"] == ["1 Main St\nSalem, OR", "a\nb"]
    path = write_file(tmp_path / "b.tsv", 'id\ttext\n1\t"a\nb\tc"\n')
    assert read_cells(path, quoting="on")["text"] == ["a\nb\tc"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-8-sig"])
def test_encoding_option(tmp_path, encoding):
    for name, text in (("t.csv", "id,café\n1,é€\n"), ("t.jsonl", '{"id": 1, "café": "é€"}')):
        path = write_file(tmp_path / name, text.encode(encoding))
        assert read_cells(path, encoding=encoding) == {"id": ["1"], "café": ["é€"]}


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("0,1\n5,6\n", {"header": True}, {"0": ["5"], "1": ["6"]}),
        ("# a,b\n5,6\n", {"header": "on"}, {"a": ["5"], "b": ["6"]}),
        ("id,x\n5,6\n", {"header": "off"}, {"column0": ["id", "5"], "column1": ["x", "6"]}),
        ("id^x\n5,1^6,2\n", {"delimiter": "^"}, {"id": ["5,1"], "x": ["6,2"]}),
        ("id||x\n5||\n", {"delimiter": "||"}, {"id": ["5"], "x": [None]}),
        ("id§x\n5§6\n", {"delimiter": "§"}, {"id": ["5"], "x": ["6"]}),
        ("a,b\tc\n1,2\t3\n", {"delimiter": "\\t"}, {"a,b": ["1,2"], "c": ["3"]}),
        ("  1  10\n 10   1\n", {}, {"column0": ["1", "10"], "column1": ["10", "1"]}),
        ("land,2019,2020\nfr,5,6\n", {}, {"land": ["fr"], "2019": ["5"], "2020": ["6"]}),
        (",name,7\n0,id,x\n", {}, {"column0": ["0"], "name": ["id"], "7": ["x"]}),
        (",color\nkara,red\nbo,blue\n", {}, {"column0": ["kara", "bo"], "color": ["red", "blue"]}),
        ("id a b\n1  3\n", {}, {"id": ["1"], "a": [None], "b": ["3"]}),
        ("a,r,b\nb,r,a\n", {}, {"column0": ["a", "b"], "column1": ["r", "r"], "column2": ["b", "a"]}),
    ],
)
def test_delimiter_and_header(tmp_path, text, options, expected):
    assert read_cells(write_file(tmp_path / "t.txt", text), **options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoding": "rot13"}, "`encoding` takes a name"),
        ({"delimiter": '"'}, "`delimiter` must be text"),
        ({"header": "yes"}, "`header` must be one of"),
        ({"delimiter": ";"}, "`delimiter` applies to none of the input files"),
    ],
)
def test_invalid_or_unused_dialect_option_is_rejected(options, message):
    with pytest.raises(gs.InputError, match=message):
        gs.Graph.from_tables(None, {"src": [1], "dst": [2]}, **options)


@pytest.mark.parametrize(("suffix", "codec"), [("bz2", "bz2"), ("zst", "zstd"), ("lz4", "lz4"), ("br", "brotli")])
def test_compressed_text(tmp_path, suffix, codec):
    path = tmp_path / f"t.csv.{suffix}"
    with pa.output_stream(str(path), codec) as stream:
        stream.write(CLEAN_TEXT.encode())
    assert read_cells(path)["size"] == ["3", "4", "5"]


@pytest.mark.slow
def test_commands_apply_the_dialect_to_every_text_file(run_cli, shop, tmp_path):
    nodes, edges = shop
    tables = {"nodes": nodes.assign(city="Köln"), "edges": edges, "only": nodes[["id", "brand"]][:3]}
    for name, frame in tables.items():
        frame.to_csv(tmp_path / name, sep="^", encoding="utf-16", index=False)
    graph = ["--nodes", tmp_path / "nodes", "--edges", tmp_path / "edges"]
    assert "--encoding" in run_cli("info", *graph)[2]
    graph += ["--delimiter", "^", "--encoding", "utf-16", "--header", "on"]
    run_cli("train", *graph, "--epochs", 1, "--out", tmp_path / "model")
    run_cli("embed", tmp_path / "model", *graph, "--only", tmp_path / "only", "--out", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["id"].tolist() == nodes["id"][:3].tolist()


def test_a_first_row_with_one_year_is_ambiguous_unless_others_resemble_it(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("country,2020\nChad,3.5\nPeru,4.25\n")
    with pytest.raises(gs.InputError, match="may be a header with a year"):
        read_table(path, "nodes")
    path.write_text("Iran,2020\nChad,1987\nPeru,2003\n")
    assert len(read_table(path, "nodes")) == 3
