"""Mini-batches of sampled neighborhoods."""

from graphsage.sampling.batch import Batch
from graphsage.sampling.link_loader import LinkNeighborLoader
from graphsage.sampling.loader import NeighborLoader

__all__ = ["Batch", "LinkNeighborLoader", "NeighborLoader"]
