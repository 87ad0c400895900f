"""Native cards in Open WebUI 0.11.4 or later, in Chromium."""

import asyncio
import json
import re

import pytest
from playwright.async_api import expect

from tests.display.test_plaintext import CHANGED, LINK, PATCH
from tests.openwebui.agent import PICTURE, as_history, attached, call, cited, split
from tests.openwebui.page import PATIENCE, done, failed, running
from tests.openwebui.server import IN_BROWSER, IS_LEGACY, KEY, LONGEST_LINE
from tests.support import wire
from tests.support.backend import CUT, HANG, saying
from tests.support.proxy import until
from toolcards.clients.labels import UNDER
from toolcards.clients.openwebui.tasks import TASK_HEADER
from toolcards.model.cards import NO_RESULT

pytestmark = [*IN_BROWSER, pytest.mark.skipif(IS_LEGACY, reason="This release has no items.")]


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


@pytest.mark.parametrize("model", ["titler"])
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
    await chat.shows("Waiting.", failed("sleep"))
    await chat.page.reload()
    await chat.shows("Waiting.", failed("sleep"))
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
    await chat.shows("Looking.", done("ls"), failed(clock), "Again.", done("pwd"), "Done.")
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


async def test_the_proxy_gives_the_title_itself(stack, chat, agent):
    agent.will(*saying("42."))
    await chat.say("What is 19 + 23, {roughly}, and how would I work that out in my head?")
    title = "What is 19 + 23, {roughly}, and how would I work…"
    await expect(chat.page).to_have_title(re.compile(re.escape(title[:30])))
    await chat.finished()
    assert (await stack.http.get(f"/api/v1/chats/{chat.id}")).json()["title"] == title
    assert (len(agent.turns), agent.tasks) == (1, [])


async def test_live_output_shows_and_is_kept_only_at_stop(chat, agent):
    more = asyncio.Event()
    start = call("1", "make", "running", args={"target": "all"})
    first, second = (call("1", "make", "running", progress=p) for p in ("one", "one\n<b>two</b>"))
    agent.will(wire.ROLE, "Building.", start, first, more, second, HANG)
    await chat.watch()
    await chat.say("Build")
    await chat.shows("Building.", running("make · one"))
    card = await chat.opened(0)
    more.set()
    await chat.shows("Building.", running("make · <b>two</b>"))
    assert await card.locator("pre").inner_text() == "make(target=all)\n\none\n<b>two</b>"
    await chat.screenshot("live")
    assert (await chat.drawn())["red"] == 0
    await chat.stop()
    await asyncio.wait_for(agent.turns[0].ended.wait(), PATIENCE)
    await chat.shows("Building.", failed("make"))
    await expect(card).to_contain_text("Its output until then:\none\n<b>two</b>")
    await chat.screenshot("stopped")

    agent.will(*saying(start, first, call("1", "make", "success", result="Built.")))
    await chat.say("Again")
    await chat.shows(done("make"))
    await chat.finished()
    await expect(await chat.opened(0)).to_have_text(re.compile(r"Input\s*target\s*all\s*Output"))
    agent.will(*saying("Yes."))
    await chat.say("Is that all?")
    await chat.shows("Yes.")
    history = json.dumps(agent.turns[-1].body["messages"])
    assert (history.count("Built."), history.count("one")) == (1, 1)  # that of the stopped call


async def test_sub_agents_files_and_sources(chat, agent):
    files = [
        PICTURE,
        attached("*notes*.txt", "text/plain", b"```\nKept as text"),
        {"name": "far.png", "media_type": "image/png", "url": "https://example.com/far.png"},
    ]
    steps = [
        call("1", "Task", "running"),
        call("2", "plot", "success", parent="1", result="Saved.", attachments=files),
        call("1", "Task", "success", result="Plotted."),
        "It rises.",
        cited("https://example.com/a", "Rates"),
        wire.chunk({}, citations=["https://example.com/a", "https://example.org/b"]),
    ]
    agent.will(*saying(*steps))
    await chat.say("Plot it")
    await chat.finished()
    for _ in ("live", "saved"):
        await expect(chat.reply).to_contain_text("It rises.")
        await chat.read()
        await expect(chat.cards).to_have_text([re.compile("Task"), re.compile(f"Task{UNDER}plot")])
        await expect(chat.cards.last.locator("img")).to_have_js_property("naturalWidth", 120)
        await expect(chat.reply).to_contain_text("Attached: *notes*.txt")
        await expect(chat.reply.locator(".cm-line")).to_have_text(["```", "Kept as text"])
        link = chat.reply.get_by_role("link", name="far.png")
        await expect(link).to_have_attribute("href", "https://example.com/far.png")
        await expect(chat.reply).to_contain_text("2 Sources")
        await chat.screenshot("whole-result")
        await chat.page.reload()
    await chat.finished()
    agent.will(*saying("Yes."))
    await chat.say("Is that all?")
    await chat.shows("Yes.")
    assert re.fullmatch(r"<tool>.*Plotted.*Saved.*</tool>It rises\.", agent.earlier_reply, re.S)
    assert "Attached" not in agent.earlier_reply
    assert len({seen.headers["x-session-id"] for seen in agent.turns}) == 1


async def test_an_unknown_outcome_is_said_in_words(chat, agent):
    agent.will(*saying(wire.native_call("call_1", "deploy", "{}"), "Deployed, I think."))
    await chat.say("Deploy")
    await chat.finished()
    await expect(chat.cards).to_contain_text("deploy (outcome unknown)")
    await expect(await chat.opened(0)).to_contain_text(NO_RESULT)
    await chat.screenshot("unknown")


async def test_a_thought_in_the_text_keeps_the_session(chat, agent):
    agent.will(*saying("<think>", "Hmm.", "</think>", wire.done(1, "ls()", "a"), "Found."))
    await chat.say("Look")
    await chat.finished()
    agent.will(*saying("Yes."))
    await chat.say("Is that all?")
    await chat.shows("Yes.")
    assert len({seen.headers["x-session-id"] for seen in agent.turns}) == 1


async def test_a_success_is_green_whatever_its_result_says(chat, agent):
    agent.will(*saying(call("1", "cat", "success", result="Error: a line of the log")))
    await chat.say("Read")
    await chat.finished()
    await chat.shows(done("cat"))


async def test_the_changes_card(chat, agent):
    agent.will(
        *saying(
            "Done.", call("1", "changes", "success", args=CHANGED, result=PATCH, attachments=[LINK])
        )
    )
    await chat.say("Change it")
    await chat.finished()
    await expect(chat.cards).to_contain_text("View Result from changes: 2 files, +2 -1")
    await expect(chat.reply).to_contain_text("+++ b/a.sql")
    link = chat.reply.get_by_role("link", name="changes.patch")
    await expect(link).to_have_attribute("href", LINK["url"])
    await chat.screenshot("changes")
