"""The mapping between a live graph's nodes and their indices."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.live.arrays import GrowableArray
from graphsage.live.change_log import ChangeLog
from graphsage.live.changes import EdgeKey, EdgeOccurrence, EdgeRow, Node, is_integer_key
from graphsage.live.undo_log import UndoLog


class NodeIndex:
    """Base nodes keep their dataset indices, and added nodes follow. A removed node keeps its index.

    Attributes:
        is_present: For each index, whether its node is in the graph now.
    """

    def __init__(self, undo_log: UndoLog, change_log: ChangeLog) -> None:
        base = change_log.base
        self._undo_log = undo_log
        self._change_log = change_log
        self._node_types = list(base.nodes)
        self._integer_id_types = {node_type for node_type, nodes in base.nodes.items() if nodes.ids.is_integer}
        self._num_base_nodes = base.num_nodes
        self._type_indices = GrowableArray(undo_log, base.get_type_indices(np.arange(base.num_nodes)))
        self.is_present = GrowableArray(undo_log, np.ones(base.num_nodes, bool))
        # These three cover only the added nodes.
        self._added_indices: dict[Node, int] = {}
        self._added_keys = GrowableArray(undo_log, np.empty(0, object))
        self._is_text_among_integers = GrowableArray(undo_log, np.empty(0, bool))

    def __len__(self) -> int:
        return len(self.is_present)

    def find_index(self, node: Node) -> int:
        """Return the index of `node`, or -1 if it has none."""
        if node in self._added_indices:
            return self._added_indices[node]
        return self._change_log.base_indices[node.node_type].get(node.key, -1)

    def find_indices(self, nodes: Sequence[Node]) -> np.ndarray:
        """Return `find_index` of each node, as int32."""
        return np.array([self.find_index(node) for node in nodes], np.int32)

    def find_endpoint_indices(
        self, edges: Sequence[EdgeKey | EdgeRow | EdgeOccurrence]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the sources and of the targets of `edges`."""
        indices = self.find_indices([node for edge in edges for node in self._change_log.get_endpoints(edge)])
        return indices[::2].copy(), indices[1::2].copy()

    def get_node(self, index: int) -> Node:
        """Invert `find_index`."""
        node_type = self._node_types[self._type_indices.values[index]]
        if index >= self._num_base_nodes:
            return Node(node_type, self._added_keys.values[index - self._num_base_nodes])
        base = self._change_log.base
        key = base.nodes[node_type].ids.keys[index - base.node_ranges[node_type].start]
        return Node(node_type, str(key.as_py()))

    def add_nodes(self, nodes: Sequence[Node]) -> None:
        """Assign the next indices to `nodes`, which must not have one yet."""
        for index, node in enumerate(nodes, start=len(self)):
            self._added_indices[node] = index
            if self._undo_log.is_recording:
                self._undo_log.record_undo(partial(self._added_indices.pop, node))
        count = len(nodes)
        is_text = [node.node_type in self._integer_id_types and not is_integer_key(node.key) for node in nodes]
        self._added_keys.append(count, [node.key for node in nodes])
        self._is_text_among_integers.append(count, is_text)
        self._type_indices.append(count, [self._node_types.index(node.node_type) for node in nodes])
        self.is_present.append(count, True)

    def find_nodes_of_type(self, node_type: str) -> np.ndarray:
        """Return the sorted indices of the present nodes of `node_type`."""
        has_type = self._type_indices.values == self._node_types.index(node_type)
        return np.flatnonzero(has_type & self.is_present.values)

    def mask_lexicographic_types(self) -> np.ndarray:
        """Return a mask over node types: True where an added text id makes integer ids sort lexicographically."""
        added = slice(self._num_base_nodes, None)
        is_present_text = self._is_text_among_integers.values & self.is_present.values[added]
        return np.bincount(self._type_indices.values[added][is_present_text], minlength=len(self._node_types)) > 0

    def sort_by_id(self, indices: np.ndarray) -> np.ndarray:
        """Reorder the ascending `indices` by type and then by id, which is the node order of a full recompute."""
        is_lexicographic = self.mask_lexicographic_types()
        sorted_groups = []
        for type_index, node_type in enumerate(self._node_types):
            group = indices[self._type_indices.values[indices] == type_index]
            base_nodes, added_nodes = np.split(group, [group.searchsorted(self._num_base_nodes)])
            base_rows = base_nodes - self._change_log.base.node_ranges[node_type].start
            added_keys = self._added_keys.values[added_nodes - self._num_base_nodes].tolist()
            ids = self._change_log.build_id_column(node_type, base_rows, added_keys)
            if is_lexicographic[type_index]:
                ids = ids.cast(pa.large_string())
            sorted_groups.append(group[np.asarray(pc.sort_indices(ids))])
        return np.concatenate(sorted_groups)
