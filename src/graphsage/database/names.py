"""What the names of tables and columns say about their meaning."""

import re
from collections.abc import Collection

from graphsage.data.table import normalize_name

KEY_WORDS = ("id", "key", "code", "uuid", "guid", "sku", "pk", "fk", "no", "nr", "number", "ref")
# A column with another key word, such as "number", may hold a quantity.
_CODE_WORDS = ("id", "key", "code", "uuid", "guid", "sku", "fk")
_TABLE_PREFIXES = ("dim", "fact", "fct", "tbl", "stg", "raw")
_IRREGULAR_SINGULARS = {"people": "person", "children": "child", "men": "man", "women": "woman"}
_WORD_PATTERN = re.compile(r"[A-Z]+(?![^\W\dA-Z_])|[A-Z]?[^\W\dA-Z_]+")


def split_words(name: str) -> list[str]:
    """Return the words of a name in snake case or camel case, in lower case and without digits."""
    return [word.casefold() for word in _WORD_PATTERN.findall(name)]


def is_key_name(column_name: str) -> bool:
    """Return whether the column is named like a key, as "customer_id" and "InvoiceNo" are."""
    return _get_last_word(column_name) in KEY_WORDS


def is_code_name(column_name: str) -> bool:
    """Return whether the column is named like a code whose digits are no quantity, as "statusId" is."""
    return _get_last_word(column_name) in _CODE_WORDS


def _get_last_word(name: str) -> str:
    return next(reversed(split_words(name)), "")


def list_table_stems(table_name: str) -> set[str]:
    """Return the normalized names by which a column may call one row of a table: "category" for "dim_categories"."""
    words = split_words(table_name)
    names = {normalize_name(table_name)}
    if len(words) > 1 and words[0] in _TABLE_PREFIXES:
        names.add("".join(words[1:]))
    stems = set(names)
    for name in names:
        stems |= {name.removesuffix("s"), name.removesuffix("es"), re.sub("ies$", "y", name)}
        stems.add(_IRREGULAR_SINGULARS.get(name, name))
    return stems - {""}


def list_key_names(table_name: str) -> set[str]:
    """Return the normalized column names that stand for the key of a table, such as "customerid"."""
    return {stem + word for stem in list_table_stems(table_name) for word in KEY_WORDS}


def find_table_name(name: str | None, table_names: Collection[str]) -> str | None:
    """Return the table name that equals `name`, else the only one that does after `normalize_name`, else None."""
    if name is None or name in table_names:
        return name
    matches = [table_name for table_name in table_names if normalize_name(table_name) == normalize_name(name)]
    return matches[0] if len(matches) == 1 else None
