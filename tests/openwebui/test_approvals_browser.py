"""Approvals in Open WebUI, in Chromium, with a scripted AG-UI agent."""

import pytest
from playwright.async_api import expect

from tests.openwebui.agent import ag_ui_call, ag_ui_result, ag_ui_run, approved, prompts
from tests.openwebui.server import IN_BROWSER, IS_LEGACY

pytestmark = IN_BROWSER
has_box = pytest.mark.skipif(IS_LEGACY, reason="In this release, answers are typed.")

SEND = ag_ui_call("a", "send", to="sam")
SENT = ag_ui_run(ag_ui_result("a", "Sent."), "Done.")


@pytest.fixture
def model():
    return "asker"


async def ends_with(chat, text):
    await expect(chat.reply).to_contain_text(text)
    await chat.finished()


@has_box
async def test_two_calls_are_decided_across_a_reload(chat, agent):
    looked = ag_ui_call("l", "ls"), ag_ui_result("l", "a")
    hidden = ag_ui_call("b", "wipe", path="<think>everything</think>")
    agent.will(*ag_ui_run(*looked, "Sending.", SEND, hidden, asks="ab"))
    agent.will(*SENT)
    await chat.say("Go")
    await expect(chat.button("Allow")).to_be_visible()
    await chat.page.reload()
    await expect(chat.reply).to_contain_text("to: sam")
    await expect(chat.cards).to_have_text(["ls View Result from ls"])
    await chat.button("Allow").click()
    # Its code block draws the zero-width space that breaks the tag as a dot.
    await expect(chat.reply).to_contain_text("path: <•think>everything<•/think>")
    await chat.page.get_by_role("button", name="Cancel", exact=True).click()
    await ends_with(chat, "Done.")
    assert approved(agent.turns[1]) == {"a": True, "b": False}
    await chat.read()
    await expect(chat.cards).to_contain_text(["View Result from send", "Denied wipe"])
    await chat.screenshot("answered")

    agent.will(*ag_ui_run("Fine."))
    await chat.say("Thanks")
    await ends_with(chat, "Fine.")
    assert prompts(agent.turns[2]) == ["Go", "Thanks"]
    assert len({seen.body["threadId"] for seen in agent.turns}) == 1


@has_box
async def test_a_temporary_chat_asks_too(chat, agent):
    agent.will(*ag_ui_run(SEND, asks="a"))
    agent.will(*SENT)
    await chat.page.goto("/?model=asker&temporary-chat=true")
    await chat.say("Go")
    await chat.button("Allow").click()
    await ends_with(chat, "Done.")
    assert [approved(seen) for seen in agent.turns] == [{}, {"a": True}]


@has_box
async def test_a_message_waits_for_the_answer_and_is_none(chat, agent):
    agent.will(*ag_ui_run(SEND, asks="a"))
    agent.will(*ag_ui_run("Not sent."))
    agent.will(*ag_ui_run("Fine."))
    await chat.say("Go")
    await expect(chat.button("Allow")).to_be_visible()
    await chat.page.locator("#chat-input").fill("yes")
    await chat.page.keyboard.press("Enter")
    await chat.screenshot("queued")
    await chat.button("Refuse").click()
    await ends_with(chat, "Fine.")
    assert [approved(seen) for seen in agent.turns] == [{}, {"a": False}, {}]


@pytest.mark.parametrize("params", [{"function_calling": "legacy"}])
async def test_without_the_box_the_answer_is_typed(chat, agent):
    agent.will(*ag_ui_run("Sending.", SEND, asks="a"))
    agent.will(*SENT)
    await chat.say("Go")
    await ends_with(chat, "Reply yes, always or no.")
    await chat.screenshot("typed")
    await chat.say("yes")
    await ends_with(chat, "Done.")
    await expect(chat.reply).to_contain_text("View Result from send")
    assert [approved(seen) for seen in agent.turns] == [{}, {"a": True}]
