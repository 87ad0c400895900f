"""The docs' examples run, and their links lead somewhere."""

import asyncio
import re
import sys
from pathlib import Path

import pytest

from tests.support import wire
from toolcards.markup.dialect import Grammar
from toolcards.markup.scanner import Scanner

ROOT = Path(__file__).parents[2]
MANUAL = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
PAGES = [*MANUAL, *sorted([*ROOT.glob("benchmarks/**/*.md"), *ROOT.glob("proxy/**/*.md")])]


def example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


async def test_the_card_event_example(backend, proxy):
    backend.send(*wire.recording("single"))
    code = example("views.md").replace("http://127.0.0.1:8790", proxy.url)
    python = await asyncio.create_subprocess_exec(sys.executable, "-c", code, stdout=-1)
    printed, _ = await python.communicate()
    assert b"[running] Adding 19 and 23\n\n[success] Adding 19 and 23\n19 + 23" in printed


def test_the_dialect_example():
    module = {}
    exec(example("dialects.md"), module)
    scanner = Scanner(Grammar([module["DIALECT"]]), 100)
    before, call = scanner.feed("a <r") + scanner.feed("an>ls</ran>")
    assert (before, call.name, call.state) == ("a ", "ls", "success")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], path
