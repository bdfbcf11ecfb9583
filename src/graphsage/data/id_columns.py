"""Choosing the id columns that have no conventional name, by the words in their headers and by their values.

Position decides only if no other column is a better candidate. If the evidence conflicts, the table is refused.
"""

from collections.abc import Container, Iterator, Sequence
from itertools import combinations, islice, permutations
from statistics import fmean

from graphsage.data.column_names import (
    is_attribute_name,
    is_different_kind,
    is_id_name,
    is_origin_name,
    is_positional_name,
    is_role_pair,
)
from graphsage.data.id_evidence import IdSample, can_hold_ids
from graphsage.data.table import Column, Table
from graphsage.errors import InputError, quote_value

_MAX_CANDIDATES = 16
_MIN_MATCH_FRACTION = 0.5  # A column refers to the nodes if this fraction of its rows does.
_FULL_MATCH_FRACTION = 0.9
_MIN_SCORE_RATIO = 0.25  # A column that names fewer nodes, relative to the best column, holds codes.
_MIN_SHARED_IDS = 5
_MIN_SHARED_FRACTION = 0.25
_MAX_CODE_COUNT = 20
_MAX_CODE_RATIO = 0.5  # A column of codes has at most this many distinct values, relative to a column of ids.


def iter_id_candidates(table: Table) -> Iterator[str]:
    """Yield the headers of the first columns that may identify the rows, other than row names."""
    for column in islice(table, _MAX_CANDIDATES):
        if column.name != table.declared.row_names and can_hold_ids(column) and IdSample(column).is_unique:
            yield column.name


def choose_id_column(table: Table, references: Sequence[Column]) -> str:
    """Return the header of the node table's column that the endpoint columns `references` refer to."""
    samples = [IdSample(column) for column in references if len(column)]
    first = next(iter(table.columns))
    if not samples:
        return first

    def compute_coverage(header: str) -> float:
        return fmean(sample.compute_overlap([table.get_column(header)]).fraction for sample in samples)

    first_coverage = compute_coverage(first)
    has_row_names = first == table.declared.row_names
    if first_coverage == 1 and not has_row_names and is_id_name(first):
        return first
    coverages = {header: compute_coverage(header) for header in iter_id_candidates(table) if header != first}
    if not coverages:
        return first
    best = max(coverages, key=lambda header: (coverages[header], is_id_name(header)))
    if coverages[best] < max(first_coverage, _MIN_MATCH_FRACTION):
        return first
    if first_coverage < _MIN_MATCH_FRACTION or not IdSample(table.get_column(first)).is_unique:
        return best
    if table.columns[best].equals(table.columns[first]) or (has_row_names and is_id_name(best)):
        return best
    if coverages[best] == first_coverage and not has_row_names and (is_id_name(first) or not is_id_name(best)):
        return first
    if coverages[best] == 1 and first_coverage < 1:
        return best
    raise InputError(
        f"{table.origin}: the edges may refer to the column {quote_value(best)} or to {quote_value(first)}. "
        f"Add `id={best!r}` or `id={first!r}`."
    )


def choose_endpoint_columns(
    table: Table,
    source: str | None,
    target: str | None,
    *,
    node_ids: Sequence[Column],
    value_headers: Container[str | None],
) -> tuple[str, str]:
    """Return the headers of the source and target columns of an edge table.

    Args:
        table: The edge table, with at least two columns.
        source: The header of the source column, if it is known.
        target: Likewise. At least one of the two is None.
        node_ids: The id columns of the nodes, if they have tables.
        value_headers: The columns to which the user gave another role.

    Raises:
        InputError: If several columns are equally good candidates.
    """
    known = [header for header in (source, target) if header is not None]
    candidates = _list_endpoint_candidates(table, known, value_headers)
    for first, second in permutations([*known, *candidates], 2):
        is_consistent = source in (None, first) and target in (None, second)
        if is_consistent and is_role_pair(first, second) and _is_possible_pair(table, (first, second), node_ids):
            is_reversed = not known and not is_origin_name(first) and candidates.index(first) > candidates.index(second)
            return (second, first) if is_reversed else (first, second)

    def complete_pair(headers: Sequence[str]) -> tuple[str, str]:
        return source or headers[0], target or headers[-1]

    count = 2 - len(known)
    if len(candidates) == count or not len(table):
        return complete_pair(candidates[:count])
    samples = [IdSample(table.get_column(header)) for header in candidates]
    known_samples = [IdSample(table.get_column(header)) for header in known]
    choices = (
        _choose_by_kinds(samples, known)
        or _choose_by_node_ids(samples, count, node_ids)
        or _choose_by_shared_values(samples, known_samples)
    )
    pairs = [complete_pair([sample.name for sample in choice]) for choice in choices]
    if len(pairs) > 1:
        options = ", or ".join(f"`source={first!r}` `target={second!r}`" for first, second in pairs)
        raise InputError(f"{table.origin}: it is unclear which columns are the endpoints of the edges. Add {options}.")
    return pairs[0]


def _list_endpoint_candidates(table: Table, known: Sequence[str], value_headers: Container[str | None]) -> list[str]:
    """Return the headers that may complete the `known` endpoints. Each test applies only if enough headers pass it."""
    # "column0" is an index if it is the only unnamed column.
    index_header = None if table.find_column("column1") else "column0"
    edge_id_header = table.find_first_column(("id", "edgeid", "unnamed0", index_header))
    tests = (
        lambda header: header != table.declared.row_names,
        lambda header: header not in value_headers,
        lambda header: header != edge_id_header,
        lambda header: not is_attribute_name(header),
        lambda header: can_hold_ids(table.get_column(header)),
    )
    count = 2 - len(known)
    headers = [header for header in table.columns if header not in known]
    for test in tests:
        if len(headers) > count:
            passed = list(islice(filter(test, headers), _MAX_CANDIDATES))
            headers = passed if len(passed) >= count else headers
    return headers[:_MAX_CANDIDATES]


