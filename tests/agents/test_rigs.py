"""Each real agent, with no proxy, runs its tools on the scripted model."""

import asyncio
import json
import os
import signal
import subprocess
import uuid

import httpx
import pytest

from tests.support.wire import user


def assert_checked(rig):
    assert rig.ran == ["get_weather Oslo", "get_weather Atlantis"]
    worked, failed = [text for role, text in rig.model.transcript if role == "tool"]
    assert "Oslo: 4 C, rain" in worked
    assert "unknown city: Atlantis" in failed


def post(url, body, **headers):
    response = httpx.post(url, json=body, headers=headers, timeout=300, trust_env=False)
    assert response.status_code == 200, response.text
    assert "Done." in response.text


def test_hermes(hermes):
    body = {"input": "do:check", "stream": True}
    post(f"{hermes.url}/responses", body, authorization=f"Bearer {hermes.key}")
    assert_checked(hermes)


@pytest.mark.parametrize("agent", ["pydantic_ai", "agno", "langgraph_agui"], indirect=True)
def test_ag_ui(agent):
    empty = {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
    messages = [{"id": "u1", **user("do:check")}]
    post(agent.url, {"threadId": "t", "runId": "r", "messages": messages, **empty})
    assert_checked(agent)


def test_langgraph(langgraph):
    body = {"assistant_id": "agent", "input": {"messages": [user("do:check")]}}
    url = f"{langgraph.url}/threads/{uuid.uuid4()}/runs/stream"
    post(url, {**body, "if_not_exists": "create"})
    assert_checked(langgraph)


@pytest.mark.parametrize("agent", ["opencode", "claude_acp"], indirect=True)
async def test_acp(agent):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": 2**24}
    child = await asyncio.create_subprocess_exec(
        *agent.command, cwd=agent.cwd, env=agent.env, start_new_session=True, **pipes
    )

    async def call(method, **params):
        request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
        child.stdin.write(f"{json.dumps(request)}\n".encode())
        while (message := json.loads(await child.stdout.readline())).get("id") != method:
            assert message.get("method") != "session/request_permission"
        return message["result"]

    try:
        await call("initialize", protocolVersion=1, clientCapabilities={})
        session = (await call("session/new", cwd=str(agent.cwd), mcpServers=[]))["sessionId"]
        prompt = [{"type": "text", "text": "do:check"}]
        ending = await call("session/prompt", sessionId=session, prompt=prompt)
    finally:
        os.killpg(child.pid, signal.SIGKILL)
        await child.communicate(b"")
    assert ending["stopReason"] == "end_turn"
    assert_checked(agent)


def test_claude_code(claude_code):
    command = [*claude_code.command, "--print"]
    said = subprocess.check_output(
        command, input=b"do:check", cwd=claude_code.cwd, env=claude_code.env
    )
    assert said.strip() == b"Done."
    assert_checked(claude_code)
