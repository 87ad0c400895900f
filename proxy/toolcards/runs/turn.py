"""From a client's request to a run that is ready to start."""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from toolcards import markup
from toolcards.backends.backend import Backend
from toolcards.backends.sessions import SessionChooser
from toolcards.history.memory import tenant_of
from toolcards.history.rebuild import History, Rebuild
from toolcards.model.caller import Caller
from toolcards.model.limits import Limits
from toolcards.model.request import Request
from toolcards.model.session import Session
from toolcards.protocols.api import Outgoing
from toolcards.runs.pipeline import Pipeline
from toolcards.runs.recording import PROMPT_KEPT, RebuildReport, Recorder, Recording, mint_card_id
from toolcards.runs.run import Run
from toolcards.runs.streams import Stream
from toolcards.store.rows import ReplyRow

T = TypeVar("T")

# A request of more bytes is worked on in a thread, so that other streams keep flowing.
_LARGE_BODY = 256 * 1024


async def work_on(body: bytes, work: Callable[[], T]) -> T:
    """Run work whose cost grows with the size of a request."""
    return await asyncio.to_thread(work) if len(body) > _LARGE_BODY else work()


def new_token() -> str:
    """Ids in the order of time lie together in the store's indexes. This one is no secret."""
    return f"{time.time_ns() >> 20:011x}{random.getrandbits(52):013x}"


@dataclass
class Turn:
    """A request and the backend that is to answer it. Nothing here contacts that backend."""

    recorder: Recorder
    limits: Limits
    backend: Backend
    caller: Caller
    request: Request
    # The name of the client's view, and the body that it sent.
    view: str
    received: bytes
    token: str = field(default_factory=new_token)

    def __post_init__(self) -> None:
        self.reply_id = f"reply_{self.token}"
        self.tenant = tenant_of(self.caller.keys, self.request.user)

    async def rebuild_history(self) -> History:
        store, request, rules = self.recorder.store, self.request, self.backend.rules
        rebuild = await work_on(self.received, lambda: Rebuild(request, rules, self.tenant))
        stored = await store.recall(
            self.tenant, request.conversation, rebuild.card_ids, rebuild.fingerprints
        )
        history = await work_on(self.received, lambda: rebuild.finish(stored, self.limits))
        if history.finished:
            store.fill_results(history.finished)
        return history

    def dump(self, history: History, session: Session) -> Outgoing:
        backend = self.backend
        return backend.api.dump_request(self.request, history, backend.settings, session)

    def recording(self, history: History) -> Recording:
        request, upstream = self.request, self.backend.settings
        reply = ReplyRow(
            id=self.reply_id,
            tenant=self.tenant,
            user_id=request.user,
            conversation=history.conversation or f"chat_{self.token}",
            model=request.model,
            view=self.view,
            upstream=upstream.name,
            prompt=history.prompt[:PROMPT_KEPT],
            lineage=history.lineage,
            started_at=time.time(),
            owner=self.recorder.store.peers.me,
        )
        pipeline = Pipeline(markup.grammar(upstream.dialects), self.limits, mint_card_id)
        return Recording(self.recorder, reply, history.prompt, pipeline, task=request.task)

    async def prepare(self, stream: Stream, history: History, recording: Recording) -> Run:
        """Take a place in a session, and make the request for it."""
        chooser = SessionChooser(self.backend, self.caller, self.request, history, recording.reply)

        def dump_in(session: Session) -> Outgoing:
            recording.reply = recording.reply.in_session(session)
            outgoing = self.dump(history, session)
            outgoing.headers.update(chooser.headers(session))
            recording.reply.context = outgoing.context
            return outgoing

        session = await chooser.choose(self.recorder.store, lambda: bool(stream.cancelled))
        try:
            outgoing = await work_on(self.received, lambda: dump_in(session))
        except Exception:
            recording.withdraw()
            raise
        for change in history.changes:
            self.recorder.metrics.history_repairs.labels(change.kind).inc()
        report = RebuildReport(self.reply_id, history.changes, self.received, outgoing.body)
        self.recorder.activity.note_rebuild(report)
        is_held = session.origin == "continued" or session.handle
        in_new_session = (lambda: dump_in(chooser.branch())) if is_held else None
        return Run(stream, self.backend, outgoing, self.caller, in_new_session)
