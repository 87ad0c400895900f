"""Real app libraries and LibreChat's engine, through the proxy to real opencode."""

import asyncio
import json
import re
from base64 import b64encode

import openai
import pytest

from tests.agents.model import Step
from tests.agents.rig import APPS, installed
from tests.agents.test_conversations import assert_once_each
from tests.librechat.test_engine import chatting, shown
from tests.sdks.clients import HERE, require_node_modules
from tests.support.chat import KEY, blocks_in
from tests.support.proxy import until
from tests.workspaces.conftest import git

CSV = b"1,2\n"
PIPE = asyncio.subprocess.PIPE


@pytest.mark.parametrize("sdk", ["ai", "openai"])
async def test_a_javascript_sdk_leaves_a_turn_and_rejoins_it(opencode, connect, sdk):
    require_node_modules()
    url = (await connect(opencode)).proxy.url
    words = "node", HERE / "resume.mjs", sdk, url, KEY, "agent", "do:slow"
    process = await asyncio.create_subprocess_exec(*words, stdout=PIPE)
    assert await process.stdout.readline() == b"rejoined\n"
    await until(lambda: opencode.ran)
    opencode.release()
    parts = json.loads((await process.communicate())[0])
    assert [part.split() for part in parts] == [["Waiting."], ["waiting", "released"], ["Done."]]
    assert opencode.ran == ["wait"]


async def test_the_python_sdk_follows_and_cancels_a_background_response(opencode, connect):
    base, http = f"{(await connect(opencode)).proxy.url}/v1", openai.DefaultAsyncHttpxClient()
    async with openai.AsyncOpenAI(base_url=base, api_key=KEY, http_client=http) as client:
        responses = client.responses
        first = await responses.create(model="agent", input="alpha do:weather", background=True)
        async with responses.stream(response_id=first.id) as stream:
            assert (await stream.get_final_response()).output_text.split() == ["Looking.", "Done."]
        more = {"model": "agent", "previous_response_id": first.id}
        slow = await responses.create(**more, input="bravo do:slow", background=True)
        await until(lambda: "wait" in opencode.ran, 120)
        assert (await responses.cancel(slow.id)).status == "cancelled"
        assert (await responses.create(**more, input="charlie do:plain")).output_text == "Fine."
    assert_once_each(opencode, "alpha", "Oslo: 4 C, rain", "charlie")
    assert "bravo" not in str(opencode.model.messages)


async def test_the_agents_sdk_answers_an_approval(opencode, connect):
    url = (await connect(opencode)).proxy.url
    words = APPS / "agents_sdk_app.py", "agent", "alpha do:send", "bravo do:plain"
    environ = {"OPENAI_BASE_URL": f"{url}/responses/v1", "OPENAI_API_KEY": KEY}
    python = installed("openai-agents") / "bin/python"
    process = await asyncio.create_subprocess_exec(python, *words, env=environ, stdout=PIPE)
    assert ((await process.communicate())[0], opencode.ran) == (b"Done. Fine.\n", ["send sam"])
    assert_once_each(opencode, "alpha", "sent to sam", "bravo")
    assert "tool" in dict(opencode.model.transcript)


@pytest.mark.parametrize("engine", ["agents-3", "agents-4"])
async def test_a_file_a_question_and_a_patch_in_librechats_engine(
    opencode, connect, engine, tmp_path
):
    write = (
        "write",
        {"filePath": str(opencode.cwd / "count.sh"), "content": "wc -l <uploads/a.csv\n"},
    )
    run = "bash", {"command": "sh count.sh >> count.txt", "description": "Count"}
    opencode.model.scripts["count"] = [
        Step("Writing.", (write,)),
        Step("", (run,)),
        Step("Counted."),
    ]
    url = f"data:text/csv;base64,{b64encode(CSV).decode()}"
    file = {"type": "file", "file": {"filename": "a.csv", "file_data": url}}
    first = json.dumps([file, {"type": "text", "text": "do:count"}])
    proxy, turns = (await connect(opencode, name="coder")).proxy, []
    prompts = first, "yes", "(regenerate)", "ok"
    async with chatting(engine, proxy, *prompts, KEY=KEY, MODEL="coder/test/scripted") as reported:
        while len(turns) < len(prompts):
            turns += [shown(report)] if "parts" in (report := await reported()) else []
    for question, result in (turns[:2], turns[2:]):
        assert blocks_in(question[-1])[0] == "sh count.sh >> count.txt"
        assert "+wc -l <uploads/a.csv" in result[-2]
        links = dict(re.findall(r"\[(.+?)\]\(<?(.+?)>?\)", result[-1]))
        assert (await proxy.http.get(links["count.txt"])).text == "1\n"
    git(tmp_path, "apply", input=(await proxy.http.get(links["changes.patch"])).content)
    assert (tmp_path / "count.sh").read_text() == write[1]["content"]
