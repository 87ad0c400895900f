"""Replies and cards as they are stored."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from toolcards.display import ToolStyle
from toolcards.history.memory import KeptBlock, Showing, Turn, hash_of, user_of
from toolcards.jsontext import Json, timestamp
from toolcards.model.cards import Ask, Card, ResultFile
from toolcards.model.session import Session
from toolcards.store.schema import cards

ReplyState = Literal["open", "waiting", "done", "error", "interrupted"]
# Format 0001 kept the blocks of one API, and did not name it.
_FIRST_FORMAT = {"api": "anthropic"}
# What stands for the dialect of a call that the client runs, in the table and in exports.
_CLIENT = "client"
_SHOWINGS = list[Showing]
_LONGEST_NAME = 512  # PostgreSQL cannot index much more


class ReplyRow(Struct, kw_only=True):
    id: str
    tenant: str
    user_id: str
    conversation: str
    model: str
    view: str
    prompt: str
    text: str = ""
    blocks: Sequence[KeptBlock] | None = None
    context: str = ""
    shown: str = ""
    fingerprint: str = ""
    digest: str = ""
    usage: Json | None = None
    state: ReplyState = "open"
    error: str | None = None
    started_at: float
    ended_at: float | None = None
    owner: str | None = None
    upstream: str = ""
    session: str = ""
    session_origin: str = ""
    session_turn: int = 0
    session_key: str | None = None
    handle: Json | None = None
    lineage: str | None = None
    asked: Sequence[str] | None = None
    showings: Sequence[Showing] | None = None
    finish_reason: str | None = None
    reasoning: str | None = None
    refusal: str | None = None
    # Each has a `url` and a `title`.
    sources: Sequence[Json] | None = None
    first_byte_at: float | None = None
    # When the upstream was last heard from, to within a second.
    last_byte_at: float | None = None
    message_id: str = ""
    place: str = ""
    user_name: str = ""
    parent: str | None = None
    setup: Json | None = None
    deadline: float | None = None

    @classmethod
    def of(cls, row: sa.Row[Any]) -> "ReplyRow":
        columns = _columns(row)
        columns["tenant"] = columns["scope"]
        columns["blocks"] = [
            KeptBlock(**{**_FIRST_FORMAT, **kept}) for kept in columns["blocks"] or ()
        ]
        columns["showings"] = columns["showings"] and msgspec.convert(
            columns["showings"], _SHOWINGS
        )
        return cls(**{name: columns[name] for name in cls.__struct_fields__})

    @property
    def user(self) -> str:
        return user_of(self.tenant, self.user_id)

    @property
    def is_unanswered(self) -> bool:
        """Whether it has ended at a question, which its backend may still be waiting on."""
        return self.state == "interrupted" and bool(self.asked)

    def values(self) -> Json:
        return {**msgspec.structs.asdict(self), "user": self.user}

    def in_session(self, session: Session) -> "ReplyRow":
        if not session.id:
            return self
        return msgspec.structs.replace(
            self,
            session=session.id,
            session_origin=session.origin,
            session_turn=session.turn,
            session_key=hash_of(self.tenant, self.upstream, session.id),
            # Until the backend gives another, the session goes on from here.
            handle=session.handle if session.origin == "continued" else None,
        )

    def leave_session(self) -> None:
        self.session = self.session_origin = ""
        self.session_turn, self.session_key, self.handle = 0, None, None

    def turn(self, cards: Sequence[Card], alike: int = 1, varied: bool = False) -> Turn:
        return Turn(
            id=self.id,
            conversation=self.conversation,
            text=self.text,
            shown=self.shown,
            fingerprint=self.fingerprint,
            digest=self.digest,
            context=self.context,
            cards=sorted(cards, key=lambda card: card.index),
            blocks=self.blocks or (),
            alike=alike,
            varied=varied,
            upstream=self.upstream,
            model=self.model,
            state=self.state,
            session=self.session,
            session_turn=self.session_turn,
            handle=self.handle or {},
            lineage=self.lineage,
            parent=self.parent,
            prompt=self.prompt,
            showings=self.showings or (),
            place=self.place,
            message_id=self.message_id,
        )


_CARD_KEYS = (
    *("id", "tool_use_id", "position", "anchor", "state", "name", "call_text", "input", "result"),
    *("dialect", "extra", "approval", "ask", "answer", "decided_by", "grant", "progress"),
    *("parent", "attachments", "outcome_known"),
)
CARD_COLUMNS = [cards.c[key] for key in _CARD_KEYS]


def card_of(values: Sequence[Any]) -> Card:
    """From the values of `CARD_COLUMNS`. By position, since a history reads thousands."""
    card_id, tool_use_id, index, anchor, state, name, call, arguments, result, *rest = values
    dialect, extra, approval, ask, answer, decided_by, grant, progress, parent, files, known = rest
    return Card(
        id=card_id,
        tool_use_id=tool_use_id,
        index=index,
        anchor=anchor,
        state=state,
        name=name,
        call=call,
        input=arguments,
        result=result,
        dialect=dialect,
        runner="client" if dialect == _CLIENT else "backend",
        extra=extra or {},
        approval=approval,
        ask=ask and msgspec.convert(ask, Ask),
        answer=answer,
        decided_by=decided_by,
        grant=grant,
        progress=progress,
        parent=parent,
        attachments=tuple(ResultFile(**file) for file in files) if files else (),
        outcome_known=bool(known),
    )


class CardRow(Struct, frozen=True):
    card: Card
    reply_id: str
    conversation: str
    model: str
    started_at: float
    duration: float | None = None
    decided_at: float | None = None
    user: str = ""
    user_name: str = ""
    revoked_at: float | None = None

    @classmethod
    def of(cls, row: sa.Row[Any]) -> "CardRow":
        columns = _columns(row)
        columns["user"] = columns["user_key"]
        card = card_of([columns[column.name] for column in CARD_COLUMNS])
        return cls(card, *(columns[name] for name in cls.__struct_fields__[1:]))

    @property
    def decided_by(self) -> str | None:
        """An answer that waits for the turn's others has decided nothing yet."""
        return None if self.card.approval == "asked" else self.card.decided_by

    @property
    def dialect(self) -> str:
        return _CLIENT if self.card.runner == "client" else self.card.dialect

    def values(self) -> Json:
        card = self.card
        return {
            "id": card.id,
            "reply_id": self.reply_id,
            "conversation": self.conversation,
            "model": self.model,
            "tool_use_id": card.tool_use_id,
            "position": card.index,
            "anchor": card.anchor,
            "state": card.state,
            "name": card.name[:_LONGEST_NAME],
            "call_text": card.call,
            "input": card.input,
            "result": card.result,
            "dialect": self.dialect,
            "extra": card.extra or None,
            "started_at": self.started_at,
            "duration": self.duration,
            "approval": card.approval,
            "decided_by": card.decided_by,
            "decided_at": self.decided_at,
            "progress": card.progress,
            "parent": card.parent,
            "attachments": card.attachments or None,
            "outcome_known": int(card.outcome_known),
            "ask": card.ask,
            "answer": card.answer,
            "grant": card.grant,
            "user": self.user,
            "user_name": self.user_name,
        }

    def public(self, styles: Mapping[str, ToolStyle]) -> Json:
        """The card as the API and the export give it."""
        return {
            **self.card.public(styles),
            "dialect": self.dialect,
            "reply_id": self.reply_id,
            "conversation": self.conversation,
            "model": self.model,
            "started_at": timestamp(self.started_at),
            "duration_ms": None if self.duration is None else round(self.duration * 1000),
            "decided_by": self.decided_by,
            "grant": self.card.grant,
            "user": self.user,
            "user_name": self.user_name,
            "decided_at": self.decided_at and timestamp(self.decided_at),
        }


def _columns(row: sa.Row[Any]) -> Json:
    """Several times quicker than reading each column by its name."""
    return dict(zip(row._fields, row, strict=True))
