"""The model directory: JSON and safetensors, and no pickle."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import TypeVar

import msgspec
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from graphsage.boosting.forest import Forest
from graphsage.config import RuntimeConfig
from graphsage.errors import InputError, format_examples
from graphsage.evaluation.metrics import Metrics
from graphsage.io.toml import format_options
from graphsage.model import migrations, schema
from graphsage.model.fitted_model import FittedModel
from graphsage.model.job import run_job
from graphsage.model.records import from_record, to_record
from graphsage.model.tensor_schema import validate_tensor_group
from graphsage.storage.atomic import check_replaceable_directory, replace_directory_atomically
from graphsage.storage.versioning import check_format_version, report_corruption
from graphsage.tasks.base import Task
from graphsage.tasks.blend import Blend
from graphsage.tasks.link.edge_manifest import EdgeManifest
from graphsage.tasks.network import TaskNetwork
from graphsage.tasks.node_vocabulary import NodeVocabulary
from graphsage.tasks.registry import get_task
from graphsage.tasks.split_table import SplitTable
from graphsage.tasks.state import FittedState
from graphsage.tasks.training_manifest import TrainingManifest

MANIFEST_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
OPTIONS_FILE = "options.toml"  # A copy of the manifest's options, for `config`. Loading does not read it.
SPLIT_FILE = "split.parquet"  # No query needs it, so users may delete it.

# What an invalid file raises. The stored classes validate their fields with ValueError, of which InputError is one.
_CORRUPTION_ERRORS = (FileNotFoundError, msgspec.DecodeError, safetensors.SafetensorError, ValueError)

TensorGroup = TypeVar("TensorGroup", NodeVocabulary, TrainingManifest, EdgeManifest)


def validate_model_path(directory: Path) -> None:
    """Raise unless `directory` is absent, empty or another model, and can be written."""
    check_replaceable_directory(directory, manifest_name=MANIFEST_FILE, format_name=schema.FORMAT, artifact="model")


def save_model(model: FittedModel, directory: Path, *, report_html: str) -> None:
    """Write the model's directory atomically."""
    validate_model_path(directory)
    weights = safetensors.torch.save(_collect_tensors(model.state))
    manifest = _encode_manifest(_build_model_record(model.state, hashlib.sha256(weights).hexdigest()))
    msgspec.json.decode(manifest, type=schema.ModelRecord)  # A model that would not load must not replace another.
    with replace_directory_atomically(directory) as staging_directory:
        (staging_directory / MANIFEST_FILE).write_bytes(manifest)
        (staging_directory / WEIGHTS_FILE).write_bytes(weights)
        (staging_directory / METRICS_FILE).write_text(json.dumps(model.state.metrics, indent=2) + "\n", "utf-8")
        (staging_directory / REPORT_FILE).write_text(report_html, "utf-8")
        if model.state.options is not None:
            (staging_directory / OPTIONS_FILE).write_text(format_options(model.state.options), "utf-8")
        if model.state.split_table is not None:
            (staging_directory / SPLIT_FILE).write_bytes(model.state.split_table.content)


def load_model(directory: Path) -> FittedModel:
    """Read and validate a model directory of any released format version."""
    if not (directory / MANIFEST_FILE).is_file():
        raise InputError(
            f"{directory} is not a model: there is no {MANIFEST_FILE} in it. Give the directory that training wrote."
        )
    remedy = "Restore it from a copy, or train again."
    with report_corruption("model", directory, remedy=remedy, errors=_CORRUPTION_ERRORS):
        record, tensors = _read_files(directory)
        metrics = msgspec.convert(json.loads((directory / METRICS_FILE).read_bytes()), dict[str, Metrics])
        split_path = directory / SPLIT_FILE
        split_table = SplitTable(split_path.read_bytes()) if split_path.is_file() else None
        # The seed keeps the network's initialization from advancing the caller's random state.
        with run_job(RuntimeConfig(device="cpu"), seed=0):
            return _restore_model(record, tensors, metrics, split_table)


