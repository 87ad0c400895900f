"""A run of a LangGraph server, in the stream modes `messages-tuple` and `updates`.

Text is taken from the tokens, and calls from the updates, which have only what entered the graph's
state. A message comes again from each graph around its own, and again after a resume.

The stream ends alike whether the run finished or was cancelled, so the run's status is asked for.
Other stream modes are not requested. `values`, `tasks`, `checkpoints`, `debug` and `events` say
again what these two say, and `custom` and the rest of the state are for the graph's own front end.
"""

from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from toolcards.history.memory import text_hash
from toolcards.jsontext import (
    Json,
    integer,
    load_object,
    loads,
    member,
    objects,
    string,
    well_formed,
)
from toolcards.model.events import Citation, Event, Failure, ReasoningDelta
from toolcards.protocols.decoder import DecoderOptions, reported
from toolcards.protocols.graph_nodes import Subagents, is_middleware
from toolcards.protocols.langgraph import NAME
from toolcards.protocols.server_decoder import ServerDecoder

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
_BREAKPOINT = "It has paused at a breakpoint. Shall it go on? Only a yes lets it."
_INVALID = "The model's arguments could not be read, so the call was not run."
_UNFINISHED = ("pending", "running")
_ENDINGS = {
    "interrupted": "The run was cancelled on the LangGraph server.",
    "error": "The run failed on the LangGraph server. Its log has the cause.",
    "timeout": "The run timed out on the LangGraph server.",
}


class _Extras(Struct, gc=False):
    reasoning_content: str | None = None


class _Token(Struct, gc=False):
    type: str
    id: str | None = None
    content: Any = ""
    additional_kwargs: _Extras | None = None
    usage_metadata: Json | None = None
    # The JavaScript server gives a token the type of a whole message, which lacks this.
    tool_call_chunks: list[Any] | None = None


class _Origin(Struct, gc=False):
    langgraph_checkpoint_ns: str = ""
    langgraph_node: str = ""
    lc_tool_call_id: str | None = None
    lc_internal_call: Any = None


_decode_token = msgspec.json.Decoder(tuple[_Token, _Origin]).decode


