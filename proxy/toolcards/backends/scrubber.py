"""Taking an upstream's secrets out of what it says."""

import json
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from toolcards.model.events import Failure

_MARK = b"[key]"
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

    def stream(self) -> "StreamScrubber | None":
        """For a body that comes in pieces. None if there is nothing to take out of it."""
        return StreamScrubber(self._in_replies) if self._in_replies else None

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
    def __init__(self, secrets: list[bytes]) -> None:
        # The end of the last piece, which may be the start of a secret.
        self.held = b""
        self._secrets = secrets

    def feed(self, piece: bytes) -> bytes:
        piece, self.held = _without(self._secrets, self.held + piece), b""
        if piece.endswith(b"\n"):  # nearly every read of a stream
            return piece
        for at in range(max(0, len(piece) - len(self._secrets[0])), len(piece)):
            if any(secret.startswith(piece[at:]) for secret in self._secrets):
                piece, self.held = piece[:at], piece[at:]
                break
        return piece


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
        said = said.replace(secret, _MARK)
    return said
