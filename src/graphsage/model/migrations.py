"""Migrations of stored models to the current format version.

A migration rewrites plain JSON values and tensor names, and uses no other class of the package. Its result is
validated like any other model.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import torch
from torch import Tensor

from graphsage.data.dataset import Relation
from graphsage.data.parsing.timestamps import TimeFormat
from graphsage.data.temporal import get_edge_time_key
from graphsage.kernels.backend import PathFeature

JsonObject = dict[str, Any]


class _GraphEncoderV1(msgspec.Struct):
    nodes: dict[str, list[JsonObject]] = {}
    edges: list[JsonObject] = []


class _ModelV1(msgspec.Struct):
    """The structure of a version 1 `model.json`, as deep as the migration reads it."""

    format: str
    settings: JsonObject
    roles: JsonObject
    recipe: JsonObject
    shapes: JsonObject
    target: JsonObject | None
    inputs: JsonObject
    history: JsonObject
    findings: JsonObject
    plan: JsonObject | None = None


# Each table maps keys of version 1 to keys of version 2. Keys that are not listed are unchanged.
_RECIPE_KEYS = {
    "layers": "num_layers",
    "hidden": "hidden_channels",
    "unit_rows": "normalize_features",
    "sum_unit": "sum_divisor",
    "pool_unit": "pool_divisor",
    "shortcuts_apart": "shortcuts_per_direction",
    "entry": "use_input_embedding",
    "vectors": "node_vectors",
    "fixed_vectors": "freeze_vectors",
    "averaging": "ema_decay",
    "consistency": "consistency_weight",
    "negatives": "num_negatives",
    "scorer": "use_reranker",
    "summary_share": "pca_fraction",
}
# The version 1 keys of each hyperparameter group. All others belong to "architecture".
_RECIPE_GROUPS = {
    "optimization": "lr epochs patience weight_decay batch_size validate_every precision averaging consistency",
    "input_embedding": "entry known_labels vectors vector_dropout vector_scale fixed_vectors sparse_vectors",
    "sampling": "fanout sampler",
    "link": "temperature negatives scorer summary_share",
    "temporal": "time_span window recent time_end",
}
_SHAPES_KEYS = {
    "features": "feature_shape",
    "relations": "num_relations",
    "outputs": "num_outputs",
    "vectors": "vocabulary_size",
}
_SCALING_KEYS = {"squashed": "use_asinh", "spread": "std"}
_COLUMN_ENCODER_KEYS = {
    "marks_gaps": "has_missing_indicator",
    "style": "number_format",
    "values": "vocabulary",
    "hashes": "word_hashes",
    "rarities": "idf",
    "model": "model_name",
    "dimensions": "embedding_dim",
}
_EDGE_ENCODER_KEYS = {"encoders": "column_encoders", "past_label": "past_label_encoders", "weight": "weight_column"}
_TENSOR_ENCODER_KEYS = {
    "shape": "node_feature_shape",
    "weighted": "has_edge_weight",
    "edge_shape": "edge_feature_shape",
    "timed": "has_edge_time",
}
_TARGET_KEYS = {
    "style": "key_format",
    "keys": "class_keys",
    "values": "class_values",
    "rare": "rare_class",
    "bounds": "output_bounds",
}
_LINK_PLAN_KEYS = {"has_sides": "is_implicit_bipartite", "bounds": "split_bounds", "positive": "positive_class"}
_DIAGNOSTICS_KEYS = {
    "headline": "primary_metric",
    "giveaways": "leaking_columns",
    "likeness": "oversmoothing",
    "map": "embedding_map",
}
_PRIMARY_METRIC_KEYS = {"score": "name", "part": "split", "rivals": "baselines"}
# The first matching prefix applies.
_TENSOR_PREFIXES = {
    "known.hashes": "node_vocabulary.node_hashes",
    "known.edges": "node_vocabulary.edge_hashes",
    "seen.hashes": "training_manifest.id_hashes",
    "seen.digests": "training_manifest.digests",
    "seen.parts": "training_manifest.splits",
    "backbone.entry.features.": "network.backbone.input_embedding.feature_projection.",
    "backbone.entry.degrees.": "network.backbone.input_embedding.degree_projection.",
    "backbone.entry.vectors.": "network.backbone.input_embedding.node_vectors.",
    "backbone.entry.labels.": "network.backbone.input_embedding.label_embedding.",
    "backbone.entry.": "network.backbone.input_embedding.",
    "summary.axes": "network.pca.components",
    "summary.shift": "network.pca.bias",
    "scorer.first.": "network.scorer.hidden1.",
    "scorer.second.": "network.scorer.hidden2.",
    "scorer.last.": "network.scorer.output.",
    "scorer.centre": "network.scorer.feature_mean",
    "scorer.spread": "network.scorer.feature_std",
    "scorer.offset": "network.scorer.logit_offset",
    "scorer.lean": "network.scorer.blend",
    "mix.": "network.hidden.",
    "": "network.",
}


def migrate_manifest_v1(content: bytes, *, weights_sha256: str) -> JsonObject:
    """Return the version 2 form of a version 1 `model.json`.

    Args:
        content: The file's bytes.
        weights_sha256: The checksum of the weights as they are now, since version 1 stored none.

    Raises:
        msgspec.DecodeError: If `content` does not have the structure of version 1.
    """
    stored = msgspec.json.decode(content, type=_ModelV1)
    network = {
        "kind": "network",
        "hyperparameters": _migrate_recipe(stored.recipe),
        "shapes": _rename_keys(stored.shapes, _SHAPES_KEYS),
        "history": _rename_keys(stored.history, {"checkpoints": "records"}),
    }
    diagnostics = _rename_keys(stored.findings, _DIAGNOSTICS_KEYS)
    if diagnostics.get("primary_metric") is not None:
        diagnostics["primary_metric"] = _rename_keys(diagnostics["primary_metric"], _PRIMARY_METRIC_KEYS)
    return {
        "format": stored.format,
        "format_version": 2,
        "weights_sha256": weights_sha256,
        "config": stored.settings,
        "roles": stored.roles,
        "members": [network],
        "target": None if stored.target is None else _migrate_scaled(stored.target, _TARGET_KEYS),
        "link_plan": None if stored.plan is None else _rename_keys(stored.plan, _LINK_PLAN_KEYS),
        "graph_encoder": _migrate_graph_encoder(stored.inputs, stored.recipe.get("time_end")),
        "diagnostics": diagnostics,
    }


def migrate_tensors_v1(tensors: Mapping[str, Tensor], *, temperature: float) -> dict[str, Tensor]:
    """Return the tensors of a version 1 weights file under their version 2 names. `temperature` is the links'."""
    migrated = {}
    for name, tensor in tensors.items():
        prefix = next(prefix for prefix in _TENSOR_PREFIXES if name.startswith(prefix))
        migrated[_TENSOR_PREFIXES[prefix] + name.removeprefix(prefix)] = tensor
    if "network.scorer.blend" in migrated:
        _fold_scorer_blend_v1(migrated, temperature)
    return migrated | _build_identity_tensors_v1(migrated)


