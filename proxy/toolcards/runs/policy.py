"""Requests for approval that are decided without asking, so that no client sees them asked."""

from collections.abc import Sequence

from msgspec.structs import replace

from toolcards.model.answers import is_same_call, scope_of
from toolcards.model.cards import REFUSED, Ask, Card, Decision
from toolcards.model.events import CallUpdate, End, Event
from toolcards.model.ledger import Ledger

_UNFINISHED = ("pending", "running")
_NOT_ONCE = "The agent offers no way to allow this call alone, so it was refused."


class Policy:
    """Holds a reply back from its first request to its end, when all can be decided together."""

    def __init__(self, permissions: str, ledger: Ledger) -> None:
        self.held: list[Event] = []
        self._permissions = permissions
        self._ledger = ledger
        # Calls that were allowed, and that the agent lost before it ran them.
        self._owed: list[Card] = []

    @property
    def needs_grants(self) -> bool:
        return self._permissions == "ask"

    def hold(self, events: list[Event]) -> list[Event]:
        """The events that can go on now."""
        starts = (at for at, event in enumerate(events) if _asks(event) or self._may_be_owed(event))
        at = 0 if self.held else next(starts, len(events))
        self.held += events[at:]
        if self._owed and any(map(_goes_on, events[at:])) and not any(map(_asks, self.held)):
            released, self.held = self.held, []
            return events[:at] + released
        return events[:at]

    def allow_again(self) -> None:
        """The agent has lost the calls that were allowed. Each is allowed once when it asks."""
        self._owed = [card for card in self._ledger.cards if card.is_open]

    def _may_be_owed(self, event: Event) -> bool:
        """Such a call keeps its card, so it must not get a new one before the agent has asked."""
        if not (self._owed and isinstance(event, CallUpdate)) or self._ledger.find(event):
            return False
        return any(card.name == event.name for card in self._owed)

    def decide(self, grants: Sequence[Card]) -> tuple[list[Event], dict[str, Decision]]:
        """The held events, and the decisions by the backend's id of each call.

        If the user need not be asked, the reply goes on, and so its end is left out.
        """
        events, self.held = self.held, []
        if not (events and isinstance(end := events[-1], End) and not end.failure):
            return events, {}
        granted = {scope_of(card.ask): card for card in grants}
        decisions: dict[str, Decision] = {}
        for at, event in enumerate(events):
            if isinstance(event, CallUpdate) and _asks(event):
                update = events[at] = self._decide(self._whole(event), granted)
                if update.approval != "asked":
                    denied = update.approval == "denied"
                    decisions[update.tool_use_id or ""] = "no" if denied else "yes"
        return (events if any(map(_asks, events)) else events[:-1]), decisions

    def _decide(self, update: CallUpdate, granted: dict[bytes | None, Card]) -> CallUpdate:
        ask = replace(update.ask or Ask(), name=update.name, input=update.input or {})
        if self._permissions == "deny" or not ask.can_allow_once:
            by, result = ("config", REFUSED) if ask.can_allow_once else ("proxy", _NOT_ONCE)
            return replace(update, state="error", approval="denied", result=result, decided_by=by)
        allowed = replace(update, state="running", approval="allowed")
        if self._permissions == "allow":
            return replace(allowed, decided_by="config")
        if owed := next((c for c in self._owed if c.ask and is_same_call(c.ask, ask)), None):
            self._owed.remove(owed)
            if self._ledger.find(update):
                return replace(allowed, decided_by=owed.decided_by, grant=owed.grant)
            self._ledger.rename(owed, update.tool_use_id or "")
            return replace(allowed, approval=None)
        if (scope := scope_of(ask)) and (grant := granted.get(scope)):
            return replace(allowed, decided_by="always", grant=grant.id)
        return update

    def _whole(self, update: CallUpdate) -> CallUpdate:
        """With its name and input, so that what is decided is what the card will show."""
        known = self._ledger.find(update)
        name = update.name or (known.name if known else "tool")
        arguments = update.input if update.input is not None else known.input if known else {}
        return replace(update, name=name, input=arguments)


def _goes_on(event: Event) -> bool:
    ran = isinstance(event, CallUpdate) and (event.progress or event.state not in _UNFINISHED)
    return bool(ran) or isinstance(event, End)


def _asks(event: Event) -> bool:
    return type(event) is CallUpdate and event.approval == "asked"
