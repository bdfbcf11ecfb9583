"""Starting from a base model: its hyperparameters and its weights."""

import logging

import torch
from torch import Tensor, nn

from graphsage.config import TrainConfig
from graphsage.data.dataset import Dataset
from graphsage.errors import InputError
from graphsage.tasks.graph_matcher import GraphMatcher
from graphsage.tasks.node_vocabulary import NodeVocabulary
from graphsage.tasks.state import FittedState
from graphsage.training.hyperparameters import Hyperparameters

logger = logging.getLogger(__name__)

# The options that a warm start may change. Each has the same name in `TrainConfig` and in `Hyperparameters`.
SCHEDULE_OPTIONS = (
    "epochs",
    "patience",
    "lr",
    "weight_decay",
    "dropout",
    "batch_size",
    "fanout",
    "sampler",
    "precision",
)

# For a full-batch model that continues with only one of `fanout` and `batch_size`.
DEFAULT_FANOUT = 10
DEFAULT_BATCH_SIZE = 1024


def continue_hyperparameters(
    previous: Hyperparameters, config: TrainConfig, *, batching_implies_sampling: bool = False
) -> Hyperparameters:
    """Return `previous` with the schedule options that `config` sets.

    Args:
        previous: The base model's hyperparameters.
        config: The options of the new run.
        batching_implies_sampling: Whether the task needs `batch_size` and `fanout` both set or both unset.
    """
    schedule = {name: value for name, value in vars(config).items() if name in SCHEDULE_OPTIONS and value is not None}
    # The network is trained already, so the cheap first epochs of a narrow fan-out would gain nothing.
    hyperparameters = previous.override(**schedule, adaptive_fanout=False)
    num_layers = hyperparameters.architecture.num_layers
    fanout = hyperparameters.sampling.fanout
    batch_size = hyperparameters.optimization.batch_size

    if config.sampler == "none" and not hyperparameters.is_temporal:
        fanout = None
        if batching_implies_sampling:
            batch_size = None
    if batching_implies_sampling and (fanout or batch_size):
        fanout = fanout or (DEFAULT_FANOUT,) * num_layers
        batch_size = batch_size or DEFAULT_BATCH_SIZE
    hyperparameters = hyperparameters.override(fanout=fanout, batch_size=batch_size)
    if not fanout:
        return hyperparameters

    if hyperparameters.architecture.normalize_features:
        raise InputError("The earlier model trains on the whole graph at once. Leave out `fanout` and `batch_size`.")
    if len(fanout) != num_layers:
        raise InputError(
            f"`fanout` needs a count for each of the earlier model's {num_layers} layers, but has {len(fanout)}."
        )
    return hyperparameters.override(consistency_weight=0.0)  # That loss needs the outputs of all nodes.


@torch.no_grad()
def copy_weights(
    base_state: FittedState,
    network: nn.Module,
    node_vocabulary: NodeVocabulary | None,
    dataset: Dataset,
    *,
    has_new_classes: bool = False,
) -> None:
    """Copy the base model's weights into `network`.

    Weights whose shape changed with the classes keep their initial values, and known labels are not copied.

    Args:
        base_state: The model to start from.
        network: The new network.
        node_vocabulary: The new network's vocabulary, if it has one.
        dataset: The new training data.
        has_new_classes: Whether the number of outputs changed, for the log message.
    """
    base_weights = base_state.network.state_dict()
    for name, weight in network.state_dict().items():
        if name.endswith("node_vectors.weight"):
            if base_state.node_vocabulary is not None and node_vocabulary is not None:
                _copy_node_vectors(base_weights[name], base_state.node_vocabulary, weight, node_vocabulary, dataset)
        elif not name.endswith("known_labels") and weight.shape == base_weights[name].shape:
            weight.copy_(base_weights[name])
    ending = ", with new classes." if has_new_classes else "."
    logger.info(f"Starting from the earlier model's weights and encoders{ending}")


def _copy_node_vectors(
    base_vectors: Tensor, base_vocabulary: NodeVocabulary, vectors: Tensor, vocabulary: NodeVocabulary, dataset: Dataset
) -> None:
    """Matched nodes of the base model's graph keep their vectors. If there are any, the other nodes start at 0."""
    base_indices = GraphMatcher(base_vocabulary).match_graph(dataset)
    indices = vocabulary.get_indices(dataset)
    is_matched = (base_indices >= 0) & (indices >= 0)
    if is_matched.any():
        vectors.zero_()
        vectors[indices[is_matched]] = base_vectors[base_indices[is_matched]]
