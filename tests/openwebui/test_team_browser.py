"""Two users and a real coding agent in real Open WebUI, on the default settings of all three.

They run if TEST_OPENWEBUI_AGENTS is set.
"""

import json
import os
import re
import secrets
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
import pytest_asyncio
from aiohttp import web
from playwright.async_api import expect

from tests.agents import setups
from tests.agents.model import DONE, Step
from tests.openwebui.page import PATIENCE, Chat
from tests.openwebui.server import IN_BROWSER, IS_LEGACY, KEY, open_webui
from tests.support.backend import Backend
from tests.support.browser import chromium
from tests.support.proxy import in_process, until
from tests.viewer.support import get
from tests.workspaces.conftest import git
from toolcards.process.serve import address_of, bind

WANTED = os.environ.get("TEST_OPENWEBUI_AGENTS") and not IS_LEGACY
pytestmark = [*IN_BROWSER, pytest.mark.skipif(not WANTED, reason="Set TEST_OPENWEBUI_AGENTS.")]
CSV = "city,amount\n" + "".join(f"{('Oslo', 'Lima', 'Pune')[n % 3]},{n}\n" for n in range(3000))
REPORT = """import csv
from collections import Counter

totals = Counter()
with open("uploads/sales.csv") as file:
    for row in csv.DictReader(file):
        totals[row["city"]] += int(row["amount"])

with open("report.md", "a") as report:
    for city, total in totals.most_common():
        print(f"- {city}: {total:,}", file=report)
"""
TOTALS = "- Pune: 1,500,500\n- Lima: 1,499,500\n- Oslo: 1,498,500\n"


class Embeddings(Backend):
    async def _handle(self, request):
        texts = (await request.json())["input"]
        return web.json_response({"data": [{"embedding": [1.0, len(text) % 7]} for text in texts]})


@pytest_asyncio.fixture(scope="module", loop_scope="session", params=["opencode", "claude_acp"])
async def team(request, tmp_path_factory):
    folder, secret = tmp_path_factory.mktemp("team"), secrets.token_hex(24)
    with bind("127.0.0.1", 0) as reserved:
        url, port = address_of(reserved), reserved.getsockname()[1]
    expect.set_options(timeout=PATIENCE * 1000)
    async with AsyncExitStack() as stack:
        rig = stack.enter_context(getattr(setups, request.param)(tmp_path_factory.mktemp("agent")))
        rig.name = request.param
        (rig.cwd / "README.md").write_text("# Sales\n")
        for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
            git(rig.cwd, *words)
        signing = {"ENABLE_FORWARD_USER_INFO_HEADERS": "true", "ENABLE_API_KEYS": "true"}
        signing |= {"FORWARD_USER_INFO_HEADER_JWT_SECRET": secret, "WEBUI_AUTH": "true"}
        embeddings = await stack.enter_async_context(Embeddings())
        http = await stack.enter_async_context(
            open_webui(folder, url, embeddings.url, BYPASS_MODEL_ACCESS_CONTROL="true", **signing)
        )
        key = (await http.post("/api/v1/auths/api_key")).json()["api_key"]
        environ = {"TOOLCARDS_CLIENT_KEYS": KEY, "TOOLCARDS_USER_JWT_SECRET": secret}
        settings = {"upstreams": [{"name": "coder", **rig.upstream}], "port": port}
        settings |= {"store": str(folder / "cards.db"), "openwebui": {"url": str(http.base_url)}}
        proxy = await stack.enter_async_context(
            in_process(settings, {**environ, "TOOLCARDS_OPENWEBUI_KEY": key})
        )
        browser = await stack.enter_async_context(chromium())

        async def sign_up(name):
            user = {"name": name, "email": f"{secrets.token_hex(4)}@example.com", "role": "user"}
            added = await http.post(
                "/api/v1/auths/add", json={**user, "password": secrets.token_hex(9)}
            )
            context = await browser.new_context(
                base_url=str(http.base_url), viewport={"width": 900, "height": 1100}, locale="en-US"
            )
            await context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda r: r.abort())
            context.set_default_timeout(PATIENCE * 1000)
            token = added.json()["token"]
            await context.add_init_script(f"localStorage.token = {json.dumps(token)}")
            own, ui = {"authorization": f"Bearer {token}"}, {"ui": {"regenerateMenu": False}}
            await http.post("/api/v1/users/user/settings/update", json=ui, headers=own)
            return context

        async def open_chat(context, model="coder"):
            page = await context.new_page()
            await page.goto(f"/?model={model}")
            await page.locator("#chat-input").wait_for()
            return Chat(page)

        async def listed():
            models = (await http.get("/api/models?refresh=true")).json()["data"]
            ids = [model["id"] for model in models]
            return "coder:plan" in ids and ids

        users = [await sign_up(name) for name in ("First user", "Second user")]
        models = await until(listed, 2 * PATIENCE)
        yield SimpleNamespace(rig=rig, proxy=proxy, users=users, open=open_chat, models=models)
    expect.set_options(timeout=None)


