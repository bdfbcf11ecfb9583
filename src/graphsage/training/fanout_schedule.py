"""Training with a narrow fan-out first, which widens when validation stalls. Narrow steps are several times cheaper."""

from collections.abc import Callable

from graphsage.training.checkpoint import TrainingProgress
from graphsage.training.hyperparameters import Hyperparameters

FanoutSetter = Callable[[tuple[int, ...]], None]

# For each narrow stage, the divisors of the count of the first hop and of the hops between the first and the last.
# The last hop keeps its count, because its neighbors are only gathered, and pass through no dense product.
_STAGE_DIVISORS = ((3, 5), (1.5, 3))
_MIN_NEIGHBORS = 2
# A stage has stalled after this fraction of `patience` without an improvement.
_STALL_FRACTION = 1 / 3
# The narrowest stage ends after this fraction of `epochs` even if it still improves.
_MAX_NARROWEST_FRACTION = 0.75
# If a widening lowered the validation error by less, the next one is not worth its cost.
MIN_WIDENING_GAIN = 0.003


def list_fanout_stages(fanout: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Return distinct fan-outs from the narrowest to `fanout`: 5,2,5 and 10,3,5 precede 15,10,5."""
    stages = []
    for first_divisor, inner_divisor in _STAGE_DIVISORS:
        counts = [
            min(count, max(int(count / (inner_divisor if hop else first_divisor)), _MIN_NEIGHBORS))
            for hop, count in enumerate(fanout[:-1])
        ]
        stages.append((*counts, fanout[-1]))
    return list(dict.fromkeys([*stages, fanout]))


class FanoutSchedule:
    """Chooses the fan-out from the validation history. Its state is in `TrainingProgress`, so checkpoints hold it."""

    def __init__(self, hyperparameters: Hyperparameters, set_fanout: FanoutSetter) -> None:
        assert hyperparameters.sampling.fanout is not None
        self._stages = list_fanout_stages(hyperparameters.sampling.fanout)
        self._params = hyperparameters.optimization
        self._set_fanout = set_fanout

    def start_epoch(self, progress: TrainingProgress) -> None:
        """Set the fan-out of the next epoch."""
        if progress.fanout_stage == 0 and progress.epoch >= int(_MAX_NARROWEST_FRACTION * self._params.epochs):
            self._advance_stage(progress)
        self._set_fanout(self._stages[progress.fanout_stage])

    def update_stage(self, progress: TrainingProgress) -> None:
        """Advance to the next stage if the current one has stalled. Call it after each validation."""
        has_stalled = progress.stale_validations >= _STALL_FRACTION * self._params.patience
        if has_stalled and progress.best_error < progress.stage_start_error - MIN_WIDENING_GAIN:
            self._advance_stage(progress)

    def _advance_stage(self, progress: TrainingProgress) -> None:
        if progress.fanout_stage + 1 < len(self._stages):
            progress.fanout_stage += 1
            progress.stage_start_error = progress.best_error
            progress.stale_validations = 0
