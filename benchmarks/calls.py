"""Time every Python call and every route, on the files and models that `commands.py --keep DIRECTORY` left."""

import argparse
import http.client
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import pandas as pd
from commands import SHAPES
from common import measure_seconds, print_header, print_row, start_server

import graphsage as gs

Jobs = dict[str, Callable[[], object]]
Body = dict[str, object]

ROUTES_BY_MODEL = {"model": ("/predict", "/embed", "/explain"), "links": ("/recommend", "/similar", "/score")}


def print_timings(shape_name: str, jobs: Jobs) -> None:
    for name, job in jobs.items():
        print_row(shape_name, name, *(f"{1000 * measure_seconds(job):,.0f}" for _ in range(2)))


def list_python_jobs(directory: Path) -> Jobs:
    read_graph = partial(gs.Graph.from_tables, directory / "nodes.csv", directory / "edges.csv")
    graph = read_graph()
    model = gs.load(directory / "model")
    link_model = gs.load(directory / "links")
    only = directory / "ids.csv"
    return {
        "from_tables": read_graph,
        "load": partial(gs.load, directory / "model"),
        "predict": partial(model.predict, graph),
        "predict, one node": partial(model.predict, graph, ["n150"]),
        "embed": partial(model.embed, graph),
        "evaluate": partial(model.evaluate, graph),
        "explain": partial(model.explain, graph, "n0"),
        "pairs": partial(link_model.predict, graph, pairs=directory / "pairs.csv"),
        "recommend": partial(link_model.recommend, graph, only=only),
        "similar": partial(link_model.similar, graph, only=only),
        "bundles": partial(link_model.bundles, graph, only=only),
    }


def post_request(port: int, route: str, body: Body) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", route, json.dumps(body))
    response = connection.getresponse()
    content = response.read()
    if response.status != http.HTTPStatus.OK:
        raise RuntimeError(content)


def iter_new_nodes(directory: Path) -> Iterator[Body]:
    row = pd.read_csv(directory / "nodes.csv", nrows=1).to_dict("records")[0]
    for index in count():
        node_id = f"new{index}"
        yield {"nodes": [row | {"id": node_id}], "edges": [[node_id, f"n{other}"] for other in range(100, 120)]}


def list_route_jobs(port: int, route: str, new_nodes: Iterator[Body]) -> Jobs:
    query = {"pairs": [["n150", "n151"]]} if route == "/score" else {"ids": ["n150"]}

    def query_new_node() -> None:
        post_request(port, route, next(new_nodes) | (query if route == "/score" else {}))

    def update_and_query() -> None:
        post_request(port, "/update", next(new_nodes))
        post_request(port, route, query)

    jobs = {route: partial(post_request, port, route, query), f"/update, {route}": update_and_query}
    return jobs if route == "/neighbours" else jobs | {f"{route}, new node": query_new_node}


def benchmark_routes(shape_name: str, directory: Path) -> None:
    new_nodes = iter_new_nodes(directory)
    tables = ["--nodes", directory / "nodes.csv", "--edges", directory / "edges.csv"]
    for model_name, routes in ROUTES_BY_MODEL.items():
        start_time = time.perf_counter()
        with (
            tempfile.TemporaryDirectory() as state_directory,
            start_server(directory / model_name, *tables, "--state", state_directory) as port,
        ):
            print_row(shape_name, f"start, {model_name}", f"{1000 * (time.perf_counter() - start_time):,.0f}", "")
            for route in (*routes, "/neighbours"):
                print_timings(shape_name, list_route_jobs(port, route, new_nodes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    options = parser.parse_args()
    print_header("shape", "job", "first call, ms", "second call, ms")
    for shape_name in options.shapes:
        print_timings(shape_name, list_python_jobs(options.directory / shape_name))
        benchmark_routes(shape_name, options.directory / shape_name)


if __name__ == "__main__":
    main()
