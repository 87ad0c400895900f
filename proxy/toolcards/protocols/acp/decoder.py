"""One turn of an agent, which may span several replies.

A call is announced before its arguments are known, and some clients cannot change a card. So a card
is held until its call has output, asks, ends, is overtaken, or has not changed between two ticks.
A request for permission is held likewise, so that those that come together are asked together. So
is an end without a result, because some agents send the result just after it.

These updates are left out:

- `user_message_chunk` repeats what the client has.
- `available_commands_update`, `current_mode_update`, `config_option_update` and the title in
  `session_info_update` describe the session, and are no part of a reply.
- `usage_update` says how full the context is, and not what the turn used.
- `plan_update`, `plan_removed`, `notice`, `compaction_update`, `compaction_summary_chunk`,
  `subagent_update`, `session_message` and `session_message_chunk` are for a client that has asked
  for them. Others get the same in plans, text and calls.
- A sub-agent's thoughts would be taken for those of the agent.
"""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from toolcards.jsontext import Json, id_text, member, objects, string, well_formed
from toolcards.model.cards import Decision
from toolcards.model.events import CallUpdate, End, Event, Failure, ReasoningDelta
from toolcards.protocols.acp import NAME
from toolcards.protocols.acp.calls import Call, Calls, parent_of
from toolcards.protocols.acp.output import Outcome
from toolcards.protocols.acp.permissions import CANCELLED, Permission
from toolcards.protocols.acp.quirks import quirks_of
from toolcards.protocols.acp.usage import read_usage
from toolcards.protocols.prose import Prose
from toolcards.protocols.results import read_result

__all__ = ["CANCELLED", "TurnDecoder"]

_REASONS = {"max_tokens": "length", "max_turn_requests": "length", "refusal": "content_filter"}
_SILENT = "The agent ended the turn without a reply, as it does when its model fails. See its log."
# A model may well write a shorter text twice.
_SHORTEST_REPEAT = 20


