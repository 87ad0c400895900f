"""A reply that outlives its request, and that any number of readers can join at any replica.

Its frames are encoded once and numbered. They go to the store on each tick, and then leave memory.
A reader has only a position, so one that is slow holds up nobody: it just reads from the store.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, closing, suppress
from functools import partial

import sqlalchemy as sa

from toolcards.history.memory import hash_of, tenant_of
from toolcards.jsontext import Json
from toolcards.model.events import End, Event
from toolcards.model.request import Incoming
from toolcards.protocols import sse
from toolcards.protocols.parts import PartsEncoder
from toolcards.runs import turns
from toolcards.runs.log import Subscriber
from toolcards.runs.routed import RoutedRequest
from toolcards.runs.slots import CLIENT_LEFT, Slot
from toolcards.server.http import Http
from toolcards.server.response import STREAM_HEADERS
from toolcards.server.services import Services
from toolcards.store import responses
from toolcards.store.database import StoreError
from toolcards.store.responses import Kept
from toolcards.store.store import Store, store_unavailable

LOST = "The rest of this reply is not stored. The proxy may have stopped while it ran."
_FRAME_END = b"\n\n"
_FRAMES_PER_WRITE = 500
_STOPPED = "The app stopped the turn."


def name_for(http: Http, view: str, called: str) -> str:
    """A user who is named only in a body is not named when their app asks again."""
    user = Incoming({}, b"", http.headers, {}).user()
    return hash_of(tenant_of(http.caller.keys, user), view, called)


class Broadcast(Subscriber):
    def __init__(
        self, store: Store, kept: Kept, encoder: PartsEncoder, document: Callable[[], Json | None]
    ) -> None:
        """`document` gives what is to be kept beside the frames."""
        self.kept = kept._replace(owner=store.peers.me)
        self.document = document
        self.ended = asyncio.Event()
        self.news = asyncio.Event()
        # The frames from the position `first` on.
        self.first = 0
        self.frames: list[bytes] = []
        self._store = store
        self._encoder = encoder
        # How many frames have been queued for the store, and how many it has taken.
        self._queued = self._taken = 0

    def follows(self, turn_id: str) -> None:
        self.kept = self.kept._replace(reply_id=turn_id)
        self._add(self._encoder.begin())
        self._save()

    def send(self, events: list[Event]) -> bool:
        self._add(b"".join(map(self._encoder.encode, events)))
        return True

    def shown(self, choice: int, text: str) -> str:
        return self._encoder.shown(choice, text)

    def tick(self, now: float) -> None:
        del self.frames[: self._taken - self.first]
        self.first = max(self.first, self._taken)
        if data := b"".join(self.frames[self._queued - self.first :]):
            position, self._queued = self._queued, self.first + len(self.frames)
            write = partial(self._write, position=position, data=data, end=self._queued)
            self._store.queue.submit(write, [self.kept.reply_id], len(data))

    async def finish(self, end: End, *, reached: bool, cards: int) -> None:
        """Readers get the last frames only when the store has them."""
        last, self.kept = self._encoder.encode(end), self.kept._replace(owner=None)
        self.tick(0)
        write = partial(self._write, position=self._queued, data=last, end=0)
        self._store.queue.submit(write, size=len(last))
        self._save()
        await self._store.queue.flush()
        self.ended.set()
        self._add(last)

    def _add(self, data: bytes) -> None:
        if data:
            self.frames += _split(data)
            self.news.set()
            self.news.clear()

    def _save(self) -> None:
        kept = self.kept._replace(document=self.document())
        self._store.queue.submit(partial(responses.save, kept=kept), [kept.reply_id])

    def _write(self, connection: sa.Connection, position: int, data: bytes, end: int) -> None:
        responses.add_frames(connection, self.kept.id, position, data)
        self._taken = max(self._taken, end)


class Broadcasts:
    """Those of one route."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._store = services.store
        # By name.
        self.live: dict[str, Broadcast] = {}

    async def start(self, http: Http, routed: RoutedRequest, slot: Slot, one: Broadcast) -> Kept:
        """From here on the turn runs whatever becomes of `http`. Raises RequestError."""
        runs = self._services.runs
        if run := await turns.take(runs, routed, slot, one):
            http.logged["upstream"] = routed.backend.settings.name
            run.limit_time()
            run.recording.keep()
        http.socket.on_close(None)
        self.live[one.kept.name] = one
        runs.spawn(self._forget(one))
        await self._store.queue.flush()
        return one.kept

    async def find(self, name: str) -> tuple[Kept, bool] | None:
        """The newest of that name, and whether it is under way. Raises RequestError."""
        if live := self.live.get(name):
            return live.kept._replace(document=live.document()), not live.ended.is_set()

        def look(connection: sa.Connection) -> tuple[Kept, bool] | None:
            kept = responses.newest(connection, name)
            return kept and (kept, self._is_alive(connection, kept.owner))

        await self._store.queue.flush()
        return await self._store.run_or_refuse(look)

    async def stop(self, http: Http, kept: Kept) -> None:
        """Returns when it has ended. Raises RequestError."""

        async def look() -> bool | None:
            return None if await self._store.run(partial(self._runs_on, kept=kept)) else True

        with closing(self._services.slots.admit()) as slot:
            http.socket.on_close(partial(slot.cancel, CLIENT_LEFT))
            try:
                await self._services.runs.cancel(kept.reply_id, _STOPPED)
                live = self._live(kept)
                ending = live.ended.wait() if live else self._store.until(look)
                await slot.unless_cancelled(ending)
            except StoreError:
                raise store_unavailable() from None

    async def read(
        self,
        http: Http,
        kept: Kept,
        position: int,
        headers: Mapping[str, str],
        lost: Callable[[int], bytes],
    ) -> None:
        """Stream from `position` on. `lost` makes the frame for where the rest is missing."""
        with closing(self._services.slots.admit()) as slot:
            http.socket.on_close(partial(slot.cancel, CLIENT_LEFT))
            await http.start(200, {**STREAM_HEADERS, **headers})
            async with slot.cancellable(), aclosing(self._pieces(kept, position, lost)) as pieces:
                async for data in pieces:
                    slot.active = True
                    if not http.socket.write_chunk(data):
                        await http.socket.drain()
                await http.send({"type": "http.response.body", "body": b""})

    async def _pieces(
        self, kept: Kept, position: int, lost: Callable[[int], bytes]
    ) -> AsyncGenerator[bytes]:
        while True:
            try:
                async with asyncio.timeout(self._services.config.limits.heartbeat_seconds):
                    frames = await self._next(kept, position)
            except TimeoutError:
                yield sse.HEARTBEAT
                continue
            if not frames:
                yield lost(position) if frames is None else b""
                return
            position += len(frames)
            yield b"".join(frames)

    async def _next(self, kept: Kept, position: int) -> list[bytes] | None:
        """Empty at the end, and None if the rest is lost."""
        while True:
            live = self._live(kept)
            if live and position >= live.first:
                at = position - live.first
                if (frames := live.frames[at : at + _FRAMES_PER_WRITE]) or live.ended.is_set():
                    return frames
                await live.news.wait()
                continue
            with suppress(StoreError):
                look = partial(
                    self._store.browse, partial(self._stored, kept=kept, position=position)
                )
                return (await self._store.until(look, kept.reply_id))[0]
            await self._store.until_news()

    def _stored(
        self, connection: sa.Connection, kept: Kept, position: int
    ) -> tuple[list[bytes] | None] | None:
        """What `_next` gives, or None if it has to wait."""
        owner = responses.owner_of(connection, kept.id)  # first, since the last frames end it
        rows, frames = responses.frames_from(connection, kept.id, position), list[bytes]()
        for start, data in rows:
            if start > position + len(frames):
                return (frames or None,)
            frames += _split(data)[position + len(frames) - start :]
        if frames or (rows and not owner):
            return (frames,)
        return None if self._is_alive(connection, owner) else (None,)

    def _runs_on(self, connection: sa.Connection, kept: Kept) -> bool:
        return self._is_alive(connection, responses.owner_of(connection, kept.id))

    def _is_alive(self, connection: sa.Connection, owner: str | None) -> bool:
        peers = self._store.peers
        return bool(owner and (owner == peers.me or not peers.is_dead(connection, owner)))

    def _live(self, kept: Kept) -> Broadcast | None:
        live = self.live.get(kept.name)
        return live if live and live.kept.id == kept.id else None

    async def _forget(self, one: Broadcast) -> None:
        await one.ended.wait()
        while self._store.problem:  # until then only this process has its end
            await self._store.until_news()
        if self.live.get(one.kept.name) is one:
            del self.live[one.kept.name]


def _split(data: bytes) -> list[bytes]:
    return [frame + _FRAME_END for frame in data.split(_FRAME_END)[:-1]]
