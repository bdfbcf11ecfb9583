"""The kernels in plain PyTorch. See `Backend` for what each one computes.

The other backends are tested against this one. It also serves the devices and dtypes that they do not support.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from graphsage.kernels import matmul, rng
from graphsage.kernels.backend import (
    MASK_ROWS,
    PPR_INITIAL_MASS,
    PPR_STOP_SHIFT,
    Activation,
    PathFeature,
    TimeWindow,
    get_accumulation_dtype,
)
from graphsage.kernels.csr import CSR
from graphsage.kernels.results import GroupedRelabeling, KeyGroups, LinearGrads, Relabeling, SampledRows, SparseMatrix

ActivationKernel = Callable[[Tensor, Tensor | None, Tensor, Activation], None]
RandomBitsKernel = Callable[[int, Tensor, Tensor], Tensor]


# Aggregation


def gather_sum(
    matrix: CSR,
    x: Tensor,
    out: Tensor,
    *,
    weights: Tensor | None = None,
    row_scales: Tensor | None = None,
    accumulate: bool = False,
) -> None:
    dtype = get_accumulation_dtype(x.dtype)
    total = functional.embedding_bag(
        matrix.indices.long(),
        x.detach().to(dtype).contiguous(),
        matrix.indptr,
        mode="sum",
        per_sample_weights=None if weights is None else weights.to(dtype),
        include_last_offset=True,
    )
    if row_scales is not None:
        total *= row_scales[:, None]
    out.copy_(total + out if accumulate else total)


def scatter_sum(
    matrix: CSR, x: Tensor, out: Tensor, *, weights: Tensor | None = None, row_scales: Tensor | None = None
) -> None:
    if row_scales is not None:
        x = x * row_scales[:, None]
    messages = x.to(out.dtype)[matrix.expand_row_indices()]
    if weights is not None:
        messages = messages * weights[:, None]
    out.index_add_(0, matrix.indices, messages)


def scatter_rows(x: Tensor, rows: Tensor, out: Tensor) -> None:
    out[rows] = x


def reduce_neighbors(
    matrix: CSR,
    x: Tensor,
    reductions: Sequence[str],
    *,
    weights: Tensor | None = None,
    row_scales: Tensor | None = None,
    temperature: Tensor | None = None,
) -> Tensor:
    messages = x.to(get_accumulation_dtype(x.dtype)).index_select(0, matrix.indices)
    if weights is not None:
        messages = messages * weights[:, None]
    reducer = _MessageReducer(matrix, messages, temperature)
    results = torch.stack([reducer.reduce_messages(reduction) for reduction in reductions], dim=1)
    if row_scales is not None:
        results = results * row_scales[:, :, None]
    return results.flatten(1).to(x.dtype)


class _MessageReducer:
    """Reduces messages `[nnz, width]` over the rows of a matrix, to `[num_rows, width]`."""

    def __init__(self, matrix: CSR, messages: Tensor, temperature: Tensor | None) -> None:
        self._messages = messages
        self._temperature = temperature
        self._edge_rows = matrix.expand_row_indices()
        self._degrees = matrix.degrees[:, None]
        self._zeros = messages.new_zeros(matrix.num_rows, messages.shape[1])

    def reduce_messages(self, reduction: str) -> Tensor:
        match reduction:
            case "sum":
                return self._compute_sum(self._messages)
            case "mean":
                return self._compute_mean(self._messages)
            case "max":
                return self._compute_max(self._messages)
            case "min":
                return -self._compute_max(-self._messages)
            case "var":
                return self._compute_variance()
            case "std":
                return self._compute_std()
            case "softmax":
                return self._compute_softmax_average()
        raise ValueError(f"Unknown reduction {reduction!r}.")

    def _compute_sum(self, values: Tensor) -> Tensor:
        return self._zeros.index_add(0, self._edge_rows, values)

    def _compute_mean(self, values: Tensor) -> Tensor:
        return self._compute_sum(values) / self._degrees.clamp(min=1)

    def _compute_max(self, values: Tensor) -> Tensor:
        index = self._edge_rows[:, None].expand_as(values)
        maxima = (self._zeros - torch.inf).scatter_reduce(0, index, values, "amax")
        return maxima.where(self._degrees > 0, 0)

    def _compute_variance(self) -> Tensor:
        deviations = self._messages - self._compute_mean(self._messages)[self._edge_rows]
        return self._compute_mean(deviations**2)

    def _compute_std(self) -> Tensor:
        variance = self._compute_variance()
        # The square root has an infinite gradient at 0. Multiplying by 0 instead preserves NaN.
        is_positive = variance > 0
        return variance.where(is_positive, 1).sqrt().where(is_positive, variance * 0)

    def _compute_softmax_average(self) -> Tensor:
        assert self._temperature is not None
        scores = self._messages * self._temperature
        exponentials = (scores - self._compute_max(scores.detach())[self._edge_rows]).exp()
        return self._compute_sum(self._messages * exponentials / self._compute_sum(exponentials)[self._edge_rows])


# Dense layers


def apply_activation(x: Tensor, bias: Tensor | None, mask: Tensor, activation: Activation) -> None:
    values = x.to(get_accumulation_dtype(x.dtype)) + (0 if bias is None else bias)
    is_kept = ~(values <= 0)  # NaN is kept, as in PyTorch's ReLU.
    if activation.threshold:
        hashes = rng.hash_positions(activation.seed, x.numel(), x.device).view(x.shape)
        is_kept &= hashes >= activation.threshold
    x.copy_((values * activation.scale).where(is_kept, 0))
    rows = torch.arange(len(x), device=x.device)
    bits = is_kept.int() << (rows % MASK_ROWS).int()[:, None]
    mask.zero_().index_add_(0, rows // MASK_ROWS, bits)


def apply_mask(x: Tensor, mask: Tensor, scale: float, out: Tensor) -> None:
    rows = torch.arange(len(x), device=x.device)
    bits = (mask[rows // MASK_ROWS] >> (rows % MASK_ROWS).int()[:, None]) & 1
    out.copy_((x.to(get_accumulation_dtype(x.dtype)) * scale).where(bits.bool(), 0))


def apply_linear(
    x: Tensor,
    weight: Tensor,
    out: Tensor,
    *,
    bias: Tensor | None = None,
    accumulate: bool = False,
    mask: Tensor | None = None,
    activation: Activation | None = None,
    activation_kernel: ActivationKernel = apply_activation,
) -> None:
    """Multiply with PyTorch. Another backend can pass its own `apply_activation` as `activation_kernel`."""
    matmul.multiply_into(x, weight.T, out, accumulate=accumulate)
    if mask is not None and activation is not None:
        activation_kernel(out, bias, mask, activation)
    elif bias is not None:
        out += bias


def multiply_transposed(left: Tensor, right: Tensor) -> Tensor:
    return matmul.multiply_transposed(left, right)


def compute_masked_weight_grad(grad: Tensor, mask: Tensor, scale: float, x: Tensor) -> LinearGrads:
    """Return the parameter gradients of an `apply_linear` whose activation produced `mask` and used `scale`."""
    masked_grad = _mask_grad(grad, mask, scale)
    return LinearGrads(masked_grad.T @ x.to(masked_grad.dtype), masked_grad.sum(0))


def compute_masked_input_grad(grad: Tensor, mask: Tensor, scale: float, weight: Tensor) -> Tensor:
    """Return the gradient of `x` in an `apply_linear` whose activation produced `mask` and used `scale`."""
    masked_grad = _mask_grad(grad, mask, scale)
    return (masked_grad @ weight.to(masked_grad.dtype)).to(grad.dtype)


def _mask_grad(grad: Tensor, mask: Tensor, scale: float) -> Tensor:
    masked_grad = grad.new_empty(grad.shape, dtype=get_accumulation_dtype(grad.dtype))
    apply_mask(grad, mask, scale, masked_grad)
    return masked_grad


# Sampling


def sample_neighbors(
    matrix: CSR,
    rows: Tensor,
    fanout: int,
    key: int,
    *,
    weights: Tensor | None = None,
    edge_ranges: tuple[Tensor, Tensor] | None = None,
    labor: bool = False,
    random_bits_kernel: RandomBitsKernel = rng.draw_random_bits,
) -> SampledRows:
    """Sample with PyTorch. Another backend can pass its own `rng.draw_random_bits` as `random_bits_kernel`."""
    starts, stops = edge_ranges or (matrix.indptr[rows], matrix.indptr[rows + 1])
    degrees = stops - starts
    sample_sizes = degrees if fanout < 0 else degrees.clamp(max=fanout)
    is_truncated = degrees > sample_sizes

    # An edge is identified by its segment, which is an index into `rows`, and its offset from the segment's start.
    if weights is None and not labor:
        segments, offsets = _enumerate_segments(sample_sizes)
        if fanout > 0 and is_truncated.any():
            shuffled = _shuffle_prefix(key, rows[is_truncated], degrees[is_truncated], fanout)
            offsets[is_truncated[segments]] = shuffled.flatten()
    else:
        segments, offsets = _enumerate_segments(degrees)
        candidates = starts[segments] + offsets
        if labor:
            random_bits = random_bits_kernel(key, rows.new_zeros(len(segments)), matrix.indices[candidates].long())
        else:
            random_bits = random_bits_kernel(key, rows[segments], offsets)
        candidate_weights = None if weights is None else weights[candidates]
        order = _sort_by_priority(segments, random_bits, candidate_weights, is_truncated)
        # `order` permutes within segments, so `offsets` is also the rank of each sorted candidate.
        is_selected = offsets < sample_sizes[segments]
        if candidate_weights is not None:
            is_selected &= candidate_weights[order] > 0
        selected = order[is_selected]
        segments = segments[selected]
        offsets = offsets[selected]

    edge_ids = starts[segments] + offsets
    indptr = sort_by_key(segments, len(rows)).indptr
    return SampledRows(CSR(indptr, matrix.indices[edge_ids], matrix.num_columns), edge_ids)


def select_rows(matrix: CSR, rows: Tensor) -> CSR:
    return sample_neighbors(matrix, rows, fanout=-1, key=0).matrix


def _enumerate_segments(sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the segment and the offset within it of each element of consecutive segments with the given `sizes`."""
    segments = torch.repeat_interleave(sizes)
    segment_starts = sizes.cumsum(0) - sizes
    return segments, torch.arange(len(segments), device=sizes.device) - segment_starts[segments]


