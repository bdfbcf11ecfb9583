"""Baselines for links, recommendations and embeddings."""

import warnings

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn
from torch.nn import functional

_PAIRS_PER_CHUNK = 50_000


def build_adjacency(pairs: np.ndarray, node_count: int) -> scipy.sparse.csr_array:
    """Return the symmetric 0/1 matrix of `pairs`, which has shape [edges, 2]."""
    directed_pairs = np.vstack([pairs, pairs[:, ::-1]])
    counts = scipy.sparse.csr_array((np.ones(len(directed_pairs)), directed_pairs.T), (node_count, node_count))
    return (counts > 0).astype(np.float32)


def score_adamic_adar(adjacency: scipy.sparse.csr_array, pairs: np.ndarray) -> np.ndarray:
    weights = 1 / np.log(adjacency.sum(1).clip(min=2))
    chunks = np.array_split(pairs, len(pairs) // _PAIRS_PER_CHUNK + 1)
    return np.concatenate([(adjacency[chunk[:, 0]] * adjacency[chunk[:, 1]]) @ weights for chunk in chunks])


def train_pyg_link_model(
    x: Tensor | None, node_count: int, pairs: np.ndarray, layer_name: str
) -> tuple[float, np.ndarray]:
    """Train as PyG's link example does: layers of 128 and 64, a dot product, and one random negative for each edge.

    Returns:
        The best validation ROC AUC of 100 epochs, and the embeddings of that epoch.
    """
    import torch_geometric.nn
    from sklearn.metrics import roc_auc_score

    warnings.simplefilter("ignore")
    val_edges, train_edges = torch.from_numpy(pairs).T.tensor_split([len(pairs) // 20], dim=1)
    message_edges = torch.cat([train_edges, train_edges.flip(0)], dim=1)
    values = torch.ones(message_edges.shape[1])
    adjacency = torch.sparse_coo_tensor(message_edges, values, (node_count, node_count)).to_sparse_csr()
    if x is None:
        x = nn.Parameter(torch.randn(node_count, 128))
    layer_class = getattr(torch_geometric.nn, layer_name)
    layers = nn.ModuleList([layer_class(x.shape[1], 128), layer_class(128, 64)])
    parameters = [*layers.parameters(), x] if x.requires_grad else list(layers.parameters())
    optimizer = torch.optim.Adam(parameters, 0.01)
    val_pairs = torch.cat([val_edges, torch.randint(node_count, val_edges.shape)], dim=1)
    val_labels = np.arange(val_pairs.shape[1]) < val_edges.shape[1]
    train_labels = (torch.arange(2 * train_edges.shape[1]) < train_edges.shape[1]).float()
    best_auc = -1.0
    for _ in range(100):
        embeddings = layers[1](layers[0](x, adjacency).relu(), adjacency)
        auc = roc_auc_score(val_labels, embeddings.detach()[val_pairs].prod(0).sum(1))
        if auc > best_auc:
            best_auc = auc
            best_embeddings = embeddings.detach().numpy()
        sources, targets = torch.cat([train_edges, torch.randint(node_count, train_edges.shape)], dim=1)
        logits = (embeddings.index_select(0, sources) * embeddings.index_select(0, targets)).sum(1)
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(logits, train_labels).backward()
        optimizer.step()
    return best_auc, best_embeddings


def train_node2vec(adjacency: scipy.sparse.csr_array, *, p: float, q: float, seed: int) -> np.ndarray:
    """Use Grover and Leskovec's settings: 10 walks of 80 steps from each node, a window of 10, and 128 dimensions."""
    from gensim.models import Word2Vec

    rng = np.random.default_rng(seed)
    degrees = np.diff(adjacency.indptr)

    def sample_neighbors(nodes: np.ndarray) -> np.ndarray:
        return adjacency.indices[adjacency.indptr[nodes] + rng.integers(degrees[nodes])]

    steps = [np.tile(np.flatnonzero(degrees), 10)]
    steps.append(sample_neighbors(steps[0]))
    while len(steps) < 80:
        next_nodes = np.empty_like(steps[0])
        pending = np.arange(len(next_nodes))
        while len(pending):  # Rejection sampling of the second-order step.
            proposals = sample_neighbors(steps[-1][pending])
            next_nodes[pending] = proposals
            previous = steps[-2][pending]
            weights = np.where(adjacency[previous, proposals] > 0, 1, 1 / q)
            weights[proposals == previous] = 1 / p
            pending = pending[rng.random(len(weights)) * max(1 / p, 1, 1 / q) > weights]
        steps.append(next_nodes)
    walks = np.stack(steps, 1).tolist()
    model = Word2Vec(walks, vector_size=128, window=10, min_count=0, sg=1, epochs=1, seed=seed, workers=2)
    embeddings = np.zeros((len(degrees), 128), np.float32)
    embeddings[model.wv.index_to_key] = model.wv.vectors
    return embeddings


def score_popularity(interactions: np.ndarray) -> np.ndarray:
    return interactions.sum(0)


def score_ease(interactions: np.ndarray, regularization: float) -> np.ndarray:
    """Score a dense [users, items] matrix with EASE (Steck 2019), through the users' Gram matrix."""
    gram = interactions @ interactions.T
    solution = np.linalg.solve(gram + regularization * np.eye(len(interactions)), interactions)
    diagonal = (solution * interactions).sum(0)
    return (gram @ solution - interactions * diagonal) / (1 - diagonal)


def score_item_neighbors(interactions: scipy.sparse.csr_array, users: np.ndarray) -> np.ndarray:
    """Return, for `users`, the sum of each item's cosines with the items that they have."""
    normalized = interactions * interactions.sum(0).clip(min=1) ** -0.5
    return ((interactions[users] @ normalized.T) @ normalized).toarray()


def score_als(interactions: np.ndarray, factors: int, regularization: float, alpha: float) -> np.ndarray:
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors, regularization=regularization, alpha=alpha, random_state=0)
        model.fit(scipy.sparse.csr_matrix(interactions), show_progress=False)
    return model.user_factors @ model.item_factors.T
