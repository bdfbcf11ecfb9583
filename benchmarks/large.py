"""Import a graph from make_graph.py, train for an epoch and predict every node, each as a command under --memory.

Prints each command's time and its peak of anonymous memory, which excludes mapped files. Linux only.
"""

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path

from common import print_header, print_row

# These need a graph that was made with --events.
OPTIONS_BY_TASK = {
    "link": "--task link",
    "rank": "--task rank --weight stars",
    "embed": "--task embed",
    "edge-label": "--label stars",
    "link-in-time": "--task link --time time",
    "edge-label-in-time": "--label stars --time time",
    "label-in-time": "--label y --split short_split --time time",
}
_LABEL_COLUMNS = ("y", "split", "short_split")
_POLL_SECONDS = 0.02


def measure_command(name: str, *arguments: object) -> None:
    start_time = time.perf_counter()
    peak_kib = 0
    with subprocess.Popen([sys.executable, "-m", "graphsage", *map(str, arguments)], stdout=sys.stderr) as process:
        while process.poll() is None:
            if match := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak_kib = max(peak_kib, int(match[1]))
            time.sleep(_POLL_SECONDS)
    if process.returncode:
        sys.exit(process.returncode)
    print_row(name, f"{time.perf_counter() - start_time:.1f} s", f"{peak_kib * 1024 / 1e9:.2f} GB")


def build_commands(directory: Path, *, model_options: str, store_options: str) -> dict[str, list[object]]:
    tables = ["--nodes", directory / "nodes.parquet", "--edges", directory / "edges.parquet"]
    store = ["--graph", directory / "store"]
    training = f"--label y --split short_split --ignore split --batch-size 1024 --epochs 1 {model_options}".split()
    commands = {
        "import": ["import", *tables, "--out", directory / "store", *store_options.split()],
        "train": ["train", *store, "--out", directory / "model", *training],
        "predict": ["predict", directory / "model", *store, "--out", directory / "predictions.parquet"],
        "similar": ["similar", directory / "link", *store, "--out", directory / "lists.parquet"],
    }
    for name, task_options in OPTIONS_BY_TASK.items():
        words = task_options.split()
        ignored = [f"--ignore={column}" for column in _LABEL_COLUMNS if column not in words]
        commands[name] = ["train", *store, "--out", directory / name, "--epochs", 1, *words, *ignored]
    return commands


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", type=Path, help="the directory that make_graph.py wrote; outputs go there too")
    parser.add_argument("--memory", default="2GB")
    parser.add_argument(
        "--commands",
        nargs="+",
        default=["import", "train", "predict"],
        help=f"also similar, {', '.join(OPTIONS_BY_TASK)}",
    )
    parser.add_argument(
        "--model", default="--layers 3 --hidden 256 --fanout 15,10,5 --sampler uniform", help="options for train"
    )
    parser.add_argument("--store", default="", help="options for import")
    options = parser.parse_args()
    commands = build_commands(options.graph, model_options=options.model, store_options=options.store)
    print_header("command", "time", "anonymous memory")
    for name in options.commands:
        measure_command(name, *commands[name], "--memory", options.memory)


if __name__ == "__main__":
    main()
