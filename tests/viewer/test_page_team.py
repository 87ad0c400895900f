"""The team's page, users in the lists, and what the page says of a turn that hangs."""

import asyncio
import os
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.support import wire
from tests.support.backend import HANG, Backend, Head, saying
from tests.support.chat import Chat
from tests.support.proxy import until
from tests.viewer import agent
from tests.viewer.support import attached, card, seed, tool, within
from tests.workspaces.conftest import bare, project, sh, start

__all__ = ["bare", "project", "start"]
pytestmark = pytest.mark.browser
NAME = "<img src=x> Ana"
ANA, BO = {"x-user-id": "u1", "x-user-name": NAME}, {"x-user-id": "u2"}


async def screenshot(page, name):
    if folder := os.environ.get("TEST_SCREENSHOTS"):
        await page.screenshot(path=Path(folder) / f"viewer-{name}.png")


def section(page, name):
    return page.locator(f"#team [data-name={name}]").first


@pytest.mark.parametrize("width", [1400, 380])
async def test_the_team_page_by_keyboard_and_on_a_phone(page, launch, backend, width):
    upstreams = [{"name": "agent", "url": backend.url, **agent.UPSTREAM}, {"url": backend.url}]
    proxy = await launch(upstreams=upstreams)
    counts = wire.chunk({}, usage={"prompt_tokens": 1200, "completion_tokens": 34})
    backend.send(*saying("OK", counts))
    await proxy.chat(headers=ANA, model="plain")
    backend.responder = agent.respond
    granting = Chat(proxy)
    granting.headers |= BO
    for words in ("run make test", "always", "run rm -r build"):
        await granting.say(words)
    backend.say("Half", HANG)
    await page.set_viewport_size({"width": width, "height": 1100})
    await page.goto(proxy.url)
    async with proxy.open("Work hard", headers=ANA, model="plain") as live:
        await page.keyboard.press("t")
        await expect(section(page, "running")).to_contain_text(f"{NAME}Work hard")
        await expect(section(page, "questions")).to_contain_text("u2rm -r build")
        await expect(section(page, "grants")).to_contain_text("make test")
        by_user = page.locator("#usage tbody").first.locator("tr")
        await expect(by_user).to_have_text([f"{NAME}101,20034", "u222≥ 0≥ 0"])
        await expect(page.get_by_role("img", name="tokens on each day")).to_be_visible()
        assert await page.evaluate("team.scrollWidth <= team.clientWidth")
        await screenshot(page, f"team-{width}")
        for name in ("running", "questions", "grants"):
            await section(page, name).get_by_role("button").focus()
            await page.keyboard.press("Enter")
            await expect(section(page, name)).to_contain_text("None.")
        assert (await live.rest()).error["code"] == "stopped"
    await page.get_by_label("User").select_option(label=NAME)
    await expect(by_user).to_have_count(1)


async def test_the_lists_say_who_ran_what_and_who_allowed_it(page, launch_agent):
    chat = Chat(await launch_agent())
    chat.headers |= ANA
    await chat.proxy.chat("run pwd", headers=BO)
    for words in ("run rm -r build", "yes"):
        await chat.say(words)
    await page.goto(chat.proxy.url)
    await expect(page.locator("#calls .row").first).to_contain_text(f"{NAME}allowed by {NAME}")
    await expect(page.locator("#calls .name")).to_have_text(["rm -r build", "pwd"])
    await screenshot(page, "users")
    await page.get_by_label("User").select_option("u2")
    await expect(page.locator("#calls .name")).to_have_text(["pwd"])
    await expect(page.locator("#conversations .name")).to_have_text(["run pwd"])


@pytest.mark.parametrize("late", ["replies", "feed"])
async def test_a_hung_turn_reads_the_same_whichever_answer_comes_last(page, proxy, backend, late):
    backend.say("Half", tool("Read", result="x"), HANG)
    go_on = asyncio.Event()

    async def hold(route):
        response = await route.fetch() if late == "replies" else None
        await go_on.wait()
        await (route.fulfill(response=response) if response else route.continue_())

    await page.route(f"**/api/{late}?conversation=c*", hold)
    async with proxy.open(headers=within("c")) as live:
        await live.until(lambda stream: stream.cards)
        await page.goto(f"{proxy.url}/#conversation=c")
        await expect(page.locator(".card")).to_be_visible()
        async with page.expect_response(f"**/api/{late}?conversation=c*"):
            go_on.set()
        await page.wait_for_timeout(300)
        heading = await page.locator(".reply").evaluate("node => node.reply.heading")
        assert heading["last_byte_ms"] is not None
        await expect(page.locator(".status")).to_contain_text("Waiting for the upstream, nothing")


