"""The runs of one process, and the one way in which any of them starts, is answered or stopped."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from toolcards.backends.routing import Backends
from toolcards.jsontext import Json
from toolcards.model.caller import Caller
from toolcards.model.cards import Decision
from toolcards.model.events import Failure
from toolcards.model.limits import Limits
from toolcards.model.request import Tool
from toolcards.runs.activity import Activity
from toolcards.runs.log import Subscriber
from toolcards.runs.quotas import Quotas
from toolcards.runs.run import Run, RunSpec
from toolcards.runs.slots import Slot, Slots
from toolcards.store import approvals, facts, reads, writes
from toolcards.store.approvals import Decided
from toolcards.store.database import StoreError
from toolcards.store.rows import ReplyRow
from toolcards.store.store import Store, store_unavailable
from toolcards.telemetry.metrics import Metrics

log = logging.getLogger("toolcards")

_SWEEP_SECONDS = 2.0
_STOP, _STOP_KEPT_SECONDS = "stop", 30.0
_AGENTS = "agents"
_UNSTORED_SECONDS = 1.0
_MOST_ASKERS = 1000


class Asker(NamedTuple):
    """What a waiting turn's request had that is never stored, since it may hold keys."""

    caller: Caller
    hosted_tools: Sequence[Tool]


class Runs:
    def __init__(self, store: Store, backends: Backends, metrics: Metrics, limits: Limits) -> None:
        self.store = store
        self.backends = backends
        self.metrics = metrics
        self.limits = limits
        self.slots = Slots(limits)
        self.activity = Activity()
        self.quotas = Quotas(store, limits)
        # By the id of its turn. A run leaves only after the store has been given its end.
        self.live: dict[str, Run] = {}
        # For the admin's answer, by the id of a turn that asked here. Oldest first.
        self.askers: OrderedDict[str, Asker] = OrderedDict()
        self._answering = asyncio.Lock()
        # The event loop keeps no task alive by itself.
        self._tasks: set[asyncio.Task[None]] = set()

    def start(
        self, spec: RunSpec, subscriber: Subscriber, hosted_tools: Sequence[Tool] = ()
    ) -> Run:
        run = Run(spec, self.limits)
        subscriber.follows(spec.recording.reply.id)
        run.log.subscribe(subscriber)
        if not spec.recording.is_task:
            self.live[spec.recording.reply.id] = run
            self.activity.changed()
        self.spawn(self._run(run, spec.slot, Asker(spec.caller, hosted_tools)))
        return run

    def spawn(self, work: Coroutine[object, object, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def answer(
        self, turn_id: str, answers: Mapping[str, Decision] | None, by: str
    ) -> Decided | None:
        """See `approvals.decide`. Raises RequestError, and nothing has changed then."""
        store, results = self.store, list[Decided | None]()

        def decide(connection: sa.Connection) -> Decided | None:
            results.append(approvals.decide(connection, turn_id, answers, by, store.peers.me))
            return results[-1]

        def undo() -> None:
            if any(one and one.resumes for one in results):
                store.give_back(turn_id)

        # One at a time, so that undoing an answer cannot undo the next one.
        async with self._answering:
            await store.queue.flush()
            if store.problem:
                raise store_unavailable()
            try:
                decided = await store.run(decide, undo)
            except StoreError:
                raise store_unavailable() from None
        store.announce([turn_id])
        if decided and decided.reply.is_unanswered:
            await self._abandon([decided.reply])
        return decided

    async def refuse_all(self, tenant: str, conversation: str, by: str) -> None:
        """A conversation goes on without its answers. If the store is down, it learns later."""
        refuse = partial(
            approvals.refuse_all,
            tenant=tenant,
            conversation=conversation,
            by=by,
            before=time.time(),
        )
        await self.store.queue.flush()
        if not self.store.problem:
            with suppress(StoreError):
                await self._abandon(await self.store.run(refuse))
                return
        self.store.queue.submit(refuse)

    async def cancel(self, turn_id: str, why: str) -> None:
        """Stop a turn, at whichever replica it runs. Raises StoreError."""
        if run := self.live.get(turn_id):
            run.cancel(Failure("stopped", why))
        else:
            await self.store.run(lambda c: facts.put(c, _STOP, turn_id, why, _STOP_KEPT_SECONDS))

    async def agent_processes(self) -> list[Json]:
        """Those of all replicas. Raises StoreError."""

        def others(connection: sa.Connection) -> list[Json]:
            replicas = facts.names(connection, _AGENTS) - {self.store.peers.me}
            return [one for peer in replicas for one in facts.get(connection, _AGENTS, peer) or ()]

        return [*self.backends.processes.listed(), *await self.store.browse(others)]

    async def sweep_continually(self) -> None:
        while True:
            await asyncio.sleep(min(_SWEEP_SECONDS, self.limits.approval_seconds))
            if not self.store.problem:
                self.quotas.renew()
                with suppress(StoreError):
                    await self._sweep()

    async def _sweep(self) -> None:
        """End the questions that have run out, and the turns that others have asked to stop."""
        store, agents = self.store, self.backends.processes.listed()
        for young in self.live.values():
            if time.time() - young.recording.reply.started_at > _UNSTORED_SECONDS:
                young.recording.keep()

        def look(connection: sa.Connection) -> tuple[list[ReplyRow], dict[str, str], list[str]]:
            if agents:
                facts.put(connection, _AGENTS, store.peers.me, agents, 2 * _SWEEP_SECONDS)
            mine = reads.owned_by(connection, store.peers.me)
            stops = facts.names(connection, _STOP).intersection(mine)
            whys = {turn_id: facts.get(connection, _STOP, turn_id) for turn_id in stops}
            for turn_id, why in whys.items():  # the turn may run again, after an answer
                facts.release(connection, _STOP, turn_id, why)
            return approvals.expire(connection), whys, mine

        expired, stops, mine = await store.run(look)
        for turn_id, why in stops.items():
            if run := self.live.get(turn_id):
                run.cancel(Failure("stopped", why))
        # A row that a lost write left open would keep its conversation waiting for good.
        busy = {slot.turn_id for slot in self.slots.open}
        orphans = [one for one in mine if busy.isdisjoint((one, one.rpartition("_")[0]))]
        if orphans and not store.problem:
            close = partial(writes.close_replies_of, owner=store.peers.me, among=orphans)
            store.queue.submit(close, orphans)
        await self._abandon(expired)

    async def _run(self, run: Run, slot: Slot, asker: Asker) -> None:
        turn_id = run.recording.reply.id
        try:
            await run.run()
        finally:
            if self.live.get(turn_id) is run:
                del self.live[turn_id]
                self.activity.changed()
        if run.recording.reply.state == "waiting":
            self.askers[turn_id] = asker
            if len(self.askers) > _MOST_ASKERS:
                self.askers.popitem(last=False)
        elif run.recording.reply.state != "open":
            self.askers.pop(turn_id, None)
        await self.quotas.release(slot)
        await run.close()

    async def _abandon(self, refused: Sequence[ReplyRow]) -> None:
        if refused:
            self.store.announce([reply.id for reply in refused])
        for reply in refused:
            self.askers.pop(reply.id, None)
            if backend := self.backends.named(reply.upstream):
                await backend.abandon(reply.handle or {})
