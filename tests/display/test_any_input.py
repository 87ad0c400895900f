import json
import time
from typing import Any, get_args

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolcards.display import ResultKind, describe, preview, reports_failure
from toolcards.display.catalogue import _TOOLS

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)

KEYS = "file_path label offset limit content edits todos status pattern command args edit_mode a"
PIECES = [
    '{"error":',
    '"',
    "[",
    "]",
    "}",
    "\n",
    "…",
    "Error",
    ": ",
    "Found 1 ",
    "1→",
    "\x1b[",
    "\\",
]

keys = st.sampled_from(KEYS.split())
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=8).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=5,
)


@seeded
@given(st.dictionaries(keys | texts, values, max_size=5), texts, st.booleans())
def test_every_tool_takes_any_arguments(input: dict[str, Any], result: str, failed: bool) -> None:
    for name in [*_TOOLS, result]:
        reports_failure(name, input, result)
        display = describe(name, input, result, failed=failed)
        assert (display.result_kind == "error") is failed
        assert 0 < len(display.summary) <= 160
        assert len(display.summary.splitlines()) == 1
        msgspec.json.encode(display)


@seeded
@given(st.dictionaries(keys, values, max_size=3), st.sampled_from([None, "", {}, [], "x", [1], 7]))
def test_cutting_json_after_its_error_changes_nothing(rest: dict[str, Any], error: Any) -> None:
    cut = json.dumps({**rest, "error": error, "log": "and so on"})[:-5] + "…"
    assert reports_failure("f", {}, cut) is bool(error)


@seeded
@given(st.sampled_from(get_args(ResultKind)), texts, st.integers(1, 80))
def test_a_preview_is_the_start_of_its_result(kind: ResultKind, piece: str, repeats: int) -> None:
    result = piece * repeats
    shown = preview(kind, result)
    assert result.startswith(shown)
    assert bool(shown) == bool(result)


def test_values_that_cannot_be_written_are_left_out() -> None:
    nested: list[Any] = []
    for _ in range(100_000):
        nested = [nested]
    input = {"file_path": "a", "offset": 10**5000, "x": nested, "y": object()}
    assert describe("Read", input, "\ud800").summary == "Reading a"


@pytest.mark.parametrize(
    "piece",
    [" ", "\n", "a", "a.", "a: ", "[", '{"a":', '"\\', "1 a, ", "\x1b[1", "cd a;", "<title>"],
)
def test_megabytes_of_one_piece_are_quick(piece: str) -> None:
    text = piece * (2_000_000 // len(piece))
    input = {"command": text, "file_path": text, "content": text}
    started = time.process_time()
    for name in ("Bash", "Write", "Grep", "LS", "WebFetch", text):
        for result in (text, "{" + text + "…"):
            display = describe(name, input, result, failed=reports_failure(name, input, result))
            assert len(msgspec.json.encode(display)) < 10_000
    assert time.process_time() - started < 2
