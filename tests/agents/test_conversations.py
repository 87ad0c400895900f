"""Each real agent through the proxy, judged by what its model received and what its tools did."""

import re

import pytest

from tests.support.chat import states
from tests.support.stores import rows
from toolcards.store import schema

SERVERS = ["hermes", "pydantic_ai", "agno", "langgraph", "langgraph_agui"]
SERVERS += ["google_adk", "strands", "agent_framework"]
every_agent = pytest.mark.parametrize("agent", [*SERVERS, "opencode", "claude_acp"], indirect=True)
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42m"
    "P8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def received(agent):
    return "\n".join(text for _, text in agent.model.transcript)


def assert_once_each(agent, *texts):
    said = received(agent)
    assert [said.count(text) for text in texts] == [1] * len(texts), said
    assert [said.index(text) for text in texts] == sorted(said.index(text) for text in texts), said


@every_agent
async def test_turns_stop_edit_and_restart(agent, connect):
    chat = await connect(agent)
    first = await chat.say("alpha do:check")
    assert (first.text.split(), states(first)) == (
        ["First.", "Second.", "Done."],
        ["success", "error"],
    )
    worked, failed = first.cards
    assert "Oslo" in str(worked["input"]) and "Oslo: 4 C, rain" in worked["result"]
    assert "unknown city: Atlantis" in failed["result"]
    assert 0 < worked["anchor"] < failed["anchor"] < len(first.text)

    assert (await chat.say("bravo do:plain")).text == "Fine."
    earlier = ("alpha", "Oslo: 4 C, rain", "unknown city: Atlantis", "Done.", "bravo")
    assert_once_each(agent, *earlier)
    assert "tool" in dict(agent.model.transcript)

    await chat.restart(lambda: connect(agent))
    await chat.say("charlie do:plain")
    assert "tool" in dict(agent.model.transcript)
    assert_once_each(agent, *earlier, "charlie")

    await chat.edit("delta do:plain")
    assert_once_each(agent, *earlier, "delta")
    assert "charlie" not in received(agent)

    await chat.stop("echo do:slow", lambda: "wait" in agent.ran)
    assert rows(chat.proxy.store, schema.cards)[-1]["state"] == "interrupted"
    assert (await chat.say("foxtrot do:plain")).text == "Fine."
    assert_once_each(agent, *earlier, "delta", "echo", "foxtrot")
    assert "charlie" not in received(agent)
    assert agent.ran == ["get_weather Oslo", "get_weather Atlantis", "wait"]


@every_agent
async def test_a_reply_that_is_not_streamed(agent, connect):
    reply = (await (await connect(agent)).post("do:parallel", stream=False)).json()
    assert reply["choices"][0]["message"]["content"].split() == ["Both.", "Done."]
    assert [card["state"] for card in reply["tool_cards"]] == ["success", "error"]


@every_agent
async def test_an_image_reaches_the_model(agent, connect):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    await (await connect(agent)).say([{"type": "text", "text": "do:plain"}, image])
    parts = [
        part
        for m in agent.model.messages
        if isinstance(m["content"], list)
        for part in m["content"]
    ]
    assert [part["type"] for part in parts if "image" in part["type"]] in (["image_url"], ["image"])


@every_agent
async def test_a_failing_model_is_reported(agent, connect):
    response = await (await connect(agent)).post("do:error")
    # LangGraph's server and Microsoft's give only the exception's name.
    assert re.search(
        "The scripted model refuses|OpenAIInvalidRequest|ChatClientException", response.text
    )
