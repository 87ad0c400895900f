"""Claude Code as a client, in front of a scripted backend."""

import asyncio

import pytest

from tests.support import wire
from tests.support.backend import saying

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


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize("kept", [1, 3, -2], ids=["at once", "early", "at the end"])
async def test_it_makes_one_request_for_a_cut_stream(claude_code, launch, backend, api, kept):
    proxy = await launch({"api": api})
    backend.responder = lambda seen: with_cards(api)[:kept]
    code, said = await ask(claude_code, proxy, "What is 19 + 23?")
    assert (code, len(chats(backend))) == (1, 1), said
