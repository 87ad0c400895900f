"""Working with an agent: its changes and their links, attached files, models and commands."""

import asyncio
from base64 import b64encode

import pytest
from aiohttp import web

from tests.backends.conftest import received
from tests.backends.test_acp_process import script
from tests.backends.test_acp_turns import texts
from tests.support.proxy import until
from tests.support.wire import user
from tests.workspaces.conftest import git, output, sh

__all__ = ["received"]
WORK = "echo two >> a.txt; mkdir out; echo '<script>' > 'out/r é.html'; printf '\\0\\1' > b.bin"


def links_of(reply):
    return {file["name"]: file["url"] for file in reply.cards[-1]["attachments"]}


async def fetch(chat, url):
    return await chat.proxy.http.get(url, auth=None)


def attached(name, data, media_type="application/octet-stream"):
    url = f"data:{media_type};base64,{b64encode(data).decode()}"
    return {"type": "file", "file": {"filename": name, "file_data": url}}


async def test_the_card_has_counts_a_diff_downloads_and_a_patch_that_applies(copies, project):
    chat = await copies()
    reply = await chat.say(sh(WORK))
    (card,), links = reply.cards, links_of(reply)
    assert card["input"] == {
        "total": "3 files, +2 -0",
        "files": "a.txt (+1 -0)\nb.bin (new, binary or large)\nout/r é.html (new, +1 -0)",
    }
    assert " one\n+two\n" in card["result"]
    page = await fetch(chat, links["out/r é.html"])
    assert (page.text, page.headers["content-type"]) == ("<script>\n", "application/octet-stream")
    assert page.headers["content-disposition"] == "attachment; filename*=UTF-8''r%20%C3%A9.html"
    assert (await chat.say("Nothing")).cards == []
    later = links_of(await chat.say(sh("mv a.txt c.txt; rm out/*")))
    assert (await fetch(chat, links["a.txt"])).text == "one\ntwo\n"
    git(project, "apply", input=(await fetch(chat, later["all-changes.patch"])).content)
    assert git(project, "status", "-s").split() == ["D", "a.txt", "??", "b.bin", "??", "c.txt"]
    assert (project / "b.bin").read_bytes() == b"\0\1"


async def test_the_command_prints_the_latest_branch(bare, run, project):
    chat = await bare()
    await chat.say([attached("in.csv", b"1"), {"type": "text", "text": sh("echo 1 > first")}])
    await chat.say(sh("echo 2 > discarded"))
    await chat.edit(sh("echo 3 > last; echo 2 >> uploads/in.csv"))
    flags = chat.headers["x-conversation-id"], "--store", chat.proxy.store
    status, patch, _ = await asyncio.to_thread(run, "changes", *flags)
    git(project, "apply", input=patch.encode())
    assert (status, git(project, "status", "-s").split()) == (0, ["??", "first", "??", "last"])


async def test_a_large_change_is_summarised_with_true_counts(bare):
    reply = await (await bare()).say(
        sh("seq 30000 > long; for n in $(seq 120); do seq 2 > z$n; done")
    )
    (card,) = reply.cards
    assert card["input"]["total"] == "121 files, +30,240 -0"
    assert card["input"]["files"].endswith("and 25 more")
    assert ("more lines are in changes.patch" in card["result"], "+++ b/z99" in card["result"]) == (
        True,
        True,
    )
    assert len(card["result"]) < 40_000


