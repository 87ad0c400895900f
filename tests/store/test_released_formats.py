"""Stores that releases wrote. Never change or remake one: add a file for each new format."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command, config

from tests.backends.test_responses import message, response
from tests.history.test_anthropic_upstream import FOUND, SEARCH, THINKING, words
from tests.history.test_repairs import call, calling, result
from tests.support.chat import Chat, states
from tests.support.proxy import until
from tests.support.stores import rows, sql
from tests.support.strict import strictly
from tests.support.wire import DATA, assistant, done, pick, user
from tests.viewer import agent
from toolcards.store import facts, schema
from toolcards.store.database import is_postgres, open_engine

CALLER = {"Authorization": "Bearer fixture", "X-User-Id": "u1"}
# Each file has the rows of the one before it, and then rows that use what its format added.
FORMATS = sorted(path.stem for path in DATA.glob("stores/*.db"))
since_0002 = pytest.mark.parametrize("store", FORMATS[1:], indirect=True)
since_0003 = pytest.mark.parametrize("store", FORMATS[2:], indirect=True)


@pytest.fixture(params=FORMATS)
def store(request, any_store):
    file = DATA / f"stores/{request.param}.db"
    if is_postgres(any_store):
        copy_to_postgres(file, any_store)
    else:
        shutil.copy(file, any_store)
    open_engine(any_store).dispose()
    return any_store


def copy_to_postgres(file, url):
    """Makes the tables of the file's format, and fills them with its rows."""
    engine = sa.create_engine(sa.make_url(url).set(drivername="postgresql+psycopg"))
    source = sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)
    source.row_factory = sqlite3.Row
    with closing(source), engine.begin() as connection:
        settings = config.Config(attributes={"connection": connection})
        folder = Path(schema.__file__).with_name("migrations")
        settings.set_main_option("script_location", str(folder))
        command.upgrade(settings, file.stem)
        for name in set(sa.inspect(connection).get_table_names()) - {schema.VERSION_TABLE}:
            table = sa.Table(name, sa.MetaData(), autoload_with=connection)
            for row in map(dict, source.execute(f"SELECT * FROM {name} ORDER BY 1")):
                row.pop("seq", None)
                connection.execute(table.insert().values(row))
    engine.dispose()


def test_the_current_format_has_a_file():
    assert (DATA / f"stores/{schema.VERSION}.db").exists()


def test_it_opens_whole(store):
    assert [pick(card, "name", "state", "anchor") for card in rows(store, schema.cards)[:7]] == [
        ("divide", "error", 7),
        ("read_file", "error", 7),
        ("odd", "success", 3),
        ("cut", "interrupted", 3),
        ("mine", "success", 0),
        ("web_search", "success", 0),
        ("learned_name", "success", 0),
    ]
    replies = rows(store, schema.replies)
    assert pick(replies[0], "conversation", "user_id", "prompt") == ("first", "u1", "Divide")
    assert (replies[4]["usage"]["total_tokens"], replies[5]["state"]) == (15, "done")
    engine = open_engine(store)
    with engine.connect() as connection:
        connection.execute(schema.facts.update().values(expires_at=None))
        assert facts.names(connection, "librechat_name") == {"learned_name"}
    engine.dispose()


async def test_its_replies_are_still_recognised(backend, launch, store):
    proxy = await launch(store=store)
    own = [calling(call("call_1", "mine", '{"a":1}')), result("call_1", "5")]
    await proxy.chat([user("Odd"), assistant("é🍵\0"), user("Mine"), *own], headers=CALLER)
    tags = done(1, "odd(text=a\0b)", "\uffff\0") + done(2, "cut()", "(interrupted)")
    assert backend.messages[1] == assistant(f"é🍵\0{tags}")
    assert backend.messages[3]["tool_calls"][0]["thought_signature"] == "sig"

    backend.responder = strictly("anthropic")
    proxy = await launch({"api": "anthropic"}, store=store)
    await proxy.chat([user("Search"), assistant("Found."), user("Next")], headers=CALLER)
    assert backend.messages[1] == assistant([THINKING, SEARCH, FOUND, words("Found.")])


