"""A backend whose sessions each have a workspace and a child process, started when it is needed.

A handle has all that is needed to go on at any replica:

    workspace, session   the folder's name, and the agent's own id of the session
    turn                 the turn's name in that workspace, by which its checkpoint is found
    questions, tokens    while it waits for answers: what it asked, and what it has used so far
"""

import os
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial

from toolcards.backends.acp import notices
from toolcards.backends.acp.agent import Agent
from toolcards.backends.acp.child import AgentError
from toolcards.backends.acp.environment import account_environment, secrets_in
from toolcards.backends.acp.folders import project_of
from toolcards.backends.acp.gateway import usage_of
from toolcards.backends.acp.host import Setup
from toolcards.backends.acp.processes import OpenSession, Processes
from toolcards.backends.acp.prompt import Prompt
from toolcards.backends.backend import Backend, Listing, SessionLostError, Sink
from toolcards.backends.http import HttpBackend
from toolcards.backends.scrubber import Scrubber
from toolcards.config.keys import Keys
from toolcards.config.model import Config
from toolcards.history.memory import hash_of
from toolcards.jsontext import Json, loads, member, string, without
from toolcards.model.caller import Caller
from toolcards.model.events import (
    CallsLost,
    End,
    Event,
    Failure,
    SessionUpdate,
    Start,
    StreamOpened,
    TextDelta,
    Usage,
)
from toolcards.protocols.acp.api import ANSWERS, fitted
from toolcards.protocols.api import Api, Outgoing
from toolcards.protocols.upstream import Upstream
from toolcards.workspaces.programs import WorkspaceError
from toolcards.workspaces.workspace import BusyError, Workspace

_ABANDONED = Failure("upstream_error", "No answer came to a request for approval.")


