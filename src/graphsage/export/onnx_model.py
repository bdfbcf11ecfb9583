"""A fitted model in ONNX operators: its input embedding, its layers, and the outputs of its task."""

import json
from collections.abc import Sequence
from typing import cast

import onnx
from onnx import TensorProto
from torch.nn import functional

from graphsage.export.builder import OnnxBuilder, ValueName
from graphsage.export.inputs import EMBEDDING_INDICES_INPUT, FEATURES_INPUT
from graphsage.export.onnx_aggregation import OnnxRelation
from graphsage.export.onnx_layers import emit_network
from graphsage.model.fitted_model import FittedModel
from graphsage.targets.base import CategoricalTarget, Target
from graphsage.targets.regression import RegressionTarget
from graphsage.tasks.backbone import Backbone
from graphsage.tasks.input_embedding import LABEL_FOLD_COUNT, LOG_DEGREE_DIVISOR, InputEmbedding
from graphsage.tasks.link.models import PCA_WEIGHT, LinkEncoder
from graphsage.tasks.network import TaskNetwork
from graphsage.tasks.numeric_encoding import NumericEncoding


def build_onnx_model(model: FittedModel) -> onnx.ModelProto:
    """Return the ONNX form of an exportable `model`.

    Its outputs are "embedding" and, if the model predicts a label, "logits" or "prediction".
    """
    state = model.state
    network = state.network
    builder = OnnxBuilder()
    features = builder.add_input(FEATURES_INPUT, TensorProto.FLOAT, ["nodes", network.shapes.feature_shape[0]])
    num_nodes = builder.emit("Shape", features, end=1)
    relations = [
        OnnxRelation(
            builder,
            index,
            num_nodes=num_nodes,
            is_weighted=state.graph_encoder.is_block_weighted(index),
            edge_channels=network.shapes.edge_channels,
        )
        for index in range(network.shapes.num_relations)
    ]
    x = _emit_network_input(builder, network.backbone, features, relations)
    result = emit_network(builder, network.backbone.sage, x, relations)

    metadata = {"description": model.describe()}
    if state.target is None:  # The tasks without a label learn their embeddings from edges.
        embeddings = _emit_link_embeddings(builder, cast(LinkEncoder, network), result.output, features)
        builder.add_output("embedding", embeddings, network.hyperparameters.architecture.hidden_channels)
    else:
        outputs = result.output
        if network.backbone.known_labels is not None:
            outputs = _emit_fold_passes(builder, network.backbone, features, relations, outputs)
        metadata.update(_add_label_output(builder, network, state.target, outputs))
        builder.add_output("embedding", result.embeddings, result.embedding_channels)
    return builder.build_model(metadata)


def _emit_network_input(
    builder: OnnxBuilder, backbone: Backbone, features: ValueName, relations: Sequence[OnnxRelation]
) -> ValueName:
    """Emit `Backbone.encode_rows`."""
    if backbone.hyperparameters.input_embedding.needs_vocabulary:
        builder.add_input(EMBEDDING_INDICES_INPUT, TensorProto.INT64, ["slots"])
        # The input is optional. Its default is broadcast, and treats every node as absent from the vocabulary.
        builder.add_constant([-1], name=EMBEDDING_INDICES_INPUT)
    if backbone.input_embedding is not None:
        return _emit_input_embedding(builder, backbone.input_embedding, features, relations, EMBEDDING_INDICES_INPUT)
    if backbone.hyperparameters.architecture.normalize_features:
        return builder.emit_normalize(features)
    return features


def _emit_input_embedding(
    builder: OnnxBuilder,
    embedding: InputEmbedding,
    features: ValueName,
    relations: Sequence[OnnxRelation],
    embedding_indices: ValueName,
) -> ValueName:
    """Emit `InputEmbedding.embed_rows`."""
    emit = builder.emit
    assert embedding.degree_projection is not None  # Only temporal models lack it, and they are not exported.
    degrees = emit("Concat", *(relation.degrees for relation in relations), axis=1)
    terms = [builder.emit_linear(features, embedding.feature_projection)]
    if embedding.numeric_encoding is not None:
        encoded = _emit_numeric_encoding(builder, embedding.numeric_encoding, features)
        terms.append(builder.emit_linear(encoded, embedding.numeric_projection))
    scaled_degrees = emit("Div", emit("Log", emit("Add", degrees, 1.0)), LOG_DEGREE_DIVISOR)
    terms.append(builder.emit_linear(scaled_degrees, embedding.degree_projection))

    if embedding.node_vectors is not None:
        padded_vectors = functional.pad(embedding.node_vectors.weight, (0, 0, 0, 1))  # Index -1 reads a row of zeros.
        terms.append(emit("Gather", padded_vectors, embedding_indices))
    if embedding.label_embedding is not None:
        known_labels = emit("Gather", embedding.known_labels, embedding_indices)
        terms.append(emit("Gather", embedding.label_embedding.weight, known_labels))
    return emit("Sum", *terms)


