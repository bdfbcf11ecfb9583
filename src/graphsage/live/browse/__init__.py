"""Searching and reading the rows and neighbors of a live graph, without the model."""
