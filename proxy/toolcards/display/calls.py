"""A call's one-line summary, and the details of its expanded state."""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

from toolcards.display.catalogue import Tool, split_name
from toolcards.display.templates import argument, fill
from toolcards.display.text import as_text, clip, count_lines, counted, one_line

MAX_DETAILS = 12
MAX_DETAIL = 500
MAX_NAME = 60
MAX_TODOS = 10
MAX_INLINE_LINES = 5
MAX_SUMMARY_ARGUMENTS = 3
MAX_SUMMARY_VALUE = 40

_WORD_BREAK = re.compile(r"[\s_.-]+|(?<=[a-z0-9])(?=[A-Z])")
_LABELS = {
    "file_path": "File",
    "file_name": "File",
    "filePath": "File",
    "notebook_path": "Notebook",
    "directoryPath": "Directory",
    "old_string": "Replace",
    "old_text": "Replace",
    "oldString": "Replace",
    "new_string": "With",
    "newString": "With",
    "new_text": "With",
    "ignore": "Ignoring",
    "glob": "File pattern",
    "subagent_type": "Agent type",
    "cell_id": "Cell",
    "url": "URL",
    "urls": "URLs",
    "-i": "Ignore case",
    "-n": "Line numbers",
    "-A": "Lines after",
    "-B": "Lines before",
    "-C": "Lines around",
}


def summarise_call(name: str, tool: Tool, input: Mapping[str, Any], template: str) -> str:
    if template and (summary := fill(template, input)):
        return summary
    server, bare_name = split_name(name)
    summary = _known_summary(tool, input) or _default_summary(bare_name, input)
    return f"{clip(server, MAX_NAME)}: {summary}" if server else summary


def list_details(tool: Tool, input: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    """One row for each argument, in the order given, and one for each todo."""
    rows: list[tuple[str, str]] = []
    for key, value in islice(input.items(), MAX_DETAILS):
        if key == "todos" and tool.output == "todos" and isinstance(value, list):
            rows += _todo_rows(value)
        elif text := _detail(tool, key, value):
            rows.append((_LABELS.get(key) or _words(key[:MAX_NAME]), clip(text, MAX_DETAIL)))
    if len(input) > MAX_DETAILS:
        rows.append(("More", counted(len(input) - MAX_DETAILS, "argument")))
    return tuple(rows)


def _known_summary(tool: Tool, input: Mapping[str, Any]) -> str:
    for template in tool.templates:
        if summary := fill(template, input):
            note = tool.note(input) if tool.note else ""
            return f"{summary} ({note})" if note else summary
    return ""


def _default_summary(name: str, input: Mapping[str, Any]) -> str:
    action = _words(name[:MAX_NAME]) or "Tool"
    if len(input) == 1 and (label := argument(input, ("label",))):
        return f"{action}: {label}"
    parts = [
        f"{_words(key[:MAX_NAME]).lower()}: {text}"
        for key, value in islice(input.items(), MAX_SUMMARY_ARGUMENTS)
        if (text := one_line(as_text(value), MAX_SUMMARY_VALUE))
    ]
    if len(input) > MAX_SUMMARY_ARGUMENTS:
        parts.append("…")
    return f"{action} ({', '.join(parts)})" if parts else action


def _detail(tool: Tool, key: str, value: object) -> str:
    if isinstance(value, str):
        is_file = tool.category == "file" and key in ("content", "contents")
        if is_file and (lines := count_lines(value)) > MAX_INLINE_LINES:
            return counted(lines, "line")
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    if key == "edits" and tool.output == "edited" and isinstance(value, list):
        return counted(len(value), "change")
    return as_text(value, " " if key == "args" and tool.output == "shell" else ", ")


def _todo_rows(todos: list[Any]) -> list[tuple[str, str]]:
    rows = []
    for todo in todos[:MAX_TODOS]:
        fields = todo if isinstance(todo, dict) else {"content": todo}
        status = _words(argument(fields, ("status",))[:MAX_NAME]) or "Task"
        text = fill("{content} ({priority} priority)", fields) or fill("{content}", fields)
        rows.append((status, text))
    if len(todos) > MAX_TODOS:
        rows.append(("More", counted(len(todos) - MAX_TODOS, "task")))
    return rows


@lru_cache(maxsize=1024)
def _words(identifier: str) -> str:
    """`getWeather` and `get_weather` both become `Get weather`. Acronyms keep their capitals."""
    words = (word if word.isupper() else word.lower() for word in _WORD_BREAK.split(identifier))
    text = one_line(" ".join(words))
    return text[:1].upper() + text[1:]
