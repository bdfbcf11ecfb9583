"""Run graphsage and its peers side by side, one process at a time, and print a Markdown table.

Every peer runs under two allocator settings and keeps its better result; graphsage runs under the default.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from common import DEFAULT_DATA_DIRECTORY, print_header, print_row, read_tables

SCRIPT_DIRECTORY = Path(__file__).parent
# Page faults are expensive, and keeping freed memory halves some peers' times.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000"}
MEMORY_LIMIT_BYTES = 20 * 2**30
TIMEOUT_SECONDS = 90
# A slower job is not limited by page faults, so it is not repeated with the other allocator setting.
MAX_REPEATED_SECONDS = 15
SAMPLING_LIBRARIES = ["graphsage", "dgl", "dgl-graphbolt", "pyg"]

Results = dict[str, dict[str, float]]  # Measurements by library.


def run_process(command: Sequence[object], environment: dict[str, str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        list(map(str, command)),
        env=os.environ | environment,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES)),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=True,
    )


def find_interpreter(options: Namespace, library: str, *, uses_sampler: bool) -> Path:
    """Only PyG's sampler needs its older environment; its layers are faster in the current one."""
    if library.startswith("dgl"):
        return options.peers / "dgl" / "bin" / "python"
    if library == "pyg" and uses_sampler:
        return options.peers / "pyg" / "bin" / "python"
    return Path(sys.executable)


def compare_libraries(
    options: Namespace, script: str, libraries: Sequence[str], *arguments: object, uses_sampler: bool = False
) -> Results:
    """Return each library's best time and least memory. graphsage runs once before and once after the peers."""
    own_runs = [(library, {}) for library in libraries if library.startswith("graphsage")]
    peers = [library for library in libraries if not library.startswith("graphsage")]
    peer_runs = [(library, environment) for library in peers for environment in ({}, KEEP_FREED_MEMORY)]
    results: Results = {}
    for library, environment in (*own_runs, *peer_runs, *own_runs):
        if environment and (library not in results or results[library]["seconds"] > MAX_REPEATED_SECONDS):
            continue
        interpreter = find_interpreter(options, library, uses_sampler=uses_sampler)
        try:
            process = run_process([interpreter, SCRIPT_DIRECTORY / script, library, *arguments], environment)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            cause = str(error.stderr or error).strip().splitlines()[-1]
            print(f"  {library} failed: {cause[:160]}", file=sys.stderr)
            continue
        result = json.loads(process.stdout.splitlines()[-1])
        print(f"  {library} {arguments} {environment} {result}", file=sys.stderr)
        previous = results.get(library, result)
        results[library] = {name: min(value, previous[name]) for name, value in result.items()}
    return results


def format_measurement(value: float, measurement: str) -> str:
    if measurement == "added_mib":
        return f"{value:,.0f} MiB"
    return f"{value * 1000:,.4g} ms" if value < 1 else f"{value:.2f} s"


def print_results(job: str, results: Results, measurement: str = "seconds") -> None:
    values = {library: result[measurement] for library, result in results.items()}
    peers = sorted((library for library in values if not library.startswith("graphsage")), key=values.__getitem__)
    peer_cells = ", ".join(f"{peer} {format_measurement(values[peer], measurement)}" for peer in peers)
    for library in sorted(values.keys() - set(peers)):
        variant = library.removeprefix("graphsage").replace("-", ", ")
        ratio = f"{values[peers[0]] / values[library]:.1f}x" if peers else "no peer finished"
        print_row(job + variant, format_measurement(values[library], measurement), peer_cells, ratio)


def benchmark_products(options: Namespace) -> None:
    for precision in options.precision:
        steps = compare_libraries(
            options, "products.py", SAMPLING_LIBRARIES, options.graph, "train", precision, uses_sampler=True
        )
        print_results(f"training step, {precision}", steps)
        print_results(f"memory that training adds, {precision}", steps, "added_mib")
        libraries = ["graphsage", "dgl", "dgl-int32", "pyg"]
        inference = compare_libraries(options, "products.py", libraries, options.graph, "infer", precision)
        print_results(f"exact inference, {precision}", inference)