class GraphDecoder(ServerDecoder):
    dialect = NAME

    def __init__(self, options: DecoderOptions) -> None:
        super().__init__(options)
        self._subagents = Subagents(self.running)
        # The ids of this turn's whole messages, which a resumed run repeats.
        self._seen: set[str] = set(self.handle.pop("seen", ()))
        self._tokens: dict[str, list[str]] = {}
        self._texts_without_id: set[str] = set()
        self._tasks: dict[str, str] = {}
        self._counted: set[str] = set()
        # The routes below the run's that are still to ask. Its status can lag behind its stream.
        self._to_ask = ["", "/join", ""]

    @property
    def complete(self) -> bool:
        """The stream has no last event."""
        return self.started and self.body_ended

    def status_route(self) -> str:
        thread, run = (quote(string(self.handle, key), safe="") for key in ("thread", "run"))
        return f"threads/{thread}/runs/{run}{self._to_ask[0]}" if run and not self.ended else ""

    def read_status(self, status: int, body: bytes) -> list[Event]:
        if self._to_ask.pop(0):
            return []
        state = string(load_object(body) or {}, "status") if status == 200 else ""
        if state in _UNFINISHED and self._to_ask:
            return []
        if state == "success" or (state == "interrupted" and self.handle.get("interrupts")):
            return self.finish()
        if state in _ENDINGS:
            return self.close(reported(_ENDINGS[state]))
        if state:
            cause = f"the run's status is `{well_formed(state)}`"
        elif status:
            cause = f"the server answered {status} when asked for the run's status"
        else:
            cause = "the server no longer answers"
        message = f"The LangGraph run is not known to have finished: its stream ended, and {cause}."
        return self.close(Failure("upstream_cut", message))

    def read_frame(self, name: str, data: bytes, frame: bytes | None) -> list[Event]:
        mode, _, namespace = name.partition("|")
        try:
            if mode == "messages":
                return self._read_token(*_token(data))
            value = loads(data) if mode in ("metadata", "updates", "error") else None
        except ValueError:
            return self.unreadable(data)
        if mode == "error":
            return self.close(_failure(value))
        if not isinstance(value, dict):
            return []
        if mode == "updates":
            return self.start() + self._read_update(value, namespace)
        self.handle["run"] = string(value, "run_id")
        return self.start()

    def close(self, failure: Failure | None = None) -> list[Event]:
        self.reason = None if failure else "stop"
        if failure:
            self.handle["cut"] = True
        if self.handle.get("interrupts"):
            self.handle["seen"] = sorted(self._seen)
        return super().close(failure)

    def _read_token(self, token: _Token, origin: _Origin) -> list[Event]:
        """Whole messages come in this mode too, and again as updates."""
        is_chunk = token.type == "ai" and token.tool_call_chunks is not None
        if not (is_chunk or token.type == "AIMessageChunk"):
            return []
        message_id = token.id or ""
        counts = self._count(message_id, token.usage_metadata) if token.usage_metadata else []
        task = origin.langgraph_checkpoint_ns
        if self._tasks.setdefault(message_id, task) != task:  # a model that gives all one id
            self._tasks[message_id] = task
            self._seen.discard(message_id)
        if message_id in self._seen or is_middleware(
            origin.langgraph_node, origin.lc_internal_call
        ):
            return counts  # an update has said it already, or will if it is a reply
        parent = self._subagents.parent(task, origin.lc_tool_call_id or "")
        text = _text(token.content)
        self._tokens.setdefault(message_id, []).append(text)
        events = self.say(message_id, text, parent) + counts
        extras = token.additional_kwargs
        reasoning = (extras and extras.reasoning_content) or _reasoning(token.content)
        if reasoning and parent is None:
            events.insert(0, ReasoningDelta(well_formed(reasoning)))
        return events

    def _read_update(self, update: Json, namespace: str) -> list[Event]:
        parent = self._subagents.parent(namespace)
        events: list[Event] = []
        for node, written in update.items():
            if node == "__interrupt__":
                events += self._read_interrupts(objects(written))
                continue
            for state in objects(written) or objects([written]):
                messages = _messages(state.get("messages"))
                if any(member(one, "additional_kwargs").get("lc_source") for one in messages):
                    self.counts_all = False  # a middleware's model wrote it, out of the stream
                for message in _since_user(messages):
                    events += self._read_message(message, parent)
        return events

    def _read_interrupts(self, interrupts: list[Json]) -> list[Event]:
        if not (interrupts or self.handle.get("interrupts")):
            return self.interrupts.question({"id": None}, _BREAKPOINT)
        events: list[Event] = []
        for one in interrupts:
            schema = member(one, "response_schema") or member(one, "responseSchema")
            events += self.interrupts.read_graphs(string(one, "id"), one.get("value"), schema)
        return events

    def _read_message(self, message: Json, parent: str | None) -> list[Event]:
        role, message_id = _role(message), string(message, "id")
        if role == "tool":
            failed = message.get("status") == "error"
            call_id, content = string(message, "tool_call_id"), message.get("content")
            # A tool that catches its own error still has the status "success". Its `artifact` is
            # for the graph's own code, and no part of what the model was told.
            return self.result(call_id, content, "error" if failed else "done")
        if role != "assistant" or message_id in self._seen:
            return []
        events: list[Event] = []
        if message_id:
            self._seen.add(message_id)
        if (tokens := self._tokens.pop(message_id, None)) is None:
            events += self._unstreamed(message, parent)
        elif (text := _text(message.get("content"))).startswith(streamed := "".join(tokens)):
            events += self.say(message_id, text[len(streamed) :], parent)
        if tokens is not None and message_id not in self._counted:
            events += self._count(message_id, member(message, "usage_metadata"))
        for call in objects(message.get("tool_calls")):
            call_id, name = string(call, "id"), string(call, "name")
            events += self.call(call_id, name, call.get("args"), parent or "")
        for call in objects(message.get("invalid_tool_calls")):
            call_id, name = string(call, "id") or message_id, string(call, "name")
            events += self.call(call_id, name, call.get("args"), parent or "", hosted=True)
            events += self.result(call_id, string(call, "error") or _INVALID, "error")
        return events + (self._read_blocks(message) if parent is None else [])

    def _read_blocks(self, message: Json) -> list[Event]:
        """The calls that the model's provider ran, and the sources of its text."""
        events: list[Event] = []
        for block in objects(message.get("content")):
            kind = string(block, "type")
            if kind in ("server_tool_call", "server_tool_use"):
                arguments = block.get("args") or block.get("input")
                events += self.call(string(block, "id"), string(block, "name"), arguments)
            elif kind.endswith("_tool_result"):
                call_id = string(block, "tool_call_id") or string(block, "tool_use_id")
                failed = block.get("status") == "error" or "error_code" in member(block, "content")
                output = block.get("output") or block.get("content")
                events += self.result(call_id, output, "error" if failed else "done")
            for source in objects(block.get("annotations")) + objects(block.get("citations")):
                if url := string(source, "url"):
                    events.append(Citation(well_formed(url), well_formed(string(source, "title"))))
        return events

    def _unstreamed(self, message: Json, parent: str | None) -> list[Event]:
        """A node may copy a model's text into a message of its own, or give a message no id."""
        message_id, text = string(message, "id"), _text(message.get("content"))
        copies = (key for key, tokens in self._tokens.items() if "".join(tokens) == text)
        if (copied := next(copies, None)) is not None:
            del self._tokens[copied]
        repeated = text_hash(text) in self._texts_without_id
        if not message_id:
            self._texts_without_id.add(text_hash(text))
        if repeated or copied is not None:
            return []
        events = self.say(message_id or text, text, parent)
        extras = member(message, "additional_kwargs")
        reasoning = string(extras, "reasoning_content") or _reasoning(message.get("content"))
        if parent is None and reasoning:
            events.insert(0, ReasoningDelta(well_formed(reasoning)))
        counts = member(message, "usage_metadata")
        is_new = counts and not (message_id and message_id in self._counted)
        return events + (self._count(message_id, counts) if is_new else [])

    def _count(self, message_id: str, counts: Json) -> list[Event]:
        if not counts:
            self.counts_all = False
            return []
        self._counted.add(message_id)
        tokens = integer(counts, "input_tokens"), integer(counts, "output_tokens")
        return [self.count(*tokens, integer(member(counts, "input_token_details"), "cache_read"))]


