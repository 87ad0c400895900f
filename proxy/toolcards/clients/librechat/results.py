"""What the relay answers for a card: its outcome in words, and the images to go under it."""

import binascii
from base64 import b64decode
from typing import NamedTuple

from toolcards.clients.librechat.calls import FAILED, cut
from toolcards.display.plaintext import call_block, result_text
from toolcards.display.text import one_line
from toolcards.jsontext import dumps, well_formed
from toolcards.model.cards import Card, ResultFile
from toolcards.protocols.attachments import split_data_url

_RESULT_CHARS = 500_000
_CALL_CHARS = 50_000
_FILE_CHARS = 20_000
# LibreChat's MCP client refuses a line over 5 MiB, and the whole result with it.
_ANSWER_BYTES = 5_000_000
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MOST_TEXT_FILES = 10
_LONGEST_URL = 4000
_CALL_FOLLOWS = "── The call ──\n"


class Image(NamedTuple):
    media_type: str
    base64: str


class Result(NamedTuple):
    text: str
    images: tuple[Image, ...] = ()


def write_result(card: Card) -> Result:
    """Any card that is not red says "Ran", so one that never ran is red too."""
    text = cut(result_text(card.input, card.report), _RESULT_CHARS)
    # LibreChat runs the lines of an argument together, and keeps only those of a result.
    if block := call_block(card.input):
        text = "\n\n".join(filter(None, (text, _CALL_FOLLOWS + cut(block.text, _CALL_CHARS))))
    # The most that the notes on the files can take is set aside.
    room = _ANSWER_BYTES - len(dumps(well_formed(text))) - _notes_bytes(card.attachments)
    images, paragraphs = [], [text]
    for number, file in enumerate(card.attachments):
        media_type, data = split_data_url(file.url) or ("", "")
        content = _decoded(data)
        if content and media_type in _PICTURES and len(data) <= room:
            room -= len(data)
            images.append(Image(media_type, data))
            paragraphs += [] if text else [_label(file)]
        elif content and _is_text(media_type) and number < _MOST_TEXT_FILES:
            said = cut(content.decode(errors="replace"), _FILE_CHARS)
            paragraphs.append(f"{_label(file)}:\n{said}")
        else:
            paragraphs.append(f"{_label(file)}: {_whereabouts(file)}")
    prefix = "" if card.state == "success" else FAILED
    return Result(prefix + well_formed("\n\n".join(filter(None, paragraphs))), tuple(images))


def without_call(text: str) -> str:
    """A result that LibreChat returns, less the call that was shown below it."""
    result, found, _ = text.partition(_CALL_FOLLOWS)
    return result.removesuffix("\n\n") if found else text


def with_parent(text: str, parent: str) -> str:
    """LibreChat shows a result at one click, and the arguments, which name the parent, at two."""
    label = f"Called by {one_line(parent, 300)}"
    return f"{text}\n\n{label}" if text.startswith(FAILED) else f"{label}\n\n{text}".rstrip()


def _label(file: ResultFile) -> str:
    name, kind = one_line(file.name, 200) or "a file", one_line(file.media_type, 100)
    return f"Attached {name} ({kind})" if kind else f"Attached {name}"


def _whereabouts(file: ResultFile) -> str:
    if file.url.startswith("data:"):
        return "LibreChat cannot show it. It is in the Toolcards viewer."
    return cut(file.url, _LONGEST_URL) or "its content did not come with it, or is over the limit."


def _is_text(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type == "application/json"


def _notes_bytes(files: tuple[ResultFile, ...]) -> int:
    texts = sum(file.url.startswith(("data:text/", "data:application/json")) for file in files)
    chars = min(texts, _MOST_TEXT_FILES) * _FILE_CHARS + len(files) * 500
    links = sum(min(len(f.url), _LONGEST_URL) for f in files if not f.url.startswith("data:"))
    return 6 * (chars + links)  # JSON takes up to six bytes for a character


def _decoded(data: str) -> bytes:
    """Empty for what is not strict base64, for which LibreChat would refuse the whole result."""
    try:
        return b64decode(data, validate=True)
    except (binascii.Error, ValueError):
        return b""
