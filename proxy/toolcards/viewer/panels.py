"""An opened card's content, as data for the page to draw. Pure.

Panels hold the start of a long input or result. The card beside them holds all of it.
"""

import json
import re
from collections.abc import Iterator

from toolcards.display import Display, preview
from toolcards.display.calls import list_details
from toolcards.display.catalogue import PATH_KEYS, Tool, find_tool
from toolcards.display.diffs import EDIT_KEYS, Row, diff
from toolcards.display.patches import changes_total
from toolcards.display.shell import command_line
from toolcards.display.templates import argument
from toolcards.display.text import count_lines, uncoloured
from toolcards.jsontext import Json, as_text, loads, objects, string
from toolcards.model.cards import Card

_MOST_LINES = 2000
_MOST_CHARS = 200_000
_MOST_EDITS = 50
_FEWEST_SHOWN = 12
_DIFF_SHOWN = 200
_SHORT_PATH = 30  # the summary shows so much of one on any screen

_SOURCE_KEYS = ("content", "contents", "new_source", "code")
_NUMBERED = re.compile(r" *+(\d{1,9})(?:→|\t|\| ?)(.*)", re.DOTALL)
_PATCH_FILE = re.compile(r"(?:--- |\+\+\+ )(?:[ab]/|/dev/null)")
_FILE_START = re.compile(r"^diff --git ", re.MULTILINE)
_NEW_PATH = re.compile(r' "?b/(.*?)"?$')
_HIT = re.compile(r"(?:([^\s:][^:]*+):)?(\d{1,9}):(.*)", re.DOTALL)
_LONG_ENTRY = re.compile(
    r"([-dlbcps])[-rwxsStT]{9}\S?+(?: ++\S++){3} ++(\S++)((?: ++\S++){3}) (.+)"
)


def panels(card: Card, display: Display) -> list[Json]:
    if changes_total(card.name, card.input):
        files = {"kind": "text", **_lines(as_text(card.input["files"])), "shown": _FEWEST_SHOWN}
        return [files, *map(_file_panel, _FILE_START.split(card.result or "")[1:])]
    tool = find_tool(card.name)
    rest = dict(card.input)
    drawn = list(_input_panels(tool, display, rest))
    if len(rest) == 1 and (path := argument(rest, PATH_KEYS)) in rest.values():
        rest = {} if f" {path}" in display.summary and len(path) < _SHORT_PATH else rest
    details = list_details(tool, rest)
    found: list[Json] = [{"kind": "fields", "rows": details}] if details else []
    found += drawn
    if card.result:
        found.append({**_result_panel(card, uncoloured(card.result), display), "result": True})
    return found


def _file_panel(section: str) -> Json:
    """`section` follows `diff --git`. Its head says more than its path only if it has no lines."""
    head, found, hunks = section.partition("\n@@")
    names, *about = head.split("\n")
    text = f"@@{hunks}" if found else "\n".join(about)
    rows = [
        (line[0], line[1:]) if line[:1] in ("+", "-", " ") else ("…", line)
        for line in _lines(text)["rows"]
    ]
    path = _NEW_PATH.search(names)
    return {"kind": "diff", "rows": rows, "path": path[1] if path else names, "shown": _DIFF_SHOWN}


def _input_panels(tool: Tool, display: Display, rest: Json) -> Iterator[Json]:
    """Takes out of `rest` the arguments that it draws."""
    if todos := objects(rest.get("todos")):
        del rest["todos"]
        rows = [
            (string(todo, "status"), argument(todo, ("content", "title")), string(todo, "priority"))
            for todo in todos[:_MOST_LINES]
        ]
        yield {"kind": "todos", "rows": rows}
    if tool.output == "shell" and (command := string(rest, "command") or command_line(rest)):
        rest.pop("command" if "command" in rest else "args", None)
        if rest.get("description") == display.summary:
            del rest["description"]
        yield {"kind": "command", **_lines(command)}
    edits = objects(rest.get("edits"))
    for edit in (rest, *edits[:_MOST_EDITS]):
        for keys in EDIT_KEYS:
            if all(key in edit for key in keys):
                old, new = (_lines(as_text(edit[key])) for key in keys)
                cut = old["cut"] or new["cut"] or len(edits) > _MOST_EDITS
                changes = diff(old["rows"], new["rows"])
                path = "" if edit is rest else argument(edit, PATH_KEYS)
                yield {"kind": "diff", "rows": changes, "cut": cut, "path": path}
                for key in keys if edit is rest else ():
                    del rest[key]
    if display.category in ("file", "notebook", "command"):
        for key in _SOURCE_KEYS:
            if source := string(rest, key):
                del rest[key]
                python = key in ("new_source", "code")
                yield _code(source, "cell.py" if python else argument(rest, PATH_KEYS), False)


