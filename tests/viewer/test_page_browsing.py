"""The page on stored replies: treatments, markup, filters, the keyboard and small screens."""

from itertools import combinations

import pytest
from playwright.async_api import expect

from tests.support import wire
from tests.viewer.support import ADMIN, card, seed, tool, within

pytestmark = pytest.mark.browser

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><a href=/x>a</a>'


@pytest.fixture
async def coding(page, proxy, backend):
    backend.say(tool("add", {"a": 19, "b": 23}, "42"))
    await proxy.chat("A sum", model="small", headers=within("sum"))
    backend.send(*wire.recording("coding"))
    await proxy.chat("A cent short", model="coding", headers=within("cents"))
    await page.goto(proxy.url)
    await expect(page.locator(".card")).to_have_count(16)


async def test_each_kind_of_call_has_its_treatment(page, coding):
    await page.get_by_role("button", name="Expand all").click()
    expected = {
        0: ("[data-status=in_progress]", "In progressReproduce the missing cent"),
        1: (".line:has(.icon-folder) .source", "billing/"),
        2: ("mark", "to_cents"),
        3: (".line:has(.token-keyword)", "3from decimal import Decimal"),
        4: ("[data-kind=error] b", "E       AssertionError"),
        5: ("a", "https://docs.python.org/"),
        6: (".added mark", ', rounding="ROUND_HALF_UP"'),
    }
    for index, (selector, text) in expected.items():
        shown = page.locator(".card").nth(index)
        await shown.scroll_into_view_if_needed()
        await expect(shown.locator(selector).first).to_contain_text(text)
    await page.get_by_role("button", name="Collapse all").click()
    await expect(page.locator(".card[open]")).to_have_count(0)


async def test_the_whole_of_a_long_result_can_be_read_and_saved(page, proxy, backend):
    result = "".join(f"row {n}\n" for n in range(5000))
    backend.say(tool("dump", {}, result))
    await proxy.chat()
    await page.goto(proxy.url)
    await page.locator(".card summary").click()
    await page.get_by_role("button", name="more lines").click()
    await expect(page.locator(".line")).to_have_count(2000)
    await page.get_by_role("button", name="Raw").click()
    assert await page.get_by_label("Result", exact=True).text_content() == result
    async with page.expect_download() as saving:
        await page.get_by_role("button", name="Save").click()
    assert (await (await saving.value).path()).read_text() == result


async def test_markup_stays_text_and_only_web_links_are_links(page, proxy, backend):
    links = (
        "[a](javascript:alert(1)) [b](data:text/html,x) [c](//x.test) ![d](/i) [e](http://x.test)"
    )
    todos = [{"content": MARKUP, "status": "constructor", "priority": MARKUP}]
    backend.say(
        f"{MARKUP} {links}\n\n",
        tool(MARKUP, {MARKUP: MARKUP, "url": "javascript:alert(1)"}, MARKUP, call_id=MARKUP),
        tool("Read", {"file_path": "a.html"}, MARKUP),
        tool("Edit", {"old_string": "x", "new_string": MARKUP}, MARKUP, "error"),
        tool("Grep", {"pattern": "<img"}, f"{MARKUP}:1:{MARKUP}"),
        tool("LS", {}, MARKUP),
        tool("TodoWrite", {"todos": todos}),
    )
    await proxy.chat(MARKUP, model=MARKUP, user=MARKUP, headers=within(MARKUP))
    await page.goto(proxy.url)
    await page.get_by_role("button", name="Expand all").click()
    await expect(page.locator(".token-name").first).to_have_text("img")
    for shown in await page.locator(".card").all():
        await expect(shown.locator(".panels")).to_contain_text(MARKUP)
    await page.get_by_role("button", name="Raw").first.click()
    await page.get_by_role("button", name="Request", exact=True).click()
    for selector in (".prose", ".prompt", "#title", ".raw", "#conversations", "#filters"):
        await expect(page.locator(selector).first).to_contain_text(MARKUP)
    await expect(page.locator("body script, img:not([src$='logo.svg'])")).to_have_count(0)
    found = await page.locator("a:not(.row)").evaluate_all("all => all.map(a => a.href)")
    assert (found, await page.title()) == (["http://x.test/"], "Toolcards")
    with pytest.raises(Exception, match="TrustedHTML"):
        await page.evaluate("document.body.innerHTML = '<b>'")


