"""The target class for each type of label."""

from graphsage.targets.base import Target
from graphsage.targets.multiclass import MulticlassTarget
from graphsage.targets.multilabel import MultilabelTarget
from graphsage.targets.regression import RegressionTarget

TARGET_CLASSES: dict[str, type[Target]] = {
    MulticlassTarget.label_type: MulticlassTarget,
    MultilabelTarget.label_type: MultilabelTarget,
    RegressionTarget.label_type: RegressionTarget,
}
