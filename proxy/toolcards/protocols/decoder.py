"""The base of the decoders: from the body of an HTTP response to events.

A body is an event stream or one JSON document. Some backends do not stream, and either kind may
come under a wrong content type, so the first bytes decide.
"""

from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import dataclass, field

from toolcards.jsontext import Json, as_text, dumps, integer, load_object, string, well_formed
from toolcards.markup.dialect import Grammar
from toolcards.model.events import End, Event, Failure, Original, StreamOpened, TextDelta
from toolcards.protocols import sse
from toolcards.protocols.causes import cause, shortened

_BLANK = BOM_UTF8 + b" \t\r\n"
_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")
_LONGEST_FIELD = max(map(len, _FIELDS))
_STATUS_OF_ERROR = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "server_is_overloaded": 503,
    "overloaded_error": 529,
}
CUT = Failure("upstream_cut", "The upstream closed the connection before the reply was complete.")


@dataclass(frozen=True)
class Expected:
    """What a request says of its reply."""

    choices: int = 1
    # The tools that the client offered to run, and the calls that the history already has.
    client_tools: frozenset[str] = frozenset()
    earlier_calls: frozenset[str] = frozenset()
    # The ids of the request's last messages, for a reply that repeats the conversation.
    earlier_messages: frozenset[str] = frozenset()
    # Whether the client speaks the upstream's protocol, and so reads its endings for itself.
    forwarded: bool = False
    # Whether a call of any other tool is the backend's own, on a wire that does not say.
    others_are_cards: bool = False
    # Whether the model wants its reasoning back even if the reply makes no call.
    all_reasoning: bool = False
    # What is known of the session so far. The reply adds to it.
    handle: Json = field(default_factory=dict)


@dataclass(frozen=True)
class DecoderOptions:
    grammar: Grammar
    frame_bytes: int
    expected: Expected = Expected()


