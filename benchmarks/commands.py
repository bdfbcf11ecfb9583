"""Time every command, from process start to written output, on awkward CSV files that nothing was tuned on.

All have text ids and skewed degrees. Training is short, so that the rest of each command shows. The peer is
`pyg_commands.py`, and `floor` only imports PyTorch and reads the files.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
from common import print_header, print_row, time_call


class Shape(NamedTuple):
    node_count: int
    edge_count: int | None  # None makes a star around the first node.
    number_column_count: int = 8
    class_count: int = 10
    words_per_text: int = 6


SHAPES = {
    "tiny": Shape(200, 1000),
    "usual": Shape(30_000, 300_000),
    "large": Shape(300_000, 3_000_000),
    "wide": Shape(3000, 30_000, number_column_count=5000),
    "classes": Shape(30_000, 300_000, class_count=1000),
    "text": Shape(30_000, 300_000, words_per_text=500),
    "hub": Shape(1_000_001, None),
}
GRAPH = "--nodes nodes.csv --edges edges.csv"
NETWORK = "--layers 2 --hidden 64 --dropout 0.5 --aggr mean --lr 0.01 --residual off --norm none --precision fp32"
COMMANDS = {
    "floor": None,
    "info": f"info {GRAPH}",
    "import": f"import {GRAPH} --out store",
    "train": f"train {GRAPH} --label kind {NETWORK} --known-labels off --sampler none --epochs 20 --out model",
    "predict": f"predict model {GRAPH} --out out.csv",
    "embed": f"embed model {GRAPH} --out out.parquet",
    "evaluate": f"evaluate model {GRAPH}",
    "explain": f"explain model {GRAPH} --node n0",
    "export": "export model --out model.onnx",
    "train links": f"train {GRAPH} --task link --ignore kind {NETWORK} --node-vectors off --epochs 2 --out links",
    "pairs": f"predict links {GRAPH} --pairs pairs.csv --out out.csv",
    "recommend": f"recommend links {GRAPH} --only ids.csv --out out.csv",
    "similar": f"similar links {GRAPH} --only ids.csv --out out.csv",
    "bundles": f"bundles links {GRAPH} --only ids.csv --out out.csv",
}
COMMANDS_WITHOUT_PEER = ("info", "import", "export", "bundles")
PEER_SCRIPT = Path(__file__).resolve().with_name("pyg_commands.py")


def write_tables(directory: Path, shape: Shape) -> None:
    rng = np.random.default_rng(1)
    node_count = shape.node_count
    ids = pa.array([f"n{index}" for index in range(node_count)])
    classes = np.arange(node_count) % shape.class_count
    vocabulary = pa.array([f"w{index}" for index in range(50_000)])
    word_indices = rng.zipf(1.3, node_count * shape.words_per_text) + classes.repeat(shape.words_per_text)
    word_offsets = np.arange(node_count + 1) * shape.words_per_text
    word_lists = pa.ListArray.from_arrays(word_offsets, vocabulary.take(word_indices % len(vocabulary)))
    columns = {
        "id": ids,
        "kind": pa.array([f"k{index}" for index in range(shape.class_count)]).take(classes),
        "about": pyarrow.compute.binary_join(word_lists, " "),
        "since": np.datetime64("2020-01-01") + rng.integers(2000, size=node_count),
    }
    for index in range(shape.number_column_count):
        columns[f"c{index}"] = rng.normal(classes % (index + 2), 3).round(3)
    if shape.edge_count is None:
        sources = np.zeros(node_count - 1, int)
        targets = np.arange(1, node_count)
    else:
        sources = (node_count * rng.random(shape.edge_count) ** 3).astype(int)
        targets = (sources + shape.class_count * rng.integers(node_count, size=shape.edge_count)) % node_count
    edges = pa.table({"src": ids.take(sources), "dst": ids.take(targets)})
    tables = {"nodes": pa.table(columns), "edges": edges, "pairs": edges[:10_000], "ids": pa.table({"id": ids[:1000]})}
    for name, table in tables.items():
        pyarrow.csv.write_csv(table, directory / f"{name}.csv")


def time_process(arguments: list[str], directory: Path, timeout: float) -> str:
    """Return the seconds, or the reason for a failure."""
    try:
        process, seconds = time_call(
            subprocess.run, [sys.executable, *arguments], cwd=directory, capture_output=True, text=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        return f"over {timeout:g}"
    return process.stderr.splitlines()[-1][:80] if process.returncode else f"{seconds:.1f}"


def benchmark_shape(shape_name: str, directory: Path, options: argparse.Namespace) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    write_tables(directory, SHAPES[shape_name])
    for name in options.commands:
        own_cell = ""
        peer_cell = ""
        if COMMANDS[name] is not None:
            own_cell = time_process(["-m", "graphsage", *COMMANDS[name].split()], directory, options.timeout)
        if name not in COMMANDS_WITHOUT_PEER and not options.no_peer:
            peer_cell = time_process([str(PEER_SCRIPT), name], directory, options.timeout)
        print_row(shape_name, name, own_cell, peer_cell)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--keep", type=Path, help="a directory in which to leave the files")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each command")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    print_header("shape", "command", "graphsage, s", "pandas and PyG, s")
    for shape_name in options.shapes:
        with tempfile.TemporaryDirectory() as temporary_directory:
            benchmark_shape(shape_name, (options.keep or Path(temporary_directory)) / shape_name, options)


if __name__ == "__main__":
    main()
