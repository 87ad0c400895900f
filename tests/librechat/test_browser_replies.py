"""What a real LibreChat shows beside cards, and what it then returns to the backend."""

import asyncio
from contextlib import asynccontextmanager

import pytest_asyncio
import uvicorn
from mcp.server.mcpserver import MCPServer
from playwright.async_api import expect

from tests.librechat.browser import KEYS, MARKS, NOTES_PORT, PROXY_PORT, new_chat, new_user
from tests.librechat.client import file, hermes, png, reported
from tests.support import wire
from tests.support.backend import Backend, saying
from tests.support.proxy import as_process, until
from tests.support.wire import assistant, done, native_call, user
from toolcards.model.cards import NO_RESULT

pytestmark = MARKS
ADD = [done(number, "add()", f"sum-{number}") for number in range(4)]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def signed_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("librechat")
    config = folder / "config.toml"
    flags = "--config", config, "--port", PROXY_PORT, "--store", folder / "store.db"
    async with Backend() as backend:
        config.write_text(
            '[librechat]\ntools = ["add", "plot", "research"]\n'
            f'[[upstreams]]\nurl = "{backend.url}"\ntasks = "local"\n'
        )
        async with as_process("serve", *flags, environ=KEYS), new_user() as page:
            yield page, backend


@pytest_asyncio.fixture(loop_scope="module")
async def chat(signed_in):
    return await new_chat(*signed_in)


@asynccontextmanager
async def serving_notes():
    """The user's own MCP server."""
    notes = MCPServer("notes")

    @notes.tool()
    def look_up(topic: str) -> str:
        return f"A note on {topic}"

    app = notes.streamable_http_app(stateless_http=True)
    options = {"port": NOTES_PORT, "log_config": None, "timeout_graceful_shutdown": 1, "ws": "none"}
    server = uvicorn.Server(uvicorn.Config(app, **options))
    serving = asyncio.create_task(server.serve())
    await until(lambda: server.started)
    try:
        yield
    finally:
        server.should_exit = True
        await serving


def with_id(reply_id, script):
    """LibreChat takes a reply that has an earlier one's id for a new version of that one."""
    frames = [wire.text(step) if isinstance(step, str) else step for step in script]
    return [f.replace(b"chatcmpl-1", reply_id) if isinstance(f, bytes) else f for f in frames]


async def prose(chat):
    return [text.strip() for text in await chat.reply.locator(".markdown").all_text_contents()]


async def next_turn(chat):
    """What the backend gets between the first message and the next, in the same session."""
    await chat.ask(saying("Fine"), "Next")
    await chat.shows("Fine")
    await chat.ended()
    return chat.turns[-1].body["messages"][1:-1]


def sessions(chat):
    return {turn.headers["x-session-id"] for turn in chat.turns}


async def test_thoughts_fold_around_cards_and_return_as_written(chat):
    reply = ["<think>First I plan.</think>", "One.", ADD[1], "<th", "ink>Then I doubt, ", ADD[2]]
    reply += ["and go on.</", "think>Two, with `<think>` as code.", ADD[3], "Three."]
    await chat.ask(saying(*reply))
    await chat.shows("Three.")
    await chat.ended()
    await chat.reload()
    await chat.has_cards("Ran add", "Ran add", "Ran add")
    await chat.look("thoughts", expand=["Thoughts"])
    assert await prose(chat) == ["One.", "Two, with <think> as code.", "Three."]
    for thought in ("First I plan.", "Then I doubt,", "and go on."):
        await chat.shows(thought)
    assert await next_turn(chat) == [assistant("".join(reply))]
    assert len(sessions(chat)) == 1


async def test_side_by_side_gives_two_answers_in_two_sessions(chat):
    await chat.page.get_by_test_id("add-multi-convo-button").click()
    go_on = asyncio.Event()
    chat.scripts.append(with_id(b"left", saying("Some ", ADD[1], go_on, "say apples.")))
    await chat.ask(with_id(b"right", saying("Others ", ADD[2], go_on, "say pears.")))
    await chat.has_cards("Ran add", "Ran add")
    go_on.set()
    await chat.shows("say apples.")
    await chat.shows("say pears.")
    await chat.ended()
    await chat.look("side-by-side")
    assert len(chat.turns) == len(sessions(chat)) == 2
    chat.scripts.append(with_id(b"third", saying("Plums.")))
    await chat.ask(with_id(b"fourth", saying("Figs.")))
    await chat.shows("Plums.")
    await chat.shows("Figs.")
    await chat.ended()
    said = {f"Some {ADD[1]}say apples.", f"Others {ADD[2]}say pears."}
    assert [turn.body["messages"][1]["content"] in said for turn in chat.turns[2:]] == [True] * 2
    assert len({turn.headers["x-session-id"] for turn in chat.turns[2:]}) == 2


async def test_an_agent_with_only_some_of_the_relays_tools_has_cards(chat):
    await chat.use_agent("Adder", ["add_mcp_toolcards"])
    reply = ["One.", ADD[1], "Two.", done(2, "read_file()", "x"), done(3, "搜索()", "y"), "Three."]
    await chat.ask(saying(*reply))
    await chat.has_cards("Ran add", "Ran read_file", "Ran tool")
    await chat.shows("Three.")
    await chat.ended()
    await chat.look("some-tools")
    await expect(chat.reply.locator("button", has_text="failed")).to_have_count(0)
    assert await next_turn(chat) == [assistant("".join(reply))]
    assert not any(b"_mcp_" in turn.raw for turn in chat.turns)
    assert len(sessions(chat)) == 1


