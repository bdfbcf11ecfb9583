"""scikit-learn estimators whose `X` holds node ids: `GraphSAGEClassifier(graph=graph).fit(ids, y)`."""

from graphsage.sklearn.estimators import GraphSAGEClassifier, GraphSAGERegressor

__all__ = ["GraphSAGEClassifier", "GraphSAGERegressor"]
