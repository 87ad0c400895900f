"""Real agents that ask permission for a call."""

import pytest

from tests.agents.model import DONE, SAM, SCRIPTS, Step
from tests.support.chat import states
from tests.support.stores import rows
from toolcards.store import schema

ASKING = ["pydantic_ai", "agno", "langgraph", "langgraph_agui", "opencode", "claude_acp"]
ASKING += ["google_adk", "strands", "agent_framework"]
pytestmark = pytest.mark.parametrize("agent", ASKING, indirect=True)


def assert_asks(reply, about):
    assert reply.text.endswith("Reply **yes**, **always** or **no**."), reply.raw
    assert about in reply.text.partition("Allow this call?")[2]


def prompts(agent):
    return " ".join(text for role, text in agent.model.transcript if role == "user").split()


async def test_allow_then_refuse(agent, connect):
    chat = await connect(agent)
    asking = await chat.say("do:send-mixed")
    assert_asks(asking, "sam")
    assert asking.text.count("Sending.") == 1
    assert (asking.cards[-1]["state"], asking.cards[-1]["approval"]) == ("pending", "asked")
    assert "send sam" not in agent.ran

    resumed = await chat.say("Yes.")
    assert (resumed.text.strip(), set(states(resumed))) == ("Done.", {"success"})
    assert "sent to sam" in resumed.cards[-1]["result"]
    assert sorted(agent.ran) == ["get_weather Oslo", "send sam"]

    again = await chat.proxy.post(chat.messages[:-1], "/v1", chat.headers, model=chat.model)
    assert "This answer changed nothing." in again.text

    assert_asks(await chat.say("do:send"), "sam")
    refused = await chat.say("no")
    assert [(card["state"], card["approval"]) for card in refused.cards] == [("error", "denied")]
    assert (await chat.say("do:plain")).text == "Fine."
    assert sorted(agent.ran) == ["get_weather Oslo", "send sam"]
    assert not {("user", "Yes."), ("user", "no")} & set(agent.model.transcript)
    assert "Allow this call?" not in str(agent.model.messages)


async def test_two_requests_are_each_decided(agent, connect):
    if agent.name == "agent_framework":  # its model is told to make the allowed call again
        agent.model.scripts["send-two"] = [SCRIPTS["send-two"][0], Step("", (SAM,)), DONE]
    chat = await connect(agent)
    first = await chat.say("do:send-two")
    allowed, refused = ("sam", "kim") if "sam" in first.text else ("kim", "sam")
    assert_asks(first, allowed)
    assert_asks(await chat.say("yes"), refused)
    assert not (await chat.say("no")).error
    stored = rows(chat.proxy.store, schema.cards)
    assert sorted(card["state"] for card in stored) == ["error", "success"]
    assert agent.ran == [f"send {allowed}"]


async def test_another_message_refuses(agent, connect):
    chat = await connect(agent)
    assert_asks(await chat.say("alpha do:send"), "sam")
    moved_on = (await chat.say("bravo do:plain")).text
    assert moved_on.endswith("another message came in place of an answer.*\n\nFine.")
    assert "alpha" in " ".join(prompts(agent)) and "bravo" in prompts(agent)
    assert agent.ran == []


@pytest.mark.parametrize(("permissions", "state"), [("allow", "success"), ("deny", "error")])
async def test_the_config_decides(agent, connect, permissions, state):
    reply = await (await connect(agent, permissions=permissions)).say("do:send")
    assert (states(reply), reply.error) == ([state], None)
    assert "Allow this call?" not in reply.text
    assert agent.ran == (["send sam"] if permissions == "allow" else [])


async def test_always(agent, connect):
    chat = await connect(agent)
    assert_asks(await chat.say("do:send-again"), "sam")
    assert states(await chat.say("always")) == ["success", "success"]
    assert agent.ran == ["send sam", "send sam"]
