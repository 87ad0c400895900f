"""Allow and Refuse, in another client's conversation and in the chat box."""

import pytest
from playwright.async_api import expect

from tests.support import wire
from tests.support.backend import HANG, Head
from tests.viewer.agent import answers, prompts, threads
from tests.viewer.support import say, within

pytestmark = pytest.mark.browser


@pytest.fixture
async def box(page, launch_agent):
    """The page at a new chat with the agent."""
    proxy = await launch_agent()
    await page.goto(f"{proxy.url}/#new=1")
    await expect(page.get_by_label("Model to chat with")).to_be_visible()
    return proxy


def button(page, name, at=0):
    return page.locator(".question").nth(at).get_by_role("button", name=name, exact=True)


async def ended(page, replies):
    await expect(page.locator(".reply[data-state=done]")).to_have_count(replies)
    await expect(page.locator("#send")).to_be_visible()


async def test_the_admin_sees_the_whole_call_and_allows_it_once(page, launch_agent, backend):
    proxy = await launch_agent()
    await proxy.chat(f"run <b>ls\u202e {'x' * 3000} end")
    await page.goto(proxy.url)
    shown = await page.get_by_label("The whole call").inner_text()
    assert shown.replace("↩\n", "") == f"<b>ls\\u202e {'x' * 3000} end"
    await expect(page.locator("#conversations .badge")).to_have_text("Waiting")
    await expect(page.locator(".ending")).to_be_hidden()
    await button(page, "Allow").dblclick()
    await ended(page, 1)
    for _ in range(2):
        await expect(page.locator(".card .badge")).to_have_text(["Done"])
        await expect(page.locator(".extras")).to_have_text(["Allowed by the admin."])
        await expect(page.locator("#conversations .badge")).to_have_count(0)
        await page.reload()
    assert answers(backend) == [[True]]


async def test_several_answers_go_together_and_can_be_changed_until_then(
    page, launch_agent, backend
):
    proxy = await launch_agent()
    await proxy.chat("run ls; pwd")
    await page.goto(proxy.url)
    await button(page, "Allow").click()
    await expect(page.get_by_text("Not sent yet: 1 more to answer.")).to_be_visible()
    await button(page, "Refuse").click()
    await expect(button(page, "Refuse")).to_have_attribute("aria-pressed", "true")
    await button(page, "Allow", 1).click()
    await ended(page, 1)
    await expect(page.locator(".decided")).to_have_text(
        ["Refused by the admin.", "Allowed by the admin."]
    )
    await expect(page.locator(".card .badge")).to_have_text(["Refused", "Done"])
    await expect(page.locator("#conversations .facts")).to_have_text("m2 calls")  # none failed
    assert answers(backend) == [[False, True]]


async def test_a_question_that_is_settled_elsewhere_says_how(page, launch_agent):
    proxy = await launch_agent()
    asking = await proxy.chat("run ls", user="u7", headers=within("c"))
    await page.goto(proxy.url)
    await expect(button(page, "Allow")).to_be_visible()
    history = [wire.user("run ls"), wire.assistant(asking.text), wire.user("yes")]
    await proxy.chat(history, user="u7", headers=within("c"))
    await expect(page.locator(".extras")).to_have_text(["Allowed by user u7."])
    for upstream, limits, words in (
        ({}, {"approval_seconds": 0.5}, "Refused because no answer came in time."),
        ({"permissions": "deny"}, {}, "Refused by the upstream's permissions setting."),
    ):
        proxy = await launch_agent(upstream, limits=limits)
        await proxy.chat("run ls")
        await page.goto(proxy.url)
        await expect(page.locator(".extras")).to_have_text([words])


async def test_an_answer_that_the_backend_turns_away_says_why(page, launch_agent, backend):
    asker, other = await launch_agent(), await launch_agent()
    await asker.chat("run ls")
    await page.goto(other.url)
    backend.send(Head(429, "text/plain"), b"Too busy")
    await button(page, "Allow").click()
    await expect(page.locator(".reply .problem")).to_contain_text("Too busy")
    await button(page, "Allow").click()
    await ended(page, 1)


async def test_a_grant_is_traced_and_revoked(page, box, backend):
    await say(page, "run ls")
    await page.get_by_label("Message").fill("Draft")
    await button(page, "Always allow").click()
    await ended(page, 1)
    await expect(page.get_by_label("Message")).to_have_value("Draft")
    await say(page, "run ls")
    await ended(page, 2)
    await page.get_by_role("link", name="Show the grant").click()
    await expect(page.locator(".card").first).to_have_attribute("open", "")
    await page.get_by_role("button", name="Revoke").click()
    await expect(page.locator(".decided").first).to_contain_text("has been revoked")
    await say(page, "run ls")
    await expect(button(page, "Allow")).to_be_visible()
    assert (answers(backend), len(threads(backend))) == ([[True], [True]], 1)


async def test_a_typed_answer_counts_and_any_other_message_refuses(page, box, backend):
    async def type_when_asked(words):
        await expect(page.locator(".reply[data-state=waiting]")).to_be_visible()
        await expect(page.locator("#send")).to_be_visible()
        await say(page, words)

    await say(page, "run ls; pwd")
    await type_when_asked("No.")
    await expect(button(page, "Refuse")).to_have_attribute("aria-pressed", "true")
    await type_when_asked("ok")
    await ended(page, 1)
    await say(page, "run date")
    await type_when_asked("Leave it")
    await ended(page, 2)
    await expect(page.locator(".decided").last).to_contain_text("went on without an answer")
    assert answers(backend) == [[False, True]]
    assert prompts(backend) == ["run ls; pwd", "run date", "Leave it"]


async def test_each_of_two_tabs_sends_what_it_shows(page, box, backend):
    await say(page, "run ls")
    await expect(button(page, "Allow")).to_be_visible()
    tab = await page.context.new_page()
    await tab.goto(page.url)
    await button(tab, "Allow").click()
    for count, (writer, words) in enumerate(((tab, "One"), (page, "Two"), (tab, "Three")), 1):
        await ended(writer, count)
        await say(writer, words)
    await ended(page, 4)
    assert (prompts(backend), len(threads(backend))) == (["run ls", "One", "Two", "Three"], 1)
    assert "Resumed." in str(backend.messages)


async def test_a_command_that_was_allowed_after_a_reload_can_be_stopped(page, box, backend):
    await say(page, "run ls")
    await expect(button(page, "Allow")).to_be_visible()
    await page.reload()
    backend.send(wire.frame({"type": "RUN_STARTED"}), HANG)
    await button(page, "Allow").click()
    await expect(page.locator(".card .badge")).to_have_text("Running")
    await say(page, "Thanks")
    await page.locator("#stop").click()
    await expect(page.locator(".card .badge")).to_have_text("Interrupted")
    await expect(page.get_by_label("Message")).to_have_value("Thanks")
    assert prompts(backend) == ["run ls"]
