"""The log: one line for each request, with nothing private in it."""

import json
import logging
import re

import pytest

from tests.support.backend import Head
from tests.support.proxy import until
from tests.support.wire import done, start
from toolcards.telemetry.logs import JsonFormatter, TextFormatter

NAMES = [
    "two\nlines",
    "a\r07:00:00 ERROR   forged",
    "\x1b[2Jclear \x9b2J",
    "a\u2028b\x85c\u202ed",
    'x status=500 "',
    "\ud800",
]


@pytest.fixture
def log(caplog):
    """Waits for this many request lines, and returns all that was logged, in one format."""
    caplog.set_level(logging.DEBUG, "toolcards")

    async def lines(formatter, requests=1):
        await until(lambda: sum(hasattr(r, "fields") for r in caplog.records) >= requests)
        return [formatter().format(record) for record in caplog.records]

    return lines


async def ask(proxy, model):
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": "Hi"}]})
    headers = {"content-type": "application/json"}
    return await proxy.http.post("/v1/chat/completions", content=body, headers=headers)


async def test_a_chat_is_one_line_and_probes_are_none(proxy, backend, log):
    for probe in ("/healthz", "/readyz", "/metrics"):
        await proxy.http.get(probe)
    backend.say(start(1, "a()"), done(1, "a()", "1"))
    request_id = (await proxy.post()).headers["x-request-id"]
    assert backend.requests[0].headers["x-request-id"] == request_id
    (text,) = await log(TextFormatter)
    assert re.fullmatch(
        rf"\d\d:\d\d:\d\d INFO    id={request_id} method=POST path=/v1/chat/completions status=200 "
        r"ms=\d+ view=cards model=m upstream=test repairs=0 outcome=done cards=1",
        text,
    )
    (line,) = map(json.loads, await log(JsonFormatter))
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)", line.pop("time"))
    assert (line.pop("level"), line.pop("message")) == ("info", "request")
    assert " ".join(f"{key}={value}" for key, value in line.items()) in text


@pytest.mark.parametrize(
    ("given", "kept"), [("trace-1.a", True), ("a b=c", False), ("x" * 65, False)]
)
async def test_a_plain_request_id_is_taken_over(proxy, log, given, kept):
    answered = (await proxy.post(headers={"x-request-id": given})).headers["x-request-id"]
    assert (answered == given) == kept
    assert json.loads((await log(JsonFormatter))[0])["id"] == answered


async def test_no_content_and_no_key_is_logged(launch, backend, log):
    environ = {"TOOLCARDS_CLIENT_KEYS": "PRIVATE-client", "KEY": "PRIVATE-upstream"}
    proxy = await launch({"key_env": "KEY"}, environ)
    key = {"authorization": "Bearer PRIVATE-client"}
    call = "PRIVATE_tool(a=PRIVATE)"
    backend.say("PRIVATE", start(1, call), done(1, call, "PRIVATE"), "<tool>{PRIVATE</tool>")
    backend.send(Head(401, "text/plain"), b"PRIVATE-upstream is wrong")
    backend.send(b"data: PRIVATE\n\n")
    for _ in range(3):
        await proxy.post("PRIVATE", headers=key, user="PRIVATE")
    await proxy.post("PRIVATE", headers={"authorization": "Bearer PRIVATE-wrong"})
    await proxy.http.post("/v1/chat/completions", content=b'{"PRIVATE', headers=key)
    await proxy.http.get("/v1/models?key=PRIVATE", headers=key)
    for formatter in (TextFormatter, JsonFormatter):
        assert "PRIVATE" not in "".join(await log(formatter, requests=6))


async def test_any_model_name_or_path_stays_on_its_line(proxy, log):
    for name in NAMES:
        await ask(proxy, name)
    await proxy.http.get("/a%0Ab%1B")
    for formatter in (TextFormatter, JsonFormatter):
        lines = await log(formatter, len(NAMES) + 1)
        assert len(lines) == len(NAMES) + 1
        assert all(line.isprintable() for line in lines)
    assert [json.loads(line)["model"] for line in lines[:5]] == NAMES[:5]
    assert json.loads(lines[-1])["path"] == "/a\nb\x1b"


async def test_a_long_model_name_is_cut(proxy, log):
    await ask(proxy, "m" * 100_000)
    assert len((await log(TextFormatter))[0]) < 500


def test_a_message_stays_on_its_line_and_json_holds_its_traceback():
    record = logging.makeLogRecord({"msg": "Failed: %s", "args": ("a\nb",), "levelname": "ERROR"})
    assert TextFormatter().format(record).endswith("ERROR   Failed: a\\u000ab")
    record.exc_info = ValueError, ValueError("why"), None
    line = JsonFormatter().format(record)
    assert line.isprintable()
    assert json.loads(line)["exception"] == "ValueError: why"
