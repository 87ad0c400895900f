"""Taking the proxy's secrets out of what an upstream says."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from toolcards.backends.deltas import HELD_FROM, MARK, Deltas, unfinished
from toolcards.model.events import Failure

_DATA = b"data:"
_NEWLINE = ord("\n")
# A shorter one is a placeholder, and would match ordinary words.
_SHORTEST_IN_ERRORS = 6
_SHORTEST_IN_REPLIES = 12


class Scrubber:
    """An error may quote the key that it refuses, or the URL with its query."""

    def __init__(self, keys: Iterable[str], others: Iterable[str] = ()) -> None:
        """`keys` are taken out of everything, and the `others` out of errors."""
        keys = list(keys)
        self._in_replies = _spellings(keys, _SHORTEST_IN_REPLIES)
        self._in_errors = _spellings([*keys, *others], _SHORTEST_IN_ERRORS)

    def error(self, said: bytes) -> bytes:
        return _without(self._in_errors, said)

    def reply(self, said: bytes) -> bytes:
        return _without(self._in_replies, said)

    def headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {name: self.text(value) for name, value in headers.items()}

    def text(self, said: str) -> str:
        return self.reply(said.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def stream(self, line_bytes: int) -> "StreamScrubber":
        """For a body that comes in pieces. A frame's line is gathered up to `line_bytes`."""
        return StreamScrubber(self._in_replies, self._signs, line_bytes)

    def deltas(self) -> Deltas:
        """For frames that come as whole lines, and have been through `reply`."""
        return Deltas(self._in_replies)

    @cached_property
    def _signs(self) -> re.Pattern[bytes]:
        """Finds a secret's first letters, or a JSON value that ends in fewer of them."""
        patterns = set()
        for secret in self._in_replies:
            first, *rest = (re.escape(secret[at : at + 1]) for at in range(HELD_FROM))
            nested = b"".join(b'(?:"(?!:)|' + letter for letter in rest)
            patterns.add(first + nested + b")" * len(rest))
        return re.compile(b"|".join(sorted(patterns)) or b"(?!)")

    def failure(self, failure: Failure) -> Failure:
        if response := failure.response:
            body, headers = self.error(response.body), self.value(response.headers)
            response = replace(response, body=body, headers=headers)
        message, error = self.value(failure.message), self.value(failure.body)
        return replace(failure, message=message, body=error, response=response)

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.error(value.encode(errors="surrogatepass")).decode(errors="surrogatepass")
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        return list(map(self.value, value)) if isinstance(value, list) else value


class StreamScrubber:
    __slots__ = ("_deltas", "_initial", "_line_bytes", "_rest", "_secrets", "_shows_sign")

    def __init__(self, secrets: list[bytes], signs: re.Pattern[bytes], line_bytes: int) -> None:
        self._secrets = secrets
        self._shows_sign = signs.search
        # A byte of every read that ends a line and has a sign. It is cheaper to look for.
        initials = {secret[0] for secret in secrets}
        self._initial = initials.pop() if len(initials) == 1 else _NEWLINE
        self._line_bytes = line_bytes
        self._deltas = Deltas(secrets)
        # The start of a frame's line, or the end of other data that may be the start of a secret.
        self._rest = bytearray()

    def feed(self, piece: bytes) -> bytes:
        stands_alone = piece and piece[-1] == _NEWLINE and not (self._rest or self._deltas.open)
        if stands_alone and not (self._initial in piece and self._shows_sign(piece)):
            return piece  # nearly every read of a stream
        rest, ends = self._rest, max(piece.rfind(b"\n"), piece.rfind(b"\r")) + 1
        said = b""
        if ends:
            said = self._lines(b"".join((rest, piece[:ends])))
            rest.clear()
        rest += piece[ends:]
        in_stream = self._deltas.open or _DATA.startswith(rest[: len(_DATA)])
        if in_stream and len(rest) <= self._line_bytes:
            return said
        other = _without(self._secrets, bytes(rest))
        rest[:] = unfinished(self._secrets, other)
        return b"".join((said, *self._deltas.release(), other[: len(other) - len(rest)]))

    def finish(self) -> bytes:
        """What is still held, now that no more will come."""
        last, self._rest = bytes(self._rest), bytearray()
        return self._lines(last) + b"".join(self._deltas.release())

    def _lines(self, data: bytes) -> bytes:
        deltas, said = self._deltas, []
        if not (deltas.open or self._shows_sign(data)):
            return data
        for line in _without(self._secrets, data).splitlines(keepends=True):
            is_frame = line.startswith(_DATA) and (deltas.open or self._shows_sign(line))
            said += deltas.frame(line) if is_frame else deltas.other(line)
        return b"".join(said)


def _spellings(secrets: list[str], shortest: int) -> list[bytes]:
    """Each as it is and as JSON or a URL may escape it, longest first."""
    spelled: set[str] = set()
    for secret in (one for one in secrets if len(one) >= shortest):
        in_json = json.dumps(secret)[1:-1]
        spelled |= {secret, in_json, in_json.replace("/", "\\/"), quote(secret, safe="")}
        spelled |= {in_json.replace("+", "\\u002B"), in_json.replace("=", "\\u003d")}  # .NET, Gson
    return sorted((one.encode() for one in spelled), key=len, reverse=True)


def _without(secrets: list[bytes], said: bytes) -> bytes:
    for secret in secrets:
        said = said.replace(secret, MARK)
    return said
