"""Jumping knowledge (Xu et al., 2018)."""

import torch
from torch import Tensor, nn

from graphsage.errors import InputError


class JumpingKnowledge(nn.Module):
    """Combines the layer outputs `h_1 ... h_L`, each `[nodes, channels, *grid]`, into `[nodes, out_channels, *grid]`.

    Args:
        mode: "last" gives `h_L`; "cat" gives `[h_1 | ... | h_L]`; "max" gives the element-wise maximum; and "lstm"
            gives `sum(a_l h_l)`, where the attention `a` is a softmax of scores from a bidirectional LSTM.
        channels: The number of channels of each layer.
        num_layers: The number of layers `L`.
    """

    def __init__(self, mode: str, channels: int, num_layers: int) -> None:
        super().__init__()
        if mode not in ("last", "cat", "max", "lstm"):
            raise InputError(f"`jk` must be None, 'last', 'cat', 'max' or 'lstm', not {mode!r}.")
        self.mode = mode
        self.out_channels = channels * num_layers if mode == "cat" else channels
        if mode == "lstm":
            self.lstm = nn.LSTM(channels, num_layers * channels // 2, bidirectional=True, batch_first=True)
            self.att = nn.Linear(2 * self.lstm.hidden_size, 1)

    def forward(self, layer_outputs: list[Tensor]) -> Tensor:
        if self.mode == "last":
            return layer_outputs[-1]
        if self.mode == "cat":
            return torch.cat(layer_outputs, dim=1)
        if self.mode == "max":
            return torch.stack(layer_outputs).max(0).values
        return self._apply_attention(layer_outputs)

    def _apply_attention(self, layer_outputs: list[Tensor]) -> Tensor:
        # [nodes, *grid, layers, channels]
        stacked = torch.stack([output.movedim(1, -1) for output in layer_outputs], dim=-2)
        with torch.autocast(stacked.device.type, enabled=False):
            states, _ = self.lstm(stacked.flatten(0, -3).to(self.att.weight.dtype))
            scores = self.att(states)
        attention = scores.softmax(1).view(*stacked.shape[:-1], 1)
        return (stacked * attention).sum(-2).movedim(-1, 1)
