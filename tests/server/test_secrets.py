"""No secret of the proxy's comes out of a backend."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.backends.conftest import agent
from tests.server.test_users import HEADER, SECRET, token
from tests.support import wire
from tests.support.backend import CUT, Head
from toolcards.backends.scrubber import Scrubber
from toolcards.config.keys import read_keys
from toolcards.config.model import Config

__all__ = ["agent"]
KEY = "sk-proj-4f/Qm+81ZpLx0aTT73hdKw92"
ENVIRON = {
    "TOOLCARDS_CLIENT_KEYS": "mine-5d1c77aa90e3,theirs-0b52e6f1c4d8",
    "TOOLCARDS_ADMIN_TOKEN": "",
    "TOOLCARDS_USER_JWT_SECRET": SECRET,
    "OTHER_KEY": KEY,
    "PGPASSWORD": "pg-71be09d3a6c2f5",
}


def in_pieces(text, size=3):
    return [text[at : at + size] for at in range(0, len(text), size)]


@pytest.fixture
async def guarded(launch, backend, tmp_path):
    other = {"name": "other", "url": f"{backend.url}?sig=u7Hq2LmZ0pXc41", "key_env": "OTHER_KEY"}
    upstreams = [{"name": "test", "url": backend.url}, {**other, "models": ["other"]}]
    proxy = await launch(environ=ENVIRON, upstreams=upstreams)
    proxy.http.headers.update({"x-api-key": "mine-5d1c77aa90e3", HEADER: token()})
    made = (tmp_path / "store.db-admin-token").read_text().strip()
    proxy.secrets = [made, "u7Hq2LmZ0pXc41", *",".join(filter(None, ENVIRON.values())).split(",")]
    return proxy


def leaked(proxy, said):
    stored = b"".join(Path(proxy.store + end).read_bytes() for end in ("", "-wal"))
    return [s for s in proxy.secrets if s[-9:] in said or s[-9:].encode() in stored]


async def test_none_is_in_a_result_a_header_or_an_error(guarded, backend):
    told = " ".join(guarded.secrets)
    backend.send(Head(headers={"x-request-id": told}), wire.done(1, "env()", told), wire.STOP)
    response = await guarded.post()
    (card,) = wire.Stream(response.content).cards
    assert card["result"] == " ".join(["[key]"] * len(guarded.secrets))
    backend.send(Head(400, "text/plain"), told.encode())
    error = await guarded.post()
    assert leaked(guarded, f"{response.text}{response.headers.raw}{error.text}") == []


@pytest.mark.parametrize("field", ["content", "reasoning_content"])
async def test_none_is_spelled_out_by_a_model(guarded, backend, field):
    backend.say(*(wire.chunk({field: piece}) for piece in in_pieces(" ".join(guarded.secrets))))
    lines = (await guarded.post()).text.splitlines()
    chunks = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    said = "".join(chunk["choices"][0]["delta"].get(field, "") for chunk in chunks)
    assert (said.count("[key]"), leaked(guarded, said)) == (len(guarded.secrets), [])


async def test_none_comes_through_another_route(guarded, backend):
    told = " ".join(guarded.secrets)
    head = Head(200, "text/plain", {"content-disposition": f"attachment; filename={KEY}"})
    backend.send(head, told[:20].encode(), 0.01, told[20:].encode())
    response = await guarded.http.get("/v1/files/f/content")
    assert response.text == " ".join(["[key]"] * len(guarded.secrets))
    assert KEY not in str(response.headers.raw)
    backend.send(*map(frame, in_pieces(told)))
    said = text_of((await guarded.http.post("/v1/responses", json={})).content)
    assert (said.count("[key]"), leaked(guarded, said)) == (len(guarded.secrets), [])


async def test_text_that_only_began_like_one_survives_a_cut(guarded, backend):
    backend.send(wire.ROLE, "It begins with ", "sk-proj", 0.01, CUT)
    assert (await guarded.chat()).text == "It begins with sk-proj"


async def test_none_is_spelled_out_by_a_coding_agent(agent):
    chat = await agent(environ={"TOOLCARDS_ADMIN_TOKEN": KEY})
    reply = await chat.say(json.dumps([{"say": piece} for piece in in_pieces(f"Is {KEY} sk-pro")]))
    assert reply.text == "Is sk-[key] sk-pro"


def test_the_stores_password_is_one():
    for url in ("postgresql://u:p%40ss@db/cards", "postgresql://u@db/cards?password=p%40ss"):
        assert "p@ss" in read_keys(Config(store=url), {}).secrets


def frame(piece, index=0):
    return f"event: e\ndata: {json.dumps({'index': index, 'delta': piece})}\n\n".encode()


def text_of(data, index=0):
    frames = [json.loads(line[6:]) for line in data.splitlines() if line.startswith(b"data: ")]
    return "".join(one["delta"] for one in frames if one["index"] == index)


def cut(whole, places):
    ends = sorted({place % (len(whole) + 1) for place in places})
    return [whole[a:b] for a, b in zip([0, *ends], [*ends, len(whole)], strict=True) if a < b]


def scrubbed(pieces):
    scrubber = Scrubber([KEY, SECRET]).stream(10_000)
    return b"".join(map(scrubber.feed, pieces)) + scrubber.finish()


PLACES = st.lists(st.integers(0, 5000), max_size=40)
WORDS = ["s", "sk-", "sk-proj-4f/", "9f2", " ", '"', "\\", "\n", "é", "data:"]


@given(st.lists(st.sampled_from([*WORDS, KEY, KEY]), max_size=8), PLACES, PLACES)
def test_no_more_than_a_keys_first_letters_get_out_however_it_is_cut(words, deltas, reads):
    text = "".join(words)
    said = text_of(scrubbed(cut(b"".join(map(frame, cut(text, deltas))), reads)))
    wanted = r"(?:s|sk|sk-)?\[key\]".join(map(re.escape, text.split(KEY)))
    assert re.fullmatch(wanted, said)


@given(st.lists(st.sampled_from(WORDS), max_size=12), PLACES, PLACES)
def test_a_stream_without_one_keeps_its_bytes(words, deltas, reads):
    data = b"".join(map(frame, cut("".join(words), deltas))) + b"sk-pro"
    assert scrubbed(cut(data, reads)) == data


def test_frames_in_between_let_out_less_than_half_of_one():
    pieces = in_pieces(SECRET[1:].join("9."))
    said = scrubbed([data for piece in pieces for data in (frame(piece), frame("x", 1))])
    assert text_of(said, 1) == "x" * len(pieces)
    assert len(text_of(said).replace("[key]", "")) <= len(SECRET) / 2
