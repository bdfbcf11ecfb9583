"""A diagram of a database's schema: a box for each table, and an arrow for each foreign key."""

from functools import partial
from typing import TYPE_CHECKING

from graphsage.config import ColumnRoles
from graphsage.database.describe import describe_time
from graphsage.database.schema import DatabaseSchema
from graphsage.database.schema_file import read_schema
from graphsage.report.charts import render_inline_svg
from graphsage.report.labels import truncate_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In inches.
_MIN_WIDTH = 9.0
_COLUMN_WIDTH = 2.0
_ROW_HEIGHT = 0.7

_TIMED_COLOR = "#dbe7fe"
_UNTIMED_COLOR = "#f2f4f7"
_LINE_COLOR = "#667085"
_LABELED_LINE_WIDTH = 2.5


def render_schema_diagram(roles: ColumnRoles) -> str | None:
    """Return an `<svg>` element with the tables in columns by their distance from the labeled one, or None."""
    if roles.schema is None:
        return None
    schema = read_schema(roles.schema)
    labeled_table = roles.node_type
    columns = _compute_columns(schema, labeled_table)
    size = (max(_MIN_WIDTH, _COLUMN_WIDTH * len(columns)), _ROW_HEIGHT * (1 + max(map(len, columns))))
    chart = partial(_draw_schema, schema=schema, columns=columns, labeled_table=labeled_table)
    return render_inline_svg(chart, size=size)


def _compute_columns(schema: DatabaseSchema, labeled_table: str | None) -> list[list[str]]:
    import networkx

    graph = networkx.Graph()
    graph.add_nodes_from(schema.tables)
    graph.add_edges_from((name, key.table) for name, table in schema.tables.items() for key in table.foreign_keys)
    roots = [
        labeled_table if labeled_table in component else min(component)
        for component in networkx.connected_components(graph)
    ]
    return [sorted(layer) for layer in networkx.bfs_layers(graph, roots)]


def _draw_schema(axes: "Axes", schema: DatabaseSchema, columns: list[list[str]], labeled_table: str | None) -> None:
    axes.set_axis_off()
    boxes = {}
    for column_index, names in enumerate(columns):
        for row_index, name in enumerate(names):
            table = schema.tables[name]
            style = {
                "boxstyle": "round,pad=0.4",
                "facecolor": _TIMED_COLOR if table.is_timed else _UNTIMED_COLOR,
                "edgecolor": _LINE_COLOR,
                "linestyle": "--" if table.link else "-",
                "linewidth": _LABELED_LINE_WIDTH if name == labeled_table else 1,
            }
            x = (column_index + 0.5) / len(columns)
            y = 1 - (row_index + 0.5) / len(names)
            text = f"{truncate_label(name)}\n{truncate_label(describe_time(table))}"
            boxes[name] = axes.text(x, y, text, ha="center", va="center", bbox=style)
    for name, table in schema.tables.items():
        for referenced_name in sorted({key.table for key in table.foreign_keys} - {name}):
            source = boxes[name]
            target = boxes[referenced_name]
            arrow = {
                "arrowstyle": "-|>",
                "color": _LINE_COLOR,
                "patchA": source.get_bbox_patch(),
                "patchB": target.get_bbox_patch(),
                "connectionstyle": "arc3,rad=0.08",
            }
            axes.annotate("", target.get_position(), source.get_position(), arrowprops=arrow)
