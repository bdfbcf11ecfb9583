"""Where a command writes: its result, and the charts and small tables beside a printed result."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from graphsage.errors import InputError
from graphsage.storage.atomic import check_output_path, replace_file_atomically

if TYPE_CHECKING:
    import pyarrow as pa

logger = logging.getLogger(__name__)


class ResultOutput(NamedTuple):
    """A file or a database table that is ready to be written, and its name for messages."""

    name: str
    write: Callable[["pa.Table"], None]


def open_result_output(out: str, out_table: str | None, *, inputs: Sequence[Path | None]) -> ResultOutput:
    """Check, before any work is done, that the options name a file or a database table that may be written."""
    if out_table is not None:
        from graphsage.database.writer import OutputTable

        table = OutputTable.from_options(out, out_table)
        return ResultOutput(str(table), table.write)
    if "://" in out:  # It is not echoed, because it may hold a password.
        raise InputError("`out` is a URL, so name the table to write with `out_table`.")
    path = Path(out)
    check_output_path(path, inputs)
    from graphsage.io.writer import validate_output_format, write_table

    validate_output_format(path)
    return ResultOutput(str(path), partial(write_table, path=path))


def validate_optional_output(path: Path | None, *, suffixes: Sequence[str], inputs: Sequence[Path]) -> None:
    if path is None:
        return
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"--out {path} must be a file whose name ends in {' or '.join(suffixes)}.")
    check_output_path(path, inputs)


def write_output(path: Path, content: bytes) -> None:
    with replace_file_atomically(path) as staging_path:
        staging_path.write_bytes(content)
    logger.info("Wrote %s.", path)
