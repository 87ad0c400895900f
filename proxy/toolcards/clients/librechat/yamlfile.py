"""Reading and changing a librechat.yaml.

A change is spliced into the text at the parser's positions, so every other line stays as it is.
Dumping the whole document again would indent it anew and move comments between sections.
"""

import io
import re
import textwrap
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from toolcards.config.files import decode
from toolcards.config.model import ConfigError
from toolcards.jsontext import Json

# Text that no YAML reader takes for a number, a date, a boolean or null.
_PLAIN = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z][\w.-]*(://[\w.:/-]*\w)?", re.I)
# In an indent or after a key, as in pasted text, where YAML takes it for part of a word.
_NO_BREAK_SPACE = re.compile(r"^[ -]*([a-z]\w*:)?\xa0", re.MULTILINE)
_COLON = re.compile(r"[ \t]*:?")


class YamlFile(NamedTuple):
    path: Path
    is_utf_16: bool
    text: str
    values: Json


def read(path: Path) -> YamlFile:
    try:
        data = path.read_bytes()
        text = re.sub(r"\r+\n?", "\n", decode(data, path)).removesuffix("\n") + "\n"
        if pasted := _NO_BREAK_SPACE.search(text):
            line = text.count("\n", 0, pasted.start()) + 1
            raise ConfigError(f"{path}: line {line} has no-break spaces. Make them plain spaces.")
        values = _load(text)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid YAML: {_problem(error)}.") from None
    if not text.strip():
        raise ConfigError(f"{path} is empty. A shell empties the file that it redirects output to.")
    if not isinstance(values, dict | None):
        raise ConfigError(f"{path} does not hold settings, such as `version: 1.3.12`.")
    return YamlFile(path, data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)), text, values or {})


def copied(value: Any) -> Any:
    """Unlike in a deep copy, an alias and its anchor become separate values."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    return [copied(item) for item in value] if isinstance(value, list) else value


def dump(value: object, *, flow: bool = False) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.default_flow_style, yaml.width = flow, 1_000_000
    if not flow:
        yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(_quoted(value), text)
    # A lone scalar is followed by the end-of-document marker.
    return textwrap.dedent(text.getvalue()).removesuffix("\n...\n").rstrip()


def rewritten(file: YamlFile, values: Json) -> str:
    """The file's text, changed to hold `values`. No key of a mapping may have been removed."""
    text, stream = file.text, _yaml().parse(file.text)
    first = next((event for event in stream if isinstance(event, events.NodeEvent)), None)
    if isinstance(first, events.MappingStartEvent):
        root = _node(text, first, stream)
        text = text[: root.start] + _mapping(text, root, file.values, values) + text[root.end :]
    else:
        text += dump(values) + "\n"
    try:
        if _load(text) == values:
            return text
    except YAMLError:
        pass
    raise ConfigError(
        f"Merging would change other settings of {file.path} too, as when one that must change "
        "has an anchor (&name). Write that setting out in each place, or merge by hand."
    )


def _yaml() -> YAML:
    """It reads YAML 1.2 and refuses a repeated key, as LibreChat does."""
    return YAML(typ="safe", pure=True)


def _load(text: str) -> Any:
    return copied(_yaml().load(text))


def _problem(error: Exception) -> str:
    """The library's whole message quotes values, which may be keys."""
    if not (mark := getattr(error, "problem_mark", None)):
        return "it holds a character, a value or a nesting that cannot be read"
    return f"line {mark.line + 1}: {str(getattr(error, 'problem', '')).partition(' with value')[0]}"


def _quoted(value: object) -> object:
    if isinstance(value, dict):
        return {key: _quoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_quoted(item) for item in value]
    if isinstance(value, str) and not _PLAIN.fullmatch(value):
        return DoubleQuotedScalarString(value)
    return value


@dataclass
class _Node:
    """Where a value is in the text. A block collection ends with its last line."""

    start: int
    end: int
    scalar: str | None = None
    flow: bool = False
    # A mapping's keys and values alternate.
    children: list["_Node"] = field(default_factory=list)


