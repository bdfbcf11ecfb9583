"""A linear graph filter, which scores targets from a source's history and needs no gradient descent.

Let R be the matrix of sources by targets, and N = Ds^-b R Dt^-a its form normalized by the degrees. With the leading
eigenvectors V and eigenvalues e of N^T N, a history r gives the scores

    r Dt^-a V diag(e / (e + c)) V^T Dt^a

This is the low-pass term of GF-CF (Shen et al. 2021) at c = 0, and a low-rank form of the ridge regression in EASE
(Steck 2019) otherwise. The filter returns one band for each of several cutoffs c. The pair scorer weights them on
validation edges, which chooses the effective rank. GF-CF's other term, r N^T N, is among the path features.
"""

import torch
from torch import Tensor, nn

from graphsage.kernels import CSR, get_backend
from graphsage.nn.linear_operator import SparseOperator, apply_and_concat
from graphsage.tasks.input_embedding import orthonormalize_columns
from graphsage.tasks.link.interactions import Interactions
from graphsage.training.hyperparameters import RatingScale

_TARGET_DEGREE_EXPONENT = 0.15  # a
_SOURCE_DEGREE_EXPONENT = 0.25  # b
_CUTOFF_RANKS = (4, 32, 128)  # The eigenvalues at these ranks are the cutoffs. One more band has the cutoff 0.
_NUM_BANDS = len(_CUTOFF_RANKS) + 1
MIDDLE_BAND = 1
NUM_FILTER_FEATURES = _NUM_BANDS + 2  # Then the band of the centered ratings, and whether the target has a vector.

_POWER_ITERATIONS = 4
_OVERSAMPLING_DIVISOR = 4
_MIN_RELATIVE_EIGENVALUE = 1e-5  # Smaller ones are rounding noise in a matrix of low rank.
_SCORE_UNIT = 0.01  # Scores are linear below this magnitude, and logarithmic above it.
_PROFILE_CHUNK_PAIRS = 16_384
_PRODUCT_CHUNK_PAIRS = 512  # The gathered vectors of this many pairs stay in cache.


