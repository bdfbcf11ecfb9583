"""Inference on a graph that receives updates. `live.session.LiveSession` is the entry point."""
