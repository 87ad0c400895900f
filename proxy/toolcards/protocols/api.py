"""The side of a protocol that faces upstreams."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from toolcards.history.rebuild import History
from toolcards.history.steps import SHORT_ID, Rules
from toolcards.jsontext import Json, dumps, load_object, objects
from toolcards.model.caller import KEY_HEADERS, Caller
from toolcards.model.events import Event
from toolcards.model.messages import Answer, AnyMessage, Change, Mode, Opaque
from toolcards.model.request import Request, RequestError, Tool, bad_request
from toolcards.model.session import Session
from toolcards.protocols.decoder import Decoder, DecoderOptions, Expected
from toolcards.protocols.upstream import Upstream

NO_PARAMETERS = {"type": "object", "properties": {}}
JSON_BODY = {"content-type": "application/json"}
_ONLY_IN_HISTORY = "Used earlier in this conversation. It cannot be called now."


@dataclass
class Outgoing:
    """A request for an upstream. `route` is below its URL, and both are percent-encoded."""

    route: str
    body: bytes = b""
    method: str = "POST"
    query: str = ""
    # A hash of all that was sent, to which the blocks of the reply are bound.
    context: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    expected: Expected = field(default_factory=Expected)
    # Whether the backend will have to make the calls again that it had asked about.
    loses_calls: bool = False
    # If this only prepares a turn: makes the next request of its answer, empty on a failure.
    then: "Callable[[bytes], Outgoing] | None" = None


class Probe(NamedTuple):
    """A request that starts no turn, by whose answer a kind of server is known."""

    server: str
    request: Outgoing
    statuses: tuple[int, ...]
    pattern: bytes
    # Where such a server mostly has this API.
    usual_path: str
    # How it shows in the model list of another API that it also speaks.
    listed: bytes = b""


class Api(ABC):
    """What the `api` setting of an upstream names."""

    name: str
    # The history mode of an upstream that sets none.
    history: Mode = "native"
    valid_id = re.compile(r"(?s).+")
    longest_name = 64
    takes_call_blocks = blocks_are_fields = False
    # Whether a session is named in a header, which a backend that keeps none ignores. Otherwise
    # `dump_request` names it.
    session_in_header = False
    # Whether a session remembers a turn that was stopped or failed, and so can go on from it.
    keeps_cut_turns = False
    # Whether its backends can ask for an approval.
    asks_approval = True
    # Whether a session has files, so that a new one is no stand-in for it.
    has_workspace = False
    # Whether a session has all that it needs to take an answer, without the history.
    resumes_alone = False
    # Whether `needs_only_new` can be true.
    has_memory = False
    # Who answers title and tag requests, for an upstream that does not say.
    tasks: Literal["local", "backend"] = "backend"

    def rules(self, upstream: Upstream) -> Rules:
        mode = upstream.history or self.history
        return Rules(
            self.name,
            upstream.name,
            mode,
            upstream.dialects,
            SHORT_ID if upstream.short_ids else self.valid_id,
            self.load_block,
            self.takes_call_blocks and mode != "off",
            self.blocks_are_fields,
            self.longest_name,
        )

    def load_block(self, block: Json) -> Opaque:
        """A stored block that this API's decoder gave as `ProviderData`."""
        return Opaque(block)

    @abstractmethod
    def dump_request(
        self, request: Request, history: History, upstream: Upstream, session: Session
    ) -> Outgoing:
        """Notes its repairs in `history.changes`. Raises RequestError for what it cannot say."""

    def needs_only_new(self, request: Request, handle: Json, history: History) -> bool:
        """Whether the session that gave this handle can go on with the end of a history."""
        return False

    @abstractmethod
    def recognises(self, reply: bytes) -> bool:
        """Whether a saved reply is in this protocol."""

    @abstractmethod
    def read_saved(self, reply: bytes, options: DecoderOptions) -> list[Event]: ...

    def dump_count(self, outgoing: Outgoing) -> Outgoing:
        """The request that counts the tokens of `outgoing`."""
        raise RequestError(404, "not_found", "This model's upstream cannot count tokens.")