def _is_possible_pair(table: Table, headers: tuple[str, str], node_ids: Sequence[Column]) -> bool:
    """Return False for properties of the two endpoints, such as "from_city" and "to_city" after two id columns."""
    if set(headers) == set(list(table.columns)[:2]) or not len(table):
        return True
    samples = [IdSample(table.get_column(header)) for header in headers]
    if node_ids:
        overlaps = [sample.compute_overlap(node_ids) for sample in samples]
        if min(overlap.fraction for overlap in overlaps) < _MIN_MATCH_FRACTION:
            return False
    preceding = list(table.columns)[: min(map(list(table.columns).index, headers))]
    preceding_samples = [IdSample(column) for column in map(table.get_column, preceding) if can_hold_ids(column)]
    distinct_count = max(len(sample.distinct_keys) for sample in samples)
    return sum(not sample.is_row_key and len(sample.distinct_keys) > distinct_count for sample in preceding_samples) < 2


# Each function below returns the plausible choices of columns: none if it has no evidence, several if that conflicts.
_Choices = list[Sequence[IdSample]]


def _choose_by_kinds(samples: list[IdSample], known: Sequence[str]) -> _Choices:
    """Choose the first two columns that name different kinds of entity, after an edge id if there is one."""
    repeating = [sample for sample in samples if not sample.is_row_key]
    for choice in (samples[:2], repeating[:2]):
        is_bipartite = len(choice) == 2 and is_different_kind(choice[0].name, choice[1].name)
        if is_bipartite and not known and (not choice[0].is_row_key or len(repeating) < 2):
            return [choice]
    return []


def _choose_by_node_ids(samples: list[IdSample], count: int, node_ids: Sequence[Column]) -> _Choices:
    if not node_ids:
        return []
    overlaps = {sample.name: sample.compute_overlap(node_ids) for sample in samples}
    scores = [overlaps[sample.name].score for sample in samples if not sample.is_row_key]
    min_score = _MIN_SCORE_RATIO * max(
        scores if len(scores) >= count else (overlap.score for overlap in overlaps.values())
    )
    matching = [
        sample
        for sample in samples
        if overlaps[sample.name].fraction >= _MIN_MATCH_FRACTION and overlaps[sample.name].score >= min_score
    ]
    if len(matching) < count:
        return []
    choice = matching[:count]
    if len(matching) > count and choice[0].is_row_key and choice[0].is_integer:
        return [matching[1 : count + 1], choice]
    # A column with few distinct ids may hold the hubs of the graph.
    is_leading_matched = all(overlaps[sample.name].fraction >= _FULL_MATCH_FRACTION for sample in samples[:count])
    if is_leading_matched and not _is_same_choice(choice, samples[:count]):
        return [choice, samples[:count]]
    return [choice]


def _is_same_choice(first: Sequence[IdSample], second: Sequence[IdSample]) -> bool:
    return [sample.name for sample in first] == [sample.name for sample in second]


def _compute_similarity(first: IdSample, second: IdSample) -> float:
    """Return the Jaccard index of the distinct values, or 0 if they share too few to tell."""
    shared_count = first.count_shared(second)
    union_count = len(first.distinct_keys) + len(second.distinct_keys) - shared_count
    return shared_count / union_count if shared_count >= _MIN_SHARED_IDS else 0.0


def _rank_choice(choice: Sequence[IdSample]) -> tuple[bool, bool, int]:
    """Shared words are better evidence than shared integers, repeated values than unique ones, and many than few."""
    return not choice[0].is_integer, not any(sample.is_row_key for sample in choice), len(choice[0].distinct_keys)


def _is_possible_edge_id(first: IdSample, replacement: IdSample) -> bool:
    """Return whether the first column may identify the edges, in which case `replacement` is an endpoint."""
    if not first.is_row_key or replacement.is_row_key or is_positional_name(first.name):
        return False
    return is_id_name(replacement.name) or len(replacement.distinct_keys) > _MAX_CODE_COUNT


def _choose_by_shared_values(samples: list[IdSample], known: list[IdSample]) -> _Choices:
    """Prefer columns that share their values to the leading ones. Integers may do so by chance, so they never win."""
    count = 2 - len(known)
    leading = samples[:count]
    if _is_possible_edge_id(leading[0], samples[count]) and all(
        is_id_name(sample.name) for sample in samples[: count + 1]
    ):
        return [samples[1 : count + 1], leading]
    if _compute_similarity(*known, *leading) >= _MIN_SHARED_FRACTION and not leading[0].is_row_key:
        return [leading]
    similar = [
        choice
        for choice in combinations(samples, count)
        if _compute_similarity(*known, *choice) >= _MIN_SHARED_FRACTION
    ]
    best = max(similar, key=_rank_choice, default=None)
    if best is None or _is_same_choice(best, leading):
        return [samples[1 : count + 1], leading] if _is_possible_edge_id(leading[0], samples[count]) else [leading]

    skipped = [sample for sample in leading if all(sample is not chosen for chosen in best)]
    id_count = min(len(sample.distinct_keys) for sample in best)
    if all(id_count < _MAX_CODE_RATIO * len(sample.distinct_keys) and not sample.is_row_key for sample in skipped):
        return [leading]  # The similar columns are properties of the endpoints.
    is_explained = all(
        sample.is_row_key or len(sample.distinct_keys) <= _MAX_CODE_RATIO * id_count for sample in skipped
    )
    is_headerless = is_positional_name(leading[0].name)
    if not best[0].is_integer and (is_explained or is_headerless):
        return [best]
    return [best, leading]
