"""Time temporal sampling on a graph written by make_graph.py, whose edges get random times. Prints one JSON line.

A batch is 1,024 seeds, each with its own cutoff and so its own tree. `uniform` samples at fan-outs 15, 10, 5, and
`last` takes the newest ten edges at every hop. Both libraries return the sampled nodes, and edges as indices into them.
"""

import argparse

import numpy as np
import torch
from measure import report_timing

FANOUTS_BY_STRATEGY = {"uniform": [15, 10, 5], "last": [10, 10, 10]}
BATCH_SIZE = 1024
MAX_TIME = 10**6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["graphsage", "pyg"])
    parser.add_argument("graph")
    parser.add_argument("strategy", choices=FANOUTS_BY_STRATEGY)
    options = parser.parse_args()
    indptr, indices, seeds = [
        torch.from_numpy(np.load(f"{options.graph}/{name}.npy")) for name in ("indptr", "indices", "train")
    ]
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    # Each row's times are sorted, as PyG requires.
    times = torch.from_numpy(np.sort(rows * MAX_TIME + rng.integers(MAX_TIME, size=len(rows))) % MAX_TIME)
    cutoffs = torch.from_numpy(rng.integers(MAX_TIME // 2, MAX_TIME, len(seeds)))
    fanouts = FANOUTS_BY_STRATEGY[options.strategy]

    if options.library == "graphsage":
        import graphsage as gs

        graph = gs.Graph.from_csr(indptr, indices, torch.empty(len(indptr) - 1, 1), edge_time=times)
        recent = fanouts[0] if options.strategy == "last" else None
        batches = iter(gs.NeighborLoader(graph, fanouts, seeds, BATCH_SIZE, times=cutoffs, recent=recent))
        report_timing(lambda: next(batches).n_id, repeats=15, warmups=2)
        return

    import pyg_lib

    indices = indices.long()
    seed_batches = zip(seeds.long().split(BATCH_SIZE), cutoffs.split(BATCH_SIZE), strict=True)

    def sample_batch() -> object:
        batch_seeds, batch_cutoffs = next(seed_batches)
        return pyg_lib.sampler.neighbor_sample(
            indptr,
            indices,
            batch_seeds,
            fanouts,
            csc=True,
            disjoint=True,
            edge_time=times,
            seed_time=batch_cutoffs,
            temporal_strategy=options.strategy,
        )

    report_timing(sample_batch, repeats=15, warmups=2)


if __name__ == "__main__":
    main()
