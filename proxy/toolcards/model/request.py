"""A client's request, in the form that every protocol loads it into."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from toolcards.jsontext import Json
from toolcards.model.answers import read_answer
from toolcards.model.messages import Answer, AnyMessage, Change

# Headers that MindRoom takes for its session, and so must reach it unchanged.
SESSION_HEADERS = ("x-session-id", "x-librechat-conversation-id")
_CONVERSATION_HEADERS = (*SESSION_HEADERS, "x-conversation-id", "x-openwebui-chat-id")
USER_HEADERS = ("x-user-id", "x-librechat-user-id", "x-openwebui-user-id")
_LONGEST_ID = 256
# The official SDKs repeat a request that failed unless they are told not to.
NO_RETRY = {"x-should-retry": "false"}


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


def filled(headers: Mapping[str, str], name: str) -> str | None:
    """A header's value. Chat clients send a placeholder as it stands if they cannot fill it in."""
    value = headers.get(name)
    return None if value is None or value.startswith("{{") else value


@dataclass
class Incoming:
    """What came over HTTP. Header names are in lower case."""

    body: Json
    raw: bytes
    headers: Mapping[str, str]
    query: Mapping[str, str]
    default_model: str = ""

    def conversation(self, in_body: str = "") -> str:
        return checked_id("conversation", self._first(_CONVERSATION_HEADERS) or in_body)

    def user(self, in_body: str = "") -> str:
        return self._first(USER_HEADERS) or in_body

    def message_id(self, header: str = "x-message-id") -> str:
        return checked_id("message", filled(self.headers, header) or "")

    def _first(self, names: tuple[str, ...]) -> str:
        return next(filter(None, (filled(self.headers, name) for name in names)), "")


def checked_id(kind: str, value: str) -> str:
    if len(value) > _LONGEST_ID:
        raise bad_request(f"The {kind} id is longer than {_LONGEST_ID} characters.")
    return value


@dataclass
class Tool:
    """A tool that the client offers to run. Without a schema, it is built into the client's API."""

    name: str
    description: str = ""
    schema: Json | None = None
    original: Json = field(default_factory=dict)
    strict: bool = False


@dataclass
class Settings:
    """How to generate. The values are the client's, and it is for the upstream to judge them."""

    max_tokens: Any = None
    temperature: Any = None
    top_p: Any = None
    stop: Any = None
    reasoning_effort: Any = None
    # The JSON schema that the reply must follow.
    schema: Any = None
    json_object: bool = False
    # "auto", "none" or "required", and the one tool that is required, if any.
    tool_choice: str = ""
    required_tool: str = ""
    # The only tools that may be called, if the client has narrowed them.
    allowed_tools: list[str] | None = None
    parallel_calls: bool = True
    choices: Any = 1
    # The end user, as the body names them.
    user: str = ""
    # Whether the reply has to carry token counts although the client did not ask for them.
    needs_usage: bool = False
    # The fields that ask for something which only the client's own protocol can give.
    untranslatable: list[str] = field(default_factory=list)
    # The body's other fields, among which an upstream may find settings of its own.
    extra: Json = field(default_factory=dict)


@dataclass(kw_only=True)
class Request:
    model: str
    stream: bool
    messages: list[AnyMessage] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    settings: Settings = field(default_factory=Settings)
    conversation: str = ""
    user: str = ""
    # The client's ids for the reply that it asks for, and for the reply that this one follows.
    message_id: str = ""
    follows: str = ""
    # The id of the stored turn that the messages follow, if they leave out all up to there.
    previous: str = ""
    # Whether the client puts text before the last message, for that turn alone.
    adds_context: bool = False
    # A title or the like, which is no turn of the conversation.
    task: bool = False
    # Whether the client always sends the whole chat. Others may send only the new message.
    whole_chat: bool = False
    # Whether a call of a tool that the client did not offer is to be shown as a card.
    others_are_cards: bool = False
    # Whether the client can send each part of a reply back in its place.
    keeps_blocks: bool = False
    # The client's protocol, the body in it, and the body's bytes if it is as it came.
    protocol: str
    body: Json = field(default_factory=dict)
    raw: bytes | None = None
    # What had to be repaired for the body's messages to become `messages`.
    repairs: list[Change] = field(default_factory=list)

    @property
    def answered(self) -> list[str]:
        """The calls that the client has, if the reply is to go on with the message that asked."""
        said = read_answer(self.messages[-1]) if self.messages else None
        return self.call_ids() if said and said.card_id else []

    def call_ids(self) -> list[str]:
        return [
            call.id for said in self.messages if isinstance(said, Answer) for call in said.calls
        ]
