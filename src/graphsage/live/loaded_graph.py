"""One model on one base graph: the change log, the validator and the engines, which are replaced together."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import reduce

from graphsage.config import ColumnRoles, RuntimeConfig
from graphsage.data.convert import GraphSource, to_dataset
from graphsage.data.dataset import Dataset
from graphsage.data.stored import restore_input_columns
from graphsage.data.table_source import TableSource
from graphsage.data.temporal import list_edge_times
from graphsage.data.time_range import TimeRange
from graphsage.features.graph_encoder import TableGraphEncoder
from graphsage.features.tensor_encoder import TensorGraphEncoder
from graphsage.live.browse.graph_browser import GraphBrowser
from graphsage.live.browse.node_browser import NodeBrowser
from graphsage.live.change_log import ChangeLog, with_edge_roles
from graphsage.live.changes import EdgeRow, Node
from graphsage.live.engine import Engine
from graphsage.live.full_recompute import FullRecomputeEngine
from graphsage.live.id_restoration import IdRestorer
from graphsage.live.incremental import IncrementalEngine, supports_incremental_inference
from graphsage.live.schema import GraphSchema
from graphsage.live.temporal.engine import TemporalEngine, supports_temporal_inference
from graphsage.live.temporal.subgraph_engine import SubgraphEngine
from graphsage.live.tensor_adapter import adapt_tensor_model
from graphsage.live.validation import InputValidator, ValidatedUpdate
from graphsage.model.fitted_model import FittedModel
from graphsage.runtime.context import activate_runtime


def resolve_live_dataset(model: FittedModel, source: GraphSource) -> Dataset:
    """Return the dataset of `source`, checked against the model and with its node type, relation and edge roles."""
    model_roles = model.state.roles
    dataset = restore_input_columns(to_dataset(source, ColumnRoles(), model_roles))
    model.state.graph_encoder.validate_dataset(dataset)
    roles = replace(dataset.roles, node_type=model_roles.node_type, relation=model_roles.relation)
    return replace(dataset, roles=with_edge_roles(roles, model_roles))


class LoadedGraph:
    """Encodes `source` and runs `model` on it. It is not thread-safe. `integer_id_types` is as in `ChangeLog`.

    Attributes:
        model: The model. One that was trained on tensors is adapted to tables.
        graph_encoder: The encoder of `model`.
        engine: The fastest engine that supports `model`.
        node_browser: Reads nodes. It takes `lock`, which the owner holds during updates.
        entity_browser: Reads the graphs for a model of whole graphs, and otherwise is `node_browser`.
    """

    def __init__(
        self,
        model: FittedModel,
        source: GraphSource,
        *,
        integer_id_types: frozenset[str],
        lock: AbstractContextManager[object],
    ) -> None:
        with activate_runtime(RuntimeConfig(device="cpu")):
            if isinstance(model.state.graph_encoder, TensorGraphEncoder):
                model, source = adapt_tensor_model(model, model.state.graph_encoder, source)
            assert isinstance(model.state.graph_encoder, TableGraphEncoder)
            self.model = model
            self.graph_encoder = model.state.graph_encoder

            dataset = resolve_live_dataset(model, source)
            self.change_log = ChangeLog(dataset, integer_id_types=integer_id_types)
            schema_roles = model.state.roles
            if self.graph_encoder.raw_feature_shape is not None:
                # An edge of a tensor graph has one direction, so removing a pair must keep its reverse.
                schema_roles = replace(schema_roles, directed=True)
            schema = GraphSchema(dataset, schema_roles)
            self.validator = InputValidator(schema, self.change_log, self.graph_encoder, model.state.roles)

            id_restorer = IdRestorer(self.change_log)
            self.node_browser = NodeBrowser(
                self.change_log, self.validator, id_restorer, roles=model.state.roles, lock=lock
            )
            self.entity_browser: NodeBrowser | GraphBrowser = self.node_browser
            if model.task.is_graph_level:
                self.entity_browser = GraphBrowser(self.change_log, self.validator, self.node_browser, lock=lock)
            self.full_recompute = FullRecomputeEngine(model, self.change_log, id_restorer)
            self._frozen_engine: FullRecomputeEngine | None = None
            self.engine = self._create_engine(id_restorer)

    @property
    def timed_engine(self) -> TemporalEngine | FullRecomputeEngine:
        """The fastest engine that takes a time for each id."""
        return self.engine if isinstance(self.engine, TemporalEngine) else self.full_recompute

    def apply_update(self, update: ValidatedUpdate) -> None:
        """Apply an update from `validator`."""
        self.change_log.apply_change(update.change, update.node_rows)
        if self.validator.time_range is not None:
            self.validator.time_range = reduce(TimeRange.extend_to, update.list_edge_times(), self.validator.time_range)
        self.engine.apply_update(update)
        self._frozen_engine = None

    def get_frozen_engine(
        self, nodes: Sequence[Node], pairs: Sequence[EdgeRow], dry_run: ValidatedUpdate | None
    ) -> FullRecomputeEngine:
        """Return an engine that explains `nodes` and `pairs` on another thread, unaffected by later updates."""
        if isinstance(self.engine, TemporalEngine) and (nodes or pairs):
            return SubgraphEngine(
                self.model, self.change_log.copy(), self.engine.select_explained_edges(nodes, pairs, dry_run)
            )
        if self._frozen_engine is None:
            change_log = self.change_log.copy()
            self._frozen_engine = FullRecomputeEngine(self.model, change_log, IdRestorer(change_log))
        return self._frozen_engine

    def _create_engine(self, id_restorer: IdRestorer) -> Engine:
        """Return the fastest engine, and give `validator` the time range if the model has times."""
        model, fallback = self.model, self.full_recompute
        if supports_incremental_inference(model):
            return IncrementalEngine(model, self.graph_encoder, self.change_log, id_restorer, fallback=fallback)
        if model.state.hyperparameters.is_temporal:
            dataset = model.resolve_dataset(TableSource(self.change_log.base, ColumnRoles()))
            self.validator.time_range = TimeRange.from_times(list_edge_times(dataset), dataset.time_format)
            if supports_temporal_inference(model):
                return TemporalEngine(model, dataset, self.change_log, self.validator, id_restorer, fallback=fallback)
        _ = fallback.open_session().graph  # Encoding it reports invalid columns now.
        return fallback
