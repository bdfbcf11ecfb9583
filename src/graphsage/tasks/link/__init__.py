"""The tasks that learn from edges: link prediction, ranking, node embedding and edge labels. Start at `task.py`."""
