"""Metrics and probability calibration, computed on arrays and tensors."""
