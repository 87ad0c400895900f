"""Cards in a real LibreChat, which `browser.py` says how to set up."""

import asyncio
import re

import pytest_asyncio
from playwright.async_api import expect

from tests.librechat.browser import KEYS, MARKS, PROXY_PORT, new_chat, new_user
from tests.support import wire
from tests.support.backend import CUT, Backend, Head, saying
from tests.support.proxy import as_process
from tests.support.wire import done, start
from toolcards.clients.librechat.names import QUIET_SECONDS

pytestmark = MARKS


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def signed_in(tmp_path_factory):
    flags = "--port", PROXY_PORT, "--store", tmp_path_factory.mktemp("librechat") / "store.db"
    async with (
        Backend() as backend,
        as_process("serve", "--upstream", backend.url, *flags, environ=KEYS),
        new_user() as page,
    ):
        yield page, backend


@pytest_asyncio.fixture(loop_scope="module")
async def chat(signed_in):
    return await new_chat(*signed_in)


def paused(name, results):
    """A recording that waits once it has given so many results, and what lets it go on."""
    frames, go_on = wire.recording(name), asyncio.Event()
    at = [number for number, frame in enumerate(frames) if b'"done' in frame][results]
    return [*frames[:at], go_on, *frames[at:]], go_on


def text_of(name):
    """What the backend is to get back of a recording: its text and its `done` tags."""
    text = wire.Stream(b"".join(wire.recording(name))).text
    return re.sub(r'<tool id="\d+" state="start">.*?</tool>', "", text, flags=re.DOTALL)


async def test_cold_start_running_reload_done_and_a_second_turn(chat):
    script, go_on = paused("parallel", results=1)
    await chat.ask(script, "Work out these three for me")
    await chat.has_cards("Ran multiply", "Running square_root", "Running is_prime")
    await chat.look("running", expand=["Ran multiply"])
    await chat.reload()
    await chat.has_cards("Ran multiply", "Running square_root", "Running is_prime")
    go_on.set()
    await chat.has_cards("Ran multiply", "Ran square_root", "Ran is_prime")
    await chat.ended()
    await chat.reload()
    await chat.has_cards("Ran multiply", "Ran square_root", "Ran is_prime")
    await chat.look("done", expand=["Used 3 tools", "Ran multiply"])
    await chat.ask(wire.recording("files"), "Now save a note")
    await chat.has_cards("Ran save_file", "Ran read_file")
    await chat.ended()
    await chat.look("second-turn")
    first, second = chat.turns
    assert second.body["messages"][1] == wire.assistant(text_of("parallel"))
    assert first.headers["x-session-id"] == second.headers["x-session-id"]
    assert "tools" not in second.body


async def test_failures_are_marked(chat):
    await chat.ask(wire.recording("failure"), "Divide 1 by 0, and read missing.txt")
    await chat.has_cards("Ran divide", "Ran read_file")
    await chat.ended()
    await expect(chat.reply.locator("button", has_text=re.compile("Ran .*failed"))).to_have_count(2)
    await chat.look("failed", expand=["Used 2 tools", "Ran divide"])


async def test_prose_after_a_card_in_a_fence_is_prose(chat):
    await chat.ask(wire.recording("fence"))
    await chat.has_cards("Ran add", "Ran add")
    await chat.ended()
    await chat.look("fence")
    last_words = text_of("fence").split()[-1]
    await expect(chat.reply.locator("p").last).to_contain_text(last_words)
    await chat.ask(saying("Fine"))
    assert chat.turns[1].body["messages"][1] == wire.assistant(text_of("fence"))


async def test_stop_reaches_the_backend_and_the_chat_goes_on(chat):
    script, _ = paused("slow", results=0)
    await chat.ask(script)
    await chat.has_cards("Running sleep")
    await chat.stop.click()
    await chat.turns[0].ended.wait()
    await chat.ended()
    await chat.has_cards("Cancelled")
    await chat.look("stop")
    await chat.ask(saying("Still here"))
    await chat.shows("Still here")
    assert "(interrupted)" in chat.turns[1].body["messages"][1]["content"]


