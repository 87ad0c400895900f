"""The sessions that are open, each with its workspace's lock and a process of its own.

A session is in use while a run holds it. Otherwise it can be closed at any time, even with a
question open, since all that is needed to go on is in its workspace and in the handle.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from toolcards.backends.acp.agent import Agent
from toolcards.backends.acp.host import Host, Setup
from toolcards.jsontext import Json, dumps, loads, timestamp
from toolcards.model.limits import Limits
from toolcards.workspaces.files import remove, replace_file
from toolcards.workspaces.programs import WorkspaceError
from toolcards.workspaces.workspace import LOCK_POLL_SECONDS, BusyError, Workspace

log = logging.getLogger("toolcards")

_T = TypeVar("_T")
# Other replicas and processes can signal only through files, so an open session looks at those.
_LOOK_SECONDS = 0.25
# An answer from the config or from "always" comes at once, and should find the process that asked.
_ANSWER_SECONDS = 2.0


class OpenSession:
    def __init__(self, setup: Setup, workspace: Workspace, processes: "Processes") -> None:
        self.workspace = workspace
        self.host = Host(setup, workspace)
        self.agent: Agent | None = None
        # Since when no run holds it.
        self.idle_since: float | None = None
        self.closing: asyncio.Task[None] | None = None
        self.turn = ""
        self._began = time.time()
        self._setup = setup
        self._unheard = workspace.folder / "unheard.json"
        self._processes = processes
        # One thread, so that work which a cancelled run left ends before the session closes.
        self._thread = ThreadPoolExecutor(1, "workspace")
        self._watching = asyncio.create_task(self._watch())

    async def blocking(self, work: Callable[[], _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def lock(self) -> None:
        """Whoever holds the workspace gives it up once it is idle. Raises BusyError."""
        deadline = time.monotonic() + self._setup.limits.agent_start_seconds
        while not self.workspace.lock.try_to_take():
            if time.monotonic() > deadline:
                raise BusyError
            await asyncio.sleep(LOCK_POLL_SECONDS)

    async def start(self) -> Agent:
        """It must have been admitted."""
        await self.blocking(self.host.prepare)
        self.agent = Agent(self._setup, self.host)
        with suppress(FileNotFoundError):
            self.agent.unheard = loads(self._unheard.read_bytes())
            self._unheard.unlink()
        await self.agent.start()
        return self.agent

    def listed(self) -> Json:
        asks = self.agent and self.agent.is_asking
        state = "working" if self.idle_since is None else "asking" if asks else "idle"
        named = {"upstream": self._setup.upstream.name, "workspace": self.workspace.name}
        return {**named, "turn": self.turn, "state": state, "started_at": timestamp(self._began)}

    def release(self) -> None:
        self.idle_since = time.monotonic()
        self._sync_logins()
        self._processes.changed.set()

    def close(self) -> asyncio.Task[None]:
        self.closing = self.closing or asyncio.create_task(self._close())
        return self.closing

    async def _close(self) -> None:
        self._watching.cancel()
        try:
            if self.agent:
                await self.agent.close()
            await self.blocking(lambda: None)
            await self.host.close()
            if self.workspace.lock.is_held:
                await self.blocking(self._put_away)
        except (WorkspaceError, OSError) as error:
            log.warning("The workspace %s has no last checkpoint: %s", self.workspace.name, error)
        finally:
            self.workspace.lock.release()
            self._thread.shutdown(wait=False)
            self._processes.forget(self)

    def _put_away(self) -> None:
        if self.workspace.journal.turns:
            if self.agent and self.agent.unheard:
                replace_file(self._unheard, dumps(self.agent.unheard))
            self.workspace.checkpoint()
        else:  # no handle names it
            remove(self.workspace.folder)

    def _sync_logins(self) -> None:
        for login in self.host.logins if self.agent else ():
            login.sync()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            self._sync_logins()
            if self.idle_since is None:
                continue
            is_old = time.monotonic() - self.idle_since > self._setup.limits.agent_idle_seconds
            if is_old or self.workspace.lock.is_wanted or (self.agent and self.agent.child.failure):
                self.close()


class Processes:
    """For the agents of all upstreams."""

    def __init__(self, limits: Limits) -> None:
        self.changed = asyncio.Event()
        self._limits = limits
        self._open: set[OpenSession] = set()
        # Those that count towards `limits.agent_processes`.
        self._admitted: set[OpenSession] = set()
        self._queue = asyncio.Lock()

    def open(self, setup: Setup, workspace: Workspace) -> OpenSession:
        """It is in use, and must be released or closed."""
        session = OpenSession(setup, workspace, self)
        self._open.add(session)
        return session

    def take(self, name: str) -> OpenSession | None:
        """The idle session in this workspace, which is then in use."""
        session = next((one for one in self._idle() if one.workspace.name == name), None)
        if session:
            session.idle_since = None
        return session

    async def admit(self, session: OpenSession) -> None:
        """Wait for a place, in order of arrival. Raises BusyError."""
        most, seconds = self._limits.agent_processes, self._limits.agent_start_seconds
        try:
            async with asyncio.timeout(seconds), self._queue:
                while len(self._admitted) >= most:
                    self._make_room()
                    self.changed.clear()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self.changed.wait(), _ANSWER_SECONDS)
                self._admitted.add(session)
        except TimeoutError:
            limit = f"limits.agent_processes ({most})"
            raise BusyError(f"As many agents are at work as {limit} allows.") from None

    def listed(self) -> list[Json]:
        return [session.listed() for session in self._admitted]

    def forget(self, session: OpenSession) -> None:
        self._open.discard(session)
        self._admitted.discard(session)
        self.changed.set()

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in list(self._open)))

    def _idle(self) -> list[OpenSession]:
        return [one for one in self._admitted if one.idle_since is not None and not one.closing]

    def _make_room(self) -> None:
        def cost(session: OpenSession) -> tuple[bool, float]:
            return bool(session.agent and session.agent.is_asking), session.idle_since or 0

        if (idle := self._idle()) and not any(session.closing for session in self._admitted):
            asks, since = cost(cheapest := min(idle, key=cost))
            if not asks or time.monotonic() - since >= _ANSWER_SECONDS:
                cheapest.close()
