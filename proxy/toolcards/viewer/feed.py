"""The live feed. A watcher is woken by news, and reads it in its own time, so no chat waits for it.

Events:
  clock    The proxy's time, once, by which the page counts a silence.
  changed  Something happened somewhere, so the page's lists are stale.
  reply    What is new in one reply of the watched conversation. The page can merge it with
           anything that it has fetched, in any order: a heading or a call is a whole snapshot with
           a `version`, and a text leaves out only blocks that this feed has sent and that cannot
           change. Reasoning is null unless it has grown.
  gone     A reply ended and was not stored.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa
from starlette.concurrency import run_in_threadpool

from toolcards.jsontext import Json, timestamp
from toolcards.model.cards import FINAL
from toolcards.model.events import Event
from toolcards.protocols import sse
from toolcards.runs.log import RunLog, Subscriber
from toolcards.server.services import Services
from toolcards.store import browse
from toolcards.store.browse import Reply
from toolcards.store.database import StoreError
from toolcards.store.rows import CardRow
from toolcards.viewer import shapes
from toolcards.viewer.prose import Prose

_SHORTEST_REST_SECONDS = 0.15
_REST_PER_WORK = 4
_LONGEST_REST_SECONDS = 2.0
_MOST_IDS = 500
_UNFINISHED = ("open", "waiting")


@dataclass
class _Sent:
    heading: Json = field(default_factory=dict)
    prose: Prose = field(default_factory=Prose)
    # None for a finished card, which cannot change and need not be kept.
    cards: dict[str, CardRow | None] = field(default_factory=dict)


class Watcher(Subscriber):
    def __init__(self, services: Services, conversation: str) -> None:
        self._services = services
        self._conversation = conversation
        # Replies committed since the last look. None stands for any.
        self._stale: set[str] | None = None
        self._sent: dict[str, _Sent] = {}
        self._finished: set[str] = set()
        self._streaming: set[str] = set()
        self._live: object = None
        self._read_at = 0.0
        self._news = asyncio.Event()
        self._logs: set[RunLog] = set()

    async def events(self) -> AsyncIterator[bytes]:
        listeners = self._services.runs.activity.listeners
        listeners.add(self._news.set)
        try:
            with self._services.store.watch(self._note):
                yield _event("clock", {"now": timestamp(time.time())})
                while True:
                    self._news.clear()
                    began = time.monotonic()
                    news = await self._look()
                    # Sleep four times as long as reading took, to leave CPU for chats.
                    rest = min(_LONGEST_REST_SECONDS, _REST_PER_WORK * (time.monotonic() - began))
                    if news:
                        yield news
                    await asyncio.sleep(max(_SHORTEST_REST_SECONDS, rest))
                    await self._news.wait()
        finally:
            listeners.discard(self._news.set)
            self._follow(set())

    def send(self, events: list[Event]) -> bool:
        self._news.set()
        return True

    def tick(self, now: float) -> None:
        self._news.set()

    def _follow(self, logs: set[RunLog]) -> None:
        for log in logs - self._logs:
            log.subscribe(self)
        for log in self._logs - logs:
            log.unsubscribe(self)
        self._logs = logs

    def _note(self, reply_ids: Sequence[str] | None) -> None:
        self._news.set()
        if reply_ids is None or self._stale is None or len(self._stale) > _MOST_IDS:
            self._stale = None
        else:
            self._stale.update(reply_ids)

    async def _look(self) -> bytes:
        live, self._read_at = self._services.runs.live, time.time()
        ours = [
            one for one in live.values() if one.recording.reply.conversation == self._conversation
        ]
        self._follow({run.log for run in ours})
        streaming = [reply for one in ours for reply in shapes.streaming(one.recording)]
        ids = {reply.row.id for reply in streaming}
        ended, self._streaming = self._streaming - ids, ids
        stale, self._stale = self._stale, set()
        refusal = next(reversed(self._services.runs.activity.refusals.values()), None)
        was, self._live = self._live, (len(live), next(reversed(live), None), refusal)
        news = _event("changed", {}) if stale != set() or was != self._live else b""
        try:
            stored = await self._load(stale if stale is None else stale - ids, ended)
        except StoreError:
            # What streams here is still shown, and the store is asked again.
            self._note(None)
            self._streaming |= ended
            stored, ended, news = [], set(), b""
        # The store is behind what streams here.
        stored = [reply for reply in stored if reply.row.id not in ids]
        if stored or streaming:
            news += await run_in_threadpool(self._updates, [*stored, *streaming])
        for reply_id in ended - {reply.row.id for reply in stored}:
            if self._services.store.problem:  # it may yet be written
                self._streaming.add(reply_id)
            else:
                self._finished -= self._sent.pop(reply_id).cards.keys()
                news += _event("gone", {"id": reply_id})
        return news

    async def _load(self, stale: set[str] | None, ended: set[str]) -> list[Reply]:
        if not self._conversation or (stale == set() and not ended):
            return []

        def load(connection: sa.Connection) -> list[Reply]:
            latest, ids = [], ended | (stale or set())
            if stale is None:
                latest = browse.latest_replies(connection, self._conversation, "", self._finished)
                ids |= {
                    key for key, sent in self._sent.items() if sent.heading["state"] in _UNFINISHED
                }
                ids -= {reply.row.id for reply in latest}
            return latest + browse.replies_among(
                connection, self._conversation, ids, self._finished
            )

        return await self._services.store.browse(load)

    def _updates(self, replies: Sequence[Reply]) -> bytes:
        return b"".join(map(self._update, replies))

    def _update(self, reply: Reply) -> bytes:
        sent = self._sent.setdefault(reply.row.id, _Sent())
        report = self._services.runs.activity.rebuilds.get(reply.row.id)
        heading = {**shapes.heading(reply), "repairs": report and len(report.changes)}
        texts = shapes.texts(reply, sent.prose)
        cards = [
            row
            for row in reply.cards
            if row.card.id not in self._finished and sent.cards.get(row.card.id) != row
        ]
        if heading == sent.heading and not texts and not cards:
            return b""
        was, sent.heading = sent.heading, heading
        if heading["reasoning"] == was.get("reasoning"):
            heading = {**heading, "reasoning": None}
        for row in cards:
            is_fixed = row.card.state in FINAL and row.card.answer != "always"  # it can be revoked
            sent.cards[row.card.id] = None if is_fixed else row
            if is_fixed:
                self._finished.add(row.card.id)
        calls = [shapes.call(row, self._services.config.tools) for row in cards]
        version = shapes.version(reply, self._read_at)
        return _event("reply", {**heading, "texts": texts, "calls": calls, "version": version})


def _event(kind: str, value: Json) -> bytes:
    return sse.encode({"event": kind, **value})
