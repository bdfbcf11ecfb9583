"""Looking up a task by its name and the column roles."""

import pytest

from graphsage.config import ColumnRoles
from graphsage.tasks.graph_prediction import GraphTask
from graphsage.tasks.link.task import EdgeLabelTask, EmbedTask, LinkTask, RankTask
from graphsage.tasks.node_prediction import NodeTask
from graphsage.tasks.registry import get_task


@pytest.mark.parametrize(
    ("name", "label", "task_class"),
    [
        ("node", "y", NodeTask),
        ("graph", "y", GraphTask),
        ("link", None, LinkTask),
        ("link", "y", EdgeLabelTask),
        ("rank", None, RankTask),
        ("embed", None, EmbedTask),
        ("embed", "y", EmbedTask),
    ],
)
def test_the_name_and_the_label_select_the_task(name, label, task_class):
    assert type(get_task(name, ColumnRoles(label=label))) is task_class
