"""The errors for a saved model, store or server state that cannot be opened."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from graphsage.errors import CorruptFileError, InputError

_MAX_CAUSE_LENGTH = 200  # A reader's message may quote a large part of the file.


class FormatVersionError(InputError):
    """A directory in a format version that this version of the package does not read."""


def check_format_version(artifact: str, directory: Path, found: object, *, supported: int | Collection[int]) -> None:
    """Raise unless `found` is a supported version. `artifact` says what the directory holds, such as "model"."""
    supported_versions = [supported] if isinstance(supported, int) else sorted(supported)
    if found not in supported_versions:
        raise FormatVersionError(
            f"The {artifact} in {directory} has format version {found}, "
            f"and this graphsage reads {' and '.join(map(str, supported_versions))}. Upgrade graphsage."
        )


def make_corruption_error(artifact: str, directory: Path, cause: str, *, remedy: str) -> CorruptFileError:
    """Build the error for a corrupt directory, with `cause` shortened to one line."""
    cause = " ".join(cause.split())[:_MAX_CAUSE_LENGTH].rstrip(".")
    return CorruptFileError(f"The {artifact} in {directory} is corrupt: {cause}. {remedy}")


@contextmanager
def report_corruption(
    artifact: str, directory: Path, *, remedy: str, errors: tuple[type[Exception], ...]
) -> Iterator[None]:
    """Convert the listed `errors` to `CorruptFileError`.

    List only what the reader library raises for a bad file. Every other exception propagates, so that a bug is not
    reported as the user's corrupt file.
    """
    try:
        yield
    except (FormatVersionError, CorruptFileError):
        raise
    except errors as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise make_corruption_error(artifact, directory, cause, remedy=remedy) from None
