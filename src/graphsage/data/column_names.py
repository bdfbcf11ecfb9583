"""What a header says about its column: conventional id names, the roles of endpoints, and kinds of entity."""

import re

from graphsage.data.table import normalize_name

# In the form that `normalize_name` returns.
ID_NAMES = ("id", "nodeid", "node")
ENDPOINT_NAMES = (
    ("src", "dst"),
    ("source", "target"),
    ("from", "to"),
    ("source", "destination"),
    ("src", "dest"),
    ("sourceid", "targetid"),
    ("srcid", "dstid"),
    ("fromid", "toid"),
    ("fromnodeid", "tonodeid"),
)
SOURCE_NAMES = tuple(source for source, _ in ENDPOINT_NAMES)
TARGET_NAMES = tuple(target for _, target in ENDPOINT_NAMES)
GRAPH_NAMES = ("graph", "graphid")


def _to_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# The words below are matched against the words of a header, as `split_words` returns them.
_ID_WORDS = _to_set("id ids no num number key code idx index uuid guid name")
# Words that mark the side of an edge in headers such as "from_account" and "protein2".
_SOURCE_MARKERS = _to_set("1 a i u x from src source start first left head origin orig parent subject")
_TARGET_MARKERS = _to_set("2 b j v y to dst dest destination target end second right tail child object other")
# Words that fix the direction of an edge, whatever the order of the columns.
_ORIGIN_WORDS = _to_set("from src source start origin orig sender payer caller")
# Words for an entity of the same kind as the other endpoint.
_RELATIVE_WORDS = _to_set(
    "friend follower followee neighbor neighbour parent child manager contact partner peer opponent related similar "
    "linked next previous"
)
# Two roles that entities of one kind play, with the source first.
_ROLE_PAIRS = tuple(
    tuple(pair.split(":"))
    for pair in _to_set(
        "payer:payee sender:receiver sender:recipient caller:callee caller:receiver follower:followee "
        "follower:followed follower:following citing:cited citer:cited employee:manager employee:supervisor "
        "mentor:mentee buyer:seller lender:borrower debtor:creditor originator:beneficiary winner:loser home:away "
        "rater:ratee truster:trustee trustor:trustee referrer:referee referrer:referred inviter:invitee "
        "exporter:importer departure:arrival pickup:dropoff predecessor:successor upstream:downstream "
        "0:1 pre:post bait:prey ego:alter user:friend person:friend user:follower user:followee author:coauthor"
    )
)
_PERSON_KINDS = _to_set(
    "user customer client member shopper visitor reviewer reader listener student pupil patient author actor "
    "employee person player viewer voter donor buyer developer candidate applicant guest passenger subscriber"
)
_OTHER_KINDS = _to_set(
    "item product movie film book song track artist article video game sku course class lesson school paper venue "
    "journal project repo repository company firm business merchant store shop restaurant hotel team club group "
    "event job skill tag topic category genre keyword post page question ad campaign device order recipe "
    "ingredient drug disease diagnosis symptom doctor hospital gene compound pathway anime album playlist app"
)
# Words for a property of an edge.
_ATTRIBUTE_WORDS = _to_set(
    "weight time timestamp ts date datetime year month day type label split relation rel predicate interaction "
    "amount value rating score count distance duration sign status"
)


def split_words(header: str) -> list[str]:
    """Split a header at punctuation, digits and camel case: "fromUserID2" gives from, user, id and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header)
    return re.findall(r"\d+|[^\W\d_]+", spaced.casefold())


def is_positional_name(header: str) -> bool:
    """Return whether the header was generated for a column that has none, by this package, pandas, R or Spark."""
    return re.fullmatch(r"(column|col|c|v|unnamed)?\d+", normalize_name(header)) is not None


def is_id_name(header: str) -> bool:
    """Return whether the header is like "payment_id" or "accountNo"."""
    return not _ID_WORDS.isdisjoint(split_words(header)[-1:])


def is_attribute_name(header: str) -> bool:
    """Return whether the header names a property of an edge, as "weight" and "edge_type" do."""
    return not _ATTRIBUTE_WORDS.isdisjoint(split_words(header)[-1:])


def _list_stem_words(header: str) -> list[str]:
    """Return the words of a header other than "id" and its synonyms, which may also be attached, as in "userid"."""
    words = [word for word in split_words(header) if word not in _ID_WORDS]
    known_words = _PERSON_KINDS.union(_OTHER_KINDS, _RELATIVE_WORDS, *_ROLE_PAIRS)
    return [
        next((stem for stem in (word, re.sub("(id|no|number|s)$", "", word)) if stem in known_words), word)
        for word in words
    ]


def _list_unmarked_words(header: str) -> list[str]:
    return [word for word in _list_stem_words(header) if word not in _SOURCE_MARKERS and word not in _TARGET_MARKERS]


def is_role_pair(source: str, target: str) -> bool:
    """Return whether the headers name the source and the target role of one kind, as "payer" and "payee" do."""
    source_words = _list_stem_words(source)
    target_words = _list_stem_words(target)
    if len(source_words) != len(target_words) or is_positional_name(source):
        return False
    differences = [pair for pair in zip(source_words, target_words, strict=True) if pair[0] != pair[1]]
    if len(differences) != 1:
        return False
    source_word, target_word = differences[0]
    is_marked = source_word in _SOURCE_MARKERS and target_word in _TARGET_MARKERS
    return is_marked or differences[0] in _ROLE_PAIRS


def is_origin_name(header: str) -> bool:
    """Return whether the header names the start of a directed edge, as "from_account" does."""
    return not _ORIGIN_WORDS.isdisjoint(_list_stem_words(header))


def is_same_kind(first: str, second: str) -> bool:
    """Return whether the headers name one kind of entity, or one of them names only a side or a relative."""
    if is_role_pair(first, second) or is_role_pair(second, first):
        return True
    for header, other in ((first, second), (second, first)):
        is_side = normalize_name(header) in SOURCE_NAMES + TARGET_NAMES or not _list_unmarked_words(header)
        # The "target" of a "drug" is another kind of entity.
        if is_side and _find_kind(other) not in _OTHER_KINDS:
            return True
        if is_positional_name(header) or not _RELATIVE_WORDS.isdisjoint(_list_stem_words(header)[-1:]):
            return True
    return _list_unmarked_words(first)[-1:] == _list_unmarked_words(second)[-1:]


def _find_kind(header: str) -> str | None:
    words = _list_stem_words(header)
    return words[-1] if words and (words[-1] in _PERSON_KINDS or words[-1] in _OTHER_KINDS) else None


def is_different_kind(first: str, second: str) -> bool:
    """Return whether the headers name two known kinds of entity. Two words for persons may be roles of one kind."""
    kinds = {_find_kind(first), _find_kind(second)}
    return len(kinds - {None}) == 2 and not kinds <= _PERSON_KINDS and not is_same_kind(first, second)


def to_type_name(header: str) -> str:
    """Return the node type that an id column is named after: "movie" for "movieId"."""
    return re.sub("(id|no|number)$", "", normalize_name(header)) or normalize_name(header)
