"""Every layer's output for every node, of which only the rows that a change can affect are recomputed.

Invariant: the neighbors of a stale row are stale in the next layer. So invalidation can stop at rows that are stale
already, and a fresh row of the last layer needs no further check.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphsage.graph import Features, RelationBlocks
from graphsage.kernels import CSR
from graphsage.live.arrays import GrowableArray, ValidityMask
from graphsage.live.edge_store import EdgeStore, Neighborhood, merge_node_sets, should_scan_all
from graphsage.live.feature_store import create_row_store
from graphsage.live.undo_log import UndoLog
from graphsage.nn.models import GraphSAGE
from graphsage.nn.walk import LayerExecutor, walk_layers
from graphsage.tasks.backbone import Backbone

_MIN_CHUNKED_ROWS = 4096  # For fewer target rows, planning chunks costs more than it saves.


class _LayerPlan(NamedTuple):
    """The rows to recompute in one layer, and their neighborhood."""

    rows: np.ndarray
    neighborhood: Neighborhood


class _FillExecutor(LayerExecutor[Features]):
    """Computes each layer for all nodes, and keeps the outputs in `layers`."""

    def __init__(self, sage: GraphSAGE, blocks: RelationBlocks, undo_log: UndoLog) -> None:
        self.layers: list[GrowableArray] = []
        self._sage = sage
        self._blocks = blocks
        self._undo_log = undo_log

    def project_input(self, x: Features) -> Features:
        return self._sage.project_input(x)

    def run_layer(self, depth: int, x: Features) -> Features:
        layer = GrowableArray(self._undo_log, self._sage.run_layer_in_chunks(depth, x, self._blocks).numpy())
        self.layers.append(layer)
        return torch.from_numpy(layer.values)


class _RefreshExecutor(LayerExecutor[Features]):
    """Recomputes the planned rows of each layer in place, and passes on the layer's whole cached matrix."""

    def __init__(
        self, sage: GraphSAGE, plans: dict[int, _LayerPlan], layers: list[GrowableArray], is_stale: list[GrowableArray]
    ) -> None:
        self._sage = sage
        self._plans = plans
        self._layers = layers
        self._is_stale = is_stale

    def project_input(self, x: Features) -> Features:
        return self._sage.project_input(x)

    def run_layer(self, depth: int, x: Features) -> Features:
        rows, (blocks, sources) = self._plans[depth]
        if depth > 0:
            # `x` has a row for every node. A layer that transforms its sources must be given only those that it
            # needs; any other layer reads them in place.
            assert isinstance(x, Tensor)
            if self._sage.get_conv(depth).needs_source_transform(x):
                x = x.index_select(0, sources)
            else:
                blocks = to_global_indices(blocks, sources, len(x))
        if len(rows) < _MIN_CHUNKED_ROWS:
            outputs = self._sage.run_layer(depth, x, blocks)
        else:
            outputs = self._sage.run_layer_in_chunks(depth, x, blocks)
        self._layers[depth].put(rows, outputs.numpy())
        self._is_stale[depth].put(rows, False)
        return torch.from_numpy(self._layers[depth].values)


def to_global_indices(blocks: RelationBlocks, sources: Tensor, num_nodes: int) -> RelationBlocks:
    """Return `blocks` with each local source index replaced by its node index in `sources`."""
    roots = sources[: blocks[0].num_targets]
    return tuple(
        replace(block, csr=CSR(block.csr.indptr, sources.index_select(0, block.csr.indices), num_nodes), roots=roots)
        for block in blocks
    )


