"""What comes of an answer: the turn is resumed, the next question is put, or it came too late."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import partial

from toolcards.history.memory import Showing, Turn, text_hash
from toolcards.history.rebuild import Rebuild
from toolcards.model.caller import Caller
from toolcards.model.cards import Decision
from toolcards.model.events import End, Event, Failure, Question, Start, StreamOpened
from toolcards.model.request import NO_RETRY, Request, RequestError
from toolcards.model.session import Session
from toolcards.runs import catch_up, setup
from toolcards.runs.launch import spec_for
from toolcards.runs.log import Subscriber
from toolcards.runs.recall import Recalled
from toolcards.runs.recording import Paused
from toolcards.runs.routed import RoutedRequest, work_on
from toolcards.runs.run import Run
from toolcards.runs.runs import Asker, Runs
from toolcards.runs.slots import Slot
from toolcards.store import approvals, reads
from toolcards.store.database import StoreError
from toolcards.store.store import store_unavailable

_DELETED = "The turn that asked has been deleted. Nothing was run."
_NEEDS_HISTORY = (
    "Only the user can answer this. The agent needs the whole conversation with the answer, and "
    "the store lacks its beginning."
)
_NEEDS_USER = (
    "Only the user can answer this here. Their request offered tools that may hold keys, and "
    "those are kept only in the memory of the process that asked."
)


async def answer(runs: Runs, found: Recalled, slot: Slot, reader: Subscriber) -> Run | None:
    """The user's answers, which the request ends in. Raises RequestError."""
    routed, place = found.routed, found.place
    assert place.last
    assert place.last.turn
    assert place.last.showing
    since, request = place.last.showing, routed.request
    by = f"user {request.user}".strip()
    outcome = await _decide(runs, found, place.answers, by, slot, reader)
    if isinstance(outcome, Run):
        return outcome
    turn, counted = outcome
    late = [card for card in turn.cards if card.id in place.answers and not counted]
    notices = [catch_up.too_late(card, turn) for card in late]
    reader.follows(turn.id)
    runs.spawn(_show(runs, turn, since, notices, request.message_id, slot, reader))
    return None


def ask_again(
    runs: Runs, turn: Turn, since: Showing, request: Request, slot: Slot, reader: Subscriber
) -> None:
    reader.follows(turn.id)
    runs.spawn(_show(runs, turn, since, (), request.message_id, slot, reader))


async def answer_as_admin(runs: Runs, card_id: str, decision: Decision) -> None:
    """Returns once the backend has the answers, or the turn waits for more. Raises RequestError."""
    try:
        stored = await runs.store.card(card_id)
        reply = stored[1] if stored and stored[0].card.ask else None
        ask_path = reply and partial(reads.path, tenant=reply.tenant, last=reply.id)
        path = await runs.store.run(ask_path) if ask_path else []
    except StoreError:
        raise store_unavailable() from None
    backend = reply and runs.backends.named(reply.upstream)
    if not (reply and path and backend):
        raise _closed("This call does not wait for an answer, or its upstream is gone.")
    asker = runs.askers.get(reply.id, Asker(Caller({}), ()))
    if reply.setup and reply.setup["hosted_tools"] and not asker.hosted_tools:
        raise RequestError(409, "approval_elsewhere", _NEEDS_USER)
    if path[0].lineage and reply.state == "waiting" and not backend.api.resumes_alone:
        raise RequestError(409, "approval_elsewhere", _NEEDS_HISTORY)
    request = setup.load(reply)
    request.tools += asker.hosted_tools
    routed = RoutedRequest(backend, asker.caller, reply.tenant, request, reply.view, b"")
    rebuild = Rebuild(request, backend.rules, reply.tenant)
    found = Recalled(routed, rebuild, rebuild.locate((), path))
    slot, admin = runs.slots.admit(), _Admin()
    try:
        outcome = await _decide(runs, found, {card_id: decision}, "admin", slot, admin)
    except BaseException:
        slot.close()
        raise
    if isinstance(outcome, Run):
        outcome.limit_time()
        if failure := await admin.outcome:
            raise RequestError(502, failure.code, failure.message)
        return
    slot.close()
    turn, counted = outcome
    if not counted:
        card = next(card for card in turn.cards if card.id == card_id)
        raise _closed(catch_up.fate(card, turn, user="the user"))