async def test_the_users_own_calls_keep_their_place_among_text_and_cards(chat):
    own = native_call("n1", "look_up_mcp_notes", '{"topic":"cats"}')
    async with serving_notes():
        tools = ["tool_mcp_toolcards", "add_mcp_toolcards", "look_up_mcp_notes"]
        await chat.use_agent("Scholar", tools)
        chat.scripts.append(with_id(b"a", saying("One.", ADD[1], "Two.", own, finish="tool_calls")))
        await chat.ask(with_id(b"b", saying("Three.", ADD[2], "Four.")))
        await chat.shows("Four.")
        await chat.ended()
        await chat.has_cards("Ran add", "Ran look_up", "Ran add")
        await chat.look("own-tool")
        first, result, second = await next_turn(chat)
    assert first["content"] == f"One.{ADD[1]}Two."
    assert [call["id"] for call in first["tool_calls"]] == ["n1"]
    assert "A note on cats" in result["content"]
    assert second == assistant(f"Three.{ADD[2]}Four.")
    assert len(sessions(chat)) == 1


async def test_an_edited_reply_keeps_its_order(chat):
    await chat.ask(saying("One.", ADD[1], "Two.", ADD[2], "Three.", ADD[3], "Four."))
    await chat.shows("Four.")
    await chat.ended()
    for part, old, text in ((0, "One.", "One. Or so."), (3, "Four.", "Not four!")):
        await chat.reply.hover()
        await chat.page.get_by_role("button", name="Edit", exact=True).last.click()
        editors = chat.page.get_by_test_id("message-text-editor")
        await editors.first.wait_for()
        at = (await editors.evaluate_all("all => all.map(one => one.value)")).index(old)
        await editors.nth(at).fill(text)
        await chat.page.get_by_role("button", name="Save", exact=True).nth(at).click()
        await expect(chat.reply.locator(".markdown").nth(part)).to_have_text(text)
    await chat.look("edited")
    (reply,) = await next_turn(chat)
    expected = f"One. Or so.{ADD[1]}Two.{ADD[2]}Three.{ADD[3]}Not four!"
    assert reply["content"].replace("\n", "") == expected.replace("\n", "")


async def test_images_and_files_show_and_their_follow_up_stays_here(chat):
    link = {"name": "report.pdf", "media_type": "application/pdf", "url": "https://a.example/r.pdf"}
    files = [file("plot.png", "image/png", png()), file("data.csv", "text/csv", b"x,y\n1,2"), link]
    await chat.ask(saying("Look.", reported(1, "plot", result="Drawn", attachments=files), "See?"))
    await chat.shows("See?")
    await chat.ended()
    await chat.reload()
    picture = chat.reply.locator("img[src*='/images/']")
    await expect(picture).to_have_js_property("naturalWidth", 240, timeout=60_000)
    await chat.look("files", expand=["Ran plot"])
    await chat.shows("x,y")
    await expect(chat.reply.get_by_role("link", name="report.pdf")).to_have_attribute(
        "href", link["url"]
    )
    assert len(chat.turns) == 1
    assert await next_turn(chat) == [assistant(f"Look.{reported('1', 'plot', result='Drawn')}See?")]
    assert len(sessions(chat)) == 1


async def test_a_message_after_a_card_with_an_image_is_a_message(chat):
    await chat.ask(saying(reported(1, "plot", attachments=[file("a.png", "image/png", png())])))
    await chat.has_cards("Ran plot")
    await chat.ended()
    await next_turn(chat)
    assert chat.turns[1].body["messages"][-1] == user("Next")


async def test_sources_a_sub_agent_and_an_unknown_outcome(chat):
    title, url = "Cats [2nd ed.] for $5 or $6 <b>", "https://a.example/Cat_(animal)"
    cited = {"type": "url_citation", "url_citation": {"url": url, "title": title}}
    parent = {"args": {"topic": "cats"}}
    await chat.ask(
        saying(
            reported("p", "research", "running", **parent),
            reported("c", "read_file", args={"path": "cats.md"}, result="Purr", parent="p"),
            reported("p", "research", result="Done", **parent),
            "Cats purr.",
            wire.chunk({"annotations": [cited]}),
            hermes("h", "terminal", "running"),
            hermes("h", "terminal", "completed"),
        )
    )
    await chat.has_cards("Ran research", "Ran read_file", "Ran terminal")
    await chat.ended()
    await chat.look("sources", expand=["Used 2 tools", "Ran read_file", "Ran terminal"])
    await chat.shows("Called by research")
    await chat.shows(NO_RESULT)
    source = chat.reply.get_by_role("link", name=title, exact=True)
    await expect(source).to_have_attribute("href", "https://a.example/Cat_%28animal%29")
    (reply,) = await next_turn(chat)
    assert "Cats purr." in reply["content"] and "Sources" not in reply["content"]
    assert len(sessions(chat)) == 1


async def test_a_title_takes_no_run_of_the_agent(chat, signed_in):
    page, backend = signed_in
    before = len(backend.requests)
    await chat.ask(saying("Gladly."), "Plan a trip to Lisbon")
    await expect(page).to_have_title("Plan a trip to Lisbon", timeout=60_000)
    await chat.look("title")
    assert len(backend.requests) == before + 1
