import html
import json
import re

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.openwebui.agent import call as mention
from tests.support import pure, wire
from tests.support.invariants import FRAGMENTS
from tests.support.wire import Stream, chunk, done, pick, start
from toolcards.clients.labels import UNDER
from toolcards.model.cards import NO_RESULT
from toolcards.protocols.decoder import Expected

AWKWARD = st.lists(
    st.sampled_from([*FRAGMENTS, "*", "**", "[a](http://x)", "![", "<img src=x>", "_", "#", "|"]),
    max_size=8,
).map("".join)


def test_unchanged_frames_keep_their_bytes():
    frames = [
        b'data: {"id":"x", "choices":[{"index":0,"delta":{"role":"assistant"}}],"odd":[1.10]}\n\n',
        b'data: {"choices":[{"delta":{"content":"\\u00e9 <b"},"logprobs":{"x":1}}]}\n\n',
        chunk({"reasoning_content": start(1, "not_scanned()"), "content": "ok"}),
        wire.native_call("call_1", "mine", "{}"),
        chunk({}, "tool_calls"),
        wire.frame({"choices": [], "usage": {"total_tokens": 3}}),
        wire.DONE,
    ]
    assert pure.run(frames).raw == b"".join(frames)


def test_a_rewritten_frame_keeps_its_other_fields():
    choice = {"index": 0, "delta": {"content": "a" + start(1, "f()")}, "logprobs": {"content": [1]}}
    stream = pure.scan([wire.frame({**wire.ENVELOPE, "choices": [choice], "citations": ["u"]})])
    assert stream.text == "a"
    assert [c["logprobs"] for c in stream.choices if "logprobs" in c] == [{"content": [1]}]
    assert [f["citations"] for f in stream.frames if "citations" in f] == [["u"]]
    assert all(f["id"] == "chatcmpl-1" and len(f["choices"]) == 1 for f in stream.frames)


def test_held_text_and_open_cards_come_before_the_finish():
    stream = pure.run(
        [wire.ROLE, start(1, "f()"), chunk({"content": "a <to"}, "length"), wire.DONE]
    )
    assert stream.text == "a <to"
    assert stream.frames[-2]["tool_card"]["state"] == "interrupted"
    assert stream.choices[-1] == {"index": 0, "delta": {}, "finish_reason": "length"}


def test_each_choice_has_its_own_state():
    tag = done(1, "f()", "r")
    both = [
        {"index": n, "delta": {"content": text}} for n, text in enumerate([tag[:9], "xy" + tag])
    ]
    steps = [wire.frame({"choices": both}), tag[9:], chunk({}, "stop"), chunk({}, "stop", index=1)]
    whole = pure.document(steps)
    assert [choice["message"]["content"] for choice in whole["choices"]] == ["", "xy"]
    assert [(c.get("choice", 0), c["anchor"]) for c in whole["tool_cards"]] == [(1, 2), (0, 0)]


def test_markdown_shows_the_call_at_once_and_labels_its_result():
    line = pure.pipeline("markdown")
    steps = ["Sum:", start(1, "add(a=1, b=2)"), "Wait.", done(1, "add(a=1, b=2)", "3"), "Done."]
    assert [Stream(line.feed(wire.text(step))).text for step in steps] == [
        "Sum:",
        "\n\n**🔧 1. add** · Adding 1 and 2\n\n```text\nadd(a=1, b=2)\n```\n\n",
        "Wait.",
        "\n\n**✅ 1. add** done\n\n```text\n3\n```\n\n",
        "Done.",
    ]


@given(name=AWKWARD, value=AWKWARD, result=AWKWARD)
def test_nothing_breaks_out_of_its_markdown_block(name, value, result):
    call = {"name": f"n{name}", "args": {"v": value}, "status": "success", "result": f"r{result}"}
    text = pure.scan([f"<tool>{json.dumps(call)}</tool>", "After"], view="markdown").text
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    assert [token.type for token in tokens if not token.type.startswith("paragraph")] == [
        *("inline", "fence"),
        *["fence"] * ("\n" in value.strip()),
        *("inline", "fence", "inline"),
    ]
    for heading in [token for token in tokens if token.type == "inline"][:2]:
        kinds = [child.type for child in heading.children if child.type != "text"]
        assert kinds == ["strong_open", "strong_close"]
    assert tokens[-2].content == "After"


def test_markdown_leaves_a_fence_for_the_card_and_takes_it_up_again():
    tokens = MarkdownIt().parse(pure.run(wire.recording("fence"), view="markdown").text)
    python = [token.content for token in tokens if token.info == "python"]
    assert python == ["print(\n", "3)\n"]
    assert tokens[-2].content == "the end."


def test_the_tags_view_leaves_mindroom_as_it_was():
    for name in ("files", "parallel", "fence", "failure"):
        frames = wire.recording(name)
        assert pure.run(frames, view="tags").text == Stream(b"".join(frames)).text


def test_the_tags_view_makes_tags_of_any_dialect_and_closes_them_all():
    calls = [
        {"name": "w", "args": {"s": "<"}, "status": "error", "result": "no"},
        {"name": "p"},
        {"name": "r", "status": "running"},
    ]
    text = pure.scan([f"<tool>{json.dumps(call)}</tool>" for call in calls], view="tags").text
    assert text.startswith(start(1, html.escape("w(s=<)")) + done(1, "w(s=&lt;)", "Error: no"))
    assert [pick(card, "name", "state", "result") for card in pure.scan(text).cards] == [
        ("w", "error", "Error: no"),
        ("p", "success", "The call was not run."),
        ("r", "interrupted", None),
    ]


