"""An adapter for aggregation modules with PyG's calling convention."""

import inspect

import torch
from torch import Tensor, nn

from graphsage.graph import Block
from graphsage.nn.aggr.base import Aggregation

_OPTIONAL_KEYWORDS = ("ptr", "dim_size", "dim")
_WRAPPED_PREFIX = "module."


class ModuleAggregation(Aggregation):
    """Calls `module(messages, index, ptr=, dim_size=, dim=0)`, omitting the keywords that `module` does not accept.

    `messages` is `[edges, channels, *grid]`, a copy of a source row for each edge. `index` is `[edges]`, the target of
    each message in ascending order. The `state_dict` keys are those of `module` without a wrapper, as in PyG.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        parameters = inspect.signature(module.forward).parameters
        accepts_any_keyword = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
        self.keywords = [name for name in _OPTIONAL_KEYWORDS if accepts_any_keyword or name in parameters]
        self.register_state_dict_post_hook(_remove_wrapper_prefix)
        self.register_load_state_dict_pre_hook(_add_wrapper_prefix)

    def get_out_channels(self, in_channels: int) -> int:
        get_out_channels = getattr(self.module, "get_out_channels", None)
        return in_channels if get_out_channels is None else get_out_channels(in_channels)

    def forward(self, x: Tensor, block: Block) -> Tensor:
        csr = block.csr
        messages = x.index_select(0, csr.indices)
        if block.weights is not None:
            broadcast_shape = [-1] + [1] * (x.ndim - 1)
            messages = messages * block.weights.to(x.dtype).view(broadcast_shape)
        available = {"ptr": csr.indptr, "dim_size": csr.num_rows, "dim": 0}
        keywords = {name: available[name] for name in self.keywords}
        out = self.module(messages, csr.expand_row_indices(), **keywords)
        # Without `dim_size`, a module cannot know about trailing targets that have no neighbors.
        missing_rows = csr.num_rows - len(out)
        if missing_rows:
            out = torch.cat([out, out.new_zeros(missing_rows, *out.shape[1:])])
        return out


def _replace_key_prefix(state_dict: dict[str, object], old_prefix: str, new_prefix: str) -> None:
    keys = [key for key in state_dict if key.startswith(old_prefix)]
    renamed = {new_prefix + key.removeprefix(old_prefix): state_dict.pop(key) for key in keys}
    state_dict.update(renamed)


def _remove_wrapper_prefix(module: nn.Module, state_dict: dict[str, object], prefix: str, *unused: object) -> None:
    _replace_key_prefix(state_dict, prefix + _WRAPPED_PREFIX, prefix)


def _add_wrapper_prefix(module: nn.Module, state_dict: dict[str, object], prefix: str, *unused: object) -> None:
    _replace_key_prefix(state_dict, prefix, prefix + _WRAPPED_PREFIX)
