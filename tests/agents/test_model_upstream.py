"""Each coding agent reaches its model through the proxy, in each API that its preset names."""

import pytest

from tests.agents.test_approvals import assert_asks
from toolcards.presets import PRESETS

MODEL_KEY = "the-key-of-the-model"
WAYS = [
    (name.replace("claude", "claude_acp"), api)
    for name, preset in PRESETS.items()
    for api in preset.model_apis
]


@pytest.mark.parametrize(("agent", "api"), WAYS, indirect=["agent"])
async def test_it_needs_no_port_or_key_and_its_tokens_are_counted(agent, api, connect, monkeypatch):
    monkeypatch.setattr(agent, "key", MODEL_KEY)
    model = {"name": "model", "url": agent.model.url, "api": api, "key_env": "AGENT_KEY"}
    model["models"] = ["gpt-5.5" if api == "responses" else "scripted"]
    chat = await connect(agent, others=[model], model_upstream="model", reach=[])
    assert_asks(await chat.say("do:send"), "./tool send sam")
    assert not (await chat.say("no")).error
    reply = await chat.say("do:plain")
    assert reply.text == "Fine."
    assert reply.frames[-1]["usage"]["total_tokens"] >= 15
    assert all(MODEL_KEY in str(seen.headers) for seen in agent.model.requests)
