"""Substring search in the ids and titles of one table and of its changed rows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.dataset import EntityTable
from graphsage.data.table import fold_case, to_numpy_mask
from graphsage.live.browse.titles import MAX_TITLE_LENGTH, format_title
from graphsage.live.change_log import SCOPE_PREFIX_PATTERN
from graphsage.live.changes import Row

_FIELD_SEPARATOR = "\n"  # No search term contains white space, so none matches across an id and a title.
_EXACT_ID, _ID_PREFIX, _SUBSTRING = range(3)


class Matches(NamedTuple):
    """The keys that match a query, and the rank of each: 0 for its id, 1 for a prefix of its id, and otherwise 2."""

    keys: pa.Array
    ranks: np.ndarray


class _Documents(NamedTuple):
    """For each key, its id and title in one case-folded string."""

    keys: pa.Array
    texts: pa.Array


class SearchIndex:
    """Scans one string for each row of `entities`. An update does not invalidate it."""

    def __init__(self, entities: EntityTable, title_column: str | None) -> None:
        self._title_column = title_column
        keys = entities.ids.keys.cast(pa.large_string())
        titles = pa.nulls(len(keys)) if title_column is None else entities.table.get_column(title_column).text
        self._base = _build_documents(keys, titles)

    def find_matches(self, query: str, changed_rows: Mapping[str, Row | None]) -> Matches:
        """Return the rows that contain every word of `query`, in any letter case.

        `changed_rows` holds the current row of each key that an update has changed, or None if it was removed.
        """
        folded_query = fold_case(pa.array([query.strip()]))[0].as_py()
        terms = sorted(set(folded_query.split()), key=len, reverse=True)  # The longest is likely the most selective.
        matches = _filter_documents(self._base, terms)
        if changed_rows:
            is_current = pc.invert(pc.is_in(matches.keys, pa.array(list(changed_rows), pa.large_string())))
            changed = _filter_documents(self._build_changed_documents(changed_rows), terms)
            matches = _Documents(
                pa.concat_arrays([matches.keys.filter(is_current), changed.keys]),
                pa.concat_arrays([matches.texts.filter(is_current), changed.texts]),
            )
        ranks = np.full(len(matches.keys), _SUBSTRING, np.int8)
        ranks[to_numpy_mask(pc.starts_with(matches.texts, folded_query))] = _ID_PREFIX
        ranks[to_numpy_mask(pc.starts_with(matches.texts, folded_query + _FIELD_SEPARATOR))] = _EXACT_ID
        return Matches(matches.keys, ranks)

    def _build_changed_documents(self, changed_rows: Mapping[str, Row | None]) -> _Documents:
        rows = {key: row for key, row in changed_rows.items() if row is not None}
        titles = [self._title_column and format_title(row.get(self._title_column)) for row in rows.values()]
        return _build_documents(pa.array(list(rows), pa.large_string()), pa.array(titles, pa.large_string()))


def _build_documents(keys: pa.Array, titles: pa.Array) -> _Documents:
    ids = pc.replace_substring_regex(keys, SCOPE_PREFIX_PATTERN, "")
    titles = pc.utf8_slice_codeunits(titles.cast(keys.type).fill_null(""), 0, MAX_TITLE_LENGTH)
    texts = pc.binary_join_element_wise(ids, titles, pa.scalar(_FIELD_SEPARATOR, keys.type))
    return _Documents(keys, fold_case(texts))


def _filter_documents(documents: _Documents, terms: list[str]) -> _Documents:
    for term in terms:
        is_match = pc.match_substring(documents.texts, term)
        documents = _Documents(documents.keys.filter(is_match), documents.texts.filter(is_match))
    return documents
