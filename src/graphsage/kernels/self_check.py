"""A comparison of a backend's kernels with `reference` on one small input, before a device is first used."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from graphsage.errors import InputError
from graphsage.kernels import reference
from graphsage.kernels.backend import MASK_ROWS, REDUCTIONS, Activation, Backend
from graphsage.kernels.csr import CSR
from graphsage.storage.atomic import replace_file_atomically

_NODE_COUNT = 37
_WIDTH = 19
_HUB_DEGREE = 1100  # Enough to be split into tiles, which other programs reduce.
# Relative to the largest expected value. Integer results must be equal.
_TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 3e-2}


class _Inputs:
    """The same pseudo-random arguments on any device, drawn without touching the global random state."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        generator = torch.Generator().manual_seed(0)
        degrees = torch.arange(_NODE_COUNT, device="cpu") % 9
        degrees[1] = _HUB_DEGREE
        indptr = functional.pad(degrees.cumsum(0), (1, 0))
        edge_count = int(indptr[-1])
        indices = torch.randint(_NODE_COUNT, (edge_count,), generator=generator, dtype=torch.int32, device="cpu")
        self.matrix = CSR(indptr.to(device), indices.to(device), _NODE_COUNT)
        self.rows = torch.arange(_NODE_COUNT, dtype=torch.int32, device=device)
        # Values that bf16 holds exactly, so that every backend finds the same ties.
        self.x = (torch.randint(-64, 64, (_NODE_COUNT, _WIDTH), generator=generator, device="cpu") / 32).to(
            device, dtype
        )
        self.weights = (torch.randint(1, 5, (edge_count,), generator=generator, device="cpu") / 4).to(device)


def _run_gather_sum(backend: Backend, inputs: _Inputs) -> list[Tensor]:
    out = torch.empty_like(inputs.x)
    backend.gather_sum(inputs.matrix, inputs.x, out, weights=inputs.weights)
    return [out]


def _run_reduce_neighbors(backend: Backend, inputs: _Inputs) -> list[Tensor]:
    x = inputs.x.clone().requires_grad_()
    temperature = torch.ones(_WIDTH, dtype=torch.float32, device=x.device)
    out = backend.reduce_neighbors(inputs.matrix, x, REDUCTIONS, weights=inputs.weights, temperature=temperature)
    (grad,) = torch.autograd.grad(out, x, inputs.x.repeat(1, len(REDUCTIONS)))
    return [*out.detach().split(_WIDTH, dim=1), grad]


def _run_activation(backend: Backend, inputs: _Inputs) -> list[Tensor]:
    activated = inputs.x.clone()
    mask = torch.zeros(-(-_NODE_COUNT // MASK_ROWS), _WIDTH, dtype=torch.int32, device=activated.device)
    backend.apply_activation(activated, None, mask, Activation(dropout=0.5, seed=1))
    masked = torch.empty_like(activated)
    backend.apply_mask(inputs.x, mask, 2.0, masked)
    return [activated, masked]


def _run_sample_neighbors(backend: Backend, inputs: _Inputs) -> list[Tensor]:
    samples = [
        backend.sample_neighbors(inputs.matrix, inputs.rows, fanout=5, key=1),
        backend.sample_neighbors(inputs.matrix, inputs.rows, fanout=5, key=1, labor=True),
        backend.sample_neighbors(inputs.matrix, inputs.rows, fanout=-1, key=0),
    ]
    return [tensor for sample in samples for tensor in (sample.matrix.indptr, sample.matrix.indices)]


def _run_search_rows(backend: Backend, inputs: _Inputs) -> list[Tensor]:
    times = torch.arange(inputs.matrix.nnz, dtype=torch.float64, device=inputs.rows.device)
    bounds = inputs.matrix.indptr[:-1].double() + 2.5
    return [backend.search_rows(inputs.matrix, times, inputs.rows, bounds)]


_CHECKS: dict[str, Callable[[Backend, _Inputs], list[Tensor]]] = {
    "gather_sum": _run_gather_sum,
    "reduce_neighbors": _run_reduce_neighbors,
    "apply_activation": _run_activation,
    "sample_neighbors": _run_sample_neighbors,
    "search_rows": _run_search_rows,
}


def find_mismatches(backend: Backend, device: torch.device) -> list[str]:
    """Return the names of the checks in which `backend` on `device` differs from `reference` on the CPU."""
    mismatches = set()
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False):
        for dtype, tolerance in _TOLERANCES.items():
            inputs = _Inputs(device, dtype)
            reference_inputs = _Inputs(torch.device("cpu"), torch.float32)
            for name, run_kernels in _CHECKS.items():
                results = zip(run_kernels(backend, inputs), run_kernels(reference, reference_inputs), strict=True)
                if not all(_is_close(actual.cpu(), expected, tolerance) for actual, expected in results):
                    mismatches.add(name)
    return sorted(mismatches)


def load_or_run_check(backend: Backend, device: torch.device, *, environment: str) -> list[str]:
    """Return `find_mismatches`, which runs once for each `environment` and is then read from PyTorch's cache."""
    digest = hashlib.sha256(environment.encode()).hexdigest()
    path = Path(torch.hub.get_dir()).parent / "graphsage" / f"kernel-check-{digest[:32]}.txt"
    if path.is_file():
        return path.read_text("utf-8").split()
    mismatches = find_mismatches(backend, device)
    # With a read-only cache, the check runs in every process.
    with suppress(OSError, InputError), replace_file_atomically(path) as staging_path:
        staging_path.write_text("\n".join(mismatches), "utf-8")
    return mismatches


def _is_close(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    if actual.shape != expected.shape:
        return False
    if not expected.is_floating_point():
        return bool((actual == expected).all())
    return bool(((actual.float() - expected).abs() <= tolerance * expected.abs().max()).all())
