"""One relation's inputs and the aggregators over its edges, in ONNX operators."""

from onnx import TensorProto
from torch import Tensor

from graphsage.errors import InputError
from graphsage.export.builder import OnnxBuilder, ValueName
from graphsage.export.inputs import get_relation_input_names
from graphsage.nn import Aggregation, GCNAggregation, MultiAggregation
from graphsage.nn.aggr.basic import FusedAggregation, PoolAggregation

# The initial value of a maximum or minimum. It is finite, so that multiplying by 0 clears it for an isolated node.
_LARGEST_FLOAT = 3e38


class OnnxRelation:
    """Declares the inputs of one relation, and emits reductions over its edges.

    Attributes:
        degrees: `[nodes, 1]`, the number of edges into each node.
    """

    def __init__(
        self,
        builder: OnnxBuilder,
        relation_index: int,
        *,
        num_nodes: ValueName,
        is_weighted: bool,
        edge_channels: int | None,
    ) -> None:
        self._emit = builder.emit
        self._builder = builder
        self._num_nodes = num_nodes
        names = get_relation_input_names(relation_index)
        edge_index = builder.add_input(names.edge_index, TensorProto.INT64, [2, names.edge_dimension])
        self._sources = builder.emit("Gather", edge_index, 0)
        self._targets = builder.emit("Gather", edge_index, 1)
        self._target_column = builder.emit("Unsqueeze", self._targets, [1])

        self._weights = None
        if is_weighted:
            edge_weight = builder.add_input(names.edge_weight, TensorProto.FLOAT, [names.edge_dimension])
            self._weights = builder.emit("Unsqueeze", edge_weight, [1])
        self._edge_features = None
        if edge_channels:
            shape: list[int | str] = [names.edge_dimension, edge_channels]
            self._edge_features = builder.add_input(names.edge_features, TensorProto.FLOAT, shape)

        ones = builder.emit("Expand", 1.0, builder.emit("Shape", self._target_column))
        self.degrees = self._scatter_to_targets(ones)

    def aggregate_nodes(self, x: ValueName, aggregator: Aggregation) -> ValueName:
        """Emit `aggregator` over the node rows `x`. Raise `InputError` if it has no ONNX form."""
        emit = self._emit
        if isinstance(aggregator, MultiAggregation):
            outputs = [self.aggregate_nodes(x, member) for member in aggregator.members]
            return emit("Concat", *outputs, axis=1)
        if isinstance(aggregator, GCNAggregation):
            total = emit("Add", x, self._scatter_to_targets(self._gather_messages(x)))
            degrees = self.degrees
            if self._weights is not None:  # A target whose weights are all 0 keeps its own row.
                has_messages = emit("Sign", self._scatter_to_targets(emit("Abs", self._weights)))
                degrees = emit("Mul", degrees, has_messages)
            return emit("Div", total, emit("Add", degrees, 1.0))
        if isinstance(aggregator, PoolAggregation):
            x = emit("Relu", self._builder.emit_linear(x, aggregator.lin))
        elif not isinstance(aggregator, FusedAggregation) or aggregator.has_source_transform:
            raise InputError(
                f"The aggregator {type(aggregator).__name__} cannot be exported to ONNX. Train with another `aggr`."
            )
        return self._reduce_messages(
            self._gather_messages(x),
            aggregator.reduction,
            temperature=aggregator.temperature,
            sum_divisor=aggregator.divisor,
        )

    def aggregate_edge_features(self, aggregator: Aggregation) -> list[ValueName]:
        """Emit each of the `edge_reductions` of `aggregator` over the weighted edge features."""
        assert self._edge_features is not None
        return [
            self._reduce_messages(self._apply_weights(self._edge_features), reduction)
            for reduction in aggregator.edge_reductions
        ]

    def _apply_weights(self, edge_values: ValueName) -> ValueName:
        return edge_values if self._weights is None else self._emit("Mul", edge_values, self._weights)

    def _gather_messages(self, x: ValueName) -> ValueName:
        return self._apply_weights(self._emit("Gather", x, self._sources))

    def _scatter_to_targets(self, edge_values: ValueName, *, reduction: str = "add", initial: float = 0.0) -> ValueName:
        """Emit the reduction of `edge_values` `[edges, channels]` by target, to `[nodes, channels]`."""
        emit = self._emit
        output_shape = emit("Concat", self._num_nodes, emit("Shape", edge_values, start=1), axis=0)
        initial_values = emit("Expand", initial, output_shape)
        indices = emit("Expand", self._target_column, emit("Shape", edge_values))
        return emit("ScatterElements", initial_values, indices, edge_values, reduction=reduction)

    def _subtract_reduction(self, edge_values: ValueName, reduction: str) -> ValueName:
        """Emit each of `edge_values` minus the `reduction` over all edges into the same target."""
        reduced = self._reduce_messages(edge_values, reduction)
        return self._emit("Sub", edge_values, self._emit("Gather", reduced, self._targets))

    def _reduce_messages(
        self, messages: ValueName, reduction: str, *, temperature: Tensor | None = None, sum_divisor: float = 1.0
    ) -> ValueName:
        """Emit the counterpart of the fused kernel's `reduction`."""
        emit = self._emit
        if reduction == "sum":
            return emit("Div", self._scatter_to_targets(messages), float(sum_divisor))
        if reduction == "mean":
            return emit("Div", self._scatter_to_targets(messages), emit("Max", self.degrees, 1.0))
        if reduction in ("max", "min"):
            initial = -_LARGEST_FLOAT if reduction == "max" else _LARGEST_FLOAT
            extremes = self._scatter_to_targets(messages, reduction=reduction, initial=initial)
            return emit("Mul", extremes, emit("Min", self.degrees, 1.0))
        if reduction in ("var", "std"):
            deviations = self._subtract_reduction(messages, "mean")
            variance = self._reduce_messages(emit("Mul", deviations, deviations), "mean")
            return variance if reduction == "var" else emit("Sqrt", variance)

        assert reduction == "softmax" and temperature is not None
        exponentials = emit("Exp", self._subtract_reduction(emit("Mul", messages, temperature), "max"))
        weighted_sums = self._scatter_to_targets(emit("Mul", exponentials, messages))
        # The largest exponential of a target is 1, so this lower bound changes only an isolated node's denominator.
        denominators = emit("Max", self._scatter_to_targets(exponentials), 1.0)
        return emit("Div", weighted_sums, denominators)
