"""What Codex, Gemini CLI, Qwen Code and Kimi Code were recorded to send."""

import json
import subprocess

import pytest

from tests.acp.turns import Turn
from tests.support.proxy import COMMAND, clean_environ
from tests.support.wire import DATA
from toolcards.model.cards import FileEdit
from toolcards.model.events import End, Failure

RECORDED = DATA / "recordings" / "acp"
AGENTS = ["codex", "gemini", "qwen", "kimi"]
every_agent = pytest.mark.parametrize("agent", AGENTS)


def replay(agent, name):
    """Time passes after each request. The decoder must answer as the recording does."""
    hello, *messages = map(
        json.loads, (RECORDED / agent / f"{name}.jsonl").read_text().splitlines()
    )
    turn, kinds = Turn(hello["result"]["agentInfo"]["name"]), {}
    turn.asked = []
    for message in messages:
        method, result = message.get("method"), message.get("result", {})
        if method == "session/cancel":
            turn.take(turn.decoder.finish({}, Failure("client_left", "Stopped.")))
            break
        if method in ("session/update", "session/request_permission"):
            turn.take(turn.decoder.read(message))
            kinds |= {one["optionId"]: one["kind"] for one in message["params"].get("options", ())}
            turn.asked += turn.wait() if method != "session/update" else []
        elif "outcome" in result:
            option = result["outcome"]["optionId"]
            decision = "yes" if kinds[option] == "allow_once" else "no"
            assert turn.answer((turn.asked[-1], decision)) == {message["id"]: option}
        elif "stopReason" in result:
            turn.end = turn.finish(result.pop("stopReason"), **result)
    return turn


@every_agent
def test_a_command(agent):
    turn = replay(agent, "success")
    (card,) = turn.cards
    assert (card.state, card.result.strip()) == ("success", "Oslo: 4 C, rain")
    display = card.display({})
    assert (display.category, display.summary) == ("command", "Running ./tool get_weather Oslo")
    assert card.outcome_known == (agent != "gemini")
    assert (turn.text, turn.end) == ("Working. Done.", End("stop"))
    if agent != "kimi":
        assert (turn.usage.input_tokens, turn.usage.output_tokens) == (20, 10)


@every_agent
def test_a_command_that_fails_is_not_green(agent):
    (card,) = replay(agent, "failure").cards
    assert "unknown city: Atlantis" in card.result
    assert card.may_have_failed if agent == "gemini" else card.state == "error"


@every_agent
def test_a_read(agent):
    (card,) = replay(agent, "read").cards
    assert (card.state, card.display({}).summary) == ("success", "Reading /project/notes.txt")
    assert card.result is None if agent == "gemini" else "line two" in card.result


@every_agent
def test_an_edit(agent):
    turn = replay(agent, "edit")
    (card,) = turn.cards
    assert (card.state, card.display({}).category) == ("success", "file")
    assert "{" not in (card.result or "")
    edit = FileEdit("/project/new.txt", "" if agent == "qwen" else None, "hello\n")
    assert [asked.ask.edits for asked in turn.asked] == [(edit,)] * (agent != "codex")


@every_agent
def test_a_refusal_is_an_ordinary_end(agent):
    turn = replay(agent, "approval-no")
    (asked,) = turn.asked
    assert (asked.ask.command, asked.ask.arguments_known) == ("./tool send sam", True)
    assert ([card.approval for card in turn.cards], turn.end) == (["denied"], End("stop"))


@every_agent
def test_stop_leaves_the_command_unfinished(agent):
    (card,) = replay(agent, "stop").cards
    assert (card.input["command"], card.state) == ("./tool wait", "running")
    assert card.progress == ("waiting\n" if agent == "codex" else None)


@pytest.mark.parametrize(
    ("agent", "cause"), [("codex", "The scripted model refuses."), ("kimi", "without a reply")]
)
def test_a_failing_model_is_an_error(agent, cause):
    turn = replay(agent, "model-error")
    assert (turn.text, cause in turn.end.failure.message) == ("", True)


def test_the_replay_command_reads_a_turn_that_asked():
    command = [*COMMAND, "replay", "--jsonl", RECORDED / "qwen" / "success.jsonl"]
    card = json.loads(subprocess.check_output(command, env=clean_environ()))
    assert (card["name"], card["state"]) == ("run_shell_command", "success")
    assert card["input"] == {"command": "./tool get_weather Oslo"}
