"""The styles in which text spells numbers: decimal marks, thousands separators, signs, currencies and units.

All functions take text in the form that `normalize_text` returns.
"""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphsage.data.table import to_numpy_mask

_CURRENCY_CODES = (
    "usd|eur|gbp|jpy|cny|rmb|chf|cad|aud|nzd|inr|brl|mxn|sek|nok|dkk|pln|czk|huf|ron|rub|uah|try|zar|krw|hkd|sgd|twd|"
    "thb|idr|myr|php|vnd|aed|sar|ils|egp|ngn|kes|ars|clp|cop|btc|eth|kr|zł|kč|rs|rp"
)
_CURRENCY = rf"[a-z]{{0,2}}\$|[€£¥₹₩₽₺₪₫₱₦฿₿¢円元]|(?:{_CURRENCY_CODES})\.?"
_UNIT = (
    r"[%‰]|°\s?[cf]?|(?:[kmcgtdnμ]?[gmlsbh]|[kmg]?(?:wh?|v|hz|pa|j|bps)|[kmgt]ib|lbs?|oz|ft|mi|min|mph|rpm|px|kcal)"
    r"[23]?(?:/[a-z]{1,3}[23]?)?"
)
_SPACED_WORD = r"(?<=\s)[^\W\d]+"
_GROUP_SEPARATORS = " '\N{RIGHT SINGLE QUOTATION MARK}"  # Between thousands, with either decimal mark.
_DIGITS = rf"[\d.,{_GROUP_SEPARATORS}]*\d"


def _build_quantity_pattern(suffix: str) -> str:
    """Return the pattern of a signed number, with the groups `prefix` and `suffix`."""
    return rf"^[(+-]?\s*(?P<prefix>{_CURRENCY}|)\s*[(+-]?{_DIGITS}[)-]?\s*(?P<suffix>{suffix}|)[)-]?$"


def _build_number_pattern(*, thousands: str, decimal: str) -> str:
    in_thousands = rf"[1-9]\d{{0,2}}([{thousands}{_GROUP_SEPARATORS}]\d{{3}})+"
    in_lakhs = rf"[1-9]\d?([{thousands}]\d\d)+[{thousands}]\d{{3}}"
    integer = rf"({in_thousands}|{in_lakhs}|\d+)" if thousands == "," else rf"({in_thousands}|\d+)"
    return rf"^[+-]?(({integer}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf|infinity)$"


# A number with a currency or a physical unit, or without either.
QUANTITY_PATTERN = _build_quantity_pattern(f"{_CURRENCY}|{_UNIT}")
_AFFIX_PATTERN = re.compile(_build_quantity_pattern(f"{_CURRENCY}|{_UNIT}|{_SPACED_WORD}"))
_NUMBER_PATTERNS = {
    ".": _build_number_pattern(thousands=",", decimal="."),
    ",": _build_number_pattern(thousands=".", decimal=","),
}
_TUPLE_PATTERN = r"^\([-\d.]+[, ][-\d., ]+\)$"

_MAX_AFFIX_SAMPLE_SIZE = 200
_MIN_WORD_LENGTH = 4  # A shorter suffix is a symbol such as "ms", whose "s" is no plural.


class NumberStyle(NamedTuple):
    """The format of a text column's numbers in training, which resolves ambiguous values at inference."""

    decimal: str = ""  # "." or ","; empty if no value showed which.
    prefix: str = ""
    suffix: str = ""


class StyleMatch(NamedTuple):
    style: NumberStyle
    fraction: float  # Of the non-missing values that are numbers in this style.


def strip_affixes(text: pa.Array, style: NumberStyle) -> pa.Array:
    """Remove the prefix and suffix of `style`, and rewrite the accounting forms "(12)" and "12-" as "-12"."""
    if style.prefix:
        text = pc.replace_substring_regex(text, rf"^([(+-]?)\s*{re.escape(style.prefix)}\s*", r"\1")
    if style.suffix:
        is_word = len(style.suffix) >= _MIN_WORD_LENGTH
        suffix = f"{re.escape(style.suffix.removesuffix('s'))}s?" if is_word else re.escape(style.suffix)
        text = pc.replace_substring_regex(text, rf"\s*{suffix}([)-]?)$", r"\1")
    return pc.replace_substring_regex(text, r"^\(([\d.,].*)\)$|^([\d.,].*)-$", r"-\1\2")


def find_invalid_numbers(digits: pa.Array, decimal: str) -> np.ndarray:
    """Return a mask of the non-null values that are not numbers with the decimal mark `decimal`."""
    return to_numpy_mask(pc.invert(pc.match_substring_regex(digits, _NUMBER_PATTERNS[decimal])))


def parse_digits(digits: pa.Array, decimal: str) -> pa.Array:
    """Return float64 values for `digits`, which must be valid numbers with the decimal mark `decimal`."""
    thousands = "." if decimal == "," else ","
    digits = pc.replace_substring_regex(digits, f"[{thousands}{_GROUP_SEPARATORS}]", "")
    return pc.replace_substring(digits, ",", ".").cast(pa.float64())


def match_number_style(text: pa.Array) -> StyleMatch:
    """Return the style in which most of `text` parses. `text` must not contain null."""
    if not len(text) or pc.all(pc.match_substring_regex(text, _TUPLE_PATTERN)).as_py():
        return StyleMatch(NumberStyle(), 0.0)
    styles = dict.fromkeys([NumberStyle(), _find_frequent_affixes(text)])
    return max((_match_decimal_mark(text, style) for style in styles), key=lambda match: match.fraction)


def _find_frequent_affixes(text: pa.Array) -> NumberStyle:
    sample = text[:: len(text) // _MAX_AFFIX_SAMPLE_SIZE + 1].to_pylist()
    matches = filter(None, map(_AFFIX_PATTERN.match, sample))
    counts = Counter(NumberStyle(prefix=match["prefix"], suffix=match["suffix"]) for match in matches)
    del counts[NumberStyle()]
    return max(sorted(counts), key=counts.__getitem__, default=NumberStyle())


def _match_decimal_mark(text: pa.Array, style: NumberStyle) -> StyleMatch:
    """Complete `style` with the decimal mark under which more of `text` parses."""
    digits = strip_affixes(text, style)
    point_fraction = 1 - find_invalid_numbers(digits, ".").mean()
    comma_fraction = 1 - find_invalid_numbers(digits, ",").mean()
    if point_fraction == comma_fraction:
        return StyleMatch(style, point_fraction)
    if point_fraction > comma_fraction:
        return StyleMatch(style._replace(decimal="."), point_fraction)
    return StyleMatch(style._replace(decimal=","), comma_fraction)
