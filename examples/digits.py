"""Nodes that are images: scikit-learn's 8x8 digits, each linked to the five that look most like it.

Run it with `python examples/digits.py`. Only one digit in ten is labelled for training.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.neighbors import kneighbors_graph

import graphsage as gs

digits = load_digits()
images = digits.images[:, None] / 16  # [nodes, channels, height, width]
graph = gs.Graph(images, kneighbors_graph(digits.data, 5))

split = np.random.default_rng(0).choice(["train", "val", "test"], len(images), p=[0.1, 0.1, 0.8])
model = gs.fit(graph, label=digits.target, split=split, hidden=8, dropout=0.1, epochs=100)
print(f"Test accuracy: {model.metrics['test']['accuracy']:.3f}")
