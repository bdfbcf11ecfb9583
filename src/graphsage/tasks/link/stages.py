"""Training in stages: choices are made with edges held out, and the model then learns from those edges too."""

import torch

from graphsage.data.split import Split
from graphsage.tasks.link.data_module import LinkDataModule
from graphsage.tasks.link.train import TrainingRun

# The scorer needs more held-out edges than the metrics do, and needs them from all sources.
_SCORER_FRACTION = 0.1
_MAX_SCORER_EDGES = 50_000
_MIN_ADDED_EDGES = 100
FIRST_STAGE_TIME_FRACTION = 0.5  # Of `time_limit`, for the embeddings. The scorer and the next stage follow.
LATER_EPOCH_FRACTION = 1 / 3  # A later stage trains for this fraction of the epochs that the first one needed.


def reserve_scorer_edges(data: LinkDataModule) -> LinkDataModule:
    """Return `data` with random training edges added to validation, if the pair scorer would gain from them."""
    edge_split = data.edge_split
    if edge_split.edges.is_temporal or edge_split.inductive:
        return data
    train_size, val_size, _ = edge_split.sizes
    count = min(_SCORER_FRACTION * train_size, _MAX_SCORER_EDGES)
    if data.plan.split_time is None:  # The newest edges come from few sources, so they do not count.
        count -= val_size
    return data if count < _MIN_ADDED_EDGES else data.enlarge_validation(count / train_size)


def merge_validation_edges(data: LinkDataModule) -> LinkDataModule:
    """Return `data` with its validation edges in training, unless they have times or are the only held-out ones."""
    if data.edge_split.edges.is_temporal or not data.edge_split.sizes[Split.TEST]:
        return data
    return data.merge_into_training(Split.VAL)


@torch.no_grad()
def copy_stage_weights(previous: TrainingRun, run: TrainingRun) -> None:
    """Copy all weights except the graph filter's. The runs have the same nodes, and a new node vector starts at 0."""
    previous_weights = previous.network.state_dict()
    for name, weight in run.network.state_dict().items():
        if name.endswith("node_vectors.weight"):
            previous_indices = previous.contexts.embedding_indices
            indices = run.contexts.embedding_indices
            assert previous_indices is not None
            assert indices is not None
            has_vector = previous_indices >= 0
            weight.zero_()
            weight[indices[has_vector]] = previous_weights[name][previous_indices[has_vector]]
        elif ".graph_filter." not in name:
            weight.copy_(previous_weights[name])