async def test_a_link_opens_only_its_own_and_ends_with_its_turn(bare, run, caplog):
    caplog.set_level("INFO")
    chat = await bare()
    await chat.say("Earlier")
    links = links_of(await chat.say(sh(WORK)))
    later = await chat.say(sh("echo later > later.txt"))
    review, file = links["Review in the viewer"], links["a.txt"].removesuffix("a.txt")
    turns = (await fetch(chat, f"{review}api/replies")).json()["data"]
    assert [turn["prompt"] for turn in turns] == ["Earlier", sh(WORK)]
    assert (await fetch(chat, f"{review}api/calls/{turns[1]['calls'][0]['id']}")).status_code == 200
    assert (await fetch(chat, f"{file}b.bin")).text == "one\ntwo\n"
    closed = [f"{review}api/calls/{later.cards[0]['id']}", f"{review}a.txt", f"{review}api/cards"]
    closed += file, f"{file}api/replies", f"{file[:-2]}/a.txt"
    assert [(await fetch(chat, url)).status_code for url in closed] == [404] * 6
    logged = [record.getMessage() for record in caplog.records if "toolcards" in record.name]
    assert file.split("/")[-2] not in str(logged)
    flags = "--store", chat.proxy.store, "--conversation", chat.headers["x-conversation-id"]
    await asyncio.to_thread(run, "prune", *flags)
    assert [(await fetch(chat, url)).status_code for url in links.values()] == [404] * len(links)


async def test_links_begin_with_the_public_url(bare):
    reply = await (await bare(public_url="https://cards.example/x/")).say(sh(WORK))
    assert links_of(reply)["a.txt"].startswith("https://cards.example/x/links/")


@pytest.mark.parametrize("base", ["/v1", "/markdown/v1", "/tags/v1"])
async def test_the_card_is_in_no_history(bare, received, base):
    chat = await bare()
    first = await chat.proxy.chat(sh(WORK, "echo Done"), base, chat.headers, model="test")
    history = [user(sh(WORK, "echo Done")), {"role": "assistant", "content": first.text}]
    for prompt in ("Next", "Edited"):
        await chat.proxy.chat([*history, user(prompt)], base, chat.headers, model="test")
    _, following, edited = map(texts, received("session/prompt"))
    assert (following, "changes" in edited[0], "Done" in edited[0]) == (["Next"], False, True)


async def test_attached_files_land_whole_once_and_under_safe_names(copies):
    chat, csv = await copies(), b"\xef\xbb\xbfa;b\r\n\xe9;2\r\n" * 3000
    files = [attached("../my data.csv", csv, "text/csv"), attached("my data.csv", b"other")]
    files.append({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}})
    look = "cd uploads; LC_ALL=C wc -c * | head -n -1"
    sizes = ["3", "image.png", "5", "my_data-2.csv", str(len(csv)), "my_data.csv"]
    reply = await chat.say([*files, {"type": "text", "text": sh(look)}])
    assert (reply.text.split(), reply.cards) == (sizes, [])
    await chat.say("Next")
    assert (await chat.edit(sh(look))).text.split() == sizes
    assert await output(chat.another(), "ls") == "a.txt"


async def test_the_prompt_names_a_file_and_does_not_hold_it(bare, received):
    await (await bare()).say([attached("r.docx", b"PK\3\4")])
    ((named,),) = map(texts, received("session/prompt"))
    assert named.endswith("\n- uploads/r.docx\n\n")


@pytest.fixture
async def open_webui():
    """The two routes of Open WebUI's that have a file, for an admin's key."""

    async def serve(request):
        assert request.headers["authorization"] == "Bearer key-of-open-webui"
        if request.path.endswith("/content"):
            return web.Response(body=b"1\n2\n3\n4\n")
        return web.json_response({"user_id": "owner"})

    runner = web.ServerRunner(web.Server(serve))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield {"url": f"http://127.0.0.1:{runner.addresses[0][1]}"}
    await runner.cleanup()


@pytest.mark.parametrize(
    ("who", "is_set_up", "says"),
    [
        ("owner", True, ""),
        ("other", True, "not a file of yours"),
        ("owner", False, "openwebui.url"),
    ],
)
async def test_open_webuis_original_is_fetched_for_its_owner(
    bare, open_webui, tmp_path, who, is_set_up, says
):
    environ = {"TOOLCARDS_OPENWEBUI_KEY": "key-of-open-webui"}
    chat = await bare(environ=environ, openwebui=open_webui if is_set_up else {})
    tag = '<file type="file" id="f-1" url="f-1" content_type="text/csv" name="a "b".csv"/>'
    prompt = f'<source id="1">1</source>\n<attached_files>\n{tag}\n</attached_files>\n\nCount'
    headers = {**chat.headers, "x-openwebui-user-id": who}
    reply = await chat.proxy.chat(prompt, "/openwebui/v1", headers, model="test")
    files = [file.read_text() for file in tmp_path.glob("workspaces/*/*/tree/work/uploads/*")]
    assert (files, "excerpts" in reply.text) == (([], True) if says else (["1\n2\n3\n4\n"], False))
    assert says in reply.text


