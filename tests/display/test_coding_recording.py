import json
from importlib.resources import files
from typing import Any, get_args

from toolcards.display import Category, describe, reports_failure


def finished_calls() -> list[dict[str, Any]]:
    stream = (files("toolcards") / "demo/recordings/coding.sse").read_text(encoding="utf-8")
    chunks = [json.loads(frame.removeprefix("data: ")) for frame in stream.split("\n\n")[:-2]]
    deltas = [chunk["choices"][0]["delta"].get("content", "") for chunk in chunks]
    tags = [delta for delta in deltas if delta.startswith("<tool>")]
    calls = [json.loads(tag.removeprefix("<tool>").removesuffix("</tool>")) for tag in tags]
    return [call for call in calls if call["status"] != "running"]


def test_the_demo_shows_every_category() -> None:
    displays = [
        describe(call["name"], call["args"], call["result"], failed=call["status"] == "error")
        for call in finished_calls()
    ]
    assert {display.category for display in displays} == set(get_args(Category))
    assert [(display.result_kind, display.result_summary) for display in displays] == [
        ("todo_success", "Todo list updated"),
        ("search_results", "3 matches"),
        ("directory_listing", "5 items"),
        ("file_contents", "10 lines"),
        ("error", "1 failed, 11 passed in 0.21s"),
        ("web_content", "Default rounding in decimal"),
        ("file_operation", "Updated billing/money.py"),
        ("success", "12 passed in 0.19s"),
        ("notebook_operation", "Updated a cell"),
        ("search_results", "3 files"),
        ("generic", "Saved drift.png"),
        ("generic", "No invoice is a cent short any more."),
        ("git_operation", "[fix-rounding 4e1a9c7] Round half a cent up"),
        ("generic", "Opened pull request 128"),
        ("todo_success", "Todo list updated"),
        ("file_operation", "1 file, +1 -1"),
    ]


def test_its_statuses_follow_from_its_results() -> None:
    for call in finished_calls():
        failed = reports_failure(call["name"], call["args"], call["result"])
        assert failed is (call["status"] == "error")
