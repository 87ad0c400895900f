"""The page while replies stream, and its chat box."""

import asyncio
from urllib.parse import urlsplit

import pytest
from aiohttp import ClientSession, web
from playwright.async_api import expect

from tests.support import wire
from tests.support.backend import HANG, Head
from tests.support.proxy import ADMIN_TOKEN
from tests.viewer.support import ADMIN, say, tool, within

pytestmark = pytest.mark.browser


async def test_a_card_keeps_its_place_state_and_focus_as_the_reply_goes_on(page, proxy, backend):
    begin, finish = asyncio.Event(), asyncio.Event()
    calls = wire.start(1, "sleep(seconds=1)"), wire.start(2, "add(a=1, b=2)")
    results = wire.done(2, "add(a=1, b=2)", "3"), wire.done(1, "sleep(seconds=1)", "Slept well")
    usage = {"prompt_tokens": 1200, "completion_tokens": 34}
    counted = wire.frame({**wire.ENVELOPE, "choices": [], "usage": usage})
    backend.say("🍵🍵 Before", begin, *calls, finish, *results, "**After**", counted)
    await page.goto(proxy.url)
    await expect(page.locator("#link")).to_have_text("Live")
    async with proxy.open("From another client"):
        await expect(page.locator(".flow")).to_have_text("🍵🍵 Before")
        begin.set()
        first = page.locator(".card").first
        await expect(first).to_contain_text("Running")
        await first.locator("summary").click()
        await expect(first).to_contain_text("Waiting for the result.")
        node, box = await first.element_handle(), await first.bounding_box()
        finish.set()
        await expect(page.locator(".reply")).to_contain_text("1,200 tokens in, 34 out")
    await expect(first.locator(".panel").last).to_have_text("Slept well")
    assert await node.evaluate("n => n.isConnected && n.open && n.contains(document.activeElement)")
    assert (await first.bounding_box())["y"] == box["y"]
    order = ["🍵🍵 Before", "Waiting 1 s", "Adding 1 and 2", "After"]
    await expect(page.locator(".flow > *")).to_contain_text(order)
    await expect(page.locator("#calls .row")).to_contain_text(["Adding", "Waiting"])
    await expect(page.locator("#conversations .row")).to_contain_text("2 calls")


async def test_streamed_markdown_leaves_its_finished_blocks_alone(page, proxy, backend):
    more = asyncio.Event()
    backend.say("One\n\nTwo\n\nThree\n\n- *fo", more, "ur*\n- five\n\nSix")
    await page.goto(f"{proxy.url}/#conversation=c")
    async with proxy.open(headers=within("c")):
        blocks = page.locator(".prose > *")
        await expect(blocks).to_have_text(["One", "Two", "Three", "*fo"])
        nodes = await blocks.element_handles()
        more.set()
        await expect(blocks).to_have_text(["One", "Two", "Three", "fourfive", "Six"])
    kept = [await node.evaluate("node => node.isConnected") for node in nodes]
    assert kept == [True, True, True, False]


async def test_signing_out_forgets_the_token_and_what_was_shown(stranger, launch):
    page = stranger
    proxy = await launch(environ=ADMIN)
    await proxy.chat("Private")
    await page.goto(proxy.url)
    await page.get_by_label("Token", exact=True).fill("open-sesame")
    await page.keyboard.press("Enter")
    await expect(page.locator("#title")).to_have_text("Private")
    await page.get_by_label("State").select_option("Failed")
    async with page.expect_event("load"):
        await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_role("dialog", name="Admin token")).to_be_visible()
    await page.go_back()
    await expect(page.get_by_role("dialog", name="Admin token")).to_be_visible()
    await expect(page.locator("body")).not_to_contain_text("Private")
    assert await page.evaluate("sessionStorage.length") == 0


async def test_the_link_signs_in_and_leaves_no_token_in_the_address(stranger, proxy):
    await proxy.chat("Private")
    for _ in ("a new tab", "a tab that asks for the token"):
        await stranger.goto(f"{proxy.url}/#token={ADMIN_TOKEN}")
        await expect(stranger.locator("#title")).to_have_text("Private")
        assert ADMIN_TOKEN not in stranger.url
        async with stranger.expect_event("load"):
            await stranger.get_by_role("button", name="Sign out").click()
        await expect(stranger.get_by_role("dialog", name="Admin token")).to_be_visible()


