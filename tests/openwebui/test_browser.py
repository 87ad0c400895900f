"""Unmodified Open WebUI in Chromium. `.ci/openwebui` installs it and runs this."""

import asyncio
import json
import re
from types import SimpleNamespace

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.openwebui.page import PATIENCE, Chat, done, failed, running
from tests.openwebui.server import KEY, LONGEST_LINE, open_webui
from tests.support import wire
from tests.support.backend import CUT, HANG, Backend, saying
from tests.support.browser import chromium
from tests.support.proxy import in_process, until
from toolcards.clients.openwebui.tasks import TASK_HEADER

pytestmark = [
    pytest.mark.external,
    pytest.mark.browser,
    pytest.mark.timeout(900),
    pytest.mark.asyncio(loop_scope="module"),
]

TASK_MODEL = "cheap"
TASK_ANSWER = json.dumps({"title": "Quick sums", "tags": ["Sums"], "follow_ups": []})


class Agent:
    """The backend. Turns get the queued scripts, whatever tasks come in between."""

    def __init__(self, backend):
        self.scripts = []
        self._backend = backend
        backend.requests.clear()
        backend.responder = self._answer

    def _answer(self, seen):
        if seen.body["model"] == TASK_MODEL:
            return saying(wire.done(1, "think()", "ok"), TASK_ANSWER)
        return self.scripts.pop(0) if self.scripts else saying("Nobody asked for this turn.")

    def will(self, *steps):
        self.scripts.append(steps)

    @property
    def turns(self):
        return [seen for seen in self._backend.requests if seen.body["model"] != TASK_MODEL]

    @property
    def tasks(self):
        return [seen for seen in self._backend.requests if seen.body["model"] == TASK_MODEL]

    @property
    def earlier_reply(self):
        """What the latest turn said of the one before, which must be a single message."""
        (reply,) = [
            m for m in self.turns[-1].body["messages"] if m["role"] not in ("user", "system")
        ]
        return reply["content"]


def split(name, before):
    """A recording, as the frames ahead of the first that holds `before`, and the others."""
    frames = wire.recording(name)
    at = next(n for n, frame in enumerate(frames) if before in wire.Stream(frame).text)
    return frames[:at], frames[at:]


def as_history(frames):
    """The text of these frames without the start tags."""
    deltas = (wire.Stream(frame).text for frame in frames)
    return "".join(delta for delta in deltas if 'state="start"' not in delta)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openwebui")
    expect.set_options(timeout=PATIENCE * 1000)
    async with Backend() as backend:
        backend.models = ["general"]
        settings = {
            "upstreams": [{"name": "agent", "url": backend.url, "forward_headers": [TASK_HEADER]}],
            "store": str(folder / "cards.db"),
            "task_model": TASK_MODEL,
        }
        async with (
            in_process(settings) as proxy,
            open_webui(folder, proxy.url, backend.url) as http,
            chromium() as browser,
        ):
            context = await browser.new_context(
                base_url=str(http.base_url), viewport={"width": 860, "height": 640}, locale="en-US"
            )
            await context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda r: r.abort())
            context.set_default_timeout(PATIENCE * 1000)
            await context.add_init_script(f"localStorage.token = {json.dumps(http.user['token'])}")
            yield SimpleNamespace(backend=backend, http=http, context=context)
    expect.set_options(timeout=None)


@pytest.fixture
def agent(stack):
    return Agent(stack.backend)


@pytest.fixture
def params():
    """The user's own advanced parameters."""
    return {}


@pytest_asyncio.fixture(loop_scope="module")
async def chat(stack, agent, params):
    settings = {"ui": {"showChangelog": False, "regenerateMenu": False, "params": params}}
    saved = await stack.http.post("/api/v1/users/user/settings/update", json=settings)
    saved.raise_for_status()
    page = await stack.context.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    await page.goto("/?model=general")
    await page.locator("#chat-input").wait_for()
    yield Chat(page)
    await page.close()
    assert not errors


async def test_a_card_runs_ends_survives_reloads_and_returns_as_history(stack, chat, agent):
    head, tail = split("single", 'state="done"')
    result = asyncio.Event()
    agent.will(*head, result, *tail)
    await chat.say("What is 19 + 23?")
    await chat.shows("Let me add those up.", running("add"))
    await chat.page.wait_for_url("**/c/*")
    await chat.page.reload()
    await chat.shows("Let me add those up.", running("add"))
    result.set()
    whole = "Let me add those up.", done("add"), "19 + 23 is 42."
    await chat.shows(*whole)
    await chat.finished()
    await chat.page.reload()
    await chat.shows(*whole)
    await expect(await chat.opened(0)).to_contain_text('"operation": "addition"')
    await chat.screenshot("done")

    agent.will(*saying("You are welcome."))
    await chat.say("Thanks")
    await chat.shows("You are welcome.")
    await chat.finished()
    assert agent.earlier_reply == as_history(head + tail)
    first, second = (seen.headers for seen in agent.turns)
    assert first["authorization"] == f"Bearer {KEY}"
    assert first["x-session-id"] == second["x-session-id"]
    assert first["x-session-id"].startswith(f"{chat.id}.")