async def test_sixty_calls_in_a_turn(chat):
    steps = [
        (start(n, f"add(a={n})"), done(n, f"add(a={n})", f"sum-{n}"), f"Step {n}. ")
        for n in range(60)
    ]
    await chat.ask(saying(*(step for three in steps for step in three)))
    await chat.has_cards(*["Ran add"] * 60)
    await chat.shows("Step 59.")
    await chat.ended()
    await chat.look("sixty")
    seen = re.findall(r"sum-\d+|Step \d+", await chat.reply.text_content())
    assert seen == [text for n in range(60) for text in (f"sum-{n}", f"Step {n}")]
    assert len(chat.turns) == 1


async def test_a_retry_does_not_rerun_the_agent_and_regenerate_does(chat):
    await chat.ask([Head(502, "text/plain"), b"The agent crashed"])
    await chat.shows("The agent crashed. It was not sent again")
    await chat.ended()
    await chat.look("retry")
    assert len(chat.turns) == 1
    for count in (2, 3):
        chat.scripts.append(saying(done(1, "add()", "42"), f"Attempt {count}"))
        await chat.reply.hover()
        await chat.page.get_by_role("button", name="Regenerate").last.click()
        await chat.shows(f"Attempt {count}")
        await chat.ended()
        assert len(chat.turns) == count


async def test_a_cut_keeps_the_text_and_the_results(chat):
    await chat.ask([wire.ROLE, "Before. ", start(1, "sleep()"), done(2, "add()", "sum-2"), CUT])
    await chat.shows("closed the connection")
    await chat.ended()
    await chat.reload()
    await chat.has_cards("Ran sleep", "Ran add")
    await chat.look("cut", expand=["Used 2 tools", "Ran sleep"])
    for text in ("Before.", "sum-2", "interrupted"):
        await chat.shows(text)
    assert len(chat.turns) == 1


async def test_new_names_are_real_where_that_is_safe(chat):
    def ran(*names):
        return "".join(done(name, f"{name}(_id=1, type=tool_call)", f"of-{name}") for name in names)

    await chat.ask(saying(done(1, "add()", "2")))
    await chat.ended()
    await asyncio.sleep(QUIET_SECONDS)
    go_on = asyncio.Event()
    await chat.ask(saying(ran("deploy", "browser.open"), go_on, ran("too_soon", "oauth")))
    await chat.has_cards("Ran deploy", "Ran browser.open")
    go_on.set()
    await chat.has_cards("Ran deploy", "Ran browser.open", "Ran tool", "Ran tool")
    await chat.ended()
    await chat.shows("of-too_soon")
    await chat.look("names", expand=["Used 4 tools", "Ran tool"])
    await asyncio.sleep(QUIET_SECONDS)
    await chat.ask(saying(ran("too_soon", "deploy")))
    await chat.has_cards("Ran too_soon", "Ran deploy")
    await chat.ended()
    assert b"_mcp_" not in chat.turns[-1].raw


async def test_a_merge_leaves_the_admins_endpoint_presets_and_parameters(chat, signed_in):
    page, backend = signed_in
    await chat.create("presets", title="Terse", endpoint="Basement", model="m")
    await page.goto("/c/new")
    await page.get_by_text("Grüß Gott").first.wait_for()
    await page.get_by_test_id("presets-button").click()
    await page.get_by_text("Terse").first.wait_for()
    await page.keyboard.press("Escape")
    await chat.pick("Toolcards")
    await chat.look("menu")
    await page.get_by_role("option").filter(has_text="With tool cards").last.click()
    await page.get_by_role("button", name="Parameters").first.wait_for()
    await chat.ask(saying(done(1, "add()", "2")))
    await chat.has_cards("Ran add")
    await chat.ended()
    await chat.pick("Basement", re.compile("^m$"))
    offered = []
    backend.responder = lambda seen: offered.append(seen.body.get("tools")) or saying("Down here")
    await page.get_by_test_id("text-input").fill("And you?")
    await page.get_by_test_id("send-button").click()
    await chat.shows("Down here")
    await chat.ended()
    assert set(offered) == {None}


async def test_an_agent_with_the_relays_tools_has_cards(chat):
    await chat.use_agent("Reckoner", ["tool_mcp_toolcards", "add_mcp_toolcards"])
    await chat.ask(saying(done(1, "add()", "2"), "Two."))
    await chat.has_cards("Ran add")
    await chat.shows("Two.")
    await chat.ended()
    await chat.look("agent")
    assert len(chat.turns) == 1 and "tools" not in chat.turns[0].body
