"""Unmodified Open WebUI in Chromium, in front of the proxy. `.ci/openwebui` installs it."""

import json
import re
from types import SimpleNamespace

import pytest
import pytest_asyncio
from httpx import URL
from playwright.async_api import expect

from tests.openwebui.agent import Agent
from tests.openwebui.page import PATIENCE, Chat
from tests.openwebui.server import KEY, open_webui
from tests.support.backend import Backend
from tests.support.browser import chromium
from tests.support.proxy import in_process
from toolcards.clients.openwebui.tasks import TASK_HEADER


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openwebui")
    expect.set_options(timeout=PATIENCE * 1000)
    async with Backend() as backend:
        upstream = {"url": backend.url, "forward_headers": [TASK_HEADER]}
        upstreams = [
            {**upstream, "name": "general", "models": ["general"], "tasks": "local"},
            {**upstream, "name": "titler", "models": ["titler"]},
            {"name": "asker", "api": "ag-ui", "url": f"{backend.url}/run"},
        ]
        backend.models = ["general", "titler"]
        settings = {"upstreams": upstreams, "store": str(folder / "cards.db")}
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
def model():
    return "general"


@pytest.fixture
def params():
    """The user's own advanced parameters."""
    return {}


@pytest.fixture
def upstream():
    """The settings and key of an upstream, for a test that needs a proxy of its own."""
    return


@pytest_asyncio.fixture(loop_scope="session")
async def connection(stack, upstream, tmp_path):
    if not upstream:
        yield None
        return
    own, key = upstream
    settings = {
        "upstreams": [{"name": "agent", "url": "", **own}],
        "store": str(tmp_path / "cards.db"),
        "limits": {"agent_start_seconds": 240},
    }
    usual = (await stack.http.get("/openai/config")).json()
    path = URL(usual["OPENAI_API_BASE_URLS"][0]).path
    async with in_process(settings, {"TOOLCARDS_CLIENT_KEYS": KEY, "AGENT_KEY": key}) as proxy:
        await _configure(stack.http, {**usual, "OPENAI_API_BASE_URLS": [proxy.url + path]})
        yield proxy
        await _configure(stack.http, usual)


async def _configure(http, config):
    (await http.post("/openai/config/update", json=config)).raise_for_status()
    (await http.get("/api/models?refresh=true")).raise_for_status()


@pytest_asyncio.fixture(loop_scope="session")
async def chat(stack, agent, params, model, connection):
    settings = {"ui": {"showChangelog": False, "regenerateMenu": False, "params": params}}
    saved = await stack.http.post("/api/v1/users/user/settings/update", json=settings)
    saved.raise_for_status()
    page = await stack.context.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    await page.goto(f"/?model={model}")
    await page.locator("#chat-input").wait_for()
    yield Chat(page)
    await page.close()
    assert not errors
