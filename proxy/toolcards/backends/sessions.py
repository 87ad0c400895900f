"""Choosing the session in which a turn runs.

The backend must remember the conversation that the user sees, no more and no less. So a session is
continued only from its newest reply, and anything else gets a new one. The turns of a session are
numbered, and the store lets one reply take each number, whichever replica asks.
"""

import re
from collections.abc import Awaitable, Callable

import sqlalchemy as sa

from toolcards.backends.backend import Backend
from toolcards.history.memory import Turn, hash_of
from toolcards.jsontext import Json
from toolcards.model.answers import read_answer
from toolcards.model.caller import Caller
from toolcards.model.request import NO_RETRY, SESSION_HEADERS, Request, RequestError, filled
from toolcards.model.session import Session
from toolcards.protocols.upstream import Upstream
from toolcards.store import sessions
from toolcards.store.database import StoreError
from toolcards.store.rows import ReplyRow
from toolcards.store.store import Store

_SAFE_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
# If it counted, a retry of it could allow the agent's next call.
_ANSWER_ALONE = (
    "An answer to a request for approval counts only after the reply that asked. Nothing was run. "
    "Send it again with the conversation's earlier messages."
)


class SessionChooser:
    """For one turn, whose row in the store is to be `reply`."""

    def __init__(
        self,
        backend: Backend,
        caller: Caller,
        request: Request,
        reply: ReplyRow,
        last: Turn | None,
        parent_handle: Json,
    ) -> None:
        """`last` is the turn that it follows, if the user sees that just as it is stored."""
        upstream = backend.settings
        # Whether the store may have been given the turn's row.
        self.has_claimed = False
        self._reply = reply
        self._parent_handle = parent_handle
        self._is_answer = bool(request.messages and read_answer(request.messages[-1]))
        self._keeps_cut_turns = backend.api.keeps_cut_turns
        self._changes_model = backend.api.has_workspace
        self._last = last if last and self._can_go_on_from(last) else None
        self._keeps_state = upstream.sessions
        has_history = bool(reply.lineage or reply.parent)
        self._is_new = not (request.conversation or has_history)
        self._joins = not (has_history or request.whole_chat)
        self._headers: dict[str, str] = {}
        # The id of the conversation's first session. Empty if the proxy manages none.
        self._first = ""
        if request.task:
            return
        if not backend.api.session_in_header:
            self._first = _safe(reply.conversation) + _suffix(reply.tenant)
            return
        self._headers = _first_headers(upstream, caller, request, reply.tenant)
        callers_own = (SESSION_HEADERS[0], upstream.session_header.lower())
        if not any(filled(caller.headers, name) for name in callers_own):
            self._first = next(iter(self._headers.values()), "")

    def headers(self, session: Session) -> dict[str, str]:
        return dict.fromkeys(self._headers, session.id) if session.id else self._headers

    async def choose(
        self,
        store: Store,
        refuse: Callable[[str], Awaitable[None]],
        wait: Callable[[Awaitable[Session]], Awaitable[Session]],
    ) -> Session:
        """`refuse` ends a turn that waits for an answer. Raises StoreError."""
        if not self._first:
            return Session()
        if not self._keeps_state:
            return self.branch()
        if self._is_new:
            return Session(self._first)  # nobody else knows this conversation's id yet

        async def take() -> Session | None:
            if store.problem:
                raise StoreError(store.problem)
            self.has_claimed = True
            taken = await store.run(self._join if self._joins else self._claim)
            if not isinstance(taken, ReplyRow):
                return taken
            if taken.state == "waiting":
                await refuse(taken.id)
            return None

        return await take() or await wait(store.until(take))

    def branch(self, last: Turn | None = None) -> Session:
        """A new session, which is given the visible history or else starts from `last`."""
        name = f"{self._first}.{self._reply.id[-12:]}"
        return Session(name, "branched", last.handle if last else {}, self._parent_handle)

    def _can_go_on_from(self, last: Turn) -> bool:
        was_cut = last.state in ("error", "interrupted")
        is_whole = last.state == "done" or (was_cut and self._keeps_cut_turns)
        model = last.model if self._changes_model else self._reply.model
        return is_whole and last.is_from(self._reply.upstream, model)

    def _claim(self, connection: sa.Connection) -> Session:
        last, parent = self._last, self._parent_handle
        if last and last.session and last.conversation == self._reply.conversation:
            session = Session(last.session, "continued", last.handle, parent, last.session_turn + 1)
            if self._take(connection, session):
                return session
        if not sessions.has_begun(connection, self._reply):
            first = Session(
                self._first, "branched" if last else "new", last.handle if last else {}, parent
            )
            if self._take(connection, first):
                return first
        return self.branch(last)

    def _join(self, connection: sa.Connection) -> Session | ReplyRow | None:
        """For a caller who sends only the new message. A row is a turn that is in the way."""
        session = Session(self._first)
        if newest := sessions.newest_turn(connection, self._reply):
            if newest.state != "open" and newest.asked and self._is_answer:
                raise RequestError(409, "approval_elsewhere", _ANSWER_ALONE, NO_RETRY)
            if newest.state in ("open", "waiting"):
                return newest
            self._reply.parent, handle = newest.id, newest.handle or {}
            if newest.asked and not self._keeps_cut_turns:  # its session takes only the answer
                return self.branch()
            session = Session(newest.session, "continued", handle, handle, newest.session_turn + 1)
        return session if self._take(connection, session) else None

    def _take(self, connection: sa.Connection, session: Session) -> bool:
        return sessions.take_turn(connection, self._reply.in_session(session))


def _first_headers(
    upstream: Upstream, caller: Caller, request: Request, tenant: str
) -> dict[str, str]:
    """A backend keeps sessions apart by key. Where callers share a key, the tenant is added."""
    own = upstream.session_header.lower()
    sent = {n: v for n in (*SESSION_HEADERS, own) if (v := filled(caller.headers, n)) is not None}
    if sent and not upstream.key_env:
        return sent
    if not sent and own and request.conversation:
        sent = {own: request.conversation}
    suffix = _suffix(tenant) if upstream.key_env or request.user else ""
    return {name: _safe(value) + suffix for name, value in sent.items()}


def _safe(value: str) -> str:
    return value if _SAFE_ID.fullmatch(value) else hash_of(value)


def _suffix(tenant: str) -> str:
    return f".{tenant[:16]}"
