"""One life of an agent's process: its handshake, and the sessions that it has open."""

import asyncio
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from toolcards.backends.acp.child import LOGIN_NEEDED, AgentError, Child
from toolcards.backends.acp.prompt import Prompt
from toolcards.backends.backend import SessionLostError
from toolcards.backends.scrubber import Scrubber
from toolcards.jsontext import Json, member, objects, string
from toolcards.model.events import Failure
from toolcards.model.limits import Limits
from toolcards.presets import preset_of
from toolcards.presets.preset import Launch, Situation
from toolcards.protocols.acp.api import ANSWERS
from toolcards.protocols.acp.decoder import CANCELLED
from toolcards.protocols.upstream import Upstream

_VERSION = 1
_NO_SUCH_METHOD = -32601
# Claude has a process for each open session.
_MOST_IDLE_SESSIONS = 16


class Agent:
    def __init__(
        self, upstream: Upstream, environment: dict[str, str], limits: Limits, scrubber: Scrubber
    ) -> None:
        self._files = TemporaryDirectory()
        asks = upstream.permissions != "allow"
        situation = Situation(
            command=upstream.command,
            env=environment,
            cwd=upstream.cwd,
            files=self._files.name,
            ask_before_commands=asks,
            ask_before_edits=asks,
        )
        preset = preset_of(upstream.command)
        self._launch = launch = preset.launch(situation) if preset else Launch()
        for name, text in launch.files.items():
            Path(situation.files, name).write_text(text)
            Path(situation.files, name).chmod(0o755 if text.startswith("#!") else 0o644)
        upstream = replace(upstream, command=upstream.command + launch.arguments)
        environment = {**environment, **launch.env}
        self.child = Child(upstream, limits.frame_bytes, scrubber, self._receive)
        self.info: Json = {}
        self._upstream = upstream
        self._limits = limits
        # The latest turn of each open session, least recent first.
        self._turns: dict[str, Prompt] = {}
        # It is shared by every request that waits, so none of them may cancel it.
        self._starting = asyncio.create_task(self._start(environment))

    @property
    def capabilities(self) -> Json:
        return member(self.info, "agentCapabilities")

    async def started(self) -> None:
        """Raises AgentError."""
        await asyncio.shield(self._starting)
        if self.child.failure:
            raise AgentError(self.child.failure)

    async def close(self) -> None:
        self._starting.cancel()
        await asyncio.wait([self._starting])
        await self.child.end(Failure("shutting_down", "The proxy has stopped the agent."))
        self._files.cleanup()

    async def new_session(self) -> str:
        result = await self._set_up("session/new")
        if not (session_id := string(result, "sessionId")):
            text = f"The agent {self._upstream.name} gave its new session no id."
            raise AgentError(Failure("upstream_invalid", text))
        return session_id

    async def continue_session(self, session_id: str, last_turn: str) -> None:
        """Make it ready for the turn after `last_turn`. Raises SessionLostError."""
        if turn := self._turns.get(session_id):
            if turn.paused:
                turn.cancel(Failure("upstream_error", "The conversation went on."))
            if not await turn.until_ended() or self.child.failure:
                raise SessionLostError
            if turn.id == last_turn:
                return
            self._close_session(session_id)  # it has gone on in another process
        if not (self._can("resume") or self.capabilities.get("loadSession")):
            raise SessionLostError
        try:
            method = "session/resume" if self._can("resume") else "session/load"
            await self._set_up(method, sessionId=session_id)
        except AgentError as error:
            if error.code in (None, LOGIN_NEEDED):
                raise
            raise SessionLostError from None

    def prompt(self, session_id: str, prompt: list[Json]) -> Prompt:
        self._turns.pop(session_id, None)
        idle = [old for old, turn in self._turns.items() if turn.result.done() and not turn.paused]
        for old in idle[:-_MOST_IDLE_SESSIONS] if self._can("close") else ():
            self._close_session(old)
        backlog_bytes = 2 * self._limits.frame_bytes
        name = string(member(self.info, "agentInfo"), "name")
        turn = Prompt(self.child, session_id, prompt, backlog_bytes, self._end_if_alone, name)
        self._turns[session_id] = turn
        return turn

    def paused_turn(self, handle: Json) -> Prompt | None:
        turn = None if self.child.failure else self._turns.get(string(handle, "session"))
        return turn if turn and turn.paused and turn.id == handle.get("turn") else None

    async def _start(self, environment: dict[str, str]) -> None:
        # With no file or terminal capability, the agent runs its tools itself.
        hello = {
            "protocolVersion": _VERSION,
            "clientCapabilities": {},
            "clientInfo": {"name": "toolcards", "version": version("toolcards")},
        }
        try:
            await self.child.start(environment)
            self.info = await self._call("initialize", hello)
            ways = objects(self.info.get("authMethods"))
            self.child.ways_to_log_in = [string(way, "description") for way in ways]
        except AgentError as error:
            self.child.end(error.failure)
            return
        if (spoken := self.info.get("protocolVersion")) != _VERSION:
            text = (
                f"The agent {self._upstream.name} speaks version {spoken} of ACP, not {_VERSION}."
            )
            self.child.end(Failure("upstream_invalid", text))

    async def _set_up(self, method: str, **params: str) -> Json:
        launch = self._launch
        request: Json = {**params, "cwd": self._upstream.cwd, "mcpServers": []}
        if launch.session_meta:
            request["_meta"] = launch.session_meta
        try:
            result = await self._call(method, request)
        except AgentError as error:
            if error.code != LOGIN_NEEDED or not launch.auth_method:
                raise
            await self._call("authenticate", {"methodId": launch.auth_method})
            result = await self._call(method, request)
        if launch.mode:
            session_id = params.get("sessionId") or string(result, "sessionId")
            await self._call("session/set_mode", {"sessionId": session_id, "modeId": launch.mode})
        return result

    async def _call(self, method: str, params: Json) -> Json:
        seconds = self._limits.agent_start_seconds
        try:
            return await asyncio.wait_for(self.child.request(method, params), seconds)
        except TimeoutError:
            text = (
                f"The agent {self._upstream.name} did not answer {method} within "
                f"limits.agent_start_seconds ({seconds:g}). Check that its command speaks ACP."
            )
            failure = Failure("upstream_silent", self.child.with_last_words(text))
            self._end_if_alone(failure)
            raise AgentError(failure) from None

    def _end_if_alone(self, failure: Failure | None = None) -> None:
        """An agent that does not answer is restarted, unless it still works for somebody."""
        if all(turn.result.done() or turn.cancelled for turn in self._turns.values()):
            text = f"The agent {self._upstream.name} did not stop when it was told to."
            self.child.end(failure or Failure("upstream_silent", text))

    def _can(self, what: str) -> bool:
        return member(self.capabilities, "sessionCapabilities").get(what) is not None

    def _close_session(self, session_id: str) -> None:
        del self._turns[session_id]
        if self._can("close"):
            self.child.request("session/close", {"sessionId": session_id})

    def _receive(self, message: Json, size: int) -> None:
        """Updates also come outside turns, such as the history of a session that is loaded."""
        method = message["method"]
        turn = self._turns.get(string(member(message, "params"), "sessionId"))
        if method in ("session/update", ANSWERS) and turn and not turn.result.done():
            turn.receive(message, size)
        elif method == ANSWERS:
            self.child.send(id=message.get("id"), result=CANCELLED)
        elif "id" in message:
            error = {"code": _NO_SUCH_METHOD, "message": "Method not found"}
            self.child.send(id=message["id"], error=error)