def _token(data: bytes) -> tuple[_Token, _Origin]:
    """Raises ValueError."""
    try:
        return _decode_token(data)
    except (ValueError, RecursionError):  # such as half of a surrogate pair
        return msgspec.convert(loads(data), tuple[_Token, _Origin])


def _role(message: Json) -> str:
    role = string(message, "role") or string(message, "type")
    return _ROLES.get(role, role)


def _messages(written: Any) -> list[Json]:
    """What a node wrote to `messages`. A message may be a role and a text."""
    written = written.get("value", written) if isinstance(written, dict) else written
    messages = [
        {"role": one[0], "content": one[1]} if isinstance(one, list) and len(one) == 2 else one
        for one in (written if isinstance(written, list) else [written])
    ]
    return objects(messages)


def _since_user(messages: list[Json]) -> list[Json]:
    """A sub-graph writes back the whole conversation."""
    users = (at + 1 for at, message in enumerate(messages) if _role(message) == "user")
    return messages[max(users, default=0) :]


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(
        string(block, "text") for block in objects(content) if block.get("type") == "text"
    )


def _reasoning(content: Any) -> str:
    if isinstance(content, str):
        return ""
    return "".join(
        string(block, "thinking")
        or string(block, "reasoning")
        or "".join(string(part, "text") for part in objects(block.get("summary")))
        for block in objects(content)
    )


def _failure(error: Any) -> Failure:
    """The server hides most messages, so the exception's name is all that says what happened."""
    if isinstance(error, dict):
        said = ": ".join(filter(None, (string(error, "error"), string(error, "message"))))
        error = said or error
    return reported(error)
