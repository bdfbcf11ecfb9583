"""One contract for every backend: `reference` equals dense arithmetic, and the other backends equal `reference`."""

import inspect

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from graphsage.graph.edge_set import build_edge_set
from graphsage.graph.transfer import to_device
from graphsage.kernels import CSR, Backend, cpu, cpu_features, matmul, reference
from graphsage.kernels.backend import MASK_ROWS, REDUCTIONS, Activation, PathFeature, TimeWindow

KERNEL_NAMES = [name for name in vars(Backend) if not name.startswith("_")]


class GpuBackend:
    """The Triton backend, called with CPU tensors. Without a GPU, Triton's interpreter runs on them directly."""

    def __getattr__(self, name):
        if name not in KERNEL_NAMES:
            raise AttributeError(name)
        kernel = getattr(pytest.importorskip("graphsage.kernels.gpu"), name)
        if not torch.cuda.is_available():
            return kernel

        def call_on_gpu(*arguments, **keywords):
            gpu_arguments = [copy_to_gpu(value) for value in arguments]
            gpu_keywords = {key: copy_to_gpu(value) for key, value in keywords.items()}
            result = kernel(*gpu_arguments, **gpu_keywords)
            originals = [*arguments, *keywords.values()]
            for original, copy in zip(originals, [*gpu_arguments, *gpu_keywords.values()], strict=True):
                if isinstance(original, torch.Tensor) and not original.requires_grad:
                    original.copy_(copy)
            return to_device(result, torch.device("cpu"))

        return call_on_gpu


def copy_to_gpu(value):
    """Copy an argument to the GPU. A view keeps its strides, so that they are tested there too."""
    if isinstance(value, Activation):
        return value
    if isinstance(value, torch.Tensor) and value._base is not None and not value.requires_grad:
        return value._base.cuda().as_strided(value.shape, value.stride(), value.storage_offset())
    return to_device(value, torch.device("cuda", 0))


pytestmark = [
    pytest.mark.usefixtures("two_threads"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # Triton's interpreter also computes the masked lanes.
]

REFERENCE = pytest.param(reference, id="reference")
CPU = pytest.param(cpu, id="cpu")
GPU = pytest.param(GpuBackend(), id="gpu", marks=[pytest.mark.triton, pytest.mark.slow])
ALL_BACKENDS = pytest.mark.parametrize("backend", [REFERENCE, CPU, GPU])
COMPILED_BACKENDS = pytest.mark.parametrize("backend", [CPU, GPU])
HOST_BACKENDS = pytest.mark.parametrize("backend", [REFERENCE, CPU])  # For kernels with no Triton implementation.
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])

SEEDS = st.integers(0, 999)
ROW_COUNTS = st.sampled_from([0, 1, 5, 33, 97, 700])
WIDTHS = st.integers(1, 260)

SOURCE_COUNT = 40
SLICED_COLUMNS = slice(3, -4)


def assert_close(actual, expected, dtype=torch.float32):
    """Compare with a tolerance that is relative to the largest expected value."""
    tolerance = 2e-4 if dtype == torch.float32 else 2e-2
    scale = max(1, float(expected.abs().max())) if expected.numel() else 1
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=tolerance * scale)


def make_csr(row_count, column_count, max_degree=8):
    degrees = torch.randint(max_degree + 1, (row_count,))
    indptr = functional.pad(degrees.cumsum(0), (1, 0))
    return CSR(indptr, torch.randint(column_count, (int(indptr[-1]),), dtype=torch.int32), column_count)


def make_edge_set(node_count, edge_count):
    sources, targets = torch.randint(node_count, (2, edge_count))
    return build_edge_set(sources, targets, node_count)


def to_dense(matrix, values=None):
    if values is None:
        values = torch.ones(matrix.nnz)
    dense = torch.zeros(matrix.num_rows, matrix.num_columns)
    return dense.index_put_((matrix.expand_row_indices(), matrix.indices), values, accumulate=True)


def make_padded_matrix(row_count, width, dtype):
    """Return a matrix whose `SLICED_COLUMNS` are `width` wide. A kernel must leave its other columns unchanged."""
    return torch.randn(row_count, width + 7).to(dtype)


def make_strided_matrix(row_count, width, dtype):
    return make_padded_matrix(row_count, width, dtype)[:, SLICED_COLUMNS]


