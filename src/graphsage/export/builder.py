"""A builder of ONNX graphs, in which each operator is one call."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

_OPSET_VERSION = 18
_IR_VERSION = 8
_NORMALIZE_EPSILON = 1e-12  # As in `torch.nn.functional.normalize`.

ValueName: TypeAlias = str  # The name by which an ONNX graph refers to an input, a constant or an operator's output.
Constant: TypeAlias = Tensor | float | Sequence[float]


class OnnxBuilder:
    """Collects the operators, inputs, outputs and constants of one ONNX graph."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._constants: list[TensorProto] = []

    def emit(self, operator: str, *inputs: ValueName | Constant, **attributes: int | float | str) -> ValueName:
        """Append `operator` and return its output. An input that is a number, a list or a tensor becomes a constant."""
        input_names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        output_name = f"v{len(self._nodes)}"
        node = helper.make_node(operator, input_names, [output_name])
        node.attribute.extend(helper.make_attribute(name, value) for name, value in sorted(attributes.items()))
        self._nodes.append(node)
        return output_name

    def emit_linear(self, x: ValueName, layer: nn.Linear) -> ValueName:
        """Append `layer(x)`."""
        product = self.emit("MatMul", x, layer.weight.T)
        return product if layer.bias is None else self.emit("Add", product, layer.bias)

    def emit_normalize(self, x: ValueName) -> ValueName:
        """Append the scaling of each row of `x` to unit L2 norm."""
        norms = self.emit("Max", self.emit("ReduceL2", x, [1]), _NORMALIZE_EPSILON)
        return self.emit("Div", x, norms)

    def add_constant(self, value: Constant, *, name: ValueName | None = None) -> ValueName:
        """Add a float32 or int64 constant. If `name` is that of an input, the constant is its default value."""
        array = np.asarray(value.detach() if isinstance(value, Tensor) else value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        name = name or f"c{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def add_input(self, name: ValueName, element_type: int, shape: Sequence[int | str]) -> ValueName:
        """Declare an input of a `TensorProto` element type. A string in `shape` names a dimension of any size."""
        self._inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def add_output(self, name: str, value: ValueName, channels: int) -> None:
        """Declare `value` as the float32 output `name`, of shape `[nodes, channels]`."""
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["nodes", channels]))

    def build_model(self, metadata: dict[str, str]) -> onnx.ModelProto:
        """Return the validated model."""
        graph = helper.make_graph(self._nodes, "graphsage", self._inputs, self._outputs, self._constants)
        opset = helper.make_opsetid("", _OPSET_VERSION)
        model = helper.make_model(graph, opset_imports=[opset], ir_version=_IR_VERSION)
        helper.set_model_props(model, metadata)
        onnx.checker.check_model(model)
        return model
