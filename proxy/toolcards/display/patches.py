"""The card that ends a turn with the files that it changed. Its result is a unified diff."""

import re
from typing import NamedTuple

from toolcards.display.text import counted

CHANGES = "changes"

_FILE = re.compile(r"^diff --git .*", re.MULTILINE)


class ChangedFile(NamedTuple):
    added: int
    removed: int


def changed_files(name: str, result: str | None) -> list[ChangedFile]:
    """Empty for any other card."""
    sections = _FILE.split(result)[1:] if name == CHANGES and result else []
    hunks = (section.partition("\n@@")[2] for section in sections)
    return [ChangedFile(text.count("\n+"), text.count("\n-")) for text in hunks]


def total(files: list[ChangedFile]) -> str:
    added, removed = map(sum, zip(*files, strict=True))
    return f"{counted(len(files), 'file')}, +{added:,} -{removed:,}"
