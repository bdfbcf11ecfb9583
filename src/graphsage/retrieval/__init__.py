"""Maximum inner product search over embeddings, and bundles of mutually linked nodes."""
