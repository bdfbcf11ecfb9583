"""The networks of the tasks that learn from edges."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from graphsage.features.aggregates.plan import Examples
from graphsage.graph import Features, TensorGraph
from graphsage.graph.features import slice_rows, take_rows, to_fastest_layout
from graphsage.graph.transfer import to_device
from graphsage.nn.chunking import compute_in_chunks
from graphsage.runtime.context import run_on_device
from graphsage.runtime.device import get_module_device
from graphsage.tasks.backbone import Backbone, Payload, TrainingStep
from graphsage.tasks.link.edges import EdgeList
from graphsage.tasks.link.pair_features import PairFeatures, count_pair_features
from graphsage.tasks.link.pca import PCAProjection
from graphsage.tasks.link.scorer import PairScorer
from graphsage.tasks.network import TaskNetwork
from graphsage.tasks.shapes import Shapes
from graphsage.training.cost_model import exceeds_full_pass_budget
from graphsage.training.hyperparameters import Hyperparameters

PCA_WEIGHT = 0.8  # The length of an embedding's PCA part, relative to its learned part.
_PAIR_FEATURE_DIVISOR = 4  # Brings log-scaled pair features to about the magnitude of the other inputs.


class LinkEncoder(TaskNetwork):
    """Embeds nodes at unit length. A pair's logit is the inner product of its embeddings over a temperature.

    Attributes:
        pca: Projects the node's own features into the last channels of its embedding, if enabled.
        scorer: Reranks pairs from their cosine and structural features, if enabled.
    """

    def __init__(self, hyperparameters: Hyperparameters, shapes: Shapes) -> None:
        super().__init__(hyperparameters, shapes)
        hidden_channels = hyperparameters.architecture.hidden_channels
        pca_channels = int(hidden_channels * hyperparameters.link.pca_fraction)
        self.backbone = Backbone(hyperparameters, shapes, out_channels=hidden_channels - pca_channels)
        self.pca = PCAProjection(shapes.feature_shape[0], pca_channels) if pca_channels else None
        self.scorer = PairScorer(hyperparameters, shapes) if hyperparameters.link.use_reranker else None

    def iter_step_embeddings(
        self, graph: TensorGraph, steps: Iterable[TrainingStep[Payload]]
    ) -> Iterator[tuple[Tensor, Payload]]:
        """Yield the differentiable embeddings of each training step's rows, without the PCA part, and its payload."""
        for outputs, payload in self.backbone.iter_step_outputs(graph, steps):
            yield functional.normalize(outputs.flatten(1).float()), payload

    @run_on_device
    def embed(self, graph: TensorGraph, indices: Tensor | None = None, cutoffs: Tensor | None = None) -> Tensor:
        """Return exact embeddings [nodes, channels] on the CPU.

        Args:
            graph: The encoded graph.
            indices: The nodes to embed. Default: all.
            cutoffs: For a temporal model, the time as of which each node is embedded. Default: the graph's cutoffs.
        """
        x = to_fastest_layout(graph.node_features)
        outputs = self.backbone.infer_exact(graph, indices, cutoffs)
        device = get_module_device(self)

        def compute_chunk(chunk: slice) -> Tensor:
            def get_features() -> Features:
                features = slice_rows(x, chunk) if indices is None else take_rows(x, indices[chunk].int())
                if graph.feature_times is not None and graph.cutoffs is not None:
                    nodes = torch.arange(graph.num_nodes)[chunk] if indices is None else indices[chunk]
                    row_cutoffs = graph.cutoffs[nodes] if cutoffs is None else cutoffs[chunk]
                    features = graph.feature_times.mask_features(features, nodes, row_cutoffs)
                return to_device(features, device)

            return self._finalize_embeddings(outputs[chunk].to(device), get_features).cpu()

        row_width = max(self.hyperparameters.architecture.hidden_channels, outputs[:1].numel())
        return compute_in_chunks(len(outputs), row_width, compute_chunk, force=outputs.device != device)

    @run_on_device
    def embed_approximate(self, graph: TensorGraph, indices: Tensor, cutoffs: Tensor | None = None) -> Tensor:
        """Estimate the learned part of `embed` from sampled neighborhoods, at a cost independent of graph size."""
        return functional.normalize(self.backbone.infer_sampled(graph, indices, cutoffs).flatten(1))

    def embed_for_diagnostics(self, graph: TensorGraph, nodes: Tensor, cutoffs: Tensor | None = None) -> Tensor:
        if exceeds_full_pass_budget(self.hyperparameters, graph):
            return self.embed_approximate(graph, nodes, cutoffs)
        return self.embed(graph, nodes, cutoffs)

    def embed_endpoints(self, graph: TensorGraph, edges: EdgeList, *, exact: bool = True) -> tuple[Tensor, EdgeList]:
        """Embed the endpoints of `edges`, each as of its edge's time.

        Returns:
            The embeddings, and `edges` with each endpoint replaced by its row in the embeddings.
        """
        nodes, cutoffs = edges.get_endpoints()
        if cutoffs is None or (cutoffs == cutoffs[:1]).all():
            nodes, rows = nodes.unique(return_inverse=True)
            cutoffs = None if cutoffs is None else cutoffs[:1].expand(len(nodes))
        else:
            rows = torch.arange(len(nodes))
        embed = self.embed if exact else self.embed_approximate
        return embed(graph, nodes, cutoffs), EdgeList(rows[: len(edges)], rows[len(edges) :])

    def apply_head(
        self, layer_outputs: Sequence[Tensor], get_features: Callable[[], Features], *, embeddings: bool
    ) -> Tensor:
        """Return the embeddings, which are this network's only output for a node."""
        return self._finalize_embeddings(self.backbone.sage.apply_head(layer_outputs).output, get_features)

    def _finalize_embeddings(self, outputs: Tensor, get_features: Callable[[], Features]) -> Tensor:
        """Append the PCA part and normalize. It may overwrite `outputs`."""
        embeddings = outputs.flatten(1)
        if self.pca is not None:
            embeddings = torch.cat([functional.normalize(embeddings), PCA_WEIGHT * self.pca(get_features())], dim=1)
        return functional.normalize(embeddings, out=embeddings)