def _sort_by_priority(segments: Tensor, random_bits: Tensor, weights: Tensor | None, is_truncated: Tensor) -> Tensor:
    """Order the candidates of each segment by an exponential variate whose rate is their weight, lowest first.

    A segment that is not truncated keeps its order. Candidates of weight 0 come last.
    """
    if weights is None:
        priorities = random_bits.where(is_truncated[segments], 0)
    else:
        uniforms = random_bits.double() / 2**rng.RANDOM_BITS
        priorities = -torch.log1p(-uniforms) / weights
        priorities = priorities.where(is_truncated[segments], 0).where(weights > 0, torch.inf)
    order = priorities.argsort(stable=True)
    return order[segments[order].argsort(stable=True)]


def _shuffle_prefix(key: int, rows: Tensor, degrees: Tensor, fanout: int) -> Tensor:
    """Return the first `fanout` elements of a Fisher-Yates shuffle of `range(degree)`, for each row."""
    steps = torch.arange(fanout, device=rows.device)
    random_bits = rng.draw_random_bits(key, rows[:, None], steps)
    swaps = steps + ((random_bits * (degrees[:, None] - steps)) >> rng.RANDOM_BITS)
    offsets = swaps
    for step in reversed(range(fanout)):  # Trace each position back through the earlier swaps.
        was_swapped = (steps > step) & (offsets == swaps[:, step, None])
        offsets = offsets.masked_fill(was_swapped, step)
    return offsets


