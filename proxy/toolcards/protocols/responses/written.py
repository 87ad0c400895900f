"""A Responses client's request for a Responses upstream. Only the proxy's own items change."""

import re
from collections.abc import Container, Iterator
from dataclasses import replace

from toolcards.jsontext import Json, objects, present, string, without
from toolcards.protocols.responses import made
from toolcards.protocols.responses.dump import dump_call, dump_output
from toolcards.protocols.responses.items import call_id_of, text_of

_NOT_IN_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_LONGEST_NAME = 64


def with_tools(body: Json, more: list[Json]) -> Json:
    sent = objects(body.get("tools"))
    tools = [*(tool for tool in sent if not made.is_own_server(tool)), *more]
    return dict(body) if tools == sent else {**body, "tools": tools}


def input_of(body: Json) -> list[Json] | None:
    """None if the client's own can stay."""
    items = objects(body.get("input"))
    if not any(map(made.is_made, items)):
        return None
    kept: list[Json] = []
    for item in items:
        if not made.is_made(item):
            kept.append(item)
            continue
        if kept and kept[-1].get("type") == "reasoning":
            kept.pop()  # OpenAI refuses it without the item that followed it
        kept += _for_upstream(item)
    return kept


def _for_upstream(item: Json) -> Iterator[Json]:
    """Another API's reasoning is left out. So is an approval, since its call has the outcome."""
    match item.get("type"):
        case "mcp_call" if (call := made.call_of(item)).result:
            call = replace(call, name=_NOT_IN_NAME.sub("_", call.name)[:_LONGEST_NAME])
            yield from (dump_call(call), dump_output(call))
        case "message" | None:
            text = string(item, "content") or text_of(item) or text_of(item, "refusal")
            yield present(role="assistant", content=text, phase=item.get("phase"))
        case "function_call":
            yield without(item, "id")


def outputs(body: Json, call_ids: Container[str]) -> list[Json]:
    items = (one for one in objects(body.get("input")) if string(one, "type").endswith("_output"))
    return [item for item in items if call_id_of(item) in call_ids]


def client_tools(body: Json) -> frozenset[str]:
    """The names of the client's functions, and `shell_call` if it runs the shell too."""
    tools = [t for one in (body, *objects(body.get("input"))) for t in objects(one.get("tools"))]
    tools += [tool for namespace in tools for tool in objects(namespace.get("tools"))]
    names = {string(tool, "name") for tool in tools if tool.get("type") == "function"}
    if any(tool.get("type") == "shell" and not tool.get("environment") for tool in tools):
        names.add("shell_call")
    return frozenset(names)
