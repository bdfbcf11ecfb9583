"""Adam, with an exponential moving average (EMA) of the weights that lacks the noise of single steps."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from graphsage.training.hyperparameters import OptimizationParams


class Optimizer:
    """Fused Adam for dense parameters, SparseAdam for sparse embeddings, and an EMA of the dense parameters."""

    def __init__(self, network: nn.Module, params: OptimizationParams) -> None:
        sparse = [module.weight for module in network.modules() if isinstance(module, nn.Embedding) and module.sparse]
        sparse_ids = {id(weight) for weight in sparse}
        dense = [weight for weight in network.parameters() if weight.requires_grad and id(weight) not in sparse_ids]

        self._optimizers: dict[str, torch.optim.Optimizer] = {
            "dense": torch.optim.Adam(dense, params.lr, weight_decay=params.weight_decay, fused=True)
        }
        if sparse:
            self._optimizers["sparse"] = torch.optim.SparseAdam(sparse, params.lr)
        self._ema_decay = params.ema_decay
        self._averaged_weights = dense if params.ema_decay else []
        self._averages = [weight.detach().clone() for weight in self._averaged_weights]
        self._step_count = 0

    @torch.no_grad()
    def step(self) -> None:
        """Apply and clear the gradients, and update the moving averages."""
        for optimizer in self._optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        self._step_count += 1
        # The rate starts at 1 and falls, so that the initial weights leave the average quickly.
        warmup_rate = 3 / (self._step_count + 2)
        rate = max(1 - self._ema_decay, warmup_rate)
        for average, weight in zip(self._averages, self._averaged_weights, strict=True):
            average.lerp_(weight, rate)

    @contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        """Give the network the moving averages of its weights until the context exits."""
        self._swap_weights_and_averages()
        try:
            yield
        finally:
            self._swap_weights_and_averages()

    def _swap_weights_and_averages(self) -> None:
        for index, weight in enumerate(self._averaged_weights):
            current = weight.data
            weight.data = self._averages[index]
            self._averages[index] = current

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state as a flat mapping of tensors, which safetensors can store."""
        state = {"step_count": torch.tensor(self._step_count)}
        for index, average in enumerate(self._averages):
            state[f"average.{index}"] = average
        for name, optimizer in self._optimizers.items():
            for index, parameter_state in optimizer.state_dict()["state"].items():
                for key, value in parameter_state.items():
                    state[f"{name}.{index}.{key}"] = torch.as_tensor(value)
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore the result of `state_dict`, without sharing memory with it."""
        self._step_count = int(state["step_count"])
        for index, average in enumerate(self._averages):
            average.copy_(state[f"average.{index}"])
        for name, optimizer in self._optimizers.items():
            parameter_states: dict[int, dict[str, Tensor | int]] = defaultdict(dict)
            for full_key, value in select_by_prefix(state, f"{name}.").items():
                parameter_index, key = full_key.split(".")
                # SparseAdam counts its steps in a Python integer.
                parameter_states[int(parameter_index)][key] = value.clone() if value.is_floating_point() else int(value)
            optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(parameter_states)})


def select_by_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, keyed by the rest of the name."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
