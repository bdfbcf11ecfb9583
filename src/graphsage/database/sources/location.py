"""Where a database is: a file, a directory or a server. The text form of a location never has a password."""

import os
import re
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from urllib.parse import quote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from graphsage.errors import InputError

_SQLITE_SIGNATURE = b"SQLite format 3\0"
_DUCKDB_SIGNATURE = b"DUCK"
_DUCKDB_SIGNATURE_OFFSET = 8
_SECRET_NAME_PATTERN = re.compile("pass|pwd|secret|token|credential|odbc_connect", re.IGNORECASE)
# A mistyped URL or a connection string, which must not be echoed as the name of a missing file.
_CREDENTIALS_PATTERN = re.compile(r":.*@|(password|pwd)\s*=", re.IGNORECASE)


class DatabaseKind(Enum):
    DIRECTORY = auto()
    SQLITE = auto()
    DUCKDB = auto()
    SERVER = auto()


_KINDS_BY_BACKEND = {"sqlite": DatabaseKind.SQLITE, "duckdb": DatabaseKind.DUCKDB}
_KINDS_BY_SUFFIX = {
    **dict.fromkeys([".sqlite", ".sqlite3", ".db"], DatabaseKind.SQLITE),
    **dict.fromkeys([".duckdb", ".ddb"], DatabaseKind.DUCKDB),
}


@dataclass(frozen=True)
class DatabaseLocation:
    """A database's kind, and either its `path` or, for a server, its `url`."""

    kind: DatabaseKind
    path: Path = field(default_factory=Path)
    url: URL | None = field(default=None, repr=False)

    def __str__(self) -> str:
        if self.url is None:
            return str(self.path)
        return self.url.set(query={}).render_as_string(hide_password=True)

    def list_paths(self) -> list[Path]:
        """Return the database's file, or its directory and the files in it."""
        if self.kind == DatabaseKind.DIRECTORY:
            return [self.path, *(path for path in self.path.iterdir() if path.is_file())]
        return [self.path] if self.url is None else []

    def make_error(self, action: str, error: BaseException) -> InputError:
        """Return the error for a driver's `error` during `action`, such as "read", without any of the URL's secrets."""
        cause = str(error)
        for secret in sorted(self._list_secrets(), key=len, reverse=True):
            cause = cause.replace(secret, "***").replace(quote(secret, safe=""), "***")
        first_line = cause.strip().partition("\n")[0].rstrip(".")
        return InputError(f"Cannot {action} the database {self}: {first_line}.")

    def _list_secrets(self) -> list[str]:
        if self.url is None:
            return []
        secrets = [self.url.password or ""]
        for name, values in self.url.normalized_query.items():
            if _SECRET_NAME_PATTERN.search(name):
                secrets += values
        return [secret for secret in secrets if secret]


def locate_database(source: str | os.PathLike[str] | URL, option: str, *, allow_new: bool = False) -> DatabaseLocation:
    """Identify a database without connecting to it.

    Args:
        source: A SQLAlchemy URL, or the path of a SQLite file, a DuckDB file or a directory.
        option: The keyword that `source` was given as, for error messages.
        allow_new: A file may be absent, if its suffix or its URL names its kind.
    """
    if not isinstance(source, str | os.PathLike | URL):
        raise InputError(f"`{option}` takes a path or a SQLAlchemy URL, not {type(source).__name__}.")
    if isinstance(source, os.PathLike) or (isinstance(source, str) and "://" not in source):
        path = Path(source)
        return _locate_path(path, option, new_kind=_KINDS_BY_SUFFIX.get(path.suffix.lower()) if allow_new else None)
    url = _parse_url(source, option)
    kind = _KINDS_BY_BACKEND.get(url.get_backend_name())
    if kind is None:
        return DatabaseLocation(DatabaseKind.SERVER, url=url)
    if url.database in (None, "", ":memory:"):
        raise InputError(f"The URL in `{option}` names no file. Write it as {url.get_backend_name()}:///PATH.")
    path = Path(str(url.database).removeprefix("file:"))
    return _locate_path(path, option, new_kind=kind if allow_new else None)


def _parse_url(source: str | URL, option: str) -> URL:
    error = InputError(
        f"`{option}` is not a valid URL. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with special characters percent-encoded, such as %40 for @."
    )
    try:
        url = make_url(source)
    except (ArgumentError, ValueError):
        raise error from None
    # An unescaped @ moves the rest of a password into the parts of the URL that messages show.
    if url.password is not None and isinstance(source, str) and source.count("@") > 1 + str(url.username).count("@"):
        raise error
    return url.set(drivername="postgresql") if url.drivername == "postgres" else url


def _locate_path(path: Path, option: str, *, new_kind: DatabaseKind | None) -> DatabaseLocation:
    if path.is_dir():
        return DatabaseLocation(DatabaseKind.DIRECTORY, path)
    if not path.exists():
        if _CREDENTIALS_PATTERN.search(str(path)):
            raise InputError(
                f"`{option}` is neither a file nor a URL such as postgresql://USER:PASSWORD@HOST/DATABASE."
            )
        if new_kind is None:
            raise InputError(f"There is no database {path}. Check the path in `{option}`.")
        return DatabaseLocation(new_kind, path)
    with path.open("rb") as file:
        header = file.read(len(_SQLITE_SIGNATURE))
    if header == _SQLITE_SIGNATURE or not header:  # SQLite leaves a database without tables empty.
        return DatabaseLocation(DatabaseKind.SQLITE, path)
    if header.startswith(_DUCKDB_SIGNATURE, _DUCKDB_SIGNATURE_OFFSET):
        return DatabaseLocation(DatabaseKind.DUCKDB, path)
    raise InputError(f"{path} is neither a SQLite nor a DuckDB file, so it cannot be `{option}`.")
