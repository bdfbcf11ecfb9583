"""The validation records of a training run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ValidationRecord:
    """One validation. Without validation examples, `val_loss` and `val_error` are None.

    Attributes:
        epoch: Number of epochs completed.
        train_loss: Mean loss of the last epoch's steps.
        val_loss: Loss on the validation examples.
        val_error: The quantity that early stopping minimizes.
    """

    epoch: int
    train_loss: float
    val_loss: float | None
    val_error: float | None


@dataclass(frozen=True)
class History:
    """All validations of a run, and the epoch whose weights were kept."""

    records: list[ValidationRecord]
    best_epoch: int
