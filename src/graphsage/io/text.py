"""The reader for text files. It recognizes the conventions of graph tools, and reads anything else as CSV."""

import ast
import csv
import io
import logging
import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from graphsage.data.declarations import Declarations
from graphsage.errors import InputError, quote_value
from graphsage.io.base import BatchStream, ReadOptions, make_encoding_error, make_text_schema, open_text
from graphsage.io.csv import TextLayout, iter_text_batches, read_csv
from graphsage.io.delimiter import WHITESPACE, has_aligned_columns, infer_delimiter, select_data_lines
from graphsage.io.header import COMMENT_PATTERN
from graphsage.io.matrix_market import BANNER_PATTERN, read_matrix_market

logger = logging.getLogger(__name__)

_HEAD_CHARACTERS = 1 << 22

_GRAPH_MARKUP_PATTERN = re.compile(r"<\?xml |<graphml\b|<gexf\b|\*vertices\s|graph\s*\[\s*$", re.IGNORECASE)
_KONECT_PATTERN = re.compile(r"%\s*(?P<structure>sym|asym|bip)\s+\w+\s*")
_KONECT_HEADERS = ("source", "target", "weight", "time")
_NETWORKX_EDGE_PATTERN = re.compile(r"([^\s,]+)[ \t,]([^\s,]+)[ \t,](\{(?:'.*)?\})")

_MOVIELENS_DELIMITER = "::"
_MOVIELENS_HEADERS = {
    "ratings": ("userId", "movieId", "rating", "timestamp"),
    "tags": ("userId", "movieId", "tag", "timestamp"),
    "movies": ("movieId", "title", "genres"),
    "users": ("userId", "gender", "age", "occupation", "zip"),
}
_MOVIELENS_CODES = frozenset({"occupation", "zip"})


def read_text(path: Path, options: ReadOptions) -> BatchStream:
    """Choose the parser from the first lines of the file, and from the options that the user set."""
    dialect = options.dialect
    lines = _read_head(path, dialect.encoding)
    data_lines = select_data_lines(lines)
    if _GRAPH_MARKUP_PATTERN.match(lines[0]):
        raise InputError(f"{path} is markup, not a table. Give a GraphML, GEXF or GML file as `graph`.")
    if BANNER_PATTERN.match(lines[0]):
        return read_matrix_market(path, options)
    if dialect.header != "on":
        if konect := _KONECT_PATTERN.fullmatch(lines[0]):
            return _read_konect(path, options, lines, konect["structure"])
        if dialect.delimiter is None and data_lines and all(map(_NETWORKX_EDGE_PATTERN.fullmatch, data_lines)):
            return _read_networkx_edge_list(path, options)

    try:
        delimiter = dialect.delimiter
        if delimiter is None and _has_double_colons(path, data_lines):
            delimiter = _MOVIELENS_DELIMITER
        if delimiter is None:
            has_quotes = dialect.quoting != "off"
            delimiter = infer_delimiter(lines, allow_single_column=options.allow_single_column, has_quotes=has_quotes)
        if delimiter == " " and has_aligned_columns(lines):
            delimiter = WHITESPACE
        stream = read_csv(path, options, lines, delimiter)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as CSV: {error}. Export it again.") from None
    return _set_movielens_headers(path, stream) if delimiter == _MOVIELENS_DELIMITER else stream


def _read_head(path: Path, encoding: str | None) -> list[str]:
    with open_text(path, encoding) as file:
        text = file.read(_HEAD_CHARACTERS)
        lines = io.StringIO(text, newline="").readlines()
        if file.read(1) and len(lines) > 1:
            lines.pop()  # It may be incomplete.
    if not text.strip():
        raise InputError(f"{path} is empty.")
    if "\0" in lines[0]:  # UTF-16 without a byte-order mark is also valid UTF-8.
        raise make_encoding_error(path, encoding)
    return lines