class AgentBackend(Backend):
    def __init__(
        self,
        settings: Upstream,
        api: Api,
        config: Config,
        keys: Keys,
        processes: Processes,
        model: HttpBackend | None,
    ) -> None:
        environ = account_environment(config, keys, os.environ)
        hidden = (*keys.secrets, *secrets_in({**environ, **settings.env}))
        super().__init__(settings, api, Scrubber(hidden))
        self.project = project_of(settings, config)
        self.setup = Setup(settings, config.limits, environ, hidden, model)
        self._processes = processes

    async def run(self, outgoing: Outgoing, caller: Caller, sink: Sink) -> None:
        handle, body = outgoing.expected.handle, loads(outgoing.body)
        outgoing.body = b""
        try:
            with _failures("The chat's workspace is not ready."):
                if outgoing.route == ANSWERS:
                    await self._answer(handle, body, sink)
                elif "session" in handle:
                    await self._continue(handle, body, sink)
                else:
                    await self._begin(handle, body, caller, sink)
        except AgentError as error:
            sink.send([End(failure=error.failure)])

    async def abandon(self, handle: Json) -> None:
        if session := self._processes.take(string(handle, "workspace")):
            is_waiting = session.agent and session.agent.is_asking
            if is_waiting and session.workspace.is_at(string(handle, "turn")):
                session.close()
            session.release()

    async def models(self, caller: Caller) -> Listing:
        return self.unlisted_models()

    async def describe(self) -> str:
        """Open a session as a chat would, and give the agent's name. Raises AgentError."""
        with _failures("No workspace can be made."):
            session = self._processes.open(self.setup, Workspace.new(self.project, "doctor"))
            try:
                agent = await self._fill_and_start(session, None, "")
            finally:
                await session.close()
        about = member(agent.info, "agentInfo")
        return f"{string(about, 'name')} {string(about, 'version')}".strip()

    async def close(self) -> None:
        await self._processes.close()

    async def _begin(self, handle: Json, body: Json, caller: Caller, sink: Sink) -> None:
        """The first turn of a session, in a workspace of its own."""
        earlier, wait_seconds = body["parent"], self.setup.limits.agent_start_seconds
        parent = self._workspace_of(earlier)
        named = body["chat"] and hash_of(f"{body['chat']} {caller.key}")[:16]
        chat = parent.chat if parent else named or secrets.token_hex(8)
        session = self._processes.open(self.setup, Workspace.new(self.project, chat))
        with _in_use(session):
            agent = await self._fill_and_start(session, parent, string(earlier, "turn"))
            if self.project.in_place:
                changed = partial(session.workspace.changed_by_discarded_turns, wait_seconds)
                notice = notices.not_undone(await session.blocking(changed))
            else:
                notice = notices.WORKSPACE_GONE * ("workspace" in earlier and not parent)
            await self._prompt(session, agent, handle, body, sink, notice)

    async def _continue(self, handle: Json, body: Json, sink: Sink) -> None:
        session = self._processes.take(string(handle, "workspace"))
        if session:
            with _in_use(session):
                agent, is_next = session.agent, session.workspace.is_at(handle["turn"])
                if agent and is_next and await agent.cancel(_ABANDONED):
                    return await self._prompt(session, agent, handle, body, sink)
                session.close()
        async with self._loaded(handle) as (session, agent):
            return await self._prompt(session, agent, handle, body, sink)

    async def _answer(self, handle: Json, decisions: Json, sink: Sink) -> None:
        session = self._processes.take(string(handle, "workspace"))
        if session:
            with _in_use(session):
                agent = session.agent
                if agent and agent.is_asking and session.workspace.is_at(handle["turn"]):
                    assert agent.prompt
                    sink.sending()
                    agent.prompt.answer(decisions)
                    return await self._relay(session, agent.prompt, handle, sink)
                session.close()
        try:
            async with self._loaded(handle) as (session, agent):
                await session.blocking(partial(session.workspace.begin, handle["turn"]))
                text = notices.answers(member(handle, "questions"), decisions)
                sink.sending()
                prompt = agent.send([{"type": "text", "text": text}])
                sink.send([CallsLost()])
                return await self._relay(session, prompt, handle, sink)
        except SessionLostError:
            text = (
                f"The agent {self.settings.name} has stopped since it asked, and cannot load its "
                "session, so the call was not run. Send a new message to go on."
            )
            raise AgentError(Failure("upstream_cut", text)) from None

    def _workspace_of(self, handle: Json) -> Workspace | None:
        workspace = Workspace(self.project, string(handle, "workspace"))
        return workspace if handle.get("turn") in workspace.journal.turns else None

    async def _fill_and_start(
        self, session: OpenSession, parent: Workspace | None, turn: str
    ) -> Agent:
        await session.lock()
        await self._processes.admit(session)
        wait_seconds = self.setup.limits.agent_start_seconds
        await session.blocking(partial(session.workspace.fill, parent, turn, wait_seconds))
        agent = await session.start()
        await agent.new_session()
        return agent

    @asynccontextmanager
    async def _loaded(self, handle: Json) -> AsyncIterator[tuple[OpenSession, Agent]]:
        """The session in a new process. Raises SessionLostError."""
        if not (workspace := self._workspace_of(handle)):
            raise SessionLostError
        session = self._processes.open(self.setup, workspace)
        with _in_use(session):
            await session.lock()
            if not workspace.is_at(handle["turn"]):
                raise SessionLostError
            await self._processes.admit(session)
            agent = await session.start()
            await agent.load_session(handle["session"])
            yield session, agent

    async def _prompt(
        self,
        session: OpenSession,
        agent: Agent,
        handle: Json,
        body: Json,
        sink: Sink,
        notice: str = "",
    ) -> None:
        """`notice` is for both the agent and the user."""
        blocks, refused = fitted(body.pop("prompt"), body["new"], agent.capabilities)
        if refused:
            text = f"The agent {self.settings.name} takes no {refused}."
            sink.send([End(failure=Failure("upstream_error", text, status=400))])
            if not agent.prompt:
                session.close()
            return
        turn = secrets.token_hex(8)
        await session.blocking(partial(session.workspace.begin, turn))
        handle = {**handle, "workspace": session.workspace.name, "session": agent.session_id}
        sink.sending()
        prompt = agent.send([{"type": "text", "text": notice}] * bool(notice) + blocks)
        del blocks  # a turn can take minutes, and a prompt megabytes
        await self._relay(session, prompt, {**handle, "turn": turn}, sink, notice)

    async def _relay(
        self, session: OpenSession, prompt: Prompt, handle: Json, sink: Sink, notice: str = ""
    ) -> None:
        tokens, handle = Counter(member(handle, "tokens")), without(handle, "questions", "tokens")
        sink.accepted({})
        opening: list[Event] = [StreamOpened(), Start(), SessionUpdate(handle)]
        sink.send([*opening, TextDelta(notice)] if notice else opening)
        events: list[Event] = []
        try:
            events = await prompt.relay(sink)
            if prompt.cancelled or not prompt.result.done():
                return
            with _failures("The turn has ended, but its files are in no checkpoint."):
                await session.blocking(session.workspace.checkpoint)
        except AgentError as error:
            if isinstance(end := events[-1], End) and not end.failure:
                events[-1] = End(failure=error.failure)
        finally:
            if prompt.cancelled:
                session.close()  # that ends the turn's commands too, which not every agent does
            events = events or prompt.cut_short()
            if gateway := session.host.gateway:
                tokens += gateway.take_counts()
                events = [event for event in events if not isinstance(event, Usage)]
            if prompt.paused:
                waiting = {"questions": notices.questions_in(events), "tokens": dict(tokens)}
                events.insert(-1, SessionUpdate({**handle, **waiting}))
            elif gateway:
                events.insert(-1, usage_of(tokens))
            sink.send(events)


@contextmanager
def _in_use(session: OpenSession) -> Iterator[None]:
    try:
        yield
    except BaseException:
        session.close()
        raise
    finally:
        session.release()


@contextmanager
def _failures(what: str) -> Iterator[None]:
    try:
        yield
    except BusyError as error:
        raise AgentError(Failure("upstream_error", f"{error} Try again.", status=503)) from None
    except (WorkspaceError, OSError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else error
        raise AgentError(Failure("upstream_error", f"{what} {cause}")) from None