class TurnDecoder:
    def __init__(self, agent: str = "") -> None:
        """`agent` is the name that it gave in its handshake."""
        self._quirks = quirks_of(agent)
        self._calls = Calls(self._quirks)
        self._held: dict[str, Call] = {}
        # The calls whose end is held, and the outcome that each ended call's card has.
        self._ending: dict[str, Call] = {}
        self._outcomes: dict[str, Outcome] = {}
        # The calls that were mentioned again after their card had ended.
        self._late: dict[str, Call] = {}
        self._permissions: list[Permission] = []
        self._just_asked = False
        # Whether a call was refused, and whether the agent has spoken, since its last new call.
        self._refused = self._spoke = False
        self._plan: list[tuple[str, str]] = []
        self._plans = 0
        self._prose = Prose(NAME)
        # The pieces and length of the message that is being written.
        self._pieces: list[str] = []
        self._length = 0
        self._usages: list[Json] = []
        # The text that followed the agent's report that its turn has failed.
        self._error: list[str] | None = None

    @property
    def holding(self) -> bool:
        """Whether `tick` is needed."""
        waiting = (permission.call.waiting for permission in self._permissions)
        return bool(self._held or self._ending) or any(waiting)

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
            case "tool_call" | "tool_call_update" if id_text(update, "toolCallId"):
                return self._read_call(update)
            case "plan":
                return self._read_plan(objects(update.get("entries")))
            case "session_info_update" if _has_failed(update):
                self._error = self._error or []
        return []

    def tick(self) -> list[Event]:
        """Ends in `End` if the turn now waits for answers."""
        events: list[Event] = []
        waiting = [permission for permission in self._permissions if permission.call.waiting]
        just_asked, self._just_asked = self._just_asked, False
        if waiting and not just_asked:
            events += self._end_all()
            for permission in waiting:
                events += [*self._place(permission.call), permission.question()]
            return [*events, End("stop")]
        for call in [*self._ending.values(), *(() if waiting else self._held.values())]:
            if not call.changed and (call.ended or call.ready):
                events += self._show(call)
            call.changed = False
        return events

    def answer(self, decisions: Mapping[str, Decision]) -> list[tuple[Any, Json]]:
        """The response to each request that was asked, by its id. "always" allows once."""
        asked = [one for one in self._permissions if one.call.id in decisions]
        self._permissions = [one for one in self._permissions if one.call.id not in decisions]
        for permission in asked:
            call, is_yes = permission.call, decisions[permission.call.id] != "no"
            call.allowed = is_yes and permission.can_allow_once
            self._refused |= not call.allowed
        self._prose.note_card()
        # On a refusal, opencode refuses all else that is open.
        asked.sort(key=lambda one: not one.call.allowed)
        return [(one.request_id, one.response()) for one in asked]

    def overhear(self, request_id: Any, response: Json) -> None:
        """Take the response that a log has for a request."""
        asked = (one for one in self._permissions if one.request_id == request_id)
        self.answer({one.call.id: "yes" if one.allows(response) else "no" for one in asked})

    def withdraw(self) -> list[Any]:
        """The ids of the requests that will get no answer."""
        permissions, self._permissions = self._permissions, []
        return [permission.request_id for permission in permissions]

    def finish(self, result: Json, failure: Failure | None = None) -> list[Event]:
        events = self._end_all()
        events += (call.update() for call in self._held.values() if call.ready)
        self._held.clear()
        for call in self._late.values():
            # A card cannot be reopened, so what it lacks gets a second one.
            first, last = self._outcomes[call.id], call.outcome
            is_new = (last.result or "") not in (first.result or "") or last.files != first.files
            if is_new or (last.state == "error" and first.state != "error"):
                events.append(replace(call.update(last), tool_use_id=f"{call.id}-late"))
        if counts := member(result, "usage"):
            is_part = self._quirks.counts_last_call and bool(self._calls)
            events.append(read_usage([counts], complete=not is_part))
        elif self._usages:
            events.append(read_usage(self._usages, complete=not failure))
        reason = string(result, "stopReason")
        if not failure and (cause := self._failure(reason)):
            failure = Failure("upstream_error", cause)
        return [*events, End(None if failure else _REASONS.get(reason, "stop"), failure)]

    def _failure(self, reason: str) -> str:
        if self._error is not None:
            return f"The agent's turn failed. {''.join(self._error)}".strip()
        if self._refused:  # some agents have no other way to refuse than to cancel the turn
            return ""
        if reason == "cancelled":
            return "The agent cancelled the turn."
        is_silent = self._quirks.hides_model_errors and reason == "end_turn" and not self._spoke
        return _SILENT if is_silent else ""

    def _read_text(self, update: Json) -> list[Event]:
        # Qwen counts each call of its model here, and not at the turn's end.
        if "_meta" in update and (counts := member(member(update, "_meta"), "usage")):
            self._usages.append(counts)
        content = member(update, "content")
        is_text = content.get("type", "text") == "text"
        text = well_formed(string(content, "text"))
        if is_text and not text:
            return []
        if parent := self._calls.latest(parent_of(update)):
            said = [] if parent.ended else [self._prose.of_subagent(parent.id, text)]
            return [*self._open(parent), *said]
        if self._error is not None:
            self._error.append(text)
            return []
        self._spoke = True
        events = self._release() if self._held and text.strip() else []
        if not is_text:  # only a card can hold a file
            result, files = read_result([content])
            card = CallUpdate(
                dialect=NAME, state="success", name="attachment", result=result, attachments=files
            )
            return [*events, card]
        message = string(update, "messageId")
        return events if self._repeats(message, text) else events + self._prose.text(message, text)

    def _repeats(self, message: str, text: str) -> bool:
        """Whether this is the whole of a message that has already come in pieces."""
        if message != self._prose.message:
            self._pieces, self._length = [], 0
        is_as_long = len(text) == self._length >= _SHORTEST_REPEAT
        if is_as_long and len(self._pieces) > 1 and text == "".join(self._pieces):
            return True
        self._pieces.append(text)
        self._length += len(text)
        return False

    def _hold(self, call: Call) -> None:
        if not call.shown and call.id not in self._held:
            self._held[call.id] = call
            self._refused = self._spoke = False

    def _read_call(self, update: Json) -> list[Event]:
        call_id = id_text(update, "toolCallId")
        call = self._calls.of_update(call_id, update)
        self._hold(call)
        call.merge(update)
        if call.id in self._outcomes:
            if call.allowed is not False:
                self._late[call.id] = call
            return []
        if todos := objects(call.description.arguments.get("todos")):
            self._plan = _steps(todos)  # opencode repeats them as a plan
        events = self._open(self._calls.latest(call.parent_id))
        if not call.ended:
            is_due = not call.waiting and (call.shown or call.progress)
            return events + self._show(call) if is_due else events
        if call.outcome.result is None and call.id not in self._ending:
            self._ending[call.id], call.changed = call, True
            events += [*self._place(call), call.update()]
        else:
            events += self._show(call)
        for twin in self._calls.twins(call_id, call):
            twin.end_with(call)
            events += self._show(twin)
        return events

    def _read_request(self, request_id: Any, params: Json) -> list[Event]:
        asked = member(params, "toolCall")
        call = self._calls.of_request(id_text(asked, "toolCallId") or "request", asked)
        self._hold(call)
        self._permissions.append(Permission(request_id, call, objects(params.get("options"))))
        self._just_asked = True
        return self._open(self._calls.latest(call.parent_id))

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

    def _show(self, call: Call) -> list[Event]:
        if call.ended:
            self._outcomes[call.id] = call.outcome
            self._ending.pop(call.id, None)
        return [*self._place(call), call.update(self._outcomes.get(call.id))]

    def _end_all(self) -> list[Event]:
        return [event for call in list(self._ending.values()) for event in self._show(call)]

    def _place(self, call: Call) -> list[Event]:
        """The cards that must come before this call's first."""
        if call.shown:
            return []
        events = self._release(before=call)
        self._prose.note_card()
        del self._held[call.id]
        return events

    def _release(self, before: Call | None = None) -> list[Event]:
        """The held calls that are being overtaken, and do not wait for permission."""
        events: list[Event] = []
        for call in list(self._held.values()):
            if call is before:
                break
            if call.ready and not call.waiting:
                events.append(self._held.pop(call.id).update())
                self._prose.note_card()
        return events


def _steps(entries: list[Json]) -> list[tuple[str, str]]:
    return [(string(entry, "content"), string(entry, "status")) for entry in entries]


def _has_failed(update: Json) -> bool:
    """Codex says so here, then sends the error as text, and ends the turn as usual."""
    status = member(member(member(update, "_meta"), "codex"), "threadStatus")
    return status.get("type") == "systemError"
