import pytest

from toolcards.display import preview


@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        ("file_contents", 50),
        ("search_results", 20),
        ("directory_listing", 10),
        ("error", 60),
        ("git_operation", 50),
        ("generic", 50),
    ],
)
def test_line_limits(kind, shown):
    assert preview(kind, "ab\n" * 60) == "ab\n" * shown


def test_a_long_line_is_cut():
    assert preview("long_output", "x" * 1500 + "\ny") == "x" * 1000


@pytest.mark.parametrize("result", ["", "a", "a\n", "a\u2028b"])
def test_a_short_result_is_whole(result):
    assert preview("success", result) == result
