"""The kernels' code depends on Numba's target, by which its cache is keyed, and not on the host."""

import os

import pytest
from builders import run_python

PRINT_LANES = "from graphsage.kernels.cpu.codegen import REGISTER_LANES; print(REGISTER_LANES)"


@pytest.mark.slow
def test_a_generic_target_ignores_the_features_of_the_host():
    pretend_avx512 = "from numba.core import codegen; codegen.get_host_cpu_features = lambda: '+avx512f'"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    assert run_python("-c", f"{pretend_avx512}; {PRINT_LANES}", env=environment) == "8\n"
