"""A backend that is a child process. It starts on demand, and again after it has ended."""

import asyncio
import os

from toolcards.backends.acp.agent import Agent
from toolcards.backends.acp.child import AgentError
from toolcards.backends.acp.environment import agent_environment, secrets_in
from toolcards.backends.acp.prompt import Prompt
from toolcards.backends.backend import Backend, Listing, Sink
from toolcards.backends.scrubber import Scrubber
from toolcards.config.keys import Keys
from toolcards.config.model import Config
from toolcards.jsontext import Json, loads, member, string
from toolcards.model.caller import Caller
from toolcards.model.events import End, Failure, SessionUpdate, Start, StreamOpened
from toolcards.protocols.acp.api import ANSWERS, not_taken
from toolcards.protocols.api import Api, Outgoing
from toolcards.protocols.upstream import Upstream

_ABANDONED = Failure("upstream_error", "No answer came to a request for approval.")


class AgentBackend(Backend):
    def __init__(self, settings: Upstream, api: Api, config: Config, keys: Keys) -> None:
        self._environment = agent_environment(settings, config, keys, os.environ)
        secrets = [*keys.secrets, *secrets_in(self._environment)]
        super().__init__(settings, api, Scrubber(secrets))
        self._limits = config.limits
        self._agent: Agent | None = None
        self._closing: set[asyncio.Task[None]] = set()

    async def run(self, outgoing: Outgoing, caller: Caller, sink: Sink) -> None:
        handle, body = outgoing.expected.handle, loads(outgoing.body)
        try:
            if outgoing.route == ANSWERS:
                turn = self._resume(handle, body, sink)
            else:
                turn = await self._begin(handle, body, sink)
        except AgentError as error:
            sink.send([End(failure=error.failure)])
            return
        outgoing.body, body = b"", None
        handle = {**handle, "session": turn.session_id, "turn": turn.id}
        sink.accepted({})
        sink.send([StreamOpened(), Start(), SessionUpdate(handle)])
        await turn.relay(sink)

    async def abandon(self, handle: Json) -> None:
        if turn := self._agent and self._agent.paused_turn(handle):
            turn.cancel(_ABANDONED)

    async def models(self, caller: Caller) -> Listing:
        return self.unlisted_models()

    async def describe(self) -> str:
        """Start it, and give the name and version that it tells. Raises AgentError."""
        about = member((await self._started()).info, "agentInfo")
        return f"{string(about, 'name')} {string(about, 'version')}".strip()

    async def close(self) -> None:
        await asyncio.gather(*self._closing, *([self._agent.close()] if self._agent else []))

    async def _started(self) -> Agent:
        if self._agent and self._agent.child.failure:
            closing, self._agent = asyncio.create_task(self._agent.close()), None
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)
        if not self._agent:
            self._agent = Agent(self.settings, self._environment, self._limits, self.scrubber)
        agent = self._agent
        await agent.started()
        return agent

    async def _begin(self, handle: Json, prompt: list[Json], sink: Sink) -> Prompt:
        agent = await self._started()
        if refused := not_taken(prompt, agent.capabilities):
            text = f"The agent {self.settings.name} takes no {refused}."
            raise AgentError(Failure("upstream_error", text, status=400))
        if session_id := string(handle, "session"):
            await agent.continue_session(session_id, string(handle, "turn"))
        else:
            session_id = await agent.new_session()
        sink.sending()
        return agent.prompt(session_id, prompt)

    def _resume(self, handle: Json, decisions: Json, sink: Sink) -> Prompt:
        if not (turn := self._agent and self._agent.paused_turn(handle)):
            text = (
                f"The agent {self.settings.name} has stopped since it asked, so the call was not "
                "run. Send a new message to go on."
            )
            raise AgentError(Failure("upstream_cut", text))
        sink.sending()
        turn.answer(decisions)
        return turn
