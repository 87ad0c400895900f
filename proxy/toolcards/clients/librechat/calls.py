"""How a card is spelled as a call to the relay, and how such a call is read back."""

import json
import re

from toolcards.display.catalogue import TOOL_NAMES
from toolcards.display.patches import CHANGES
from toolcards.jsontext import Json, as_text, deeper_than, dumps, well_formed
from toolcards.model.cards import Card

# LibreChat offers a tool to the model as `<tool>_mcp_<server>`.
DELIMITER = "_mcp_"
# The server's name in the settings that `toolcards connect librechat` prints.
SERVER = "toolcards"
# The tool that is always listed, and stands in for any that LibreChat does not know yet.
GENERIC = "tool"
# These are listed from the start, so that a cold start has real names.
USUAL_NAMES = (GENERIC, CHANGES, *TOOL_NAMES)
DESCRIPTION = "Toolcards relay"
# An MCP call carries no call id, so the card's id travels among the arguments.
ID_KEY = "_id"
NAME_KEY = "_tool"
# On a sub-agent's call: the call that started the sub-agent.
PARENT_KEY = "_parent"
# LibreChat ignores `isError`. Only a result that starts like this makes a card red.
FAILED = "Error: tool call failed: "

_OWN_KEY = re.compile(r"_+(id|tool|type|parent)")
_UNLISTABLE = re.compile(r"[^A-Za-z0-9_.-]+")
_SPLITS_WRONGLY = re.compile(r"_(?=mcp(_|$))")
# LibreChat gives these a meaning of its own.
_RESERVED = re.compile(r"oauth$|sys__|lc_transfer_to_|[_.-]*$")
_LONGEST_NAME = 64
# Its engine refuses arguments over 64 KiB.
_ARGUMENT_BYTES = 48 * 1024
# The MCP SDK refuses a call that nests very deeply.
_DEEPEST = 32


def listed_name(name: str) -> str:
    """The nearest name that LibreChat can take for a tool."""
    name = _SPLITS_WRONGLY.sub("-", _UNLISTABLE.sub("_", name[:_LONGEST_NAME]))
    return GENERIC if _RESERVED.match(name) else name


def write_call(card: Card, tool: str, server: str, index: int, parent: str = "") -> Json:
    """An entry of `tool_calls` that shows `card` under the name `tool`."""
    named = {} if tool == card.name else {NAME_KEY: cut(card.name, 4 * _LONGEST_NAME)}
    if parent:
        named = {PARENT_KEY: cut(parent, 4 * _LONGEST_NAME), **named}
    own = {f"_{k}" if _clashes(k, value) else k: value for k, value in card.input.items()}
    arguments = _spell({**named, **_fitted(own), ID_KEY: card.id})
    function = {"name": f"{tool}{DELIMITER}{server}", "arguments": arguments}
    return {"index": index, "id": card.id, "type": "function", "function": function}


def read_call(name: str, arguments: Json) -> tuple[str, Json]:
    """The real name and arguments of a call that `write_call` made."""
    real = arguments.get(NAME_KEY)
    own = {
        key[1:] if _OWN_KEY.fullmatch(key) else key: value
        for key, value in arguments.items()
        if key not in (ID_KEY, NAME_KEY, PARENT_KEY)
    }
    return real if isinstance(real, str) else name.partition(DELIMITER)[0], own


def _clashes(key: str, value: object) -> bool:
    """Such an argument is sent with one more underscore in front."""
    # LangChain takes arguments with this type for a whole call, and passes none of them on.
    return bool(_OWN_KEY.fullmatch(key)) or (key, value) == ("type", "tool_call")


def _spell(arguments: Json) -> str:
    return well_formed(json.dumps(arguments, ensure_ascii=False, separators=(",", ":")))


def _fits(arguments: Json) -> bool:
    spelled = dumps(arguments)
    return len(spelled) <= _ARGUMENT_BYTES and not deeper_than(spelled, _DEEPEST)


def _fitted(arguments: Json) -> Json:
    """The arguments, with long values cut if they must be. The store keeps them whole."""
    if _fits(arguments):
        return arguments
    room = _ARGUMENT_BYTES // 8  # JSON takes up to six bytes for a character
    share = room // len(arguments)
    texts = {key: as_text(value) for key, value in arguments.items()}
    short = {
        k: arguments[k] if len(text) <= share else cut(text, share) for k, text in texts.items()
    }
    return short if _fits(short) else {"arguments": cut(as_text(arguments), room)}


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"
