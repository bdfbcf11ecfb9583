"""Transactions on a SQLite file or a server, through SQLAlchemy."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Engine, NullPool, create_engine
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from graphsage.database.sources.location import DatabaseLocation
from graphsage.errors import InputError

# The options under which a transaction reads one snapshot, by dialect.
_SNAPSHOT_OPTIONS: dict[str, dict[str, object]] = {
    "sqlite": {},
    "postgresql": {"isolation_level": "REPEATABLE READ", "postgresql_readonly": True},
    "mysql": {"isolation_level": "REPEATABLE READ"},
    "mariadb": {"isolation_level": "REPEATABLE READ"},
}
_DEFAULT_SNAPSHOT_OPTIONS: dict[str, object] = {"isolation_level": "SERIALIZABLE"}


@contextmanager
def open_transaction(location: DatabaseLocation, *, read_only: bool) -> Iterator[Connection]:
    """Yield a connection in one transaction, which is committed only if it is not `read_only` and nothing raises.

    Raises:
        InputError: For any error of the driver. Its cause is not chained, because it may hold the password.
    """
    try:
        with _create_engine(location, read_only=read_only).connect() as connection:
            if read_only:
                options = _SNAPSHOT_OPTIONS.get(connection.dialect.name, _DEFAULT_SNAPSHOT_OPTIONS)
                connection.execution_options(**options)
            if location.url is None:
                # Python's sqlite3 starts no transaction for a query or for DDL.
                connection.exec_driver_sql("BEGIN" if read_only else "BEGIN IMMEDIATE")
            yield connection
            if not read_only:
                connection.commit()
    except SQLAlchemyError as error:
        cause = error.orig if isinstance(error, DBAPIError) else None
        raise location.make_error("read" if read_only else "write to", cause or error) from None


def _create_engine(location: DatabaseLocation, *, read_only: bool) -> Engine:
    if location.url is None:
        uri = f"{location.path.resolve().as_uri()}?mode={'ro' if read_only else 'rwc'}"
        return create_engine("sqlite://", creator=lambda: sqlite3.connect(uri, uri=True), poolclass=NullPool)
    try:
        return create_engine(location.url, poolclass=NullPool, hide_parameters=True)
    except ModuleNotFoundError as error:
        package = "'graphsage[postgres]'" if error.name == "psycopg" else str(error.name)
        raise InputError(f"The database {location} needs a driver. Install it with: pip install {package}") from None
