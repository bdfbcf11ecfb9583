"""The types of the replies, from which the OpenAPI document takes their schemas."""

from typing import Any, Generic, NotRequired, TypedDict, TypeVar

NodeId = int | float | str
Label = bool | int | float | str
ResultT = TypeVar("ResultT")


class NodeReference(TypedDict):
    """A node. It has a `type` in a graph with several node types."""

    id: NodeId
    type: NotRequired[str]


class TitledNode(NodeReference):
    """A node with its title, if it has one. It has a `graph` if its id is unique only within that graph."""

    title: NotRequired[str]
    graph: NotRequired[str]


class EdgeType(TypedDict):
    """How a neighbor is connected. The `direction` is "out" to the neighbor, "in" from it, or "both"."""

    direction: str
    relation: NotRequired[str]


class Neighbor(TitledNode):
    """A neighbor. It has `edges` in a typed or a directed graph."""

    edges: NotRequired[list[EdgeType]]


class StoredRow(TitledNode):
    """The columns of a node or a graph. A graph also lists its first `nodes`, and `edges` as positions among them."""

    values: dict[str, Any]
    node_count: NotRequired[int]
    nodes: NotRequired[list[TitledNode]]
    edges: NotRequired[list[list[int]]]


class Prediction(NodeReference):
    """A class, a list of tags or a number. A number has no confidence."""

    prediction: Label | list[Label]
    confidence: NotRequired[float]


class Embedding(NodeReference):
    """A node's embedding."""

    embedding: list[float]


class RankedTarget(NodeReference):
    """One entry of a node's list, in which the best has rank 1."""

    rank: int
    target: NodeId
    target_type: NotRequired[str]
    score: float


class PairResult(TypedDict):
    """The score of a link, or the prediction of an edge's label."""

    source: NodeId
    target: NodeId
    score: NotRequired[float]
    prediction: NotRequired[Label | list[Label]]
    confidence: NotRequired[float]


class NeighborEffect(NodeReference):
    """How much of the output is lost when a node that is `hops` edges away is removed."""

    effect: float
    hops: int


class ColumnEffect(TypedDict):
    """How much of the output is lost without a column: everywhere, in the node's own row, and in its neighbors'."""

    column: str
    effect: float
    own: float
    neighbours: float


class Explanation(NodeReference):
    """The causes of one result. With `sampled`, they were measured on a sample of the neighborhood."""

    prediction: NotRequired[Label | list[Label]]
    confidence: NotRequired[float]
    source: NotRequired[NodeId]
    target: NotRequired[NodeId]
    score: NotRequired[float]
    because: NotRequired[list[NeighborEffect]]
    neighbours: list[NeighborEffect]
    columns: list[ColumnEffect]
    sampled: bool


class Results(TypedDict, Generic[ResultT]):
    """The reply to a query."""

    results: list[ResultT]


class Page(TypedDict, Generic[ResultT]):
    """Some consecutive results of a list that has `total` items."""

    results: list[ResultT]
    total: int


class UpdateReply(TypedDict):
    """The number of rows in each field of the update. With `repeated`, it had been applied before."""

    nodes: int
    edges: int
    new_nodes: int
    remove_nodes: int
    remove_edges: int
    edit_edges: NotRequired[int]
    repeated: bool


class Status(TypedDict):
    """A status, which is always "ok"."""

    status: str


class About(TypedDict):
    """The model, the id of a stored node, and example rows of a new node and its edge."""

    task: str
    description: str
    id: NodeId | None
    types: list[str]
    nodes: list[dict[str, Any]]
    edges: list[dict[str, Any]]


class ColumnSchema(TypedDict):
    """An input column. `choices` are categories that the model knows. One with a `default` must not be blank."""

    name: str
    type: str
    example: NotRequired[Any]
    choices: NotRequired[list[str]]
    default: NotRequired[Any]


class NodeTypeSchema(TypedDict):
    """The input columns of a node type, whose `name` is empty in a homogeneous graph."""

    name: str
    id_column: str
    columns: list[ColumnSchema]


class RelationSchema(TypedDict):
    """The endpoints and the input columns of a relation. With `has_graph_column`, its rows name their graph."""

    name: str
    source_type: str
    target_type: str
    source_column: str
    target_column: str
    is_directed: bool
    has_graph_column: bool
    columns: list[ColumnSchema]


class Schema(TypedDict):
    """What the model answers and reads. /predict needs a `labeled_type`, and /score a `scored_relation`."""

    description: str
    label: str | None
    is_graph_level: bool
    labeled_type: str | None
    scored_relation: str | None
    recommends: bool
    graph_column: str | None
    node_types: list[NodeTypeSchema]
    relations: list[RelationSchema]


class Error(TypedDict):
    """The cause of a refused request."""

    detail: str
