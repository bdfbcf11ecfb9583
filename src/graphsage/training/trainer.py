"""The training loop of every task: gradient descent with early stopping."""

import logging
import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from graphsage.errors import InputError, format_count
from graphsage.runtime.callbacks import EpochListener
from graphsage.runtime.context import get_context, get_current_device, get_deadline, get_process_group
from graphsage.runtime.distributed import ProcessGroup
from graphsage.training.checkpoint import Checkpointer, TrainingProgress
from graphsage.training.fanout_schedule import FanoutSchedule, FanoutSetter
from graphsage.training.history import History, ValidationRecord
from graphsage.training.hyperparameters import Hyperparameters
from graphsage.training.optimizer import Optimizer, select_by_prefix
from graphsage.training.progress_bar import show_progress

logger = logging.getLogger(__name__)

# Smaller gains do not reset the patience. The error of a solved task would otherwise creep towards 0 forever.
MIN_IMPROVEMENT = 5e-5

Network = TypeVar("Network", bound=nn.Module)
EpochLosses = Callable[[], Iterator[Tensor]]
Validator = Callable[[], tuple[float, float]]


class DivergedError(InputError):
    """The training loss or the validation error is no longer finite."""

    def __init__(self, lr: float) -> None:
        super().__init__(f"Training diverged: the loss is no longer finite. Try a `lr` below {lr:g}.")


