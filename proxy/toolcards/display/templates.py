"""Summary templates: `{argument}` is that argument, and `{one|other}` the first one given."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from toolcards.display.text import WINDOW, abridge, as_text, one_line

MAX_VALUE = 100

_PLACEHOLDER = re.compile(r"\{([\w|-]+)\}")
_PATCHED_FILE = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)", re.MULTILINE)


def fill(template: str, input: Mapping[str, Any]) -> str:
    """Substitute arguments once. If one is missing or blank, give the empty string."""
    text, steps = _parse(template)
    for keys, literal in steps:
        value = argument(input, keys)
        if not value:
            return ""
        text += value + literal
    return text


def placeholders(template: str) -> list[tuple[str, ...]]:
    """For each placeholder, the arguments that can fill it."""
    return [keys for keys, _ in _parse(template)[1]]


def argument(input: Mapping[str, Any], keys: tuple[str, ...]) -> str:
    """The first of these arguments that has a value, as one short line."""
    for key in keys:
        if key not in input:
            continue
        # A list named `args` is a command line.
        text = as_text(input[key], " " if key == "args" else ", ")
        if text.startswith("*** Begin Patch"):  # the form in which OpenAI's models edit
            text = ", ".join(_PATCHED_FILE.findall(text))
        if text := one_line(text, WINDOW):
            return abridge(text, MAX_VALUE)
    return ""


@lru_cache(maxsize=1024)
def _parse(template: str) -> tuple[str, tuple[tuple[tuple[str, ...], str], ...]]:
    opening, *rest = _PLACEHOLDER.split(template)
    choices = (tuple(names.split("|")) for names in rest[::2])
    return opening, tuple(zip(choices, rest[1::2], strict=True))
