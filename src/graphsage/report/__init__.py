"""Metrics, diagnostics and explanations as terminal text, charts and HTML pages."""
