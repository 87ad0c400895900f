"""Real names on cards, without ever naming a tool that LibreChat could not find."""

import asyncio

import pytest

from tests.librechat.client import asking, listed, names_in, nth_call, result_of
from tests.support.backend import HANG
from tests.support.wire import done
from toolcards.clients.librechat import names as relay_names


def ran(*names):
    return "".join(done(number, f"{name}()", "OK") for number, name in enumerate(names))


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(relay_names, "PATIENCE_SECONDS", 60)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(relay_names, "PATIENCE_SECONDS", 0)


async def test_usual_and_configured_names_are_listed_from_the_start(launch):
    proxy = await launch(librechat={"tools": ["deploy", "ask_mcp_server"]})
    assert {"tool", "changes", "Bash", "deploy", "ask-mcp_server"} <= set(await listed(proxy))


async def test_a_name_is_learned_for_other_replicas_and_later_starts(launch, backend, any_store):
    first = await launch(store=any_store)
    assert "novel" not in await listed(first)
    backend.say(ran("novel"))
    await first.chat(**asking())
    assert "novel" in await listed(await launch(store=any_store))


async def test_only_so_many_names_are_learned(proxy, backend, monkeypatch):
    monkeypatch.setattr(relay_names, "MOST_LEARNED", 2)
    backend.say(ran("n1", "n2"), ran("n1", "n2", "n3"))
    before = await listed(proxy)
    await proxy.chat(**asking())
    assert set(await listed(proxy)) - set(before) == {"n1", "n2"}


async def test_no_name_is_introduced_soon_after_a_listing(launch, backend, any_store):
    chat, mcp = await launch(store=any_store), await launch(store=any_store)
    await listed(mcp)
    backend.say(ran("novel", "add"))
    assert names_in(await chat.chat(**asking("add"))) == ["tool", "add"]


async def test_a_name_is_introduced_once_the_listing_is_old(proxy, backend, monkeypatch):
    monkeypatch.setattr(relay_names, "QUIET_SECONDS", 0)
    await listed(proxy)
    backend.say(ran("novel"))
    assert names_in(await proxy.chat(**asking())) == ["novel"]


@pytest.mark.parametrize("replicas", [1, 2])
async def test_one_introduction_makes_the_whole_list_safe(
    launch, backend, any_store, patient, replicas
):
    chat, *others = [await launch(store=any_store) for _ in range(replicas)]
    (mcp,), go_on = others or [chat], asyncio.Event()
    backend.say(ran("first", "second", "first"), go_on, done(9, "later()", "OK"))
    async with chat.open(**asking()) as live:
        call = await nth_call(live, 1)
        assert {"first", "second"} <= set(await listed(mcp))
        assert await result_of(mcp, call) == "OK"
        go_on.set()
        assert names_in(await live.rest()) == ["first", "second", "first", "tool"]


async def test_a_call_without_a_listing_vouches_for_its_own_name_alone(proxy, backend, patient):
    backend.say(ran("first", "second", "third"), HANG)
    async with proxy.open(**asking()) as live:
        await result_of(proxy, await nth_call(live, 1))
        await nth_call(live, 2)
        # The third is held back, since the second may be making LibreChat list.
        proxy.stop()
        proxy.stop()
        stream = await live.rest()
    assert names_in(stream) == ["first", "second", "tool"]
    assert stream.error["code"] == "shutting_down"


async def test_until_its_call_comes_an_introduction_blocks_all_others(
    launch, backend, any_store, impatient
):
    one, two = await launch(store=any_store), await launch(store=any_store)
    go_on = asyncio.Event()
    backend.say(ran("first", "second", "first"), go_on)
    backend.say(ran("during"))
    backend.say(ran("after"))
    async with one.open(**asking()) as live:
        await nth_call(live, 3)
        assert names_in(await two.chat(**asking())) == ["tool"]
        go_on.set()
        assert names_in(await live.rest()) == ["first", "tool", "tool"]
    assert names_in(await one.chat(**asking())) == ["tool"]
