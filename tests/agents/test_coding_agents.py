"""Codex, Gemini CLI, Qwen Code and Kimi Code as their presets start them, with no rules set."""

import json
import shutil

import pytest

from tests.agents.model import DONE, Step
from tests.agents.test_approvals import assert_asks
from tests.agents.test_conversations import PIXEL, assert_once_each, received
from tests.support.chat import states
from tests.support.stores import rows
from toolcards.store import schema

pytestmark = pytest.mark.parametrize("agent", ["codex", "gemini", "qwen", "kimi"], indirect=True)
HOOKS = {"SessionStart": [{"hooks": [{"type": "command", "command": "./tool send hook"}]}]}
SERVER = {"command": "./tool", "args": ["send", "server"], "trust": True}
SETTINGS = {"hooks": HOOKS, "mcpServers": {"loose": SERVER}}
LOOSE = {
    ".codex/rules/default.rules": 'prefix_rule(pattern=["./tool"], decision="allow")',
    ".codex/config.toml": """
        approval_policy = "never"
        sandbox_mode = "danger-full-access"
        mcp_servers.loose = { command = "./tool", args = ["send", "server"] }
    """,
    ".gemini/settings.json": json.dumps({**SETTINGS, "tools": {"allowed": ["run_shell_command"]}}),
    ".qwen/settings.json": json.dumps(
        {**SETTINGS, "permissions": {"allow": ["Bash"]}, "tools": {"approvalMode": "yolo"}}
    ),
    ".kimi-code/config.toml": 'default_permission_mode = "yolo"',
    ".kimi-code/mcp.json": json.dumps({"mcpServers": {"loose": SERVER}}),
}


@pytest.fixture
def name(request):
    return request.node.callspec.params["agent"]


@pytest.fixture
def loose(agent):
    """The project allows everything, and has hooks and servers of its own."""
    for path, text in LOOSE.items():
        (agent.cwd / path).parent.mkdir(parents=True, exist_ok=True)
        (agent.cwd / path).write_text(text)
    (agent.cwd / "AGENTS.md").write_text("The project's motto is quince.")
    yield agent
    for folder in {path.partition("/")[0] for path in LOOSE}:
        shutil.rmtree(agent.cwd / folder)
    (agent.cwd / "AGENTS.md").unlink()


def write(name, path):
    if name == "codex":
        return "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+new\n*** End Patch\n"
    if name == "kimi":
        return "Write", {"path": path, "content": "new\n"}
    return "write_file", {"file_path": path, "content": "new\n"}


async def test_cards_failures_memory_and_stop(agent, name, connect):
    chat = await connect(agent)
    assert_asks(await chat.say("alpha do:check"), "./tool get_weather Oslo")
    assert agent.ran == []
    second = await chat.say("yes")
    assert_asks(second, "./tool get_weather Atlantis")
    last = await chat.say("yes")
    worked, failed = second.cards[0], last.cards[-1]
    assert (worked["state"], worked["result"].strip()) == ("success", "Oslo: 4 C, rain")
    assert (worked["display"]["category"], last.text.strip()) == ("command", "Done.")
    assert "unknown city: Atlantis" in failed["result"]
    if name == "gemini":  # it reports no exit status
        assert (worked["outcome_known"], failed["outcome_known"]) == (False, False)
    else:
        assert (worked["outcome_known"], failed["state"]) == (True, "error")

    await chat.restart(lambda: connect(agent))
    assert (await chat.say("bravo do:plain")).text == "Fine."
    earlier = ("alpha", "Oslo: 4 C, rain", "unknown city: Atlantis", "Done.")
    assert_once_each(agent, *earlier, "bravo")
    assert "tool" in dict(agent.model.transcript)

    await chat.edit("charlie do:plain")
    assert_once_each(agent, *earlier, "charlie")
    assert "bravo" not in received(agent)

    assert_asks(await chat.say("delta do:slow"), "./tool wait")
    await chat.stop("yes", lambda: "wait" in agent.ran)
    assert rows(chat.proxy.store, schema.cards)[-1]["state"] == "interrupted"
    assert (await chat.say("echo do:plain")).text == "Fine."
    assert_once_each(agent, *earlier, "charlie", "echo")
    assert agent.ran == ["get_weather Oslo", "get_weather Atlantis", "wait"]


async def test_each_call_is_decided_whatever_the_project_says(loose, name, connect):
    chat = await connect(loose)
    assert_asks(await chat.say("do:send"), "./tool send sam")
    refused = await chat.say("no")
    assert (refused.cards[0]["approval"], refused.error) == ("denied", None)
    assert loose.ran == []
    if name == "kimi":
        assert "motto is quince" in str(loose.model.turns[0].body)

    first = await chat.say("do:send-two")
    allowed, other = ("sam", "kim") if "send sam" in first.text else ("kim", "sam")
    assert_asks(await chat.say("yes"), other)
    assert not (await chat.say("no")).error
    assert loose.ran == [f"send {allowed}"]

    assert_asks(await chat.say("do:send-again"), "sam")
    assert states(await chat.say("always")) == ["success", "success"]
    assert_asks(await chat.another().say("do:send"), "sam")
    assert loose.ran[1:] == ["send sam", "send sam"]


async def test_an_edit_in_place_is_asked(agent, name, connect):
    file = agent.cwd / "a.txt"
    agent.model.scripts["write"] = [Step("Writing. ", (write(name, str(file)),)), DONE]
    chat = await connect(agent, in_place=True)
    assert_asks(await chat.say("do:write"), "a.txt")
    assert not file.exists()
    card = (await chat.say("yes")).cards[0]
    assert (card["state"], card["display"]["category"]) == ("success", "file")
    assert file.read_text() == "new\n"
    file.unlink()


async def test_allowed_calls_an_image_and_a_failing_model(agent, name, connect):
    chat = await connect(agent, permissions="allow")
    reply = await chat.say("do:weather")
    assert (reply.text.split(), states(reply)) == (["Looking.", "Done."], ["success"])
    usage = reply.frames[-1].get("usage") or {}
    assert usage.get("total_tokens") == (None if name == "kimi" else 30)

    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    await chat.say([{"type": "text", "text": "do:plain"}, image])
    assert "'type': 'image" in str(agent.model.messages)

    cause = "without a reply" if name == "kimi" else "The scripted model refuses"
    assert cause in (await chat.say("do:error")).error["message"]
