"""What must hold for any input. The property tests and the fuzzers both check these."""

from itertools import pairwise

from toolcards import markup
from toolcards.markup.scanner import Scanner
from toolcards.protocols import sse

# Pieces from which markup, near misses and Markdown can be put together.
FRAGMENTS = [
    *(
        "a",
        " ",
        "\n",
        "\n\n",
        "\r\n",
        "é",
        "🍵",
        "<",
        ">",
        "`",
        "``",
        "```",
        "~~~",
        "\\",
        "> ",
        "- ",
    ),
    *('"', "{", "}", "[", "]", ":", ",", "<tool", "<tool>", "</tool>", "<tool-group>\n", "&amp;"),
    *("\n</tool-group>", '<tool id="1" state="start">', '<tool state="done" id="2">', "f(a=1)"),
    *('<tool id="1" state="start">f()</tool>', '<tool id="1" state="done">f()\nr`</tool>'),
    *('{"name":"w"}', '{"name":"w","args":{"s":"', '<tool>{"name":"w","result":"\\""}</tool>'),
    *("name: x\n", "args: {}\n", "<tool>\nname: r\nstatus: success\n</tool>", "```json\n"),
    *('{"tool_call":', '\n```json\n{"tool_call":{"name":"u"}}\n```', "<details", "</details>"),
    *('<details type="tool_calls" name="d">', "<summary>s</summary>"),
]


def cut(whole, points):
    edges = sorted({0, len(whole), *(point % (len(whole) + 1) for point in points)})
    return [whole[start:end] for start, end in pairwise(edges)]


def _scan(deltas, limit):
    grammar = markup.Grammar(markup.DIALECTS.values())
    grammar.injected = []  # the one rule by which cutting does matter
    scanner = Scanner(grammar, limit)
    pieces = []
    for delta in deltas:
        skipped = scanner.plain and scanner.notable.isdisjoint(delta)
        pieces += [delta] if skipped else scanner.feed(delta)
    pieces += scanner.finish()
    return [unit for p in pieces for unit in (p if isinstance(p, str) else [p])]


def check_scanner(text, points, limit=10_000):
    whole = _scan([text], limit)
    assert _scan(cut(text, points), limit) == whole
    assert _scan(text, limit) == whole
    back = "".join(unit if isinstance(unit, str) else unit.raw for unit in whole)
    if "tool-group>" not in text and "````" not in text:
        assert back == text
    else:  # group lines and a closing fence's extra backticks are dropped, and nothing else
        assert _without_framing(back) == _without_framing(text)


def _without_framing(text):
    for framing in ("\r", "\n", "`", "<tool-group>", "</tool-group>"):
        text = text.replace(framing, "")
    return text


def decode(reads, limit=10_000):
    decoder = sse.Decoder(limit)
    frames = [frame for data in reads for frame in decoder.feed(data)]
    return frames + decoder.finish()


def check_decoder(data, points):
    whole = decode([data], len(data) + 1)
    assert decode(cut(data, points), len(data) + 1) == whole
    for _, payload, frame in whole:
        assert frame is None or decode([frame], len(frame))[0][1] == payload
