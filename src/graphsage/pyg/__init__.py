"""Drop-in replacements for four classes of PyTorch Geometric (PyG), which need no compiled add-on.

Each is a subclass of PyG's class of the same name, with its signature, defaults and results.
"""

from graphsage.errors import import_optional

import_optional("torch_geometric", "pyg")

from graphsage.pyg.conv import SAGEConv  # noqa: E402
from graphsage.pyg.loader import LinkNeighborLoader, NeighborLoader  # noqa: E402
from graphsage.pyg.model import GraphSAGE  # noqa: E402
from graphsage.pyg.sampler import NeighborSampler  # noqa: E402

__all__ = ["GraphSAGE", "LinkNeighborLoader", "NeighborLoader", "NeighborSampler", "SAGEConv"]
