"""A server's state directory: one SQLite database with a snapshot of the graph, the later updates and request ids."""

import hashlib
import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa

from graphsage.data.checksum import compute_cell_digest
from graphsage.errors import InputError
from graphsage.io.state_snapshot import (
    FORMAT_VERSION,
    Snapshot,
    build_manifest,
    encode_snapshot,
    get_version_1_table_path,
    list_tables,
    read_manifest,
    read_snapshot,
    write_snapshot,
)
from graphsage.storage.atomic import check_output_path, replace_directory_atomically
from graphsage.storage.versioning import report_corruption

STATE_FILE = "state.sqlite"
REQUEST_ID_RETENTION_SECONDS = 24 * 3600
# Compaction is due when the logged updates exceed both this size and half of the snapshot's.
MIN_COMPACTION_BYTES = 1 << 16

_LOCK_FILE = "lock.sqlite"
_WAL_FILE = f"{STATE_FILE}-wal"
_HASH_BYTES = 16
_CREATE_TABLES = (
    "create table if not exists about (description text not null)",
    "create table if not exists updates (number integer primary key, change text)",
    "create table snapshot (table_index integer, checksum integer, content blob)",
    "create table requests (key blob primary key, digest blob, reply text, time integer) without rowid",
)
_WRITER_PRAGMAS = """
    pragma journal_mode = wal;
    pragma synchronous = full;
    pragma secure_delete = on;
    pragma wal_autocheckpoint = 32;
"""
# Tables and changes are read without a schema, so a value of the wrong type is a symptom too.
_CORRUPTION_ERRORS = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    msgspec.ValidationError,
    pa.ArrowException,
    sqlite3.DatabaseError,
)


class RequestIdReusedError(InputError):
    """A `request_id` that is in the log was sent with a different update."""


class StoredState(NamedTuple):
    """A snapshot, and the serialized changes since, oldest first."""

    snapshot: Snapshot
    changes: list[str]


def is_state_directory(directory: Path) -> bool:
    """Return whether `directory` holds a server's state."""
    return (directory / STATE_FILE).is_file()


@contextmanager
def report_state_corruption(directory: Path) -> Iterator[None]:
    """Turn the errors of reading the state in `directory` into CorruptFileError, unless a permission is missing."""
    if not os.access(directory / STATE_FILE, os.R_OK):
        raise InputError(f"Cannot read {directory / STATE_FILE}: permission denied.")
    with report_corruption("state", directory, remedy="Restore it from a copy.", errors=_CORRUPTION_ERRORS):
        yield


