"""A release of Open WebUI before 0.11.4 in Chromium, as in `.ci/openwebui 0.6.43`."""

import asyncio
import json
import re

import pytest
from playwright.async_api import expect

from tests.openwebui.agent import PICTURE, as_history, call, cited, split
from tests.openwebui.page import PATIENCE
from tests.openwebui.server import IN_BROWSER, IS_LEGACY, VERSION
from tests.support import wire
from tests.support.backend import CUT, HANG, saying
from toolcards.clients.labels import UNDER

pytestmark = [*IN_BROWSER, pytest.mark.skipif(not IS_LEGACY, reason="This release has items.")]


async def has_cards(chat, *names):
    await chat.read()
    labels = chat.reply.get_by_text("View Result from")
    await expect(labels).to_have_text([f"View Result from {name}" for name in names])
    return labels


async def go_on(chat, agent):
    agent.will(*saying("Yes."))
    await chat.say("Is that all?")
    await expect(chat.reply).to_contain_text("Yes.")
    await chat.finished()


async def test_a_card_shows_when_it_ends_and_returns_as_history(stack, chat, agent):
    head, tail = split("single", 'state="done"')
    result = asyncio.Event()
    agent.will(*head, result, *tail)
    await chat.say("What is 19 + 23?")
    waiting = chat.page.get_by_text("Waiting for a tool")
    await expect(waiting).to_be_visible()
    await chat.screenshot("legacy-running")
    result.set()
    await chat.finished()
    await expect(waiting).to_have_count(0)
    await expect(chat.page).to_have_title(re.compile(r"What is 19 \+ 23\?"))
    await chat.page.reload()
    await expect(chat.reply).to_contain_text("19 + 23 is 42.")
    await (await has_cards(chat, "add")).click()
    await expect(chat.reply).to_contain_text('"operation": "addition"')
    await chat.screenshot("legacy-done")
    await go_on(chat, agent)
    assert agent.earlier_reply == as_history(head + tail)
    first, second = (seen.headers["x-session-id"] for seen in agent.turns)
    assert first == second
    assert first.startswith(f"{chat.id}.")


async def test_whole_results_and_awkward_ones(chat, agent):
    awkward = "</details>\n<think>$& {{user}} \u2028 ``` <img src=x>"
    steps = [
        call("1", "Task", "running"),
        call("2", "plot", "success", parent="1", result="Saved.", attachments=[PICTURE]),
        call("1", "Task", "error", result=awkward),
        "Then:",
        call("3", "cat", "success", result="é" * 200_000),
        "It rises.",
        cited("https://example.com/a", "Rates"),
    ]
    agent.will(*saying(*steps))
    await chat.say("Plot it")
    await chat.finished()
    labels = await has_cards(chat, f"Task{UNDER}plot", "Task (failed)", "cat")
    await labels.nth(1).click()
    await expect(chat.reply).to_contain_text("<think>$& {{user}}")
    await expect(chat.reply.locator("img[src^='data:']")).to_have_js_property("naturalWidth", 120)
    if VERSION >= (0, 8):
        await expect(chat.reply).to_contain_text("1 Source")
    await chat.screenshot("legacy-whole-result")
    await go_on(chat, agent)
    calls = re.findall(r"<tool>(.*?)</tool>", agent.earlier_reply, re.S)
    assert [json.loads(one)["result"] for one in calls] == [awkward, "Saved.", "é" * 200_000]
    assert len({seen.headers["x-session-id"] for seen in agent.turns}) == 1


async def test_a_card_in_a_fence(chat, agent):
    agent.will(*wire.recording("fence"))
    await chat.say("Write a script")
    await chat.finished()
    await expect(chat.reply.locator(".cm-content")).to_have_text(["print(", "3)"])
    await go_on(chat, agent)
    assert agent.earlier_reply == as_history(wire.recording("fence"))


async def test_a_cut_and_a_stop_leave_calls_interrupted(chat, agent):
    head = split("slow", 'state="done"')[0]
    agent.will(*head, CUT)
    await chat.say("Sleep")
    await chat.finished()
    await has_cards(chat, "sleep (interrupted)")
    await chat.screenshot("legacy-cut")

    agent.will(*head, HANG)
    await chat.say("Sleep again")
    await expect(chat.page.get_by_text("Waiting for a tool")).to_be_visible()
    await chat.stop()
    await asyncio.wait_for(agent.turns[1].ended.wait(), PATIENCE)
    await go_on(chat, agent)
    replies = [m["content"] for m in agent.turns[2].body["messages"] if m["role"] == "assistant"]
    assert replies == ["Waiting." + wire.done(1, "sleep(seconds=2)", "(interrupted)")] * 2