def make_mask(row_count, width):
    """Return an activation mask with all bits set, which a kernel must overwrite."""
    return torch.full((-(-row_count // MASK_ROWS), width), -1, dtype=torch.int32)


def make_int32(values):
    return torch.tensor(values, dtype=torch.int32)


@pytest.mark.parametrize("backend", [REFERENCE, CPU, pytest.param(None, id="gpu", marks=pytest.mark.triton)])
def test_backend_has_the_parameters_of_the_protocol(backend):
    module = backend or pytest.importorskip("graphsage.kernels.gpu")
    for name in KERNEL_NAMES:
        _self, *expected = inspect.signature(getattr(Backend, name)).parameters.values()
        actual = list(inspect.signature(getattr(module, name)).parameters.values())
        assert actual[: len(expected)] == expected, name


# Sparse products


@ALL_BACKENDS
@DTYPES
@given(SEEDS, ROW_COUNTS, WIDTHS, st.booleans(), st.booleans())
def test_gather_sum(backend, dtype, seed, row_count, width, is_weighted, accumulate):
    torch.manual_seed(seed)
    matrix = make_csr(row_count, SOURCE_COUNT)
    x = make_strided_matrix(SOURCE_COUNT, width, dtype)
    padded_out = make_padded_matrix(row_count, width, dtype)
    out = padded_out[:, SLICED_COLUMNS]
    weights = torch.randn(matrix.nnz) if is_weighted else None
    row_scales = torch.rand(row_count) if is_weighted else None
    product = to_dense(matrix, weights) @ x.float()
    if is_weighted:
        product *= row_scales[:, None]
    expected = padded_out.float().clone()
    expected[:, SLICED_COLUMNS] = product + out if accumulate else product

    backend.gather_sum(matrix, x, out, weights=weights, row_scales=row_scales, accumulate=accumulate)
    assert_close(padded_out, expected, dtype)


def test_gather_sum_at_every_width():
    matrix = make_csr(20, 20)
    for width in range(1, 340):
        x = torch.randn(20, width)
        out = torch.empty(20, width)
        cpu.gather_sum(matrix, x, out)
        assert_close(out, to_dense(matrix) @ x)


@HOST_BACKENDS
@DTYPES
@given(SEEDS, ROW_COUNTS, WIDTHS, st.booleans())
def test_scatter_sum(backend, dtype, seed, row_count, width, is_weighted):
    torch.manual_seed(seed)
    matrix = make_csr(row_count, SOURCE_COUNT)
    x = make_strided_matrix(row_count, width, dtype)
    padded_out = make_padded_matrix(SOURCE_COUNT, width, torch.float32)
    weights = torch.randn(matrix.nnz) if is_weighted else None
    row_scales = torch.rand(row_count) if is_weighted else None
    scaled_x = x.float() * row_scales[:, None] if is_weighted else x.float()
    expected = padded_out.clone()
    expected[:, SLICED_COLUMNS] += to_dense(matrix, weights).T @ scaled_x

    backend.scatter_sum(matrix, x, padded_out[:, SLICED_COLUMNS], weights=weights, row_scales=row_scales)
    assert_close(padded_out, expected)


@ALL_BACKENDS
@given(SEEDS, ROW_COUNTS, st.booleans(), st.booleans())
def test_multiply_sparse(backend, seed, row_count, has_left_values, has_right_values):
    torch.manual_seed(seed)
    left = make_csr(row_count, SOURCE_COUNT)
    right = make_csr(SOURCE_COUNT, 30, max_degree=24)
    left_values = torch.randn(left.nnz) if has_left_values else None
    right_values = torch.randn(right.nnz) if has_right_values else None
    product = backend.multiply_sparse(left, left_values, right, right_values)
    assert_close(to_dense(product.csr, product.values), to_dense(left, left_values) @ to_dense(right, right_values))


@given(SEEDS, st.sampled_from([1, 61, 2500]), st.integers(1, 130), st.integers(1, 40), st.booleans())
def test_multiply_binary(seed, row_count, column_count, width, transposed):
    torch.manual_seed(seed)
    bits = (torch.rand(row_count, column_count) < 0.4).float()
    packed = cpu.pack_binary_matrix(cpu.compress_dense(bits).csr, transposed=transposed)
    dense = bits.T if transposed else bits
    x = torch.randn(dense.shape[1], width)
    out = torch.empty(len(dense), width)
    cpu.multiply_binary(packed, x, out)
    assert_close(out, dense @ x)


# Reductions


def assert_reductions_match_reference(backend, dtype, matrix, width, reductions):
    """Compare the result and the gradients of `x`, `weights` and `temperature`."""
    inputs = [torch.randn(SOURCE_COUNT, width).to(dtype), torch.randn(matrix.nnz), torch.randn(width)]
    row_scales = torch.rand(matrix.num_rows, len(reductions))
    grad = torch.randn(matrix.num_rows, len(reductions) * width).to(dtype)

    def compute_result_and_grads(implementation):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        x, weights, temperature = leaves
        out = implementation.reduce_neighbors(
            matrix, x, reductions, weights=weights, row_scales=row_scales, temperature=temperature
        )
        return [out.detach(), *torch.autograd.grad(out, leaves, grad, materialize_grads=True)]

    for actual, expected in zip(compute_result_and_grads(backend), compute_result_and_grads(reference), strict=True):
        assert_close(actual.detach(), expected.detach(), dtype)


@ALL_BACKENDS
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_reduction_follows_its_formula(backend, reduction):
    matrix = make_csr(30, 25)
    x = torch.randn(25, 5)
    temperature = torch.randn(5)
    formula = {
        "sum": lambda messages: messages.sum(0),
        "mean": lambda messages: messages.mean(0),
        "max": lambda messages: messages.amax(0),
        "min": lambda messages: messages.amin(0),
        "var": lambda messages: messages.var(0, correction=0),
        "std": lambda messages: messages.std(0, correction=0),
        "softmax": lambda messages: ((temperature * messages).softmax(0) * messages).sum(0),
    }[reduction]
    row_messages = x[matrix.indices].split(matrix.degrees.tolist())
    expected = torch.stack([formula(messages) if len(messages) else torch.zeros(5) for messages in row_messages])
    assert_close(backend.reduce_neighbors(matrix, x, [reduction], temperature=temperature), expected)


@COMPILED_BACKENDS
@DTYPES
@settings(max_examples=15)
@given(SEEDS, ROW_COUNTS, st.integers(1, 70), st.lists(st.sampled_from(REDUCTIONS), min_size=1, unique=True))
def test_reductions_and_gradients_match_reference(backend, dtype, seed, row_count, width, reductions):
    torch.manual_seed(seed)
    assert_reductions_match_reference(backend, dtype, make_csr(row_count, SOURCE_COUNT), width, reductions)


@COMPILED_BACKENDS
def test_high_degree_rows_and_columns(backend):
    """Rows and columns span several of the GPU's edge tiles, and some rows end exactly on a tile boundary."""
    indptr = torch.tensor([0, 3, 3, 1024, 1030, 1280, 1536, 2300])
    skewed_indices = (torch.rand(2300) ** 9 * SOURCE_COUNT).int()
    matrix = CSR(indptr, skewed_indices, SOURCE_COUNT)
    assert_reductions_match_reference(backend, torch.float32, matrix, 130, REDUCTIONS)

    x = torch.randn(SOURCE_COUNT, 130)
    out = torch.empty(matrix.num_rows, 130)
    backend.gather_sum(matrix, x, out)
    assert_close(out, to_dense(matrix) @ x)


@ALL_BACKENDS
def test_reductions_of_extreme_values(backend):
    matrix = CSR(torch.tensor([0, 2]), make_int32([0, 1]), 2)
    x = torch.tensor([[10000.0, -1e30, 0.0, torch.nan], [10001.0, 1e30, -1.0, 1.0]], requires_grad=True)
    out = backend.reduce_neighbors(matrix, x, ["std", "softmax", "max"], temperature=torch.ones(4))
    std, softmax, maximum = out.view(3, 4)
    assert std[0] == 0.5
    assert softmax[1] == 1e30
    assert maximum[3].isnan()
    assert torch.autograd.grad(maximum[2], x)[0][:, 2].tolist() == [1, 0]


def test_variance_of_a_long_row_that_starts_with_an_outlier():
    x = torch.cat([torch.full((1, 3), 1e4), torch.randn(200_000, 3)])
    matrix = CSR(torch.tensor([0, len(x)]), torch.arange(len(x)).int(), len(x))
    variance = cpu.reduce_neighbors(matrix, x, ["var"])[0]
    torch.testing.assert_close(variance.double(), x.double().var(0, correction=0), rtol=3e-3, atol=0)


# Dense layers


@COMPILED_BACKENDS
@DTYPES
@given(SEEDS, ROW_COUNTS, WIDTHS, st.sampled_from([0, 0.2, 0.5, 1]))
def test_activation_matches_reference_exactly(backend, dtype, seed, row_count, width, dropout):
    torch.manual_seed(seed)
    x = torch.randn(row_count, width).to(dtype)
    bias = torch.randn(width)
    grad = torch.randn(row_count, width).to(dtype)

    def run_forward_and_backward(implementation):
        out = x.clone()
        mask = make_mask(row_count, width)
        masked_grad = torch.empty_like(grad)
        implementation.apply_activation(out, bias, mask, Activation(dropout, 2**32 - 1 - seed))
        implementation.apply_mask(grad, mask, 2.0, masked_grad)
        return out, mask, masked_grad

    out, mask, masked_grad = run_forward_and_backward(backend)
    expected_out, expected_mask, expected_grad = run_forward_and_backward(reference)
    # Triton's interpreter truncates to bf16, where hardware rounds.
    is_truncated = isinstance(backend, GpuBackend) and dtype == torch.bfloat16 and not torch.cuda.is_available()
    torch.testing.assert_close(out, expected_out, atol=0, rtol=2**-7 if is_truncated else 0)
    assert torch.equal(mask, expected_mask)
    assert torch.equal(masked_grad, expected_grad)
    if dropout < 1:
        assert torch.equal(masked_grad, torch.where(expected_out > 0, 2 * grad, 0))


@ALL_BACKENDS
def test_dropout_is_unbiased_and_uncorrelated(backend):
    centered_masks = []
    for seed in (1, 987654321):
        x = torch.ones(2000, 256)
        backend.apply_activation(x, None, make_mask(2000, 256), Activation(0.3, seed))
        assert abs(x.mean() - 1) < 0.005
        centered_masks.append((x > 0).float() - 0.7)
    first, second = centered_masks
    assert abs((first * second).mean()) < 0.002
    assert abs((first[1:] * first[:-1]).mean()) < 0.002
    assert abs((first[:, 1:] * first[:, :-1]).mean()) < 0.002


@ALL_BACKENDS
@DTYPES
@given(SEEDS, ROW_COUNTS, st.sampled_from([1, 7, 64, 200, 1100]), st.integers(1, 140), st.booleans())
def test_apply_linear_and_its_masked_gradients(backend, dtype, seed, row_count, depth, width, accumulate):
    torch.manual_seed(seed)
    x = make_strided_matrix(row_count, depth, dtype)
    weight = torch.randn(width, depth).to(dtype).float()
    bias = torch.randn(width)
    product = x.float() @ weight.T + bias

    padded_out = make_padded_matrix(row_count, width, dtype)
    out = padded_out[:, SLICED_COLUMNS]
    expected = padded_out.float().clone()
    expected[:, SLICED_COLUMNS] = product + out if accumulate else product
    backend.apply_linear(x, weight, out, bias=bias, accumulate=accumulate)
    assert_close(padded_out, expected, dtype)

    activation = Activation(0.5, seed)
    activated = torch.empty(row_count, width, dtype=dtype)
    mask = make_mask(row_count, width)
    backend.apply_linear(x, weight, activated, bias=bias, mask=mask, activation=activation)
    reference.apply_activation(product, None, make_mask(row_count, width), activation)
    assert_close(activated, product, dtype)
    if isinstance(backend, GpuBackend):  # On a GPU, the masked gradient is multiplied densely.
        return

    grad = torch.randn(row_count, width).to(dtype)
    masked_grad = torch.where(activated > 0, 2 * grad.float(), 0)
    parameter_grads = backend.compute_masked_weight_grad(grad, mask, 2.0, x)
    assert_close(parameter_grads.weight, masked_grad.T @ x.float())
    assert_close(parameter_grads.bias, masked_grad.sum(0))
    assert_close(backend.compute_masked_input_grad(grad, mask, 2.0, weight), masked_grad @ weight, dtype)


def test_masked_bf16_input_gradient_over_several_chunks():
    row_count = 4500
    mask = make_mask(row_count, 40)
    reference.apply_activation(torch.randn(row_count, 40), None, mask, Activation(0.5, 1))
    grad = torch.randn(row_count, 40).bfloat16()
    weight = torch.randn(40, 20)
    expected = reference.compute_masked_input_grad(grad, mask, 2.0, weight)
    assert_close(cpu.compute_masked_input_grad(grad, mask, 2.0, weight), expected, torch.bfloat16)


@DTYPES
def test_dense_products_that_are_split_into_column_chunks(dtype):
    x = torch.randn(1100, 2500).to(dtype)
    weight = torch.randn(70, 2500)
    bias = torch.randn(70)

    def run_linear(implementation):
        out = torch.ones(1100, 70)
        mask = make_mask(1100, 70)
        implementation.apply_linear(
            x, weight, out, bias=bias, accumulate=True, mask=mask, activation=Activation(0.5, 3)
        )
        return out, mask

    out, mask = run_linear(cpu)
    expected_out, expected_mask = run_linear(reference)
    assert_close(out, expected_out)
    assert (mask != expected_mask).sum() < 3  # Rounding can change the sign of a value near 0.

    grad = torch.randn(1100, 70).to(dtype)
    assert_close(cpu.multiply_transposed(grad, x), grad.float().T @ x.float(), dtype)


@HOST_BACKENDS
@DTYPES
@given(SEEDS, st.sampled_from([0, 9, 1024, 2501]), st.integers(1, 140), st.integers(1, 140))
def test_multiply_transposed(backend, dtype, seed, row_count, left_width, right_width):
    torch.manual_seed(seed)
    left = make_strided_matrix(row_count, left_width, dtype)
    right = make_strided_matrix(row_count, right_width, dtype)
    assert_close(backend.multiply_transposed(left, right), left.double().T @ right.double(), dtype)


@pytest.mark.parametrize(("height", "width"), [(1, 5), (5, 1), (1, 1)])
def test_bf16_product_with_a_strided_vector(height, width):
    left = make_strided_matrix(5000, height, torch.bfloat16)
    right = make_strided_matrix(5000, width, torch.bfloat16)
    out = make_strided_matrix(height, width, torch.bfloat16)
    assert_close(matmul.multiply_into(left.T, right, out), left.double().T @ right.double(), torch.bfloat16)


def test_bf16_products_agree_with_and_without_hardware_support(monkeypatch):
    x = torch.randn(50, 20).bfloat16()
    weight = torch.randn(9, 20)

    def compute_products(*, has_support):
        monkeypatch.setattr(cpu_features, "has_native_bf16", lambda: has_support)
        monkeypatch.setattr(cpu_features, "has_amx", lambda: has_support)
        out = torch.empty(50, 9, dtype=torch.bfloat16)
        cpu.apply_linear(x, weight, out)
        return torch.cat([out.flatten(), matmul.multiply_transposed(x, x).flatten()])

    assert_close(compute_products(has_support=False), compute_products(has_support=True), torch.bfloat16)


# Copies and index operations


@ALL_BACKENDS
@given(SEEDS, ROW_COUNTS, WIDTHS)
def test_compress_dense(backend, seed, row_count, width):
    torch.manual_seed(seed)
    x = torch.randn(row_count, width).where(torch.rand(row_count, width) < 0.2, 0)
    sparse = backend.compress_dense(x)
    assert torch.equal(to_dense(sparse.csr, sparse.values), x)


@ALL_BACKENDS
@given(SEEDS, ROW_COUNTS, WIDTHS)
def test_scatter_rows(backend, seed, row_count, width):
    torch.manual_seed(seed)
    x = torch.randn(row_count, width)
    rows = torch.randperm(row_count).int()
    out = torch.empty_like(x)
    backend.scatter_rows(x, rows, out)
    assert torch.equal(out[rows], x)


@ALL_BACKENDS
@given(SEEDS, ROW_COUNTS, st.integers(1, 260))
def test_sort_by_key(backend, seed, count, key_count):
    torch.manual_seed(seed)
    keys = torch.randint(key_count, (count,), dtype=torch.int32)
    groups = backend.sort_by_key(keys, key_count)
    key_list = keys.tolist()
    assert groups.order.tolist() == sorted(range(count), key=lambda index: key_list[index])
    assert groups.indptr.diff().tolist() == [key_list.count(key) for key in range(key_count)]


@ALL_BACKENDS
def test_kernel_reads_a_strided_vector(backend):
    keys = torch.randint(5, (40, 3), dtype=torch.int32)[:, 1]
    assert torch.equal(backend.sort_by_key(keys, 5).order, keys.argsort(stable=True))


@ALL_BACKENDS
def test_relabel_nodes(backend):
    workspace = torch.full((9,), -1, dtype=torch.int32)
    relabeling = backend.relabel_nodes(make_int32([5, 2, 5]), make_int32([7, 5, 0, 7, 2]), workspace)
    assert relabeling.nodes.tolist() == [5, 2, 5, 7, 0]
    assert relabeling.local_indices.tolist() == [3, 0, 4, 3, 1]
    assert (workspace == -1).all()


@given(SEEDS, st.integers(0, 200))
def test_relabel_grouped_nodes(seed, count):
    torch.manual_seed(seed)
    nodes = torch.randint(9, (count,), dtype=torch.int32)
    groups = torch.randint(5, (count,), dtype=torch.int32)
    pairs = list(zip(groups.tolist(), nodes.tolist(), strict=True))
    distinct_pairs = list(dict.fromkeys(pairs))
    workspace = torch.full((9,), -1, dtype=torch.int32)
    for backend in (reference, cpu):
        first_positions, local_indices = backend.relabel_grouped_nodes(nodes, groups, 5, workspace)
        assert first_positions.tolist() == [pairs.index(pair) for pair in distinct_pairs]
        assert local_indices.tolist() == [distinct_pairs.index(pair) for pair in pairs]
        assert (workspace == -1).all()


@ALL_BACKENDS
@given(SEEDS, st.integers(0, 60))
def test_select_rows(backend, seed, count):
    torch.manual_seed(seed)
    matrix = make_csr(20, 20, max_degree=69)
    rows = torch.randint(20, (count,), dtype=torch.int32)
    selected = backend.select_rows(matrix, rows)
    row_columns = matrix.indices.split(matrix.degrees.tolist())
    assert torch.equal(selected.degrees, matrix.degrees[rows])
    assert selected.indices.tolist() == [column for row in rows for column in row_columns[row].tolist()]


@HOST_BACKENDS
@given(SEEDS, st.integers(0, 60))
def test_mask_absent_edges(backend, seed, edge_count):
    torch.manual_seed(seed)
    edge_set = make_edge_set(12, edge_count)
    matrix = make_csr(12, 12)
    expected = to_dense(edge_set)[matrix.expand_row_indices(), matrix.indices] == 0
    assert torch.equal(backend.mask_absent_edges(edge_set, matrix), expected)


@HOST_BACKENDS
@given(SEEDS, st.integers(1, 70), st.sampled_from([1, 2, 9, 40]))
def test_update_top_k(backend, seed, candidate_count, k):
    torch.manual_seed(seed)
    scores = torch.randint(9, (70, candidate_count)).float()  # Few distinct values, so there are many ties.
    excluded = make_edge_set(70, 500)
    top_scores = torch.full((70, k), -torch.inf)
    top_ids = torch.full((70, k), -1, dtype=torch.int32)
    rows = torch.randperm(70).int()
    for candidate_ids in torch.arange(candidate_count, dtype=torch.int32).chunk(2):
        backend.update_top_k(scores[rows][:, candidate_ids], rows, candidate_ids, excluded, top_scores, top_ids)

    allowed_scores = scores.masked_fill(to_dense(excluded)[:, :candidate_count] > 0, -torch.inf)
    ranking = functional.pad(allowed_scores, (0, k), value=-torch.inf).sort(descending=True, stable=True)
    expected_scores = ranking.values[:, :k]
    assert torch.equal(top_scores, expected_scores)
    assert torch.equal(top_ids.long(), ranking.indices[:, :k].where(expected_scores > -torch.inf, -1))


# Sampling


@COMPILED_BACKENDS
@given(SEEDS, ROW_COUNTS, st.sampled_from([-1, 0, 1, 3, 20]), st.booleans(), st.booleans())
def test_sample_matches_reference_and_has_no_repeats(backend, seed, count, fanout, is_weighted, labor):
    torch.manual_seed(seed)
    matrix = make_csr(900, 900, max_degree=39)
    rows = torch.randint(900, (count,), dtype=torch.int32)
    weights = torch.rand(matrix.nnz).where(torch.rand(matrix.nnz) < 0.7, 0) if is_weighted else None
    key = seed << 50
    sampled, edge_ids = backend.sample_neighbors(matrix, rows, fanout, key, weights=weights, labor=labor)

    expected = reference.sample_neighbors(matrix, rows, fanout, key, weights=weights, labor=labor)
    assert torch.equal(sampled.indptr, expected.matrix.indptr)
    assert torch.equal(edge_ids, expected.edge_ids)
    assert torch.equal(sampled.indices, matrix.indices[edge_ids])

    if fanout == -1 or fanout >= 2:
        smaller_sample = cpu.sample_neighbors(matrix, rows, 2, key, weights=weights, labor=labor)
        assert torch.isin(smaller_sample.edge_ids, edge_ids).all()

    for row, row_sample in zip(rows.tolist(), edge_ids.split(sampled.degrees.tolist()), strict=True):
        row_edges = range(matrix.indptr[row], matrix.indptr[row + 1])
        eligible = {edge for edge in row_edges if weights is None or weights[edge] > 0}
        expected_size = len(eligible) if fanout < 0 else min(fanout, len(eligible))
        assert set(row_sample.tolist()) <= eligible
        assert len(set(row_sample.tolist())) == len(row_sample) == expected_size


@ALL_BACKENDS
@given(SEEDS, st.sampled_from([0, 1, 40, 3000]))
def test_search_rows_and_sample_within_edge_ranges(backend, seed, count):
    torch.manual_seed(seed)
    matrix = make_csr(20, 20, max_degree=69)
    edge_rows = matrix.expand_row_indices()
    times = (edge_rows * 10 + torch.randint(10, (matrix.nnz,))).sort().values.double() % 10  # Sorted within each row.
    rows = torch.randint(20, (count,), dtype=torch.int32)
    cutoffs = torch.randint(-1, 12, (count,)).double()
    is_before_cutoff = (edge_rows == rows[:, None]) & (times < cutoffs[:, None])

    starts = matrix.indptr[rows]
    stops = backend.search_rows(matrix, times, rows, cutoffs)
    assert torch.equal(stops - starts, is_before_cutoff.sum(1))

    sampled, edge_ids = backend.sample_neighbors(matrix, rows, 4, seed, edge_ranges=(starts, stops))
    assert is_before_cutoff[sampled.expand_row_indices(), edge_ids].all()
    assert torch.equal(sampled.degrees, is_before_cutoff.sum(1).clamp(max=4))
    assert torch.equal(
        edge_ids, reference.sample_neighbors(matrix, rows, 4, seed, edge_ranges=(starts, stops)).edge_ids
    )


@COMPILED_BACKENDS
def test_edge_ids_beyond_int32(backend, tmp_path):
    """The indices are a sparse file of 8 GB, in which only the last page takes disk space."""
    if isinstance(backend, GpuBackend) and not torch.cuda.is_available():
        pytest.skip("Triton's interpreter would copy all 8 GB")
    last_columns = [1, 2, 3, 5, 8, 9]
    nnz = 2**31 + len(last_columns)
    indices = torch.from_file(str(tmp_path / "indices"), shared=True, size=nnz, dtype=torch.int32)
    indices[2**31 :] = torch.tensor(last_columns)
    matrix = CSR(torch.tensor([0, 2**30, 2**31, nnz]), indices, 10)
    last_row = make_int32([2])

    sampled, edge_ids = backend.sample_neighbors(matrix, last_row, 4, 7)
    assert edge_ids.min() >= 2**31
    assert len(set(sampled.indices.tolist()) & set(last_columns)) == 4
    assert backend.sample_neighbors(matrix, last_row, 9, 7, labor=True).matrix.indices.tolist() == last_columns
    assert backend.search_rows(matrix, indices, last_row, make_int32([4])).tolist() == [2**31 + 3]

    x = torch.arange(10.0)[:, None].contiguous()
    one_row_matrices = [matrix.slice_rows(2, 3).matrix]
    if backend is cpu:  # With its original edge ids. The GPU's tile pass would read the 8 GB before the row.
        one_row_matrices.append(CSR(matrix.indptr[2:], indices, 10))
    for one_row_matrix in one_row_matrices:
        out = torch.empty(1, 1)
        backend.gather_sum(one_row_matrix, x, out)
        assert out.item() == sum(last_columns)


# Graph algorithms


@HOST_BACKENDS
def test_count_paths_equals_matrix_products(backend):
    matrix = make_edge_set(15, 40)
    sources, targets = torch.randint(15, (2, 60), dtype=torch.int32).sort().values
    adjacency = to_dense(matrix)
    degrees = adjacency.sum(1)
    normalized = adjacency / degrees.clamp(min=1)
    resource_allocation = normalized @ adjacency
    expected = {
        PathFeature.SOURCE_DEGREE: degrees[:, None].expand(15, 15),
        PathFeature.TARGET_DEGREE: degrees.expand(15, 15),
        PathFeature.COMMON_NEIGHBORS: adjacency @ adjacency,
        PathFeature.ADAMIC_ADAR: (adjacency / degrees.clamp(min=2).log()) @ adjacency,
        PathFeature.RESOURCE_ALLOCATION: resource_allocation,
        PathFeature.THREE_HOP_WALKS: (resource_allocation * (1 - torch.eye(15)) / degrees.clamp(min=1)) @ adjacency,
    }
    features = backend.count_paths(matrix, sources, targets, max_neighbors=99)
    for feature, values in expected.items():
        assert_close(features[:, feature], values[sources, targets])


@given(SEEDS, st.sampled_from([2, 99]), st.sampled_from([None, 7, torch.inf]))
def test_count_paths_with_neighbor_limit_and_time_window(seed, max_neighbors, window_length):
    torch.manual_seed(seed)
    matrix = make_edge_set(9, 25)
    sources, targets = torch.randint(9, (2, 12), dtype=torch.int32).sort().values
    window = None
    if window_length is not None:
        edge_times = (matrix.expand_row_indices() + matrix.indices).double()
        cutoffs = 6 * torch.randint(3, (12,)).double()
        window = TimeWindow(edge_times, cutoffs - window_length, cutoffs)
    expected = reference.count_paths(matrix, sources, targets, max_neighbors=max_neighbors, window=window)
    assert_close(cpu.count_paths(matrix, sources, targets, max_neighbors=max_neighbors, window=window), expected)


@given(SEEDS, st.integers(1, 6), st.sampled_from([1, 3, 48]))
def test_find_ppr_neighbors(seed, radius, top_k):
    torch.manual_seed(seed)
    node_count = 25
    matrix = make_csr(node_count, node_count, max_degree=5)
    nodes = torch.arange(node_count, dtype=torch.int32)
    neighbors = cpu.find_ppr_neighbors(matrix, nodes, radius=radius, top_k=top_k)
    assert torch.equal(neighbors, reference.find_ppr_neighbors(matrix, nodes, radius=radius, top_k=top_k))
    if top_k > node_count:
        is_reachable = torch.matrix_power(to_dense(matrix) + torch.eye(node_count), radius).fill_diagonal_(0) > 0
        for row_neighbors, row_reachable in zip(neighbors.tolist(), is_reachable, strict=True):
            assert set(row_neighbors) - {-1} == set(row_reachable.nonzero().flatten().tolist())


def test_cluster_order_makes_each_clique_consecutive():
    cliques = torch.randperm(60) % 6
    matrix = cpu.compress_dense((cliques[:, None] == cliques).float()).csr
    order = cpu.compute_cluster_order(matrix)
    assert sorted(order.tolist()) == list(range(60))
    assert len(cliques[order].unique_consecutive()) == 6


@ALL_BACKENDS
@pytest.mark.parametrize(("reduction", "sign"), [("max", 1), ("min", -1)])
def test_tied_messages_share_the_gradient_of_an_extreme(backend, reduction, sign):
    matrix = CSR(torch.tensor([0, 4]), make_int32([0, 1, 2, 2]), 3)
    x = (sign * torch.tensor([[0.0, 5.0], [-1.0, 5.0], [0.0, 1.0]])).requires_grad_()
    (grad,) = torch.autograd.grad(backend.reduce_neighbors(matrix, x, [reduction]).sum(), x)
    assert_close(grad, torch.tensor([[1 / 3, 0.5], [0, 0.5], [2 / 3, 0]]))