async def test_the_list_has_models_and_modes_and_starts_the_agent_once(bare, received):
    chat = await bare("chooses")
    lists = await asyncio.gather(
        *(chat.proxy.http.get("/v1/models", headers=chat.headers) for _ in "abc")
    )
    assert [model["id"] for model in lists[2].json()["data"]] == [
        *("test", "test/small", "test/big", "test/org/tiny:7b", "test:build", "test:plan")
    ]
    assert len(received("initialize")) == 1


async def test_a_choice_keeps_the_session_and_outlasts_a_restart(bare, received):
    chat, ask = await bare("chooses"), script({"say_choices": 1})
    for chat.model, effort, says in (
        ("test/org/tiny:7b", None, "org/tiny:7b build low"),
        ("test/org/tiny:7b:plan", "high", "org/tiny:7b plan high"),
        ("test", None, "small build low"),
        ("test/big", None, "big build low"),
    ):
        assert (await chat.say(ask, reasoning_effort=effort)).text == says
    await chat.restart(lambda: bare("chooses"))
    assert ((await chat.say(ask)).text, len(received("session/new"))) == ("big build low", 1)


@pytest.mark.parametrize(
    ("model", "body", "permissions", "says"),
    [
        ("test/huge", {}, "ask", "no model 'huge'. It has: small, big, org/tiny:7b."),
        ("test/big:yolo", {}, "ask", "no mode 'yolo'. It has: build, plan."),
        ("test", {"reasoning_effort": "max"}, "ask", "It has: low, high."),
        ("test:plan", {}, "deny", "no mode 'plan'. It offers none."),
    ],
)
async def test_an_unknown_choice_lists_the_right_ones(
    bare, received, model, body, permissions, says
):
    chat = await bare("chooses", upstream={"permissions": permissions})
    chat.model = model
    response = await chat.post("Hi", **body)
    assert (response.status_code, received("session/prompt")) == (400, [])
    assert says in response.json()["error"]["message"]


async def test_commands_work_with_a_system_prompt_and_never_give_an_empty_reply(bare, received):
    chat = await bare()
    chat.messages = [{"role": "system", "content": "Be brief."}]
    assert "- **/compact** Shorten the " in (await chat.say("/help")).text
    assert (
        await chat.say("/compact now")
    ).text == "The agent ended /compact without saying anything."
    assert (await chat.say("/etc/hosts is what?")).text == "OK"
    command, message = map(texts, received("session/prompt"))
    assert command == ["/compact now"]
    assert ("Be brief." in message[0], message[1:]) == (True, ["Message: /etc/hosts is what?"])


async def test_a_command_in_a_branch_leaves_the_history_for_the_next_message(bare, received):
    chat = await bare()
    for prompt in ("Alpha", "Bravo"):
        await chat.say(prompt)
    await chat.edit("/compact")
    for prompt in ("Charlie", "Delta"):
        await chat.say(prompt)
    *_, (recap, _), last = map(texts, received("session/prompt"))
    assert ("Alpha" in recap, "Bravo" in recap, last) == (True, False, ["Delta"])


@pytest.mark.parametrize("restarts", [False, True])
async def test_what_it_says_between_turns_opens_the_next_reply(bare, tmp_path, restarts):
    chat = await bare()
    await chat.say(script({"say": "Started."}, {"say_later": "The build has ended."}))
    await until(lambda: "Method not found" in (tmp_path / "received.jsonl").read_text())
    if restarts:
        await chat.restart(bare)
    assert (await chat.say("So?")).text == "The build has ended.\n\nOK"
    assert (await chat.say("And?")).text == "OK"
