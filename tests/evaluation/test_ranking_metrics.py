"""Metrics of ranks and of top-k lists."""

import math

import pytest
import torch

from graphsage.evaluation.metrics import compute_ranking_metrics, compute_top_k_metrics


def test_ties_take_the_mid_rank():
    metrics = compute_ranking_metrics(torch.ones(1, 100))
    assert metrics["mrr"] == pytest.approx(1 / 50.5)
    assert metrics["roc_auc"] == 0.5
    assert metrics["hits@10"] == 0


def test_recall_and_ndcg_of_a_list():
    metrics = compute_top_k_metrics(torch.tensor([[False, True, False]]), torch.tensor([2]))
    second_rank_gain = 1 / math.log2(3)
    assert metrics == pytest.approx({"recall@3": 0.5, "ndcg@3": second_rank_gain / (1 + second_rank_gain)})
