"""Typed tables with resolved ids: `Table`, `Dataset`, schema inference and value parsing."""
