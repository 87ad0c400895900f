"""Real MindRoom between the proxy and a scripted model. TEST_MINDROOM_PYTHON has it installed."""

import asyncio
import json
import os
import socket
from pathlib import Path

import openai
import pytest

from tests.support import wire
from tests.support.backend import saying
from tests.support.proxy import as_process
from tests.support.wire import assistant, pick, user

pytestmark = [pytest.mark.external, pytest.mark.timeout(400)]


@pytest.fixture
async def mindroom(backend, tmp_path):
    python = os.environ.get("TEST_MINDROOM_PYTHON") or pytest.fail("Set TEST_MINDROOM_PYTHON")
    model = {"provider": "openai", "id": "scripted", "extra_kwargs": {"base_url": backend.url}}
    agent = {"display_name": "General", "role": "Test", "tools": ["calculator", "sleep"]}
    config = {"models": {"default": model}, "agents": {"general": agent}, "memory": "none"}
    config["defaults"] = {"tools": []}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    environ = {"OPENAI_COMPAT_API_KEYS": "key", "OPENAI_API_KEY": "none", "HOME": str(tmp_path)}
    environ |= {"AGNO_TELEMETRY": "false", "OPENAI_BASE_URL": backend.url}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host = (python, Path(__file__).with_name("host.py"), tmp_path, str(listener.fileno()))
        process = await asyncio.create_subprocess_exec(
            *host, env=environ, cwd=tmp_path, pass_fds=[listener.fileno()]
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    yield url
    process.kill()
    await process.wait()


async def test_cards_stream_and_the_next_turn_has_the_result(backend, mindroom, tmp_path):
    calls = [("multiply", {"a": 1234, "b": 5678}), ("divide", {"a": 1, "b": 0})]
    asked = [wire.native_call(f"c{n}", c[0], json.dumps(c[1]), n) for n, c in enumerate(calls)]
    backend.say("Working.", *asked, finish="tool_calls")
    backend.say(" Done.")
    backend.responder = lambda seen: saying("Fine.")
    command = ("serve", "--upstream", mindroom, "--port", 0, "--store", tmp_path / "store.db")
    async with (
        as_process(*command) as proxy,
        openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="key") as client,
    ):
        ask, said, updates = client.chat.completions.create, "", []
        async for chunk in await ask(model="general", messages=[user("Go")], stream=True):
            said += chunk.choices[0].delta.content or ""
            updates += filter(None, [getattr(chunk, "tool_card", None)])
        assert said == "Working. Done."
        assert sorted(pick(card, "name", "state", "anchor") for card in updates) == [
            ("divide", "error", 8),
            ("divide", "running", 8),
            ("multiply", "running", 8),
            ("multiply", "success", 8),
        ]
        assert "general" in [model.id async for model in client.models.list()]

        history = [user("Go"), assistant(said), user("What was the product?")]
        reply = await ask(model="general", messages=history)
        assert reply.choices[0].message.content == "Fine."
        assert "7006652" in json.dumps(backend.messages)

    # Without the proxy, the same turn does not tell the model.
    async with openai.AsyncOpenAI(base_url=mindroom, api_key="key") as direct:
        [
            _
            async for _ in await direct.chat.completions.create(
                model="general", messages=history, stream=True
            )
        ]
    assert "What was the product?" in json.dumps(backend.messages)
    assert "7006652" not in json.dumps(backend.messages)


async def test_a_message_that_was_edited_away_does_not_reach_the_model(backend, mindroom, tmp_path):
    backend.responder = lambda seen: saying(f"Reply {len(backend.requests)}.")
    command = ("serve", "--upstream", mindroom, "--port", 0, "--store", tmp_path / "store.db")
    headers = {"authorization": "Bearer key", "x-conversation-id": "c", "x-user-id": "u"}
    history = []

    async def say(proxy, prompt):
        """What the model then has, with the headers that `connect` prints."""
        history.append(user(prompt))
        sent = {**headers, "x-message-id": prompt}
        response = await proxy.post(history, "/librechat/v1", sent, model="general")
        history.append(assistant(wire.Stream(response.content).text))
        heard = json.dumps(backend.messages)
        return [word for word in ("Apples", "Mistake", "Cherries", "Dates") if word in heard]

    async with as_process(*command) as proxy:
        await say(proxy, "Apples")
        assert await say(proxy, "Mistake") == ["Apples", "Mistake"]
    del history[-2:]
    async with as_process(*command) as proxy:
        assert await say(proxy, "Cherries") == ["Apples", "Cherries"]
        assert await say(proxy, "Dates") == ["Apples", "Cherries", "Dates"]