class Decoder(ABC):
    """Decodes one reply. `End` is the last event that it gives, and `finish` always leads to it."""

    def __init__(self, options: DecoderOptions) -> None:
        self.options = options
        self.ended = self.succeeded = False
        # Whether the transport saw the body's proper end, and whether `release` has events to give.
        self.body_ended = self.holding = False
        self.reason: str | None = None
        self.tail: list[Original] = []
        self._frame_bytes = options.frame_bytes
        self._frames = sse.Decoder(options.frame_bytes)
        self._content_type = sse.MEDIA_TYPE
        # The body so far, less its leading blanks, until it turns out to be a stream.
        self._opening: bytearray | None = bytearray()
        self._blanks = 0
        self._halves: dict[int, str] = {}

    @abstractmethod
    def read_frame(self, name: str, data: bytes, frame: bytes | None) -> list[Event]: ...

    def read_document(self, reply: Json) -> list[Event]:
        """Read a reply that came in one piece."""
        error = reply.get("error")
        return self.close(
            reported(error) if error else invalid("JSON that is not a reply", dumps(reply))
        )

    def unreadable(self, data: bytes) -> list[Event]:
        """For a frame that is no JSON object."""
        if data.strip() in (b"", sse.DONE_DATA):
            return []
        return self.close(invalid("a frame that is not a JSON object", data))

    @property
    def complete(self) -> bool:
        """Whether the backend has said that the reply is over, so that a cut loses nothing."""
        return self.reason is not None

    def status_route(self) -> str:
        """Where to ask how the run ended, if its whole stream has not said. Empty for nowhere."""
        return ""

    def read_status(self, status: int, body: bytes) -> list[Event]:
        """The answer from `status_route`. The status is 0 if none came."""
        return []

    def read_headers(self, headers: Mapping[str, str]) -> None:
        """Their names are in lower case."""
        return

    def open(self, content_type: str) -> list[Event]:
        """The response's headers have come."""
        self._content_type = content_type
        return [StreamOpened()] if self._labelled_stream else []

    def feed(self, data: bytes) -> list[Event]:
        if (  # one plain frame, as nearly every read of a live stream is
            self._frames.idle
            and data[:6] == b"data: "
            and data[-2:] == b"\n\n"
            and 10 not in (line := data[6:-2])
            and 13 not in line
            and len(data) <= self._frame_bytes
            and not self.ended
        ):
            return self.read_frame("", line, data)
        if self._opening is not None:
            return self._feed_opening(self._opening, data)
        try:
            frames = self._frames.feed(data)
        except sse.FrameTooLargeError as error:
            return self._read(error.frames) + self.finish(self._too_large())
        if len(frames) == 1 and not self.ended:
            return self.read_frame(*frames[0])
        return self._read(frames)

    def release(self) -> list[Event]:
        """No frame has followed for a while, so what was held for the next one goes out."""
        return []

    def finish(self, failure: Failure | None = None) -> list[Event]:
        """No more will be fed. That is a cut, unless the reply was complete."""
        if self.ended:
            return []
        opening, self._opening = self._opening, None
        if opening is not None and not failure:
            if opening.startswith(b"{"):
                reply = load_object(bytes(opening))
                what = "a body that is neither an event stream nor a JSON object"
                if reply is None:
                    return self.close(invalid(what, bytes(opening)))
                return self.read_document(reply)
            if not self._labelled_stream:
                failure = self._not_a_reply(opening)
        events = self._read([frame for frame in self._frames.finish() if sse.is_whole(frame[1])])
        if self.ended:
            return events
        if self.complete and not (failure and failure.code == "internal_error"):
            return events + self.close()
        return events + self.close(failure or CUT)

    def close(self, failure: Failure | None = None) -> list[Event]:
        """The last events of the reply, ending in `End`."""
        self.ended, self.succeeded = True, not failure
        lone: list[Event] = [TextDelta("\ufffd", choice) for choice in self._halves]
        self._halves.clear()
        return [*lone, End(self.reason, failure, () if failure else tuple(self.tail))]

    def whole_characters(self, text: str, choice: int = 0) -> str:
        """Keep the first half of a surrogate pair until its second half comes."""
        if text.isascii() and not self._halves:
            return text
        text = self._halves.pop(choice, "") + text
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._halves[choice] = text[:-1], text[-1]
        return well_formed(text)

    @property
    def _labelled_stream(self) -> bool:
        return self._content_type.lower().startswith(sse.MEDIA_TYPE)

    def _feed_opening(self, opening: bytearray, data: bytes) -> list[Event]:
        kept = data if opening else data.lstrip(_BLANK)
        self._blanks += len(data) - len(kept)
        opening += kept
        is_document = opening.startswith(b"{")
        if max(self._blanks, len(opening) if is_document else 0) > self.options.frame_bytes:
            return self.finish(self._too_large())
        if is_document or len(opening) < (1 if self._labelled_stream else _LONGEST_FIELD):
            return []
        if self._labelled_stream and opening.startswith(b"<"):
            return self.finish(invalid("a page of markup and not a chat reply. Check its URL"))
        if not (self._labelled_stream or opening.startswith(_FIELDS)):
            return self.finish(self._not_a_reply(opening))
        self._opening = None
        events = self.feed(bytes(opening))
        return events if self._labelled_stream else [StreamOpened(), *events]

    def _read(self, frames: list[sse.Frame]) -> list[Event]:
        return [event for frame in frames if not self.ended for event in self.read_frame(*frame)]

    def _not_a_reply(self, opening: bytearray) -> Failure:
        if opening and "json" in self._content_type.lower():
            return invalid("JSON that is not a reply", bytes(opening))
        return invalid(f"{well_formed(self._content_type)} and not a chat reply. Check its URL")

    def _too_large(self) -> Failure:
        limit = self.options.frame_bytes
        message = f"The upstream sent a frame over limits.frame_bytes ({limit})."
        return Failure("frame_too_large", message)


def parse_frame(data: bytes) -> Json | None:
    """A frame's object. SSE replaces invalid UTF-8 and does not refuse it."""
    value = load_object(data)
    return load_object(data.decode(errors="replace")) if value is None else value


def invalid(what: str, sent: bytes = b"") -> Failure:
    ending = f": {well_formed(cause(sent))}" if sent else "."
    return Failure("upstream_invalid", f"The upstream sent {what}{ending}")


def reported(error: object) -> Failure:
    """The failure that an upstream's own error stands for. Its `body` is never shortened."""
    body = error if isinstance(error, dict) else {"message": as_text(error)}
    statuses = (
        *(integer(body, key) for key in ("status", "status_code", "code")),
        *(_STATUS_OF_ERROR.get(string(body, key)) for key in ("code", "type")),
    )
    status = next((one for one in statuses if one and 400 <= one < 600), None)
    message = well_formed(shortened(string(body, "message")) or cause(dumps(body)))
    return Failure("upstream_error", message, body, status=status)