class ActivationCache:
    """The cached layer outputs. Changes are only recorded; a query propagates them and recomputes what it needs.

    With `is_dry_run`, changes are propagated through only the first half of the layers. In the other layers, every row
    that the query needs is recomputed, stale or not. So neither node set grows for more than half the depth.

    Attributes:
        features: Each node's encoded input features.
        embedding_indices: Each node's index in the model's node vocabulary, or -1.
        has_valid_prediction: Cleared when a node's last layer becomes stale. Its user sets it again.
        has_valid_embedding: The same, for another user.
        has_valid_adjacency: Cleared when a node's edges change.
    """

    def __init__(
        self, undo_log: UndoLog, backbone: Backbone, x: Features, edges: EdgeStore, embedding_indices: Tensor | None
    ) -> None:
        num_nodes = len(x)
        self._backbone = backbone
        self._edges = edges
        self.features = create_row_store(undo_log, x)
        self.embedding_indices = GrowableArray(
            undo_log, np.full(num_nodes, -1) if embedding_indices is None else embedding_indices.numpy()
        )
        blocks, all_nodes = edges.build_neighborhood(np.arange(num_nodes, dtype=np.int32))
        self._degrees = GrowableArray(undo_log, _stack_degrees(blocks))

        executor = _FillExecutor(backbone.sage, blocks, undo_log)
        walk_layers(executor, self._encode_inputs(all_nodes), range(backbone.sage.num_layers))
        self._layers = executor.layers
        self._is_stale = [GrowableArray(undo_log, np.zeros(num_nodes, bool)) for _ in self._layers]

        self.has_valid_prediction = ValidityMask(undo_log, num_nodes)
        self.has_valid_embedding = ValidityMask(undo_log, num_nodes)
        self.has_valid_adjacency = ValidityMask(undo_log, num_nodes)
        self._pending_feature_changes: list[np.ndarray] = []
        self._pending_edge_changes: list[np.ndarray] = []

    @property
    def num_nodes(self) -> int:
        return len(self.embedding_indices)

    @property
    def has_pending_changes(self) -> bool:
        """Whether some recorded changes are not yet reflected in the staleness and validity flags."""
        return bool(self._pending_feature_changes or self._pending_edge_changes)

    def get_cached_degrees(self, nodes: np.ndarray) -> np.ndarray:
        """Return the degrees `[nodes, blocks]` as of the last propagation."""
        return np.asarray(self._degrees.values[nodes])

    def add_nodes(self, count: int) -> None:
        """Append `count` nodes with no embedding index. `set_features` must follow before the next query."""
        self.embedding_indices.append(count, -1)
        validity_masks = (self.has_valid_prediction, self.has_valid_embedding, self.has_valid_adjacency)
        for array in (self._degrees, *validity_masks, *self._layers, *self._is_stale):
            array.pad_to_length(self.num_nodes)

    def set_features(self, nodes: np.ndarray, x: Features) -> None:
        """Replace the input features of `nodes`."""
        self.features.put_rows(nodes, x, self.num_nodes)
        self._pending_feature_changes.append(nodes)

    def set_embedding_indices(self, nodes: np.ndarray, embedding_indices: np.ndarray) -> None:
        """Replace the embedding indices of `nodes`."""
        is_changed = self.embedding_indices.values[nodes] != embedding_indices
        if is_changed.any():
            self.embedding_indices.put(nodes[is_changed], embedding_indices[is_changed])
            self._pending_feature_changes.append(nodes[is_changed])

    def record_edge_changes(self, *node_arrays: np.ndarray) -> None:
        """Record that edges of these nodes were added or removed."""
        self._pending_edge_changes += node_arrays

    def discard_pending_changes(self) -> None:
        self._pending_feature_changes = []
        self._pending_edge_changes = []

    def propagate_changes(self, *, is_dry_run: bool = False) -> None:
        """Mark the rows that the pending changes affect as stale, one more hop for each layer."""
        if not self.has_pending_changes:
            return
        changed_nodes = merge_node_sets(self._pending_feature_changes)
        rewired_nodes = merge_node_sets(self._pending_edge_changes)
        self.discard_pending_changes()
        self.has_valid_adjacency.put(rewired_nodes, False)
        if self._backbone.input_embedding is not None and len(rewired_nodes):  # Degrees are inputs of that layer.
            self._degrees.put(rewired_nodes, _stack_degrees(self._edges.build_neighborhood(rewired_nodes).blocks))
            changed_nodes = merge_node_sets([changed_nodes, rewired_nodes])

        for depth in range(self._count_tracked_layers(is_dry_run=is_dry_run)):
            is_stale = self._is_stale[depth]
            if should_scan_all(len(changed_nodes), self.num_nodes):
                changed_nodes = np.arange(self.num_nodes, dtype=np.int32)
            else:
                affected_nodes = self._edges.expand_to_neighbors(changed_nodes)
                if depth == 0:
                    affected_nodes = np.concatenate([affected_nodes, rewired_nodes])
                changed_nodes = merge_node_sets([affected_nodes[~is_stale.values.take(affected_nodes)]])
            is_stale.put(changed_nodes, True)
        if not is_dry_run:
            self.has_valid_prediction.put(changed_nodes, False)
            self.has_valid_embedding.put(changed_nodes, False)

    def compute_layer_outputs(self, nodes: np.ndarray, *, is_dry_run: bool) -> list[Tensor]:
        """Return each layer's up-to-date output for `nodes`, of shape [len(nodes), channels]."""
        self.propagate_changes(is_dry_run=is_dry_run)
        self._refresh_rows(merge_node_sets([nodes]), len(self._layers) - 1, is_dry_run=is_dry_run)
        return [torch.from_numpy(layer.values[nodes]) for layer in self._layers]

    def refresh_stale_rows(self, max_rows: int | None) -> bool:
        """Recompute up to `max_rows` stale rows of the lowest layer that has any. Return whether there were any."""
        self.propagate_changes()
        for depth, is_stale in enumerate(self._is_stale):
            if is_stale.values.any():
                rows = np.flatnonzero(is_stale.values)[:max_rows].astype(np.int32)
                self._refresh_rows(rows, depth, is_dry_run=False)
                return True
        return False

    def _count_tracked_layers(self, *, is_dry_run: bool) -> int:
        """Return the number of layers, from the first, whose staleness flags cover the changes."""
        return len(self._layers) // 2 if is_dry_run else len(self._layers)

    def _refresh_rows(self, rows: np.ndarray, last_depth: int, *, is_dry_run: bool) -> None:
        """Bring `rows` of layer `last_depth` up to date, and the rows of lower layers that they depend on."""
        plans = self._plan_refresh(rows, last_depth, self._count_tracked_layers(is_dry_run=is_dry_run))
        if not plans:
            return
        first_depth = min(plans)
        if first_depth == 0:
            x = self._encode_inputs(plans[0].neighborhood.sources)
        else:
            x = torch.from_numpy(self._layers[first_depth - 1].values)
        executor = _RefreshExecutor(self._backbone.sage, plans, self._layers, self._is_stale)
        walk_layers(executor, x, range(first_depth, last_depth + 1))

    def _plan_refresh(self, rows: np.ndarray, last_depth: int, tracked_count: int) -> dict[int, _LayerPlan]:
        """Return the work for each layer by depth, from `last_depth` down to the first layer with nothing to do."""
        plans: dict[int, _LayerPlan] = {}
        for depth in range(last_depth, -1, -1):
            if depth < tracked_count:
                rows = rows[self._is_stale[depth].values.take(rows)]
            if not len(rows):
                break
            next_plan = plans.get(depth + 1)
            if next_plan is not None and np.array_equal(rows, next_plan.rows):
                neighborhood = next_plan.neighborhood
            else:
                neighborhood = self._edges.build_neighborhood(rows)
            plans[depth] = _LayerPlan(rows, neighborhood)
            rows = neighborhood.sources.numpy()
        return plans

    def _encode_inputs(self, nodes: Tensor) -> Features:
        degrees = torch.from_numpy(self._degrees.values.take(nodes.numpy(), axis=0))
        embedding_indices = torch.from_numpy(self.embedding_indices.values.take(nodes.numpy()))
        return self._backbone.encode_rows(self.features.take_rows(nodes), degrees, embedding_indices)


def _stack_degrees(blocks: RelationBlocks) -> np.ndarray:
    """Return the targets' degrees, of shape [targets, blocks]."""
    return np.column_stack([block.csr.degrees.numpy() for block in blocks])