def _result_panel(card: Card, result: str, display: Display) -> Json:
    kind = display.result_kind
    shown = max(_FEWEST_SHOWN, count_lines(preview(kind, result)))
    panel = {**_lines(result), "kind": "text", "shown": shown}
    if kind == "error":
        return {**panel, "kind": "error"}
    if kind == "file_contents":
        return {**_code(result, argument(card.input, PATH_KEYS), True), "shown": shown}
    if (value := _structure(result)) is not None:
        if kind == "directory_listing" and isinstance(value, list):
            return {**panel, **_listing("\n".join(map(as_text, value)))}
        return _code(json.dumps(value, indent=2, ensure_ascii=False), "result.json", False)
    if kind == "search_results":
        pattern = argument(card.input, ("pattern", "query"))
        return {**panel, "kind": "hits", "rows": [*map(_hit, panel["rows"])], "pattern": pattern}
    if kind == "directory_listing":
        return {**panel, **_listing(result)}
    if result.startswith("diff --git "):
        return {**panel, "kind": "diff", "rows": [*map(_patch_row, panel["rows"])]}
    return panel


def _lines(text: str) -> Json:
    start = text[:_MOST_CHARS].replace("\r\n", "\n").removesuffix("\n")
    rows = start.split("\n", _MOST_LINES) if text else []
    return {"rows": rows[:_MOST_LINES], "cut": len(rows) > _MOST_LINES or len(text) > _MOST_CHARS}


def _code(text: str, filename: str, may_have_numbers: bool) -> Json:
    """Rows of a number and a line. Among numbered lines, a tool's remark has no number."""
    panel = _lines(text)
    rows: list[tuple[int | None, str]] = list(enumerate(panel["rows"], 1))
    found = [_NUMBERED.match(line) for line in panel["rows"]] if may_have_numbers else []
    start = [int(match[1]) if match else -1 for match in found[:3]]
    # A table whose first column holds numbers is no numbered listing, unless they count up.
    if start and start[0] >= 0 and all(n in (-1, start[0] + i) for i, n in enumerate(start)):
        pairs = zip(found, panel["rows"], strict=True)
        rows = [(int(match[1]), match[2]) if match else (None, line) for match, line in pairs]
    return {**panel, "kind": "code", "rows": rows, "filename": filename, "shown": 50}


def _structure(result: str) -> object:
    if len(result) > _MOST_CHARS or not result.startswith(("{", "[")):
        return None
    try:
        value = loads(result)
        # Indenting must change nothing else: not 1.10, and not a repeated key.
        spellings = (json.dumps(value, ensure_ascii=escaped) for escaped in (True, False))
        same = "".join(result.split()) in ("".join(text.split()) for text in spellings)
    except (ValueError, RecursionError):
        return None
    return value if same else None


def _patch_row(line: str) -> Row:
    is_content = line.startswith(("+", "-", " ")) and not _PATCH_FILE.match(line)
    return (line[0], line[1:]) if is_content else ("…", line)


def _hit(line: str) -> tuple[str, int | None, str]:
    match = _HIT.match(line)
    return (match[1] or "", int(match[2]), match[3]) if match else ("", None, line)


def _listing(text: str) -> Json:
    """Rows of a name, whether it is a folder, its size and its date."""
    panel = _lines(text)
    rows = []
    for line in panel["rows"]:
        if entry := _LONG_ENTRY.match(line):
            rows.append((entry[4], entry[1] == "d", entry[2], entry[3].strip()))
        elif line.strip() and not re.fullmatch(r"total [\d.,]+\w?", line):
            rows.append((line, line.endswith("/"), "", ""))
    return {**panel, "kind": "listing", "rows": rows}