def create_state_directory(directory: Path, snapshot: Snapshot, *, fingerprint: str) -> None:
    """Atomically write a state with no updates. `fingerprint` identifies the graph's ids and edges."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(
            f"{directory} exists and is not a server's state. Choose an empty or new directory for `state`."
        )
    check_output_path(directory)
    with (
        replace_directory_atomically(directory) as staging_directory,
        closing(sqlite3.connect(staging_directory / STATE_FILE, isolation_level=None)) as database,
    ):
        database.execute("pragma auto_vacuum = full")
        with _begin_transaction(database):
            _initialize_database(database, snapshot, fingerprint)


def read_stored_state(directory: Path) -> StoredState:
    """Read one consistent version of the state, even while a server writes it. Use `report_state_corruption`."""
    # In WAL mode even a reader creates files, unless it is told that nothing can change the database.
    is_immutable = not os.access(directory, os.W_OK) and not (directory / _WAL_FILE).exists()
    uri = f"{(directory / STATE_FILE).resolve().as_uri()}?immutable={is_immutable:d}"
    with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as database, _begin_transaction(database):
        snapshot = read_snapshot(database, directory)
        changes = [change for (change,) in database.execute("select change from updates order by number")]
    return StoredState(snapshot, changes)


class UpdateLog:
    """An existing state directory, locked for writing. One server can hold it at a time. It is thread-safe.

    Opening a state of version 1 migrates it.

    Attributes:
        directory: The state directory.
        manifest: The description of the current snapshot.
    """

    def __init__(self, directory: Path) -> None:
        if not all(os.access(path, os.W_OK) for path in (directory, directory / STATE_FILE)):
            raise InputError(f"Cannot write the state in {directory}: it is read-only. To serve it, make a copy.")
        self.directory = directory
        self._directory_lock = _acquire_lock(directory)
        self._lock = threading.Lock()
        self._database = sqlite3.connect(directory / STATE_FILE, isolation_level=None, check_same_thread=False)
        try:
            with report_state_corruption(directory):
                manifest = read_manifest(self._database, directory)
                self._database.executescript(_WRITER_PRAGMAS)
                old_snapshot = None
                if manifest.format_version < FORMAT_VERSION:
                    old_snapshot = read_snapshot(self._database, directory)
            if old_snapshot is not None:
                self._migrate_version_1(old_snapshot, manifest.fingerprint)
            with report_state_corruption(directory):
                self._read_summary()
        except BaseException:
            self.close()
            raise
        for index in range(len(manifest.untyped)):  # Also after a migration that was killed once it had committed.
            get_version_1_table_path(directory, index).unlink(missing_ok=True)

    @property
    def has_updates(self) -> bool:
        """Whether any update is newer than the snapshot."""
        return self._log_bytes > 0

    @property
    def needs_compaction(self) -> bool:
        """Whether the updates have grown large next to the snapshot."""
        return self._log_bytes > max(MIN_COMPACTION_BYTES, self._snapshot_bytes // 2)

    def close(self) -> None:
        """Move every update into the database file, close it and release the lock. It may be called again."""
        with self._lock:
            # A reader can prevent leaving WAL mode, but not the checkpoint of what it is not reading.
            with suppress(sqlite3.Error):
                self._database.executescript("pragma wal_checkpoint(truncate); pragma journal_mode = delete;")
            self._database.close()
            self._directory_lock.close()

    def find_reply(self, request_id: str | None, digest: str) -> dict[str, int] | None:
        """Return the reply to the logged update with `request_id`, or None if there is none.

        Raises:
            RequestIdReusedError: The logged update's body has another hexadecimal digest than `digest`.
        """
        if request_id is None:
            return None
        with self._lock:
            query = "select digest, reply from requests where key = ?"
            row = self._database.execute(query, (_hash_request_id(request_id),)).fetchone()
        if row is None:
            return None
        logged_digest, serialized_reply = row
        if logged_digest != _shorten_digest(digest):
            raise RequestIdReusedError(
                "This `request_id` was already used for another update. Give each update its own."
            )
        reply: dict[str, int] = json.loads(serialized_reply)
        return reply

    def append_update(
        self, serialized_change: str, *, request_id: str | None, digest: str, reply: Mapping[str, int]
    ) -> None:
        """Log one update. It is synced to disk when this returns."""
        with self._lock:
            with _begin_transaction(self._database):
                self._database.execute("insert into updates (change) values (?)", (serialized_change,))
                if request_id is not None:
                    self._insert_request(request_id, digest, json.dumps(reply, separators=(",", ":")))
            self._log_bytes += len(serialized_change)

    def find_last_update_number(self) -> int:
        """Return the number of the newest logged update, or 0. It is valid until the next `replace_snapshot`."""
        with self._lock:
            return self._read_integer("select max(number) from updates")

    def replace_snapshot(self, snapshot: Snapshot, *, last_update_number: int) -> None:
        """Atomically store `snapshot`, and delete the updates that it includes and the expired request ids."""
        manifest = build_manifest(
            snapshot, fingerprint=self.manifest.fingerprint, cell_digest=self.manifest.cell_digest
        )
        parts = list(encode_snapshot(snapshot))
        with self._lock:
            with _begin_transaction(self._database):
                self._database.execute("delete from updates where number <= ?", (last_update_number,))
                expiry_time = time.time() - REQUEST_ID_RETENTION_SECONDS
                self._database.execute("delete from requests where time < ?", (expiry_time,))
                write_snapshot(self._database, manifest, parts)
            self._read_summary()
            self._database.execute("pragma wal_checkpoint(truncate)")  # The WAL still holds the deleted rows.

    def _read_summary(self) -> None:
        self.manifest = read_manifest(self._database, self.directory)
        self._log_bytes = self._read_integer("select sum(length(change)) from updates")
        self._snapshot_bytes = self._read_integer("select sum(length(content)) from snapshot")

    def _read_integer(self, query: str) -> int:
        (value,) = self._database.execute(query).fetchone()
        return int(value or 0)

    def _insert_request(self, request_id: str, digest: str, serialized_reply: str) -> None:
        row = (_hash_request_id(request_id), _shorten_digest(digest), serialized_reply, int(time.time()) + 1)
        self._database.execute("insert into requests values (?, ?, ?, ?)", row)

    def _migrate_version_1(self, snapshot: Snapshot, fingerprint: str) -> None:
        """Move the tables into the database, and the request ids out of the table `updates`."""
        database = self._database
        try:
            database.executescript("pragma auto_vacuum = full; vacuum;")
            with _begin_transaction(database):
                database.execute("alter table updates rename to old_updates")
                _initialize_database(database, snapshot, fingerprint)
                database.execute("insert into updates select number, change from old_updates")
                query = "select request_id, digest, reply from old_updates where request_id is not null"
                for request_id, digest, serialized_reply in database.execute(query):
                    self._insert_request(request_id, digest, serialized_reply)
                database.execute("drop table old_updates")
        except sqlite3.OperationalError as error:
            raise InputError(f"Cannot upgrade the state in {self.directory}: {error}. It is unchanged.") from None


@contextmanager
def _begin_transaction(database: sqlite3.Connection) -> Iterator[None]:
    with database:  # This commits, or rolls back after an exception.
        database.execute("begin")
        yield


def _initialize_database(database: sqlite3.Connection, snapshot: Snapshot, fingerprint: str) -> None:
    for statement in _CREATE_TABLES:
        database.execute(statement)
    cell_digest = compute_cell_digest(list_tables(snapshot.tables))
    manifest = build_manifest(snapshot, fingerprint=fingerprint, cell_digest=cell_digest)
    write_snapshot(database, manifest, list(encode_snapshot(snapshot)))


def _hash_request_id(request_id: str) -> bytes:
    return hashlib.sha256(request_id.encode()).digest()[:_HASH_BYTES]


def _shorten_digest(digest: str) -> bytes:
    return bytes.fromhex(digest)[:_HASH_BYTES]


def _acquire_lock(directory: Path) -> sqlite3.Connection:
    """Hold an exclusive transaction, whose file lock the operating system releases even if the process is killed."""
    lock = sqlite3.connect(directory / _LOCK_FILE, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        lock.execute("begin exclusive")
    except sqlite3.OperationalError:
        lock.close()
        raise InputError(f"Another server is using {directory}. Stop it, or choose another `state`.") from None
    return lock