async def test_titles_tags_and_follow_ups_stay_out_of_the_session(chat, agent):
    agent.will(*wire.recording("single"))
    await chat.say("What is 19 + 23?")
    await expect(chat.page).to_have_title("Quick sums / Open WebUI")

    def kinds(requests):
        return sorted(seen.headers[TASK_HEADER.lower()] for seen in requests)

    wanted = {"follow_up_generation", "tags_generation", "title_generation"}
    await until(lambda: set(kinds(agent.tasks)) == wanted, PATIENCE)
    assert not any("x-session-id" in seen.headers for seen in agent.tasks)
    assert kinds(agent.turns) == [""]


async def test_overlapping_cards_end_one_by_one(chat, agent):
    head, tail = split("parallel", 'id="2" state="done"')
    rest = asyncio.Event()
    agent.will(*head, rest, *tail)
    await chat.say("What are 6 × 7 and √144, and is 97 prime?")
    lead = "I'll work out all three at once."
    await chat.shows(lead, done("multiply"), running("square_root"), running("is_prime"))
    await chat.opened(0)
    await chat.screenshot("running")
    rest.set()
    answer = "6 × 7 = 42, √144 = 12, and 97 is prime."
    await chat.shows(lead, done("multiply"), done("square_root"), done("is_prime"), answer)
    await chat.finished()
    assert len(agent.turns) == 1


async def test_failures_are_red(chat, agent):
    agent.will(*wire.recording("failure"))
    await chat.say("Divide 1 by 0, and read missing.txt.")
    await chat.shows("Trying.", failed("divide"), failed("read_file"), "Neither worked.")
    await chat.finished()
    await expect(await chat.opened(1)).to_contain_text("No such file or directory: 'missing.txt'")
    await chat.screenshot("failed")
    assert len(agent.turns) == 1


async def test_stop_reaches_the_backend_and_the_chat_goes_on(chat, agent):
    agent.will(*split("slow", 'state="done"')[0], HANG)
    await chat.say("Sleep")
    await chat.shows("Waiting.", running("sleep"))
    await chat.stop()
    await asyncio.wait_for(agent.turns[0].ended.wait(), PATIENCE)
    # The tick is Open WebUI's own mark for a call that was stopped.
    await chat.shows("Waiting.", done("sleep"))
    await chat.screenshot("stopped")
    agent.will(*saying("Yes."))
    await chat.say("Are you there?")
    await chat.shows("Yes.")
    await chat.finished()
    assert agent.earlier_reply == "Waiting." + wire.done(1, "sleep(seconds=2)", "(interrupted)")
    assert len(agent.turns) == 2


async def test_continue_runs_no_stopped_card_and_regenerate_starts_afresh(chat, agent):
    clock = "get_current_timestamp"
    first = wire.done(1, "ls()", "a")
    agent.will(wire.ROLE, "Looking.", first, wire.start(2, f"{clock}()"), HANG)
    await chat.say("Look")
    await chat.shows("Looking.", done("ls"), running(clock))
    await chat.stop()
    await asyncio.wait_for(agent.turns[0].ended.wait(), PATIENCE)

    agent.will(*saying("Again.", wire.start(1, "pwd()"), wire.done(1, "pwd()", "/"), "Done."))
    await chat.page.locator("#continue-response-button").click()
    await chat.shows("Looking.", done("ls"), done(clock), "Again.", done("pwd"), "Done.")
    await chat.finished()
    assert agent.earlier_reply == f"Looking.{first}{wire.done(2, f'{clock}()', '(interrupted)')}"

    agent.will(*saying("Yes."))
    await chat.say("Is that all?")
    await chat.shows("Yes.")
    await chat.finished()
    assert re.fullmatch(r"Looking\..*ls\(\).*Again\..*pwd\(\).*Done\.", agent.earlier_reply, re.S)

    agent.will(*wire.recording("slow"))
    await chat.regenerate()
    await chat.shows("Waiting.", done("sleep"), "Awake.")
    await chat.finished()
    assert len(agent.turns) == 4
    assert agent.turns[3].body["messages"] == agent.turns[2].body["messages"]


async def test_sixty_calls_in_a_turn(chat, agent):
    calls = [(n, f"add(a={n}, b=1)") for n in range(1, 61)]
    ends = [wire.done(n, call, n + 1) for n, call in calls]
    agent.will(*saying("Adding.", *(wire.start(*call) for call in calls), *ends[::-1], "Added."))
    await chat.say("Add sixty times")
    await chat.shows("Adding.", *[done("add")] * 60, "Added.")
    await chat.finished()
    await chat.screenshot("sixty")
    agent.will(*saying("Yes."))
    await chat.say("Is that all?")
    await chat.shows("Yes.")
    await chat.finished()
    assert agent.earlier_reply == f"Adding.{''.join(ends)}Added."
    assert len(agent.turns) == 2