def _fold_scorer_blend_v1(tensors: dict[str, Tensor], temperature: float) -> None:
    """Fold the pair scorer's offset, and the linear rule that it was blended with, into its output layer.

    Version 1 interpolated between the scorer's logit and cosine / temperature + user similarity + a bias.
    """
    try:
        fraction, rule_bias = tensors.pop("network.scorer.blend")
        offset = tensors.pop("network.scorer.logit_offset")
        mean, std, weight, bias = (
            tensors[f"network.scorer.{name}"]
            for name in ("feature_mean", "feature_std", "output.weight", "output.bias")
        )
        # That rule, minus the fixed rule that the scorer still adds. Column 0 is the cosine.
        coefficients = torch.zeros_like(mean)
        coefficients[0] = 0.5 / temperature
        coefficients[1 + PathFeature.ADAMIC_ADAR] = -0.5
        coefficients[1 + PathFeature.USER_SIMILARITY] = 1
        weight.mul_(1 - fraction)
        weight[0, -len(mean) :] += fraction * coefficients * std
        bias.lerp_(coefficients @ mean + rule_bias + 0.25 / temperature, fraction).add_(offset)
    except (KeyError, IndexError, RuntimeError, TypeError) as error:
        raise ValueError("the weights of its pair scorer do not match each other") from error


