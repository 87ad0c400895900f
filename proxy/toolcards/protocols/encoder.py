"""The two halves of a view: reading its client's request, and writing the reply for it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from toolcards.display import ToolStyle
from toolcards.jsontext import Json
from toolcards.model.cards import Card
from toolcards.model.events import CardUpdate, End, Passthrough, Text
from toolcards.model.request import Api, ChatRequest, Incoming, read_request
from toolcards.protocols import sse


@dataclass
class Setting:
    """What a writer knows of its reply before the first event."""

    # The id, object, created and model of a chat chunk. The upstream's own replace them in place.
    envelope: Json
    upstream_api: Api
    styles: Mapping[str, ToolStyle]


class Writer(ABC):
    """Writes one reply. Each method returns the bytes to send, which may be none.

    A card gets one update with `new` set, and exactly one in a final state or else `never_ran`.
    Both may be the same update. Nothing follows `end`.
    """

    heartbeat = sse.HEARTBEAT
    headers: Mapping[str, str] = {}

    def __init__(self, setting: Setting) -> None:
        self.setting = setting

    @abstractmethod
    def text(self, event: Text) -> bytes: ...

    @abstractmethod
    def card(self, update: CardUpdate) -> bytes: ...

    @abstractmethod
    def other(self, event: Passthrough) -> bytes: ...

    @abstractmethod
    def end(self, end: End) -> bytes: ...

    def never_ran(self, update: CardUpdate) -> bytes:
        """The reply is ending, and this card is still pending."""
        return b""

    def client_call(self, card: Card) -> bytes:
        """A whole call for the client to run. Its pieces have already gone through `other`."""
        return b""

    def shown(self, choice: int) -> str | None:
        """The text that the client got, if that differs from the reply's own."""
        return None

    def assemble(self, stream: bytes) -> Json:
        """The reply as one document, from all that this writer wrote. For `stream: false`."""
        raise NotImplementedError(f"{type(self).__name__} only streams")


class View(ABC):
    name: str

    def read(self, incoming: Incoming) -> ChatRequest:
        return read_request(incoming, "openai")

    @abstractmethod
    def writer(self, request: ChatRequest, setting: Setting) -> Writer: ...

    def sample_request(self) -> ChatRequest:
        """A request such as this view's client sends, for replaying a reply without one."""
        return ChatRequest("openai", {"messages": []}, None, model="replay", stream=True)

    def error(self, status: int, code: str, message: str) -> Json:
        """The body of an error response that the proxy itself gives."""
        return error_body(code, message)


def error_body(code: str, message: str) -> Json:
    return {"error": {"message": message, "type": "toolcards_error", "code": code}}
