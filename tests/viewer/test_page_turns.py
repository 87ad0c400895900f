"""The page on a turn that was slow, cut, refused or turned away, and on where its time went."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.support import wire
from tests.support.backend import HANG
from tests.support.proxy import until
from tests.viewer.support import seed, tool, within

pytestmark = pytest.mark.browser

SILENCE = re.compile(r"Waiting for the upstream, nothing for \d+ s")


async def test_a_silent_upstream_is_named_live_and_in_the_ending(page, proxy, backend):
    await proxy.chat("Answered")
    backend.send(HANG)
    await page.goto(f"{proxy.url}/#conversation=c&state=running&text=anybody")
    asking = asyncio.create_task(proxy.post("Anybody there?", headers=within("c")))
    await expect(page.locator(".status")).to_have_text(SILENCE)
    await expect(page.locator(".status")).not_to_contain_text(re.compile("for [012] s"))
    await expect(page.locator("#conversations .name")).to_have_text(["Anybody there?"])
    asking.cancel()
    ending = [SILENCE, "The client left before the reply was complete."]
    await expect(page.locator(".ending p")).to_have_text(ending)
    await page.reload()
    await expect(page.locator(".ending p")).to_have_text(ending)
    await page.get_by_role("button", name="Timeline").click()
    await expect(page.locator(".timeline li")).to_contain_text(["Waiting for the first byte"])


async def test_a_silence_ends_with_the_next_word_and_ignores_the_browsers_clock(
    page, proxy, backend
):
    more, status = asyncio.Event(), page.locator(".status")
    await page.add_init_script("const now = Date.now; Date.now = () => now() - 3_600_000")
    backend.say("One", more, *[" more", 0.1] * 600)
    await page.goto(f"{proxy.url}/#conversation=c")
    async with proxy.open(headers=within("c")):
        await expect(status).to_have_text(SILENCE)
        more.set()
        await expect(status).to_have_text("Replying")


async def test_each_unusual_end_is_explained_and_the_usual_one_is_not(page, proxy, backend):
    thought = wire.chunk({"reasoning_content": "Let me <b>think"})
    cases = [
        (["Half a sen"], "length", "Ended: lengthThe reply reached its limit of tokens"),
        ([], "content_filter", "Ended: content_filterThe upstream's content filter stopped"),
        ([wire.chunk({"refusal": "I <i>won't"})], "stop", "The model refusedI <i>won't"),
        ([thought], "stop", "No answerThe reply has only reasoning."),
        ([thought], "length", "Ended: length"),
        (["\n"], "stop", "No answerThe reply has no text and no call."),
        (["Hi"], "constructor", "Ended: constructorThe upstream gave this reason."),
    ]
    for steps, finish, _ in [*cases, ([thought, "Fine"], "stop", "")]:
        backend.say(*steps, finish=finish)
        await proxy.chat(headers=within("c"))
    await page.goto(proxy.url)
    await expect(page.locator(".ending:visible")).to_contain_text([words for *_, words in cases])
    await expect(page.locator(".ending").last).to_be_hidden()
    # Reasoning is open where it is all there is.
    await expect(page.locator(".thoughts pre:visible")).to_have_text(["Let me <b>think"] * 2)
    await page.get_by_text("Reasoning", exact=True).last.click()
    await expect(page.locator(".thoughts pre").last).to_be_visible()


async def test_reasoning_can_be_read_as_it_streams(page, proxy, backend):
    more, answer = asyncio.Event(), asyncio.Event()
    first, second = (wire.chunk({"reasoning_content": text}) for text in ("🍵 First", ", second"))
    backend.say(first, more, second, answer, "Done")
    await page.goto(f"{proxy.url}/#conversation=c")
    async with proxy.open(headers=within("c")):
        await page.locator(".thoughts summary").click()
        await expect(page.locator(".thoughts pre")).to_have_text("🍵 First")
        more.set()
        await expect(page.locator(".thoughts pre")).to_have_text("🍵 First, second")
        answer.set()
        await expect(page.locator(".reply[data-state=done] .flow")).to_have_text("Done")
    await expect(page.locator(".thoughts pre:visible")).to_have_text("🍵 First, second")


async def test_requests_that_are_turned_away_appear_as_they_happen(page, launch, backend):
    upstreams = [{"name": name, "url": backend.url, "models": [name]} for name in "ab"]
    proxy = await launch(upstreams=upstreams)
    await page.goto(proxy.url)
    await expect(page.locator("#conversations")).to_contain_text("No conversations yet.")
    await expect(page.locator("#show-refusals")).to_be_hidden()
    for _ in range(2):
        await proxy.post(model="<b>nope")
    await page.get_by_role("button", name="2 requests turned away").click()
    for words in ("404 model_not_found", "/v1/chat/completions", "<b>nope", "2 times"):
        await expect(page.locator("#refusals li")).to_contain_text(words)
    await proxy.http.get("/chat/completions")
    await expect(page.locator("#refusals li")).to_contain_text(["no such route", "nope"])


async def test_the_timeline_has_the_wait_each_call_and_the_time_between(page, proxy, backend):
    def call(number, status):
        return tool("add", {"a": number, "b": 1}, None, status, call_id=str(number))

    last = asyncio.Event()
    first = [call(1, "running"), call(2, "running"), 0.3, call(1, "success"), call(2, "error")]
    backend.send(0.3, wire.ROLE, 0.3, *first, 0.3, call(3, "success"), last, wire.STOP, wire.DONE)
    await page.goto(f"{proxy.url}/#conversation=c")
    async with proxy.open(headers=within("c")):
        await page.get_by_role("button", name="Timeline").click()
        await expect(page.locator(".timeline li").last).to_contain_text("After the last call")
        last.set()
        await expect(page.locator(".reply[data-state=done]")).to_be_visible()
    rows = page.locator(".timeline li")
    labels = ["Waiting for the first byte", "Before the first call", "Adding 1", "Adding 2"]
    await expect(rows).to_contain_text([*labels, "Between calls", "Adding 3", "After the last"])
    await expect(rows.filter(has_text="Adding 3")).to_contain_text("not timed")
    await expect(page.locator(".timeline [data-kind=error]")).to_contain_text("Adding 2")
    # All at once, since a redraw replaces the bars.
    wait, before, one, two, *_ = await page.evaluate(
        "[...document.querySelectorAll('.timeline li i')]"
        ".map(bar => bar.getBoundingClientRect().toJSON())"
    )
    assert wait["x"] + wait["width"] == pytest.approx(before["x"], abs=2)
    assert before["x"] + before["width"] == pytest.approx(one["x"], abs=2)
    assert one["x"] <= two["x"] < one["x"] + one["width"]
    totals = ["Waiting", "In calls", "The rest"]
    await expect(page.locator(".timeline .facts > span")).to_contain_text(totals)


async def test_a_reply_says_which_session_it_used_and_when_it_branched(page, proxy, backend):
    seed(proxy.store, [("old", "Old", [])])
    start = [wire.user("One"), wire.assistant("OK")]
    for messages in (start[:1], [*start, wire.user("Two")], [*start, wire.user("Edited")]):
        await proxy.chat(messages, headers=within("c"))
    first, same, branch = (seen.headers["x-session-id"] for seen in backend.requests)
    await page.goto(proxy.url)
    await expect(page.locator(".reply")).to_have_count(3)
    for button in await page.get_by_role("button", name="Timeline").all():
        await button.click()
    await expect(page.locator(".timeline > .note")).to_have_text(
        [
            f"Upstream test. This turn began the session {first}.",
            f"Upstream test. This is turn 2 of the session {same}.",
            f"Upstream test. This turn branched into a new session, {branch}.",
        ]
    )
    marked = page.locator(".reply", has=page.locator("header", has_text="branched"))
    await expect(marked.locator(".prompt")).to_have_text(["Edited"])
    await page.locator("#conversations .row", has_text="Old").click()
    await expect(page.locator(".prompt")).to_have_text(["Old"])
    await page.get_by_role("button", name="Timeline").click()
    await expect(page.locator(".timeline")).to_contain_text("stored without its upstream")


async def test_a_turn_that_outlives_its_client_can_be_followed_and_read(page, launch, backend):
    proxy, finish = await launch({"on_disconnect": "finish"}), asyncio.Event()
    backend.say("Start", wire.start(1, "build()"), finish, wire.done(1, "build()", "Built"), "End")
    async with proxy.open(headers=within("c")) as live:
        await live.until(lambda stream: stream.cards)
    await page.goto(proxy.url)
    await expect(page.locator(".reply[data-state=open] .card")).to_contain_text("Running")
    finish.set()
    await until(backend.requests[0].ended.is_set)
    for _ in range(2):
        flow = page.locator(".reply[data-state=done] .flow > *")
        await expect(flow).to_contain_text(["Start", "Built", "End"])
        await expect(page.locator(".ending")).to_be_hidden()
        await page.reload()
