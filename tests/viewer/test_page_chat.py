"""The chat box: sending, failing and continuing."""

import asyncio
import json
import socket

import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.support import wire
from tests.support.backend import HANG, Head
from tests.support.proxy import until
from tests.viewer.support import get, say, seed

pytestmark = pytest.mark.browser


@pytest.fixture
async def box(page, proxy, backend):
    """The page at a new chat, beside another client's conversation."""
    backend.models = ["m", "large"]
    seed(proxy.store, [("theirs", "Theirs", [])])
    await page.goto(f"{proxy.url}/#new=1")
    await expect(page.get_by_label("Model to chat with")).to_be_visible()
    return page.get_by_label("Message")


async def ended(page, replies):
    await expect(page.locator(".reply:not([data-state=open])")).to_have_count(replies)
    await expect(page.locator("#send")).to_be_visible()


async def open_conversation(page, title):
    await page.locator("#conversations .row", has_text=title).click()
    await expect(page.locator("#title")).to_have_text(title)


async def test_a_double_click_on_send_gives_one_whole_reply(page, box, backend):
    finish = asyncio.Event()
    backend.say("One", finish, " reply")
    await box.fill("Hi")
    await page.locator("#send").dblclick()
    await expect(page.locator(".flow")).to_have_text("One")
    finish.set()
    await expect(page.locator(".reply[data-state=done] .flow")).to_have_text("One reply")
    assert len(backend.requests) == 1


async def test_a_double_click_on_stop_does_not_send_the_draft(page, box, backend):
    backend.say("One", HANG)
    await say(page, "Hi")
    await expect(page.locator(".flow")).to_have_text("One")
    await box.fill("Draft")
    await page.locator("#stop").dblclick(delay=100)
    await ended(page, 1)
    await expect(box).to_have_value("Draft")
    assert len(backend.requests) == 1


async def test_an_error_a_draft_and_stop_stay_with_their_conversation(page, box, backend):
    fail, problem = asyncio.Event(), page.locator("#chat-problem")
    backend.send(fail, Head(400, "text/plain"), b"no good")
    await say(page, "Mine")
    await expect(page.locator("#stop")).to_be_visible()
    await until(lambda: backend.requests)
    await open_conversation(page, "Theirs")
    await expect(page.locator("#stop")).to_be_hidden()
    fail.set()
    await expect(page.locator("#conversations .row").first).to_contain_text("Failed")
    for _ in range(2):
        await expect(problem).to_be_hidden()
        await expect(box).to_have_value("")
        await open_conversation(page, "Mine")
        await expect(problem).to_have_text("400 no good")
        await expect(box).to_have_value("Mine")
        await open_conversation(page, "Theirs")


async def test_after_a_reload_a_conversation_goes_on_with_its_model(page, box, backend):
    long, call = "Add 🍵 " * 600, wire.done(1, "add(a=1, b=2)", "3")
    await page.get_by_label("Model to chat with").select_option("large")
    backend.say("Sum:", call)
    backend.send(Head(400, "text/plain"), b"no good")
    backend.say("Half", HANG)
    for count, message in enumerate((long, "Refused"), 1):
        await say(page, message)
        await ended(page, count)
    await say(page, "Cut short")
    await expect(page.locator(".flow").last).to_have_text("Half")
    await page.reload()
    await expect(page.get_by_label("Model to chat with")).to_have_value("large")
    await ended(page, 3)
    await say(page, "Go on")
    await ended(page, 4)
    sent = [message["content"] for message in backend.messages]
    assert sent == [long, f"Sum:{call}", "Cut short", "Half", "Go on"]
    assert backend.requests[-1].body["model"] == "large"
    await expect(page.locator("#conversations .row")).to_have_count(2)


async def test_a_message_under_another_clients_conversation_starts_a_new_one(page, box, backend):
    await open_conversation(page, "Theirs")
    await say(page, "Mine")
    await expect(page.locator(".prompt")).to_have_text(["Mine"])
    await ended(page, 1)
    assert backend.messages == [wire.user("Mine")]


async def test_an_upstreams_error_is_shown_in_its_own_words(page, box, backend):
    said = 'Bad "id" at é\\1'
    plain = {"error": {"type": "invalid_request_error", "message": said}}
    bodies = [
        plain,
        [plain],
        {"error": said},
        {"detail": said},
        {"error": "Bad Request", "message": said},
        {"error": {"message": json.dumps(plain)}},
        {"error": {"message": "Provider failed", "metadata": {"raw": json.dumps(plain)}}},
        {**plain, "more": "x" * 5000},
    ]
    for count, body in enumerate(bodies, 1):
        backend.send(Head(400, "application/json"), json.dumps(body).encode())
        await say(page, "Hi")
        await ended(page, count)
        await expect(page.locator("#chat-problem")).to_have_text(said)
        ending = page.locator(".ending > p").last
        await expect(ending).to_have_text(f"The upstream answered 400: {said}")
    await page.get_by_text("As it came").first.click()
    await expect(page.locator(".ending pre").first).to_contain_text(json.dumps(plain))


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (
            500,
            "Traceback:\n" + "  File x.py, line 1\n" * 200 + "KeyError: 'city'",
            "KeyError: 'city'",
        ),
        (
            422,
            json.dumps({"detail": [{"loc": ["body", "city"], "msg": "Field required"}]}),
            "city: Field",
        ),
        (200, json.dumps({"status": "queued"}), "queued"),
    ],
    ids=["traceback", "fastapi", "no reply"],
)
async def test_an_ending_has_the_cause(page, box, backend, status, body, cause):
    backend.send(Head(status, "application/json"), body.encode())
    await say(page, "Hi")
    await expect(page.locator(".ending > p").last).to_contain_text(cause)


async def test_an_upstream_that_is_down_is_named_until_it_is_back(page, launch):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        proxy = await launch({"url": f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"})
        await page.goto(proxy.url)
        await expect(page.locator("#link")).to_have_text("Upstream down")
        await expect(page.locator("#models-note")).to_contain_text("test: connection refused")
        assert (await get(proxy, "refusals"))["data"] == []  # the page's own asking is not listed

        async def models(request):
            return web.json_response({"data": [{"id": "back"}]})

        runner = web.ServerRunner(web.Server(models), shutdown_timeout=0.1)
        await runner.setup()
        await web.SockSite(runner, reserved).start()
        try:
            await expect(page.get_by_label("Model to chat with")).to_have_value("back")
            await expect(page.locator("#link")).to_have_text("Live")
            await expect(page.locator("#models-note")).to_be_hidden()
        finally:
            await runner.cleanup()


async def test_an_upstream_without_a_list_of_models_is_not_down(page, proxy, backend):
    backend.models = None
    backend.send(Head(404, "text/plain"), b"Not Found")
    await page.goto(proxy.url)
    await expect(page.locator("#models-note")).to_contain_text("Type a model's name.")
    await expect(page.locator("#link")).to_have_text("Live")
