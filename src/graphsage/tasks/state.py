"""The input and the output of `Task.fit`."""

from dataclasses import dataclass
from functools import cached_property

from graphsage.config import ColumnRoles, TrainConfig
from graphsage.data.dataset import Dataset
from graphsage.diagnostics.embeddings import Diagnostics
from graphsage.evaluation.metrics import Metrics
from graphsage.features.aggregates.plan import AggregatePlan
from graphsage.features.graph_encoder import GraphEncoder
from graphsage.nn.losses import PairLoss
from graphsage.targets.base import Target
from graphsage.tasks.blend import Blend
from graphsage.tasks.graph_matcher import GraphMatcher
from graphsage.tasks.link.edge_manifest import EdgeManifest
from graphsage.tasks.link.plan import LinkPlan
from graphsage.tasks.network import TaskNetwork
from graphsage.tasks.node_vocabulary import NodeVocabulary
from graphsage.tasks.split_table import SplitTable
from graphsage.tasks.training_manifest import TrainingManifest
from graphsage.training.checkpoint import Checkpointer
from graphsage.training.history import History
from graphsage.training.hyperparameters import Hyperparameters


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FittedState:
    """Everything that training produced. A model directory stores exactly this.

    Attributes:
        config: The user's training options, with `task` resolved.
        roles: The column roles, as resolved in training.
        graph_encoder: The fitted preprocessing from a dataset to tensors.
        network: The trained network, on the CPU.
        node_vocabulary: The nodes that have a learned vector or a known label, if the network uses either.
        history: The validation records.
        diagnostics: JSON-compatible measurements for the report.
        metrics: Scores by split or baseline name.
        target: The encoding of the label, if one is predicted.
        training_manifest: The examples used in training, for labels of nodes and graphs.
        link_plan: How edges were read and split, for tasks that learn from edges.
        blend: The boosted trees, if they take part in the predictions.
        split_table: The split of each example, unless the model is older than this field or has too many.
        edge_manifest: The edges used in training, for those tasks. A model of format 1 has none.
        options: The keywords that train the model again, as JSON-compatible values. Likewise.
    """

    config: TrainConfig
    roles: ColumnRoles
    graph_encoder: GraphEncoder
    network: TaskNetwork
    node_vocabulary: NodeVocabulary | None
    history: History
    diagnostics: Diagnostics
    metrics: dict[str, Metrics]
    target: Target | None = None
    training_manifest: TrainingManifest | None = None
    link_plan: LinkPlan | None = None
    blend: Blend | None = None
    split_table: SplitTable | None = None
    edge_manifest: EdgeManifest | None = None
    options: dict[str, object] | None = None

    @property
    def hyperparameters(self) -> Hyperparameters:
        return self.network.hyperparameters

    @property
    def aggregate_plan(self) -> AggregatePlan | None:
        """The aggregates that the trees or the network read. If both do, they read the same."""
        return self.network.shapes.aggregate_plan if self.blend is None else self.blend.plan

    @property
    def radius(self) -> int | None:
        """The number of hops that a node's outputs depend on. None with times or shortcuts, which need more."""
        architecture = self.hyperparameters.architecture
        if self.hyperparameters.is_temporal or architecture.shortcuts:
            return None
        return max(architecture.num_layers, 0 if self.aggregate_plan is None else self.aggregate_plan.radius)

    @cached_property
    def graph_matcher(self) -> GraphMatcher | None:
        """Finds the nodes of `node_vocabulary` in any graph. None if the model has no vocabulary."""
        if self.node_vocabulary is None:
            return None
        known_labels = self.network.backbone.known_labels
        if known_labels is None or self.training_manifest is None:
            return GraphMatcher(self.node_vocabulary)
        digests = self.training_manifest.get_feature_digests(
            self.node_vocabulary, known_labels.cpu(), self.roles.node_type or ""
        )
        return GraphMatcher(self.node_vocabulary, digests)


@dataclass(frozen=True, eq=False, repr=False)
class FitRequest:
    """The arguments of one training run.

    Attributes:
        dataset: The data, sorted by id, with its roles resolved by the task.
        config: The training options, with `task` resolved.
        loss: A custom loss on pair scores, only if `Task.supports_custom_loss`.
        base_state: The model whose encoders and weights training starts from.
        checkpointer: Saves and resumes every trainer of the run.
    """

    dataset: Dataset
    config: TrainConfig
    loss: PairLoss | None = None
    base_state: FittedState | None = None
    checkpointer: Checkpointer | None = None
