"""Markdown tables, timers and public datasets, for all benchmark scripts."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import pandas as pd

DEFAULT_DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"

Result = TypeVar("Result")


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print("|" + "---|" * len(names), flush=True)


def time_call(function: Callable[..., Result], *arguments: object, **keywords: object) -> tuple[Result, float]:
    """Return the function's result and its wall-clock seconds."""
    start_time = time.perf_counter()
    result = function(*arguments, **keywords)
    return result, time.perf_counter() - start_time


def measure_seconds(function: Callable[..., object], *arguments: object, **keywords: object) -> float:
    return time_call(function, *arguments, **keywords)[1]


def read_tables(directory: Path, *names: str) -> list[pd.DataFrame]:
    """Read `NAME.parquet` for each name."""
    return [pd.read_parquet(directory / f"{name}.parquet") for name in names]


@contextmanager
def start_server(*arguments: str | Path) -> Iterator[int]:
    """Run `graphsage serve` with `arguments` on a free loopback port, and yield the port."""
    command = [sys.executable, "-m", "graphsage", "serve", *arguments, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            announcement = next(line for line in server.stderr if line.startswith("Serving"))
            yield int(announcement.rpartition(":")[2])
        finally:
            server.kill()
