"""Images, files, sources, sub-agents and unknown outcomes."""

from base64 import b64decode

import pytest
from msgspec.structs import replace

from tests.librechat.client import (
    RED,
    answer_in,
    arguments_of,
    as_history,
    asking,
    calls_in,
    file,
    png,
    reported,
    result_of,
    start_call,
    tool,
)
from tests.librechat.test_writing import card, scan
from tests.support import wire
from tests.support.backend import CUT
from tests.support.wire import assistant, user
from toolcards.clients.librechat.results import write_result
from toolcards.model.cards import NO_RESULT, UNKNOWN_OUTCOME

MOVED = "Tool response is included in the next message as a Human message"
PLOT = file("plot.png", "image/png", png())


def text(content):
    return {"type": "text", "text": content}


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def citing(*sources):
    return wire.chunk({"annotations": [{"url": url, "title": title} for url, title in sources]})


async def answer_for(chat, relay, backend, files, **fields):
    backend.say(reported(1, "plot", attachments=files, **fields))
    (call,) = calls_in(await chat.chat(**asking("plot")))
    return await (await start_call(relay, call)).aread()


async def test_an_image_goes_with_the_result_from_any_replica(launch, backend, any_store):
    one, two = await launch(store=any_store), await launch(store=any_store)
    for relay in (one, two):
        said, picture = answer_in(await answer_for(one, relay, backend, [PLOT], result="Drawn"))[
            "content"
        ]
        assert said["text"] == "Drawn"
        assert (picture["mimeType"], b64decode(picture["data"])) == ("image/png", png())


@pytest.mark.parametrize(
    ("attached", "words"),
    [
        (file("a.csv", "text/csv", "x,é".encode()), "Attached a.csv (text/csv):\nx,é"),
        (file("a.svg", "image/svg+xml", b"<svg/>"), "in the Toolcards viewer"),
        (file("a.pdf", "application/pdf", b"%PDF"), "in the Toolcards viewer"),
        ({**PLOT, "url": "data:image/png;base64,not base64"}, "in the Toolcards viewer"),
        ({**PLOT, "url": "https://a.example/plot.png"}, "(image/png): https://a.example/plot.png"),
        ({**PLOT, "url": "/tmp/plot.png"}, "plot.png (image/png): its content did not come"),
    ],
)
async def test_any_other_file_is_told_of_in_words(proxy, backend, attached, words):
    raw = await answer_for(proxy, proxy, backend, [attached], status="error", result="No")
    (said,) = answer_in(raw)["content"]
    assert said["text"].startswith(f"{RED}No\n\n") and words in said["text"]


async def test_images_stay_within_what_librechat_reads(proxy, backend):
    files = [file(f"{number}.png", "image/png", bytes(1_500_000)) for number in range(3)]
    raw = await answer_for(proxy, proxy, backend, files, result="Drawn")
    said, *pictures = answer_in(raw)["content"]
    assert len(pictures) == 2 and len(raw) < 5 * 2**20
    assert "2.png (image/png): LibreChat cannot show it" in said["text"]


async def test_the_follow_up_with_images_is_answered_without_the_backend(proxy, backend):
    backend.say(reported(1, "plot", attachments=[PLOT]), reported(2, "plot", result="None"))
    *results, _ = as_history(await proxy.chat(**asking("plot")), [MOVED, "None"])
    moved = user([text("Attached"), image(PLOT["url"])])
    stream = await proxy.chat([user("Hi"), *results, moved], **asking("plot"))
    assert (stream.text, stream.finishes, len(backend.requests)) == ("", ["stop"], 1)


async def test_a_user_who_sends_an_image_after_a_card_is_heard(proxy, backend):
    backend.say(reported(1, "plot", attachments=[PLOT]))
    *results, _ = as_history(await proxy.chat(**asking("plot")), ["Attached"])
    mine = user([text("Like this?"), image(PLOT["url"])])
    await proxy.chat([user("Hi"), *results, mine], **asking("plot"))
    assert backend.messages[-1] == mine


@pytest.mark.parametrize("has_image", [False, True])
async def test_the_users_own_tool_reaches_the_backend_without_the_cards_images(
    proxy, backend, has_image
):
    options = asking("plot", more_tools=[tool("camera", "Camera")])
    backend.say(reported(1, "plot", attachments=[PLOT]), wire.native_call("n1", "camera", "{}"))
    result = MOVED if has_image else "Too dark"
    *results, _ = as_history(await proxy.chat(**options), [MOVED, result])
    theirs = [text("Taken"), image("data:image/png;base64,AAAA")] if has_image else []
    moved = user([text("Attached"), image(PLOT["url"]), *theirs])
    await proxy.chat([user("Hi"), *results, moved], **options)
    assert backend.messages[2]["content"] == result
    assert [m for m in backend.messages[3:] if m["role"] == "user"] == [user(theirs)] * has_image
    assert PLOT["url"] not in backend.requests[-1].raw.decode()


def test_sources_and_linked_files_are_listed_below_the_text():
    sources = [
        ("https://a.example/x (1)", "A [1]\n$2"),
        ("https://b.example", "Linked already"),
        ("javascript:alert(1)", "No link"),
    ]
    linked = reported(1, "plot", attachments=[{**PLOT, "url": "https://c.example/p.png"}, PLOT])
    stream = scan(linked, "See [b](https://b.example)\n```\nopen", citing(*sources))
    assert stream.text.partition("open")[2] == (
        "\n```\n"
        "\n\n**Files**\n\n1. [plot.png](https://c.example/p.png)\n"
        "\n\n**Sources**\n\n1. [A &#91;1&#93; &#36;2](https://a.example/x%20%281%29)\n"
    )


@pytest.mark.parametrize("ending", [[wire.STOP, wire.DONE], [CUT]])
async def test_the_backend_does_not_get_the_list_back(proxy, backend, ending):
    backend.send(wire.ROLE, "Cats purr.", citing(("https://a.example", "A")), *ending)
    stream = await proxy.chat(**asking())
    assert stream.text.count("[A](https://a.example)") == 1
    await proxy.chat([user("Hi"), assistant(stream.text), user("Next")], **asking())
    assert backend.messages[1] == assistant("Cats purr.")


async def test_a_sub_agents_call_names_its_parent(proxy, backend):
    backend.say(
        reported("p", "Task", "running", args={"description": "Find the bug"}),
        reported("a", "Read", parent="p", args={"_parent": 1}, result="Text"),
        reported("b", "Read", "error", parent="p", result="No file"),
    )
    parent, read, failed = calls_in(await proxy.chat(**asking("Task", "Read")))
    assert "_parent" not in arguments_of(parent)
    label = arguments_of(read)["_parent"]
    assert label.startswith("Task") and "Find the bug" in label
    assert arguments_of(read)["__parent"] == 1
    assert await result_of(proxy, read) == f"Called by {label}\n\nText"
    assert await result_of(proxy, failed) == f"{RED}No file\n\nCalled by {label}"


@pytest.mark.parametrize(
    ("result", "words"), [(None, NO_RESULT), ("Output", f"{UNKNOWN_OUTCOME}\n\nOutput")]
)
def test_an_unknown_outcome_is_said_in_words(result, words):
    ended = replace(card(), state="success", result=result, outcome_known=False)
    assert write_result(ended).text == words
