"""Export of a fitted model to ONNX. Only `export_onnx` needs the onnx extra, which it imports when it is called."""

from graphsage.export.inputs import build_onnx_inputs
from graphsage.export.writer import export_onnx

__all__ = ["build_onnx_inputs", "export_onnx"]
