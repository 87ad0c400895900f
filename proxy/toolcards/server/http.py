"""One HTTP request, straight on ASGI. A framework's wrappers would cost on every chunk."""

import random
import re
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import parse_qsl

from starlette.types import Receive, Scope, Send

from toolcards.jsontext import Json, deeper_than, dumps, loads, member, string
from toolcards.model.caller import Caller
from toolcards.model.request import RequestError, bad_request
from toolcards.server.client_socket import EXTENSION, ClientSocket

_REQUEST_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)


class Http:
    __slots__ = (
        "_peeked",
        "began",
        "caller",
        "headers",
        "id",
        "logged",
        "receive",
        "scope",
        "send",
        "socket",
        "status",
    )

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.socket: ClientSocket = scope["extensions"][EXTENSION]["socket"]
        self.headers = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]
        }
        given = self.headers.get("x-request-id", "")
        self.id = given if _REQUEST_ID.fullmatch(given) else f"{random.getrandbits(64):016x}"
        self.caller = Caller(self.headers, self.id)
        self.began = time.monotonic()
        self.status = 0
        # Fields for this request's log line.
        self.logged: Json = {}
        self._peeked: list[bytes] = []

    @property
    def query(self) -> dict[str, str]:
        query = self.scope["query_string"]
        return dict(parse_qsl(query.decode("latin-1"))) if query else {}

    async def peek_body(self, limit: int) -> bytes:
        """The body, which the next call of `body` gives again."""
        self._peeked = [await self.body(limit)]
        return self._peeked[0]

    async def body(self, limit: int) -> bytes:
        if self._peeked:
            return self._peeked.pop()
        too_large = f"The request body is over limits.request_bytes ({limit})."
        declared = self.headers.get("content-length", "")
        size = int(declared) if declared.isdigit() and int(declared) > limit else 0
        parts = []
        while size <= limit:
            message = await self.receive()
            if message["type"] != "http.request":
                raise self.socket.refusal or RequestError(499, "client_left", "The client left.")
            parts.append(message.get("body", b""))
            size += len(parts[-1])
            if not message.get("more_body"):
                break
        body = self._inflated(b"".join(parts), limit) if size <= limit else b""
        if max(size, len(body)) > limit:
            raise RequestError(413, "request_too_large", too_large)
        return body

    def _inflated(self, body: bytes, limit: int) -> bytes:
        encoding = self.headers.get("content-encoding", "identity").lower()
        if encoding == "identity":
            return body
        if encoding not in ("gzip", "deflate"):
            message = "A request body can be compressed with gzip or deflate only."
            raise RequestError(415, "unsupported_encoding", message)
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        with suppress(zlib.error):
            inflated = inflater.decompress(body, limit + 1)
            if len(inflated) > limit or (inflater.eof and not inflater.unused_data):
                return inflated
        raise bad_request(f"The request body is not one whole {encoding} stream.")

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        self.status = status
        encoded = [
            (name.lower().encode(), value.encode(errors="surrogateescape"))
            for name, value in {**headers, "x-request-id": self.id}.items()
        ]
        await self.send({"type": "http.response.start", "status": status, "headers": encoded})

    async def respond(self, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        await self.start(status, {**headers, "content-length": str(len(body))})
        await self.send({"type": "http.response.body", "body": body})

    async def respond_json(self, status: int, value: Json, headers: Mapping[str, str] = {}) -> None:
        await self.respond(status, dumps(value), {**headers, "content-type": "application/json"})


def rename_user(body: Json, user: str) -> bool:
    """Put a signed user in place of any other that the body names, whom an upstream may trust."""
    fields = (body, "user"), (body, "safety_identifier"), (member(body, "metadata"), "user_id")
    others = [(table, name) for table, name in fields if string(table, name) not in ("", user)]
    for table, name in others:
        table[name] = user
    return bool(others)


def parse_body(raw: bytes, depth: int) -> Json:
    if deeper_than(raw, depth):
        raise bad_request(f"The body nests deeper than limits.json_depth ({depth}).")
    try:
        body = loads(raw)
    except ValueError as error:
        raise bad_request(f"The request body is not valid JSON: {error}.") from None
    if not isinstance(body, dict):
        raise bad_request("The request body must be a JSON object.")
    return body
