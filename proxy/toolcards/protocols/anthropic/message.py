"""Folding a Messages stream into the message that a non-streaming client expects."""

from collections import defaultdict

from toolcards.jsontext import Json, as_input, member, objects, string, well_formed, without
from toolcards.protocols import sse
from toolcards.protocols.openai_chat.chunks import index_of


def assemble(stream: bytes) -> Json:
    message: Json = {}
    blocks: dict[int, Json] = {}
    deltas: defaultdict[int, list[Json]] = defaultdict(list)
    stopped = set()
    for event in sse.objects_in(stream):
        match event.get("type"):
            case "message_start":
                message.update(member(event, "message"))
            case "content_block_start":
                blocks[index_of(event)] = member(event, "content_block")
            case "content_block_delta":
                deltas[index_of(event)].append(member(event, "delta"))
            case "content_block_stop":
                stopped.add(index_of(event))
            case "message_delta":
                counts = {k: v for k, v in member(event, "usage").items() if v is not None}
                message.update(member(event, "delta"), **without(event, "type", "delta", "usage"))
                message["usage"] = {**member(message, "usage"), **counts}
    content = [
        _whole(block, deltas[index])
        for index, block in blocks.items()
        if index in stopped or block.get("type") != "tool_use"  # a cut call must not be run
    ]
    return {**message, "content": content}


def _whole(start: Json, deltas: list[Json]) -> Json:
    """A delta's strings continue the block's fields of the same name."""
    block, pieces = dict(start), defaultdict[str, list[str]](list)
    for delta in deltas:
        for key, value in without(delta, "type", "citation").items():
            if isinstance(value, str):
                pieces[key].append(value)
            elif value is not None:
                block[key] = value
    if spelled := "".join(pieces.pop("partial_json", ())):
        block["input"] = as_input(spelled)
    if cited := [delta["citation"] for delta in deltas if "citation" in delta]:
        block["citations"] = objects(start.get("citations")) + cited
    for key, more in pieces.items():
        block[key] = well_formed(string(start, key) + "".join(more))
    return block
