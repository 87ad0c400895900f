"""Cards that carry a whole result: live output, sub-agents, files, sources, an unknown outcome."""

import asyncio
from base64 import b64encode
from urllib.parse import quote

import pytest
from playwright.async_api import expect

from tests.support import wire
from tests.viewer.support import attached, get, sign_in, tool, within

pytestmark = pytest.mark.browser

SCRIPT = "localStorage.ran = 'yes'"
SVG = (
    f'<svg xmlns="http://www.w3.org/2000/svg" width="600" height="500" onload="{SCRIPT}">'
    f"<script>{SCRIPT}</script><title>é</title></svg>"
)


def inline(media_type, text):
    return f"data:{media_type};base64,{b64encode(text.encode()).decode()}"


async def saved(page, name):
    async with page.expect_download() as saving:
        await page.get_by_role("button", name=f"Save {name}", exact=True).click()
    return (await (await saving.value).path()).read_text()


async def test_live_output_is_followed_unless_the_reader_scrolls_away(page, proxy, backend):
    gates, output = [asyncio.Event() for _ in range(3)], page.get_by_label("Live output")

    def printed(lines):
        text = "".join(f"<b>line {number}\n" for number in range(lines))
        return tool("Bash", {"command": "make"}, None, "running", "1", progress=text)

    done = tool("Bash", {"command": "make"}, "Built", call_id="1")
    backend.say(printed(40), gates[0], printed(80), gates[1], printed(120), gates[2], done)
    at_end = "node => node.scrollHeight - node.scrollTop - node.clientHeight < 2"
    await page.goto(f"{proxy.url}/#conversation=c")
    async with proxy.open(headers=within("c")):
        for gate, line in ((gates[0], 39), (None, 79)):
            await expect(output).to_contain_text(f"<b>line {line}")
            assert await output.evaluate(at_end)
            if gate:
                gate.set()
        await output.evaluate("node => node.scrollTo(0, 30)")
        gates[1].set()
        await expect(output).to_contain_text("line 119")
        assert await output.evaluate("node => node.scrollTop") == 30
        gates[2].set()
        await expect(page.locator(".card")).to_contain_text("Built")
    await expect(page.locator(".extras")).to_have_count(0)


async def test_a_sub_agents_calls_nest_under_it_live_and_stored(page, proxy, backend):
    def call(name, status="success", **more):
        return tool(name, {}, None, status, name, **more)

    more = asyncio.Event()
    inner = [call("inner", "running", parent="outer"), call("leaf", parent="inner"), call("inner")]
    backend.say(call("outer", "running"), "Text", call("beside"), more, *inner, call("outer"))
    await page.goto(f"{proxy.url}/#conversation=c")
    async with proxy.open(headers=within("c")) as live:
        await expect(page.locator(".card")).to_have_count(2)
        more.set()
        await live.rest()
    for _ in range(2):
        order = ["outer", "inner", "Text", "beside"]
        await expect(page.locator(".flow > *")).to_contain_text(order, ignore_case=True)
        leaf = page.locator(".nested .nested .card")
        await expect(leaf).to_contain_text("leaf", ignore_case=True)
        await page.reload()
    await page.locator("#calls .row", has_text="leaf").click()
    await expect(leaf).to_have_attribute("open", "")


async def test_a_long_chain_of_sub_agents_still_fits_a_phone(page, proxy, backend):
    backend.say(*(tool("Task", call_id=f"t{n}", parent=f"t{n - 1}") for n in range(60)))
    await proxy.chat()
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.goto(proxy.url)
    await expect(page.locator(".card")).to_have_count(60)
    assert (await page.locator(".card").last.bounding_box())["width"] > 240


async def test_images_show_and_files_can_be_saved(page, launch, backend):
    proxy = await launch(limits={"attachment_bytes": 3000})
    files = [
        attached("plot.svg", inline("image/svg+xml", SVG)),
        attached("plain.svg", f"data:image/svg+xml,{quote(SVG)}"),
        attached("sums.csv", "data:text/csv,é,100%25"),
        attached("broken.png", inline("image/png", "no picture")),
        attached("garbled.png", "data:image/png;base64,!"),
        attached("large.png", inline("image/png", "x" * 3000)),
    ]
    backend.say(tool("plot", attachments=files))
    await proxy.chat()
    await page.goto(proxy.url)
    await expect(page.locator(".files")).to_contain_text("This image cannot be shown.")
    await expect(page.locator(".files img")).to_have_count(2)
    for image in await page.locator(".files img").all():
        await expect(image).to_have_js_property("naturalWidth", 600)
    small = await image.bounding_box()
    await image.click()
    assert (await image.bounding_box())["height"] > small["height"]
    await expect(page.locator(".file", has_text="garbled")).to_contain_text("data is not valid")
    await expect(page.locator(".file", has_text="large.png")).to_contain_text("not kept")
    assert await saved(page, "plot.svg") == await saved(page, "plain.svg") == SVG
    assert await saved(page, "sums.csv") == "é,100%"


