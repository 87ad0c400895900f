"""Choosing the session in which a turn runs.

The backend must remember the conversation that the user sees, no more and no less. So a session is
continued only from its newest reply, and anything else gets a new one. The turns of a session are
numbered, and the store lets one reply take each number, whichever replica asks.
"""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress

import sqlalchemy as sa

from toolcards.backends.backend import Backend
from toolcards.history.approvals import is_answer
from toolcards.history.memory import Remembered, hash_of
from toolcards.history.rebuild import History
from toolcards.model.caller import Caller
from toolcards.model.request import NO_RETRY, SESSION_HEADERS, Request, RequestError, filled
from toolcards.model.session import Session
from toolcards.protocols.upstream import Upstream
from toolcards.store import sessions
from toolcards.store.database import StoreError
from toolcards.store.rows import ReplyRow
from toolcards.store.store import Store

_SAFE_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_BUSY_POLL_SECONDS = 0.1
# If it counted, a retry of it could allow the agent's next call.
_ANSWER_ALONE = (
    "An answer to a request for approval counts only after the reply that asked. Nothing was run. "
    "Send it again with the conversation's earlier messages."
)


class SessionChooser:
    """For one turn, whose row in the store is to be `reply`."""

    def __init__(
        self, backend: Backend, caller: Caller, request: Request, history: History, reply: ReplyRow
    ) -> None:
        upstream = backend.settings
        # Whether a caller who sends only the new message has left a request for approval behind.
        self.passes_question = False
        self._reply = reply
        self._prompt = history.prompt
        self._keeps_cut_turns = backend.api.keeps_cut_turns
        self._last = _usable(history, reply, backend)
        self._keeps_state = upstream.sessions or bool(history.decisions)
        self._has_replies = bool(history.lineage)
        self._is_named = bool(request.conversation)
        self._joins = not (history.lineage or request.whole_chat)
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

    @property
    def may_continue(self) -> bool:
        """Whether the last reply is of this conversation, upstream and model."""
        return bool(self._last and self._last.conversation == self._reply.conversation)

    def headers(self, session: Session) -> dict[str, str]:
        return dict.fromkeys(self._headers, session.id) if session.id else self._headers

    async def choose(self, store: Store, cancelled: Callable[[], bool]) -> Session:
        if not self._first:
            return Session()
        if not self._keeps_state:
            return self.branch()
        if not (self._is_named or self._has_replies):
            return Session(self._first)  # nobody else knows this conversation's id yet
        with suppress(StoreError):
            while not (store.problem or cancelled()):
                if session := await store.run(self._join if self._joins else self._claim):
                    return session
                await asyncio.sleep(_BUSY_POLL_SECONDS)
        return Session(self._first, "continued", turn=0) if self._joins else self.branch()

    def branch(self, last: Remembered | None = None) -> Session:
        """A new session, which is given the visible history or else starts from `last`."""
        name = f"{self._first}.{self._reply.id[-12:]}"
        handle = last.handle if last else {}
        return Session(name, "branched", handle, handle)

    def _claim(self, connection: sa.Connection) -> Session:
        last, reply = self._last, self._reply
        if last and self.may_continue:
            # A reply of format 0001 names no upstream or session, and ran in the first one.
            in_first = not last.upstream and sessions.newest_id(connection, reply) == last.id
            session = Session(
                last.session or self._first, "continued", last.handle, turn=last.session_turn + 1
            )
            if (last.session or in_first) and self._take(connection, session):
                return session
        if not sessions.has_begun(connection, reply):
            first = Session(self._first, "branched", last.handle) if last else Session(self._first)
            if self._take(connection, first):
                return first
        return self.branch(last)

    def _join(self, connection: sa.Connection) -> Session | None:
        """For a caller who sends only the new message. None while another turn is running."""
        session = Session(self._first)
        if newest := sessions.newest_turn(connection, self._reply):
            if newest.state == "open":
                return None
            if newest.asked:
                if is_answer(self._prompt):
                    raise RequestError(409, "approval_elsewhere", _ANSWER_ALONE, NO_RETRY)
                self.passes_question = True
                if not self._keeps_cut_turns:  # that session takes nothing but the answer
                    return self.branch()
            handle, turn = newest.handle or {}, newest.session_turn + 1
            session = Session(newest.session, "continued", handle, turn=turn)
        return session if self._take(connection, session) else None

    def _take(self, connection: sa.Connection, session: Session) -> bool:
        return sessions.take_turn(connection, self._reply.in_session(session))


def _usable(history: History, reply: ReplyRow, backend: Backend) -> Remembered | None:
    """The last visible reply, if this backend gave it and knows it as the user does."""
    last = history.last
    if not last or last.upstream not in ("", reply.upstream) or last.model != reply.model:
        return None
    ended = last.state == "done" and (history.decisions or not last.asked)
    kept = ended or (last.state != "open" and backend.api.keeps_cut_turns)
    return last if kept else None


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
