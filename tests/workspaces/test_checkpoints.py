"""A chat's files are those of the conversation that its user sees."""

import asyncio
import shlex
import shutil
from pathlib import Path

import psutil
import pytest

from tests.backends.conftest import SCRIPTED
from tests.backends.test_acp_process import RUNNING, script
from tests.support.chat import KEY, Chat
from tests.support.proxy import as_process, until
from tests.workspaces.conftest import git, output, sh


async def test_a_copy_has_history_and_changes_and_no_ignored_files_or_credentials(copies, project):
    git(project, "remote", "add", "origin", "https://user:token@git.example/r")
    for name in ("a.txt", "new.txt", ".env", "run.log"):
        (project / name).write_text("two\n")
    chat = await copies()
    seen = await output(chat, "ls -A; cat a.txt; git log --format=%s; git status -s; git remote -v")
    assert seen.split("\n") == [
        *(".git", ".gitignore", "a.txt", "new.txt", "two", "First commit"),
        *(" M a.txt", "?? new.txt"),
    ]
    assert await output(await copies(upstream={"include": ["node_modules"]}), "cat n*s/*") == "m"


async def test_edit_and_regenerate_undo_files_and_the_older_branch_keeps_its_own(copies, project):
    chat, step = await copies(), "echo step >> a.txt; echo x >> run.log; git commit -qam Step"
    look = "cat a.txt; git rev-list --count HEAD"
    await chat.say(sh("echo kept > kept.txt"))
    await chat.say(sh(step))
    older = list(chat.messages)
    await chat.edit(sh(step))
    assert (await output(chat, f"{look}; cat kept.txt run.log")).split() == [
        *("one", "step", "2", "kept"),
        *("x", "x"),  # an ignored file is in no checkpoint
    ]
    await chat.say(sh("rm a.txt"))
    chat.messages = older
    assert (await output(chat, look)).split() == ["one", "step", "2"]
    assert (await output(chat.another(), f"{look}; ls")).split() == ["one", "1", "a.txt"]
    assert git(project, "status", "-s") == ""


async def test_a_folder_that_is_no_repository(copies, project):
    shutil.rmtree(project / ".git")
    chat = await copies()
    await chat.say(sh("mkdir -p 'a b'; echo é > 'a b/ü.txt'; chmod +x a.txt; ln -s a.txt link"))
    await chat.say(sh("rm -r *"))
    await chat.edit("Nothing")
    assert await output(chat, "cat a\\ b/* link; test -x a.txt && readlink link") == "é\none\na.txt"


@pytest.mark.parametrize("ending", ["stop", "crash"])
async def test_a_turn_that_was_killed_keeps_its_files_and_the_next_card_shows_them(copies, ending):
    chat, write = await copies(), {"sh": "echo half > half.txt"}
    if ending == "stop":
        await chat.stop(script(write, {"call": RUNNING}, {"wait": 1}))
        reply = await chat.say("Go on")
    else:
        reply = await chat.say(script(write, {"exit": 1}))
    assert reply.cards[-1]["input"]["files"] == "half.txt (new, +1 -0)"
    assert await output(chat, "cat half.txt") == "half"


async def test_any_replica_goes_on_with_a_chat_and_an_idle_agent_comes_back(copies):
    chat, other = await copies(limits={"agent_idle_seconds": 0.1}), await copies()
    here = chat.proxy
    for number, chat.proxy in enumerate((here, other.proxy, here)):
        await chat.say(sh(f"echo {number} >> a.txt"))

    async def has_ended():
        return not (await here.http.get("/api/now")).json()["processes"]

    await until(has_ended)
    assert (await output(chat, "cat a.txt")).split() == ["one", "0", "1", "2"]