def _node(text: str, event: Any, stream: Iterator[Any]) -> _Node:
    start, end = event.start_mark.index, event.end_mark.index
    if not isinstance(event, events.CollectionStartEvent):
        # A block scalar's end lies after its line break.
        return _Node(start, start + len(text[start:end].rstrip()), getattr(event, "value", None))
    node = _Node(start, end, flow=bool(event.flow_style))
    while not isinstance(inner := next(stream), events.CollectionEndEvent):
        child = _node(text, inner, stream)
        is_value = isinstance(event, events.MappingStartEvent) and len(node.children) % 2
        if is_value and child.start == child.end:
            # The parser puts a missing value at the next token, past any comments.
            colon = _COLON.match(text, node.children[-1].end)
            assert colon
            child.start = child.end = colon.end()
        node.children.append(child)
    node.end = inner.end_mark.index if node.flow else _line_end(text, node.children[-1].end)
    return node


def _changed(text: str, node: _Node, old: Any, new: Any) -> str:
    """What replaces the node's text."""
    if old is new or old == new:
        return text[node.start : node.end]
    if node.children and isinstance(old, dict) and isinstance(new, dict):
        return _mapping(text, node, old, new)
    if node.children and isinstance(old, list) and isinstance(new, list):
        return (_flow_sequence if node.flow else _block_sequence)(text, node, old, new)
    return " " * (node.start == node.end) + dump(new, flow=True)


def _mapping(text: str, node: _Node, old: Json, new: Json) -> str:
    keys, values = node.children[::2], node.children[1::2]
    if not keys:
        return dump(new, flow=True)
    column = _column(text, keys[0].start)
    result, at = "", node.start
    for key, value in zip(keys, values, strict=True):
        if (name := key.scalar) is None or name not in new or old[name] == new[name]:
            continue
        if isinstance(new[name], dict | list) and not (value.children or node.flow):
            end = _line_end(text, value.end)
            result += text[at : value.start].rstrip() + text[value.end : end]
            result, at = result + _block(new[name], column + 2), end
        else:
            result += text[at : value.start] + _changed(text, value, old[name], new[name])
            at = value.end
    # A key that comes from `<<` is overridden by one of the mapping's own.
    own = {key.scalar for key in keys}
    added = {k: v for k, v in new.items() if k not in old or (k not in own and old[k] != v)}
    if node.flow:
        more = f", {dump(added, flow=True)[1:-1]}" if added else ""
        return result + text[at : values[-1].end] + more + text[values[-1].end : node.end]
    return result + text[at : node.end] + (_block(added, column) if added else "")


def _flow_sequence(text: str, node: _Node, old: list[Any], new: list[Any]) -> str:
    """An item moves with what separates it from the one before."""
    gaps, items = [", "] * len(new), [dump(value, flow=True) for value in new]
    first = at = node.children[0].start
    for item, before, place in zip(node.children, old, _places(old, new), strict=True):
        if place is not None:
            gaps[place] = text[at : item.start] or ", "
            items[place] = _changed(text, item, before, new[place])
        at = item.end
    listed = "".join(gap + item for gap, item in zip(["", *gaps[1:]], items, strict=True))
    return text[node.start : first] + listed + text[at : node.end]


def _block_sequence(text: str, node: _Node, old: list[Any], new: list[Any]) -> str:
    """An item moves with the comments above it. Those of a removed item pass to the next."""
    first = at = text.rindex("-", 0, node.children[0].start)
    column = _column(text, first)
    kept, above = {}, "\n" + " " * column
    for item, before, place in zip(node.children, old, _places(old, new), strict=True):
        dash, end = text.rindex("-", 0, item.start), _line_end(text, item.end)
        above, at = above + text[at:dash], end
        if place is None:
            above = above.rstrip()
        else:
            body = _changed(text, item, before, new[place])
            kept[place], above = above + text[dash : item.start] + body + text[item.end : end], ""
    items = (kept.get(place) or _block([value], column) for place, value in enumerate(new))
    return text[node.start : first] + "".join(items).lstrip() + above


def _places(old: list[Any], new: list[Any]) -> list[int | None]:
    """Where each old item is in the new list. A mapping is known by its name."""

    def identity(item: object) -> str:
        return repr(item.get("name") if isinstance(item, dict) else item)

    places: defaultdict[str, deque[int]] = defaultdict(deque)
    for place, item in enumerate(new):
        places[identity(item)].append(place)
    return [left.popleft() if (left := places[identity(item)]) else None for item in old]


def _block(value: object, column: int) -> str:
    return "\n" + textwrap.indent(dump(value), " " * column)


def _column(text: str, at: int) -> int:
    return at - text.rfind("\n", 0, at) - 1


def _line_end(text: str, at: int) -> int:
    return text.index("\n", at)
