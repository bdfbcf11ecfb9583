"""The interface that the incremental and the full-recompute engine share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from graphsage.live.changes import EdgeRow, Node, Row
from graphsage.live.validation import ValidatedUpdate


class ListQuery(NamedTuple):
    """The length of each list, the nodes that may be in it (None allows all), and those that may not."""

    top: int
    candidates: Sequence[Node] | None
    exclude: Sequence[Node]


class Engine(Protocol):
    """Computes a model's results on the current graph of a `ChangeLog`, as rows with the user's ids.

    `nodes` and `pairs` are validated and not empty. `dry_run` is an update that applies to this query only.
    """

    @property
    def caches_predictions(self) -> bool:
        """Whether `get_cached_predictions` can ever return rows."""

    def apply_update(self, update: ValidatedUpdate) -> None:
        """Take account of an update that was just applied to the change log."""

    def refresh_stale_rows(self, max_rows: int | None) -> bool:
        """Do one step of the work that updates deferred, on at most `max_rows`. Return whether there was any."""

    def get_cached_predictions(self, nodes: Sequence[Node]) -> list[Row] | None:
        """Return the result of `predict` if it needs no computation, and otherwise None."""

    def predict(self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None) -> list[Row]:
        """Return each node's predicted label."""

    def embed(self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None) -> list[Row]:
        """Return each node's embedding."""

    def recommend(self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None, query: ListQuery) -> list[Row]:
        """Return the most likely new links of each node."""

    def find_similar(self, nodes: Sequence[Node], dry_run: ValidatedUpdate | None, query: ListQuery) -> list[Row]:
        """Return the most similar nodes of each node."""

    def score(self, pairs: Sequence[EdgeRow], dry_run: ValidatedUpdate | None) -> list[Row]:
        """Return each pair's score or label. An unknown id counts as a new node."""