# Index operations


def relabel_nodes(seeds: Tensor, indices: Tensor, workspace: Tensor) -> Relabeling:
    nodes = torch.cat([seeds, indices])
    positions = torch.arange(len(nodes), device=nodes.device, dtype=torch.int32)
    first_positions = workspace.scatter_reduce(0, nodes.long(), positions, "amin", include_self=False)
    is_kept = (first_positions[nodes] == positions) | (positions < len(seeds))
    local_ids = is_kept.cumsum(0) - 1
    return Relabeling(nodes[is_kept], local_ids[first_positions[indices]].int())


def relabel_grouped_nodes(nodes: Tensor, groups: Tensor, num_groups: int, workspace: Tensor) -> GroupedRelabeling:
    """The reference for `cpu.relabel_grouped_nodes`."""
    _, pair_ids = (nodes.long() * num_groups + groups).unique(return_inverse=True)
    positions = torch.arange(len(nodes), device=nodes.device)
    first_positions = positions.scatter_reduce(0, pair_ids, positions, "amin", include_self=False)[pair_ids]
    is_first = first_positions == positions
    return GroupedRelabeling(positions[is_first].int(), (is_first.cumsum(0) - 1)[first_positions].int())


def sort_by_key(keys: Tensor, num_keys: int) -> KeyGroups:
    sorted_keys, order = keys.sort(stable=True)
    # `bincount` would synchronize a GPU with its host.
    all_keys = torch.arange(num_keys + 1, dtype=keys.dtype, device=keys.device)
    return KeyGroups(torch.searchsorted(sorted_keys, all_keys), order)