async def test_the_page_is_cleared_when_the_token_changes(stranger, launch):
    proxy = await launch()
    await proxy.chat("Private")
    await stranger.goto(f"{proxy.url}/#token={ADMIN_TOKEN}")
    await expect(stranger.locator("#title")).to_have_text("Private")
    proxy.stop()
    await proxy.serving
    await launch(environ=ADMIN, port=urlsplit(proxy.url).port)
    await expect(stranger.get_by_role("dialog", name="Admin token")).to_be_visible()
    await expect(stranger.locator("body")).not_to_contain_text("Private")
    assert await stranger.evaluate("sessionStorage.length") == 0


async def test_the_chat_box_keeps_a_history_and_a_refusal_can_be_traced(page, proxy, backend):
    await page.goto(proxy.url)
    await expect(page.get_by_label("Model to chat with")).to_be_visible()
    backend.say("Sum:", wire.done(1, "add(a=1, b=2)", "3"))
    await say(page, "Add")
    await expect(page.locator(".reply[data-state=done] .card")).to_have_count(1)
    await expect(page.locator("#send")).to_be_visible()
    backend.send(Head(400, "text/plain"), b"messages.1 is wrong")
    await say(page, "Again")
    await expect(page.locator(".ending").last).to_contain_text("400: messages.1 is wrong")
    await expect(page.get_by_label("Message")).to_have_value("Again")
    assert backend.messages[1]["content"] == "Sum:" + wire.done(1, "add(a=1, b=2)", "3")
    await page.get_by_text("History rebuilt: 1 change").click()
    await expect(page.locator(".rebuild .added", has_text="3</tool>")).to_be_visible()


async def test_stop_interrupts_the_running_call(page, proxy, backend):
    await page.goto(proxy.url)
    await expect(page.get_by_label("Model to chat with")).to_be_visible()
    backend.say(wire.start(1, "sleep(seconds=99)"), HANG)
    await say(page, "Wait")
    await expect(page.locator(".card")).to_contain_text("Running")
    await page.get_by_role("button", name="Stop", exact=True).click()
    await expect(page.locator(".card")).to_contain_text("Interrupted")
    assert len(backend.requests) == 1


async def test_the_token_and_the_key_are_asked_for_and_go_only_where_they_belong(stranger, launch):
    page = stranger
    proxy = await launch(environ={**ADMIN, "TOOLCARDS_CLIENT_KEYS": "client-key"})
    seen = []
    page.on("request", lambda sent: seen.append((sent.url, sent.headers.get("authorization", ""))))
    await page.goto(proxy.url)
    for token in ("wrong", "open-sesame"):
        await page.get_by_label("Token", exact=True).fill(token)
        await page.keyboard.press("Enter")
        if token == "wrong":
            await expect(page.get_by_text("That token was refused.")).to_be_visible()
    await expect(page.locator("#link")).to_have_text("Live")
    await page.reload()
    await page.locator("[name=key]").fill("client-key")
    await page.keyboard.press("Tab")
    await expect(page.get_by_label("Model to chat with")).to_be_visible()
    await say(page, "Hi")
    await expect(page.locator(".flow")).to_have_text("OK")
    assert not [url for url, _ in seen if "sesame" in url or "client-key" in url]
    places = {(urlsplit(url).path.split("/")[1], key) for url, key in seen if "-" in key}
    assert places == {("api", "Bearer open-sesame"), ("v1", "Bearer client-key")}


async def test_it_works_under_a_prefix_and_catches_up_after_a_restart(page, launch, backend):
    replicas = [await launch()]

    async def forward(request):
        address = replicas[-1].url + request.raw_path.removeprefix("/tools")
        async with session.get(
            address, headers={"authorization": request.headers.get("authorization", "")}
        ) as answer:
            response = web.StreamResponse(status=answer.status)
            response.content_type = answer.content_type
            await response.prepare(request)
            async for piece in answer.content.iter_any():
                await response.write(piece)
        return response

    front = web.Application()
    front.router.add_get("/tools/{rest:.*}", forward)
    runner = web.AppRunner(front, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with ClientSession() as session:
        try:
            await page.goto(f"http://127.0.0.1:{runner.addresses[0][1]}/tools/#conversation=c")
            await expect(page.locator("#link")).to_have_text("Live")
            replicas[0].stop()
            await expect(page.locator("#link")).to_have_text("Reconnecting")
            backend.say(tool("add", {"a": 1, "b": 2}, "3"))
            await replicas[0].serving
            successor = await launch()
            await successor.chat(headers=within("c"))
            replicas.append(successor)
            await expect(page.locator(".card")).to_contain_text("Adding 1 and 2")
            await expect(page.locator("#calls .row")).to_have_count(1)
        finally:
            await runner.cleanup()
