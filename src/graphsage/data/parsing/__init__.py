"""Parsers from raw column values to numbers, booleans, vectors, dates and timestamps."""
