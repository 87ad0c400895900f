"""The message that a Messages stream adds up to, for a client that does not stream."""

from toolcards.jsontext import Json, index_of, member, present, without
from toolcards.protocols.anthropic.blocks import BlockBuilder
from toolcards.protocols.arguments import is_cut


class MessageBuilder:
    def __init__(self) -> None:
        self._message: Json = {}
        self._blocks: dict[int, BlockBuilder] = {}
        self._stopped: set[int] = set()
        # The last block, if the reply stopped before it was complete.
        self._left_out: BlockBuilder | None = None

    def add(self, event: Json) -> None:
        message = self._message
        match event.get("type"):
            case "message_start":
                message.update(member(event, "message"))
            case "content_block_start":
                block = member(event, "content_block")
                self._blocks[index_of(event)] = BlockBuilder(block)
                self._left_out = None
                if block.get("type") == "fallback":  # the message is that model's
                    message.update(present(model=member(block, "to").get("model")))
            case "content_block_delta" if index_of(event) in self._blocks:
                self._blocks[index_of(event)].add(member(event, "delta"))
            case "content_block_stop" if event.get("incomplete") is True:
                self._left_out = self._blocks.pop(index_of(event), None)
            case "content_block_stop":
                self._stopped.add(index_of(event))
            case "message_delta":
                message.update(member(event, "delta"), **without(event, "type", "delta", "usage"))
                message["usage"] = {**member(message, "usage"), **present(**member(event, "usage"))}

    def whole(self) -> Json:
        content = [
            block.whole()
            for index, block in self._blocks.items()
            # A cut call must not be run.
            if block.type != "tool_use" or (index in self._stopped and not is_cut(block.arguments))
        ]
        left_out = {"incomplete_content": [_incomplete(self._left_out)]} if self._left_out else {}
        return {**self._message, "content": content, **left_out}


def _incomplete(builder: BlockBuilder) -> Json:
    block = builder.whole()
    entry = {**without(block, "signature", "id", "input"), "type": f"incomplete_{builder.type}"}
    if builder.type.endswith("tool_use"):
        entry.update(tool_use_id=block.get("id"), partial_json=builder.arguments)
    return entry
