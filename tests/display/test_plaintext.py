"""What a closed card says and an opened one shows, in the clients that have only text."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.openwebui.agent import call
from tests.openwebui.test_wire import items
from tests.support import pure, wire
from toolcards.clients.librechat.results import without_call, write_result
from toolcards.display import ToolStyle
from toolcards.display.plaintext import call_block, result_text, subject

EDIT = {"filePath": "a.py", "oldString": "x = 1\ny = 2\n", "newString": "x = 1\ny = 3\n"}
DIFF = "filePath: a.py\n\n x = 1\n-y = 2\n+y = 3"
TODOS = [{"content": "Read", "status": "completed"}, {"content": "Fix", "status": "in_progress"}]
PATCH = (
    "diff --git a/a.sql b/a.sql\n--- a/a.sql\n+++ b/a.sql\n@@ -1 +1,2 @@\n--- old\n+a\n+b\n"
    "diff --git a/b.png b/b.png\nBinary files differ\n"
)
LINK = {"name": "changes.patch", "media_type": "text/x-diff", "url": "https://example.com/p"}


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [
        ("bash", {"description": "List", "command": "ls -l"}, "ls -l"),
        ("Shell", {"command": "cd a\nmake"}, "cd a …"),
        ("exec", {"cmd": ["git", "status"]}, "git status"),
        ("editor", {"command": "view", "path": "a.py"}, "view a.py"),
        ("terminal", {"label": "make test"}, "make test"),
        ("edit", EDIT, "a.py"),
        (
            "apply_patch",
            {"patchText": "*** Begin Patch\n*** Add File: a\n+x\n*** Delete File: b"},
            "a, b",
        ),
        ("read", {"filePath": f"/{'w' * 60}/src/a.py"}, "…/src/a.py"),
        ("Grep", {"path": "src", "pattern": "TODO"}, "TODO, src"),
        ("write_todos", {"todos": TODOS}, "1 of 2 done"),
        ("get_weather", {"city": "Oslo"}, "Oslo"),
        ("book", {"seats": 2, "row": "F"}, "seats=2, row=F"),
        ("deploy", {"service": "api"}, "Deploying api"),
        ("bash", {"command": "echo \u202e\x1b[31ma"}, "echo a"),
        ("now", {}, ""),
    ],
)
def test_subjects(name, arguments, said):
    styles = {"deploy": ToolStyle(summary="Deploying {service}")}
    assert subject(name, arguments, styles) == said


@pytest.mark.parametrize(
    ("arguments", "block"),
    [
        (EDIT, ("diff", DIFF)),
        ({"old_str": "", "new_str": "a\n", "all": True}, ("diff", "all: true\n\n+a")),
        ({"old_text": "a\n", "new_text": "a"}, ("diff", " a\n-")),
        (
            {"edits": [{"path": "b", "oldText": "1", "newText": "2"}]},
            ("diff", "@@ path: b\n-1\n+2"),
        ),
        ({"patchText": "*** Begin Patch\n+a\n"}, ("diff", "*** Begin Patch\n+a")),
        ({"todos": TODOS}, ("txt", "- [x] Read\n- [>] Fix")),
        ({"plan": [{"step": "Go", "status": "pending"}]}, ("txt", "- [ ] Go")),
        ({"content": "a\n  b\n", "path": "c"}, ("txt", "path: c\n\ncontent:\na\n  b")),
        ({"command": "ls", "todos": [*TODOS, 1]}, None),
    ],
)
def test_blocks(arguments, block):
    assert call_block(arguments) == block


KEYS = st.sampled_from(["todos", "edits", "old", "new", "status", "content", "command", "path"])
VALUES = st.recursive(
    st.none() | st.integers() | st.text("a\n/[", max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.dictionaries(KEYS, VALUES))
def test_arguments_of_any_shape_are_shown_and_left_as_they_are(arguments):
    before = json.dumps(arguments)
    call_block(arguments)
    result_text(arguments, "[")
    assert "\n" not in subject("edit", arguments, {})
    assert json.dumps(arguments) == before


def test_results_lose_terminal_codes_and_a_repeated_list():
    coloured = "\x1b[38:5:1mFAIL\x1b(B\x1b[m \x1b]8;;file:///a\x1b\\a.py\x1b]8;;\x07\n"
    assert result_text({}, coloured) == "FAIL a.py\n"
    assert result_text({"todos": TODOS}, json.dumps(TODOS, indent=2)) == "Todo list updated"
    assert result_text({"todos": TODOS}, "[1]") == "[1]"


EDITED = call("1", "edit", "success", args=EDIT, result="\x1b[32mEdited.\x1b[0m")


def test_open_webui_shows_a_diff_and_returns_the_real_call():
    shown, output = items(pure.scan([EDITED], view="openwebui"))
    assert wire.pick(shown, "name", "arguments") == ("edit: a.py", DIFF)
    name, arguments = wire.pick(shown["provider_function"], "name", "arguments")
    assert (name, json.loads(arguments), output["output"][0]["text"]) == ("edit", EDIT, "Edited.")


def test_librechat_shows_a_diff_below_the_result():
    line = pure.pipeline()
    line.feed(wire.text(EDITED))
    text = write_result(*line.choices[0].ledger.cards).text
    assert (text, without_call(text)) == (f"Edited.\n\n── The call ──\n{DIFF}", "Edited.")


async def test_markdown_shows_a_diff_and_the_backend_gets_the_real_call(launch, backend):
    proxy = await launch({"history": "native"})
    backend.say(EDITED, "Done.")
    text = (await proxy.chat(base="/markdown/v1")).text
    assert f"```diff\n{DIFF}\n```" in text
    assert "\x1b" not in text
    for reply in (text, f"{text} Changed by the user."):
        await proxy.chat([wire.user("Hi"), wire.assistant(reply), wire.user("So?")], "/markdown/v1")
        _, asked, result, after, _ = backend.messages
        name, arguments = wire.pick(asked["tool_calls"][0]["function"], "name", "arguments")
        assert (name, json.loads(arguments).keys()) == ("edit", EDIT.keys())
        assert ("Edited." in result["content"], after["content"][:5]) == (True, "Done.")
        if reply == text:
            assert (json.loads(arguments), result["content"]) == (EDIT, "\x1b[32mEdited.\x1b[0m")


CHANGED = {"total": "2 files, +2 -1", "files": "a.py (+1 -1)\nb.py (new, +1 -0)"}


def test_the_changes_card_has_counts_a_coloured_diff_and_links():
    changes = call("1", "changes", "success", args=CHANGED, result=PATCH, attachments=[LINK])
    ending = f"```diff\n{PATCH.rstrip()}\n```\n\n[changes.patch]({LINK['url']})\n\n"
    shown, _, note = items(pure.scan([changes], view="openwebui"))
    assert (shown["name"], note["content"][0]["text"]) == ("changes: 2 files, +2 -1", ending)
    text = pure.scan([changes], view="markdown").text
    assert f"done · 2 files, +2 -1\n\n```diff\n{PATCH}" in text


def test_the_messages_view_names_the_files_of_a_result():
    stream = pure.scan([call("1", "changes", "success", attachments=[LINK])], view="anthropic")
    assert f"Attached: changes.patch ({LINK['url']})".encode() in stream.raw


def test_a_long_diff_is_whole_in_its_card_and_cut_below_it():
    patch = PATCH + "+line\n" * 10_000
    *_, output, note = items(
        pure.scan([call("1", "changes", "success", args=CHANGED, result=patch)], view="openwebui")
    )
    text = note["content"][0]["text"]
    assert output["output"][0]["text"] == patch
    assert f"The card above has {10_000 - text.count('+line'):,} more lines.\n\n" in text
