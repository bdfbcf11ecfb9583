"""Timing for the scripts that `run.py` launches. It also runs in the peers' environments, so it needs only PyTorch."""

import json
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import torch

_TIME_BUDGET_SECONDS = 25  # A job this slow needs neither warm-up nor repetition.


def _read_process_mib(field: str) -> float:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024


def report_timing(job: Callable[[], object], *, repeats: int, warmups: int) -> None:
    """Print one JSON line with the job's median seconds, and the peak memory that it added, warm-ups included."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    initial_mib = _read_process_mib("VmRSS")
    durations = []
    for _ in range(warmups + repeats):
        start_time = time.perf_counter()
        job()
        durations.append(time.perf_counter() - start_time)
        if sum(durations) > _TIME_BUDGET_SECONDS:
            break
    seconds = statistics.median(durations[warmups:] or [min(durations)])
    print(json.dumps({"seconds": seconds, "added_mib": _read_process_mib("VmHWM") - initial_mib}))


def create_adam(parameters: Iterable[torch.Tensor], lr: float) -> torch.optim.Adam:
    """Return the fastest Adam that this version of PyTorch has for the CPU."""
    if torch.__version__ >= "2.4":
        return torch.optim.Adam(parameters, lr, fused=True)
    return torch.optim.Adam(parameters, lr, foreach=True)
