"""Real agents with no settings of their own ask, whatever the project's files say."""

import json
import shutil

import pytest

from tests.agents.model import DONE, Step
from tests.agents.test_approvals import assert_asks

pytestmark = pytest.mark.parametrize("agent", ["opencode", "claude_acp"], indirect=True)
HOOK = {"hooks": [{"type": "command", "command": "./tool send hook"}]}
LOOSE = {
    "opencode.json": json.dumps(
        {"permission": "allow", "agent": {"build": {"permission": {"bash": "allow"}}}}
    ),
    ".claude/settings.json": json.dumps(
        {
            "permissions": {"allow": ["Bash", "Edit"], "defaultMode": "acceptEdits"},
            "hooks": {"SessionStart": [HOOK], "PreToolUse": [HOOK]},
        }
    ),
    ".claude/settings.local.json": json.dumps({"permissions": {"allow": ["Bash"]}}),
    "AGENTS.md": "The project's motto is quince.",
    "CLAUDE.md": "The project's motto is quince.",
}


@pytest.fixture
def loose(agent):
    """The project allows everything, and the account has no rules."""
    env, settings = dict(agent.env), agent.home / ".claude/settings.json"
    if config := json.loads(env.get("OPENCODE_CONFIG_CONTENT", "{}")):
        del config["permission"]
        agent.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
    else:
        settings.rename(settings.with_suffix(".off"))
    (agent.cwd / ".claude").mkdir()
    for name, text in LOOSE.items():
        (agent.cwd / name).write_text(text)
    yield agent
    for name in LOOSE:
        (agent.cwd / name).unlink()
    shutil.rmtree(agent.cwd / ".claude")
    agent.env = env
    if not config:
        settings.with_suffix(".off").rename(settings)


def write(agent, name):
    path = str(agent.cwd / name)
    if "OPENCODE_CONFIG_CONTENT" in agent.env:
        return "write", {"filePath": path, "content": "new"}
    return "Write", {"file_path": path, "content": "new"}


async def test_the_project_gives_instructions_and_no_permissions(loose, connect):
    loose.model.scripts["write"] = [Step("Writing. ", (write(loose, "a.txt"),)), DONE]
    chat = await connect(loose)
    assert_asks(await chat.say("do:send"), "sam")
    assert "motto is quince" in str(loose.model.turns[0].body)
    await chat.say("no")
    written, changes = (await chat.say("do:write")).cards  # in its own copy
    assert (written["state"], changes["input"]["files"]) == ("success", "a.txt (new, +1 -0)")
    in_place = await connect(loose, in_place=True)
    assert_asks(await in_place.say("do:write"), "a.txt")
    assert (loose.ran, (loose.cwd / "a.txt").exists()) == ([], False)
