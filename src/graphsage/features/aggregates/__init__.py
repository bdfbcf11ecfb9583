"""Neighborhood aggregates: GraphSAGE layers without weights, whose outputs are the inputs of boosted trees."""
