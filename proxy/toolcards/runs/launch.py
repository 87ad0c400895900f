"""Starting the run of a new turn: in which session, and with which request."""

import time
from dataclasses import replace

from toolcards import markup
from toolcards.backends.sessions import SessionChooser
from toolcards.history.locate import Place, Seen
from toolcards.history.memory import Turn
from toolcards.history.rebuild import History, Rebuild
from toolcards.jsontext import Json
from toolcards.model.cards import Decision
from toolcards.model.events import Event
from toolcards.model.session import Session
from toolcards.protocols.api import Outgoing
from toolcards.runs import catch_up, setup
from toolcards.runs.activity import RebuildReport
from toolcards.runs.log import Subscriber
from toolcards.runs.pipeline import Pipeline
from toolcards.runs.recall import Recalled
from toolcards.runs.recording import Paused, Recording, mint_card_id
from toolcards.runs.routed import RoutedRequest, work_on
from toolcards.runs.run import Run, RunSpec
from toolcards.runs.runs import Runs
from toolcards.runs.slots import Slot
from toolcards.store import sessions
from toolcards.store.database import StoreError
from toolcards.store.rows import ReplyRow
from toolcards.store.store import store_unavailable


async def launch(runs: Runs, found: Recalled, slot: Slot, reader: Subscriber) -> Run:
    routed, rebuild, place = found.routed, found.rebuild, found.place
    history = await found.history(runs)
    reply = _new_row(runs, routed, rebuild, place)
    slot.turn_id = reply.id
    last = place.turn if place.last and rebuild.is_as_stored(place.last) else None
    chooser = SessionChooser(
        routed.backend, routed.caller, routed.request, reply, last, _parent_handle(place, reply)
    )

    async def dump_in(session: Session) -> tuple[Session, Outgoing]:
        nonlocal found, history
        api, handle = routed.backend.api, session.handle if session.origin == "continued" else {}
        if found.rebuild.is_partial and not api.needs_only_new(routed.request, handle, history):
            found = await found.whole(runs)
            history = await found.history(runs)
        outgoing = await work_on(found.is_large, lambda: routed.dump(history, session))
        outgoing.headers.update(chooser.headers(session))
        return session, outgoing

    try:
        session, outgoing = await dump_in(await _session(runs, routed, chooser, slot))
    except BaseException:
        if chooser.has_claimed:
            runs.store.queue.submit(lambda c: sessions.withdraw(c, reply.id), [reply.id])
        raise
    if not routed.request.task and _passes_question(routed, place, session):
        by = "next message" if place.turn and place.turn.state == "waiting" else "edit"
        await runs.refuse_all(routed.tenant, reply.conversation, by)
    reply = reply.in_session(session)
    reply.context = outgoing.context
    spec = spec_for(runs, routed, history, reply, outgoing, slot)
    if session.origin == "continued" or session.handle:
        spec = replace(spec, in_new_session=lambda: dump_in(chooser.branch()))
    spec = replace(spec, lead=() if routed.request.task else _lead(place))
    return runs.start(spec, reader, setup.hosted_tools(routed.request))


def spec_for(
    runs: Runs,
    routed: RoutedRequest,
    history: History,
    reply: ReplyRow,
    outgoing: Outgoing,
    slot: Slot,
    paused: Paused | None = None,
) -> RunSpec:
    backend, limits = routed.backend, runs.limits
    for change in history.changes:
        runs.metrics.history_repairs.labels(change.kind).inc()
    report = RebuildReport(reply.id, history.changes, routed.received, outgoing.body)
    runs.activity.note_rebuild(report)

    def with_decisions(turn: Turn, decisions: dict[str, Decision]) -> Outgoing:
        resuming = history.resuming(turn, backend.rules, decisions)
        return routed.dump(resuming, Session(turn.session, "continued", turn.handle))

    asks = backend.api.asks_approval
    recording = Recording(
        runs.store,
        runs.metrics,
        reply,
        Pipeline(markup.grammar(backend.settings.dialects), limits, mint_card_id),
        approval_seconds=limits.approval_seconds,
        task=routed.request.task,
        setup=setup.dump(routed.request) if asks else None,
        paused=paused,
    )
    return RunSpec(
        slot=slot,
        backend=backend,
        caller=routed.caller,
        recording=recording,
        outgoing=outgoing,
        repairs=len(history.changes),
        with_decisions=with_decisions if asks else None,
    )


async def _session(
    runs: Runs, routed: RoutedRequest, chooser: SessionChooser, slot: Slot
) -> Session:
    async def refuse(turn_id: str) -> None:
        await runs.answer(turn_id, None, "next message")

    try:
        return await chooser.choose(runs.store, refuse, slot.unless_cancelled)
    except StoreError:
        if routed.backend.api.has_workspace:
            raise store_unavailable() from None
        return chooser.branch()


def _new_row(runs: Runs, routed: RoutedRequest, rebuild: Rebuild, place: Place) -> ReplyRow:
    request = routed.request
    known = (one.turn for one in reversed(place.entries) if isinstance(one, Seen) and one.turn)
    parent = next(known, None)
    return ReplyRow(
        id=routed.reply_id,
        tenant=routed.tenant,
        user_id=request.user,
        user_name=routed.caller.user_name,
        conversation=request.conversation
        or (parent.conversation if parent else f"chat_{routed.token}"),
        model=request.model,
        view=routed.view,
        upstream=routed.backend.settings.name,
        prompt=rebuild.prompt or (parent.prompt if parent and request.previous else ""),
        parent=parent.id if parent else None,
        message_id="" if request.task else request.message_id,
        place=rebuild.place,
        lineage=rebuild.lineage,
        started_at=time.time(),
        owner=runs.store.peers.me,
    )


def _parent_handle(place: Place, reply: ReplyRow) -> Json:
    turns = (one.turn for one in reversed(place.entries) if isinstance(one, Seen) and one.turn)
    return next((t.handle for t in turns if t.handle and t.upstream == reply.upstream), {})


def _passes_question(routed: RoutedRequest, place: Place, session: Session) -> bool:
    """Whether a question may still be waiting in a part of the conversation that is left behind."""
    may_ask = routed.backend.api.asks_approval and routed.backend.settings.permissions == "ask"
    waits = bool(place.turn and place.turn.state == "waiting")
    return waits or (may_ask and session.origin == "branched")


def _lead(place: Place) -> list[Event]:
    seen = place.last
    if not (seen and seen.turn and seen.showing) or seen.edits:
        return []
    has_ended = seen.turn.state not in ("open", "waiting")
    return catch_up.before_next_turn(seen.turn, seen.showing) if has_ended else []