def benchmark_pairs(options: Namespace) -> None:
    for job in ("link", "embed"):
        results = compare_libraries(
            options, "products.py", SAMPLING_LIBRARIES, options.graph, job, "fp32", uses_sampler=True
        )
        print_results(f"{job} step, fp32", results)


def benchmark_temporal(options: Namespace) -> None:
    for strategy in ("uniform", "last"):
        results = compare_libraries(
            options, "temporal.py", ["graphsage", "pyg"], options.graph, strategy, uses_sampler=True
        )
        print_results(f"sampling by time, {strategy}", results)


def benchmark_command(options: Namespace) -> None:
    """Time the same graph and model through `graphsage train`, from Parquet, beside the explicit loop."""
    tables = ["--nodes", options.graph / "nodes.parquet", "--edges", options.graph / "edges.parquet"]
    model_options = (
        "--label y --ignore short_split --layers 3 --hidden 256 --fanout 15,10,5 --batch-size 1024 --epochs 1 "
        "--precision fp32 --sampler uniform"
    )
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "graphsage", "train", *tables, "--out", f"{directory}/model"]
        log = run_process([*command, *model_options.split()], {}).stderr
    loop = compare_libraries(options, "products.py", ["graphsage"], options.graph, "train", "fp32")["graphsage"]
    seconds = float(re.findall(r"([\d.]+) s (?:a|per) step", log)[0])
    print_results("step of `graphsage train`", {"graphsage": {"seconds": seconds}, "the explicit loop": loop})


def benchmark_full_batch(options: Namespace) -> None:
    for name in ("cora", "amazon_photo"):
        nodes, edges = read_tables(options.data / name, "nodes", "edges")
        x = np.stack(nodes["x"])
        pairs = edges[["src", "dst"]].to_numpy().T
        libraries = ["graphsage", "dgl", "pyg"]
        if x.mean() < 0.1:  # Sparse input slows DGL down on denser features, and PyG does not accept it.
            libraries += ["graphsage-sparse", "dgl-sparse"]
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            y = np.unique(nodes["label"], return_inverse=True)[1]
            train_nodes = np.flatnonzero(nodes["split"] == "train")
            np.savez(file, x=x, edges=np.hstack([pairs, pairs[::-1]]), y=y, train=train_nodes)
            file.flush()
            print_results(f"200 epochs, {name}", compare_libraries(options, "full_batch.py", libraries, file.name))


def list_layer_peers(shape: str, aggr: str) -> list[str]:
    """PyG is fastest on a CSR matrix for mean and max, except perhaps on a small graph."""
    if aggr not in ("mean", "max"):
        return [] if shape == "images" else ["pyg"]
    return {"images": ["tgraphx"], "small": ["pyg", "pyg-csr"]}.get(shape, ["pyg-csr"])


def benchmark_layers(options: Namespace) -> None:
    for shape in options.shape:
        for aggr in options.aggr:
            peers = list_layer_peers(shape, aggr)
            if not peers:
                continue
            results = compare_libraries(options, "layer.py", ["graphsage", *peers], shape, aggr, options.peers)
            print_results(f"{aggr}, {shape}", results)
            if shape == "images":
                print_results(f"{aggr}, {shape}, memory", results, "added_mib")


SUITES = {
    "products": benchmark_products,
    "pairs": benchmark_pairs,
    "temporal": benchmark_temporal,
    "command": benchmark_command,
    "full-batch": benchmark_full_batch,
    "layers": benchmark_layers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--peers", type=Path, required=True, help="the directory that setup_peers.sh filled")
    parser.add_argument("--graph", type=Path, help="the directory that make_graph.py wrote")
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA_DIRECTORY, help="the public datasets")
    parser.add_argument("--precision", nargs="+", default=["fp32", "bf16"])
    parser.add_argument("--shape", nargs="+", default=["usual", "skewed", "small", "images"])
    parser.add_argument(
        "--aggr", nargs="+", default=["mean", "max", "std", "softmax", "max+sum+mean", "softmax+std", "lstm"]
    )
    options = parser.parse_args()
    print_header("job", "graphsage", "peers, best first", "ratio")
    for suite in options.suites:
        SUITES[suite](options)


if __name__ == "__main__":
    main()
