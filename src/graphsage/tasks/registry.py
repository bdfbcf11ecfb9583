"""The list of tasks."""

from graphsage.config import ColumnRoles
from graphsage.errors import InputError, quote_value
from graphsage.tasks.base import Task
from graphsage.tasks.graph_prediction import GraphTask
from graphsage.tasks.link.task import EdgeLabelTask, EmbedTask, LinkTask, RankTask
from graphsage.tasks.node_prediction import NodeTask

TASKS: tuple[Task, ...] = (
    NodeTask(),
    EdgeLabelTask(),
    LinkTask(),
    RankTask(),
    EmbedTask(),
    GraphTask(),
)


def validate_task_name(name: str) -> None:
    """Raise InputError unless `name` is the name of a task."""
    names = list(dict.fromkeys(task.name for task in TASKS))
    if name not in names:
        raise InputError(f"`task` must be one of {', '.join(names)}, not {quote_value(name)}.")


def get_task(name: str, roles: ColumnRoles) -> Task:
    """Return the first task called `name` that applies to `roles`."""
    validate_task_name(name)
    return next(task for task in TASKS if task.name == name and task.matches_roles(roles))
