"""Inference of what a database does not declare: its keys, its event times and its link tables."""
