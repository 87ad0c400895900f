"""Real agents in real Open WebUI. They run if TEST_OPENWEBUI_AGENTS is set."""

import json
import os

import pytest
from playwright.async_api import expect

from tests.agents import setups
from tests.agents.model import DONE, Step
from tests.openwebui.page import PATIENCE
from tests.openwebui.server import IN_BROWSER, IS_LEGACY
from tests.support.proxy import until

WANTED = os.environ.get("TEST_OPENWEBUI_AGENTS") and not IS_LEGACY
pytestmark = [*IN_BROWSER, pytest.mark.skipif(not WANTED, reason="Set TEST_OPENWEBUI_AGENTS.")]


@pytest.fixture(scope="module", params=["hermes", "langgraph", "opencode"])
def rig(request, tmp_path_factory):
    with getattr(setups, request.param)(tmp_path_factory.mktemp(request.param)) as running:
        running.name = request.param
        yield running


@pytest.fixture
def model(rig):
    return "hermes-agent" if rig.name == "hermes" else "agent"


@pytest.fixture
def upstream(rig):
    rig.reset()
    return {**rig.upstream, "tasks": "local"}, rig.key or ""


async def ends_with(chat, text):
    await expect(chat.reply).to_contain_text(text)
    await chat.finished()


async def test_cards_a_failure_and_an_edit(chat, rig):
    await chat.say("do:check")
    await ends_with(chat, "Done.")
    assert await chat.marks() == ["green", "red"]
    await expect(await chat.opened(0)).to_contain_text("Oslo: 4 C, rain")
    await expect(await chat.opened(1)).to_contain_text("unknown city")
    await chat.screenshot(f"{rig.name}-check")

    await chat.say("The password is swordfish")
    await ends_with(chat, "Fine.")
    await chat.edit("do:weather")
    await ends_with(chat, "Done.")
    remembered = json.dumps(rig.model.messages)
    assert ("unknown city" in remembered, "swordfish" in remembered) == (True, False)
    assert rig.ran == ["get_weather Oslo", "get_weather Atlantis", "get_weather Oslo"]


async def test_an_approval(chat, rig):
    await chat.say("do:send-again")
    if rig.name == "hermes":  # it cannot ask on this API, and blocks the command
        await ends_with(chat, "Done.")
        assert (await chat.marks(), rig.ran) == (["red", "red"], [])
        await chat.screenshot("hermes-blocked")
        return
    await expect(chat.button("Allow")).to_be_visible()
    assert rig.ran == []
    await chat.screenshot(f"{rig.name}-asked")
    await chat.button("Allow").click()
    await expect(chat.reply).to_contain_text("Again.")
    await chat.button("Refuse").click()
    await chat.finished()
    await chat.read()
    await expect(chat.cards.last).to_contain_text("Denied")
    await chat.screenshot(f"{rig.name}-answered")
    await chat.say("Thanks")
    await ends_with(chat, "Fine.")
    await until(lambda: "Thanks" in json.dumps(rig.model.messages), PATIENCE)
    assert rig.ran == ["send sam"]
    said = [text for role, text in rig.model.transcript if role == "user"]
    assert said == ["do:send-again", "Thanks"]


async def test_work_can_be_read_and_a_stopped_command_is_red(chat, rig):
    if rig.name != "opencode":
        pytest.skip("The calls are opencode's.")
    old, new = "    return sum(xs) / len(xs)\n", "    if not xs:\n        return 0\n"
    code = {"filePath": str(rig.cwd / "stats.py")}
    todos = [
        {"content": "Handle an empty list", "status": "completed", "priority": "high"},
        {"content": "Run the tests", "status": "in_progress", "priority": "high"},
    ]
    count = "for n in $(seq 600); do printf '\\033[32mtest %s\\033[0m\\n' $n; sleep 0.2; done"
    rig.model.scripts["work"] = [
        Step("Writing it. ", (("write", {**code, "content": f"def mean(xs):\n{old}"}),)),
        Step("", (("edit", {**code, "oldString": old, "newString": new + old}),)),
        Step("", (("todowrite", {"todos": todos}),)),
        Step("Testing. ", (("bash", {"command": count, "description": "Test"}),)),
        DONE,
    ]
    await chat.page.set_viewport_size({"width": 900, "height": 2200})
    await chat.say("do:work")

    async def is_testing():
        if await chat.button("Allow").is_visible():
            await chat.button("Allow").click()
            await chat.page.wait_for_timeout(1000)
        return "· test" in str(await chat.read())

    await until(is_testing, 2 * PATIENCE)
    await chat.watch()
    await chat.page.wait_for_timeout(5000)
    print("DRAWN", await chat.drawn())
    await chat.stop()
    await chat.finished()
    cards = [part for part in await chat.read(subjects=True) if isinstance(part, list)]
    own = [at for at, (label, _) in enumerate(cards) if "ask_user" not in label]
    shown = [await (await chat.opened(at)).locator("pre").first.inner_text() for at in own]
    await chat.screenshot("opencode-work")
    labels, marks = map(list, zip(*(cards[at] for at in own), strict=True))
    assert marks == ["green", "green", "green", "red"]
    assert [label.endswith("/stats.py") for label in labels[:2]] == [True, True]
    assert labels[2:] == [
        "View Result from todowrite: 1 of 2 done",
        f"View Result from bash: {count}",
    ]
    assert shown[1].endswith("+    if not xs:\n+        return 0\n     return sum(xs) / len(xs)")
    assert shown[2] == "- [x] Handle an empty list\n- [>] Run the tests"
    assert "test 1\ntest 2\n" in shown[3]

    await chat.say("Thanks")
    await ends_with(chat, "Fine.")
    called = [text for role, text in rig.model.transcript if role == "call"]
    assert called == ["write", "edit", "todowrite", "bash"]
