"""Starting the run of a turn: in which session, with which request, and what it may ask."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from toolcards.backends.sessions import SessionChooser
from toolcards.history.approvals import Asked
from toolcards.history.memory import lineage
from toolcards.history.rebuild import History
from toolcards.model.cards import Decision
from toolcards.model.events import End, Event
from toolcards.model.messages import decision_message
from toolcards.model.request import NO_RETRY, RequestError
from toolcards.model.session import Session
from toolcards.protocols.api import Outgoing
from toolcards.runs import questions
from toolcards.runs.activity import RebuildReport
from toolcards.runs.approvals import closed
from toolcards.runs.policy import Policy
from toolcards.runs.recording import Recording
from toolcards.runs.run import Client, Run
from toolcards.runs.streams import Stream
from toolcards.runs.turn import Turn, new_token, work_on

_ELSEWHERE = (
    "This request for approval can be answered only in the conversation that it was made in, and "
    "with the model that made it. Nothing was run."
)


async def launch(turn: Turn, history: History, stream: Stream, client: Client, by: str = "") -> Run:
    """`by` names who gave the answers that the history ends in, if that was not its user."""
    recording, by = turn.recording(history), by or f"user {turn.request.user}".strip()
    reply, approvals = recording.reply, turn.runtime.approvals
    chooser = SessionChooser(turn.backend, turn.caller, turn.request, history, reply)
    if history.asked and history.decisions:
        if not chooser.may_continue:
            raise RequestError(409, "approval_elsewhere", _ELSEWHERE, NO_RETRY)
        await approvals.accept(history.asked, by)
    session = await chooser.choose(turn.runtime.store, lambda: bool(stream.cancelled))

    def dump_in(session: Session) -> Outgoing:
        recording.reply = recording.reply.in_session(session)
        outgoing = turn.dump(history, session)
        outgoing.headers.update(chooser.headers(session))
        recording.reply.context = outgoing.context
        return outgoing

    try:
        outgoing = await work_on(turn.received, lambda: dump_in(session))
        if history.decisions and session.origin != "continued":
            raise closed()
    except Exception:
        recording.withdraw()
        if history.asked and history.decisions:  # the answer is spent, so no time-out will come
            await turn.backend.abandon(history.asked.reply.handle)
        raise
    _report(turn, history, outgoing)
    run = Run(stream, turn.backend, outgoing, turn.caller, turn.runtime.limits)
    if history.asked and history.decisions:
        recording.decided_by.update(dict.fromkeys(history.decisions, by))
        run.opening = questions.reopened(history.asked.reply.cards, history.asked.decisions)
    elif session.origin == "continued" or session.handle:
        run.in_new_session = lambda: dump_in(chooser.branch())
    asks = turn.backend.api.asks_approval
    passed = bool(history.asked and history.asked.passed) or chooser.passes_question
    edited = asks and bool(history.asked or session.origin == "branched")
    if (passed or edited) and not (history.decisions or turn.request.task):
        cause = "next message" if passed else "edit"
        await approvals.refuse_conversation(turn.tenant, reply.conversation, cause)
    if asks:
        _allow_questions(run, turn, history, session, recording)
    run.attach(client, recording)
    run.start()
    return run


def _report(turn: Turn, history: History, outgoing: Outgoing) -> None:
    for change in history.changes:
        turn.runtime.metrics.history_repairs.labels(change.kind).inc()
    report = RebuildReport(turn.reply_id, history.changes, turn.received, outgoing.body)
    turn.runtime.activity.note_rebuild(report)


def _allow_questions(
    run: Run, turn: Turn, history: History, session: Session, recording: Recording
) -> None:
    """From here on the run holds its request, since an answer may have to send it again."""
    backend = turn.backend
    always = set(
        history.last.always_allowed if history.last and session.origin == "continued" else ()
    )
    if history.asked and not backend.api.remembers_always:
        answers = history.asked.decisions
        always.update(c.name for c in history.asked.cards if answers.get(c.id) == "always")
    recording.reply.always_allowed = sorted(always) or None

    def dump_resume(decisions: dict[str, Decision]) -> Outgoing:
        so_far = recording.remembered()
        resumed = history.with_reply(so_far, backend.rules, decisions)
        return turn.dump(resumed, Session(recording.reply.session, "continued", so_far.handle))

    if backend.settings.permissions != "ask" or always:
        run.policy = Policy(backend.settings.permissions, always, recording, dump_resume)
    resume = partial(_resume_for_admin, turn, history, recording)
    run.on_question = lambda: turn.runtime.approvals.wait(recording.reply, backend, resume)


async def _resume_for_admin(
    turn: Turn, history: History, recording: Recording, decisions: dict[str, Decision]
) -> None:
    reply = recording.remembered()
    asked = Asked.of(reply)
    assert asked
    asked.decisions = decisions
    resumed = history.with_reply(reply, turn.backend.rules, asked.by_backend_id())
    card_id, decision = list(decisions.items())[-1]
    resumed = replace(
        resumed,
        asked=asked,
        prompt=decision_message(decision, card_id).text,
        conversation=reply.conversation,
        lineage=lineage([*history.lineage.split(), reply.fingerprint]),
    )
    stream = turn.runtime.streams.admit()
    try:
        await launch(replace(turn, token=new_token()), resumed, stream, _Nobody(), "admin")
    except BaseException:
        stream.close()
        raise


class _Nobody:
    """The client of a run whose reply is only stored."""

    upstream_headers: Mapping[str, str] = {}

    def send(self, events: list[Event]) -> bool:
        return True

    async def drain(self) -> None:
        return

    async def flush(self, *, hurried: bool) -> None:
        return

    def shown(self, choice: int, text: str) -> str:
        return text

    def tick(self, now: float) -> None:
        return

    async def finish(self, end: End, *, reached: bool, cards: int) -> None:
        return