class EdgeLabelPredictor(LinkEncoder):
    """Predicts an edge's label from its endpoints' embeddings, its pair features and its own columns.

    If the network has an `aggregate_input`, the output of that module takes the place of the pair features.
    """

    def __init__(self, hyperparameters: Hyperparameters, shapes: Shapes) -> None:
        super().__init__(hyperparameters, shapes)
        hidden_channels = hyperparameters.architecture.hidden_channels
        embedding_channels = hidden_channels * math.prod(shapes.feature_shape[1:])
        in_channels = 3 * embedding_channels  # The source, the target and their elementwise product.
        in_channels += count_pair_features(hyperparameters, shapes) if self.aggregate_input is None else hidden_channels
        in_channels += shapes.edge_channels or 0
        self.hidden = nn.Linear(in_channels, hidden_channels)
        self.head = nn.Linear(hidden_channels + in_channels, shapes.num_outputs)

    @run_on_device
    def predict_from_inputs(self, graph: TensorGraph, examples: Examples, aggregates: np.ndarray | None) -> Tensor:
        assert examples.edge_features is not None
        sources, targets = (torch.from_numpy(nodes).int() for nodes in examples.endpoints)
        times = None if examples.cutoffs is None else torch.from_numpy(examples.cutoffs)
        embeddings, rows = self.embed_endpoints(graph, EdgeList(sources, targets, times))
        if self.aggregate_input is None:
            pair_features = PairFeatures(graph, self.hyperparameters, is_symmetric=False)(sources, targets, times)
        else:
            pair_features = self.aggregate_input(aggregates)
        edge_features = torch.from_numpy(examples.edge_features)
        inputs = (embeddings[rows.sources], embeddings[rows.targets], pair_features, edge_features)
        return self(*to_device(inputs, get_module_device(self)))

    def forward(
        self, source_embeddings: Tensor, target_embeddings: Tensor, pair_features: Tensor, edge_features: Tensor
    ) -> Tensor:
        """Return the outputs [edges, num_outputs]. `edge_features` are padded with zeros to `shapes.edge_channels`."""
        # The factor gives the product of two unit vectors about unit length.
        products = source_embeddings * target_embeddings * source_embeddings.shape[1] ** 0.5
        padding = edge_features.new_zeros(len(edge_features), (self.shapes.edge_channels or 0) - edge_features.shape[1])
        if self.aggregate_input is None:
            pair_features = pair_features / _PAIR_FEATURE_DIVISOR
        x = torch.cat([source_embeddings, target_embeddings, products, pair_features, edge_features, padding], dim=1)
        hidden = functional.dropout(self.hidden(x).relu(), self.hyperparameters.architecture.dropout, self.training)
        return self.head(torch.cat([hidden, x], dim=1))
