"""Restoring a long conversation's calls from a large store."""

import json
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import sqlalchemy as sa

from benchmarks.harness import install
from benchmarks.harness.report import FaultError, interleaved, progress, spread, table
from benchmarks.harness.rig import Rig
from toolcards.history import memory
from toolcards.history.rebuild import Rebuild
from toolcards.jsontext import Json, dumps, loads
from toolcards.model.cards import ID_PREFIX, Card
from toolcards.model.limits import Limits
from toolcards.model.request import Incoming
from toolcards.model.session import Session
from toolcards.protocols.openai_chat.api import ChatApi
from toolcards.protocols.openai_chat.load import load_request
from toolcards.protocols.upstream import Upstream
from toolcards.store import reads, schema, writes
from toolcards.store.database import open_engine
from toolcards.store.rows import CardRow, ReplyRow

_CALLS_PER_REPLY = 4
_SENTENCE = "That file does not settle it, so I will read the next one. "
_BATCH = 5000
_TENANT = memory.tenant_of(["key"], "")
_UPSTREAM = Upstream(url="http://127.0.0.1/v1")
_WAYS = ("fingerprint", "card id")

Turn = tuple[ReplyRow, list[Card]]


async def history(rig: Rig) -> None:
    turns, rows = rig.options.turns, []
    for replies in sorted({turns, max(turns, rig.options.stored_calls // _CALLS_PER_REPLY)}):
        # The conversation's turns lie far apart in the store, as they would after months.
        chat = [_turn(number * (replies // turns)) for number in range(turns)]
        bodies = {way: _request(chat, way) for way in _WAYS}
        engine = open_engine(str(_filled(replies)))
        for way in _WAYS:
            _restore(engine, bodies[way], chat)
        times: dict[str, list[tuple[float, float]]] = {way: [] for way in _WAYS}
        for way in interleaved(_WAYS, rig.options.rounds):
            times[way].append(_restore(engine, bodies[way], chat))
        engine.dispose()
        for way, found in times.items():
            whole, look_up = zip(*found, strict=True)
            rows.append((f"{replies * _CALLS_PER_REPLY:,}", way, spread(whole), spread(look_up)))
    head = "Calls in the store", "Recognised by", "Restore, ms", "Of which the look-up, ms"
    table(f"Restoring {turns} turns of {_CALLS_PER_REPLY} calls each", head, rows)


def _turn(number: int) -> Turn:
    """A finished reply. Its ids are hashes, which spread over an index as minted ones do."""
    token, prompt = memory.hash_of(str(number))[:24], f"What is wrong with module {number}?"
    text = f"{_SENTENCE * _CALLS_PER_REPLY}Module {number} is fine."
    cards = [
        Card(
            id=ID_PREFIX + memory.hash_of(token, str(index))[:24],
            tool_use_id=str(index + 1),
            index=index,
            anchor=(index + 1) * len(_SENTENCE),
            state="success",
            name="read_file",
            call=f"read_file(path=src/{number}/{index}.py)",
            input={"path": f"src/{number}/{index}.py"},
            result=f"# File {index} of module {number}\n" + "value = compute(value)\n" * 8,
            dialect="mindroom",
        )
        for index in range(_CALLS_PER_REPLY)
    ]
    shown = memory.text_hash(text)
    reply = ReplyRow(
        id=f"reply_{token}",
        tenant=_TENANT,
        user_id="",
        conversation=f"chat_{number % 10_007}",
        model="general",
        view="cards",
        prompt=prompt,
        text=text,
        shown=shown,
        fingerprint=memory.fingerprint(_TENANT, memory.text_hash(prompt), shown, ()),
        digest=memory.digest(cards, ()),
        state="done",
        started_at=1.7e9 + number,
        ended_at=1.7e9 + number + 1,
    )
    return reply, cards


def _filled(replies: int) -> Path:
    def fill(folder: Path) -> None:
        engine, turns = open_engine(str(folder / "store.db")), map(_turn, range(replies))
        with engine.begin() as connection:
            connection.exec_driver_sql("PRAGMA cache_size = -500000")
            while batch := list(islice(turns, _BATCH)):
                rows = [
                    CardRow(card, reply.id, reply.conversation, reply.model, reply.started_at, 0.2)
                    for reply, cards in batch
                    for card in cards
                ]
                writes.save(connection, [reply for reply, _ in batch], rows)
        engine.dispose()
        progress(f"  stored {replies * _CALLS_PER_REPLY:,} calls")

    return install.cached(f"store-{replies}", _recipe(), fill) / "store.db"


def _recipe() -> bytes:
    """What a filled store depends on: the tables, their indexes, and what a turn looks like."""
    tables = schema.metadata.sorted_tables
    indexes = sorted(str(sa.schema.CreateIndex(one)) for kept in tables for one in kept.indexes)
    return repr([[str(sa.schema.CreateTable(kept)) for kept in tables], indexes, _turn(0)]).encode()


def _request(chat: list[Turn], way: str) -> bytes:
    messages = [message for turn in chat for message in _returned(*turn, way)]
    messages.append({"role": "user", "content": "And the next?"})
    return dumps({"model": "general", "stream": True, "messages": messages})


def _returned(reply: ReplyRow, cards: list[Card], way: str) -> Iterator[Json]:
    """A turn as a client sends it back. Neither way gives the results, or lets the other work."""
    if way == "fingerprint":
        yield {"role": "user", "content": reply.prompt}
        yield {"role": "assistant", "content": reply.text}
        return
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": "{}"}}
        for c in cards
    ]
    yield {"role": "user", "content": f"{reply.prompt} (edited)"}
    yield {"role": "assistant", "content": reply.text, "tool_calls": calls}
    yield from ({"role": "tool", "tool_call_id": card.id, "content": "..."} for card in cards)


def _restore(engine: sa.Engine, raw: bytes, chat: list[Turn]) -> tuple[float, float]:
    """Milliseconds from the client's bytes to the upstream's, and those spent in the store."""
    started = time.perf_counter()
    api, request = ChatApi(), load_request(Incoming(loads(raw), raw, {}, {}))
    rebuild = Rebuild(request, api.rules(_UPSTREAM), _TENANT)
    asked = time.perf_counter()
    with engine.begin() as connection:
        known = reads.recall(connection, rebuild.wanted())
    answered = time.perf_counter()
    restored = rebuild.finish(rebuild.locate(known), Limits())
    body = api.dump_request(request, restored, _UPSTREAM, Session()).body
    ended = time.perf_counter()
    answers = [one["content"] for one in json.loads(body)["messages"] if one["role"] == "assistant"]
    if len(answers) != len(chat) or not all(
        f"{card.call}\n{card.result}" in answer
        for answer, (_, cards) in zip(answers, chat, strict=True)
        for card in cards
    ):
        raise FaultError("The restored history lacks a call.")
    return (ended - started) * 1000, (answered - asked) * 1000
