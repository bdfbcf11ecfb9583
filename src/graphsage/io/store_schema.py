"""The schema of store.json, format version 1. The encoded names are the format, and must not change."""

import msgspec

from graphsage.config import ColumnRoles
from graphsage.data.dataset import Direction


class VersionHeader(msgspec.Struct):
    """The field that every format version has. It is decoded first, so that a newer store is not called corrupt."""

    format_version: int


class RolesRecord(msgspec.Struct, forbid_unknown_fields=True):
    """The stored `ColumnRoles`. The two classes have the same field names."""

    id: str | None = None
    source: str | None = None
    target: str | None = None
    label: str | None = None
    unlabeled: tuple[str, ...] = ()
    split: str | None = None
    sample_weight: str | None = None
    ignore: tuple[str, ...] = ()
    column_type: tuple[str, ...] = ()
    text_model: str | None = None
    weight: str | None = None
    edge_feature: tuple[str, ...] = ()
    directed: bool = False
    graph_id: str | None = None
    node_type: str | None = None
    relation: str | None = None
    time: str | None = None
    label_time: str | None = None
    node_time: str | None = None
    table_time: tuple[str, ...] = ()
    label_delay: str | None = None
    schema: str | None = None  # The TOML text.
    label_event: str | None = None
    label_aggregate: str | None = None
    horizon: str | None = None

    @classmethod
    def from_roles(cls, roles: ColumnRoles) -> "RolesRecord":
        return msgspec.convert(roles, cls, from_attributes=True)

    def to_roles(self) -> ColumnRoles:
        return ColumnRoles(**msgspec.structs.asdict(self))


class TableRecord(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The parts of a table's `Declarations` that still matter once its ids are resolved."""

    categorical: tuple[str, ...] = ()
    aliases: dict[str, str] = {}
    row_names: str | None = None


class EntityRecord(TableRecord):
    is_untyped: bool = msgspec.field(name="untyped")
    id_column: str = msgspec.field(name="id")


class NodeTypeRecord(EntityRecord):
    node_type: str = msgspec.field(name="type")


class RelationRecord(TableRecord):
    is_untyped: bool = msgspec.field(name="untyped")
    relation: tuple[str, str, str]
    endpoint_columns: tuple[str, str] = msgspec.field(name="ends")
    directions: tuple[Direction, ...] = msgspec.field(name="ways")


class StoreManifest(msgspec.Struct):
    format: str
    format_version: int
    roles: RolesRecord
    node_types: list[NodeTypeRecord] = msgspec.field(name="types")
    relations: list[RelationRecord]
    graphs: EntityRecord | None
    checksums: dict[str, int] = msgspec.field(name="files")  # The CRC-32 of each Arrow file, by name.
