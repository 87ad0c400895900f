"""What the API says of a turn that was slow, cut or turned away."""

import asyncio
import socket
from base64 import b64encode

from tests.support import wire
from tests.support.backend import HANG
from tests.support.proxy import until
from tests.viewer.support import attached, get, pages, replies, tool, watching, within


async def test_a_turn_with_no_answer_yet_is_running_and_can_be_found(proxy, backend):
    async def found(**filters):
        return [one["id"] for one in (await get(proxy, "conversations", **filters))["data"]]

    await proxy.chat("Answered", headers=within("other"))
    backend.send(HANG)
    asking = asyncio.create_task(proxy.post("Anybody there?", headers=within("c")))
    await until(lambda: len(backend.requests) == 2)
    assert await found(state="running") == await found(text="anybody") == ["c"]
    assert await found(state="error") == await found(text="anybody", model="other") == []
    async with watching(proxy, "c") as feed:
        [live] = await until(lambda: feed.of("reply"))
        assert wire.pick(live, "state", "first_byte_ms", "last_byte_ms") == ("open", None, 0)
        asking.cancel()
        await until(lambda: feed.of("reply")[-1]["state"] == "interrupted")
    [stored] = await replies(proxy)
    assert wire.pick(stored, "first_byte_ms", "last_byte_ms") == (None, 0)


async def test_reasoning_and_a_refusal_are_kept_and_searched(proxy, backend):
    finish = asyncio.Event()
    thought, refusal = {"reasoning_content": "Pondering"}, {"refusal": "I decline"}
    backend.say(wire.chunk(thought), wire.chunk(refusal), finish, finish="content_filter")

    async def both_are_found():
        hits = [await get(proxy, "conversations", text=text) for text in ("ponder", "decline")]
        return all(page["data"] for page in hits)

    async with proxy.open(headers=within("c")) as live:
        await until(both_are_found)
        finish.set()
        await live.rest()
    assert await both_are_found()
    [reply] = await replies(proxy)
    told = wire.pick(reply, "reasoning", "refusal", "finish_reason")
    assert told == ("Pondering", "I decline", "content_filter")


async def test_the_feed_does_not_repeat_reasoning_with_each_piece_of_text(proxy, backend):
    more = asyncio.Event()
    backend.say(wire.chunk({"reasoning_content": "Hm"}), more, "Yes")
    async with watching(proxy, "c") as feed, proxy.open(headers=within("c")):
        await until(lambda: any(one["reasoning"] for one in feed.of("reply")))
        more.set()
        await until(lambda: feed.flow == (["Yes"], "done"))
    assert [one["reasoning"] for one in feed.of("reply") if one["reasoning"]] == ["Hm"]


async def test_requests_that_are_turned_away_are_listed_without_their_keys(launch, backend):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        upstreams = [
            {"name": "up", "url": backend.url, "models": ["m"]},
            {"name": "off", "url": f"http://127.0.0.1:{closed.getsockname()[1]}", "models": ["x"]},
        ]
        proxy = await launch(environ={"TOOLCARDS_CLIENT_KEYS": "right-key"}, upstreams=upstreams)
        right, wrong = ({"authorization": f"Bearer {key}-key"} for key in ("right", "wrong"))
        await proxy.chat(headers=right)
        for model, headers in (("m", wrong), ("nope", right), ("x", right), ("m", wrong)):
            await proxy.post(model=model, headers=headers)
    listed = (await get(proxy, "refusals"))["data"]
    assert [wire.pick(one, "status", "code", "model", "times") for one in listed] == [
        (401, "invalid_api_key", "", 2),
        (502, "upstream_unreachable", "x", 1),
        (404, "model_not_found", "nope", 1),
    ]
    assert "-key" not in str(listed).replace("x-api-key", "")
    assert len(backend.requests) == 1


async def test_the_list_of_refusals_is_bounded(proxy):
    for number in range(120):
        await proxy.http.get(f"/{number}/{'x' * 2000}")
    listed = (await get(proxy, "refusals"))["data"]
    assert [one["path"].split("/")[1] for one in listed] == [str(n) for n in range(119, 19, -1)]
    assert {len(one["path"]) for one in listed} == {200}


async def test_live_output_is_as_a_terminal_would_leave_it(proxy, backend):
    output = "\x1b[32mok\x1b[0m\r\n10%\r50%\r90%\r"
    backend.say(tool("Bash", status="running", progress=output), HANG)
    async with watching(proxy, "c") as feed, proxy.open(headers=within("c")):
        [call] = await until(lambda: [call for one in feed.of("reply") for call in one["calls"]])
    assert call["progress"] == "ok\n90%"


async def test_files_come_only_with_their_call_and_count_towards_a_page(proxy, backend):
    url = "data:image/png;base64," + b64encode(bytes(4_500_000)).decode()
    for _ in range(4):
        backend.say(tool("plot", attachments=[attached("a.png", url)]))
        await proxy.chat(headers=within("c"))
    assert [len(page) for page in await pages(proxy, "cards")] == [3, 1]
    [call] = (await replies(proxy))[0]["calls"]
    assert call["attachments"] == 1
    assert (await get(proxy, f"calls/{call['id']}"))["card"]["attachments"][0]["url"] == url