async def until_settled(runs: Runs, turn_id: str) -> Turn:
    """The turn, once it has ended or waits. Raises RequestError."""

    async def look() -> Turn | None:
        if not (turn := await runs.store.run(partial(reads.turn, reply_id=turn_id))):
            raise _closed(_DELETED)
        return None if turn.state == "open" else turn

    try:
        return await runs.store.until(look, turn_id)
    except StoreError:
        raise store_unavailable() from None


async def _decide(
    runs: Runs,
    found: Recalled,
    answers: Mapping[str, Decision],
    by: str,
    slot: Slot,
    reader: Subscriber,
) -> Run | tuple[Turn, bool]:
    """The run that resumes the turn, or else the turn and whether the answers counted."""
    routed, place = found.routed, found.place
    assert place.last
    assert place.last.turn
    assert place.last.showing
    found = found if routed.backend.api.resumes_alone else await found.whole(runs)
    history = await found.history(runs)
    slot.turn_id = place.last.turn.id
    if not (decided := await runs.answer(slot.turn_id, answers, by)):
        raise _closed(_DELETED)
    reply, rows = decided.reply, decided.cards
    turn = reply.turn([row.card for row in rows])
    if not decided.resumes:
        slot.turn_id = ""
        return turn, decided.counted
    # The backend is only ever told "once".
    history.decisions = {
        card.tool_use_id or "": "yes" if card.approval == "allowed" else "no"
        for card in turn.cards
        if card.id in (reply.asked or ())
    }
    history = history.resuming(turn, routed.backend.rules, history.decisions)
    session = Session(turn.session, "continued", turn.handle, turn=turn.session_turn)
    try:
        outgoing = await work_on(found.is_large, lambda: routed.dump(history, session))
    except BaseException:
        runs.store.give_back(reply.id)
        raise
    reply.message_id = routed.request.message_id or reply.message_id
    spec = spec_for(runs, routed, history, reply, outgoing, slot, Paused(rows, place.last.showing))
    return runs.start(spec, reader, setup.hosted_tools(routed.request))


async def _show(
    runs: Runs,
    turn: Turn,
    since: Showing,
    notices: Sequence[Event],
    message_id: str,
    slot: Slot,
    reader: Subscriber,
) -> None:
    """A reply that only brings the user up to date."""
    with closing(slot):
        slot.on_tick = reader.tick
        reader.send([StreamOpened(), Start(), *notices])
        try:
            await slot.unless_cancelled(reader.drain())
            if turn.state == "open":
                turn = await slot.unless_cancelled(until_settled(runs, turn.id))
        except RequestError as error:
            failure = slot.cancelled or Failure("internal_error", error.message)
            await reader.finish(End(failure=failure), reached=False, cards=0)
            return
        events = catch_up.up_to_date(turn, since)
        reader.send(events)
        await reader.flush(hurried=False)
        shown = text_hash(reader.shown(0, catch_up.text_of([*notices, *events])) or "")
        left = tuple(card.id for card in turn.cards if card.is_open and turn.state == "waiting")
        asked = "".join(event.card.id for event in events if isinstance(event, Question))
        showing = Showing(shown, since.end, len(turn.text), len(turn.cards), left, asked)
        # If this is lost, the user's next answer only brings the same reply again.
        with suppress(StoreError):
            await runs.store.run(lambda c: approvals.add_showing(c, turn.id, showing, message_id))
        await reader.finish(End("stop"), reached=False, cards=0)


def _closed(message: str) -> RequestError:
    return RequestError(409, "approval_closed", message, NO_RETRY)


class _Admin(Subscriber):
    """Learns whether the backend took the answer. The user is shown the rest later."""

    def __init__(self) -> None:
        self.outcome: asyncio.Future[Failure | None] = asyncio.get_running_loop().create_future()

    def accepted(self, headers: Mapping[str, str]) -> None:
        if not self.outcome.done():
            self.outcome.set_result(None)

    async def finish(self, end: End, *, reached: bool, cards: int) -> None:
        if not self.outcome.done():
            self.outcome.set_result(end.failure)
