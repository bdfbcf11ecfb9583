"""Gradient-boosted trees for any target, with outputs in the format of the network's."""
