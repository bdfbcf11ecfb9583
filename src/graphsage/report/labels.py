"""Short forms of long names, which keep distinct names distinct."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import takewhile

from graphsage.runtime.logging import escape_control_characters

MAX_LABEL_LENGTH = 32

_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
_CONTEXT_LENGTH = 6  # The number of characters that are kept before the first one that differs.


def truncate_label(label: object, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return `label` on one line. The middle is elided, because long names often differ last."""
    text = _to_single_line(label)
    if len(text) <= max_length:
        return text
    return text[: (max_length - 1) // 2] + _ELLIPSIS + text[-(max_length // 2) :]


def shorten_labels(labels: Iterable[object], max_length: int = MAX_LABEL_LENGTH) -> list[str]:
    """Truncate `labels`. Those that would become equal show where they differ, or else end in a number."""
    names = [str(label) for label in labels]
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[truncate_label(name, max_length)].append(name)
    short_names = {}
    for truncated, group in groups.items():
        for name in group:
            short_names[name] = truncated if len(group) == 1 else _excerpt_difference(name, group, max_length)
    counts = Counter(short_names.values())
    for number, (name, short_name) in enumerate(short_names.items(), start=1):
        if counts[short_name] > 1:
            suffix = f" #{number}"
            short_names[name] = truncate_label(short_name, max_length - len(suffix)) + suffix
    return [short_names[name] for name in names]


def _excerpt_difference(name: str, group: list[str], max_length: int) -> str:
    """Return the start of `name`, and its part from shortly before the first index at which `group` differs."""
    text = _to_single_line(name)
    head_length = max_length // 4
    characters_by_index = zip(*map(_to_single_line, group), strict=False)
    common_prefix = list(takewhile(lambda characters: len(set(characters)) == 1, characters_by_index))
    start = len(common_prefix) - _CONTEXT_LENGTH
    if start > head_length:
        text = text[:head_length] + _ELLIPSIS + text[start:]
    return text if len(text) <= max_length else text[: max_length - 1] + _ELLIPSIS


def _to_single_line(label: object) -> str:
    return escape_control_characters(str(label)).replace("\n", " ")
