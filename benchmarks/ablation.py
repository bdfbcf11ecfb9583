"""Time a whole fit with each specialized CPU kernel replaced by its plain form, in CPU seconds.

Each kernel is timed on the job that favors it most. One that saves under about 10% there is not worth its code.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from common import DEFAULT_DATA_DIRECTORY, print_header, print_row

import graphsage as gs
from graphsage.kernels import cpu, matmul, reference

NODE_COUNT = 20_000

# For each kernel: its job, and the replacements that disable it.
ABLATIONS: dict[str, tuple[str, dict[str, object]]] = {
    "fused product": (
        "sampled",
        {"kernels.cpu.apply_linear": partial(reference.apply_linear, activation_kernel=cpu.apply_activation)},
    ),
    "masked gradients": (
        "sampled",
        {"kernels.cpu.compute_masked_weight_grad": lambda *arguments: compute_plain_weight_grad(*arguments)},
    ),
    "weight gradient": ("deep", {"kernels.cpu.multiply_transposed": matmul.multiply_transposed}),
    "binary features": ("amazon_photo", {"nn.linear_operator.MIN_PACKED_DENSITY": 2}),
}


def compute_plain_weight_grad(grad: torch.Tensor, mask: torch.Tensor, scale: float, x: torch.Tensor) -> tuple:
    masked_grad = torch.empty_like(grad)
    cpu.apply_mask(grad, mask, scale, masked_grad)
    return cpu.multiply_transposed(masked_grad, x), masked_grad.sum(0)


def build_jobs(data_directory: Path) -> dict[str, Callable[..., gs.Model]]:
    graph = gs.Graph(torch.randn(NODE_COUNT, 100), torch.randint(NODE_COUNT, (2, 20 * NODE_COUNT)))
    classes = torch.randint(10, (NODE_COUNT,))
    fit = partial(gs.fit, known_labels=False, estimator="network", quiet=True)
    full_batch = partial(fit, sampler="none", hidden=64, layers=2, aggr="mean", dropout=0.5, lr=0.01, residual=False)
    jobs = {
        "sampled": partial(fit, graph, label=classes, fanout=[15, 10, 5], hidden=256, batch_size=1024, epochs=1),
        "deep": partial(full_batch, graph, label=classes, hidden=256, norm="layer_norm", epochs=12),
    }
    photo_directory = data_directory / "amazon_photo"
    photo = gs.Graph.from_tables(photo_directory / "nodes.parquet", photo_directory / "edges.parquet")
    jobs["amazon_photo"] = partial(full_batch, photo, label="label", norm="none", epochs=100)
    return jobs


def measure_cpu_seconds(job: Callable[[], object], replacements: dict[str, object]) -> float:
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(mock.patch(f"graphsage.{name}", replacement))
        start_time = time.process_time()
        job()
        return time.process_time() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA_DIRECTORY)
    jobs = build_jobs(parser.parse_args().data)
    print_header("kernel", "job", "with it", "without it")
    for kernel, (job_name, replacements) in ABLATIONS.items():
        job = jobs[job_name]
        job(epochs=1)  # Compiles the kernels.
        enabled_seconds = measure_cpu_seconds(job, {})
        disabled_seconds = measure_cpu_seconds(job, replacements)
        print_row(kernel, job_name, f"{enabled_seconds:.2f} s", f"{disabled_seconds:.2f} s")


if __name__ == "__main__":
    main()
