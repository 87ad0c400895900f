"""A prompt's events on their way to its run, and how a turn ends: a checkpoint, and its changes."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from toolcards.backends.acp import notices
from toolcards.backends.acp.changes import changes_card
from toolcards.backends.acp.child import AgentError
from toolcards.backends.acp.gateway import usage_of
from toolcards.backends.acp.processes import OpenSession
from toolcards.backends.acp.prompt import Prompt
from toolcards.backends.backend import Sink
from toolcards.jsontext import Json, member, without
from toolcards.model.events import (
    End,
    Event,
    Failure,
    SessionUpdate,
    Start,
    StreamOpened,
    TextDelta,
    Usage,
)
from toolcards.workspaces.programs import WorkspaceError
from toolcards.workspaces.workspace import BusyError


def open_reply(sink: Sink, handle: Json, text: str) -> None:
    sink.accepted({})
    opening: list[Event] = [StreamOpened(), Start(), SessionUpdate(handle)]
    sink.send([*opening, TextDelta(text)] if text else opening)


async def relay(
    session: OpenSession,
    prompt: Prompt,
    handle: Json,
    sink: Sink,
    public_url: str,
    notice: str = "",
    if_silent: str = "",
) -> None:
    """The reply begins with `notice`, and is `if_silent` if the agent says nothing."""
    tokens, handle = Counter(member(handle, "tokens")), without(handle, "questions", "tokens")
    session.turn = handle["turn"]
    open_reply(sink, handle, notice)
    events: list[Event] = []
    try:
        events = await prompt.relay(sink)
        if prompt.cancelled or not prompt.result.done():
            return
        if if_silent and not prompt.has_spoken:
            events.insert(-1, TextDelta(if_silent))
        with failures("The turn has ended, but its files are in no checkpoint."):
            await session.blocking(session.workspace.checkpoint)
            card = await session.blocking(
                partial(changes_card, session.workspace, handle, public_url)
            )
        handle = without(handle, "unreported")
        if card and session.agent:
            events.insert(-1, replace(card, result=session.agent.scrubber.text(card.result or "")))
            handle["has_changed"] = True
        events.insert(-1, SessionUpdate(handle))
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
def failures(what: str) -> Iterator[None]:
    try:
        yield
    except BusyError as error:
        raise AgentError(Failure("upstream_error", f"{error} Try again.", status=503)) from None
    except (WorkspaceError, OSError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else error
        raise AgentError(Failure("upstream_error", f"{what} {cause}")) from None
