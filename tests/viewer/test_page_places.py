"""Links, Reload and Back."""

import pytest
from playwright.async_api import expect

from tests.viewer.support import card, seed, within

pytestmark = pytest.mark.browser


@pytest.fixture
def stored(proxy):
    """A conversation of 50 replies, and a newer one of one."""
    read = card("Read", {"file_path": "billing/money.py"})
    long = [
        ("long", f"Turn {n}", [read if n == 9 else card()], f"Answer number {n}.")
        for n in range(1, 51)
    ]
    seed(proxy.store, [*long, ("short", "Other", [card("Bash", state="error")])])


async def test_a_long_conversation_has_the_lists_title(page, proxy, stored):
    await page.goto(f"{proxy.url}/#conversation=long")
    await expect(page.locator(".reply")).to_have_count(20)
    await expect(page.locator("#title")).to_have_text("Turn 1")
    await expect(page.locator("#conversations [aria-current] .name")).to_have_text("Turn 1")


@pytest.mark.parametrize(("text", "turn"), [("number 7. ", 7), ("Reading billing/money.py", 9)])
async def test_a_hit_opens_at_the_reply_that_matched(page, proxy, stored, text, turn):
    await page.goto(proxy.url)
    await expect(page.locator("#title")).to_have_text("Other")
    await page.get_by_role("searchbox").fill(text)
    await expect(page.locator("#conversations .name")).to_have_text(["Turn 1"])
    await page.locator("#conversations .row").click()
    for _ in range(2):
        hit = page.locator(".reply[aria-current] .prompt")
        await expect(hit).to_have_text(f"Turn {turn}")
        await expect(hit).to_be_in_viewport()
        await page.reload()


async def test_a_reload_keeps_the_place(page, proxy, stored):
    await page.set_viewport_size({"width": 1000, "height": 800})
    await page.goto(f"{proxy.url}/#conversation=short")
    await page.get_by_role("button", name="Calls").click()
    await page.get_by_label("This conversation").check()
    await expect(page.locator("#calls .row")).to_have_count(1)
    await page.locator("#calls .row").click()
    await page.reload()
    await expect(page.get_by_label("This conversation")).to_be_checked()
    await expect(page.locator("#calls .row:visible")).to_have_count(1)
    await page.keyboard.press("n")
    await page.reload()
    await expect(page.locator("#conversations .row")).to_have_count(2)
    await expect(page.locator("#welcome")).to_be_visible()


async def test_back_undoes_one_filter_at_a_time(page, proxy, stored):
    await page.goto(proxy.url)
    await expect(page.locator("#title")).to_have_text("Other")
    search, state = page.get_by_role("searchbox"), page.get_by_label("State")
    await state.select_option("Failed")
    for typed in ("ba", "bash"):
        await search.fill(typed)
        await page.wait_for_url(f"**/#text={typed}&*")
    await page.get_by_role("button", name="Clear").click()
    await expect(page.get_by_role("button", name="Clear")).to_be_hidden()
    for text, chosen in (("bash", "error"), ("", "error"), ("", "")):
        await page.go_back()
        await expect(search).to_have_value(text)
        await expect(state).to_have_value(chosen)
    await expect(page.locator("#conversations .row")).to_have_count(2)


async def test_on_a_phone_back_returns_to_the_list_where_it_was(page, proxy, stored):
    await page.set_viewport_size({"width": 390, "height": 700})
    await page.goto(proxy.url)
    await expect(page.locator("#title")).to_have_text("Other")
    await page.get_by_role("button", name="Calls").click()
    await page.get_by_label("State").select_option("Done")
    await expect(page.locator("#calls .row").first).not_to_contain_text("Failed")
    row = page.locator("#calls .row").nth(25)
    await row.click()
    await expect(page.locator(".card[open]")).to_be_in_viewport()
    await page.go_back()
    await expect(row).to_be_in_viewport()
    await page.go_forward()
    await expect(page.locator(".card[open]")).to_be_in_viewport()


async def test_a_link_to_what_is_gone_says_so(page, proxy, stored):
    missing = page.get_by_text("This conversation is not in the store")
    lost = page.get_by_text("that the link names is not in the store")
    await page.goto(f"{proxy.url}/#conversation=long&reply=reply_1&card={card().id}")
    await expect(lost).to_be_visible()
    await expect(page.locator(".reply")).to_have_count(20)
    await page.goto(f"{proxy.url}/#conversation=pruned")
    await expect(missing).to_be_visible()
    await expect(lost).to_be_hidden()
    await proxy.chat(headers=within("pruned"))
    await expect(page.locator(".flow")).to_have_text("OK")
    await expect(missing).to_be_hidden()