class HttpApi(Api):
    """An API that answers a POST with an event stream."""

    # The path of an upstream whose URL has none.
    base_path = ""
    # Whether the upstream's URL is where a turn is posted, and no base for routes.
    url_is_endpoint = False
    # Whether a client's requests for other routes below its URL are passed on.
    has_other_routes = False
    # The caller's headers that it takes, and those that it needs if the caller sends none.
    forwarded_headers: tuple[str, ...] = ()
    default_headers: tuple[tuple[str, str], ...] = ()
    probe: Probe | None = None

    @abstractmethod
    def decoder(self, options: DecoderOptions) -> Decoder: ...

    def read_saved(self, reply: bytes, options: DecoderOptions) -> list[Event]:
        decoder = self.decoder(options)
        decoder.body_ended = True
        return decoder.feed(reply) + decoder.finish()

    def key_headers(self, caller: Caller, held_key: str) -> dict[str, str]:
        """The headers that authenticate a request. `held_key` is the proxy's own, if it has one."""
        sent = caller.headers
        if held_key or ("x-api-key" in sent and "authorization" not in sent):
            return {"authorization": f"Bearer {held_key or caller.key}"}
        return {name: sent[name] for name in KEY_HEADERS if name in sent}

    def lost_session(self, status: int, body: bytes) -> bool:
        """Whether an error response says that the session is gone, and that nothing ran."""
        return False

    def dump_models_request(self) -> Outgoing | None:
        """None if it has no list. Its model is then the upstream's name."""
        return Outgoing("models", method="GET")

    def load_models(self, body: bytes) -> list[Json] | None:
        """The models in an answer to that request, each with an `id`. None if it is no list."""
        data = (load_object(body) or {}).get("data")
        return None if data is None else objects(data)


def is_unchanged(request: Request, steps: list[AnyMessage], api: str) -> bool:
    """Whether the client's own messages can go to this API as they are."""
    return request.protocol == api and not request.repairs and steps == request.messages


def body_bytes(request: Request, body: Json) -> bytes:
    """A body that equals the client's keeps the client's bytes."""
    return request.raw if request.raw and body == request.body else dumps(body)


def undeclared_tools(request: Request, history: History, upstream: Upstream) -> list[Tool]:
    """The tools that occur only in the history, for an upstream that wants them declared."""
    if not upstream.declare_tools:
        return []
    used = {c.name for step in history.steps if isinstance(step, Answer) for c in step.calls}
    missing = sorted(used - {tool.name for tool in request.tools})
    if missing:
        history.changes.append(Change("declared_tools", f"Declared {', '.join(missing)}."))
    return [Tool(name, _ONLY_IN_HISTORY, NO_PARAMETERS) for name in missing]


def refuse_untranslatable(request: Request, api: str) -> None:
    if names := request.settings.untranslatable:
        raise bad_request(
            f"This model's upstream speaks `{api}`, which has nothing for `{names[0]}`."
        )


def refuse_for_agent(request: Request, api: str) -> None:
    """An agent chooses how it generates, so what would change the reply's form is refused."""
    refuse_untranslatable(request, api)
    settings = request.settings
    unmet = {
        "several choices": settings.choices != 1,
        "a response format": settings.schema or settings.json_object,
        "a forced tool call": settings.required_tool or settings.tool_choice == "required",
    }
    if what := next((what for what, asked in unmet.items() if asked), None):
        raise bad_request(f"This model's upstream speaks `{api}`, which cannot ask for {what}.")


def offered_tools(request: Request) -> list[Tool]:
    """The client's tools for a protocol that cannot narrow them in any other way."""
    allowed = request.settings.allowed_tools
    return [tool for tool in request.tools if allowed is None or tool.name in allowed]


def streams(request: Request, upstream: Upstream) -> bool:
    """Whether to ask for a stream. Vendors refuse one for a request that only warms the cache."""
    return request.stream or (upstream.always_stream and request.settings.max_tokens != 0)
