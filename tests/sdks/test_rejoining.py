"""Responses that are kept, and turns that an app leaves and rejoins."""

import asyncio
import json
import signal
import sqlite3
from contextlib import AsyncExitStack, closing

import openai
import pytest

from tests.backends.test_responses import message, response
from tests.sdks.test_responses import ADD, answering, shown
from tests.support import wire
from tests.support.backend import HANG
from tests.support.proxy import as_process, until
from tests.support.wire import pick
from tests.viewer import agent

UI_CHAT = {
    "id": "c 1",
    "model": "m",
    "messages": [{"role": "user", "parts": [{"type": "text", "text": "Go"}]}],
}


@pytest.fixture
async def sdk():
    async with AsyncExitStack() as stack:

        async def connect(proxy, key="key", **headers):
            http = openai.DefaultAsyncHttpxClient(trust_env=False, verify=False)
            base, options = f"{proxy.url}/responses/v1", {"max_retries": 0, "http_client": http}
            client = openai.AsyncOpenAI(
                base_url=base, api_key=key, default_headers=headers, **options
            )
            return (await stack.enter_async_context(client)).responses

        yield connect


async def test_previous_response_id_remembers_everything_and_branches(
    launch, backend, sdk, any_store
):
    responses = await sdk(await launch({"history": "native"}, store=any_store))
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    backend.say("One.", wire.done(1, "ls(path=a)", "a.txt"), wire.native_call("c1", "add", "{}"))
    first = await responses.create(
        model="m", input=[wire.user([image])], tools=[ADD], instructions="Once"
    )
    result = {"type": "function_call_output", "call_id": "c1", "output": "2"}
    second = await responses.create(model="m", input=[result], previous_response_id=first.id)
    for prompt in ("Left behind", "Branch"):
        await responses.create(model="m", input=prompt, previous_response_id=second.id)
    assert backend.messages[0]["content"][0]["image_url"]["url"] == image["image_url"]
    said = [message["content"] for message in backend.messages[1:]]
    assert said == ["One.", "a.txt", "2", "OK", "Branch"]
    assert (await responses.retrieve(second.id), second.previous_response_id) == (second, first.id)


async def test_an_approval_by_previous_response_id_stays_in_its_session(launch, backend, sdk):
    backend.responder = agent.respond
    responses = await sdk(await launch(agent.UPSTREAM))
    asking = await responses.create(model="m", input="run ls")
    answers = answering(asking.to_dict(), True)
    ran = await responses.create(model="m", input=answers, previous_response_id=asking.id)
    assert shown(ran.to_dict(warnings=False)) == [("Bash", "completed", "Ran"), "Resumed."]
    again = await responses.create(model="m", input=answers, previous_response_id=asking.id)
    assert "changed nothing" in again.output_text
    await responses.create(model="m", input="Thanks", previous_response_id=ran.id)
    assert (agent.answers(backend), len(agent.threads(backend))) == ([[True]], 1)
    assert agent.prompts(backend) == ["run ls", "Thanks"]


async def test_a_responses_upstream_gets_items_unchanged_and_no_key_is_kept(launch, backend, sdk):
    backend.responder = lambda seen: response(message("OK"))
    proxy = await launch({"api": "responses"})
    responses, own = await sdk(proxy), {**wire.user("One"), "type": "message", "more": 1}
    server = {"type": "mcp", "server_label": "docs", "authorization": "the-servers-key"}
    first = await responses.create(model="m", input=[own], tools=[server], background=True)
    events = [event async for event in await responses.retrieve(first.id, stream=True)]
    await responses.create(model="m", input="Two", previous_response_id=first.id)
    opening, following = (seen.body for seen in backend.requests)
    assert (opening["tools"], "background" in opening) == ([server], False)
    said = events[-1].response.to_dict(warnings=False)["output"]
    assert following["input"] == [own, *said, wire.user("Two")]
    with closing(sqlite3.connect(proxy.store)) as store:
        dumped = "".join(store.iterdump())
    assert not any(one in dumped for one in ("servers-key", b"servers-key".hex().upper()))


@pytest.mark.parametrize("stranger", [{"key": "other"}, {"x-user-id": "other"}])
async def test_another_caller_reaches_nothing(proxy, backend, sdk, stranger):
    backend.say("Half", HANG)
    mine, theirs = await sdk(proxy), await sdk(proxy, **stranger)
    made = await mine.create(model="m", input="Go", background=True)
    for asking in (
        theirs.retrieve(made.id),
        theirs.retrieve(made.id, stream=True),
        theirs.cancel(made.id),
    ):
        with pytest.raises(openai.NotFoundError):
            await asking
    assert (await mine.retrieve(made.id)).status == "in_progress"
    assert (await mine.cancel(made.id)).status == "cancelled"
    with pytest.raises(openai.BadRequestError, match="not found"):
        await theirs.create(model="m", input="And?", previous_response_id=made.id)


