"""A backend whose sessions each have a workspace and a child process, started when it is needed.

A handle has all that is needed to go on at any replica:

    workspace, session   the folder's name, and the agent's own id of the session
    turn                 the turn's name in that workspace, by which its checkpoint is found
    instructions, untold the hash of its system prompt, and whether it still lacks the history
    chosen, defaults     the model, mode and effort that the user picked, and the agent's own
    uploads              the path of each attached file
    origin, unreported   the checkpoints at the start of the chat, and after the last `changes` card
    has_changed          whether there has been such a card
    questions, tokens    while it waits for answers: what it asked, and what it has used so far
"""

import asyncio
import logging
import os
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

import msgspec

from toolcards.backends.acp import notices
from toolcards.backends.acp.agent import Agent
from toolcards.backends.acp.child import AgentError
from toolcards.backends.acp.environment import account_environment, secrets_in
from toolcards.backends.acp.folders import project_of
from toolcards.backends.acp.host import Setup
from toolcards.backends.acp.originals import Originals
from toolcards.backends.acp.processes import OpenSession, Processes
from toolcards.backends.acp.relay import failures, open_reply, relay
from toolcards.backends.acp.uploads import upload_all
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
    Failure,
    Usage,
)
from toolcards.protocols.acp import choices, commands
from toolcards.protocols.acp.api import ANSWERS, fitted
from toolcards.protocols.acp.choices import Choice, UnknownChoiceError
from toolcards.protocols.acp.job import Job
from toolcards.protocols.api import Api, Outgoing
from toolcards.protocols.upstream import Upstream
from toolcards.workspaces.workspace import Workspace

log = logging.getLogger("toolcards")

# Open WebUI gives up on a list of models after ten seconds.
_LIST_SECONDS = 8.0
_TRY_AGAIN_SECONDS = 60.0
# What a branch keeps of its parent's handle, along with its files.
_OF_FILES = ("uploads", "origin", "unreported", "has_changed")
_ABANDONED = Failure("upstream_error", "No answer came to a request for approval.")