def call(rig, tool, **arguments):
    if rig.name == "opencode":
        names = {"file_path": "filePath"}
        return tool.lower(), {names.get(key, key): value for key, value in arguments.items()}
    return tool, arguments


async def ends_with(chat, text):
    await expect(chat.reply).to_contain_text(text)
    await chat.finished()


async def test_a_csv_a_model_a_script_its_diff_its_result_and_its_patch(team):
    rig = team.rig
    rig.reset()
    write = call(rig, "Write", file_path=str(rig.cwd / "report.py"), content=REPORT)
    run = call(
        rig, "Bash", command="python3 report.py && cat report.md", description="Make the report"
    )
    rig.model.scripts["report"] = [
        Step("I will write a script for that. ", (write,)),
        Step("Now I will run it. ", (run,)),
        Step("Pune sold the most. The totals are in report.md."),
    ]
    chat = await team.open(team.users[0], [one for one in team.models if "/" in one][-1])
    file = {"name": "sales.csv", "mimeType": "text/csv", "buffer": CSV.encode()}
    async with chat.page.expect_response("**/process/status*") as processing:
        await chat.page.locator("input[type=file]:not([accept])").first.set_input_files(file)
    await (await processing.value).finished()
    await chat.say("Which city sold the most? do:report")
    for is_first in (True, False):
        await expect(chat.button("Allow")).to_be_visible()
        await chat.screenshot(f"{rig.name}-question")
        await chat.button("Allow").click()
        await ends_with(chat, "Review in the viewer")
        await expect(chat.reply).to_contain_text('+with open("uploads/sales.csv") as file:')
        await chat.read()
        await chat.screenshot(f"{rig.name}-changes")
        async with chat.page.expect_download() as saving:
            await chat.reply.get_by_role("link", name="report.md").click()
        assert (await (await saving.value).path()).read_text() == TOTALS  # once, also in a branch
        if is_first:
            await chat.regenerate()
    patch = await chat.reply.get_by_role("link", name="changes.patch").get_attribute("href")
    git(rig.cwd, "apply", input=(await team.proxy.http.get(patch)).content)
    assert git(rig.cwd, "status", "-s").split() == ["??", "report.md", "??", "report.py"]
    git(rig.cwd, "clean", "-fq")
    await chat.say("Thanks")
    await ends_with(chat, "Fine.")
    conversation = (await get(team.proxy, "conversations"))["data"][0]
    turns = (await get(team.proxy, "replies", conversation=conversation["id"]))["data"]
    assert [turn["session_origin"] for turn in turns] == ["new", "branched", "continued"]
    assert (conversation["user_name"], turns[-1]["prompt"]) == ("First user", "Thanks")
    assert "changes" not in [text for role, text in rig.model.transcript if role == "call"]


async def test_two_careless_users(team):
    rig = team.rig
    rig.reset()
    for name in ("tmp.log", "README.md"):
        remove = call(rig, "Bash", command=f"./tool send {name}", description="Clean up")
        rig.model.scripts[name[:3].lower()] = [Step("Cleaning. ", (remove,)), DONE]
    first, second = [await team.open(user) for user in team.users]
    await first.say("do:tmp")
    await first.button("Always allow").click()
    await ends_with(first, "Done.")
    await first.say("do:tmp")
    await ends_with(first, "Done.")
    assert rig.ran == ["send tmp.log"] * 2

    await second.say("do:tmp")
    await expect(second.button("Allow")).to_be_visible()
    await second.page.reload()
    await second.button("Refuse").dblclick()
    await second.finished()
    await first.say("do:rea")
    await expect(first.button("Allow")).to_be_visible()
    (waiting,) = (await get(team.proxy, "now"))["questions"]
    await team.proxy.http.post(f"/api/calls/{waiting['id']}/answer?decision=yes")
    await until(lambda: len(rig.ran) == 3, PATIENCE)
    await first.button("Refuse").click()
    await ends_with(first, "The admin allowed the call")
    assert (await first.marks())[-1] == "green"
    await first.screenshot(f"{rig.name}-late")

    await second.say("do:slow")
    await until(lambda: "wait" in rig.ran, PATIENCE)
    await expect(second.cards.last).to_contain_text("Executing")
    await second.stop()
    await second.finished()
    assert await second.marks() == ["red"]
    await second.screenshot(f"{rig.name}-stopped")
    assert rig.ran == ["send tmp.log", "send tmp.log", "send README.md", "wait"]
