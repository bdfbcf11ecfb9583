"""`SAGEConv` under the name and the arguments of the TGraphX layer."""

from torch import Tensor

from graphsage.errors import InputError
from graphsage.nn.conv import SAGEConv
from graphsage.nn.resolver import AggregatorSpec


class TensorGraphSAGELayer(SAGEConv):
    """`out_v = W_l AGG{w_uv x_u} + b + W_r x_v + W_e AGG{w_uv e_uv}` in every cell of a feature grid.

    It maps `[nodes, in_channels, *grid]` to `[nodes, out_channels, *grid]`, as a 1x1 convolution does.

    Args:
        in_channels: The number of input channels, or -1 to infer it from the first input.
        out_channels: The number of output channels.
        aggr: The aggregator `AGG`: a name, a module, or a list of them.
        normalize: Whether to scale the result to unit L2 norm over the channels.
        bias: Whether to learn `b`.
        residual: Whether to add the input after normalizing, projected if the channel counts differ.
        spatial_rank: The number of grid axes: 2 for `[N, C, H, W]` and 3 for `[N, C, D, H, W]`. `[N, C]` is always
            accepted.
        edge_dim: The number of channels of the edge features `e`, or None if there are none.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        aggr: AggregatorSpec = "mean",
        normalize: bool = False,
        bias: bool = True,
        residual: bool = False,
        spatial_rank: int = 2,
        *,
        edge_dim: int | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, aggr, normalize, bias=bias, residual=residual, edge_dim=edge_dim)
        if spatial_rank not in (0, 1, 2, 3):
            raise InputError(f"`spatial_rank` must be 0, 1, 2 or 3, not {spatial_rank}.")
        self.spatial_rank = spatial_rank

    def forward(  # type: ignore[override]  # TGraphX orders the arguments differently from PyG.
        self, x: Tensor, edge_index: Tensor, edge_features: Tensor | None = None, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Compute the layer for every node.

        Args:
            x: `[nodes, in_channels]`, or `[nodes, in_channels, *grid]` with `spatial_rank` grid axes.
            edge_index: `[2, edges]`, the sources and the targets, in any order.
            edge_features: `[edges, edge_dim]` or `[edges, edge_dim, *grid]`.
            edge_weight: `[edges]`.

        Returns:
            `[nodes, out_channels, *grid]`.
        """
        if x.ndim not in (2, 2 + self.spatial_rank):
            raise InputError(
                f"With `spatial_rank={self.spatial_rank}`, `x` needs 2 or {2 + self.spatial_rank} axes, "
                f"but has shape {list(x.shape)}."
            )
        return super().forward(x, edge_index, edge_weight=edge_weight, edge_attr=edge_features)
