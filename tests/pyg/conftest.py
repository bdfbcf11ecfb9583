import pytest


@pytest.fixture(autouse=True)
def fuse_small_inputs(monkeypatch):
    """The tests' graphs are below the size from which the layers use the kernels."""
    monkeypatch.setattr("graphsage.pyg.conv.MIN_FUSED_VALUES", 1)
