"""Compiling the kernels: Numba's cache, the other register width, and Triton for real GPU architectures."""

import os
import re
import shutil
from pathlib import Path

import pytest
from builders import SCRIPTS_DIRECTORY, run_python

import graphsage

PACKAGE_DIRECTORY = Path(graphsage.__file__).parent

pytestmark = pytest.mark.slow


def test_cache_is_reused_until_any_kernel_module_changes(tmp_path):
    shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "graphsage", ignore=shutil.ignore_patterns("__pycache__"))
    environment = os.environ | {"NUMBA_DEBUG_CACHE": "1", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    script = "import torch; from graphsage.kernels import cpu; cpu.sort_by_key(torch.tensor([1, 0]), 2)"

    def read_cache_log():
        return run_python("-c", script, cwd=tmp_path, env=environment)

    assert "data saved to" in read_cache_log()
    second_log = read_cache_log()
    assert "data loaded from" in second_log
    assert "data saved to" not in second_log

    # `sort_by_key` is defined in another module, so Numba's own check does not see this edit.
    with (tmp_path / "graphsage" / "kernels" / "cpu" / "simd.py").open("a") as file:
        file.write("# Edited.\n")
    assert "data saved to" in read_cache_log()


@pytest.mark.usefixtures("two_threads")
def test_kernels_for_the_other_register_width(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert run_python(SCRIPTS_DIRECTORY / "check_other_register_width.py", env=environment) == "equal\n"


@pytest.mark.triton
@pytest.mark.parametrize("architecture", [80, 90])
def test_every_triton_kernel_compiles(architecture, tmp_path):
    pytest.importorskip("triton")
    source = "".join(path.read_text() for path in (PACKAGE_DIRECTORY / "kernels" / "gpu").glob("*.py"))
    kernel_names = re.findall(r"@triton\.jit\(do_not_specialize.*\ndef (\w+)", source)
    assert len(kernel_names) == 8
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    compiled_names = run_python(SCRIPTS_DIRECTORY / "compile_kernels.py", architecture, env=environment).split()
    assert compiled_names == sorted(kernel_names)