class AgentBackend(Backend):
    def __init__(
        self,
        settings: Upstream,
        api: Api,
        config: Config,
        keys: Keys,
        processes: Processes,
        originals: Originals,
        model: HttpBackend | None,
    ) -> None:
        environ = account_environment(config, keys, os.environ)
        hidden = (*keys.secrets, *secrets_in({**environ, **settings.env}))
        super().__init__(settings, api, Scrubber(hidden))
        self.project = project_of(settings, config)
        self.setup = Setup(settings, config.limits, environ, hidden, model)
        self._processes = processes
        self._originals = originals
        self._public_url = config.public_url
        # What the agent last offered, and the start that was made only to learn that.
        self._choices: dict[str, Choice] | None = None
        self._trial: asyncio.Task[str] | None = None
        self._tried_at = 0.0

    async def run(self, outgoing: Outgoing, caller: Caller, sink: Sink) -> None:
        handle = outgoing.expected.handle
        try:
            with failures("The chat's workspace is not ready."):
                if outgoing.route == ANSWERS:
                    return await self._answer(handle, loads(outgoing.body), sink)
                job, outgoing.body = msgspec.json.decode(outgoing.body, type=Job), b""
                if "session" in handle:
                    await self._continue(handle, job, sink)
                else:
                    await self._begin(job, caller, sink)
        except AgentError as error:
            sink.send([End(failure=error.failure)])

    async def abandon(self, handle: Json) -> None:
        if session := self._processes.take(string(handle, "workspace")):
            is_waiting = session.agent and session.agent.is_asking
            if is_waiting and session.workspace.is_at(string(handle, "turn")):
                session.close()
            session.release()

    async def models(self, caller: Caller) -> Listing:
        if self._choices is None:
            await asyncio.wait([self._try_out()], timeout=_LIST_SECONDS)
        endings = ["", *choices.suffixes(self._offered(self._choices or {}))]
        names = self.settings.model_names or [self.settings.name] * (not self.settings.models)
        return Listing(200, b"", {}, [{"id": name + end} for name in names for end in endings])

    def _try_out(self) -> asyncio.Task[str]:
        """One start serves all who ask. One that failed is made again after a while."""
        is_old = time.monotonic() - self._tried_at > _TRY_AGAIN_SECONDS
        if not self._trial or (self._trial.done() and is_old):
            self._trial, self._tried_at = asyncio.create_task(self._open_once()), time.monotonic()
            self._trial.add_done_callback(self._log_failure)
        return self._trial

    def _log_failure(self, trial: asyncio.Task[str]) -> None:
        if not trial.cancelled() and (error := trial.exception()):
            log.info("The models of %s cannot be listed. %s", self.settings.name, error)

    def _offered(self, all_choices: dict[str, Choice]) -> dict[str, Choice]:
        """A mode could run what `permissions = "deny"` is to refuse."""
        is_denied = self.settings.permissions == "deny"
        return {k: one for k, one in all_choices.items() if not (is_denied and k == choices.MODE)}

    async def describe(self) -> str:
        """Open a session as a chat would, and give the agent's name. Raises AgentError."""
        return await asyncio.shield(self._try_out())

    async def _open_once(self) -> str:
        with failures("No workspace can be made."):
            session = self._processes.open(self.setup, Workspace.new(self.project, "doctor"))
            try:
                agent = await self._fill_and_start(session, None, "")
            finally:
                await session.close()
        about = member(agent.info, "agentInfo")
        return f"{string(about, 'name')} {string(about, 'version')}".strip()

    async def close(self) -> None:
        if self._trial:
            self._trial.cancel()
            await asyncio.wait([self._trial])
        await self._processes.close()

    async def _begin(self, job: Job, caller: Caller, sink: Sink) -> None:
        """The first turn of a session, in a workspace of its own."""
        earlier, wait_seconds = job.parent, self.setup.limits.agent_start_seconds
        parent = self._workspace_of(earlier)
        named = job.chat and hash_of(f"{job.chat} {caller.key}")[:16]
        chat = parent.chat if parent else named or secrets.token_hex(8)
        session = self._processes.open(self.setup, Workspace.new(self.project, chat))
        with _in_use(session):
            agent = await self._fill_and_start(session, parent, string(earlier, "turn"))
            if self.project.in_place:
                changed = partial(session.workspace.changed_by_discarded_turns, wait_seconds)
                notice = notices.not_undone(await session.blocking(changed))
            else:
                notice = notices.WORKSPACE_GONE * ("workspace" in earlier and not parent)
            handle = {key: earlier[key] for key in _OF_FILES if parent and key in earlier}
            await self._prompt(session, agent, handle, job, sink, notice)

    async def _continue(self, handle: Json, job: Job, sink: Sink) -> None:
        session = self._processes.take(string(handle, "workspace"))
        if session:
            with _in_use(session):
                agent, is_next = session.agent, session.workspace.is_at(handle["turn"])
                if agent and is_next and await agent.cancel(_ABANDONED):
                    return await self._prompt(session, agent, handle, job, sink)
                session.close()
        async with self._loaded(handle) as (session, agent):
            return await self._prompt(session, agent, handle, job, sink)

    async def _answer(self, handle: Json, decisions: Json, sink: Sink) -> None:
        session = self._processes.take(string(handle, "workspace"))
        if session:
            with _in_use(session):
                agent = session.agent
                if agent and agent.is_asking and session.workspace.is_at(handle["turn"]):
                    assert agent.prompt
                    sink.sending()
                    agent.prompt.answer(decisions)
                    return await relay(session, agent.prompt, handle, sink, self._public_url)
                session.close()
        try:
            async with self._loaded(handle) as (session, agent):
                await session.blocking(partial(session.workspace.begin, handle["turn"]))
                text = notices.answers(member(handle, "questions"), decisions)
                sink.sending()
                prompt = agent.send([_text(text)])
                sink.send([CallsLost()])
                return await relay(session, prompt, handle, sink, self._public_url)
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
        self._choices = dict(agent.choices)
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
            agent.choices = {k: c._replace(current="") for k, c in (self._choices or {}).items()}
            await agent.load_session(handle["session"])
            for category, value in member(handle, "chosen").items():
                with suppress(AgentError):  # the turn's own choice is checked later
                    await agent.choose(category, value)
            yield session, agent

    async def _prompt(
        self,
        session: OpenSession,
        agent: Agent,
        handle: Json,
        job: Job,
        sink: Sink,
        notice: str = "",
    ) -> None:
        """`notice` is for both the agent and the user."""
        try:
            chosen = choices.pick(job.choice, job.effort, self._offered(agent.choices))
        except UnknownChoiceError as error:
            raise AgentError(Failure("upstream_error", str(error), status=400)) from None
        defaults = {k: one.current for k, one in agent.choices.items()} | member(handle, "defaults")
        for category in (choices.MODEL, choices.MODE, choices.EFFORT):  # a model sets the others
            if category in chosen or category in member(handle, "chosen"):
                await agent.choose(category, chosen.get(category) or defaults.get(category, ""))
        workspace, known = session.workspace, member(handle, "uploads")
        uploaded = await upload_all(job, known, session, self._originals)
        await session.blocking(partial(workspace.begin, job.turn, afresh=uploaded.paths != known))
        before = workspace.journal.turns[job.turn].before
        handle = {"origin": before, "unreported": before, **without(handle, "untold")}
        handle |= {"workspace": workspace.name, "session": agent.session_id, "turn": job.turn}
        handle |= {"chosen": chosen, "defaults": defaults, "uploads": uploaded.paths}
        command = job.command and commands.command_in(job.command, await agent.commands())
        if command:
            handle["untold"], blocks = job.has_recap, [_text(job.command)]
        else:
            handle["instructions"] = job.instructions_hash
            lead = map(_text, filter(None, (notice, job.instructions, uploaded.for_agent)))
            blocks = [*lead, *commands.as_message(fitted(job.blocks, agent.capabilities))]
        job.blocks = []
        sink.sending()
        if command == commands.HELP:
            open_reply(sink, handle, commands.help_text(await agent.commands()))
            await session.blocking(workspace.checkpoint)
            sink.send([Usage(input_tokens=0, output_tokens=0), End("stop")])
            return
        prompt = agent.send(blocks)
        del blocks  # a turn can take minutes, and a prompt megabytes
        if_silent = command and commands.said_nothing(command)
        await relay(
            session, prompt, handle, sink, self._public_url, notice + uploaded.for_user, if_silent
        )


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


@contextmanager
def _in_use(session: OpenSession) -> Iterator[None]:
    try:
        yield
    except BaseException:
        session.close()
        raise
    finally:
        session.release()
