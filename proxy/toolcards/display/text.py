"""Bounded text from unbounded values."""

import re
from collections.abc import Sequence

import msgspec

MAX_LINE = 160
WINDOW = 2000
"""How much of either end of a result the patterns see. It bounds their cost on any input."""

# Colours and cursor moves, titles and links, and the choice of a character set.
_COLOURS = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]?[@-~]|\][^\x07\x1b\n]{0,2000}+(?:\x07|\x1b\\)|[()][0-9A-Z]|[78=>])"
)
# Control characters, and the bidirectional overrides that make a line read as something else.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def abridge(text: str, limit: int) -> str:
    """Clip prose at its end, and a path or URL in its middle, where the least is lost."""
    if len(text) <= limit or " " in text:
        return clip(text, limit)
    start = limit // 3
    return text[:start] + "…" + text[start + 1 - limit :]


def uncoloured(text: str) -> str:
    return _COLOURS.sub("", text) if "\x1b" in text else text


def as_on_a_terminal(output: str) -> str:
    """A progress bar goes back to the start of its line, and writes over it."""
    lines = uncoloured(output).rstrip().split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def head(text: str) -> str:
    return uncoloured(text[:WINDOW]).lstrip()


def tail(text: str) -> str:
    return uncoloured(text[-WINDOW:]).rstrip()


def first_line(text: str) -> str:
    return text.partition("\n")[0].rstrip()


def last_line(text: str) -> str:
    return text.rpartition("\n")[2]


def one_line(text: str, limit: int = MAX_LINE) -> str:
    text = text[:WINDOW]
    if not text.isprintable():
        text = " ".join(_CONTROLS.sub(" ", uncoloured(text)).split())
    return clip(text.strip(), limit)


def count_lines(text: str) -> int:
    """Count lines that end in a line feed, and a last one that does not."""
    return text.count("\n") + (not text.endswith("\n")) if text else 0


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def as_text(value: object, separator: str = ", ") -> str:
    """Write an argument for a reader. A value with nothing to show gives the empty string."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return separator.join(value)
    try:
        return msgspec.json.encode(value).decode()
    except (TypeError, ValueError, OverflowError, RecursionError):
        return ""


def common_prefix_length(one: Sequence[str], other: Sequence[str]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))
