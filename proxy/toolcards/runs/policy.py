"""Approvals that are decided without asking: by `permissions`, or by an earlier "always"."""

from collections.abc import Callable, Collection

from msgspec.structs import replace

from toolcards.model.cards import REFUSED, Decision
from toolcards.model.events import CallUpdate, End, Event, Usage
from toolcards.protocols.api import Outgoing
from toolcards.runs.recording import Recording


class Policy:
    """Stands between a backend and the pipeline, so that a client never sees these asked."""

    def __init__(
        self,
        permissions: str,
        always_allowed: Collection[str],
        recording: Recording,
        dump_resume: Callable[[dict[str, Decision]], Outgoing],
    ) -> None:
        self._permissions = permissions
        self._always_allowed = always_allowed
        self._recording = recording
        self._dump_resume = dump_resume
        # By the backend's id of each call.
        self._decisions: dict[str, Decision] = {}
        self._user_is_asked = self._resuming = False
        # The reply's tokens so far, and those of its earlier requests. Each request counts anew.
        self._usage: Usage | None = None
        self._earlier_usage: Usage | None = None

    def filter(self, events: list[Event]) -> list[Event]:
        """If all that a reply asks is decided here, its end is left out, and it goes on."""
        passed: list[Event] = []
        for event in events:
            if isinstance(event, CallUpdate) and event.approval == "asked":
                event = self._decide(event)
            elif isinstance(event, Usage):
                earlier = self._earlier_usage
                event = self._usage = _added(earlier, event) if earlier else event
            elif isinstance(event, End) and self._decisions and not event.failure:
                self._resuming = not self._user_is_asked
            if not self._resuming:
                passed.append(event)
        return passed

    def resume_request(self) -> Outgoing | None:
        """The request that goes on with the turn, after its backend has returned."""
        if not self._resuming:
            return None
        decisions, self._decisions, self._resuming = self._decisions, {}, False
        self._earlier_usage = self._usage
        return self._dump_resume(decisions)

    def _decide(self, update: CallUpdate) -> CallUpdate:
        known = self._recording.pipeline.choices[0].ledger.find(update)
        always = (update.name or (known and known.name)) in self._always_allowed
        if self._permissions == "ask" and not always:
            self._user_is_asked = True
            return update
        call_id, denied = update.tool_use_id or "", self._permissions == "deny"
        self._decisions[call_id] = "no" if denied else "yes"
        self._recording.decided_by[call_id] = "always" if self._permissions == "ask" else "config"
        if denied:
            return replace(update, state="error", approval="denied", result=REFUSED)
        return replace(update, state="running", approval="allowed")


def _added(one: Usage, other: Usage) -> Usage:
    return Usage(
        input_tokens=(one.input_tokens or 0) + (other.input_tokens or 0),
        output_tokens=(one.output_tokens or 0) + (other.output_tokens or 0),
        cached_tokens=(one.cached_tokens or 0) + (other.cached_tokens or 0),
    )