def _emit_numeric_encoding(builder: OnnxBuilder, encoding: NumericEncoding, features: ValueName) -> ValueName:
    """Emit `NumericEncoding.forward`."""
    emit = builder.emit
    bins = encoding.bins
    values = emit("Unsqueeze", emit("Gather", features, encoding.feature_indices, axis=1), [2])
    fractions = emit("Clip", emit("Mul", emit("Sub", values, bins.lower_bounds), bins.slopes), 0.0, 1.0)
    if encoding.is_piecewise:
        encoded = emit("Flatten", fractions)
    else:
        increases = emit("ReduceSum", emit("Mul", fractions, bins.normal_scores.diff()), [2], keepdims=0)
        encoded = emit("Add", increases, bins.normal_scores[:, 0])
    return emit("Sub", encoded, encoding.encode_values(bins.slopes.new_zeros(1, len(bins.slopes))))


def _emit_link_embeddings(
    builder: OnnxBuilder, network: LinkEncoder, outputs: ValueName, features: ValueName
) -> ValueName:
    """Emit `LinkEncoder.apply_head`."""
    emit = builder.emit
    embeddings = builder.emit_normalize(outputs)
    if network.pca is None:
        return embeddings
    projected = emit("Add", emit("MatMul", features, network.pca.components.T), network.pca.bias)
    weighted_components = emit("Mul", builder.emit_normalize(projected), PCA_WEIGHT)
    return builder.emit_normalize(emit("Concat", embeddings, weighted_components, axis=1))


def _add_label_output(builder: OnnxBuilder, network: TaskNetwork, target: Target, outputs: ValueName) -> dict[str, str]:
    """Add the output "prediction", in the label's unit, or calibrated "logits". Return the metadata that decodes it."""
    num_outputs = network.shapes.num_outputs
    if isinstance(target, RegressionTarget):
        builder.add_output("prediction", _emit_inverse_scaling(builder, target, outputs), num_outputs)
        return {}
    assert isinstance(target, CategoricalTarget)
    builder.add_output("logits", builder.emit("Div", outputs, float(target.temperature)), num_outputs)
    return {"values": json.dumps(target.class_values), "threshold": json.dumps(target.threshold)}


def _emit_fold_passes(
    builder: OnnxBuilder, backbone: Backbone, features: ValueName, relations: Sequence[OnnxRelation], logits: ValueName
) -> ValueName:
    """Emit the passes of `NodePredictor.predict` that replace the `logits` of nodes whose label is an input."""
    emit = builder.emit
    embedding = backbone.input_embedding
    assert embedding is not None
    indices = EMBEDDING_INDICES_INPUT
    is_unlabeled = emit("Equal", emit("Gather", embedding.known_labels, indices), 0)
    folds = emit("Where", is_unlabeled, -1, emit("Mod", indices, LABEL_FOLD_COUNT))
    for fold in range(LABEL_FOLD_COUNT):
        is_in_fold = emit("Equal", folds, fold)
        x = _emit_input_embedding(builder, embedding, features, relations, emit("Where", is_in_fold, -1, indices))
        fold_logits = emit_network(builder, backbone.sage, x, relations).output
        logits = emit("Where", emit("Unsqueeze", is_in_fold, [1]), fold_logits, logits)
    return logits


def _emit_inverse_scaling(builder: OnnxBuilder, target: RegressionTarget, outputs: ValueName) -> ValueName:
    """Emit `Scaling.inverse_transform`. Outputs are clipped before `sinh`, which would amplify any excess."""
    emit = builder.emit
    scaling = target.scaling
    use_asinh = scaling.use_asinh[0]
    values = emit("Clip", outputs, *target.output_bounds) if use_asinh else outputs
    values = emit("Add", emit("Mul", values, scaling.std), scaling.mean)
    if use_asinh:
        values = emit("Sinh", values)
    return emit("Add", emit("Mul", values, scaling.unit), scaling.pivot)
