"""Run a graphsage command, and kill this process without any cleanup after the checkpoint of epoch 3."""

import os
import signal

from graphsage.cli import main
from graphsage.training.checkpoint import Checkpointer

record_progress = Checkpointer.record_progress


def record_and_kill(checkpointer, trainer, *, is_finished):
    record_progress(checkpointer, trainer, is_finished=is_finished)
    if trainer.epoch == 3:
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    Checkpointer.record_progress = record_and_kill
    main()