async def test_markdown_is_drawn_and_a_fence_goes_on_after_a_card(page, proxy, backend):
    table = "| a | b |\n|---|---|\n| `1` | 2 |"
    opening = f"# Plan\n\n- *one*\n- two\n\n{table}\n\n> said\n\n```py\nprint("
    backend.say(opening, wire.done(1, "add(a=1)", "1"), "**1**)\n```\nEnd, 2 * 3 * 4.")
    await proxy.chat()
    await page.goto(proxy.url)
    expected = {
        "h4": ["Plan"],
        "li em": ["one"],
        "td": ["1", "2"],
        "blockquote": ["said"],
        "pre": ["print(", "**1**)"],
        "> p": ["End, 2 * 3 * 4."],
    }
    for selector, texts in expected.items():
        await expect(page.locator(f".prose {selector}")).to_have_text(texts)


async def test_the_rest_of_markdown_is_drawn(page, proxy, backend):
    steps = "3. Run:\n   ```sh\n   make *all*\n   ```\n   - nested\n4. Done"
    links = "<http://x.test/a> [**http://x.test/b**](http://x.test/c) `http://x.test/d`"
    backend.say(f"_em_ ~~del~~ snake_case_name\n\n---\n\n{steps}\n\n{links}\n\n|n|\n|-:|\n|1|")
    await proxy.chat()
    await page.goto(proxy.url)
    expected = {
        "em": ["em"],
        "s": ["del"],
        "hr": [""],
        "ol[start='3'] > li > pre": ["make *all*"],
        "ol ul > li": ["nested"],
        "a": ["http://x.test/a", "http://x.test/b"],
    }
    for selector, texts in expected.items():
        await expect(page.locator(f".prose {selector}")).to_have_text(texts)
    await expect(page.locator(".prose td")).to_have_css("text-align", "right")


async def test_a_long_reply_of_text_scrolls_by_keyboard(page, proxy):
    seed(proxy.store, [("c", "Essay", [], "".join(f"Paragraph {n}.\n\n" for n in range(200)))])
    await page.goto(proxy.url)
    await expect(page.get_by_text("Paragraph 199.")).to_be_in_viewport()
    await page.locator("#conversations .row").focus()
    await page.keyboard.press("Tab")
    await expect(page.get_by_role("region", name="Replies")).to_be_focused()
    await page.keyboard.press("Home")
    await expect(page.get_by_text("Paragraph 0.")).to_be_in_viewport()


async def test_a_cut_prompt_is_marked_and_a_missing_request_is_explained(page, proxy):
    seed(proxy.store, [("c", "Old", [])])
    await proxy.chat("long " * 1000, headers=within("c"))
    await page.goto(proxy.url)
    old, new = page.locator(".reply").first, page.locator(".reply").last
    await expect(new).to_contain_text("Only the first 2,000 characters of a prompt are shown.")
    await expect(page.locator(".prompt-cut")).to_have_count(1)
    buttons = page.locator(".drawers").get_by_role("button", name="Request")
    await expect(buttons).to_have_text(["Request not kept", "Request"])
    await old.get_by_text("Request not kept").click()
    await expect(old).to_contain_text("Requests are never stored.")


async def test_no_control_at_the_top_covers_another_at_any_width(stranger, launch):
    page = stranger
    proxy = await launch(environ=ADMIN)
    await page.goto(f"{proxy.url}/#state=error&pane=side")
    await page.get_by_label("Token", exact=True).fill("open-sesame")
    await page.keyboard.press("Enter")
    await expect(page.locator("#link")).to_have_text("Live")
    await page.locator("#link").evaluate("node => node.textContent = 'Upstream down'")
    controls = page.locator("#top :is(h1, input, select, button, #link):visible")
    for width in (340, 759, 760, 959, 960, 1179, 1180, 768):
        await page.set_viewport_size({"width": width, "height": 800})
        boxes = await controls.evaluate_all("all => all.map(n => n.getBoundingClientRect())")
        assert max(box["right"] for box in boxes) <= width
        for a, b in combinations(boxes, 2):
            across = min(a["right"], b["right"]) - max(a["left"], b["left"])
            down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
            assert min(across, down) < 1, (width, a, b)
    await page.get_by_role("button", name="Clear").click()
    await expect(page.get_by_label("State")).to_have_value("")


