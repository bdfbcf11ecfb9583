"""The errors for directories that cannot be opened."""

from pathlib import Path

import pytest

from graphsage.errors import CorruptFileError
from graphsage.storage.versioning import FormatVersionError, check_format_version, report_corruption


def report_model_corruption(*errors):
    return report_corruption("model", Path("m"), remedy="Train again.", errors=errors)


def test_a_listed_error_is_reported_as_corruption():
    expected = r"The model in m is corrupt: 'layers' is missing\. Train again\."
    with pytest.raises(CorruptFileError, match=expected), report_model_corruption(KeyError):
        raise KeyError("layers")


@pytest.mark.parametrize("error_type", [TypeError, AttributeError, RuntimeError])
def test_a_bug_is_not_reported_as_corruption(error_type):
    with pytest.raises(error_type), report_model_corruption(OSError, ValueError):
        raise error_type("a bug")


def test_a_newer_version_is_not_reported_as_corruption():
    check_format_version("model", Path("m"), 1, supported=(1, 2))
    with pytest.raises(FormatVersionError, match=r"version 3.*reads 1 and 2"), report_model_corruption(ValueError):
        check_format_version("model", Path("m"), 3, supported=(1, 2))
