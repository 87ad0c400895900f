"""The admin's answer to a request for approval."""

import asyncio

import pytest

from tests.support import wire
from tests.support.proxy import until
from tests.viewer.agent import answers, threads
from tests.viewer.support import ADMIN, get, replies, within


async def answer(proxy, card, decision="yes", **headers):
    path = f"/api/calls/{card['id']}/answer"
    response = await proxy.http.post(path, params={"decision": decision}, headers=headers)
    return response.status_code


async def test_of_several_answers_one_resumes_the_turn(launch_agent, backend, any_store):
    proxy = await launch_agent(store=any_store)
    asking = await proxy.chat("run ls", headers=within("c"))
    [card] = asking.cards
    assert (await get(proxy, "conversations"))["data"][0]["waiting"] == 1
    statuses = await asyncio.gather(*(answer(proxy, card) for _ in range(3)))
    assert sorted(statuses) == [200, 409, 409]

    async def ended():
        return [reply["state"] for reply in await replies(proxy)] == ["done"]

    await until(ended)
    late = [wire.user("run ls"), wire.assistant(asking.text), wire.user("yes")]
    told = (await proxy.chat(late, headers=within("c"))).text
    assert "The admin allowed the call of `Bash`, and it ran." in told
    assert told.endswith("Resumed.")
    assert answers(backend) == [[True]]
    cards = (await get(proxy, "cards"))["data"]
    assert [wire.pick(one, "state", "approval", "decided_by") for one in cards] == [
        ("success", "allowed", "admin"),
    ]
    assert (await get(proxy, "conversations"))["data"][0]["waiting"] == 0


@pytest.mark.parametrize("base", ["/v1", "/librechat/v1", "/openwebui/v1"])
@pytest.mark.parametrize("earlier", [0, 1])
async def test_the_admin_resumes_any_turn_of_any_client_in_its_session(
    launch_agent, backend, base, earlier
):
    proxy, history = await launch_agent(), []
    for prompt in [*["Hi"] * earlier, "run ls"]:
        await proxy.chat([*history, wire.user(prompt)], base)
        history += [wire.user(prompt), wire.assistant("OK")]
    [card] = (await get(proxy, "cards"))["data"]
    assert await answer(proxy, card) == 200
    assert await until(lambda: answers(backend)) == [[True]]
    assert len(threads(backend)) == len((await get(proxy, "conversations"))["data"]) == 1


async def test_only_the_admins_post_from_the_viewer_is_an_answer(launch_agent, backend):
    proxy = await launch_agent(environ=ADMIN, allowed_origins=["http://app.test"])
    [card] = (await proxy.chat("run ls")).cards
    admin = {"authorization": "Bearer open-sesame"}
    assert await answer(proxy, card) == 401
    assert await answer(proxy, card, origin="http://app.test", **admin) == 403
    assert await answer(proxy, card, "maybe", **admin) == 400
    assert await answer(proxy, {"id": "call_tc_" + "0" * 24}, **admin) == 409
    linked = await proxy.http.get(f"/api/calls/{card['id']}/answer?decision=yes", headers=admin)
    assert (linked.status_code, answers(backend)) == (405, [])
    assert await answer(proxy, card, "no", **admin) == 200
    assert await until(lambda: answers(backend)) == [[False]]
