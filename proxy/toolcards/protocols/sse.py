"""Server-sent events, decoded from bytes by the WHATWG rules and encoded again."""

import re
from codecs import BOM_UTF8
from typing import Any

from toolcards.jsontext import Json, dumps, load_object, loads, string

MEDIA_TYPE = "text/event-stream"
DONE_DATA = b"[DONE]"
DONE = b"data: [DONE]\n\n"
_EVENT_NAME = re.compile(r"[\w.-]+", re.ASCII)
HEARTBEAT = b": keep-alive\n\n"
_NAMED_FRAME = re.compile(rb"(?:id: .*+\n)?event: (.*+)\ndata: (.*+)\n(?:id: .*+\n)?\n")

# The event's name, its data, and its own bytes if it is one plain `data:` line.
Frame = tuple[str, bytes, bytes | None]


class FrameTooLargeError(Exception):
    """`frames` holds the ones that were complete before it."""

    def __init__(self, frames: list[Frame]) -> None:
        self.frames = frames


def named(event: Json) -> bytes:
    """With its type in an `event:` line, without which Anthropic's SDKs skip it."""
    name = string(event, "type")
    line = f"event: {name}\n".encode() if _EVENT_NAME.fullmatch(name) else b""
    return line + encode(event)


def encode(value: Any) -> bytes:
    return b"data: %b\n\n" % dumps(value)


def data_of(frame: bytes) -> bytes:
    """The data of a frame that is one plain `data:` line."""
    return frame[len(b"data: ") :]


def is_whole(data: bytes) -> bool:
    """Whether a frame with this data lacks nothing but its blank line."""
    try:
        return data.strip() == DONE_DATA or isinstance(loads(data), dict | list)
    except ValueError:
        return False


class Decoder:
    """Splits a byte stream into frames. Each byte is searched once, however long its line."""

    __slots__ = ("_after_cr", "_data", "_limit", "_line", "_name", "_size", "_started", "idle")

    def __init__(self, limit: int) -> None:
        # True between frames, when the next byte starts a new one.
        self.idle = False
        self._limit = limit
        self._line = bytearray()
        self._data: list[bytes] = []
        self._name = ""
        self._size = 0
        self._started = False
        self._after_cr = False

    def feed(self, data: bytes) -> list[Frame]:
        if self.idle and len(data) <= self._limit and (frames := _usual_frames(data)):
            return frames
        if not self._started:
            data = bytes(self._line) + data
            self._line.clear()
            if len(data) < len(BOM_UTF8) and BOM_UTF8.startswith(data):
                self._line += data
                return []
            data, self._started = data.removeprefix(BOM_UTF8), True
        if not data:
            return []
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = data.split(b"\n") if 10 in data else (data,)
        if lines and self._line:
            lines[0] = b"".join((self._line, lines[0]))
            self._line.clear()
        self._line += rest
        frames = []
        for line in lines:
            if not line:
                self._dispatch(frames)
            elif self._size + len(line) > self._limit:
                raise FrameTooLargeError(frames)
            else:
                self._field(line, frames)
        if self._size + len(self._line) > self._limit:
            raise FrameTooLargeError(frames)
        self.idle = not (self._line or self._size or self._after_cr)
        return frames

    def finish(self) -> list[Frame]:
        """The last frame, if it lacked only its blank line. It may also have been cut short."""
        frames: list[Frame] = []
        if self._line:
            self._field(bytes(self._line), frames)
            self._line.clear()
        self._dispatch(frames)
        return frames

    def _field(self, line: bytes, frames: list[Frame]) -> None:
        colon = line.find(b":") if b":" in line else len(line)
        name = line[:colon]
        value = line[colon + 1 + line.startswith(b" ", colon + 1) :]  # one copy, as it can be large
        starts_another = name == b"data" or (name == b"event" and self._name)
        if starts_another and len(self._data) == 1 and is_whole(self._data[0]):
            self._dispatch(frames)  # some backends leave out the blank line between frames
        if name == b"data":
            self._data.append(value)
        elif name == b"event":
            self._name = value.decode(errors="replace")
        else:
            return  # comments, and `id:`, which crashes the openai SDK when a comment follows it
        self._size += len(line)

    def _dispatch(self, frames: list[Frame]) -> None:
        if self._data:
            data = b"\n".join(self._data)
            plain = len(self._data) == 1
            frames.append((self._name, data, b"data: %b\n\n" % data if plain else None))
            self._data = []
        self._name, self._size = "", 0


def _usual_frames(data: bytes) -> list[Frame]:
    """The frames of a read that holds whole ones in a common shape, and otherwise none."""
    if 13 in data and 13 in (data := data.replace(b"\r\n", b"\n")):
        return []
    if named := _NAMED_FRAME.fullmatch(data):
        return [(named[1].decode(errors="replace"), named[2], b"data: %b\n\n" % named[2])]
    frames: list[Frame] = []
    at = 0
    # On a long line, `find` is many times quicker than `split` or a pattern.
    while data.startswith(b"data: ", at) and data.startswith(b"\n\n", end := data.find(10, at)):
        frames.append(("", data[at + 6 : end], data[at : end + 2]))
        at = end + 2
    return frames if at == len(data) else []


def objects_in(stream: bytes) -> list[Json]:
    """The JSON objects in a whole stream."""
    found = (load_object(data) for _, data, _ in Decoder(len(stream)).feed(stream))
    return [value for value in found if value is not None]
