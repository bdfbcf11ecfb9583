"""Find the top 10 for 100,000 queries among 1,000,000 vectors of width 64, beside FAISS's inverted file."""

import argparse

import faiss
import torch
from common import measure_seconds, print_header, print_row, time_call
from torch import Tensor
from torch.nn import functional

from graphsage.retrieval.ivf_index import IVFIndex

VECTOR_COUNT = 1_000_000
QUERY_COUNT = 100_000
CHECKED_QUERY_COUNT = 1000
WIDTH = 64
TOP_K = 10
FAISS_TRAINING_COUNT = 100_000
FAISS_MIN_RECALL = 0.95


def compare_indexes(name: str, points: Tensor) -> None:
    vectors, queries = functional.normalize(points).split([VECTOR_COUNT, QUERY_COUNT])
    checked_queries = queries[-CHECKED_QUERY_COUNT:]
    expected = torch.cat([(chunk @ vectors.T).topk(TOP_K).indices for chunk in checked_queries.split(100)])

    def compute_recall(found: Tensor) -> float:
        return float((found[-CHECKED_QUERY_COUNT:, :, None] == expected[:, None]).any(2).float().mean())

    index = IVFIndex(vectors, torch.arange(VECTOR_COUNT, dtype=torch.int32), num_queries=QUERY_COUNT)
    build_seconds = measure_seconds(lambda: index.inverted_lists)
    top_k, search_seconds = time_call(index.search, queries, TOP_K)
    recall = compute_recall(top_k.candidate_ids)
    print_row(name, "graphsage", f"{build_seconds:.1f} s", f"{search_seconds:.1f} s", f"{recall:.3f}")

    faiss_index = faiss.index_factory(WIDTH, "IVF2048,Flat", faiss.METRIC_INNER_PRODUCT)
    build_seconds = measure_seconds(faiss_index.train, vectors[:FAISS_TRAINING_COUNT].numpy())
    build_seconds += measure_seconds(faiss_index.add, vectors.numpy())
    while True:  # Find the smallest nprobe with enough recall, timed on the checked queries alone.
        (_, found), search_seconds = time_call(faiss_index.search, checked_queries.numpy(), TOP_K)
        recall = compute_recall(torch.from_numpy(found))
        if recall >= FAISS_MIN_RECALL:
            break
        faiss_index.nprobe = int(faiss_index.nprobe * 1.3) + 1
    search_seconds *= QUERY_COUNT / CHECKED_QUERY_COUNT
    print_row(name, "FAISS, from 1% of queries", f"{build_seconds:.1f} s", f"{search_seconds:.0f} s", f"{recall:.3f}")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.manual_seed(0)
    count = VECTOR_COUNT + QUERY_COUNT
    print_header("vectors", "library", "build", "search", "recall")
    cluster_centers = torch.randn(5000, WIDTH)[torch.randint(5000, (count,))]
    compare_indexes("5,000 loose clusters", cluster_centers + torch.randn(count, WIDTH))
    compare_indexes("a decaying spectrum", torch.randn(count, WIDTH) / torch.arange(1, WIDTH + 1).sqrt())
    compare_indexes("pure noise", torch.randn(count, WIDTH))


if __name__ == "__main__":
    main()
