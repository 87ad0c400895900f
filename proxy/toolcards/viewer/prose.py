"""A reply's Markdown as a tree, which the page turns into nodes without parsing any HTML.

A node is a string, or `[tag, attributes, *children]`. HTML, images, link definitions and links to
anything but the web stay the text that they are.

Text only grows, and what is added can change only the last two blocks. The earlier ones are
settled: they are parsed and sent once, however long the reply streams.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from toolcards.jsontext import Json

Node = list[Any]

MOST_PARSED = 100_000
_DEEPEST = 20
_UNSETTLED = 2
_LINE_END = re.compile(r"\r\n?|\n")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://"))


_PARSER = _Parser("js-default", {"maxNesting": _DEEPEST}).disable("reference")


@dataclass
class _Text:
    length: int = 0
    # The number of settled blocks, and where the next begins.
    settled: int = 0
    offset: int = 0
    # The code fence that is open at its end.
    fence: str = ""

    def grow(self, text: str, fence: str, room: int) -> Json:
        source, rest = _reopened(text[:room], fence)[self.offset :], text[room:]
        tokens = _PARSER.parse(source)
        starts = [at for at, token in enumerate(tokens) if token.level == 0 and token.map]
        lines = [0, *(end.end() for end in _LINE_END.finditer(source))]
        offsets = [lines[(tokens[at].map or [0])[0]] for at in starts]
        blocks = []
        for at, start in enumerate(starts):
            last = at + 1 == len(starts)
            own = tokens[start : None if last else starts[at + 1]]
            if any(token.level >= _DEEPEST - 1 for token in own):  # the parser drops what is deeper
                blocks.append(["p", {}, source[offsets[at] : None if last else offsets[at + 1]]])
            else:
                blocks += _tree(own)
        if rest:
            blocks.append(["p", {}, rest])
        news = {"length": len(text), "kept": self.settled, "blocks": blocks}
        self.length, self.fence = len(text), _open_fence(tokens)
        if len(starts) > _UNSETTLED:
            self.settled += len(starts) - _UNSETTLED
            self.offset += offsets[-_UNSETTLED]
        return news


class Prose:
    """The texts of one reply, between which its cards stand."""

    def __init__(self) -> None:
        self._texts: dict[int, _Text] = {}

    def news(self, texts: Sequence[str]) -> dict[int, Json]:
        """For each text that has grown: its `length`, and the `blocks` after the first `kept`."""
        news, fence, room = {}, "", MOST_PARSED
        for slot, text in enumerate(texts):
            if text:
                known = self._texts.setdefault(slot, _Text())
                if len(text) > known.length:
                    news[slot] = known.grow(text, fence, room)
                fence, room = known.fence, max(0, room - len(text))
        return news


def _reopened(text: str, fence: str) -> str:
    """A card can stand inside a code fence. The list or quote around that fence is not reopened."""
    if not fence:
        return text
    closing = rf"(?m)^[ \t>]*(?={fence}{fence[0]}*[ \t\r]*$)"
    return f"{fence}\n{re.sub(closing, '', text, count=1)}"


def _open_fence(tokens: Sequence[Token]) -> str:
    last = next((token for token in reversed(tokens) if token.nesting >= 0), None)
    if not last or last.type != "fence" or not last.map:
        return ""
    inside = last.content.count("\n") + (last.content[-1:] not in ("", "\n"))
    return last.markup if last.map[1] - last.map[0] < inside + 2 else ""


def _tree(tokens: Sequence[Token]) -> list[Any]:
    path: list[Node] = [[]]
    for token in tokens:
        if token.hidden:  # the paragraphs of a tight list
            continue
        if token.nesting == 0:
            path[-1] += _leaves(token)
        elif len(path) > _DEEPEST * 2 and token.nesting > 0:
            path.append(path[-1])  # emphasis can nest without end, and JSON encoders cannot
        elif token.nesting > 0:
            path[-1].append(node := [token.tag, token.attrs])
            path.append(node)
        else:
            path.pop()
    return path[0]


def _leaves(token: Token) -> list[Any]:
    match token.type:
        case "inline":
            return _tree(token.children or ())
        case "fence" | "code_block":
            return [["pre", {}, token.content.removesuffix("\n")]]
        case "code_inline":
            return [["code", {}, token.content]]
        case "hr":
            return [["hr", {}]]
        case "softbreak" | "hardbreak":
            return ["\n"]
        case "image":
            return [f"![{token.content}]({token.attrs['src']})"]
    return [token.content] if token.content else []
