"""Time `train` and `predict` on a generated database of ten tables. Prints one JSON line for each command.

At `--scale 1` the database has 10M rows, from which 1M churn labels are derived.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from graphsage.datasets.synthetic_orders import generate_orders, write_sqlite

CUSTOMER_COUNT = 135_000
ORDERS_PER_DAY = 0.07
POLL_SECONDS = 0.05
LABEL_OPTIONS = ["--node-type", "customers", "--label-event", "orders", "--label-aggregate", "none", "--horizon", "60d"]


def write_database(path: Path, scale: float) -> None:
    tables = generate_orders(round(scale * CUSTOMER_COUNT), orders_per_day=ORDERS_PER_DAY)
    print(json.dumps({"tables": len(tables), "rows": sum(map(len, tables.values()))}))
    if path.suffix == ".sqlite":
        write_sqlite(tables, path)
        return
    path.mkdir()
    for name, table in tables.items():
        table.to_parquet(path / f"{name}.parquet")


def read_anonymous_bytes(process_id: int) -> int:
    """Return the resident memory without mapped files, such as spill files, which the system can drop at any time."""
    match = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process_id}/status").read_text())
    return 1024 * int(match[1]) if match else 0


def time_command(arguments: list[str]) -> None:
    start_time = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "graphsage", *arguments], stdout=sys.stderr)
    peak_bytes = 0
    while True:
        peak_bytes = max(peak_bytes, read_anonymous_bytes(process.pid))
        process_id, status, usage = os.wait4(process.pid, os.WNOHANG)
        if process_id:
            break
        time.sleep(POLL_SECONDS)
    if status:
        sys.exit(f"{arguments[0]} failed with wait status {status}")
    measurements = {
        "command": arguments[0],
        "seconds": round(time.perf_counter() - start_time, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_gb": round(peak_bytes / 1e9, 2),
        "peak_gb_with_mapped_files": round(usage.ru_maxrss * 1024 / 1e9, 2),
    }
    print(json.dumps(measurements), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="Keeps the database between runs.")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--format", choices=["sqlite", "parquet"], default="sqlite")
    parser.add_argument("--memory", default="4GB")
    parser.add_argument("--generate-only", action="store_true")
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    database = options.directory / f"shop-{options.scale}.{options.format}"
    if options.generate_only:
        write_database(database, options.scale)
        return
    if not database.exists():
        # A child process starts with the peak memory of its parent, which must therefore stay small.
        subprocess.run([sys.executable, *sys.argv, "--generate-only"], check=True)
    model = str(options.directory / f"churn-{options.scale}")
    common = ["--database", str(database), "--memory", options.memory]
    time_command(["train", *common, *LABEL_OPTIONS, "--out", model])
    time_command(["predict", model, *common, "--out", f"{model}.parquet"])


if __name__ == "__main__":
    main()