def compress_dense(x: Tensor) -> SparseMatrix:
    rows, columns = x.nonzero(as_tuple=True)
    csr = CSR(sort_by_key(rows, len(x)).indptr, columns.int(), x.shape[1])
    return SparseMatrix(csr, x[rows, columns].float())


def multiply_sparse(left: CSR, left_values: Tensor | None, right: CSR, right_values: Tensor | None) -> SparseMatrix:
    expanded, edge_ids = sample_neighbors(right, left.indices, fanout=-1, key=0)
    values = torch.ones(len(edge_ids), device=edge_ids.device) if right_values is None else right_values[edge_ids]
    if left_values is not None:
        values = values * left_values[expanded.expand_row_indices()]
    return SparseMatrix(CSR(expanded.indptr[left.indptr], expanded.indices, right.num_columns), values)


def search_rows(matrix: CSR, values: Tensor, rows: Tensor, bounds: Tensor) -> Tensor:
    low = matrix.indptr[rows]
    high = matrix.indptr[rows + 1]
    is_active = low < high
    while is_active.any():
        middle = (low + high) // 2
        is_below = values[middle.where(is_active, 0)] < bounds
        low = torch.where(is_active & is_below, middle + 1, low)
        high = torch.where(is_active & ~is_below, middle, high)
        is_active = low < high
    return low


def mask_absent_edges(edge_set: CSR, matrix: CSR) -> Tensor:
    return ~torch.isin(_encode_edges(matrix), _encode_edges(edge_set))


def update_top_k(
    scores: Tensor, rows: Tensor, candidate_ids: Tensor, excluded: CSR, top_scores: Tensor, top_ids: Tensor
) -> None:
    is_excluded = torch.isin(_encode_pairs(rows[:, None], candidate_ids), _encode_edges(excluded))
    merged_scores = torch.cat([top_scores[rows], scores.masked_fill(is_excluded, -torch.inf)], dim=1)
    merged_ids = torch.cat([top_ids[rows], candidate_ids.expand_as(scores)], dim=1)
    order = merged_scores.argsort(descending=True, stable=True)[:, : top_scores.shape[1]]
    top_ids[rows] = merged_ids.gather(1, order)
    top_scores[rows] = merged_scores.gather(1, order)


