"""A client's request with its backend: its history, its recording and what is to be sent."""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from toolcards import markup
from toolcards.backends.backend import Backend
from toolcards.history.memory import tenant_of
from toolcards.history.rebuild import History, Rebuild
from toolcards.model.caller import Caller
from toolcards.model.events import Event, Start
from toolcards.model.request import Request
from toolcards.model.session import Session
from toolcards.protocols.api import Outgoing
from toolcards.runs.approvals import closed
from toolcards.runs.pipeline import Pipeline
from toolcards.runs.questions import question
from toolcards.runs.recording import PROMPT_KEPT, Recording, mint_card_id
from toolcards.runs.runtime import Runtime
from toolcards.store.rows import ReplyRow

T = TypeVar("T")

# A request of more bytes is worked on in a thread, so that other streams keep flowing.
LARGE_BODY = 256 * 1024


async def work_on(body: bytes, work: Callable[[], T]) -> T:
    """Run work whose cost grows with the size of a request."""
    return await asyncio.to_thread(work) if len(body) > LARGE_BODY else work()


def new_token() -> str:
    """Ids in the order of time lie together in the store's indexes. This one is no secret."""
    return f"{time.time_ns() >> 20:011x}{random.getrandbits(52):013x}"


@dataclass
class Turn:
    """A request and the backend that is to answer it. Nothing here contacts that backend."""

    runtime: Runtime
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
        store, request, rules = self.runtime.store, self.request, self.backend.rules
        rebuild = await work_on(self.received, lambda: Rebuild(request, rules, self.tenant))
        stored = await store.recall(
            self.tenant, request.conversation, rebuild.card_ids, rebuild.fingerprints, rebuild.texts
        )
        history = await work_on(self.received, lambda: rebuild.finish(stored, self.runtime.limits))
        if history.finished:
            store.fill_results(history.finished)
        return history

    def dump(self, history: History, session: Session) -> Outgoing:
        backend, session = self.backend, replace(session, reply=self.reply_id)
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
            owner=self.runtime.store.peers.me,
        )
        pipeline = Pipeline(markup.grammar(upstream.dialects), self.runtime.limits, mint_card_id)
        return Recording(self.runtime, reply, history.prompt, pipeline, task=request.task)

    def next_question(self, history: History) -> list[Event] | None:
        """If the history ends in only some of the answers that a reply asked for."""
        asked = history.asked
        if not (asked and asked.decisions) or asked.passed:
            return None
        if not history.last or any(card.approval != "asked" for card in asked.cards):
            raise closed()
        return [Start(), question(asked.undecided[0])] if asked.undecided else None

    @property
    def is_local_task(self) -> bool:
        return (
            self.request.task and (self.backend.settings.tasks or self.backend.api.tasks) == "local"
        )
