"""One life of an agent's process: its handshake, and its one session."""

import asyncio
from contextlib import suppress
from importlib.metadata import version

from toolcards.backends.acp.child import LOGIN_NEEDED, AgentError, Child
from toolcards.backends.acp.environment import secrets_in
from toolcards.backends.acp.host import Host, Setup
from toolcards.backends.acp.prompt import Prompt
from toolcards.backends.backend import SessionLostError
from toolcards.backends.scrubber import Scrubber
from toolcards.jsontext import Json, member, objects, string
from toolcards.model.events import Failure
from toolcards.protocols.acp.api import ANSWERS
from toolcards.protocols.acp.decoder import CANCELLED

_VERSION = 1
_NO_SUCH_METHOD = -32601
# For it to note in its session that a turn was cancelled.
_CANCEL_SECONDS = 2.0
_ENDED = Failure("shutting_down", "The proxy has stopped the agent.")


class Agent:
    def __init__(self, setup: Setup, host: Host) -> None:
        """`host` is prepared."""
        self.info: Json = {}
        self.session_id = ""
        # Its latest.
        self.prompt: Prompt | None = None
        self._name, self._limits, self._host = setup.upstream.name, setup.limits, host
        tokens = (secret for login in host.logins for secret in login.secrets)
        scrubber = Scrubber([*setup.secrets, *secrets_in(host.env), *tokens])
        self.child = Child(setup.upstream, setup.limits, scrubber, self._receive)

    @property
    def capabilities(self) -> Json:
        return member(self.info, "agentCapabilities")

    @property
    def is_asking(self) -> bool:
        return bool(self.prompt and self.prompt.paused and not self.prompt.result.done())

    async def start(self) -> None:
        """Raises AgentError, as do the other methods."""
        # With no file or terminal capability, the agent runs its tools itself.
        hello = {
            "protocolVersion": _VERSION,
            "clientCapabilities": {},
            "clientInfo": {"name": "toolcards", "version": version("toolcards")},
        }
        await self._host.start(self.child)
        self.info = await self._call("initialize", hello)
        ways = objects(self.info.get("authMethods"))
        self.child.ways_to_log_in = [string(way, "description") for way in ways]
        if (spoken := self.info.get("protocolVersion")) != _VERSION:
            text = f"The agent {self._name} speaks version {spoken} of ACP, not {_VERSION}."
            raise AgentError(Failure("upstream_invalid", text))

    async def new_session(self) -> None:
        if not (session_id := string(await self._set_up("session/new"), "sessionId")):
            text = f"The agent {self._name} gave its new session no id."
            raise AgentError(Failure("upstream_invalid", text))
        await self._enter(session_id)

    async def load_session(self, session_id: str) -> None:
        """Raises SessionLostError."""
        resumes = member(self.capabilities, "sessionCapabilities").get("resume") is not None
        if not (resumes or self.capabilities.get("loadSession")):
            raise SessionLostError
        try:
            method = "session/resume" if resumes else "session/load"
            await self._set_up(method, sessionId=session_id)
        except AgentError as error:
            if error.code in (None, LOGIN_NEEDED):
                raise
            raise SessionLostError from None
        await self._enter(session_id)

    def send(self, blocks: list[Json]) -> Prompt:
        name = string(member(self.info, "agentInfo"), "name")
        backlog_bytes = 2 * self._limits.frame_bytes
        self.prompt = Prompt(self.child, self.session_id, blocks, backlog_bytes, name)
        return self.prompt

    async def cancel(self, failure: Failure) -> bool:
        """End its turn, if it is in one. Whether it is then ready for another."""
        if self.prompt and not self.prompt.result.done():
            self.prompt.cancel(failure)
            await asyncio.wait([self.prompt.result], timeout=_CANCEL_SECONDS)
        return not self.child.failure and (not self.prompt or self.prompt.result.done())

    async def close(self) -> None:
        await self.cancel(_ENDED)
        await self.child.end(_ENDED)

    async def _enter(self, session_id: str) -> None:
        if mode := self._host.launch.mode:
            await self._call("session/set_mode", {"sessionId": session_id, "modeId": mode})
        self.session_id = session_id

    async def _set_up(self, method: str, **params: str) -> Json:
        request: Json = {**params, "cwd": str(self._host.cwd), "mcpServers": []}
        if meta := self._host.launch.session_meta:
            request["_meta"] = meta
        try:
            return await self._call(method, request)
        except AgentError as error:
            if error.code == LOGIN_NEEDED and (way := self._way_to_log_in()):
                with suppress(AgentError):  # the first error says more about what to do
                    await self._call("authenticate", {"methodId": way})
                    return await self._call(method, request)
            raise

    def _way_to_log_in(self) -> str:
        """One that takes a key from its variables. The others need a terminal or a browser."""
        ways = objects(self.info.get("authMethods"))
        keyed = (w for w in ways if w.get("type") == "env_var" or "key" in string(w, "id").lower())
        return self._host.launch.auth_method or string(next(keyed, {}), "id")

    async def _call(self, method: str, params: Json) -> Json:
        seconds = self._limits.agent_start_seconds
        try:
            return await asyncio.wait_for(self.child.request(method, params), seconds)
        except TimeoutError:
            text = (
                f"The agent {self._name} did not answer {method} within "
                f"limits.agent_start_seconds ({seconds:g}). Check that its command speaks ACP."
            )
            raise AgentError(Failure("upstream_silent", self.child.with_last_words(text))) from None

    def _receive(self, message: Json, size: int) -> None:
        """Updates also come outside turns, such as the history of a session that is loaded."""
        method, prompt = message["method"], self.prompt
        is_own = string(member(message, "params"), "sessionId") == self.session_id
        if method in ("session/update", ANSWERS) and prompt and is_own and not prompt.result.done():
            prompt.receive(message, size)
        elif method == ANSWERS:
            self.child.send(id=message.get("id"), result=CANCELLED)
        elif "id" in message:
            error = {"code": _NO_SUCH_METHOD, "message": "Method not found"}
            self.child.send(id=message["id"], error=error)