def _encode_pairs(rows: Tensor, columns: Tensor) -> Tensor:
    return (rows.long() << 32) + columns


def _encode_edges(matrix: CSR) -> Tensor:
    return _encode_pairs(matrix.expand_row_indices(), matrix.indices)


# Graph algorithms


def count_paths(
    matrix: CSR, sources: Tensor, targets: Tensor, *, max_neighbors: int, window: TimeWindow | None = None
) -> Tensor:
    edge_rows = matrix.expand_row_indices()
    out = torch.empty(len(sources), len(PathFeature), device=sources.device)
    for pair, (source, target) in enumerate(zip(sources, targets, strict=True)):
        if window is None:
            is_visible = torch.ones_like(edge_rows, dtype=torch.bool)
        else:
            is_visible = (window.edge_times >= window.start_times[pair]) & (window.edge_times < window.cutoffs[pair])
        degrees = edge_rows[is_visible].bincount(minlength=matrix.num_rows)
        later_edge_counts = degrees.cumsum(0)[edge_rows] - is_visible.cumsum(0)
        is_followed = is_visible & (later_edge_counts < max_neighbors)
        edge_index = torch.stack([edge_rows[is_followed], matrix.indices[is_followed]])
        shape = (matrix.num_rows, matrix.num_rows)
        adjacency = torch.sparse_coo_tensor(
            edge_index, out.new_ones(edge_index.shape[1]), shape, check_invariants=False
        )
        out[pair] = _compute_path_features(adjacency, degrees, source, target)
    return out


def _compute_path_features(adjacency: Tensor, degrees: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """Return the features `[len(PathFeature)]` of one pair."""
    inverse_degrees = 1 / degrees.clamp(min=1)
    inverse_logs = 1 / degrees.clamp(min=2).log()
    inverse_roots = inverse_degrees.sqrt()
    middle_weights = torch.stack([torch.ones_like(inverse_degrees), inverse_logs, inverse_degrees, inverse_roots], 1)
    two_hop = adjacency.T @ (adjacency[source].to_dense()[:, None] * middle_weights)
    common, adamic_adar, resource_allocation, normalized = two_hop.unbind(1)

    target_neighbors = adjacency[target].to_dense()
    target_neighbors[source] = 0
    similarity = (common**2 * inverse_degrees * inverse_degrees[source]) ** 2
    neighbor_terms = torch.stack([resource_allocation * inverse_degrees, normalized * inverse_roots, similarity], 1)

    pair_degrees = degrees[torch.stack([source, target])]
    two_hop_features = torch.stack([common[target], adamic_adar[target], resource_allocation[target]])
    return torch.cat([pair_degrees, two_hop_features, target_neighbors @ neighbor_terms])


def find_ppr_neighbors(matrix: CSR, rows: Tensor, *, radius: int, top_k: int) -> Tensor:
    edge_rows = matrix.expand_row_indices()
    edge_offsets = torch.arange(matrix.nnz, device=rows.device) - matrix.indptr[edge_rows]
    is_followed = edge_offsets < top_k
    out = rows.new_empty(len(rows), top_k)
    for position, root in enumerate(rows):
        total_mass = matrix.indptr.new_zeros(matrix.num_rows)
        mass = torch.zeros_like(total_mass)
        mass[root] = PPR_INITIAL_MASS
        for _ in range(radius):
            mass_per_edge = (mass - (mass >> PPR_STOP_SHIFT)) // matrix.degrees.clamp(min=1)
            mass = torch.zeros_like(mass)
            mass.index_add_(0, matrix.indices[is_followed], mass_per_edge[edge_rows[is_followed]])
            mass[mass.argsort(descending=True, stable=True)[top_k:]] = 0
            total_mass += mass
        total_mass[root] = 0
        sorted_mass, nodes = functional.pad(total_mass, (0, top_k)).sort(descending=True, stable=True)
        out[position] = nodes.where(sorted_mass > 0, -1)[:top_k]
    return out
