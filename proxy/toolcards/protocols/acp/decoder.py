"""One turn of an agent, which may span several replies.

A call is announced before its arguments are known, and some clients cannot change a card. So a card
is held until its call has output, asks, ends, is overtaken, or has not changed between two ticks.
A request for permission is held likewise, so that those that come together are asked together.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from toolcards.jsontext import Json, integer, member, objects, string, well_formed
from toolcards.model.cards import Decision
from toolcards.model.events import CallUpdate, End, Event, Failure, ReasoningDelta, Usage
from toolcards.protocols.acp import NAME
from toolcards.protocols.acp.calls import Call, parent_of
from toolcards.protocols.prose import Prose
from toolcards.protocols.results import read_result

CANCELLED: Json = {"outcome": {"outcome": "cancelled"}}
_REASONS = {"max_tokens": "length", "max_turn_requests": "length", "refusal": "content_filter"}
_OPTION_KINDS = {
    "yes": ("allow_once",),
    "always": ("allow_always", "allow_once"),
    "no": ("reject_once",),
}


class Permission(NamedTuple):
    request_id: Any
    call: Call
    options: list[Json]

    def response(self, decision: Decision) -> Json:
        """Never an option that covers more than the user decided."""
        for kind in _OPTION_KINDS[decision]:
            for option in self.options:
                if option.get("kind") == kind:
                    return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
        return CANCELLED


class TurnDecoder:
    def __init__(self) -> None:
        self._calls: dict[str, Call] = {}
        self._held: dict[str, Call] = {}
        self._permissions: list[Permission] = []
        self._just_asked = False
        self._plan: list[tuple[str, str]] = []
        self._plans = 0
        self._prose = Prose(NAME)

    @property
    def holding(self) -> bool:
        """Whether `tick` is needed."""
        return bool(self._held or self._permissions)

    def read(self, message: Json) -> list[Event]:
        """An update or a request for permission."""
        params = member(message, "params")
        if message.get("method") == "session/request_permission":
            return self._read_request(message.get("id"), params)
        update = member(params, "update")
        match update.get("sessionUpdate"):
            case "agent_message_chunk":
                return self._read_text(update)
            case "agent_thought_chunk" if not parent_of(update):
                return [ReasoningDelta(well_formed(string(member(update, "content"), "text")))]
            case "tool_call" | "tool_call_update" if string(update, "toolCallId"):
                return self._read_call(update)
            case "plan":
                return self._read_plan(objects(update.get("entries")))
        return []

    def tick(self) -> list[Event]:
        """Ends in `End` if the turn now waits for answers."""
        if self._permissions:
            just_asked, self._just_asked = self._just_asked, False
            return [] if just_asked else self._ask()
        settled = [call for call in self._held.values() if call.ready and not call.changed]
        for call in self._held.values():
            call.changed = False
        return [event for call in settled for event in self._show(call)]

    def answer(self, decisions: Mapping[str, Decision]) -> list[tuple[Any, Json]]:
        """The response to each request that was asked, by its id."""
        asked = [one for one in self._first_of_each() if one.call.id in decisions]
        self._permissions = [one for one in self._permissions if one not in asked]
        self._prose.note_card()
        # On a refusal, opencode refuses all else that is open.
        asked.sort(key=lambda one: decisions[one.call.id] == "no")
        return [(one.request_id, one.response(decisions[one.call.id])) for one in asked]

    def withdraw(self) -> list[Any]:
        """The ids of the requests that will get no answer."""
        permissions, self._permissions = self._permissions, []
        return [permission.request_id for permission in permissions]

    def finish(self, result: Json, failure: Failure | None = None) -> list[Event]:
        events: list[Event] = [call.update() for call in self._held.values() if call.ready]
        self._held.clear()
        if counts := member(result, "usage"):
            events.append(_usage(counts))
        reason = string(result, "stopReason")
        if reason == "cancelled":
            failure = failure or Failure("upstream_error", "The agent cancelled the turn.")
        return [*events, End(None if failure else _REASONS.get(reason, "stop"), failure)]

    def _read_text(self, update: Json) -> list[Event]:
        content = member(update, "content")
        text = well_formed(string(content, "text"))
        if parent := self._calls.get(parent_of(update)):
            return [*self._open(parent), *self._subagent_text(parent, text)]
        events = self._release() if self._held and text.strip() else []
        if content.get("type") != "text":  # only a card can hold a file
            said, files = read_result([content])
            card = CallUpdate(
                dialect=NAME, state="success", name="attachment", result=said, attachments=files
            )
            return [*events, card]
        return events + self._prose.text(string(update, "messageId"), text)

    def _subagent_text(self, parent: Call, text: str) -> list[Event]:
        return [] if parent.ended else [self._prose.of_subagent(parent.id, text)]

    def _call(self, call_id: str) -> Call:
        if call_id not in self._calls:
            self._calls[call_id] = self._held[call_id] = Call(call_id)
        return self._calls[call_id]

    def _read_call(self, update: Json) -> list[Event]:
        call = self._call(well_formed(update["toolCallId"]))
        if call.ended:
            return []
        call.merge(update)
        if todos := objects(call.input.get("todos")):
            self._plan = _steps(todos)  # opencode repeats them as a plan
        events = self._open(self._calls.get(call.parent_id))
        asking = any(permission.call is call for permission in self._permissions)
        if call.ended or (not asking and (call.shown or call.has_output)):
            events += self._show(call)
        if call.ended:
            call.forget_output()
        return events

    def _read_request(self, request_id: Any, params: Json) -> list[Event]:
        asked = member(params, "toolCall")
        call = self._call(well_formed(string(asked, "toolCallId")) or f"request-{request_id}")
        if call.ended:
            call = self._call(f"request-{request_id}")
        call.merge_request(asked)
        self._permissions.append(Permission(request_id, call, objects(params.get("options"))))
        self._just_asked = True
        return []

    def _first_of_each(self) -> list[Permission]:
        """An answer names a call, so two requests for one call are asked one after the other."""
        first: dict[str, Permission] = {}
        for permission in self._permissions:
            first.setdefault(permission.call.id, permission)
        return list(first.values())

    def _ask(self) -> list[Event]:
        self._permissions = [one for one in self._permissions if not one.call.ended]
        events: list[Event] = []
        for permission in self._first_of_each():
            events += self._show(permission.call, asked=True)
        return [*events, End("stop")] if events else []

    def _read_plan(self, entries: list[Json]) -> list[Event]:
        if _steps(entries) == self._plan:
            return []
        self._plan, self._plans = _steps(entries), self._plans + 1
        plan = CallUpdate(
            dialect=NAME,
            state="success",
            tool_use_id=f"plan-{self._plans}",
            name="update_plan",
            input={"todos": entries},
            result="",
        )
        self._prose.note_card()
        return [*self._release(), plan]

    def _open(self, parent: Call | None) -> list[Event]:
        return self._show(parent) if parent and not parent.shown else []

    def _show(self, call: Call, *, asked: bool = False) -> list[Event]:
        events: list[Event] = []
        if not call.shown:
            events = self._release(before=call)
            self._prose.note_card()
            del self._held[call.id]
        return [*events, call.update(asked=asked)]

    def _release(self, before: Call | None = None) -> list[Event]:
        """The held calls that are being overtaken, and do not wait for permission."""
        asking = {permission.call.id for permission in self._permissions}
        events: list[Event] = []
        for call in list(self._held.values()):
            if call is before:
                break
            if call.ready and call.id not in asking:
                events.append(self._held.pop(call.id).update())
                self._prose.note_card()
        return events


def _steps(entries: list[Json]) -> list[tuple[str, str]]:
    return [(string(entry, "content"), string(entry, "status")) for entry in entries]


def _usage(counts: Json) -> Usage:
    cached = integer(counts, "cachedReadTokens") or 0
    written = integer(counts, "cachedWriteTokens") or 0
    return Usage(
        input_tokens=(integer(counts, "inputTokens") or 0) + cached + written,
        output_tokens=integer(counts, "outputTokens"),
        total_tokens=integer(counts, "totalTokens"),
        cached_tokens=cached,
    )
