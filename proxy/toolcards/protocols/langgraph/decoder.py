"""A run of a LangGraph server, in the stream modes `messages-tuple` and `updates`.

Text is taken from the tokens, and calls from the updates, which have only what entered the graph's
state. A message comes again from each graph around its own, and again after a resume.
"""

from typing import Any

import msgspec
from msgspec import Struct

from toolcards.history.memory import text_hash
from toolcards.jsontext import Json, integer, loads, member, objects, string, well_formed
from toolcards.model.events import Event, Failure, ReasoningDelta, Usage
from toolcards.protocols.agent_decoder import AgentDecoder
from toolcards.protocols.decoder import DecoderOptions, reported
from toolcards.protocols.interrupts import Subagents, read_interrupt, show_question
from toolcards.protocols.langgraph import NAME

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
_BREAKPOINT = "It has paused at a breakpoint. Shall it go on?"


class _Extras(Struct, gc=False):
    reasoning_content: str | None = None


class _Token(Struct, gc=False):
    type: str
    id: str | None = None
    content: Any = ""
    additional_kwargs: _Extras | None = None
    usage_metadata: Json | None = None


class _Origin(Struct, gc=False):
    langgraph_checkpoint_ns: str = ""
    lc_tool_call_id: str | None = None


_decode_token = msgspec.json.Decoder(tuple[_Token, _Origin]).decode


class GraphDecoder(AgentDecoder):
    dialect = NAME

    def __init__(self, options: DecoderOptions) -> None:
        super().__init__(options)
        self._subagents = Subagents(self.running)
        # The ids of this turn's whole messages, which a resumed run repeats.
        self._seen: set[str] = set(self.handle.pop("seen", ()))
        self._tokens: dict[str, list[str]] = {}
        self._texts_without_id: set[str] = set()

    @property
    def complete(self) -> bool:
        """The stream has no last event."""
        return self.started and self.body_ended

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
        if token.type != "AIMessageChunk":
            return []
        parent = self._subagents.parent(
            origin.langgraph_checkpoint_ns, origin.lc_tool_call_id or ""
        )
        message_id, text = token.id or "", _text(token.content)
        self._tokens.setdefault(message_id, []).append(text)
        events = self._say(message_id, text, parent)
        if token.usage_metadata:
            events.append(self._count(token.usage_metadata))
        extras = token.additional_kwargs
        reasoning = (extras and extras.reasoning_content) or _reasoning(token.content)
        if reasoning and parent is None:
            events.insert(0, ReasoningDelta(well_formed(reasoning)))
        return events

    def _say(self, message_id: str, text: str, parent: str | None) -> list[Event]:
        if parent is None:
            return self.text(message_id, text)
        return [self.prose.of_subagent(parent, text)] if text and parent in self.running else []

    def _read_update(self, update: Json, namespace: str) -> list[Event]:
        parent = self._subagents.parent(namespace)
        events: list[Event] = []
        for node, written in update.items():
            if node == "__interrupt__":
                events += self._read_interrupts(objects(written))
                continue
            for state in objects(written) or objects([written]):
                for message in _since_user(state.get("messages")):
                    events += self._read_message(message, parent)
        return events

    def _read_interrupts(self, interrupts: list[Json]) -> list[Event]:
        if not (interrupts or self.handle.get("interrupts")):
            self.handle["interrupts"] = [{"id": None}]
            return show_question(self, _BREAKPOINT)
        read = (read_interrupt(self, string(one, "id"), one.get("value")) for one in interrupts)
        return [event for events in read for event in events]

    def _read_message(self, message: Json, parent: str | None) -> list[Event]:
        role, message_id = _role(message), string(message, "id")
        if role == "tool":
            failed = message.get("status") == "error"
            call_id, content = string(message, "tool_call_id"), message.get("content")
            # A tool that catches its own error still has the status "success".
            return self.result(call_id, content, "error" if failed else "done")
        if role != "assistant" or message_id in self._seen:
            return []
        events: list[Event] = []
        if message_id:
            self._seen.add(message_id)
        if self._tokens.pop(message_id, None) is None:
            events += self._unstreamed(message, parent)
        for call in objects(message.get("tool_calls")):
            call_id, name = string(call, "id"), string(call, "name")
            events += self.call(call_id, name, call.get("args"), parent or "")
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
        events = self._say(message_id or text, text, parent)
        if parent is None and (reasoning := _reasoning(message.get("content"))):
            events.insert(0, ReasoningDelta(well_formed(reasoning)))
        return events + [self._count(counts) for counts in objects([message.get("usage_metadata")])]

    def _count(self, counts: Json) -> Usage:
        cached = integer(member(counts, "input_token_details"), "cache_read")
        return self.count(integer(counts, "input_tokens"), integer(counts, "output_tokens"), cached)


def _token(data: bytes) -> tuple[_Token, _Origin]:
    """Raises ValueError."""
    try:
        return _decode_token(data)
    except (ValueError, RecursionError):  # such as half of a surrogate pair
        return msgspec.convert(loads(data), tuple[_Token, _Origin])


def _role(message: Json) -> str:
    role = string(message, "role") or string(message, "type")
    return _ROLES.get(role, role)


def _since_user(written: Any) -> list[Json]:
    """A sub-graph writes back the whole conversation. A message may be a role and a text."""
    written = written.get("value", written) if isinstance(written, dict) else written
    messages = [
        {"role": one[0], "content": one[1]} if isinstance(one, list) and len(one) == 2 else one
        for one in (written if isinstance(written, list) else [written])
    ]
    messages = objects(messages)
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
