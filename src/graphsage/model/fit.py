"""Training a model from a graph and the user's options."""

import hashlib
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from graphsage.config import ColumnRoles, RuntimeConfig, TrainConfig, validate_float, validate_option_names
from graphsage.data.checksum import compute_checksum
from graphsage.data.convert import GraphSource
from graphsage.data.parsing.timestamps import TimeFormat
from graphsage.data.subsample import sample_connected_nodes
from graphsage.data.temporal import apply_cutoff
from graphsage.errors import InputError
from graphsage.graph.cache import compute_fingerprint as compute_tensor_fingerprint
from graphsage.graph.transfer import list_tensors
from graphsage.model.fitted_model import FittedModel
from graphsage.model.job import run_job
from graphsage.model.options import record_options
from graphsage.model.warm_start import inherit_options
from graphsage.nn.losses import PairLoss
from graphsage.runtime.context import get_process_group, use_deadline, use_epoch_callback
from graphsage.runtime.memory import check_memory_budget
from graphsage.tasks.base import Task
from graphsage.tasks.data_module import DataModule
from graphsage.tasks.node_vocabulary import compute_fingerprint
from graphsage.tasks.resolve import resolve_task, validate_role_options
from graphsage.tasks.state import FitRequest
from graphsage.tasks.supervised import SupervisedTask
from graphsage.training.checkpoint import Checkpointer
from graphsage.training.defaults import resolve_estimator

DEFAULT_CHECKPOINT_SECONDS = 30.0
_MAX_CHECKPOINT_SECONDS = 1e9
_TRAINING_TIME_FRACTION = 0.85  # The rest of `time_limit` is left for scoring the model.


def fit_model(
    source: GraphSource,
    options: Mapping[str, object],
    *,
    loss: PairLoss | None = None,
    base_model: FittedModel | None = None,
    checkpoint: Path | None = None,
    checkpoint_seconds: float = DEFAULT_CHECKPOINT_SECONDS,
    resume: bool = False,
) -> FittedModel:
    """Train a model. `api.training.fit` documents the arguments.

    Args:
        options: Fields of `ColumnRoles`, `TrainConfig` and `RuntimeConfig`, `as_of`, `labels` and `callback`. None
            means not given.
    """
    if resume and checkpoint is None:
        raise InputError("`resume` needs `checkpoint`, the file in which the interrupted run saved its progress.")
    merged_options = options if base_model is None else inherit_options(base_model.state, options)
    time_formats = None if base_model is None else base_model.state.graph_encoder.time_formats
    with prepare_request(source, merged_options, time_formats) as (task, request):
        validate_role_options(task, request.dataset, options)
        if loss is not None and not (task.supports_custom_loss and callable(loss)):
            raise InputError(
                "`loss` is a function of the scores of pairs, for the tasks embed, link and rank with no label."
            )
        request = replace(request, loss=loss, base_state=None if base_model is None else base_model.state)
        if checkpoint is not None:
            checkpointer = _create_checkpointer(request, checkpoint, resume=resume, seconds=checkpoint_seconds)
            request = replace(request, checkpointer=checkpointer)
        return record_options(FittedModel(task, task.fit(request)), source, options)


@contextmanager
def prepare_search(
    source: GraphSource, options: Mapping[str, object], *, operation: str
) -> Iterator[tuple[SupervisedTask, DataModule]]:
    """Yield the task and its data for an `operation` that compares many networks on validation examples."""
    with prepare_request(source, options) as (task, request):
        validate_role_options(task, request.dataset, options)
        yield create_search_data(task, request, operation=operation)


def create_search_data(task: Task, request: FitRequest, *, operation: str) -> tuple[SupervisedTask, DataModule]:
    """Return `task` and its data, or raise InputError unless it has labeled validation nodes or graphs."""
    if not isinstance(task, SupervisedTask):
        raise InputError(f"{operation} is for a label of nodes or graphs. Name its column with `label`.")
    data_module = task.create_data_module(request)
    if not len(data_module.val.indices):
        raise InputError(f"{operation} needs validation examples, and there are too few labels to hold any out.")
    return task, data_module


@contextmanager
def prepare_request(
    source: GraphSource, options: Mapping[str, object], time_formats: Mapping[str, TimeFormat] | None = None
) -> Iterator[tuple[Task, FitRequest]]:
    """Validate the options, seed and activate the runtime, and yield the resolved task with its dataset."""
    validate_option_names(options.keys() - {"as_of", "labels", "callback"}, ColumnRoles, TrainConfig, RuntimeConfig)
    config = TrainConfig.from_options(options)
    callback = options.get("callback")
    if callback is not None and not callable(callback):
        raise InputError(f"`callback` must be a function of one `EpochReport`, not a {type(callback).__name__}.")
    deadline = time.monotonic() + _TRAINING_TIME_FRACTION * config.time_limit_seconds
    runtime_config = RuntimeConfig.from_options(options)
    with run_job(runtime_config, seed=config.seed), use_deadline(deadline), use_epoch_callback(callback):
        task, dataset = resolve_task(source, options, config.task, time_formats)
        dataset = apply_cutoff(dataset, options.get("as_of"), time_formats).sort_by_id()
        if config.sample is not None:
            dataset = sample_connected_nodes(dataset, config.sample, config.seed)
        check_memory_budget(dataset.num_nodes)
        config = replace(config, task=task.name, estimator=resolve_estimator(config))
        if config.batch_size is not None:
            # The option is the size of each worker's shard.
            config = replace(config, batch_size=config.batch_size * get_process_group().world_size)
        yield task, FitRequest(dataset, config)


def reject_options(options: Mapping[str, object], names: Sequence[str], *, operation: str) -> None:
    """Raise InputError if one of the options `names`, which `operation` would ignore, is set."""
    for name in names:
        if options.get(name):
            raise InputError(f"`{name}` does not apply to {operation}. Leave it out.")


def _create_checkpointer(request: FitRequest, path: Path, *, resume: bool, seconds: float) -> Checkpointer:
    interval_seconds = validate_float("checkpoint_seconds", seconds, 0.0, _MAX_CHECKPOINT_SECONDS)
    # The digest reads every cell, so it is computed only when a checkpoint is written or read.
    get_run_digest = cache(lambda: _compute_run_digest(request))
    return Checkpointer(
        path, get_run_digest, resume=resume, interval_seconds=interval_seconds, process_group=get_process_group()
    )


def _compute_run_digest(request: FitRequest) -> str:
    """Return a hash of the options, the edges and every cell, which identifies the run of a checkpoint."""
    dataset = request.dataset
    tables = [entities.table for entities in dataset.nodes.values()]
    if dataset.graphs is not None:
        tables.append(dataset.graphs.table)
    if dataset.label_table is not None:
        tables.append(dataset.label_table)
    tables += [edges.table for edges in dataset.edges.values()]
    checksums: list[object] = [compute_checksum(table) for table in tables]
    if dataset.tensor_graph is not None:
        tensors = list_tensors([dataset.tensor_graph.node_features, dataset.tensor_graph.relations])
        checksums += [compute_tensor_fingerprint(tensor) for tensor in tensors]
    base_history = None if request.base_state is None else request.base_state.history
    identity = (
        request.config,
        dataset.roles,
        dataset.reference_time,
        compute_fingerprint(dataset),
        base_history,
        checksums,
    )
    return hashlib.sha256(repr(identity).encode()).hexdigest()
