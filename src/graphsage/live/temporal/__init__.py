"""Inference on a live graph with times, at a cost that does not depend on its size."""