def _collect_tensors(state: FittedState) -> dict[str, Tensor]:
    groups: dict[str, Mapping[str, Tensor]] = {"network": state.network.state_dict()}
    tensor_groups = {
        "node_vocabulary": state.node_vocabulary,
        "training_manifest": state.training_manifest,
        "edge_manifest": state.edge_manifest,
    }
    for prefix, group in tensor_groups.items():
        if group is not None:
            groups[prefix] = {field.name: getattr(group, field.name) for field in fields(group)}
    if state.blend is not None:
        groups["trees"] = {name: torch.from_numpy(array) for name, array in vars(state.blend.forest).items()}
    return {
        f"{prefix}.{name}": tensor.contiguous()
        for prefix, tensors in groups.items()
        for name, tensor in tensors.items()
    }


def _build_model_record(state: FittedState, weights_sha256: str) -> schema.ModelRecord:
    network = schema.NetworkMemberRecord(
        hyperparameters=to_record(state.hyperparameters),
        shapes=to_record(state.network.shapes),
        history=to_record(state.history),
    )
    members: list[schema.NetworkMemberRecord | schema.TreesMemberRecord] = [network]
    if state.blend is not None:
        members.append(
            schema.TreesMemberRecord(
                plan=to_record(state.blend.plan),
                network_weight=state.blend.network_weight,
                network_target=to_record(state.blend.network_target),
            )
        )
    return schema.ModelRecord(
        format=schema.FORMAT,
        format_version=schema.FORMAT_VERSION,
        weights_sha256=weights_sha256,
        config=to_record(state.config),
        roles=to_record(state.roles),
        members=tuple(members),
        target=to_record(state.target),
        link_plan=to_record(state.link_plan),
        graph_encoder=to_record(state.graph_encoder),
        diagnostics=to_record(state.diagnostics),
        options=to_record(state.options),
    )


def _encode_manifest(record: schema.ModelRecord) -> bytes:
    """Return JSON with one line for each top-level key, so that long vocabularies do not bury the options."""
    lines = [
        f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False)}"
        for key, value in msgspec.to_builtins(record).items()
    ]
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def _read_files(directory: Path) -> tuple[schema.ModelRecord, dict[str, Tensor]]:
    """Return the manifest and the tensors, migrated to the current version."""
    manifest = (directory / MANIFEST_FILE).read_bytes()
    version = msgspec.json.decode(manifest, type=schema.FormatHeader).format_version
    check_format_version("model", directory, version, supported=range(1, schema.FORMAT_VERSION + 1))
    weights = (directory / WEIGHTS_FILE).read_bytes()
    weights_sha256 = hashlib.sha256(weights).hexdigest()
    if version == 1:
        migrated = migrations.migrate_manifest_v1(manifest, weights_sha256=weights_sha256)
        record = msgspec.convert(migrated, schema.ModelRecord)
        temperature = _get_network_member(record).hyperparameters.link.temperature
        return record, migrations.migrate_tensors_v1(safetensors.torch.load(weights), temperature=temperature)
    record = msgspec.json.decode(manifest, type=schema.ModelRecord)
    if record.weights_sha256 != weights_sha256:
        raise ValueError(f"{WEIGHTS_FILE} does not have the checksum that {MANIFEST_FILE} records")
    return record, safetensors.torch.load(weights)


def _restore_model(
    record: schema.ModelRecord,
    tensors: Mapping[str, Tensor],
    metrics: dict[str, Metrics],
    split_table: SplitTable | None,
) -> FittedModel:
    member = _get_network_member(record)
    roles = from_record(record.roles)
    task = get_task(record.config.task, roles)
    network = _restore_network(task, member, _select_tensors(tensors, "network"))

    target = from_record(record.target)
    if network.shapes.num_outputs != (0 if target is None else target.num_outputs):
        raise ValueError(f"its target does not have the {network.shapes.num_outputs} outputs of its network")
    if (target if task.predicts_entity_labels else record.link_plan) is None:
        raise ValueError(f"it lacks the target or the link plan of task {task.name!r}")

    node_types = [""]
    if isinstance(record.graph_encoder, schema.TableGraphEncoderRecord):
        node_types = list(record.graph_encoder.node_encoders)
    if task.predicts_entity_labels and (roles.node_type or node_types[0]) not in node_types:
        raise ValueError(f"its node_type {roles.node_type!r} is not among its node types")

    node_vocabulary = None
    if network.hyperparameters.needs_vocabulary:
        node_vocabulary = _restore_tensor_group(NodeVocabulary, tensors, "node_vocabulary")
        if len(node_vocabulary) != network.shapes.vocabulary_size:
            raise ValueError(f"it has {len(node_vocabulary)} known nodes, not {network.shapes.vocabulary_size}")
    training_manifest = None
    if task.predicts_entity_labels:
        training_manifest = _restore_tensor_group(TrainingManifest, tensors, "training_manifest")
    edge_manifest = None
    if _select_tensors(tensors, "edge_manifest"):
        edge_manifest = _restore_tensor_group(EdgeManifest, tensors, "edge_manifest")

    state = FittedState(
        config=from_record(record.config),
        roles=roles,
        graph_encoder=from_record(record.graph_encoder),
        network=network,
        node_vocabulary=node_vocabulary,
        history=from_record(member.history),
        diagnostics=record.diagnostics,
        metrics=metrics,
        target=target,
        training_manifest=training_manifest,
        link_plan=from_record(record.link_plan),
        blend=_restore_blend(record, _select_tensors(tensors, "trees"), network.shapes.num_outputs),
        split_table=split_table,
        options=from_record(record.options),
        edge_manifest=edge_manifest,
    )
    return FittedModel(task, state)


