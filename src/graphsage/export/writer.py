"""Checks that a model can be exported, and writes its ONNX file."""

import logging
import os
from pathlib import Path

from graphsage.diagnostics.names import NETWORK_NAME
from graphsage.errors import InputError, import_optional
from graphsage.features.graph_encoder import TableGraphEncoder
from graphsage.model.fitted_model import FittedModel
from graphsage.storage.atomic import check_output_path, replace_file_atomically

logger = logging.getLogger(__name__)

_MAX_WEIGHT_BYTES = 2e9  # An ONNX file is one protobuf message, which cannot exceed 2 GB.


def export_onnx(model: FittedModel, path: str | os.PathLike[str]) -> None:
    """Write the network of `model` as an ONNX file that accepts any number of nodes and edges.

    Args:
        model: The model to export.
        path: The file to write, whose name must end in .onnx. It is replaced atomically.

    Raises:
        InputError: If `path` is invalid, or if part of the network has no ONNX form.
    """
    output_path = Path(path)
    if output_path.suffix.lower() != ".onnx" or output_path.is_dir():
        raise InputError(f"`out` {path} must be a file whose name ends in .onnx.")
    import_optional("onnx", "onnx")
    _validate_exportable(model)
    check_output_path(output_path)

    from graphsage.export.onnx_model import build_onnx_model

    content = build_onnx_model(model.remove_trees()).SerializeToString()
    with replace_file_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(content)
    if model.state.blend is not None:
        logger.warning(
            f"The file has the network without the model's trees, so its predictions differ. "
            f"{_format_network_score(model)}To export a whole model, train with `estimator='network'`."
        )


def _format_network_score(model: FittedModel) -> str:
    metric = model.state.diagnostics.get("primary_metric")
    if not metric:
        return ""
    network_value = metric["baselines"][NETWORK_NAME]
    return f"Its {metric['split']} {metric['name']} is {network_value:.4g}, and the model's {metric['value']:.4g}. "


def _validate_exportable(model: FittedModel) -> None:
    limitation = _find_limitation(model)
    if limitation is None:
        return
    message = f"This model cannot be exported to ONNX, because it has {limitation}."
    if isinstance(model.state.graph_encoder, TableGraphEncoder):
        message += " graphsage serve can run it."
    raise InputError(message)


def _find_limitation(model: FittedModel) -> str | None:
    """Return a description of the first part of the network that ONNX cannot express, or None."""
    network = model.state.network
    if network.hyperparameters.is_temporal:
        return "`time`, whose cutoffs need a binary search"
    if network.hyperparameters.architecture.shortcuts:
        return "`shortcuts`, which are found by walking the graph"
    if model.task.export_limitation is not None:
        return model.task.export_limitation
    if len(network.shapes.feature_shape) > 1:
        return "grids of features"
    if sum(tensor.nbytes for tensor in network.state_dict().values()) > _MAX_WEIGHT_BYTES:
        return "over 2 GB of weights"
    return None