async def test_readers_at_any_replica_lose_and_repeat_nothing(launch, backend, sdk, any_store):
    settings, gates = (
        {"store": any_store, "limits": {"heartbeat_seconds": 0.2}},
        [asyncio.Event() for _ in "ab"],
    )
    here, there = await sdk(await launch(**settings)), await sdk(await launch(**settings))
    backend.say(
        "A", wire.start(1, "ls()"), gates[0], *["b"] * 1500, gates[1], wire.done(1, "ls()", "x")
    )
    stream = await here.create(model="m", input="Go", background=True, stream=True)
    seen = [await anext(stream) for _ in range(5)]
    await stream.close()
    made = seen[0].response.id

    async def rest(responses, **after):
        return [event async for event in await responses.retrieve(made, stream=True, **after)]

    early = [asyncio.create_task(rest(one, starting_after=4)) for one in (here, there)]
    gates[0].set()
    async with await there.retrieve(made, stream=True, starting_after=1400) as far_on:
        assert (await anext(far_on)).sequence_number == 1401
    late = [asyncio.create_task(rest(one)) for one in (here, there)]
    gates[1].set()
    whole = await late[0]
    assert [event.sequence_number for event in whole] == list(range(len(whole)))
    assert [seen + await one for one in early] == [await late[1], await rest(here)] == [whole] * 2
    assert (await there.retrieve(made), len(backend.requests)) == (whole[-1].response, 1)
    assert await rest(there, starting_after=len(whole) - 1) == []


@pytest.mark.slow
async def test_a_reader_that_stalls_holds_up_no_other(proxy, backend, sdk):
    backend.say(*["x" * 10_000] * 1000)
    responses = await sdk(proxy)
    stalled = await responses.create(model="m", input="Go", background=True, stream=True)
    made = (await anext(stalled)).response.id

    async def has_ended():
        return (await responses.retrieve(made)).status == "completed"

    await until(has_ended)
    deltas = [event.delta async for event in stalled if event.type == "response.output_text.delta"]
    assert sum(map(len, deltas)) == 10_000_000


async def test_it_is_cancelled_at_another_replica_or_by_its_limit(launch, backend, sdk):
    here, there = await sdk(await launch()), await sdk(await launch(limits={"finish_seconds": 0.3}))
    backend.responder = lambda seen: [wire.ROLE, wire.start(1, "sleep()"), HANG]
    cancelled = await there.cancel((await here.create(model="m", input="Go", background=True)).id)
    assert (cancelled.status, cancelled.output[0].status) == ("cancelled", "incomplete")
    with pytest.raises(openai.APIError, match=r"limits\.finish_seconds"):
        async for _ in await there.create(model="m", input="Go", background=True, stream=True):
            pass
    await until(lambda: all(seen.ended.is_set() for seen in backend.requests))


@pytest.mark.slow
async def test_a_reader_learns_that_the_process_was_killed(proxy, backend, sdk):
    backend.say("Half", HANG)
    flags = "--upstream", backend.url, "--port", 0, "--store", proxy.store
    async with as_process("serve", *flags) as doomed:
        made = await (await sdk(doomed)).create(model="m", input="Go", background=True)
        responses = await sdk(proxy)
        stream = await responses.retrieve(made.id, stream=True)
        doomed.process.send_signal(signal.SIGKILL)
        with pytest.raises(openai.APIError, match="may have stopped"):
            async for _ in stream:
                pass
    assert (await responses.retrieve(made.id)).status == "failed"


async def test_an_ai_sdk_turn_is_rejoined_and_stopped_at_any_replica(launch, backend):
    here, there = await launch(), await launch()
    rejoin, stop = "/ai-sdk/chat/c 1/stream", "/ai-sdk/chat/c 1/stop"
    assert (await there.http.get(rejoin)).status_code == 204
    backend.say("Half", HANG)
    async with here.http.stream("POST", "/ai-sdk/chat?model=m&resumable=true", json=UI_CHAT):
        await until(lambda: backend.requests)
    stranger = {"authorization": "Bearer other"}
    assert (await there.http.get(rejoin, headers=stranger)).status_code == 204
    await there.http.post(stop, headers=stranger)
    async with there.http.stream("GET", rejoin) as reading:
        lines = reading.aiter_lines()
        while "Half" not in await anext(lines):
            pass
        assert not backend.requests[0].ended.is_set()
        assert (await there.http.post(stop)).status_code == 204
        *_, error, _ = [line async for line in lines if line]
    assert pick(json.loads(error[6:]), "type", "errorText") == (
        "error",
        "The app stopped the turn.",
    )
    assert ((await here.http.get(rejoin)).status_code, len(backend.requests)) == (204, 1)


async def test_what_is_not_stored_or_not_in_the_background_says_so(proxy, sdk):
    responses = await sdk(proxy)
    with pytest.raises(openai.NotFoundError):
        await responses.retrieve((await responses.create(model="m", input="Go", store=False)).id)
    made = await responses.create(model="m", input="Go")
    for asking in (responses.cancel(made.id), responses.retrieve(made.id, stream=True)):
        with pytest.raises(openai.BadRequestError, match="background"):
            await asking