async def test_a_card_in_a_fence_leaves_prose_as_prose(chat, agent):
    agent.will(*wire.recording("fence"))
    await chat.say("Write a script")
    await chat.finished()
    await expect(chat.reply.locator(".cm-content")).to_have_text(["print(", "3)"])
    prose = ["Here is the start of a script:", "A stray ` tick, then", "the end."]
    await expect(chat.reply.locator("p")).to_have_text(prose)
    await expect(chat.cards).to_have_count(2)
    await chat.screenshot("fence")
    agent.will(*saying("Yes."))
    await chat.say("Is that all?")
    await chat.shows("Yes.")
    await chat.finished()
    assert agent.earlier_reply == as_history(wire.recording("fence"))
    assert len(agent.turns) == 2


async def test_a_cut_keeps_the_partial_reply_and_runs_nothing(chat, agent):
    half = wire.native_call("call_1", "get_current_timestamp", "")
    cut = asyncio.Event()
    agent.will(*split("slow", 'state="done"')[0], half, cut, CUT)
    await chat.say("Sleep")
    await chat.shows("Waiting.", running("sleep"))
    cut.set()
    await chat.finished()
    for _ in ("live", "saved"):
        await chat.shows("Waiting.", failed("sleep"))
        await expect(chat.reply).to_contain_text("The upstream closed the connection")
        await expect(await chat.opened(0)).to_contain_text("interrupted before it gave a result")
        await chat.screenshot("cut")
        await chat.page.reload()
    assert len(agent.turns) == 1


async def test_a_pending_card_is_not_run_although_open_webui_has_that_tool(chat, agent):
    ending = asyncio.Event()
    finished = '<tool>{"name": "ls", "status": "success", "result": "<b>a</b> &amp; b"}</tool>'
    agent.will(*saying(finished, "Next:", '<tool>{"name": "get_current_timestamp"}</tool>', ending))
    await chat.say("What time is it?")
    await chat.shows(done("ls"), "Next:", ["Preparing get_current_timestamp...", "spinner"])
    ending.set()
    await chat.shows(done("ls"), "Next:", failed("get_current_timestamp"))
    await chat.finished()
    await expect(await chat.opened(0)).to_contain_text("<b>a</b> &amp; b")
    await expect(await chat.opened(1)).to_contain_text("The call was not run.")
    (turn,) = agent.turns
    assert "get_current_timestamp" in [tool["function"]["name"] for tool in turn.body["tools"]]


async def test_open_webui_runs_its_own_tool_beside_the_cards(chat, agent):
    own = wire.native_call("call_1", "get_current_timestamp", "{}")
    first, second = wire.done(1, "add(a=1, b=2)", 3), wire.done(2, "add(a=3, b=4)", 7)
    agent.will(*saying("First.", first, own, second, "Then.", finish="tool_calls"))
    agent.will(*saying(wire.start(1, "note()"), wire.done(1, "note()", "ok"), "It is late."))
    await chat.say("Add, and tell the time")
    await chat.shows(
        *("First.", done("add"), done("add"), "Then."),
        *(done("get_current_timestamp"), done("note"), "It is late."),
    )
    await chat.finished()
    _, follow_up = agent.turns
    asked, answered = follow_up.body["messages"][-2:]
    assert asked["content"] == f"First.{first}{second}Then."
    assert [call["id"] for call in asked["tool_calls"]] == [answered["tool_call_id"]] == ["call_1"]
    assert "current_timestamp" in json.loads(answered["content"])


async def test_results_that_open_webui_cannot_read_still_close_their_cards(chat, agent):
    long = wire.done(1, "cat()", "x" * LONGEST_LINE)
    broken = r'<tool>{"name": "head", "status": "success", "result": "half \ud83d"}</tool>'
    agent.will(*saying(wire.start(1, "cat()"), long, broken, "Read."))
    await chat.say("Read")
    await chat.shows(done("cat"), done("head"), "Read.")
    await chat.finished()
    await expect(await chat.opened(0)).to_contain_text("MAX_BUFFER_SIZE")
    await expect(await chat.opened(1)).to_contain_text("half \ufffd")
    assert len(agent.turns) == 1


async def test_reasoning_around_a_card(chat, agent):
    think = wire.chunk({"reasoning_content": "Hmm."})
    tags = wire.start(1, "ls()"), wire.done(1, "ls()", "a")
    agent.will(*saying(think, tags[0], "Looking.", think, tags[1], " Found."))
    await chat.say("Look")
    await chat.shows(done("ls"), "Looking. Found.")
    await chat.finished()
    await expect(chat.reply).to_contain_text("Thought")
    assert len(agent.turns) == 1


@pytest.mark.parametrize("params", [{"stream_response": False}])
async def test_with_streaming_off_calls_are_markdown(chat, agent):
    agent.will(*wire.recording("single"))
    await chat.say("What is 19 + 23?")
    await chat.finished()
    await expect(chat.reply.locator("strong")).to_have_text(["🔧 1. add", "✅ 1. add", "42"])
    await chat.screenshot("whole")
    agent.will(*saying("You are welcome."))
    await chat.say("Thanks")
    await chat.shows("You are welcome.")
    assert agent.earlier_reply == as_history(wire.recording("single"))
    assert len(agent.turns) == 2