def _get_network_member(record: schema.ModelRecord) -> schema.NetworkMemberRecord:
    member = record.members[0]
    if not isinstance(member, schema.NetworkMemberRecord):
        raise ValueError("its first member is not a network")
    return member


def _restore_blend(record: schema.ModelRecord, arrays: Mapping[str, Tensor], num_outputs: int) -> Blend | None:
    if len(record.members) == 1:
        return None
    member = record.members[1]
    has_arrays = arrays.keys() == {field.name for field in fields(Forest)}
    if not (isinstance(member, schema.TreesMemberRecord) and has_arrays and num_outputs):
        raise ValueError("its second member is not a complete set of trees")
    plan = from_record(member.plan)
    forest = Forest(**{name: tensor.numpy() for name, tensor in arrays.items()})
    forest.validate_arrays(feature_count=plan.width, num_outputs=num_outputs)
    return Blend(plan, forest, member.network_weight, from_record(member.network_target))


def _restore_network(task: Task, member: schema.NetworkMemberRecord, weights: Mapping[str, Tensor]) -> TaskNetwork:
    _validate_weights(member.shapes, weights)
    network = task.build_network(from_record(member.hyperparameters), from_record(member.shapes)).eval()
    expected_shapes = {(name, tensor.shape) for name, tensor in network.state_dict().items()}
    stored_shapes = {(name, tensor.shape) for name, tensor in weights.items()}
    mismatched_names = sorted({name for name, _ in expected_shapes ^ stored_shapes})
    if mismatched_names:
        raise ValueError(f"the weights {format_examples(mismatched_names, max_count=2)} do not match its network")
    network.load_state_dict(weights)
    return network


def _validate_weights(shapes: schema.ShapesRecord, weights: Mapping[str, Tensor]) -> None:
    """Check the weights' values, and that `shapes` cannot allocate far more than the weights file holds."""
    dimensions = (
        math.prod(shapes.feature_shape),
        shapes.num_relations,
        shapes.num_outputs,
        shapes.vocabulary_size,
        shapes.num_filter_targets,
        shapes.edge_channels or 0,
    )
    if max(dimensions) > sum(tensor.numel() for tensor in weights.values()):
        raise ValueError("its shapes do not match its weights")
    for name, tensor in weights.items():
        if not tensor.isfinite().all():
            raise ValueError(f"the weight {name!r} is not finite")
        if name.endswith("known_labels") and ((tensor < 0) | (tensor > shapes.num_outputs)).any():
            raise ValueError("its known labels are not among its classes")
        if name.endswith("vector_rows") and ((tensor < 0) | (tensor > shapes.num_filter_targets)).any():
            raise ValueError("its graph filter refers to vectors that it lacks")


def _select_tensors(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors named `prefix.NAME`, by NAME."""
    return {name.partition(".")[2]: tensor for name, tensor in tensors.items() if name.partition(".")[0] == prefix}


def _restore_tensor_group(cls: type[TensorGroup], tensors: Mapping[str, Tensor], prefix: str) -> TensorGroup:
    group = _select_tensors(tensors, prefix)
    validate_tensor_group(prefix, group)
    return cls(**group)
