"""Relational databases as typed graphs: reading them, inferring their schema, and deriving labels from events."""
