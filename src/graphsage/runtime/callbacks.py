"""The reports that the `callback` option receives during training."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import torch

# Takes the number of completed epochs, and the metrics of the last one.
EpochListener = Callable[[int, dict[str, float]], None]


@dataclass(frozen=True)
class EpochReport:
    """One epoch of one network. A model may train several networks, whose reports can alternate.

    Attributes:
        network: Identifies the network within the call, counting from 0.
        description: The network's hyperparameters, as text.
        epoch: Number of epochs that this network has completed.
        metrics: `train_loss`; and if the epoch was validated, `val_loss` and `val_error`, which early stopping
            minimizes.
    """

    network: int
    description: str
    epoch: int
    metrics: dict[str, float]


EpochCallback = Callable[[EpochReport], object]


class EpochReporter:
    """Numbers the networks of one training run, and passes their epochs to the user's `callback`."""

    def __init__(self, callback: EpochCallback) -> None:
        self._callback = callback
        self._network_indices = count()

    def create_listener(self, description: str) -> EpochListener:
        """Return the function that the trainer of a new network calls after each epoch."""
        network_index = next(self._network_indices)

        def report_epoch(epoch: int, metrics: dict[str, float]) -> None:
            with torch.random.fork_rng(devices=[]):  # A callback that draws random numbers must not change the model.
                self._callback(EpochReport(network_index, description, epoch, metrics))

        return report_epoch
