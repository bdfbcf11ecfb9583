"""The check that precedes the first use of a CUDA device."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from graphsage.kernels import cpu, dispatch, reference
from graphsage.kernels.self_check import find_mismatches, load_or_run_check

CPU = torch.device("cpu")
DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else CPU  # Triton's interpreter takes CPU tensors.


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path / "hub")


def gather_without_weights(matrix, x, out, **_):
    reference.gather_sum(matrix, x, out)


def raise_compiler_error(*_, **__):
    raise RuntimeError("no C compiler")


def test_the_cpu_backend_passes_without_using_the_random_state():
    rng_state = torch.get_rng_state()
    with torch.inference_mode():
        assert find_mismatches(cpu, CPU) == []
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.slow
@pytest.mark.triton
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_triton_backend_passes():
    assert find_mismatches(pytest.importorskip("graphsage.kernels.gpu"), DEVICE) == []


def test_the_outcome_is_remembered_for_each_environment():
    wrong_backend = SimpleNamespace(**vars(reference) | {"gather_sum": gather_without_weights})
    assert load_or_run_check(wrong_backend, CPU, environment="first") == ["gather_sum"]
    assert load_or_run_check(reference, CPU, environment="first") == ["gather_sum"]
    assert load_or_run_check(reference, CPU, environment="second") == []


@pytest.mark.parametrize(
    ("kernel", "message"),
    [(gather_without_weights, "wrong results on cpu (gather_sum)"), (raise_compiler_error, "no C compiler")],
)
def test_a_wrong_triton_kernel_selects_the_reference_backend(kernel, message, monkeypatch, capsys):
    gpu = pytest.importorskip("graphsage.kernels.gpu")
    for name in gpu.__all__:
        monkeypatch.setattr(gpu, name, kernel if name == "gather_sum" else getattr(reference, name))
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "get_device_name", str)
    assert dispatch._load_gpu_backend.__wrapped__(CPU) is reference
    assert message in capsys.readouterr().err
