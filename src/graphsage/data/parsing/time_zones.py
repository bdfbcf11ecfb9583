"""Separating the time zone from a time of day.

dateutil reverses the sign of "GMT+2", as POSIX does, and reads an abbreviation by the machine's own zone.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

_SECONDS_PER_HOUR = 3600
_SECONDS_PER_MINUTE = 60
_MAX_OFFSET_HOURS = 14

# Hours ahead of UTC. Abbreviations with several common meanings, such as CST, IST and BST, are omitted.
_ABBREVIATION_HOURS = {
    **dict.fromkeys(("", "z", "ut", "utc", "gmt", "wet"), 0),
    **{"west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3, "hkt": 8, "sgt": 8, "jst": 9, "kst": 9},
    **{"aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
    **{"edt": -4, "est": -5, "cdt": -5, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8, "hst": -10},
}
_ZONED_TIME_PATTERN = (
    r"^(?P<local>[^:]*$|[^:]*:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\b\.?)?) ?"
    r"(?:(?:utc|gmt)? ?(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>[0-5]\d)?"
    r"(?: ?\(.*\)| ?\[.*\]| [a-z]+)?"  # After an offset, the zone's name adds nothing.
    r"|(?P<abbreviation>[a-z]*))$"
)


class ZonedTimes(NamedTuple):
    local_times: pd.Series  # The text without its zone.
    offsets: np.ndarray  # Seconds ahead of UTC: 0 without a zone, and NaN for a zone that is unknown or ambiguous.


def split_time_zones(text: pd.Series) -> ZonedTimes:
    """Split lower-case dates such as "31 jan 2024 10:00 gmt+0200" into the local time and the offset."""
    fields = text.astype(object).str.extract(_ZONED_TIME_PATTERN)
    hours = fields["hours"].astype(float)
    minutes = fields["minutes"].astype(float).fillna(0)
    magnitudes = hours.where(hours <= _MAX_OFFSET_HOURS) * _SECONDS_PER_HOUR + minutes * _SECONDS_PER_MINUTE
    numeric_offsets = magnitudes.where(fields["sign"] != "-", -magnitudes)
    named_offsets = fields["abbreviation"].map(_ABBREVIATION_HOURS).astype(float) * _SECONDS_PER_HOUR
    return ZonedTimes(fields["local"].fillna(""), numeric_offsets.fillna(named_offsets).to_numpy())
