"""LibreChat's engine from npm, driven alone, with the MCP client that LibreChat uses."""

import asyncio
import json
import os
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from tests.librechat.client import RED, file, png
from tests.librechat.client import reported as json_call
from tests.support.backend import Head
from tests.support.wire import DONE, ROLE, STOP, assistant, done, native_call, start

pytestmark = [pytest.mark.node, pytest.mark.parametrize("engine", ["agents-3", "agents-4"])]
FOLDER = Path(__file__).parent / "engine"


@asynccontextmanager
async def chatting(engine, proxy, *prompts, lists=False, **environ):
    """Yields a function that waits for the engine's next report. `lists` adds changes of tools."""
    if not (FOLDER / "node_modules" / engine).is_dir():
        pytest.fail("LibreChat's engine is not installed. Run .ci/librechat.")
    process = await asyncio.create_subprocess_exec(
        *("node", FOLDER / "turns.cjs", engine, proxy.url, *prompts),
        env={"PATH": os.environ["PATH"], **environ},  # any tracing keys would make it send traces
        stdout=asyncio.subprocess.PIPE,
        limit=2**22,
    )

    async def reported():
        line = await process.stdout.readline()
        assert line, "The engine ended early."
        report = json.loads(line)
        return await reported() if "list" in report and not lists else report

    try:
        yield reported
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


def shown(turn):
    assert turn["error"] is None
    return [
        part["text"] if part["type"] == "text" else part["tool_call"]["output"]
        for part in turn["parts"]
        if part["type"] != "think"
    ]


async def test_cards_finish_while_the_stream_is_open_and_history_comes_back(proxy, backend, engine):
    go_on = asyncio.Event()
    slow, fast = done(1, "sleep()", "Slept"), done(2, "add(a=x)", "Error: no number")
    backend.say("One ", start(1, "sleep()"), "two ", fast, go_on, "three", slow, ".")
    async with chatting(engine, proxy, "Hi", "Next") as reported:
        assert await reported() == {"result": RED + "Error: no number"}
        go_on.set()
        assert await reported() == {"result": "Slept"}
        assert shown(await reported()) == [
            "One ",
            "Slept",
            "two ",
            RED + "Error: no number",
            "three.",
        ]
        assert shown(await reported()) == ["OK"]
    assert len(backend.requests) == 2
    assert backend.messages[1] == assistant(f"One {slow}two {fast}three.")


async def test_a_call_to_the_users_own_tool_is_run_beside_the_cards(proxy, backend, engine):
    own = native_call("n1", "search", '{"q":"cats"}')
    backend.say("One", done(1, "add()", "2"), own, finish="tool_calls")
    # The engine takes a reply with an earlier one's id for a new version of that one.
    role = ROLE.replace(b"chatcmpl-1", b"chatcmpl-2")
    backend.send(role, "Two", done(1, "add()", "3"), "Three", STOP, DONE)
    async with chatting(engine, proxy, "Hi", "Next") as reported:
        *_, turn, _ = [await reported() for _ in range(4)]
    assert shown(turn) == ["One", "2", "Found cats", "Two", "3", "Three"]
    assert len(backend.requests) == 3
    assert [tool["function"]["name"] for tool in backend.requests[1].body["tools"]] == ["search"]
    assert backend.requests[1].body["messages"][-1]["content"] == "Found cats"
    assert [message["content"] for message in backend.messages[1:-1]] == [
        "One" + done(1, "add()", "2"),
        "Found cats",
        f"Two{done(1, 'add()', '3')}Three",
    ]


async def test_thoughts_an_image_and_a_new_name(proxy, backend, engine):
    plot = json_call("1", "novel", result="Drawn", attachments=[file("a.png", "image/png", png())])
    backend.say("<think>a</think>One", plot, "<think>b</think>Two")
    async with chatting(engine, proxy, "Hi", "Next", lists=True) as reported:
        assert [await reported(), await reported()] == [{"list": "changed"}, {"result": "Drawn"}]
        turn = await reported()
        assert shown(turn) == ["One", "Drawn", "Two"]
        assert " ".join(part.get("think", "") for part in turn["parts"]).split() == ["a", "b"]
        assert shown(await reported()) == ["OK"]
    assert len(backend.requests) == 2
    restored = json_call("1", "novel", result="Drawn")
    assert backend.messages[1] == assistant(f"<think>a</think>One{restored}<think>b</think>Two")


async def test_sixty_calls_with_large_arguments_and_then_a_retry(proxy, backend, engine):
    calls = [done(n, f"add(a={'é' * (70_000 if n == 7 else 1)})", n) for n in range(60)]
    backend.say(*(step for n, call in enumerate(calls) for step in (call, f"Step {n}")))
    backend.send(Head(502, "text/plain"), b"Crashed")
    async with chatting(engine, proxy, "Hi", "Next") as reported:
        *_, turn, failed = [await reported() for _ in range(62)]
    assert shown(turn) == [text for n in range(60) for text in (str(n), f"Step {n}")]
    assert "Crashed. It was not sent again" in failed["error"]
    assert len(backend.requests) == 2
