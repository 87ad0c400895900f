import os
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.browser import chromium
from tests.viewer import agent
from tests.viewer.support import sign_in

PATIENCE_MS = int(os.environ.get("TEST_PATIENCE", "30")) * 1000


@asynccontextmanager
async def firefox(path):
    """A stock Firefox, over WebDriver BiDi. development.md says which Playwright can drive it."""
    async with (
        async_playwright() as playwright,
        await playwright.firefox.launch(channel="moz-firefox", executable_path=path) as browser,
    ):
        yield browser


@pytest.fixture
def launch_agent(launch, backend):
    """Starts a proxy in front of an agent that asks for approvals."""
    backend.responder = agent.respond
    return lambda upstream=None, **more: launch({**agent.UPSTREAM, **(upstream or {})}, **more)


@pytest.fixture
async def stranger():
    """A browser page. An uncaught error or a breach of the content policy fails the test."""
    expect.set_options(timeout=PATIENCE_MS)
    path = os.environ.get("TEST_FIREFOX")
    async with firefox(path) if path else chromium() as browser:
        context = await browser.new_context(viewport={"width": 1400, "height": 900})
        opened = await context.new_page()
        faults = []
        opened.on("pageerror", lambda error: faults.append(str(error)))
        opened.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        yield opened
    assert not faults


@pytest.fixture
async def page(stranger):
    """A page whose every tab is signed in."""
    await sign_in(stranger.context)
    return stranger
