"""Allow and Refuse, in another client's conversation and in the chat box."""

import pytest
from playwright.async_api import expect

from tests.support import wire
from tests.support.backend import HANG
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
    await expect(page.get_by_label("The whole call")).to_contain_text(
        f"<b>ls\\u202e {'x' * 3000} end"
    )
    await expect(page.locator("#conversations .badge")).to_have_text("Waiting")
    await expect(page.locator(".ending")).to_be_hidden()
    await button(page, "Allow").dblclick()
    await ended(page, 2)
    for _ in range(2):
        await expect(page.locator(".card .badge")).to_have_text(["Allowed", "Done"])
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
    await button(page, "Allow", 1).click()
    await ended(page, 2)
    badges = ["Refused", "Allowed", "Refused", "Done"]
    await expect(page.locator(".card .badge")).to_have_text(badges)
    await expect(page.locator("#conversations .facts")).to_have_text("m4 calls")  # none failed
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


async def test_an_answer_that_this_process_cannot_take_says_why(page, launch_agent, backend):
    asker, other = await launch_agent(), await launch_agent()
    await asker.chat("run ls")
    await page.goto(other.url)
    await button(page, "Allow").click()
    await expect(page.locator(".question .problem")).to_contain_text("the process that asked")
    await expect(button(page, "Allow")).to_be_enabled()
    assert answers(backend) == []


async def test_the_box_answers_as_the_user_whatever_its_fields_say_by_then(page, box, backend):
    await say(page, "run ls; pwd")
    await ended(page, 1)
    await page.get_by_label("Model to chat with").select_option("other")
    await page.get_by_label("Message").fill("Draft")
    await button(page, "Refuse", 1).click()
    await button(page, "Always allow").click()
    await ended(page, 2)
    await expect(page.locator(".decided")).to_have_text(
        ["Allowed by the user.", "Refused by the user."]
    )
    await expect(page.get_by_label("Message")).to_have_value("Draft")
    await page.get_by_label("Model to chat with").select_option("m")
    await say(page, "run date")
    await expect(page.locator(".decided").last).to_contain_text("by an earlier “always”")
    await ended(page, 3)
    await page.reload()
    await ended(page, 3)
    await say(page, "Thanks")
    await ended(page, 4)
    assert answers(backend) == [[True, False], [True]]
    assert (prompts(backend), len(threads(backend))) == (["run ls; pwd", "run date", "Thanks"], 1)


async def test_a_typed_answer_counts_and_any_other_message_refuses(page, box, backend):
    await say(page, "run ls; pwd")
    await ended(page, 1)
    await expect(button(page, "Allow", 1)).to_be_visible()
    await say(page, "No.")
    await expect(button(page, "Refuse")).to_have_attribute("aria-pressed", "true")
    await say(page, "yes")
    await ended(page, 2)
    await say(page, "run date")
    await ended(page, 3)
    await say(page, "Leave it")
    await ended(page, 4)
    await expect(page.locator(".decided").last).to_contain_text("went on without an answer")
    assert answers(backend) == [[False, True]]
    assert prompts(backend) == ["run ls; pwd", "run date", "Leave it"]


@pytest.mark.parametrize("where", ["after a reload", "in another tab"])
async def test_the_box_goes_on_in_its_session_after_the_admins_answer(page, box, backend, where):
    await say(page, "run ls; pwd")
    await ended(page, 1)
    tab = page if where == "after a reload" else await page.context.new_page()
    await (page.reload() if tab is page else tab.goto(page.url))
    for at in range(2):
        await button(tab, "Allow", at).click()
    await ended(page, 2)
    await expect(page.locator(".decided")).to_have_text(["Allowed by the admin."] * 2)
    await say(page, "Thanks")
    await ended(page, 3)
    assert (prompts(backend), len(threads(backend))) == (["run ls; pwd", "Thanks"], 1)
    assert "Resumed." in str(backend.messages)


async def test_the_box_does_not_write_past_a_reply_that_the_admin_resumed(page, box, backend):
    await say(page, "run ls")
    await ended(page, 1)
    await page.reload()
    backend.send(HANG)
    await button(page, "Allow").click()
    await expect(page.locator(".reply[data-state=open]")).to_be_visible()
    await say(page, "Thanks")
    await expect(page.locator("#chat-problem")).to_contain_text("still under way")
    await expect(page.get_by_label("Message")).to_have_value("Thanks")
    assert prompts(backend) == ["run ls"]
