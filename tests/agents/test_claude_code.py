"""Claude Code as a client, in front of a scripted backend."""

import asyncio

import pytest

from tests.support import wire
from tests.support.backend import Head, saying

CARDS = [
    "Adding. ",
    wire.start(1, "add(a=19, b=23)"),
    wire.start(2, "read_file(path=x)"),
    wire.done(1, "add(a=19, b=23)", "42"),
    wire.done(2, "read_file(path=x)", "Error: no such file"),
    "It is 42.",
]


def with_cards(api):
    if api == "openai":
        return saying(*CARDS)
    return wire.anthropic_reply({"type": "text", "text": "".join(CARDS)})


async def ask(claude_code, proxy, prompt, *flags):
    process = await asyncio.create_subprocess_exec(
        *claude_code.command,
        "--print",
        *flags,
        cwd=claude_code.cwd,
        env={**claude_code.env, "ANTHROPIC_BASE_URL": proxy.url},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        said, _ = await asyncio.wait_for(process.communicate(prompt.encode()), 120)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return process.returncode, said.decode().strip()


def chats(backend):
    return [seen for seen in backend.requests if seen.method == "POST"]


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_it_reads_a_reply_with_cards_in_one_request(claude_code, launch, backend, api):
    proxy = await launch({"api": api})
    backend.responder = lambda seen: with_cards(api)
    assert await ask(claude_code, proxy, "What is 19 + 23?") == (0, "It is 42.")
    assert len(chats(backend)) == 1
    await ask(claude_code, proxy, "And again?", "--continue")
    assert len(chats(backend)) == 2
    assert b"no such file" in chats(backend)[1].raw


THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
READ = {"type": "tool_use", "id": "toolu_1", "name": "Read", "input": {"file_path": "x"}}
CUTS = {
    "chat, before any event": ("openai", [Head()]),
    "chat, at once": ("openai", [wire.ROLE]),
    "chat, in text": ("openai", [wire.ROLE, "Half"]),
    "chat, in reasoning": ("openai", [wire.chunk({"reasoning_content": "Hm"})]),
    "chat, in a call": ("openai", [wire.native_call("call_1", "Read", '{"file')]),
    "chat, in a card": ("openai", [wire.ROLE, CARDS[1]]),
    "chat, after cards": ("openai", with_cards("openai")[:-2]),
    "messages, at once": ("anthropic", with_cards("anthropic")[:1]),
    "messages, in thinking": ("anthropic", wire.anthropic_reply(THINKING)[:3]),
    "messages, in a call": ("anthropic", wire.anthropic_reply(READ)[:3]),
    "messages, after cards": ("anthropic", with_cards("anthropic")[:-2]),
}


@pytest.mark.parametrize(("api", "script"), CUTS.values(), ids=CUTS)
async def test_it_makes_one_request_for_a_cut_stream(claude_code, launch, backend, api, script):
    proxy = await launch({"api": api})
    backend.responder = lambda seen: script
    code, said = await ask(claude_code, proxy, "What is 19 + 23?")
    assert (code, len(chats(backend))) == (1, 1), said