class GraphFilter(nn.Module):
    """The eigenvectors of the training graph. A source is read from its current edges alone, so it may be new.

    Args:
        rank: The number of eigenvectors.
        vocabulary_size: The number of nodes in the model's vocabulary.
        num_targets: An upper bound on how many of them are targets.

    Attributes:
        vector_rows: For each embedding index, the row of `vectors`. A final element serves index -1.
        vectors: Dt^-a V, in bfloat16. A final row of zeros serves the nodes that have no vector.
        output_scales: Dt^2a, for each row of `vectors`.
        band_gains: [rank, bands].
    """

    vector_rows: Tensor
    vectors: Tensor
    output_scales: Tensor
    band_gains: Tensor

    def __init__(self, rank: int, vocabulary_size: int, num_targets: int) -> None:
        super().__init__()
        self.register_buffer("vector_rows", torch.full((vocabulary_size + 1,), num_targets, dtype=torch.int32))
        self.register_buffer("vectors", torch.zeros(num_targets + 1, rank, dtype=torch.bfloat16))
        self.register_buffer("output_scales", torch.zeros(num_targets + 1))
        self.register_buffer("band_gains", torch.zeros(rank, _NUM_BANDS))

    def fit(self, histories: CSR, embedding_indices: Tensor) -> None:
        """Factorize `histories`, the predicted relation of the training graph, by a randomized SVD."""
        node_degrees = histories.indices.bincount(minlength=len(embedding_indices))
        targets = node_degrees.nonzero()[:, 0]
        columns = (node_degrees > 0).cumsum(0).sub_(1).int().index_select(0, histories.indices)
        has_history = histories.degrees > 0
        indptr = torch.cat([histories.indptr[:1], histories.indptr[1:][has_history]])
        matrix = CSR(indptr, columns, len(targets))
        target_scales = node_degrees[targets] ** -_TARGET_DEGREE_EXPONENT
        source_scales = matrix.degrees**-_SOURCE_DEGREE_EXPONENT
        normalized = SparseOperator(matrix, target_scales.index_select(0, columns), source_scales)
        eigenvalues, eigenvectors = _find_leading_eigenvectors(normalized, self.vectors.shape[1])

        rank = len(eigenvalues)
        self.vector_rows.fill_(len(self.vectors) - 1)
        self.vector_rows[embedding_indices[targets]] = torch.arange(len(targets), dtype=torch.int32)
        self.vectors.zero_()
        self.vectors[: len(targets), :rank] = eigenvectors.mul_(target_scales[:, None])
        self.output_scales[: len(targets)] = target_scales**-2
        cutoffs = torch.cat([eigenvalues[torch.tensor(_CUTOFF_RANKS).clamp(max=rank - 1)], torch.zeros(1)])
        self.band_gains.zero_()
        self.band_gains[:rank] = eigenvalues[:, None] / (eigenvalues[:, None] + cutoffs)

    def compute_features(
        self, interactions: Interactions, sources: Tensor, targets: Tensor, rating_scale: RatingScale | None
    ) -> Tensor:
        """Return [pairs, `NUM_FILTER_FEATURES`]. It is fastest if the pairs of one source are adjacent."""
        features = torch.zeros(len(sources), NUM_FILTER_FEATURES)
        for start in range(0, len(sources), _PROFILE_CHUNK_PAIRS):
            chunk = slice(start, start + _PROFILE_CHUNK_PAIRS)
            distinct_sources, source_indices = sources[chunk].unique(return_inverse=True)
            histories = interactions.take_histories(distinct_sources)
            target_rows = self._find_rows(interactions, targets[chunk])
            profiles = self._compute_profiles(interactions, histories.csr, None)
            features[chunk, :_NUM_BANDS] = self._score_bands(profiles, source_indices, target_rows)
            if rating_scale is not None and histories.values is not None:
                profiles = self._compute_profiles(interactions, histories.csr, rating_scale.center(histories.values))
                features[chunk, -2] = self._score_bands(profiles, source_indices, target_rows)[:, MIDDLE_BAND]
            features[chunk, -1] = target_rows < len(self.vectors) - 1
        return features

    def _find_rows(self, interactions: Interactions, nodes: Tensor) -> Tensor:
        assert interactions.embedding_indices is not None
        return self.vector_rows[interactions.embedding_indices.index_select(0, nodes)]

    def _compute_profiles(self, interactions: Interactions, histories: CSR, weights: Tensor | None) -> Tensor:
        """Return r Dt^-a V for each row r of `histories`."""
        matrix = CSR(histories.indptr, self._find_rows(interactions, histories.indices), len(self.vectors))
        profiles = torch.empty(matrix.num_rows, self.vectors.shape[1])
        get_backend(self.vectors).gather_sum(matrix, self.vectors, profiles, weights=weights)
        return profiles

    def _score_bands(self, profiles: Tensor, source_indices: Tensor, target_rows: Tensor) -> Tensor:
        chunks = zip(source_indices.split(_PRODUCT_CHUNK_PAIRS), target_rows.split(_PRODUCT_CHUNK_PAIRS), strict=True)
        scores = [
            profiles.index_select(0, sources).mul_(self.vectors.index_select(0, rows).float()) @ self.band_gains
            for sources, rows in chunks
        ]
        return (torch.cat(scores) * self.output_scales[target_rows, None] / _SCORE_UNIT).asinh_()


def _find_leading_eigenvectors(matrix: SparseOperator, max_rank: int) -> tuple[Tensor, Tensor]:
    """Return descending eigenvalues of `matrix.T @ matrix` and their eigenvectors, by subspace iteration."""
    width = min(max_rank + max_rank // _OVERSAMPLING_DIVISOR, matrix.num_rows, matrix.matrix.num_columns)
    basis = torch.randn(matrix.matrix.num_columns, width)
    for _ in range(_POWER_ITERATIONS):
        projections = apply_and_concat([matrix], basis, torch.float32)
        basis = orthonormalize_columns(apply_and_concat([matrix.transposed], projections, torch.float32))
    projections = apply_and_concat([matrix], basis, torch.float32)
    eigenvalues, rotation = torch.linalg.eigh((projections.T @ projections).double())
    rank = min(max_rank, int((eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]).sum()))
    return eigenvalues.flip(0)[:rank].float(), basis @ rotation.flip(1)[:, :rank].float()
