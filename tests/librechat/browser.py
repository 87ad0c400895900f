"""A real LibreChat in Chromium.

TEST_LIBRECHAT_URL names one that allows registration. Its settings are what `toolcards connect
librechat --merge tests/data/librechat/browser.yaml` printed for a proxy at http://127.0.0.1:8790
(or at TEST_LIBRECHAT_PROXY_PORT) with a client key and the one model `m`. Its BASEMENT_URL is that
proxy's /v1, and its TOOLCARDS_API_KEY is TEST_LIBRECHAT_KEY. The tests start the proxy and the MCP
server `notes`. Screenshots go to the folder TEST_SCREENSHOTS.
"""

import os
import re
import secrets
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.support.backend import saying
from tests.support.browser import chromium
from tests.support.proxy import until

MARKS = [
    pytest.mark.external,
    pytest.mark.browser,
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.timeout(400),
]
PROXY_PORT = os.environ.get("TEST_LIBRECHAT_PROXY_PORT", "8790")
KEYS = {"TOOLCARDS_CLIENT_KEYS": os.environ.get("TEST_LIBRECHAT_KEY", "")}
NOTES_PORT = 8791
_PATIENCE = 90_000


class Chat:
    """One new user's LibreChat, and the backend behind it."""

    def __init__(self, page, backend):
        self.page = page
        self.scripts, self.turns = [], []
        self.reply = page.locator(".agent-turn").last
        self.stop = page.get_by_role("button", name="Stop generating")
        if backend:
            backend.responder = self._respond

    def _respond(self, seen):
        if "x-session-id" not in seen.headers:
            return saying("Tool cards")
        self.turns.append(seen)
        return self.scripts.pop(0)

    async def ask(self, script, prompt="Go on"):
        self.scripts.append(script)
        count = len(self.turns)
        await self.type(prompt)
        await until(lambda: len(self.turns) > count, 90)

    async def type(self, prompt):
        await self.page.get_by_test_id("text-input").fill(prompt)
        await self.page.get_by_test_id("send-button").click()

    async def use_agent(self, name, tools):
        await self.create("agents", name=name, provider="Toolcards", model="m", tools=tools)
        await self.page.goto("/c/new")
        await self.pick("My Agents", name)

    async def reload(self):
        """A new chat's address stays /c/new until its first reply has ended."""
        conversation = self.turns[0].headers["x-session-id"].partition(".")[0]
        await self.page.goto(f"/c/{conversation}")

    async def pick(self, *entries):
        """Follows the model menu."""
        await self.page.get_by_role("button", name="Select a model").first.click()
        for entry in entries:
            await self.page.get_by_role("option").filter(has_text=entry).last.click()

    async def create(self, route, **fields):
        headers = {"authorization": f"Bearer {self.page.token}"}
        response = await self.page.request.post(f"/api/{route}", data=fields, headers=headers)
        assert response.ok, await response.text()

    async def shows(self, text):
        await expect(self.reply).to_contain_text(text, timeout=_PATIENCE)

    async def ended(self):
        await expect(self.stop).to_be_hidden(timeout=_PATIENCE)
        assert "temporarily unavailable" not in await self.reply.text_content()

    async def has_cards(self, *titles):
        said = self.reply.locator(".sr-only[aria-live]").filter(
            has_text=re.compile("^(Ran|Run|Can)")
        )
        await expect(said).to_have_text(list(titles), timeout=_PATIENCE)

    async def look(self, name, expand=()):
        if folder := os.environ.get("TEST_SCREENSHOTS"):
            for title in expand:
                await self.reply.get_by_role("button", name=title).first.click()
            await self.page.wait_for_timeout(1000)
            await self.page.screenshot(path=Path(folder, f"librechat-{name}.png"))


@asynccontextmanager
async def new_user():
    """A page on which somebody has just registered."""
    url = os.environ.get("TEST_LIBRECHAT_URL") or pytest.fail("TEST_LIBRECHAT_URL is not set")
    async with chromium() as browser:
        page = await browser.new_page(base_url=url, viewport={"width": 1000, "height": 800})
        page.set_default_timeout(_PATIENCE)
        # Its pages may name other hosts, for fonts and avatars.
        await page.route(lambda asked: not asked.startswith(url), lambda route: route.abort())
        name, password = f"test{secrets.token_hex(4)}", secrets.token_hex(8)
        account = {"email": f"{name}@example.com", "password": password}
        new = {**account, "name": "User", "username": name, "confirm_password": password}
        for route, data in (("register", new), ("login", account)):
            response = await page.request.post(f"/api/auth/{route}", data=data)
            assert response.ok, await response.text()
        page.token = (await response.json())["token"]
        yield page


async def new_chat(page, backend=None):
    await page.goto("/c/new")
    chat = Chat(page, backend)
    await chat.pick("Toolcards", "With tool cards")
    return chat
