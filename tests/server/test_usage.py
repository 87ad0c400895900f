"""Who used what, and the limits for each user."""

import asyncio
import json

import pytest

from tests.support import wire
from tests.support.backend import HANG, saying
from tests.support.proxy import until
from tests.viewer import agent
from tests.viewer.support import get, tool

ANA, BO = {"x-user-id": "u1", "x-user-name": "Ana%20%1B%5B2J"}, {"x-user-id": "u2"}
COUNTED = wire.chunk({}, usage={"prompt_tokens": 7, "completion_tokens": 3})
FIGURES = ("user", "model", "turns", "calls", "input_tokens", "output_tokens", "incomplete")


async def totals(proxy):
    return [wire.pick(row, *FIGURES) for row in (await get(proxy, "usage"))["data"]]


async def test_totals_are_true_or_marked(launch, backend, any_store):
    proxy = await launch(store=any_store)
    backend.responder = lambda seen: saying(tool("Bash", {"command": "ls"}, "a"), COUNTED)
    for _ in range(2):
        await proxy.chat(headers=ANA)
    backend.responder = lambda seen: saying("Title", COUNTED)
    await proxy.post("Title?", "/openwebui/v1", {**ANA, "x-openwebui-task": "title_generation"})
    backend.say("No counts")
    await proxy.chat(headers=BO)
    await proxy.http.post("/v1/embeddings", json={"model": "e"}, headers=BO)
    await proxy.chat(headers=BO)
    assert await totals(proxy) == [
        ("u1", "m", 2, 2, 21, 9, 0),
        ("u2", "e", 0, 0, 0, 0, 1),
        ("u2", "m", 2, 0, 7, 3, 1),
    ]
    assert [len((await get(proxy, "cards", user=one))["data"]) for one in ("u1", "u2")] == [2, 0]
    assert len((await get(proxy, "conversations", user="u2"))["data"]) == 2


async def test_the_commands_show_users_as_text(launch, backend, run):
    backend.responder = agent.respond
    proxy = await launch(agent.UPSTREAM)
    asking = await proxy.chat("run rm -r build", headers=ANA)
    await proxy.chat(
        [wire.user("run rm -r build"), wire.assistant(asking.text), wire.user("yes")], headers=ANA
    )
    await proxy.chat("run pwd", headers={"authorization": "Bearer a key"})
    _, listed, _ = await asyncio.to_thread(run, "cards", "--user", "u1", "--store", proxy.store)
    assert listed.splitlines()[1].split()[2:10] == [
        *("Ana", "\\x1b[2J", "user", "success", "Bash", "rm", "-r", "build")
    ]
    assert "pwd" not in listed
    _, lines, _ = await asyncio.to_thread(run, "usage", "--jsonl", "--store", proxy.store)
    by_key, ana = map(json.loads, lines.splitlines())
    assert (by_key["user"][:4], wire.pick(ana, "user_name", "turns", "calls")) == (
        "key:",
        ("Ana \x1b[2J", 1, 1),
    )
    assert "\x1b[2J" not in (await asyncio.to_thread(run, "usage", "--store", proxy.store))[1]


async def test_the_days_tokens_hold_across_replicas_and_deleting(launch, backend, any_store, run):
    backend.responder = lambda seen: saying("OK", COUNTED)
    settings = {"store": any_store, "limits": {"user_tokens_per_day": 15}}
    for _ in range(2):
        await (await launch(**settings)).chat(headers={**ANA, "x-conversation-id": "c"})
    await asyncio.to_thread(run, "prune", "--conversation", "c", "--store", any_store)
    proxy = await launch(**settings)
    for refused in (
        await proxy.post(headers=ANA),
        await proxy.http.post("/v1/responses", json={"model": "m"}, headers=ANA),
    ):
        assert (refused.status_code, 0 < int(refused.headers["retry-after"]) <= 86_400) == (
            429,
            True,
        )
        assert "limits.user_tokens_per_day" in refused.text and "midnight UTC" in refused.text
    assert ((await proxy.post(headers=BO)).status_code, len(backend.requests)) == (200, 3)


async def test_turns_at_once_hold_across_replicas(launch, backend, any_store):
    release = asyncio.Event()
    backend.responder = lambda seen: saying("A", release)
    replicas = [await launch(store=any_store, limits={"user_turns": 2}) for _ in range(2)]
    asking = [asyncio.create_task(one.post(headers=ANA)) for one in replicas * 3]
    await until(lambda: sum(task.done() for task in asking) + len(backend.requests) == 6)
    release.set()
    answers = await asyncio.gather(*asking)
    assert sorted(answer.status_code for answer in answers) == [200] * 2 + [429] * 4
    refused = next(answer for answer in answers if answer.is_error)
    assert ("limits.user_turns" in refused.text, "retry-after" in refused.headers) == (True, True)
    for replica in replicas * 3:
        await replica.chat(headers=ANA)


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_the_admin_sees_and_stops_a_turn(launch, backend, any_store, elsewhere):
    proxy = await launch(store=any_store)
    admin = await launch(store=any_store) if elsewhere else proxy
    backend.say("Half", HANG)

    async def running():
        return (await get(admin, "now"))["running"]

    async with proxy.open("Work", headers=ANA) as live:
        (turn,) = await until(running)
        assert wire.pick(turn, "user", "prompt") == ("u1", "Work")
        stop = f"/api/replies/{turn['reply_id']}/stop"
        assert (await admin.http.post(stop)).status_code == 200
        assert (await live.rest()).error["message"] == "The admin stopped the turn."
    assert (await running(), (await admin.http.post(stop)).status_code) == ([], 409)
