"""Aggregators, which reduce the messages from the neighbors of each target node to one row."""