async def test_keep_alives_are_not_taken_for_a_reply(page, proxy, backend):
    backend.say("Half", *[b": ping\n\n", 0.2] * 300)
    async with proxy.open(headers=within("c")):
        await page.goto(f"{proxy.url}/#conversation=c")
        await expect(page.locator(".status")).to_contain_text("only keep-alives for")
    await expect(page.locator(".ending")).to_contain_text("only keep-alive messages")


async def test_an_upstream_that_dies_while_the_page_is_open(page, launch):
    async with Backend() as mortal:
        await page.goto((await launch({"url": mortal.url})).url)
        await expect(page.locator("#link")).to_have_text("Live")
    await expect(page.locator("#link")).to_have_text("Upstream down")


async def test_a_list_keeps_its_place_and_a_new_filter_begins_at_the_top(page, proxy, backend):
    seed(proxy.store, [(f"c{n}", f"Ask {n}", [card(f"tool{n}")]) for n in range(100)])
    await page.goto(proxy.url)
    rows, scroller = page.locator("#calls .row"), page.locator("#calls .scroll")
    await page.locator("#calls").get_by_text("Show older").click()
    await expect(rows).to_have_count(60)
    backend.say(*(tool("new", result="x") for _ in range(40)))
    await proxy.chat()
    await expect(rows.first).to_contain_text("new")
    await expect(rows.filter(has_text="tool40")).to_have_count(1)
    await scroller.evaluate("node => (node.scrollTop = 3000)")

    async def is_at(top):
        await until(lambda: scroller.evaluate(f"node => node.scrollTop === {top}"))

    await page.wait_for_timeout(200)
    await page.reload()
    await is_at(3000)
    await page.get_by_label("State").select_option("success")
    await is_at(0)
    await page.go_back()
    await is_at(3000)


async def test_failed_models_and_wrong_routes_are_listed(page, proxy, backend):
    backend.send(Head(500, "text/plain"), b"Broken")
    await proxy.post(model="only-fails")
    seed(proxy.store, [(f"c{n}", "Newer", []) for n in range(40)])
    for path in ("/", "/api/chat"):
        assert "base URL" in (await proxy.http.post(path, auth=None)).text
    await page.goto(proxy.url)
    await page.get_by_label("Model", exact=True).select_option("only-fails")
    await expect(page.locator("#show-refusals")).to_have_text("2 requests turned away")


async def test_colour_codes_a_drawing_without_a_size_and_an_image_without_a_name(
    page, proxy, backend
):
    svg = "data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 4 3'/>"
    backend.say(
        tool("Bash", {"command": "ls"}, "\x1b[32mgreen\x1b[0m", attachments=[attached("", svg)])
    )
    await proxy.chat()
    await page.goto(proxy.url)
    await page.locator(".card summary").click()
    await page.get_by_role("button", name="Raw").click()
    await expect(page.get_by_label("Result")).to_have_text("green")
    await until(lambda: page.locator(".zoom img").evaluate("node => node.clientWidth > 100"))
    async with page.expect_download() as saving:
        await page.locator(".files").get_by_role("button", name="Save").click()
    assert (await saving.value).suggested_filename == "attachment.svg"


async def test_a_link_shows_the_diff_to_a_stranger_and_offers_nothing_else(stranger, bare):
    chat = await bare()
    await chat.say("Earlier")
    reply = await chat.say(sh("seq 3 >> a.txt; echo '<b>new' > b.html"))
    await chat.say("Later")
    await stranger.goto(reply.cards[0]["attachments"][0]["url"])
    await expect(stranger.locator(".panel .path")).to_have_text(["a.txt", "b.html"])
    await expect(stranger.locator(".line.added .source")).to_have_text(["1", "2", "3", "<b>new"])
    await expect(stranger.locator(".prompt")).to_have_count(2)
    await expect(stranger.get_by_role("link", name="changes.patch")).to_be_visible()
    await screenshot(stranger, "linked")
