"""The parts of a call's `content`: text, files and diffs.

A `terminal` part only names a terminal. Its output comes in `_meta`, which `Output` reads.
"""

from typing import Any

from toolcards.jsontext import Json, member, objects, string, well_formed
from toolcards.model.cards import FileEdit, ResultFile
from toolcards.protocols.results import read_result


def text_and_files(content: Any) -> tuple[str, tuple[ResultFile, ...]]:
    return read_result([part["content"] for part in objects(content) if member(part, "content")])


def edits(content: Any) -> tuple[FileEdit, ...]:
    return tuple(_edit(part) for part in objects(content) if part.get("type") == "diff")


def _edit(diff: Json) -> FileEdit:
    is_new = diff.get("oldText") is None or member(diff, "_meta").get("kind") == "add"
    path, old, new = (well_formed(string(diff, key)) for key in ("path", "oldText", "newText"))
    return FileEdit(path, None if is_new and not old else old, new)
