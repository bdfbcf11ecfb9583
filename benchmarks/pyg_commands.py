"""The peer of `commands.py`: each command as a script that a user of pandas, scikit-learn and PyG would write.

It has the same columns and network, PyG's fastest form of the graph, and Arrow's CSV reader. It checks no input,
writes no report, and scores links by a dot product alone. `floor` only imports PyTorch and reads the files.
"""

import argparse
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

HIDDEN_CHANNELS = 64
DROPOUT = 0.5
NODE_EPOCHS = 20
LINK_EPOCHS = 2
LINK_BATCH_SIZE = 8192
MAX_LINK_STEPS = 200
QUERIES_PER_CHUNK = 100
TOP_K = 10
NODE_COMMANDS = ("train", "predict", "embed", "evaluate", "explain")


class Network(torch.nn.Module):
    """SAGEConv takes no sparse features, so the first layer multiplies first, and then averages."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        from torch_geometric.nn import SAGEConv, SimpleConv

        super().__init__()
        self.projection = torch.nn.Linear(in_channels, 2 * HIDDEN_CHANNELS)
        self.mean = SimpleConv("mean")
        self.conv = SAGEConv(HIDDEN_CHANNELS, out_channels)

    def embed(self, x: Tensor, adjacency: Tensor) -> Tensor:
        messages, roots = (x @ self.projection.weight.T + self.projection.bias).chunk(2, dim=1)
        return (self.mean(messages.contiguous(), adjacency) + roots).relu()

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        return self.conv(functional.dropout(self.embed(x, adjacency), DROPOUT, self.training), adjacency)


def read_table(name: str) -> pd.DataFrame:
    return pd.read_csv(f"{name}.csv", engine="pyarrow")


def encode_features(nodes: pd.DataFrame, encoders: tuple | None) -> tuple[Tensor, tuple]:
    """Return the features, and the scaler and vectorizer, which are fitted unless given."""
    import scipy.sparse
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.preprocessing import StandardScaler

    numbers = nodes.filter(regex="^c").assign(since=pd.to_datetime(nodes["since"]).astype("int64")).to_numpy(np.float32)
    if encoders is None:
        encoders = (StandardScaler().fit(numbers), TfidfVectorizer(max_features=16_384, min_df=2, dtype=np.float32))
        words = encoders[1].fit_transform(nodes["about"])
    else:
        words = encoders[1].transform(nodes["about"])
    numbers = encoders[0].transform(numbers)
    if numbers.shape[1] > words.shape[1] / 10:
        return torch.from_numpy(np.hstack([numbers, words.toarray()])), encoders
    x = scipy.sparse.hstack([numbers, words], "csr")
    return torch.sparse_csr_tensor(x.indptr, x.indices, x.data, x.shape), encoders


def build_adjacency(edges: Tensor, node_count: int) -> Tensor:
    directed_edges = torch.cat([edges, edges.flip(0)], dim=1)
    values = torch.ones(directed_edges.shape[1])
    matrix = torch.sparse_coo_tensor(directed_edges, values, (node_count, node_count)).to_sparse_csr()
    matrix.values().fill_(1)
    return matrix


def train_model(nodes: pd.DataFrame, edges: Tensor, model_path: Path, *, is_node_task: bool) -> None:
    x, encoders = encode_features(nodes, None)
    codes, classes = pd.factorize(nodes["kind"])
    y = torch.from_numpy(codes)
    network = Network(x.shape[1], len(classes) if is_node_task else HIDDEN_CHANNELS)
    if is_node_task:
        example_count = len(nodes)
        split_bounds = [example_count * 15 // 100, example_count * 30 // 100]
    else:
        example_count = edges.shape[1]
        split_bounds = [min(example_count // 10, 6000), min(example_count // 5, 8500)]
    val_rows, test_rows, train_rows = torch.randperm(example_count).tensor_split(split_bounds)
    adjacency = build_adjacency(edges if is_node_task else edges[:, train_rows], len(nodes))

    def compute_loss(rows: Tensor) -> Tensor:
        outputs = network(x, adjacency)
        if is_node_task:
            return functional.cross_entropy(outputs[rows], y[rows])
        sources, targets = edges[:, rows[torch.randint(len(rows), (LINK_BATCH_SIZE,))]]
        positive_scores = (outputs[sources] * outputs[targets]).sum(1)
        negative_scores = (outputs[sources] * outputs[torch.randint(len(nodes), targets.shape)]).sum(1)
        return functional.softplus(-positive_scores).mean() + functional.softplus(negative_scores).mean()

    def save_weights(weights: dict[str, Tensor]) -> None:
        model_path.write_bytes(pickle.dumps((weights, encoders, classes)))

    save_weights(network.state_dict())  # The other commands can then be timed even if this one times out.
    optimizer = torch.optim.Adam(network.parameters(), 0.01, fused=True)
    steps_per_epoch = 1 if is_node_task else min(-(-len(train_rows) // LINK_BATCH_SIZE), MAX_LINK_STEPS)
    validation_interval = 4 if is_node_task else 1
    best_loss = np.inf
    for epoch in range(1, 1 + (NODE_EPOCHS if is_node_task else LINK_EPOCHS)):
        network.train()
        for _ in range(steps_per_epoch):
            optimizer.zero_grad()
            compute_loss(train_rows).backward()
            optimizer.step()
        if epoch % validation_interval == 0:
            network.eval()
            with torch.no_grad():
                val_loss = float(compute_loss(val_rows))
            if val_loss < best_loss:
                best_loss = val_loss
                best_weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    network.load_state_dict(best_weights)
    with torch.no_grad():
        print(float(compute_loss(test_rows)))
    save_weights(best_weights)


def print_explanation(network: Network, x: Tensor, adjacency: Tensor) -> None:
    from torch_geometric.explain import Explainer, GNNExplainer

    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(network, GNNExplainer(), "model", config, edge_mask_type="object")
    print(explainer(x, adjacency.to_sparse_coo().indices(), index=0).edge_mask.topk(TOP_K))


def print_metrics(y_true: np.ndarray, probabilities: np.ndarray) -> None:
    from sklearn import metrics

    print(metrics.f1_score(y_true, probabilities.argmax(1), average="macro"))
    print(metrics.log_loss(y_true, probabilities))
    print(metrics.roc_auc_score(y_true, probabilities, multi_class="ovr"))


def write_lists(ids: pd.Index, embeddings: Tensor, adjacency: Tensor, *, excludes_neighbors: bool) -> None:
    queries = torch.from_numpy(ids.get_indexer(read_table("ids")["id"]))
    query_rows, neighbors = adjacency.to_sparse_coo().index_select(0, queries).coalesce().indices()
    lists = []
    for start in range(0, len(queries), QUERIES_PER_CHUNK):
        scores = embeddings[queries[start : start + QUERIES_PER_CHUNK]] @ embeddings.T
        if excludes_neighbors:
            is_in_chunk = query_rows // QUERIES_PER_CHUNK == start // QUERIES_PER_CHUNK
            scores[query_rows[is_in_chunk] - start, neighbors[is_in_chunk]] = -torch.inf
        lists.append(scores.topk(TOP_K).indices)
    targets = torch.cat(lists).flatten().numpy()
    pd.DataFrame({"id": ids[queries.numpy()].repeat(TOP_K), "target": ids[targets]}).to_csv("out.csv")


def run_query(command: str, nodes: pd.DataFrame, ids: pd.Index, edges: Tensor, model_path: Path) -> None:
    weights, encoders, classes = pickle.loads(model_path.read_bytes())
    x, _ = encode_features(nodes, encoders)
    adjacency = build_adjacency(edges, len(nodes))
    network = Network(x.shape[1], len(weights["conv.lin_r.weight"])).eval().requires_grad_(False)
    network.load_state_dict(weights)
    if command == "explain":
        print_explanation(network, x, adjacency)
    elif command == "embed":
        pd.DataFrame({"id": ids, "embedding": list(network.embed(x, adjacency).numpy())}).to_parquet("out.parquet")
    elif command == "evaluate":
        print_metrics(classes.get_indexer(nodes["kind"]), network(x, adjacency).softmax(1).numpy())
    elif command == "predict":
        confidences, codes = network(x, adjacency).softmax(1).max(1)
        pd.DataFrame({"id": ids, "prediction": classes[codes.numpy()], "confidence": confidences}).to_csv("out.csv")
    elif command == "pairs":
        pairs = read_table("pairs")
        embeddings = network(x, adjacency)
        scores = (embeddings[ids.get_indexer(pairs["src"])] * embeddings[ids.get_indexer(pairs["dst"])]).sum(1)
        pairs.assign(score=scores).to_csv("out.csv")
    else:
        write_lists(ids, network(x, adjacency), adjacency, excludes_neighbors=command == "recommend")


def main() -> None:
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command")
    command = parser.parse_args().command
    nodes = read_table("nodes")
    edge_table = read_table("edges")
    if command == "floor":
        return
    ids = pd.Index(nodes["id"])
    edges = torch.from_numpy(np.stack([ids.get_indexer(edge_table[column]) for column in ("src", "dst")]))
    is_node_task = command in NODE_COMMANDS
    model_path = Path("model.pickle" if is_node_task else "links.pickle")
    if command.startswith("train"):
        train_model(nodes, edges, model_path, is_node_task=is_node_task)
    else:
        run_query(command, nodes, ids, edges, model_path)


if __name__ == "__main__":
    main()
