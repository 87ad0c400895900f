"""Any valid request in the upstream's own API arrives byte for byte."""

import json
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fidelity.views import CHAT_VIEWS
from tests.support import pure

MODELS = ["m", "gpt-5", "claude-opus-4-7", "claude-sonnet-4-5", "qwen3", "deepseek-chat"]
# Text that looks like the start of markup, or is an example of it, and holds no call.
NEARLY_MARKUP = [
    "a <tool",
    '`<tool>{"name":"f"}</tool>`',
    "<think>Hm</think> So",
    "```json\n{}\n```",
]
texts = st.sampled_from(NEARLY_MARKUP) | st.text(max_size=8).map(lambda text: f"{text}.")
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)
inputs = st.dictionaries(st.text(max_size=3), values, max_size=2)
unknown = st.dictionaries(st.sampled_from(["novel", "x_vendor"]), values, max_size=1)
names = st.sampled_from(["get", "a-b_C9", "n" * 64])


def shape(required, **optional):
    """An object with these fields, any of the optional ones, and perhaps one that is unknown."""

    def strategies(fields):
        return {k: v if isinstance(v, st.SearchStrategy) else st.just(v) for k, v in fields.items()}

    known = st.fixed_dictionaries(strategies(required), optional=strategies(optional))
    return st.builds(lambda fields, more: {**fields, **more}, known, unknown)


def some(*shapes, least=1):
    return st.lists(st.one_of(shapes), min_size=least, max_size=2)


CACHED = {"type": "ephemeral"}
text_part = shape({"type": "text", "text": texts}, cache_control=CACHED)
novel_part = shape({"type": "novel"})
chat_text = texts | some(text_part)
chat_content = texts | some(
    text_part,
    novel_part,
    shape({"type": "image_url", "image_url": {"url": "https://a.example/i", "detail": "low"}}),
    shape({"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}),
    shape({"type": "file", "file": {"file_id": "file-1"}}),
)
chat_prompt = st.one_of(
    shape({"role": "user", "content": chat_content | st.just("")}, name="sam"),
    shape({"role": st.sampled_from(["system", "developer"]), "content": chat_text}),
)
spelled = st.builds(json.dumps, inputs, indent=st.sampled_from([None, 1]))


@st.composite
def chat_reply(draw, ids):
    said = {"reasoning_content": texts, "refusal": None, "annotations": []}
    calls = [
        draw(
            shape({"type": "function", "function": shape({"name": names, "arguments": spelled})})
            | shape({"type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}})
        )
        | {"id": f"call_{next(ids)}{draw(st.sampled_from(['', '__thought__AAAA']))}"}
        for _ in range(draw(st.integers(0, 2)))
    ]
    if not calls:
        content = chat_text | st.sampled_from(["", [{"type": "refusal", "refusal": "No."}]])
        return [draw(shape({"role": "assistant", "content": content}, tool_calls=None, **said))]
    content = chat_text | st.sampled_from([None, "", "\n"])
    results = [
        draw(shape({"role": "tool", "content": chat_text | st.just("")}, name="get"))
        | {"tool_call_id": call["id"]}
        for call in draw(st.permutations(calls))
    ]
    asking = shape({"role": "assistant", "tool_calls": calls}, content=content, **said)
    return [draw(asking), *results]


source = st.sampled_from(
    [
        {"type": "base64", "media_type": "image/png", "data": "AAAA"},
        {"type": "url", "url": "https://a.example/i"},
        {"type": "file", "file_id": "file_1"},
        {"type": "text", "media_type": "text/plain", "data": ""},
    ]
)
media = shape({"type": st.sampled_from(["image", "document"]), "source": source})
block_content = texts | some(text_part, media, novel_part)
block_prompt = st.one_of(
    shape({"role": "user", "content": block_content}),
    shape({"role": "system", "content": texts}),
    st.just({"role": "system", "content": [], "output_config": {"effort": "low"}}),
)
thinking = st.one_of(
    shape({"type": "thinking", "thinking": texts | st.just(""), "signature": "s"}),
    shape({"type": "redacted_thinking", "data": "d"}),
)


@st.composite
def block_reply(draw, ids):
    blocks = [draw(thinking), *draw(some(text_part, novel_part))]
    for kind, result in draw(
        st.lists(st.sampled_from([("server", "web_search"), ("mcp", "mcp")]), max_size=2)
    ):
        call_id = f"srvtoolu_{next(ids)}"
        use = {"type": f"{kind}_tool_use", "id": call_id, "name": names, "input": inputs}
        blocks.append(draw(shape(use)))
        blocks.append(
            draw(shape({"type": f"{result}_tool_result", "tool_use_id": call_id, "content": []}))
        )
    use = {"type": "tool_use", "name": names | st.just("n" * 128), "input": inputs}
    calls = [
        draw(shape(use, caller={"type": "direct"})) | {"id": f"toolu_{next(ids)}"}
        for _ in range(draw(st.integers(0, 2)))
    ]
    outcome = st.one_of(
        shape({}, content=block_content | st.sampled_from(["", []]), is_error=False),
        shape({"content": texts, "is_error": True}),
    )
    results = [
        {"type": "tool_result", "tool_use_id": call["id"], **draw(outcome)}
        for call in draw(st.permutations(calls))
    ]
    after = [{"role": "user", "content": results + draw(some(text_part, least=0))}]
    return [{"role": "assistant", "content": blocks + calls}, *(after if calls else [])]


@st.composite
def conversation(draw, prompt, reply):
    ids, messages = count(), [{"role": "user", "content": "Hi"}]
    for is_reply in draw(st.lists(st.booleans(), max_size=5)):
        messages += draw(reply(ids)) if is_reply else [draw(prompt)]
    return messages


COMMON = {"model": st.sampled_from(MODELS), "stream": True}
SAMPLING = {"temperature": st.floats(0, 1), "top_p": 0.5}
chat_request = shape(
    {**COMMON, "messages": conversation(chat_prompt, chat_reply)},
    tools=some(shape({"type": "function", "function": shape({"name": names}, strict=True)})),
    tool_choice=st.sampled_from(["auto", {"type": "function", "function": {"name": "get"}}]),
    max_tokens=9,
    reasoning_effort="max",
    stream_options={"include_usage": False},
    n=st.integers(1, 2),
    user="u" * 176,
    **SAMPLING,
)
messages_request = shape(
    {**COMMON, "max_tokens": 2048, "messages": conversation(block_prompt, block_reply)},
    system=texts | some(text_part),
    tools=some(shape({"name": names, "input_schema": {"type": "object"}}), novel_part),
    thinking=st.sampled_from([{"type": "enabled", "budget_tokens": 1024}, {"type": "adaptive"}]),
    metadata={"user_id": "u" * 176},
    **SAMPLING,
)


@given(chat_request, st.sampled_from(CHAT_VIEWS), st.sampled_from(["inline", "native", "off"]))
@settings(max_examples=150)
@pytest.mark.slow
def test_chat_completions(body, view, history):
    assert pure.outgoing(body, view, history=history).body == json.dumps(body).encode()


# With `off`, the calls that Anthropic ran are taken out too.
@given(messages_request, st.sampled_from(["inline", "native"]))
@settings(max_examples=150)
@pytest.mark.slow
def test_messages(body, history):
    sent = pure.outgoing(body, "anthropic", api="anthropic", history=history).body
    assert sent == json.dumps(body).encode()
