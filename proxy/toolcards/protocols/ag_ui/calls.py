"""A run's calls while their arguments arrive.

A call is shown as soon as its arguments are a whole object, since some servers send
`TOOL_CALL_END` only once it has run. Any event may come between two pieces.
"""

from dataclasses import dataclass, field

from toolcards.jsontext import Json, load_object, member, objects, string


@dataclass
class Call:
    id: str
    name: str
    parent_id: str
    # Whether it comes as `TOOL_CALL_CHUNK`, which has no end.
    chunked: bool
    # LangGraph's adapter drops the arguments that come in one chunk with the name.
    dropped: str
    pieces: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> str:
        sent = "".join(self.pieces)
        return self.dropped + sent if self.dropped and load_object(sent) is None else sent

    @property
    def is_whole(self) -> bool:
        if not self.pieces:
            return self.chunked
        return "}" in self.pieces[-1] and load_object(self.arguments) is not None


class Arrivals:
    def __init__(self) -> None:
        # The calls that have changed since `whole` last looked at them.
        self.changed: dict[str, Call] = {}
        self._open: dict[str, Call] = {}
        # The call that a chunk without an id continues, for each sub-agent and for any.
        self._latest: dict[str | None, str] = {}

    def __contains__(self, call_id: str) -> bool:
        return call_id in self._open

    def id_of(self, event: Json) -> str:
        lane = string(event, "subagentRunId")
        if call_id := string(event, "toolCallId"):
            self._latest[lane] = self._latest[None] = call_id
            return call_id
        own = self._latest.get(lane, "")
        return own if own in self._open else self._latest.get(None, "")

    def begin(self, call_id: str, event: Json, parent_id: str) -> None:
        chunk = member(member(member(event, "rawEvent"), "data"), "chunk")
        own = (one for one in objects(chunk.get("tool_call_chunks")) if one.get("id") == call_id)
        name, dropped = string(event, "toolCallName"), string(next(own, {}), "args")
        chunked = event["type"] == "TOOL_CALL_CHUNK"
        self._open[call_id] = Call(call_id, name, parent_id, chunked, dropped)

    def add(self, call_id: str, piece: str) -> list[Call]:
        """The call, if this one piece is all of its arguments."""
        if not (call := self._open.get(call_id)):
            return []
        if piece.strip() or (piece and call.pieces):
            # Agno sends "null" for no arguments.
            call.pieces.append("{}" if piece == "null" and not call.pieces else piece)
        if len(call.pieces) == 1 and call.is_whole:
            self.changed.pop(call_id, None)
            return [call]
        self.changed[call_id] = call
        return []

    def whole(self) -> list[Call]:
        changed, self.changed = self.changed, {}
        return [call for call in changed.values() if call.is_whole]

    def end(self, call_id: str) -> list[Call]:
        self.changed.pop(call_id, None)
        return [self._open.pop(call_id)] if call_id in self._open else []

    def end_all(self) -> list[Call]:
        return [call for call_id in list(self._open) for call in self.end(call_id)]
