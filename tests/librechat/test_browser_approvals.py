"""A real coding agent that asks for approvals in a real LibreChat."""

import json

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.agents import setups
from tests.agents.model import DONE, OSLO, SAM, Step
from tests.librechat.browser import KEYS, MARKS, PROXY_PORT, new_chat, new_user
from tests.support.proxy import as_process
from toolcards.model.cards import REFUSED
from toolcards.protocols.questions import BREAK

pytestmark = MARKS
PROMPT = "Reply yes, always or no."


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with setups.opencode(tmp_path_factory.mktemp("opencode")) as running:
        yield running


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def page(rig, tmp_path_factory):
    if not KEYS["TOOLCARDS_CLIENT_KEYS"]:
        pytest.fail("An agent takes client keys, so TEST_LIBRECHAT_KEY must be set")
    folder = tmp_path_factory.mktemp("librechat")
    environ = ", ".join(f"{name} = {json.dumps(value)}" for name, value in rig.env.items())
    (folder / "config.toml").write_text(
        f"""
        limits.agent_start_seconds = 240
        librechat.tools = ["bash"]
        [[upstreams]]
        api = "acp"
        models = ["m"]
        command = {json.dumps(rig.command)}
        cwd = {json.dumps(str(rig.cwd))}
        env = {{ {environ} }}
        reach = {json.dumps(rig.upstream["reach"])}
        """
    )
    flags = "--config", folder / "config.toml", "--port", PROXY_PORT, "--store", folder / "store.db"
    async with as_process("serve", *flags, environ=KEYS), new_user() as signed_in:
        yield signed_in


@pytest_asyncio.fixture(loop_scope="module")
async def chat(page, rig):
    rig.reset()
    return await new_chat(page)


async def says(chat, prompt, text):
    replies = chat.page.locator(".agent-turn")
    count = await replies.count()
    await chat.type(prompt)
    await expect(replies).to_have_count(count + 1, timeout=60_000)
    await chat.shows(text)
    await chat.ended()


async def test_yes_runs_the_call_and_no_refuses_it(chat, rig):
    rig.model.scripts["both"] = [Step("Looking. ", (OSLO,)), Step("Sending. ", (SAM,)), DONE]
    await says(chat, "do:both", PROMPT)
    await chat.has_cards("Ran bash")
    await expect(chat.reply.locator("code.language-sh")).to_contain_text("./tool send sam")
    await chat.look("asked")
    assert rig.ran == ["get_weather Oslo"]
    await says(chat, "Yes.", "Done.")
    await chat.has_cards("Ran bash")
    await chat.shows("sent to sam")
    await chat.look("allowed", expand=["Ran bash"])
    await says(chat, "do:send", PROMPT)
    await chat.has_cards()
    await says(chat, "no", REFUSED)
    await expect(chat.reply.locator("button", has_text="failed")).to_have_count(1)
    await chat.look("refused", expand=["Ran bash"])
    await says(chat, "do:plain", "Fine.")
    assert rig.ran == ["get_weather Oslo", "send sam"]
    prompts = [text.strip() for role, text in rig.model.transcript if role == "user"]
    assert prompts == ["do:both", "do:send", "do:plain"]


async def test_two_calls_are_asked_one_after_the_other(chat, rig):
    await says(chat, "do:send-two", PROMPT)
    await says(chat, "yes", PROMPT)
    await says(chat, "yes", "Done.")
    assert sorted(rig.ran) == ["send kim", "send sam"]


async def test_the_call_stays_text_whatever_it_holds(chat, rig):
    command = (
        "echo '``` <think> $5 and $6 \\(x\\) :::artifact $\\ce{a}$ \\ui{a} \\ue202turn0search0 <b>'"
    )
    call = ("bash", {"command": command, "description": "Echo"})
    rig.model.scripts["odd"] = [Step("<think>```\n</think>Look ``` here:\n```\nopen", (call,))]
    await says(chat, "do:odd", PROMPT)
    await chat.look("odd-call")
    shown = await chat.reply.locator("pre code.language-sh").text_content()
    assert shown.replace(BREAK, "").rstrip() == command
