"""Periodic checkpoints, from which a run resumes to exactly the same weights.

A segment is one call of `Trainer.run`. A resumed run repeats everything that the interrupted one did, from the same
seed, except the training itself: each finished segment is skipped, and its result and the RNG state after it are
restored.
"""

import copy
import json
import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from graphsage.errors import CorruptFileError, InputError
from graphsage.runtime.distributed import ProcessGroup
from graphsage.storage.atomic import check_output_path, replace_file_atomically
from graphsage.training.history import ValidationRecord
from graphsage.training.optimizer import select_by_prefix

logger = logging.getLogger(__name__)

FORMAT = "graphsage-checkpoint-2"
# The interval grows to this multiple of a write's duration, so that writing takes at most 5% of the time.
MIN_INTERVAL_IN_WRITES = 20


@dataclass
class TrainingProgress:
    """The part of a trainer's state that is not tensors.

    Attributes:
        epoch: Number of epochs completed.
        best_error: The lowest validation error so far.
        best_epoch: The epoch that reached it.
        stale_validations: Number of consecutive validations without a significant improvement.
        records: All validations so far.
        step_seconds: The median duration of the last epoch's steps.
        fanout_stage: The index of the current stage of the `FanoutSchedule`.
        stage_start_error: The value of `best_error` when that stage began.
    """

    epoch: int = 0
    best_error: float = math.inf
    best_epoch: int = 0
    stale_validations: int = 0
    records: list[ValidationRecord] = field(default_factory=list)
    step_seconds: float = 0.0
    fanout_stage: int = 0
    stage_start_error: float = math.inf


class Resumable(Protocol):
    """What a checkpointer needs from a trainer."""

    progress: TrainingProgress

    def state_dict(self) -> dict[str, Tensor]: ...

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None: ...


class _Segment(NamedTuple):
    """The state after the last recorded epoch of a segment."""

    progress: TrainingProgress
    rng_state: Tensor
    is_finished: bool


class Checkpointer:
    """Saves all the trainers of one run to one file, and restores them.

    Args:
        path: The checkpoint file.
        get_run_digest: Returns a digest of the options and the data. It reads all the data, so it is called only
            when a checkpoint is read or written.
        resume: Whether to continue from an existing checkpoint.
        interval_seconds: Minimum time between writes. 0 writes after every epoch.
        process_group: The workers of the run. Only the first one writes.

    Raises:
        InputError: If the file is corrupt, or if `resume` is set and the file is from another run.
    """

    def __init__(
        self,
        path: Path,
        get_run_digest: Callable[[], str],
        *,
        resume: bool,
        interval_seconds: float,
        process_group: ProcessGroup,
    ) -> None:
        self._path = path
        self._get_run_digest = get_run_digest
        self._interval_seconds = interval_seconds
        self._process_group = process_group
        self._next_write_time = time.monotonic() + interval_seconds
        self._trainers: list[Resumable] = []
        self._segments: dict[int, _Segment] = {}
        self._segment_index = -1
        self._saved_tensors: dict[str, Tensor] = {}

        check_output_path(path)
        if path.exists():
            self._load_checkpoint(resume=resume)
        elif resume:
            logger.info(f"There is no checkpoint {path}, so training starts from the beginning.")

    def start_segment(self, trainer: Resumable) -> bool:
        """Restore `trainer` if the checkpoint covers its next segment, and return whether that needs training."""
        if trainer not in self._trainers:
            self._trainers.append(trainer)
        self._segment_index += 1
        segment = self._segments.get(self._segment_index)
        if segment is None:
            return True
        trainer.progress = copy.deepcopy(segment.progress)
        trainer.load_state_dict(select_by_prefix(self._saved_tensors, f"trainer.{self._trainers.index(trainer)}."))
        torch.set_rng_state(segment.rng_state)
        return not segment.is_finished

    def record_progress(self, trainer: Resumable, *, is_finished: bool) -> None:
        """Write the file if the interval has passed. Call it between epochs, and at the end of a segment."""
        should_write = time.monotonic() >= self._next_write_time and self._process_group.rank == 0
        if should_write or is_finished:
            progress = copy.deepcopy(trainer.progress)
            self._segments[self._segment_index] = _Segment(progress, torch.get_rng_state(), is_finished)
        if not should_write:
            return
        start_time = time.monotonic()
        self._write_checkpoint()
        if self._interval_seconds:
            end_time = time.monotonic()
            interval = max(self._interval_seconds, MIN_INTERVAL_IN_WRITES * (end_time - start_time))
            self._next_write_time = end_time + interval

    def _write_checkpoint(self) -> None:
        tensors = {f"rng_state.{index}": segment.rng_state for index, segment in self._segments.items()}
        for index, trainer in enumerate(self._trainers):
            for name, tensor in trainer.state_dict().items():
                tensors[f"trainer.{index}.{name}"] = tensor.detach().to("cpu", copy=True).contiguous()
        segments = [
            {"progress": asdict(segment.progress), "is_finished": segment.is_finished}
            for segment in self._segments.values()
        ]
        metadata = {"format": FORMAT, "run_digest": self._get_run_digest(), "segments": json.dumps(segments)}
        with replace_file_atomically(self._path) as staged_path:
            staged_path.write_bytes(safetensors.torch.save(tensors, metadata))

    def _load_checkpoint(self, *, resume: bool) -> None:
        """Validate the file even without `resume`, so that an unrelated file is never overwritten."""
        try:
            with safetensors.safe_open(self._path, "pt") as file:
                metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise self._make_corruption_error()
            if not self._should_resume(metadata["run_digest"], resume=resume):
                return
            self._saved_tensors = safetensors.torch.load(self._path.read_bytes())
        except (OSError, safetensors.SafetensorError) as error:
            raise self._make_corruption_error() from error

        for index, saved in enumerate(json.loads(metadata["segments"])):
            records = [ValidationRecord(**record) for record in saved["progress"].pop("records")]
            progress = TrainingProgress(**saved["progress"], records=records)
            rng_state = self._saved_tensors[f"rng_state.{index}"]
            self._segments[index] = _Segment(progress, rng_state, saved["is_finished"])
        last_segment = self._segments[len(self._segments) - 1]
        logger.info(f"Resuming after epoch {last_segment.progress.epoch}.")

    def _should_resume(self, saved_digest: str, *, resume: bool) -> bool:
        if not resume:
            # After losing a worker, torchrun repeats the original command, which does not ask to resume.
            return self._process_group.is_distributed and saved_digest == self._get_run_digest()
        if saved_digest != self._get_run_digest():
            raise InputError(
                f"{self._path} is from a run with other options or data. Give the same, or leave out `resume`."
            )
        return True

    def _make_corruption_error(self) -> CorruptFileError:
        return CorruptFileError(
            f"{self._path} is corrupt, or is not a checkpoint of this version. Move it away, and train again."
        )