def _set_headers(stream: BatchStream, headers: tuple[str, ...], declared: Declarations) -> BatchStream:
    """Give names to the columns of a file without a header. "column0" and so on still refer to them."""
    aliases = {f"column{index}": header for index, header in enumerate(headers)}
    return replace(stream, headers=list(headers), declared=replace(declared, aliases=aliases))


def _has_double_colons(path: Path, data_lines: list[str]) -> bool:
    if not data_lines or not all(_MOVIELENS_DELIMITER in line for line in data_lines):
        return False
    # IPv6 addresses and qualified names also have double colons, but then every line has another delimiter.
    has_other_delimiter = any(all(other in line for line in data_lines) for other in ",;|\t ")
    starts_with_number = all(line.partition(_MOVIELENS_DELIMITER)[0].isdigit() for line in data_lines)
    return not has_other_delimiter or (starts_with_number and ".dat" in path.suffixes)


def _set_movielens_headers(path: Path, stream: BatchStream) -> BatchStream:
    headers = next((headers for name, headers in _MOVIELENS_HEADERS.items() if name in path.name.lower()), ())
    if any(stream.headers) or len(headers) != len(stream.headers):
        return stream
    return _set_headers(stream, headers, Declarations(categorical=_MOVIELENS_CODES.intersection(headers)))


def _read_konect(path: Path, options: ReadOptions, lines: list[str], structure: str) -> BatchStream:
    """Read a KONECT edge list, whose first comment says whether the graph is undirected, directed or bipartite."""
    first_row = next((index for index, line in enumerate(lines) if line.strip() and line[0] != "%"), None)
    if first_row is None:
        raise InputError(f"{path} has comments but no edges.")
    delimiter = options.dialect.delimiter
    cells = lines[first_row].split(delimiter if delimiter and delimiter.strip() else None)
    if not 2 <= len(cells) <= len(_KONECT_HEADERS):
        raise InputError(f"{path}, line {first_row + 1}: a KONECT edge has 2 to 4 values, not {len(cells)}.")
    if structure == "asym":
        logger.info(f"{path} lists directed edges. Their direction is only used with `directed`.")
    layout = TextLayout(path, options.dialect, (delimiter or "").strip() or WHITESPACE, len(cells), first_row)
    stream = BatchStream.from_text([""] * len(cells), iter_text_batches(layout))
    declared = Declarations.from_endpoints(is_bipartite=structure == "bip")
    return _set_headers(stream, _KONECT_HEADERS[: len(cells)], declared)


def _read_networkx_edge_list(path: Path, options: ReadOptions) -> BatchStream:
    """Read lines such as `0 2 {'weight': 2}`. NetworkX's own parser skips malformed lines and reorders the rest."""
    rows = []
    with open_text(path, options.dialect.encoding) as file:
        for line_number, line in enumerate(file, 1):
            if not line.strip() or COMMENT_PATTERN.match(line):
                continue
            row = _parse_networkx_edge(line.strip())
            if row is None:
                raise InputError(
                    f"{path}, line {line_number}: {quote_value(line.strip())} is not a source, a target and a dict "
                    "of plain values. Write it again with networkx.to_pandas_edgelist."
                )
            rows.append(row)
    headers = list(dict.fromkeys(header for row in rows for header in row))
    columns = [pa.array([row.get(header, "") for row in rows], pa.large_string()) for header in headers]
    stream = BatchStream.from_text(headers, iter([pa.record_batch(columns, make_text_schema(len(headers)))]))
    return _set_headers(stream, tuple(headers), Declarations.from_endpoints(is_bipartite=False))


def _parse_networkx_edge(line: str) -> dict[str, str] | None:
    match = _NETWORKX_EDGE_PATTERN.fullmatch(line)
    if match is None:
        return None
    source, target, literal = match.groups()
    try:
        attributes = dict(ast.literal_eval(literal))
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return None
    row = {"source": source, "target": target}
    for name, value in attributes.items():
        row[f"{name} attribute" if name in row else str(name)] = "" if value is None else str(value)
    return row
