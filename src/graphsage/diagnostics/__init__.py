"""Measurements for the training report, taken on bounded samples and returned as JSON-compatible values."""