@since_0002
def test_approvals_and_whole_results_open(store):
    ran, task, plot = rows(store, schema.cards)[7:10]
    assert pick(ran, "state", "approval", "decided_by") == ("success", "allowed", "user u1")
    assert (ran["result"], plot["parent"]) == ("Ran", task["id"])
    assert "data:image/png;base64,AAAA" in str(plot["attachments"])
    assert pick(rows(store, schema.replies)[8], "reasoning", "finish_reason") == ("Hm", "length")


@since_0002
async def test_its_sessions_go_on(backend, launch, store):
    backend.responder = lambda seen: response(message("OK"))
    proxy = await launch({"api": "responses"}, store=store)
    headers = {**CALLER, "X-Conversation-Id": "chained"}
    await proxy.chat([user("One"), assistant("OK"), user("Two")], headers=headers)
    assert backend.requests[-1].body["previous_response_id"] == "resp_kept"

    backend.responder = agent.respond
    proxy = await launch(agent.UPSTREAM, store=store)
    question = (
        "May I?\n\n**Allow this call?** (request 707512)\n\n"
        '```text\nBash\n{\n  "command": "ls"\n}\n```\n\nReply **yes**, **always** or **no**.'
    )
    history = [user("run ls"), assistant(question), user("yes"), assistant("Resumed."), user("Go")]
    await proxy.chat(history, headers={**CALLER, "X-Conversation-Id": "approved"})
    assert backend.requests[-1].body["threadId"] == "ef94b570-90af-413e-8d49-a965521913d8"
    assert agent.prompts(backend) == ["run ls", "Go"]


def asking(request, command):
    return assistant(
        f"May I?\n\n**Allow this call?** `Bash` (request {request})\n\n```sh\n{command}\n```\n\n"
        "Always allows this exact command, for you in this conversation.\n\n"
        "Reply **yes**, **always** or **no**."
    )


@since_0003
async def test_its_question_can_be_answered_and_its_grant_holds(backend, launch, store):
    sql(store, "UPDATE toolcards_replies SET deadline = 1e12 WHERE state = 'waiting'")
    backend.responder = agent.respond
    chat = Chat(await launch(agent.UPSTREAM, store=store))
    chat.headers = {**CALLER, "X-Conversation-Id": "granted"}
    chat.messages = [user("run pwd"), asking("873657", "pwd"), user("always")]
    chat.messages += [assistant("Resumed."), user("run rm a"), asking("cb56f4", "rm a")]
    assert (await chat.say("yes")).text == "Resumed."
    assert states(await chat.say("run pwd")) == ["success"]
    assert (agent.answers(backend), len(agent.threads(backend))) == ([[True], [True]], 1)


@since_0003
async def test_its_response_goes_on_and_its_usage_is_kept(backend, launch, store):
    backend.responder = agent.respond
    proxy = await launch(agent.UPSTREAM, store=store)
    named = [row for row in rows(store, schema.usage) if row["user_name"] == "First user"]
    assert [pick(row, "turns", "calls") for row in named] == [(1, 1), (1, 1)]
    (kept,) = rows(store, schema.responses)
    body = {"model": "m", "input": "Next", "previous_response_id": kept["id"]}
    await proxy.http.post("/responses/v1/responses", json=body, headers=CALLER)
    assert agent.prompts(backend) == ["Keep this", "Next"]


@since_0003
async def test_a_response_outlasts_its_frames(launch, store):
    sql(store, "UPDATE toolcards_frames SET written_at = 0")
    proxy = await launch(agent.UPSTREAM, store=store)
    await until(lambda: not rows(store, schema.frames))
    (kept,) = rows(store, schema.responses)
    found = await proxy.http.get(f"/responses/v1/responses/{kept['id']}", headers=CALLER)
    assert found.json()["output"][0]["content"][0]["text"] == "OK"
