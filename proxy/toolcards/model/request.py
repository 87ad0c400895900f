"""A client's request, in the form that every view reads it into."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from toolcards.jsontext import Json, member, string

Api = Literal["openai", "anthropic"]

# Headers that MindRoom takes for its session, and so must reach it unchanged.
SESSION_HEADERS = ("x-session-id", "x-librechat-conversation-id")
_CONVERSATION_HEADERS = (*SESSION_HEADERS, "x-conversation-id", "x-openwebui-chat-id")
_USER_HEADERS = ("x-user-id", "x-librechat-user-id", "x-openwebui-user-id")
_LONGEST_ID = 256


class RequestError(Exception):
    """A request that is refused. The message is for the caller."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.headers = headers or {}


def bad_request(message: str) -> RequestError:
    return RequestError(400, "invalid_request", message)


@dataclass
class Incoming:
    """What came over HTTP. Header names are in lower case."""

    body: Json
    raw: bytes
    headers: Mapping[str, str]
    query: Mapping[str, str]
    default_model: str = ""


@dataclass
class ChatRequest:
    # The API that `body` is written in, and its bytes for as long as nothing has changed it.
    api: Api
    body: Json
    raw: bytes | None
    model: str
    stream: bool
    conversation: str = ""
    user: str = ""
    # A title or the like, which is no turn of the conversation.
    task: bool = False
    # Ids of calls that the view knows to be cards, although they do not look it.
    card_ids: set[str] = field(default_factory=set)


def read_request(
    incoming: Incoming, api: Api, body: Json | None = None, conversation: str = ""
) -> ChatRequest:
    """Check a request. A view that has rewritten the client's body passes the new one."""
    raw = incoming.raw if body is None else None
    body = incoming.body if body is None else body
    messages = body.get("messages")
    if not isinstance(messages, list) or not messages:
        raise bad_request("`messages` must be a list with at least one message.")
    for number, message in enumerate(messages):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise bad_request(f"`messages[{number}]` must be an object with a `role`.")
    if not body.get("model") and incoming.default_model:
        body, raw = {**body, "model": incoming.default_model}, None
    if not string(body, "model"):
        raise bad_request("The request names no `model`, and no `default_model` is configured.")
    if not isinstance(body.get("stream"), bool | None):
        raise bad_request("`stream` must be true or false.")
    user = string(body, "user") or string(member(body, "metadata"), "user_id")
    request = ChatRequest(
        api,
        body,
        raw,
        model=body["model"],
        stream=bool(body.get("stream")),
        conversation=_first(incoming.headers, _CONVERSATION_HEADERS) or conversation,
        user=_first(incoming.headers, _USER_HEADERS) or user,
    )
    for name in ("model", "conversation"):
        if len(getattr(request, name)) > _LONGEST_ID:
            raise bad_request(f"The {name} id is longer than {_LONGEST_ID} characters.")
    return request


def _first(headers: Mapping[str, str], names: tuple[str, ...]) -> str:
    # LibreChat sends a placeholder as it stands when it has no value for it.
    values = (headers.get(name, "") for name in names)
    return next((value for value in values if value and not value.startswith("{{")), "")
