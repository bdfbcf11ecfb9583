"""Translation of Python keywords in messages to command-line flags.

Messages from other packages name an option in backticks, as `label` or `task='link'`.
"""

import logging
import re
from collections.abc import Container

_KEYWORD_PATTERN = re.compile(r"`(?P<name>[a-z_]+)(?:=(?P<value>[^`]+))?`")
_MAPPING_PATTERN = re.compile(r"\{'(?P<key>.*)': '(?P<value>.*)'\}")
_IRREGULAR_FLAGS = {"from_model": "--from"}


def format_flag(keyword: str) -> str:
    return _IRREGULAR_FLAGS.get(keyword, "--" + keyword.replace("_", "-"))


def replace_keywords_with_flags(message: str, option_names: Container[str]) -> str:
    """Rewrite `task='link'` as --task link, and so on, for the keywords in `option_names`."""

    def format_match(match: re.Match[str]) -> str:
        if match["name"] not in option_names:
            return match[0]
        flag = format_flag(match["name"])
        value = match["value"]
        if value in (None, "True"):
            return flag
        if mapping := _MAPPING_PATTERN.fullmatch(value):
            return f"{flag} '{mapping['key']}={mapping['value']}'"
        needs_shell_quotes = " " in value
        return f"{flag} {value}" if needs_shell_quotes else f"{flag} " + value.strip("'")

    return _KEYWORD_PATTERN.sub(format_match, message)


class FlagFormatter(logging.Formatter):
    """Applies `replace_keywords_with_flags` to log messages."""

    def __init__(self, option_names: Container[str]) -> None:
        super().__init__()
        self._option_names = option_names

    def format(self, record: logging.LogRecord) -> str:
        return replace_keywords_with_flags(super().format(record), self._option_names)
