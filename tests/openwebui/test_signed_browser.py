"""Two users of unmodified Open WebUI, which signs their ids."""

import json
import re
import secrets

import pytest
from playwright.async_api import expect

from tests.openwebui.agent import Agent
from tests.openwebui.page import PATIENCE, Chat, done
from tests.openwebui.server import IN_BROWSER, IS_LEGACY, KEY, open_webui
from tests.support import wire
from tests.support.backend import Backend, saying
from tests.support.browser import chromium
from tests.support.proxy import in_process
from tests.support.stores import rows
from toolcards.clients.openwebui.tasks import TASK_HEADER
from toolcards.store import schema

pytestmark = [*IN_BROWSER, pytest.mark.skipif(IS_LEGACY, reason="It signs nothing.")]


async def chat_of(browser, http, account):
    settings, headers = (
        {"ui": {"showChangelog": False}},
        {"authorization": f"Bearer {account['token']}"},
    )
    await http.post("/api/v1/users/user/settings/update", json=settings, headers=headers)
    context = await browser.new_context(base_url=str(http.base_url), locale="en-US")
    await context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
    context.set_default_timeout(PATIENCE * 1000)
    await context.add_init_script(f"localStorage.token = {json.dumps(account['token'])}")
    page = await context.new_page()
    await page.goto("/?model=m")
    return Chat(page)


async def test_each_user_is_who_open_webui_says(tmp_path):
    secret, store = secrets.token_hex(32), str(tmp_path / "store.db")
    signing = {
        "ENABLE_FORWARD_USER_INFO_HEADERS": "true",
        "FORWARD_USER_INFO_HEADER_JWT_SECRET": secret,
        "WEBUI_AUTH": "true",
        "BYPASS_MODEL_ACCESS_CONTROL": "true",
    }
    expect.set_options(timeout=PATIENCE * 1000)
    async with (
        Backend() as backend,
        in_process(
            {
                "upstreams": [{"name": "a", "url": backend.url, "forward_headers": [TASK_HEADER]}],
                "store": store,
            },
            {"TOOLCARDS_CLIENT_KEYS": KEY, "TOOLCARDS_USER_JWT_SECRET": secret},
        ) as proxy,
        open_webui(tmp_path, proxy.url, backend.url, **signing) as http,
        chromium() as browser,
    ):
        agent = Agent(backend)
        second = {
            "name": "Zoë",
            "email": "zoe@example.com",
            "password": secret[:20],
            "role": "user",
        }
        accounts = http.user, (await http.post("/api/v1/auths/add", json=second)).json()
        chats = [await chat_of(browser, http, account) for account in accounts]
        for chat, account in zip(chats, accounts, strict=True):
            agent.will(*saying("Read.", wire.done(1, "read()", f"diary of {account['id']}")))
            await chat.say("Read")
            await chat.shows("Read.", done("read"))
            await chat.finished()
        for chat, account in zip(chats, accounts, strict=True):
            agent.will(*saying("Again."))
            await chat.say("Again")
            await chat.shows("Again.")
            await chat.finished()
            assert f"diary of {account['id']}" in agent.earlier_reply

        users = [row["user_id"] for row in rows(store, schema.replies) if row["prompt"] == "Read"]
        assert users == [account["id"] for account in accounts]
        assert agent.tasks
        assert not [seen for seen in backend.requests if "eyJ" in str(seen.headers)]
        posing = {"x-api-key": KEY, "x-openwebui-user-id": users[0]}
        assert (await proxy.post(base="/openwebui/v1", headers=posing)).status_code == 401
