"""GraphSAGE: tables in, predictions and embeddings out, also for nodes that arrive after training."""

from importlib import import_module
from typing import TYPE_CHECKING

from graphsage.errors import InputError

if TYPE_CHECKING:
    from graphsage import nn
    from graphsage.api.graph import Graph
    from graphsage.api.model import Model, load
    from graphsage.api.runtime import using, workers
    from graphsage.api.training import compare, compare_fitted, fit, tune
    from graphsage.runtime.callbacks import EpochReport
    from graphsage.sampling import LinkNeighborLoader, NeighborLoader

__all__ = [
    "EpochReport",
    "Graph",
    "InputError",
    "LinkNeighborLoader",
    "Model",
    "NeighborLoader",
    "compare",
    "compare_fitted",
    "fit",
    "load",
    "nn",
    "tune",
    "using",
    "workers",
]

# Public names are imported on first use, so that `graphsage --help` does not load PyTorch, nor the layers pandas.
_DEFINING_MODULES = {
    "EpochReport": "graphsage.runtime.callbacks",
    "Graph": "graphsage.api.graph",
    "LinkNeighborLoader": "graphsage.sampling",
    "Model": "graphsage.api.model",
    "NeighborLoader": "graphsage.sampling",
    "compare": "graphsage.api.training",
    "compare_fitted": "graphsage.api.training",
    "fit": "graphsage.api.training",
    "load": "graphsage.api.model",
    "tune": "graphsage.api.training",
    "using": "graphsage.api.runtime",
    "workers": "graphsage.api.runtime",
}


def __getattr__(name: str) -> object:
    if name == "nn":
        return import_module("graphsage.nn")
    if name == "__version__":
        from importlib.metadata import version

        return version("graphsage")
    if name in _DEFINING_MODULES:
        return getattr(import_module(_DEFINING_MODULES[name]), name)
    raise AttributeError(f"module 'graphsage' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