async def test_nothing_in_an_attachment_runs_as_script(page, proxy, backend):
    html = f"<script>{SCRIPT}</script>"
    files = [
        attached("a.svg", inline("image/svg+xml", SVG), "image/svg+xml"),
        attached("b.html", inline("text/html", html), "text/html"),
        attached("c.png", inline("text/html", html), "image/png"),
        attached("d", f"javascript:{SCRIPT}", "image/png"),
        attached(f'<img src=x onerror="{SCRIPT}">', f"data:text/html,{html}", html),
    ]
    backend.say(tool("fetch", attachments=files))
    await proxy.chat()
    # The policy would hide a fault of the page's own, and does not go with a file that is opened.
    context = await page.context.browser.new_context(bypass_csp=True)
    await sign_in(context)
    page = await context.new_page()
    await page.goto(proxy.url)
    await expect(page.locator(".files img")).to_have_js_property("naturalWidth", 600)
    await expect(page.locator(".files .file")).to_contain_text([one["name"] for one in files])
    await expect(page.locator(".files :is(a, script, iframe, object, embed)")).to_have_count(0)
    await page.evaluate(
        """() => {
          const create = URL.createObjectURL;
          window.types = [];
          URL.createObjectURL = (blob) => (types.push(blob.type), create(blob));
        }"""
    )
    contents = [await saved(page, one["name"]) for one in files if one["name"] != "d"]
    assert contents == [SVG, html, html, html]
    assert set(await page.evaluate("types")) == {"application/octet-stream"}
    # "Open image in new tab" does run an SVG's script, but on an origin of its own.
    tab = await context.new_page()
    await tab.goto(await page.locator(".files img").get_attribute("src"))
    assert await tab.evaluate("origin") == "null"
    assert await page.evaluate("localStorage.ran") is None


async def test_an_address_or_path_that_a_backend_names_is_never_read(
    page, proxy, backend, tmp_path
):
    (path := tmp_path / "notes.txt").write_text("on the disk")
    address = f"{backend.url}/plot.png"
    urls = {"web": address, "path": str(path), "file": path.as_uri()}
    files = [attached(name, url, "image/png") for name, url in urls.items()]
    backend.say(tool("plot", attachments=files), wire.chunk({}, citations=[address]))
    await proxy.chat()
    await page.goto(proxy.url)
    await expect(page.locator(".file")).to_contain_text(["web127.0.0.1", "not kept", "not kept"])
    await expect(page.locator(".files a")).to_have_attribute("href", address)
    await expect(page.locator(".files img")).to_have_count(0)
    [card] = (await get(proxy, "cards"))["data"]
    assert [file["url"] for file in card["attachments"]] == [address, "", ""]
    assert [seen.path for seen in backend.requests] == ["/v1/chat/completions"]


async def test_sources_are_listed_and_only_web_addresses_are_links(page, proxy, backend):
    cited = [
        {"url": "https://docs.test/a", "title": "<b>Rounding"},
        {"url": "https://docs.test/b"},
        {"url": f"javascript:{SCRIPT}", "title": "Click"},
    ]
    notes = [{"type": "url_citation", "url_citation": one} for one in cited]
    backend.say("So they say.", wire.chunk({"annotations": notes}))
    await proxy.chat()
    await page.goto(proxy.url)
    listed = ["<b>Roundingdocs.test", "https://docs.test/b", f"Clickjavascript:{SCRIPT}"]
    await expect(page.locator(".sources li")).to_have_text(listed)
    links = await page.locator(".sources a").evaluate_all("all => all.map(a => a.href)")
    assert links == ["https://docs.test/a", "https://docs.test/b"]


async def test_an_unknown_outcome_is_neither_green_nor_red(page, proxy, backend):
    # The reply goes on after a call that the client has no tool for, so the backend has run it.
    backend.say(tool("seen"), wire.native_call("1", "unseen", "{}"), "Then more.")
    await proxy.chat(base="/openwebui/v1")
    await page.goto(proxy.url)
    await expect(page.locator(".card .badge")).to_have_text(["Done", "Ended"])
    await expect(page.locator("#calls .badge")).to_have_text(["Ended", "Done"])
    colour = "node => getComputedStyle(node).color"
    neutral = await page.locator(".took").last.evaluate(colour)
    seen, unseen = [await one.evaluate(colour) for one in await page.locator(".card .badge").all()]
    assert unseen == neutral != seen
    await page.locator(".card summary").last.click()
    await expect(page.locator(".card").last).to_contain_text("It may have failed.")
