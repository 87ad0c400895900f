"""The items that the proxy makes, and how they are known when a client sends them back."""

from toolcards.jsontext import Json, as_input, as_text, string
from toolcards.model.cards import ID_PREFIX, is_card_id
from toolcards.model.messages import Call, Result
from toolcards.protocols.responses.items import error_text, name_of

# The `server_label` of a card, unless its tool is of an MCP server that the client named.
LABEL = "toolcards"
_MARK = "_tc_"
_APPROVAL = f"mcpr{_MARK}"


def item_id(prefix: str, token: str, index: int) -> str:
    return f"{prefix}{_MARK}{token}_{index}"


def is_made(item: Json) -> bool:
    return _MARK in string(item, "id") or bool(card_id(item))


def is_own_server(tool: Json) -> bool:
    """The Agents SDK takes a request for approval only from a server that it has declared."""
    return tool.get("type") == "mcp" and tool.get("server_label") == LABEL


def approval_id(card: str) -> str:
    return _APPROVAL + card.removeprefix(ID_PREFIX)


def card_id(item: Json) -> str:
    """The card that an item shows, asks about or answers for. Empty if there is none."""
    is_answer = item.get("type") == "mcp_approval_response"
    named = string(item, "approval_request_id" if is_answer else "id").replace(_APPROVAL, ID_PREFIX)
    return named if string(item, "type").startswith("mcp_") and is_card_id(named) else ""


def call_of(item: Json) -> Call:
    """A card's call. It has no result if it was still waiting for an approval."""
    name = string(item, "name") if item.get("server_label") == LABEL else name_of(item)
    call = Call(card_id(item), name, as_input(item.get("arguments")) or {}, runner="backend")
    if error := item.get("error"):
        call.result = Result(call.id, as_text(error_text(error)), failed=True)
    elif item.get("type") == "mcp_call" and item.get("status") in ("completed", None):
        call.result = Result(call.id, string(item, "output"))
    return call