def test_one_chunk_with_everything_goes_out_in_order():
    delta = {"role": "assistant", "reasoning_content": "Hm", "content": "A", "tool_calls": [{}]}
    assert [c["delta"] for c in pure.run([chunk(delta, "tool_calls"), wire.DONE]).choices] == [
        {"role": "assistant", "reasoning_content": "Hm"},
        {"content": "A"},
        {"tool_calls": [{}]},
    ]


def test_a_call_in_a_finish_chunk_stays_ahead_of_the_next():
    frames = [chunk({"tool_calls": [{"index": n, "id": str(n)}]}, "tool_calls") for n in (0, 1)]
    assert pure.run([*frames, wire.DONE]).raw == b"".join([*frames, wire.DONE])


def test_text_beside_an_error_is_kept():
    stream = pure.run([chunk({"content": "Last"}, "error", error={"message": "No"})])
    assert (stream.text, stream.finishes, stream.error["message"]) == ("Last", [], "No")


def test_content_that_comes_as_parts_and_as_text_is_all_assembled():
    thought = {"type": "thinking", "thinking": "Hm"}
    raw = chunk({"content": ""}) + chunk({"content": [thought]}) + wire.text("A") + wire.text("")
    message = pure.document([raw])["choices"][0]["message"]
    assert message["content"] == [thought, {"type": "text", "text": "A"}]


def test_a_view_writes_no_half_of_a_surrogate_pair():
    text = pure.scan(['<tool>{"name":"f","args":{"a":"\\ud83d"}}</tool>'], view="markdown").text
    assert "f(a=\ufffd)" in text


FILES = [
    {"name": "a*.png", "media_type": "image/png", "url": "data:image/png;base64,AAAA"},
    {"name": "b](x)", "media_type": "image/png", "url": "https://example.com/b (1).png"},
    {"name": "c.txt", "media_type": "text/plain", "url": "/etc/c.txt"},
]
SUB_AGENT = [
    mention("1", "Task", "running"),
    mention("2", "plot", "success", parent="1", result="Saved.", attachments=FILES),
    mention("1", "Task", "success", result="Done."),
]
# A call that the client did not offer, after which the reply goes on.
UNREPORTED = [wire.native_call("call_1", "deploy", "{}"), "Deployed."]


def test_live_output_is_a_snapshot_of_the_running_card():
    steps = [mention("1", "make", "running", progress=text) for text in ("", "a", "a\nb")]
    steps.append(mention("1", "make", "success", result="ok"))
    assert [pick(card, "state", "progress") for card in pure.scan(steps).updates] == [
        ("running", None),
        ("running", "a"),
        ("running", "a\nb"),
        ("success", None),
    ]
    for view in ("markdown", "tags"):
        assert pure.scan(steps, view=view).text == pure.scan(steps[::3], view=view).text


def test_markdown_names_the_parent_and_lists_the_files():
    page = MarkdownIt().render(pure.scan(SUB_AGENT, view="markdown").text)
    assert f"<strong>✅ 2. Task{UNDER}plot</strong>" in page
    assert re.findall(r"<p>Attached: (.*)</p>", page) == [
        "a*.png (in the Toolcards viewer)",
        '<a href="https://example.com/b%20%281%29.png">b](x)</a>',
        "c.txt (not available)",
    ]
    assert "<img" not in page


def test_tags_name_the_parent_and_list_the_files():
    _, card = pure.scan([pure.scan(SUB_AGENT, view="tags").text]).cards
    assert card["name"] == f"Task{UNDER}plot"
    assert card["result"].split("\n") == [
        "Saved.",
        "Attached: a*.png (in the Toolcards viewer)",
        "Attached: b](x) (https://example.com/b (1).png)",
        "Attached: c.txt (not available)",
    ]


def test_an_unknown_outcome_is_no_success_in_markdown_or_tags():
    expected = Expected(others_are_cards=True)
    text = pure.scan(UNREPORTED, view="markdown", expected=expected).text
    assert "**❔ 1. deploy** ended, outcome unknown\n" in text
    assert "✅" not in text
    body = {"model": "m", "messages": [wire.user("Go"), wire.assistant(text), wire.user("So?")]}
    assert NO_RESULT.encode() in pure.outgoing(body, "markdown", history="native").body
    assert NO_RESULT in pure.scan(UNREPORTED, view="tags", expected=expected).text


async def test_markdown_lists_sources_that_stay_out_of_the_history(proxy, backend):
    urls = ["https://example.com/a_(b)", "javascript:alert(1)"]
    cite = {"type": "url_citation", "url_citation": {"url": urls[0], "title": "[A]\n# b"}}
    backend.say("So.", chunk({"annotations": [cite]}), chunk({}, citations=urls))
    options = {"base": "/markdown/v1", "headers": {"X-Conversation-Id": "c"}}
    text = (await proxy.chat("Why?", **options)).text
    assert text == "So.\n\n**🔗 Sources**\n\n1. [\\[A\\] \\# b](https://example.com/a_%28b%29)"
    await proxy.chat([wire.user("Why?"), wire.assistant(text), wire.user("Oh")], **options)
    assert backend.messages[1] == wire.assistant("So.")
    assert [seen.headers["x-session-id"] for seen in backend.requests] == ["c", "c"]

    backend.say("{}", chunk({}, citations=urls))
    assert (await proxy.chat(response_format={"type": "json_object"}, **options)).text == "{}"