async def test_past_the_limit_the_error_is_clear_and_earlier_checkpoints_stay(bare, project):
    chat = await bare(limits={"workspace_bytes": 50_000})
    await chat.say(sh("echo kept > kept.txt"))
    failed = await chat.say(sh("head -c 60000 /dev/zero > big"))
    assert "limits.workspace_bytes (50000)" in failed.error["message"]
    await chat.edit("Nothing")
    assert (await output(chat, "ls")).split() == ["a.txt", "kept.txt"]
    (project / "big").write_bytes(bytes(60_000))
    assert "limits.workspace_bytes" in (await chat.another().post("Hi")).text


@pytest.mark.sandbox
async def test_a_full_disk_is_named_and_earlier_checkpoints_stay(project, tmp_path):
    (small := tmp_path / "small").mkdir()
    disk = (
        "bwrap",
        "--die-with-parent",
        "--dev-bind",
        "/",
        "/",
        "--size",
        "6000000",
        "--tmpfs",
        small,
    )
    flags = "--port=0", "--agent", shlex.join(SCRIPTED), "--cwd", project, "--no-sandbox"
    environ = {"TOOLCARDS_CLIENT_KEYS": KEY, "TOOLCARDS_WORKSPACES": str(small)}
    environ |= {"TOOLCARDS_STORE": str(tmp_path / "s.db"), "RECEIVED": str(tmp_path / "received")}
    async with as_process("serve", *flags, environ=environ, prefix=disk) as proxy:
        chat = Chat(proxy)
        (listed,) = (await proxy.http.get("/v1/models", headers=chat.headers)).json()["data"]
        chat.model = listed["id"]
        await chat.say(sh("echo kept > kept.txt"))
        (inside,) = psutil.Process(proxy.process.pid).children()
        ballast = Path(f"/proc/{inside.pid}/root{small}/ballast")
        ballast.write_bytes(bytes(3_000_000))
        failed = await chat.say(sh("head -c 2000000 /dev/urandom > big"))
        assert "No space left on device" in failed.error["message"]
        ballast.unlink()
        await chat.edit("Nothing")
        assert (await output(chat, "ls")).split() == ["a.txt", "kept.txt"]


@pytest.mark.slow
async def test_a_busy_place_gives_503_and_a_waiting_question_gives_way(bare):
    chat = await bare(limits={"agent_processes": 1, "agent_start_seconds": 3})
    async with chat.open(script({"say": "Busy"}, {"wait": 1})) as live:
        await live.until(lambda stream: stream.text)
        refused = await chat.another().post("Hi")
    assert (refused.status_code, "limits.agent_processes" in refused.text) == (503, True)
    await chat.another().say(script({"ask": RUNNING}, {"wait": 1}))
    assert (await chat.another().say("Hi")).text == "OK"


async def test_in_place_both_are_told_what_was_not_undone(copies, project):
    chat = await copies(upstream={"in_place": True})
    await chat.say("One")
    await chat.say(sh("echo two >> a.txt"))
    assert "not undone:\n\n```text\na.txt" in (await chat.edit("Other")).text.replace('"', "")
    assert (project / "a.txt").read_text() == "one\ntwo\n"


async def test_prune_deletes_workspaces_with_their_turns(bare, run, tmp_path):
    chat = await bare()
    other = chat.another()
    for one in (chat, other):
        await one.say(sh("echo mine > mine.txt"))
    flags = "--store", chat.proxy.store, "--conversation", chat.headers["x-conversation-id"]
    assert "Deleted 1 workspace." in (await asyncio.to_thread(run, "prune", *flags))[1]
    assert len(list(tmp_path.glob("workspaces/*/*/tree/work/mine.txt"))) == 1
    assert await output(other, "cat mine.txt") == "mine"


async def test_a_chat_whose_workspace_is_gone_says_so(bare, tmp_path):
    chat = await bare()
    await chat.say(sh("echo mine > mine.txt"))
    await chat.restart(bare)
    shutil.rmtree(tmp_path / "workspaces")
    assert "workspace no longer exists" in (await chat.say("Hi")).text