class _StepModule(nn.Module):
    """Presents any task's training step to DistributedDataParallel as one call of a module."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.weights = nn.ParameterList(network.parameters())
        # Some steps leave weights unused. If the first step leaves none, PyTorch warns about searching for them.
        self.unused = nn.Parameter(self.weights[0].new_zeros(1))

    def forward(self, losses: Iterator[Tensor]) -> Tensor:
        return next(losses)


class Trainer(Generic[Network]):
    """Trains one network, and keeps the weights with the lowest validation error.

    Args:
        network: The module to train. It is moved to `device`.
        hyperparameters: The optimizer's settings and the schedule.
        steps_per_epoch: Number of losses to take from each call of `iter_losses`.
        iter_losses: Yields the loss of each step of one epoch, computing each on demand.
        validate: Returns (loss, error) on the validation examples. With None, the last weights are kept.
        device: Where the network computes.
        process_group: The workers that average their gradients.
        checkpointer: Saves progress periodically, and restores it in a resumed run.
        deadline: The value of `time.monotonic` after which the current step is the last.
        on_epoch: Receives the metrics of each epoch.
        set_fanout: Sets the fan-out of the following steps. With `validate`, it enables `adaptive_fanout`.
    """

    def __init__(
        self,
        network: Network,
        hyperparameters: Hyperparameters,
        *,
        steps_per_epoch: int,
        iter_losses: EpochLosses,
        validate: Validator | None,
        device: torch.device,
        process_group: ProcessGroup,
        checkpointer: Checkpointer | None = None,
        deadline: float = math.inf,
        on_epoch: EpochListener | None = None,
        set_fanout: FanoutSetter | None = None,
    ) -> None:
        self.network = network.to(device)
        self.hyperparameters = hyperparameters
        self.progress = TrainingProgress()
        self._params = hyperparameters.optimization
        self._steps_per_epoch = steps_per_epoch
        self._iter_losses = iter_losses
        self._validate = validate
        self._device = device
        self._process_group = process_group
        self._checkpointer = checkpointer
        self._deadline = deadline
        self._on_epoch = on_epoch
        self._is_timed_out = False
        self._fanout_schedule = None
        if hyperparameters.sampling.adaptive_fanout and validate is not None and set_fanout is not None:
            self._fanout_schedule = FanoutSchedule(hyperparameters, set_fanout)
        self._optimizer = Optimizer(network, self._params)
        self._best_weights: dict[str, Tensor] = {}
        self._step_seconds: list[float] = []

    @property
    def epoch(self) -> int:
        """Number of epochs completed."""
        return self.progress.epoch

    @property
    def step_count(self) -> int:
        """Number of steps in the completed epochs."""
        return self.epoch * self._steps_per_epoch

    @property
    def best_error(self) -> float:
        """The lowest validation error so far."""
        return self.progress.best_error

    @property
    def is_done(self) -> bool:
        return self._is_last_epoch or self.progress.stale_validations >= self._params.patience

    @property
    def _is_last_epoch(self) -> bool:
        return self._is_timed_out or self.epoch >= self._params.epochs

    def run(self, should_stop: Callable[[Self], bool] | None = None) -> Self:
        """Train to the end, or until `should_stop` returns True after a validation. A later call continues."""
        if self._checkpointer is not None and not self._checkpointer.start_segment(self):
            return self
        total_steps = self._params.epochs * self._steps_per_epoch
        with show_progress(completed_steps=self.step_count, total_steps=total_steps) as progress_bar:
            while not self.is_done:
                if self._fanout_schedule is not None:
                    self._fanout_schedule.start_epoch(self.progress)
                train_loss = self._train_epoch(progress_bar.advance)
                if self.epoch % self._params.validate_every == 0 or self._is_last_epoch:
                    record = self._run_validation(train_loss)
                    self._report_epoch(train_loss=train_loss, val_loss=record.val_loss, val_error=record.val_error)
                    progress_bar.set_status(_format_record(record))
                    if should_stop is not None and should_stop(self):
                        break
                else:
                    self._report_epoch(train_loss=train_loss)
                self._record_progress(is_finished=False)
        self._record_progress(is_finished=True)
        return self

    def finalize(self) -> History:
        """Load the best weights into the network, move it to the CPU, and return the history."""
        self.network.cpu().load_state_dict(self._best_weights)
        # A run that was restored after its last epoch has timed no step itself.
        step_seconds = statistics.median(self._step_seconds or [self.progress.step_seconds])
        logger.info(
            f"Trained for {format_count(self.epoch, 'epoch')} at {step_seconds:.4f} s a step, "
            f"and kept epoch {self.progress.best_epoch}."
        )
        if self._is_timed_out:
            logger.info("`time_limit` ended the training.")
        return History(self.progress.records, self.progress.best_epoch)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the tensors that a checkpoint needs, including the network's non-persistent buffers."""
        groups = {
            "network": self._get_network_tensors(),
            "best": self._best_weights,
            "optimizer": self._optimizer.state_dict(),
        }
        return {f"{group}.{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore the result of `state_dict`."""
        for name, tensor in self._get_network_tensors().items():
            # Assigned and not copied, because a buffer may have changed its shape in training.
            tensor.data = state[f"network.{name}"].to(tensor.device, copy=True)
        self._best_weights = select_by_prefix(state, "best.")
        self._optimizer.load_state_dict(select_by_prefix(state, "optimizer."))

    def _get_network_tensors(self) -> dict[str, Tensor]:
        return {**dict(self.network.named_parameters()), **dict(self.network.named_buffers())}

    def _report_epoch(self, **metrics: float | None) -> None:
        if self._on_epoch is not None:
            self._on_epoch(self.epoch, {name: value for name, value in metrics.items() if value is not None})

    def _record_progress(self, *, is_finished: bool) -> None:
        if self._checkpointer is not None:
            self._checkpointer.record_progress(self, is_finished=is_finished)

    @cached_property
    def _compute_next_loss(self) -> Callable[[Iterator[Tensor]], Tensor]:
        if not self._process_group.is_distributed:
            return next
        return nn.parallel.DistributedDataParallel(_StepModule(self.network), find_unused_parameters=True)

    def _use_precision(self) -> AbstractContextManager[object]:
        if self._params.precision != "bf16":
            return nullcontext()
        # Inside another autocast, even a disabled one, cached copies of the weights would outlive the step.
        return torch.autocast(self._device.type, torch.bfloat16, cache_enabled=False)

    @torch.enable_grad()
    def _train_epoch(self, on_step: Callable[[], None]) -> float:
        """Return the mean loss. It is read only once, so that the host can run ahead of a GPU."""
        if self._device.type == "cuda":
            # With the device seeded from the host, a checkpoint needs only the host's RNG state.
            torch.cuda.manual_seed(int(torch.randint(2**62, ())))
        mean_loss = torch.zeros((), device=self._device)
        losses = self._iter_losses()
        self.network.train()
        step_count = 0
        while step_count < self._steps_per_epoch and not self._is_timed_out:
            start_time = time.perf_counter()
            with self._use_precision():
                loss = self._compute_next_loss(losses)
            loss.backward()
            self._optimizer.step()
            mean_loss += loss.detach() / self._steps_per_epoch
            self._step_seconds.append(time.perf_counter() - start_time)
            step_count += 1
            on_step()
            if self._deadline < math.inf:  # All workers must stop at the same step.
                self._is_timed_out = not self._process_group.reduce_min(int(time.monotonic() < self._deadline))
        self.progress.epoch += 1
        self.progress.step_seconds = statistics.median(self._step_seconds[-self._steps_per_epoch :])

        self._process_group.synchronize_rng_state()
        self._process_group.broadcast(*self.network.buffers())
        train_loss = float(self._process_group.reduce_mean(mean_loss)) * (self._steps_per_epoch / step_count)
        if not math.isfinite(train_loss):
            raise DivergedError(self._params.lr)
        return train_loss

    def _run_validation(self, train_loss: float) -> ValidationRecord:
        self.network.eval()
        with self._optimizer.use_averaged_weights():
            if self._validate is None:
                record = ValidationRecord(self.epoch, train_loss, val_loss=None, val_error=None)
                self._keep_weights(error=0.0)
            else:
                scores = torch.tensor(self._validate(), dtype=torch.float64)
                self._process_group.broadcast(scores)  # All workers must stop at the same epoch.
                val_loss, val_error = scores.tolist()
                record = ValidationRecord(self.epoch, train_loss, val_loss, val_error)
                self._update_early_stopping(val_error)
                if self._fanout_schedule is not None:
                    self._fanout_schedule.update_stage(self.progress)
        self.progress.records.append(record)
        return record

    def _update_early_stopping(self, error: float) -> None:
        if not math.isfinite(error):
            raise DivergedError(self._params.lr)
        if error < self.best_error - MIN_IMPROVEMENT:
            self.progress.stale_validations = 0
        else:
            self.progress.stale_validations += 1
        if error < self.best_error:
            self._keep_weights(error)

    def _keep_weights(self, error: float) -> None:
        self.progress.best_error = error
        self.progress.best_epoch = self.epoch
        self._best_weights = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}


def create_trainer(
    network: Network,
    hyperparameters: Hyperparameters,
    *,
    steps_per_epoch: int,
    iter_losses: EpochLosses,
    validate: Validator | None,
    checkpointer: Checkpointer | None,
    set_fanout: FanoutSetter | None = None,
) -> Trainer[Network]:
    """Return a `Trainer` with the device, the process group, the deadline and the callback of the runtime context."""
    reporter = get_context().epoch_reporter
    return Trainer(
        network,
        hyperparameters,
        steps_per_epoch=steps_per_epoch,
        iter_losses=iter_losses,
        validate=validate,
        device=get_current_device(),
        process_group=get_process_group(),
        checkpointer=checkpointer,
        deadline=get_deadline(),
        on_epoch=None if reporter is None else reporter.create_listener(hyperparameters.describe()),
        set_fanout=set_fanout,
    )


def _format_record(record: ValidationRecord) -> str:
    status = f"Epoch {record.epoch}, loss {record.train_loss:.3f}"
    if record.val_loss is None:
        return status
    return f"{status}, validation {record.val_loss:.3f}"
