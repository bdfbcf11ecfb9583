"""A fitted model: training one, querying it, and its versioned format on disk."""