def _build_identity_tensors_v1(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors that version 1 lacks. It sampled the lowest edge hashes, with one limit for all nodes."""
    added = {}
    if "training_manifest.digests" in tensors:
        added["training_manifest.label_digests"] = torch.empty(0)
        added["training_manifest.neighbor_digests"] = torch.empty(0)
        added["training_manifest.latest_time"] = torch.empty(0)
    node_hashes = tensors.get("node_vocabulary.node_hashes")
    edge_hashes = tensors.get("node_vocabulary.edge_hashes")
    if node_hashes is not None and edge_hashes is not None:
        limit = int(edge_hashes.max()) if edge_hashes.numel() else 0
        added["node_vocabulary.edge_hash_limits"] = torch.full_like(node_hashes, limit)
        added["node_vocabulary.requires_edge"] = torch.zeros_like(node_hashes, dtype=torch.bool)
        added["node_vocabulary.chance_overlap"] = torch.zeros(1)
    return added


def _rename_keys(value: object, new_keys: Mapping[str, str]) -> JsonObject:
    return {new_keys.get(key, key): item for key, item in msgspec.convert(value, JsonObject).items()}


def _migrate_recipe(recipe: JsonObject) -> dict[str, JsonObject]:
    group_names = {key: group_name for group_name, keys in _RECIPE_GROUPS.items() for key in keys.split()}
    groups: dict[str, JsonObject] = {}
    for key, value in recipe.items():
        group = groups.setdefault(group_names.get(key, "architecture"), {})
        group[_RECIPE_KEYS.get(key, key)] = value
    return groups


def _migrate_scaled(value: JsonObject, new_keys: Mapping[str, str]) -> JsonObject:
    """Rename the keys of an encoder or a target, and of its scaling if it has one."""
    migrated = _rename_keys(value, new_keys)
    if "scaling" in migrated:
        migrated["scaling"] = _rename_keys(migrated["scaling"], _SCALING_KEYS)
    return migrated


def _migrate_column_encoders(encoders: object) -> list[JsonObject]:
    return [_migrate_scaled(encoder, _COLUMN_ENCODER_KEYS) for encoder in msgspec.convert(encoders, list[JsonObject])]


def _infer_time_formats(edge_encoders: list[JsonObject], time_end: object) -> JsonObject:
    """Version 1 stored no formats. All its relations had times, of which `time_end` shows whether they were dates."""
    if time_end is None:
        return {}
    time_format = msgspec.to_builtins(TimeFormat.from_time(msgspec.convert(time_end, float)))
    relations = [msgspec.convert(encoder.get("relation"), Relation) for encoder in edge_encoders]
    return {get_edge_time_key(relation): time_format for relation in relations}


def _migrate_graph_encoder(inputs: JsonObject, time_end: object) -> JsonObject:
    if inputs.get("kind") != "tables":
        return _rename_keys(inputs, _TENSOR_ENCODER_KEYS)
    stored = msgspec.convert(inputs, _GraphEncoderV1)
    edge_encoders = [_rename_keys(encoder, _EDGE_ENCODER_KEYS) for encoder in stored.edges]
    for edge_encoder in edge_encoders:
        for key in ("column_encoders", "past_label_encoders"):
            edge_encoder[key] = _migrate_column_encoders(edge_encoder.get(key))
    return {
        "kind": "tables",
        "node_encoders": {name: _migrate_column_encoders(encoders) for name, encoders in stored.nodes.items()},
        "edge_encoders": edge_encoders,
        "time_formats": _infer_time_formats(edge_encoders, time_end),
    }
