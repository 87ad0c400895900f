"""A call as text, for a client that has only a line for a closed card and a box for an open one.

Edits and to-do lists are known by the shape of their arguments, so any agent's are recognised.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from toolcards import jsontext
from toolcards.display.catalogue import PATH_KEYS, find_tool
from toolcards.display.diffs import EDIT_KEYS, diff
from toolcards.display.model import ToolStyle
from toolcards.display.patches import changes_total
from toolcards.display.templates import argument, fill, placeholders
from toolcards.display.text import WINDOW, as_text, clip, counted, one_line, uncoloured
from toolcards.jsontext import Json, loads, objects

_LONGEST_SUBJECT = 100
_LONGEST_PATH = 48
_MOST_ARGUMENTS = 3
_MOST_EDITS = 50
# Lines are matched while a reply streams, so fewer of them than in the viewer.
_MOST_COMPARED = 400

_COMMAND_KEYS = ("command", "cmd")
_TODO_KEYS = ("todos", "plan")
_TASK_KEYS = ("content", "step", "title", "description", "text", "task")
_DONE = ("completed", "done")
_BOXES = {**dict.fromkeys(_DONE, "[x]"), "in_progress": "[>]", "cancelled": "[-]"}
_PATCH = re.compile(r"diff --git |--- \S|@@ |\*\*\* Begin Patch")


class Block(NamedTuple):
    """`language` is for the Markdown fence around it."""

    language: str
    text: str


def subject(name: str, input: Mapping[str, Any], styles: Mapping[str, ToolStyle]) -> str:
    """What a call acted on, to follow its name: the command, the file or the query."""
    style = styles.get(name)
    said = changes_total(name, input) or (style and fill(style.summary, input))
    said = said or _subject(name, input)
    return one_line(said, _LONGEST_SUBJECT)


def call_block(input: Mapping[str, Any]) -> Block | None:
    """Every argument, with its lines. None if one line for each argument shows them as well."""
    rest = dict(input)
    blocks = [*_todo_blocks(rest), *_edit_blocks(rest)]
    for key, value in list(rest.items()):
        if isinstance(value, str) and "\n" in value.strip():
            del rest[key]
            text = value.removesuffix("\n")
            is_patch = _PATCH.match(text)
            blocks.append(Block("diff", text) if is_patch else Block("txt", f"{key}:\n{text}"))
    if not blocks:
        return None
    fields = "\n".join(f"{key}: {jsontext.as_text(value)}" for key, value in rest.items())
    text = "\n\n".join(filter(None, (fields, *(block.text for block in blocks))))
    return Block(blocks[0].language, text)


def result_text(input: Mapping[str, Any], result: str) -> str:
    """Without colour codes, and without the JSON in which a tool repeats its to-do list."""
    key, todos = _todos(input)
    if todos and result.startswith(("[", "{")):
        try:
            if loads(result) in (todos, {key: todos}):
                return "Todo list updated"
        except (ValueError, RecursionError):
            pass
    return uncoloured(result)


def _subject(name: str, input: Mapping[str, Any]) -> str:
    if todos := _todos(input)[1]:
        return f"{sum(todo['status'] in _DONE for todo in todos)} of {len(todos)} done"
    tool = find_tool(name)
    for key in (*_COMMAND_KEYS, *(["args"] if tool.output == "shell" else [])):
        if command := as_text(input.get(key), " ")[:WINDOW].strip():
            first, more, _ = command.partition("\n")
            # An editor may call its action a command.
            path = _end_of_path(argument(input, PATH_KEYS)) if tool.output != "shell" else ""
            return f"{first} …" if more else f"{first} {path}"
    named = [keys for template in tool.templates[:1] for keys in placeholders(template)]
    if values := [value for keys in named or [PATH_KEYS] if (value := argument(input, keys))]:
        return ", ".join(map(_end_of_path, values))
    first_few = {key: argument(input, (key,)) for key in islice(input, _MOST_ARGUMENTS)}
    if len(input) == 1 and isinstance(next(iter(input.values())), str):
        return "".join(first_few.values())
    return ", ".join(f"{key}={clip(v, _LONGEST_PATH)}" for key, v in first_few.items() if v)


def _end_of_path(value: str) -> str:
    """A card's line is cut at its end, which is where a path has the file's name."""
    if len(value) <= _LONGEST_PATH or not value.startswith("/"):
        return value
    return "…" + value[value.find("/", min(len(value) - _LONGEST_PATH, value.rfind("/"))) :]


def _todos(input: Mapping[str, Any]) -> tuple[str, list[Json]]:
    for key in _TODO_KEYS:
        todos = objects(input.get(key))
        if todos and todos == input[key] and all(map(_is_todo, todos)):
            return key, todos
    return "", []


def _is_todo(todo: Json) -> bool:
    return isinstance(todo.get("status"), str) and bool(_task(todo))


def _task(todo: Json) -> str:
    return next((" ".join(as_text(todo[k]).split()) for k in _TASK_KEYS if todo.get(k)), "")


def _todo_blocks(rest: Json) -> Iterator[Block]:
    """Takes the list out of `rest`."""
    key, todos = _todos(rest)
    if todos:
        del rest[key]
        lines = (f"- {_BOXES.get(todo['status'], '[ ]')} {_task(todo)}" for todo in todos)
        yield Block("txt", "\n".join(lines))


def _edit_blocks(rest: Json) -> Iterator[Block]:
    """Takes the edits out of `rest`."""
    if (text := _take_diff(rest)) is not None:
        yield Block("diff", text)
    edits = objects(rest.get("edits"))
    if not edits or edits != rest["edits"] or not all(map(_edit_keys, edits)):
        return
    del rest["edits"]
    for edit in map(dict, edits[:_MOST_EDITS]):
        text = _take_diff(edit)
        about = (f"{key}: {jsontext.as_text(v)}" for key, v in edit.items() if rest.get(key) != v)
        yield Block("diff", " ".join(("@@", *about)) + f"\n{text}")
    if len(edits) > _MOST_EDITS:
        yield Block("diff", f"@@ {counted(len(edits) - _MOST_EDITS, 'more edit')}")


def _edit_keys(edit: Json) -> tuple[str, str] | None:
    return next((ks for ks in EDIT_KEYS if all(isinstance(edit.get(k), str) for k in ks)), None)


def _take_diff(edit: Json) -> str | None:
    if not (keys := _edit_keys(edit)):
        return None
    texts: list[str] = [edit.pop(key) for key in keys]
    if all(text.endswith("\n") or not text for text in texts):
        texts = [text.removesuffix("\n") if text != "\n" else text for text in texts]
    old, new = (text.split("\n") if text else [] for text in texts)
    rows = diff(old, new, _MOST_COMPARED)
    return "\n".join(f"@@ {line}" if sign == "…" else sign + line for sign, line in rows)
