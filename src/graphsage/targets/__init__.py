"""Multiclass, multilabel and regression targets: label parsing, loss, metrics and prediction columns."""
