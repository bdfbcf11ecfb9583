"""The training loop, hyperparameters, cost model and model selection. Nothing here depends on the task."""
