"""The reader for Cytoscape's simple interaction format: a source, an interaction and any number of targets."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from graphsage.data.declarations import Declarations
from graphsage.errors import InputError, quote_value
from graphsage.io.base import BatchStream, ReadOptions, make_text_schema, open_text

_HEADERS = ["source", "interaction", "target"]


def read_sif(path: Path, options: ReadOptions) -> BatchStream:
    """Return one row for each target. A line with only a node gives a row without a target."""
    with open_text(path, options.dialect.encoding) as file:
        lines = file.readlines()
    # As in Cytoscape, spaces only separate the values of a file that has no tab.
    delimiter = options.dialect.delimiter or ("\t" if any("\t" in line for line in lines) else None)
    first_row = 1 if options.dialect.header == "on" else 0
    rows = []
    for line_number, line in enumerate(lines[first_row:], first_row + 1):
        cells = [cell for cell in line.strip().split(delimiter) if cell]
        if len(cells) == 2:
            raise InputError(f"{path}, line {line_number}: {quote_value(line.strip())} has no target.")
        if len(cells) == 1:
            rows.append((cells[0], "", ""))
        rows += [(cells[0], cells[1], target) for target in cells[2:]]
    columns = [pa.array([row[index] for row in rows], pa.large_string()) for index in range(len(_HEADERS))]
    stream = BatchStream.from_text(_HEADERS, iter([pa.record_batch(columns, make_text_schema(len(_HEADERS)))]))
    return replace(stream, declared=Declarations.from_endpoints(is_bipartite=False))
