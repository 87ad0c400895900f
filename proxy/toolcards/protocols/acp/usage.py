"""Token counts, which agents add up in different ways."""

from toolcards.jsontext import Json, integer
from toolcards.model.events import Usage


def read_usage(reports: list[Json], *, complete: bool) -> Usage:
    """The sum of these reports."""
    prompt = output = cached = 0
    for report in reports:
        new, written, read, said, thought = (
            integer(report, f"{name}Tokens") or 0
            for name in ("input", "cachedWrite", "cachedRead", "output", "thought")
        )
        # Only the total tells whether the input includes the cache, and the output the thoughts.
        total, whole = integer(report, "totalTokens"), new + written + read
        if total in (new + said, new + said + thought) and total != whole + said:
            whole = new
        prompt += whole
        output += said + thought if total == whole + said + thought else said
        cached += read
    return Usage(input_tokens=prompt, output_tokens=output, cached_tokens=cached, complete=complete)
