import pytest

from graphsage.cli.flags import replace_keywords_with_flags

OPTION_NAMES = {"label", "task", "directed", "from_model", "column_type", "node_type"}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give `label` and `node_type`.", "Give --label and --node-type."),
        ("Use `task='link'`.", "Use --task link."),
        ("Use `directed=True`.", "Use --directed."),
        ("Leave out `from_model`.", "Leave out --from."),
        ("Use `label='unit price'`.", "Use --label 'unit price'."),
        ("Use `column_type={'zip': 'category'}`.", "Use --column-type 'zip=category'."),
        ("The column '`price`' is blank.", "The column '`price`' is blank."),
    ],
)
def test_keywords_become_flags(message, expected):
    assert replace_keywords_with_flags(message, OPTION_NAMES) == expected
