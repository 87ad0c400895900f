"""A turn's tool calls, gathered from updates that each hold only what has changed.

An agent may use one `toolCallId` for several calls, and may ask about one call twice. Each of those
is a `Call` with an id of its own, so that an answer names exactly one request for permission.
"""

from collections import defaultdict

from toolcards.jsontext import Json, member, string, well_formed
from toolcards.model.cards import Ask, State
from toolcards.model.events import CallUpdate
from toolcards.protocols.acp import NAME
from toolcards.protocols.acp.description import Description
from toolcards.protocols.acp.output import Outcome, Output
from toolcards.protocols.acp.quirks import Quirks

_ENDS = ("completed", "failed")
_ASKED_TWICE = "The agent asked twice about this call. Its other card has the result."


def parent_of(update: Json) -> str:
    meta = member(update, "_meta")
    return string(member(meta, "claudeCode"), "parentToolUseId") or string(meta, "parentToolCallId")


class Call:
    def __init__(self, call_id: str, description: Description, quirks: Quirks) -> None:
        self.id = call_id
        self.description = description
        self.parent_id = ""
        # Whether it has a card, and whether it has changed since it was last looked at.
        self.shown = False
        self.changed = True
        # Whether the agent asked about it, and the answer once that is given.
        self.requested = False
        self.allowed: bool | None = None
        # False if its end may have been that of another call with the same `toolCallId`.
        self.certain = True
        self._quirks = quirks
        self._status = ""
        self._output = Output()
        # The name and input that the user was asked about.
        self._asked: tuple[str, Json | None] | None = None
        self._twin_of: Call | None = None

    def merge(self, update: Json) -> None:
        before, status = self.description.arguments, string(update, "status")
        # Until then, its content describes it.
        runs = self.ended or status in ("in_progress", *_ENDS) or self.started or self.allowed
        if not (self.ended and status != "failed"):
            self._status = status or self._status
        self.description.merge(update)
        self.changed |= self.description.arguments != before
        self.parent_id = parent_of(update) or self.parent_id
        self._output.merge(update)
        if not runs or (self.description.is_draft and not self.ended):
            self._output.forget_content()

    def end_with(self, twin: "Call") -> None:
        self._status, self._twin_of = twin._status, twin

    @property
    def waiting(self) -> bool:
        return self.requested and self.allowed is None and not self.ended

    @property
    def started(self) -> bool:
        return self._status == "in_progress"

    @property
    def ended(self) -> bool:
        return self._status in _ENDS

    @property
    def ready(self) -> bool:
        """Whether its arguments may be whole. Claude never says that a call has started."""
        about = self.description
        if about.is_draft and not about.arguments:
            return False
        # The last argument of these takes long to write. Their content comes with it.
        slow = about.kind in ("edit", "think") and not about.has_content
        return self.started or (bool(about.arguments or about.command) and not slow)

    @property
    def progress(self) -> str:
        return "" if self.waiting else self._output.so_far

    @property
    def outcome(self) -> Outcome:
        if self._twin_of:
            return self._twin_of.outcome._replace(result=_ASKED_TWICE, files=())
        is_command = self.description.kind == "execute" and not self.description.is_mcp
        is_invalid = frozenset(self.description.arguments or ()) == self._quirks.invalid_call_keys
        outcome = self._output.outcome(
            failed=self._status == "failed" or is_invalid,
            needs_exit_code=is_command and not self._quirks.fails_on_exit_code,
        )
        return outcome if self.certain else outcome._replace(known=False)

    def update(self, outcome: Outcome | None = None) -> CallUpdate:
        """Its card, which is running unless it is given an outcome."""
        self.shown = True
        name, arguments = self._asked or (self.description.name, None)
        running: State = "running"
        return CallUpdate(
            dialect=NAME,
            state=outcome.state if outcome else running,
            tool_use_id=self.id,
            name=name,
            input=self.description.input if arguments is None else arguments,
            result=outcome.result if outcome else None,
            progress=None if self.ended else self.progress or None,
            parent_id=self.parent_id or None,
            attachments=outcome.files if outcome else (),
            outcome_known=outcome.known if outcome else True,
        )

    def question(self, ask: Ask) -> CallUpdate:
        """From here on the card stays as it was shown. Only unknown arguments can still come."""
        self.shown = True
        name, arguments = self.description.name, self.description.input
        self._asked = name, arguments if ask.arguments_known else None
        return CallUpdate(
            dialect=NAME,
            state="pending",
            tool_use_id=self.id,
            name=name,
            input=arguments,
            approval="asked",
            ask=ask,
            parent_id=self.parent_id or None,
        )


class Calls:
    """Says which call a message is about."""

    def __init__(self, quirks: Quirks) -> None:
        self._quirks = quirks
        # By `toolCallId`, oldest first.
        self._calls: defaultdict[str, list[Call]] = defaultdict(list)
        self._ids: set[str] = set()
        # What updates alone said of a call that was then asked about.
        self._announced: dict[str, Description] = {}

    def __bool__(self) -> bool:
        return bool(self._ids)

    def latest(self, call_id: str) -> Call | None:
        return self._calls[call_id][-1] if self._calls.get(call_id) else None

    def of_update(self, call_id: str, update: Json) -> Call:
        status, arguments = update.get("status"), update.get("rawInput")
        # Other arguments than those that were asked about are another call's.
        fitting = [
            call
            for call in self._calls[call_id]
            if not ((call.requested or call.ended) and call.description.contradicts(arguments))
        ]
        is_announced = update.get("sessionUpdate") == "tool_call" and status not in _ENDS
        unended = [call for call in fitting if not call.ended]
        if is_announced:
            unended = [call for call in unended if call.allowed is not False]
        if not unended:
            return fitting[-1] if fitting and not is_announced else self._add(call_id)
        refused = [call for call in unended if call.allowed is False]
        running = [call for call in unended if not call.waiting and call.allowed is not False]
        if status == "failed" and refused:
            return refused[0]
        call = (running or unended)[0]
        if status in _ENDS:
            call.certain = all(_same(call, other) for other in running)
        return call

    def of_request(self, call_id: str, asked: Json) -> Call:
        """Each request gets a call that no other has, and takes nothing from another request."""
        calls = self._calls[call_id]
        call = next((call for call in calls if not (call.requested or call.ended)), None)
        if call and not call.description.contradicts(asked.get("rawInput")):
            self._announced[call_id] = call.description.copy()
        elif call and not call.shown:
            call.description = Description(self._quirks)
        else:
            before = self._announced.get(call_id)
            is_again = before and before.fits(asked) and not calls[-1].ended
            call = self._add(call_id, before.copy() if before and is_again else None)
        call.description.merge_request(asked)
        call.parent_id = parent_of(asked) or call.parent_id or calls[0].parent_id
        call.requested = True
        return call

    def twins(self, call_id: str, ended: Call) -> list[Call]:
        """The other allowed requests for the same call, which the agent ends only once."""
        others = (call for call in self._calls[call_id] if call.allowed and not call.ended)
        return [call for call in others if _same(ended, call)]

    def _add(self, call_id: str, description: Description | None = None) -> Call:
        own_id, count = well_formed(call_id), len(self._calls[call_id])
        while own_id in self._ids:
            count += 1
            own_id = f"{well_formed(call_id)}-{count}"
        self._ids.add(own_id)
        call = Call(own_id, description or Description(self._quirks), self._quirks)
        self._calls[call_id].append(call)
        return call


def _same(one: Call, other: Call) -> bool:
    first, second = one.description, other.description
    if first.arguments and second.arguments:
        return not first.contradicts(second.arguments)
    return first.input == second.input
