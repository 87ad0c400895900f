"""Tasks that the proxy answers itself, read as Open WebUI reads them."""

import json

import pytest

from tests.openwebui.test_requests import FOLLOW_UPS, IDS, TAGS, TITLE


def quoting(*lines):
    return {"messages": "Do it.\n<chat_history>\n" + "\n".join(lines) + "\n</chat_history>"}


@pytest.fixture
async def ask(launch, backend):
    proxy = await launch({"tasks": "local"})

    async def answer(body, task="{{TASK}}", base="/openwebui/v1"):
        headers = {**IDS, "X-OpenWebUI-Task": task}
        response = await proxy.post(base=base, headers=headers, **{"stream": False, **body})
        assert backend.requests == []
        return response.json()["choices"][0]["message"]["content"]

    return answer


@pytest.mark.parametrize("base", ["/openwebui/v1", "/openwebui-legacy/v1"])
async def test_the_recorded_tasks(ask, base):
    chat = "\n<chat_history>\nUSER: slot\nASSISTANT: \n</chat_history>"
    title = {"messages": TITLE["messages"][0]["content"] + chat}
    answers = [json.loads(await ask(body, base=base)) for body in (title, TAGS, FOLLOW_UPS)]
    assert answers == [{"title": "slot"}, {"tags": []}, {"follow_ups": []}]


@pytest.mark.parametrize(
    ("said", "title"),
    [
        ('Say "hi"\n  twice', 'Say "hi" twice'),
        ("word " * 40, "word " * 9 + "word…"),
        ("字" * 80, "字" * 49 + "…"),
        ("See " + "x" * 80, "See " + "x" * 45 + "…"),
        ("", None),
    ],
)
async def test_a_title_is_the_start_of_the_message(ask, said, title):
    answer = await ask(quoting(f"USER: {said}", "ASSISTANT: Hello"), "title_generation")
    assert json.loads(answer).get("title") == title


async def test_a_search_is_for_the_last_message(ask):
    answer = await ask(quoting("USER: a", "ASSISTANT: b", "USER: Is {} true?"), "query_generation")
    assert json.loads(answer[answer.rfind("{") :]) == {"queries": ["Is {} true?"]}


async def test_other_tasks_are_left_to_the_fallbacks_of_open_webui(ask):
    for task in ("context_compaction", "image_prompt_generation", "a_new_one"):
        assert await ask(quoting("USER: a"), task) == ""
    assert "task_model" in await ask(quoting("USER: a"), "moa_response_generation")
