"""The one walk over the layers of a network. Training, inference, diagnostics, live updates and export all use it.

The walk fixes the order of the steps, and a `LayerExecutor` decides how each is computed. The values between the
layers are numbered by level: level 0 is the input of layer 0, and level `depth + 1` is the output of layer `depth`.
"""

from abc import ABC, abstractmethod
from collections.abc import Container
from typing import Generic, TypeVar

Value = TypeVar("Value")


class LayerExecutor(ABC, Generic[Value]):
    """One way to compute layers. `Value` represents node rows: a tensor, a lazy output or an ONNX value name."""

    @abstractmethod
    def project_input(self, x: Value) -> Value:
        """Return the input of layer 0, from the node features `x`."""

    @abstractmethod
    def run_layer(self, depth: int, x: Value) -> Value:
        """Return the output of layer `depth`, after its norm, activation and dropout, from its input `x`."""

    def materialize(self, x: Value) -> Value:
        """Return `x` in a form that can be read twice without being computed twice."""
        return x

    def select_outputs(self, level: int, x: Value) -> Value:
        """Return the rows of `x`, the value at `level`, that belong to the targets of the last layer."""
        return x


def walk_layers(
    executor: LayerExecutor[Value], x: Value, depths: range, *, keep: Container[int] = ()
) -> dict[int, Value]:
    """Run consecutive layers, each on the output of the previous one.

    Args:
        executor: Computes the steps.
        x: The node features if `depths` starts at 0, otherwise the input of the first layer in `depths`.
        depths: The layers to run.
        keep: The levels to return. All others are released as soon as the next layer has consumed them.

    Returns:
        For each level in `keep`, in ascending order, its rows for the targets of the last layer.
    """
    kept: dict[int, Value] = {}

    def record_level(level: int, value: Value) -> Value:
        if level in keep:
            value = executor.materialize(value)
            kept[level] = executor.select_outputs(level, value)
        return value

    if depths.start == 0:
        x = executor.project_input(x)
        x = record_level(0, x)
    for depth in depths:
        x = executor.run_layer(depth, x)  # This releases the input before a lazy output is materialized.
        x = record_level(depth + 1, x)
    return kept
