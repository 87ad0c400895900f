"""Conversations, replies and calls as the page reads them. Inputs and results come on request."""

from collections.abc import Mapping
from itertools import pairwise

from toolcards.display import ToolStyle
from toolcards.display.shell import command_line
from toolcards.display.text import as_on_a_terminal, one_line
from toolcards.jsontext import Json, timestamp
from toolcards.runs.recording import Recording
from toolcards.store.browse import MOST_COUNTED, Conversation, Reply
from toolcards.store.rows import CardRow, ReplyRow
from toolcards.viewer.prose import Prose

Styles = Mapping[str, ToolStyle]

_PROMPT_SHOWN = 2000


def call(row: CardRow, styles: Styles) -> Json:
    """A card's one line."""
    card, display = row.card, row.card.display(styles)
    return {
        "id": card.id,
        "index": card.index,
        "state": card.state,
        "name": one_line(card.name),
        "category": display.category,
        "summary": display.summary,
        "outcome": display.result_summary,
        "outcome_known": card.outcome_known,
        "approval": card.approval,
        "decided_by": row.decided_by,
        "answer": card.answer,
        "grant": card.grant,
        "revoked": row.revoked_at is not None,
        "command": one_line(command_line(card.input)) if display.category == "command" else "",
        "user": row.user,
        "user_name": row.user_name,
        "progress": card.progress and as_on_a_terminal(card.progress),
        "parent": card.parent,
        "attachments": len(card.attachments),
        "dialect": row.dialect,
        "reply_id": row.reply_id,
        "conversation": row.conversation,
        "model": row.model,
        "started_at": timestamp(row.started_at),
        "decided_at": row.decided_at and timestamp(row.decided_at),
        "duration_ms": None if row.duration is None else round(row.duration * 1000),
    }


def conversation(summary: Conversation) -> Json:
    return {
        **summary._asdict(),
        "title": one_line(summary.title),
        "started_at": timestamp(summary.started_at),
        "more_calls": summary.calls >= MOST_COUNTED,
    }


def texts(reply: Reply, prose: Prose) -> dict[int, Json]:
    """Text N stands before card N, and the last after every card. So the page counts nothing."""
    edges = pairwise([0, *reply.anchors, None])
    return prose.news([reply.row.text[start:end] for start, end in edges])


def prompt(stored: str) -> Json:
    is_cut = len(stored) > _PROMPT_SHOWN
    return {"prompt": stored[:_PROMPT_SHOWN], "prompt_cut_at": _PROMPT_SHOWN if is_cut else None}


def heading(reply: Reply) -> Json:
    row = reply.row
    return {
        "id": row.id,
        "earlier": reply.earlier,
        "parent": row.parent,
        **prompt(row.prompt),
        "model": row.model,
        "view": row.view,
        "user": row.user,
        "user_name": row.user_name,
        "only_keeps_alive": reply.only_keeps_alive,
        "state": row.state,
        "error": row.error,
        "usage": row.usage,
        "started_at": timestamp(row.started_at),
        "duration_ms": _since_start(row, row.ended_at),
        "first_byte_ms": _since_start(row, row.first_byte_at),
        "last_byte_ms": _since_start(row, row.last_byte_at),
        "finish_reason": row.finish_reason,
        "refusal": row.refusal,
        "reasoning": row.reasoning,
        "sources": row.sources,
        "upstream": row.upstream,
        "session": row.session,
        "session_origin": row.session_origin,
        "session_turn": row.session_turn,
    }


def _since_start(row: ReplyRow, moment: float | None) -> int | None:
    return round((moment - row.started_at) * 1000) if moment else None


def version(reply: Reply, read_at: float) -> list[float]:
    """Orders the snapshots of a turn: by the moment that each describes, and then by its reading.

    The row of a turn that runs is behind its run, so it describes only the moment that it began.
    """
    if reply.row.state != "open" or reply.is_live:
        return [read_at, read_at]
    return [max([reply.row.started_at, *(row.decided_at or 0 for row in reply.cards)]), read_at]


def whole(reply: Reply, styles: Styles, read_at: float) -> Json:
    calls = [call(row, styles) for row in reply.cards]
    parts = {"texts": texts(reply, Prose()), "calls": calls, "version": version(reply, read_at)}
    return {**heading(reply), **parts}


def streaming(recording: Recording) -> list[Reply]:
    """A snapshot of each choice of a request that is under way."""
    found = []
    for choice in recording.pipeline.choices:
        row = recording.so_far(choice)
        row.last_byte_at = recording.last_byte_at or row.started_at
        cards = [card for card in recording.cards.values() if card.reply_id == row.id]
        anchors = [card.card.anchor for card in cards]
        found.append(Reply(row, anchors, cards, None, True, recording.only_keeps_alive))
    return found
