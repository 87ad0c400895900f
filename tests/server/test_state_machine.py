"""Seeded walks on two replicas: messages, edits, answers, time-outs, outages and restarts."""

import asyncio
import json
import random
from collections import Counter

import pytest

from tests.support.chat import blocks_in
from tests.support.proxy import until
from tests.support.stores import rows, sql
from tests.support.wire import Stream, assistant, user
from tests.viewer import agent
from toolcards.store import queue, schema, store
from toolcards.store.committer import Committer

STEPS = 40


class Walk:
    def __init__(self, seed, start, backend, location):
        self.random, self.start, self.backend = random.Random(seed), start, backend
        self.location, self.replicas, self.is_down = location, [], False
        self.headers = {"x-conversation-id": "c"} if seed % 4 else {}
        self.base = "/v1" if seed % 3 else "/openwebui/v1"
        # What the user sees: all messages, and where those stand that are no answers.
        self.messages, self.prompt_places = [], []
        self.yeses, self.numbers, self.done = set(), iter(range(10**6)), Counter()

    @property
    def question(self):
        return "".join(blocks_in(self.messages[-1]["content"])) if self.messages else ""

    async def send(self, messages):
        response = await self.random.choice(self.replicas).post(messages, self.base, self.headers)
        assert response.status_code in (200, 503), response.text
        assert response.is_success or self.is_down
        return Stream(response.content).text if response.is_success else None

    async def message(self):
        words = [f"n{next(self.numbers)}" for _ in "ab"]
        prompt = self.random.choice([words[0], f"run {words[0]}", f"run {'; '.join(words)}"])
        before = len(self.backend.requests)
        text = await self.send([*self.messages, user(prompt)])
        self.prompt_places.append(len(self.messages))
        self.messages += user(prompt), assistant(text)
        (run,) = (seen.body for seen in self.backend.requests[before:])
        earlier = [
            s.body for s in self.backend.requests[:before] if s.body["threadId"] == run["threadId"]
        ]
        if self.is_down:
            assert not earlier
            return
        visible = [self.messages[at]["content"] for at in self.prompt_places]
        assert agent.prompts(self.backend) == visible
        if earlier:  # the thread remembers, so it must have had nothing else
            assert [
                m["content"] for m in earlier[-1]["messages"] if m["role"] == "user"
            ] == visible[:-1]
        calls = [call for message in run["messages"] for call in message.get("toolCalls", ())]
        results = {m["toolCallId"]: m["content"] for m in run["messages"] if m["role"] == "tool"}
        told = {_command(call) for call in calls if results[call["id"]] == "Ran"}
        assert told == {one for one in self.ran() if any(one in _commands(p) for p in visible)}

    async def edit(self):
        # At /v1, a lone message with a conversation's id counts as its next turn.
        first = int(self.base == "/v1" and bool(self.headers))
        if self.prompt_places[first:]:
            kept = self.random.randrange(first, len(self.prompt_places))
            del self.messages[self.prompt_places[kept] :], self.prompt_places[kept:]
        await self.message()

    async def answer(self):
        if not (shown := self.question):
            return
        word, before = self.random.choice(["yes", "no"]), len(self.backend.requests)
        messages = [*self.messages, user(word)]
        texts = await asyncio.gather(
            *(self.send(messages) for _ in range(self.random.randint(1, 2)))
        )
        if texts[0] is None:
            assert len(self.backend.requests) == before
            return
        self.yeses |= {shown} if word == "yes" else set()
        self.messages = [*messages, assistant(texts[0])]
        self.done["answered"] += 1

    async def admin(self):
        if not (cards := [card for card in rows(self.location, schema.cards) if card["ask"]]):
            return
        card, word = self.random.choice(cards[-3:]), self.random.choice(["yes", "no"])
        route = f"/api/calls/{card['id']}/answer?decision={word}"
        status = (await self.random.choice(self.replicas).http.post(route)).status_code
        assert status in ((503,) if self.is_down else (200, 409))
        self.yeses |= {card["input"]["command"]} if (status, word) == (200, "yes") else set()
        await until(
            lambda: (
                self.is_down
                or all(row["state"] != "open" for row in rows(self.location, schema.replies))
            )
        )

    async def time_out(self):
        sql(self.location, "UPDATE toolcards_replies SET deadline = 0 WHERE state = 'waiting'")

    async def outage(self):
        self.is_down = True
        for _ in range(2):
            await self.random.choice([self.message, self.answer, self.admin])()
        await self.recover()

    async def recover(self):
        self.is_down = False

        async def are_ready():
            answers = [await one.http.get("/readyz") for one in self.replicas]
            return all(answer.json()["store"] == "ok" for answer in answers)

        await until(are_ready)

    async def restart(self):
        leaving = self.replicas.pop(self.random.randrange(2))
        leaving.stop()
        await leaving.serving
        self.replicas.append(await self.start())

    def sent(self):
        """Each decision that the backend got, with its command."""
        for run in (seen.body for seen in self.backend.requests):
            calls = {c["id"]: c for m in run["messages"] for c in m.get("toolCalls", ())}
            for one in run.get("resume", ()):
                yield _command(calls[one["interruptId"]]), one["payload"]["approved"]

    def ran(self):
        return [command for command, approved in self.sent() if approved]


def _command(call):
    return json.loads(call["function"]["arguments"])["command"]


def _commands(prompt):
    return prompt.removeprefix("run ").split("; ")


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 40))]
)
async def test_no_walk_breaks_a_rule(launch, backend, any_store, monkeypatch, seed):
    backend.responder = agent.respond
    walk = Walk(seed, lambda: launch(agent.UPSTREAM, store=any_store), backend, any_store)

    def failing(real):
        def unless_down(*args):
            if walk.is_down:
                raise store.StoreError("The store is down.")
            return real(*args)

        return unless_down

    monkeypatch.setattr(store.Store, "_transact", failing(store.Store._transact))
    monkeypatch.setattr(Committer, "_commit", failing(Committer._commit))
    monkeypatch.setattr(store, "_SWEEP_SECONDS", 0.03)
    monkeypatch.setattr(queue, "_RETRY_SECONDS", 0.01)
    walk.replicas = [await walk.start() for _ in range(2)]
    weights = {walk.message: 5, walk.answer: 7, walk.admin: 3, walk.edit: 2, walk.outage: 2}
    weights |= {walk.time_out: 1, walk.restart: 1}
    for step in walk.random.choices(list(weights), list(weights.values()), k=STEPS):
        await step()

    sent = list(walk.sent())
    assert walk.done["answered"]
    assert len(sent) == len(dict(sent))
    assert set(walk.ran()) <= walk.yeses
    stored = {card["input"]["command"]: card["approval"] for card in rows(any_store, schema.cards)}
    assert all(
        stored[command] == ("allowed" if approved else "denied") for command, approved in sent
    )
    assert {command for command, approval in stored.items() if approval == "allowed"} == set(
        walk.ran()
    )
