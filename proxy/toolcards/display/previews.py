"""How much of a result an opened card shows at first."""

from toolcards.display.model import ResultKind

# Lines and characters.
_DEFAULT = 50, 1000
_LIMITS: dict[ResultKind | None, tuple[int, int]] = {
    "file_contents": (50, 10_000),
    "search_results": (20, 4000),
    "directory_listing": (10, 2000),
    "error": (1000, 100_000),
}


def preview(kind: ResultKind | None, result: str) -> str:
    """The longest start of the result that is within both of the kind's limits."""
    lines, chars = _LIMITS.get(kind, _DEFAULT)
    *whole_lines, rest = result[:chars].split("\n", lines)
    text = "".join(line + "\n" for line in whole_lines)
    return text + rest if len(whole_lines) < lines else text