async def test_filters_narrow_both_lists_and_survive_a_reload(page, coding):
    calls, conversations = page.locator("#calls .name"), page.locator("#conversations .name")
    await page.get_by_label("Tool", exact=True).select_option("Bash")
    await expect(calls).to_have_count(5)
    await page.get_by_label("State").select_option("Failed")
    await page.reload()
    await expect(calls).to_have_text(["pytest -q"])
    await expect(conversations).to_have_text(["A cent short"])
    await page.get_by_role("button", name="Clear").click()
    await expect(calls).to_have_count(17)
    await page.get_by_label("This conversation").check()
    await expect(calls).to_have_count(16)
    await page.get_by_label("This conversation").uncheck()
    await page.get_by_label("Model", exact=True).select_option("small")
    await expect(conversations).to_have_text(["A sum"])
    await page.get_by_role("searchbox").fill("half_even")
    await expect(page.locator("#calls")).to_contain_text("Nothing matches.")
    await page.get_by_label("Model", exact=True).select_option("")
    await expect(calls).to_contain_text(["Fetching"])


async def test_a_call_leads_to_its_reply_however_far_back_that_is(page, proxy):
    seed(proxy.store, [("c", f"Turn {n}", [card(f"tool{n}")]) for n in range(45)])
    await page.goto(proxy.url)
    await page.locator("#calls").get_by_role("button", name="Show older").click()
    await page.locator("#calls .row", has_text="Tool0").click()
    opened = page.locator(".card[open] summary")
    await expect(opened).to_contain_text("Tool0")
    await expect(opened).to_be_in_viewport()
    for count in (41, 45):
        await page.get_by_role("button", name="Show earlier replies").click()
        await expect(page.locator(".reply")).to_have_count(count)
    await expect(page.locator(".prompt")).to_have_text([f"Turn {n}" for n in range(45)])


async def test_the_keyboard_does_it_all(page, coding):
    press, summaries = page.keyboard.press, page.locator(".card > summary")
    await summaries.first.focus()
    for key in ("j", "j", "k", "Enter"):
        await press(key)
    await expect(summaries.nth(1)).to_be_focused()
    await expect(page.locator(".card[open]")).to_contain_text("pyproject.toml")
    await press("Tab")
    await expect(page.get_by_role("button", name="Raw")).to_be_focused()
    await press("e")
    await expect(page.locator(".card[open]")).to_have_count(16)
    for key, title in (("]", "A sum"), ("[", "A cent short")):
        await press(key)
        await expect(page.locator("#title")).to_have_text(title)
    await press("/")
    await page.keyboard.type("never")
    await expect(page.get_by_role("searchbox")).to_have_value("never")
    await press("Escape")
    await press("?")
    await expect(page.get_by_role("dialog", name="Keyboard")).to_be_visible()
    await press("Escape")
    await press("n")
    await expect(page.get_by_label("Message")).to_be_focused()
    await expect(page.locator("#welcome")).to_be_visible()


async def test_a_narrow_dark_screen_shows_one_pane_and_the_theme_can_be_set(page, coding):
    await page.set_viewport_size({"width": 340, "height": 700})
    await page.emulate_media(color_scheme="dark")
    await expect(page.locator("body")).to_have_css("background-color", "rgb(20, 22, 28)")
    await expect(page.locator("#calls")).to_be_hidden()
    await page.get_by_role("button", name="Calls").click()
    await page.locator("#calls .row", has_text="pytest -q").last.click()
    await expect(page.locator("[data-kind=error]")).to_be_in_viewport()
    widths = "[document.body, document.querySelector('#scroller')].map(n => n.scrollWidth)"
    assert max(await page.evaluate(widths)) <= 340
    await page.get_by_label("Switch between light and dark").click()
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
