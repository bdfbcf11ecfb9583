"""The names of the estimators that a label model is compared with. Stored diagnostics use them as keys."""

CONSTANT_NAME = "a constant guess"
LINEAR_NAME = "a linear model on the features alone"
BOOSTING_NAME = "gradient boosting on the features alone"
TREES_NAME = "gradient boosting on neighborhood aggregates"
NETWORK_NAME = "the network alone"
