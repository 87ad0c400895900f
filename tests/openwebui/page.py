"""A chat in Open WebUI, as its user sees it."""

import os
import re
from pathlib import Path

from playwright.async_api import expect

from tests.support.proxy import until

PATIENCE = int(os.environ.get("TEST_PATIENCE", "90"))

# The reply from top to bottom: a text is a string, and a card is its label and its mark.
_READ = """reply => [...reply.querySelectorAll('.markdown-prose, [id$="-tool-call"]')]
  .filter(node => !node.querySelector('[id$="-tool-call"], .markdown-prose'))
  .map(node => {
    if (!node.id.endsWith('-tool-call')) return node.innerText.trim();
    const head = node.querySelector('[role=button]');
    const marks = {spinner: '.shimmer', red: '.text-red-500', green: '.text-emerald-500'};
    return [head.innerText.trim(), Object.keys(marks).find(m => head.querySelector(marks[m]))];
  })"""
# What a label says of the call, after its name and before any live output.
_SUBJECT = re.compile(r": .*?(?=( · .*)?(\.\.\.)?$)")
# Counts the frames that are drawn from now on, and those in which a card is red.
_WATCH = """() => {
  const frames = (window.drawn = {all: 0, red: 0});
  const look = () => {
    frames.all++;
    frames.red += !!document.querySelector('[id$="-tool-call"] .text-red-500');
    requestAnimationFrame(look);
  };
  look();
}"""


def running(name):
    return [f"Executing {name}...", "spinner"]


def done(name):
    return [f"View Result from {name}", "green"]


def failed(name):
    return [f"View Result from {name}", "red"]


class Chat:
    def __init__(self, page):
        self.page = page
        self.reply = page.locator("#response-content-container").last
        self.cards = self.reply.locator('[id$="-tool-call"]')

    @property
    def id(self):
        return self.page.url.rpartition("/c/")[2]

    async def say(self, text):
        replies = self.page.locator("#response-content-container")
        before = await replies.count()
        await self.page.locator("#chat-input").fill(text)
        await self.page.locator("#send-message-button[type=submit]").click()
        await expect(replies).to_have_count(before + 1)

    async def read(self, subjects=False):
        """Opens the groups that Open WebUI folds adjacent cards into."""
        folded = self.reply.locator('[aria-label="Toggle details"][aria-expanded="false"]')
        await folded.evaluate_all("groups => groups.forEach(group => group.click())")
        parts = await self.reply.evaluate(_READ)
        for part in parts:
            if isinstance(part, list) and not subjects:
                part[0] = _SUBJECT.sub("", part[0], count=1)
        return parts

    async def watch(self):
        await self.page.evaluate(_WATCH)

    async def drawn(self):
        return await self.page.evaluate("window.drawn")

    async def shows(self, *expected):
        async def matches():
            return await self.read() == list(expected)

        try:
            await until(matches, PATIENCE)
        except TimeoutError:
            assert await self.read() == list(expected)

    async def finished(self):
        await expect(self.page.locator("#continue-response-button")).to_be_visible()

    async def stop(self):
        """Older releases give the button no name, so it is found by the square in its icon."""
        await self.page.locator('button:has(path[d*="zm6-2.438"])').click()

    async def regenerate(self):
        await self.page.get_by_role("button", name="Regenerate", exact=True).last.click()

    async def edit(self, text):
        """Changes the last message of the user."""
        await self.page.locator(".edit-user-message-button").last.dispatch_event("click")
        await self.page.locator('textarea[id^="message-edit-"]').fill(text)
        await self.page.locator("#confirm-edit-message-button").click()

    def button(self, label):
        """One in the box that asks for an approval."""
        box = self.page.locator("section", has_text="Approval needed")
        return box.locator("button", has=self.page.get_by_text(label, exact=True))

    async def marks(self):
        return [part[1] for part in await self.read() if isinstance(part, list)]

    async def opened(self, number):
        card = self.cards.nth(number)
        await card.get_by_role("button").first.click()
        return card

    async def screenshot(self, name):
        if folder := os.environ.get("TEST_SCREENSHOTS"):
            await self.page.mouse.move(0, 0)
            await self.page.wait_for_timeout(1000)
            await self.page.screenshot(path=Path(folder) / f"openwebui-{name}.png")
