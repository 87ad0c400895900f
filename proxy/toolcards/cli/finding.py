"""One line of what `doctor` prints."""

from typing import Literal, NamedTuple

Level = Literal["ok", "warn", "FAIL"]


class Finding(NamedTuple):
    level: Level
    subject: str
    text: str
