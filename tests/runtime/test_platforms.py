"""The code paths of other platforms and library versions, run on this one."""

import io
import os
import sys

import numpy as np
import pytest
import torch
from builders import run_python

from graphsage.kernels import cpu_features
from graphsage.storage import spill


def test_a_spill_file_is_mapped_without_a_name(monkeypatch, tmp_path):
    monkeypatch.setattr(spill, "_DESCRIPTOR_DIRECTORY", tmp_path / "absent")
    builder = spill.SpillableArrayBuilder(on_disk=True)
    for start in (0, 6):
        builder.append(np.arange(start, start + 6).reshape(3, 2))
    array = builder.build()
    array += 1
    assert torch.from_numpy(array).flatten().tolist() == list(range(1, 13))


def test_piped_output_is_utf8_under_a_legacy_code_page(run_cli, shop, tmp_path, monkeypatch):
    nodes, edges = shop
    nodes.rename(columns={"price": "価格"}).to_csv(tmp_path / "nodes.csv", index=False)
    edges.to_csv(tmp_path / "edges.csv", index=False)
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    with monkeypatch.context() as patch:
        patch.delenv("PYTHONIOENCODING", raising=False)
        patch.setattr(sys, "stdout", pipe)
        assert run_cli("info", "--nodes", tmp_path / "nodes.csv", "--edges", tmp_path / "edges.csv")[0] == 0
    assert "価格" in pipe.buffer.getvalue().decode()


def test_a_missing_probe_of_pytorch_means_no_amx(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_amx_tile_supported")
    assert cpu_features.has_amx.__wrapped__() is False


@pytest.mark.slow
@pytest.mark.usefixtures("two_threads")
def test_macos_avoids_the_openmp_layer_of_numba():
    script = """
import importlib
import sys
from unittest import mock

import numba
import torch
from graphsage.kernels import cpu

with mock.patch.object(sys, "platform", "darwin"):
    importlib.reload(cpu.threading)
values = torch.arange(1_000_000)
with cpu.threading.use_single_thread():
    expected = cpu.compute_fingerprint(values)
print(cpu.compute_fingerprint(values) == expected, numba.threading_layer() != "omp")
"""
    assert run_python("-c", script, env=os.environ | {"NUMBA_NUM_THREADS": "2"}) == "True True\n"


@pytest.mark.slow
def test_training_runs_on_the_reference_kernels_without_a_private_api_of_numba():
    script = """
import numba.core.base
import torch

del numba.core.base.BaseContext
from builders import fit_model, make_shop
from graphsage.kernels import get_backend, reference

model = fit_model(*make_shop(), estimator="auto", epochs=30, layers=2, hidden=16, fanout=[5, 5])
print(get_backend(torch.ones(1)) is reference, model.metrics["test"]["accuracy"] > 0.8)
"""
    assert run_python("-c", script) == "True True\n"
