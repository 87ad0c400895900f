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
from toolcards.protocols.acp.choices import MODE, Choice, read_choices, request_for
from toolcards.protocols.acp.decoder import CANCELLED

_VERSION = 1
_NO_SUCH_METHOD = -32601
# For it to note in its session that a turn was cancelled.
_CANCEL_SECONDS = 2.0
_COMMANDS_SECONDS = 3.0
_MOST_UNHEARD_BYTES = 1024 * 1024
_BLANK_LINE = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "\n\n"}}
_GAP = {"method": "session/update", "params": {"update": _BLANK_LINE}}
_ENDED = Failure("shutting_down", "The proxy has stopped the agent.")


class Agent:
    def __init__(self, setup: Setup, host: Host) -> None:
        """`host` is prepared."""
        self.info: Json = {}
        self.session_id = ""
        # Its latest.
        self.prompt: Prompt | None = None
        self.choices: dict[str, Choice] = {}
        # The updates that came since its last turn, as after a command in the background.
        self.unheard: list[Json] = []
        self._unheard_bytes = 0
        self._commands: list[Json] = []
        self._has_commands = asyncio.Event()
        self._name, self._limits, self._host = setup.upstream.name, setup.limits, host
        tokens = (secret for login in host.logins for secret in login.secrets)
        self.scrubber = Scrubber([*setup.secrets, *secrets_in(host.env), *tokens])
        self.child = Child(setup.upstream, setup.limits, self.scrubber, self._receive)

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
        unheard, self.unheard, self._unheard_bytes = self.unheard, [], 0
        for message in [*unheard, _GAP] if unheard else ():
            self.prompt.receive(message, 0)
        return self.prompt

    async def commands(self) -> list[Json]:
        """An agent lists them a moment after its session begins, or never."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_commands.wait(), _COMMANDS_SECONDS)
        self._has_commands.set()
        return self._commands

    async def choose(self, category: str, value: str) -> None:
        choice = self.choices.get(category)
        if choice and choice.current != value:
            method, params = request_for(category, choice, value)
            result = await self._call(method, {"sessionId": self.session_id, **params})
            self.choices |= {category: choice._replace(current=value), **read_choices(result)}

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
            self._note_mode(mode)
        self.session_id = session_id

    async def _set_up(self, method: str, **params: str) -> Json:
        request: Json = {**params, "cwd": str(self._host.cwd), "mcpServers": []}
        if meta := self._host.launch.session_meta:
            request["_meta"] = meta
        result = await self._call_logged_in(method, request)
        self.choices |= read_choices(result)
        return result

    async def _call_logged_in(self, method: str, request: Json) -> Json:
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
        update = member(member(message, "params"), "update")
        match update.get("sessionUpdate") if is_own or not self.session_id else "":
            case "available_commands_update":
                self._commands = objects(update.get("availableCommands"))
                self._has_commands.set()
            case "config_option_update":
                self.choices |= read_choices(update)
            case "current_mode_update":
                self._note_mode(string(update, "currentModeId"))
        if method in ("session/update", ANSWERS) and prompt and is_own and not prompt.result.done():
            prompt.receive(message, size)
        elif method == "session/update" and prompt and is_own and not prompt.cancelled:
            self._keep_unheard(message, update, size)
        elif method == ANSWERS:
            self.child.send(id=message.get("id"), result=CANCELLED)
        elif "id" in message:
            error = {"code": _NO_SUCH_METHOD, "message": "Method not found"}
            self.child.send(id=message["id"], error=error)

    def _note_mode(self, mode: str) -> None:
        if choice := self.choices.get(MODE):
            self.choices[MODE] = choice._replace(current=mode)

    def _keep_unheard(self, message: Json, update: Json, size: int) -> None:
        """More news of a call whose card has ended is left out."""
        kind, call_id = update.get("sessionUpdate"), update.get("toolCallId")
        known = (kept["params"]["update"].get("toolCallId") for kept in self.unheard)
        is_new = kind in ("agent_message_chunk", "tool_call") or (call_id and call_id in known)
        if is_new and self._unheard_bytes + size <= _MOST_UNHEARD_BYTES:
            self._unheard_bytes += size
            self.unheard.append(message)
