import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.viewer.support import card
from toolcards.display.diffs import diff
from toolcards.jsontext import dumps
from toolcards.viewer import colours
from toolcards.viewer.panels import panels


def drawn(*args, **kwargs):
    made = card(*args, **kwargs)
    return [(one["kind"], list(one["rows"])) for one in panels(made, made.display({}))]


@pytest.mark.parametrize(
    ("name", "result", "expected"),
    [
        ("Read", "  9→a\n 10→\n\nNote", ("code", [(9, "a"), (10, ""), (None, ""), (None, "Note")])),
        ("Read", "7\tx\n3\ty", ("code", [(1, "7\tx"), (2, "3\ty")])),
        ("Grep", "a.py:3:x: y\nb.py", ("hits", [("a.py", 3, "x: y"), ("", None, "b.py")])),
        (
            "LS",
            "total 4\ndrwxr-xr-x 2 a b 4096 Mar  3 09:12 my src",
            ("listing", [("my src", True, "4096", "Mar  3 09:12")]),
        ),
        ("list_files", '["a", "b/"]', ("listing", [("a", False, "", ""), ("b/", True, "", "")])),
        ("x", '{"a":1}', ("code", [(1, "{"), (2, '  "a": 1'), (3, "}")])),
        ("x", '{"version": 1.10}', ("text", ['{"version": 1.10}'])),
        ("x", "a\u2028b\r\nc\n", ("text", ["a\u2028b", "c"])),
        (
            "x",
            "diff --git a/f b/f\n--- a/f\n--- x\n+y",
            ("diff", [("…", "diff --git a/f b/f"), ("…", "--- a/f"), ("-", "-- x"), ("+", "y")]),
        ),
    ],
)
def test_each_kind_of_result_has_its_treatment(name, result, expected):
    assert drawn(name, result=result) == [expected]


def test_an_argument_is_drawn_once_and_the_rest_are_listed():
    edit = {"file_path": "a", "old_string": "x\ny", "new_string": "x\nz", "replace_all": True}
    assert drawn("Edit", edit, None) == [
        ("fields", [("File", "a"), ("Replace all", "yes")]),
        ("diff", [(" ", "x"), ("-", "y"), ("+", "z")]),
    ]
    edits = {"edits": [{"old_string": "", "new_string": "a"}, {"old_text": 1, "new_text": 2}]}
    assert drawn("MultiEdit", edits, None)[1:] == [
        ("diff", [("+", "a")]),
        ("diff", [("-", "1"), ("+", "2")]),
    ]
    assert drawn("Bash", {"command": "make"}, "boom", "error") == [
        ("command", ["make"]),
        ("error", ["boom"]),
    ]
    todos = {"todos": [{"content": "Fix", "status": "pending", "priority": "high"}]}
    assert drawn("TodoWrite", todos, None) == [("todos", [("pending", "Fix", "high")])]


KEYS = "todos command args edits old_string new_string content code file_path pattern status"
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=4,
)


@settings(max_examples=60)
@given(
    st.sampled_from(["Read", "Edit", "Bash", "Grep", "LS", "TodoWrite", "x"]),
    st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=4),
    st.text('1→:\n []{}"a', max_size=12),
)
def test_any_call_can_be_drawn_and_is_left_as_it_was(name, arguments, result):
    before = dumps(arguments)
    assert len(drawn(name, arguments, result)) >= bool(result)
    assert dumps(arguments) == before


@settings(max_examples=60)
@given(*[st.lists(st.sampled_from("abc"), max_size=3)] * 2)
def test_a_short_diff_holds_both_sides(old, new):
    rows = diff(old, new)
    assert [line for sign, line in rows if sign != "+"] == old
    assert [line for sign, line in rows if sign != "-"] == new


def test_a_long_diff_says_what_it_leaves_out():
    same = [str(n) for n in range(20)]
    assert diff([*same, "a"], [*same, "b"])[:2] == [("…", "17 unchanged lines"), (" ", "17")]
    assert diff(["a"] * 5000, ["b"] * 5000)[-1] == ("…", "6,000 more lines")


def test_code_stays_plain_when_colours_cannot_be_had(monkeypatch):
    assert colours.colour("notes.unheard-of", ["x"]) == []
    assert colours.colour("a.py", ["x\ry"]) == []
    monkeypatch.setattr(colours, "_SECONDS", 0.001)
    assert colours.colour("a.py", ["pass"]) == []


def test_an_edit_in_camel_case_is_a_diff_and_each_of_several_names_its_file():
    change = ("diff", [("-", "a"), ("+", "b")])
    assert change in drawn("edit", {"filePath": "x.py", "oldString": "a", "newString": "b"})
    edits = [{"file_path": path, "old_string": "a", "new_string": "b"} for path in ("x", "y")]
    made = card("Edit", {"edits": edits})
    diffs = [one for one in panels(made, made.display({})) if one["kind"] == "diff"]
    assert [one["path"] for one in diffs] == ["x", "y"]
