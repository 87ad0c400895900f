"""The little HTML that tags need: attributes, entities, and a body up to its closer."""

import re
from collections.abc import Callable, Iterator

from toolcards.markup.cursor import Cursor, MalformedError, NotMarkupError, Reading

_NAMED = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
_ENTITY = re.compile(r"&(?:(amp|lt|gt|quot|apos)|#([0-9]{1,7})|#[xX]([0-9a-fA-F]{1,6}));")
# None of these characters can be part of another entity.
_USUAL = (("&quot;", '"'), ("&lt;", "<"), ("&gt;", ">"), ("&#x27;", "'"), ("&#39;", "'"))
_UNUSUAL = re.compile(r"&(?:#|apos;)")
_ESCAPES = ("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ('"', "&quot;"), ("'", "&#x27;")
_BLOCK = 64 * 1024
_LONGEST_ENTITY = 10
_NAME = re.compile(r"[A-Za-z0-9_:-]*")
_VALUE = {'"': re.compile(r'[^"<]*'), "'": re.compile(r"[^'<]*")}
_NO_ANGLE = re.compile(r"[^<]*")


def escape(text: str) -> str:
    for character, entity in _ESCAPES:
        if character in text:  # many times quicker than a `replace` that finds nothing
            text = text.replace(character, entity)
    return text


def unescape(text: str) -> str:
    """Decode once, and only what an escaper writes. `&copy;` in a result is what the tool said."""
    if "&" not in text:
        return text
    if len(text) > 2 * _BLOCK:  # other threads can run between the blocks, and not within one
        return "".join(map(unescape, _blocks(text)))
    for entity, character in _USUAL:  # a call for each match would take ten times as long
        text = text.replace(entity, character)
        if "&" not in text:
            return text
    return _ENTITY.sub(_character, text) if _UNUSUAL.search(text) else text.replace("&amp;", "&")


def _blocks(text: str) -> Iterator[str]:
    """Pieces of about the same size, none of which ends within an entity."""
    start = 0
    while start < len(text):
        ampersand = text.find("&", start + _BLOCK - _LONGEST_ENTITY, start + _BLOCK)
        end = start + _BLOCK if ampersand < 0 else ampersand
        yield text[start:end]
        start = end


def _character(match: re.Match[str]) -> str:
    if match[1]:
        return _NAMED[match[1]]
    code = int(match[2]) if match[2] else int(match[3], 16)
    return chr(code) if 0 < code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF else match[0]


def read_attributes(cursor: Cursor, longest: int | None = None) -> Reading[dict[str, str]]:
    """Read from the end of a tag's name through its `>`. This never takes a `<`."""
    attributes: dict[str, str] = {}
    while True:
        spaced = yield from cursor.space(most=64)
        if (yield from cursor.prefix(">")):
            return attributes
        if not spaced or len(attributes) >= 32:
            raise NotMarkupError
        name = yield from cursor.run(_NAME, most=64)
        if not name or name in attributes:
            raise NotMarkupError
        quote = (yield from cursor.one_of('="', "='"))[1]
        attributes[name] = unescape((yield from cursor.run(_VALUE[quote], longest)))
        yield from cursor.expect(quote)


def read_body(cursor: Cursor, tag: str, reopens: Callable[[dict[str, str]], bool]) -> Reading[str]:
    """Read through `</tag>`, and return what came before it.

    Another `<tag ...>` is an error if `reopens` accepts its attributes, and text otherwise.
    """
    parts: list[str] = []
    closer = f"/{tag}>"
    while True:
        parts.append((yield from cursor.run(_NO_ANGLE)))
        yield from cursor.expect("<", MalformedError)
        seen = yield from cursor.prefix(closer if (yield from cursor.peek()) == "/" else tag)
        if seen == closer:
            return "".join(parts)
        parts.append("<" + seen)
        if seen == tag:
            attributes = yield from cursor.attempt(read_attributes(cursor), parts)
            if attributes is not None and reopens(attributes):
                raise MalformedError
