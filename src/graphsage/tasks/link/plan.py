"""The decisions about edges that are made in training and stored with the model."""

from dataclasses import dataclass

from graphsage.tasks.link.split_time import SplitTime


@dataclass(frozen=True)
class LinkPlan:
    """How a model reads and splits the edges of any graph.

    Attributes:
        is_implicit_bipartite: Whether the nodes, although of one type, are divided into sources and targets.
        split_bounds: The split keys at which validation and test start. None until the first split has found them.
        positive_class: For an edge label with two classes, the class whose probability is the score.
        split_time: For a model without `time`, the column whose times are the split keys, if there is one.
        last_training_split: The last `Split` whose edges the model has learned from. Only later ones are scored.
    """

    is_implicit_bipartite: bool
    split_bounds: tuple[float, float] | None = None
    positive_class: int | None = None
    split_time: SplitTime | None = None
    last_training_split: int = 0
