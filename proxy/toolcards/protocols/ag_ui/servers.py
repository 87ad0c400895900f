"""What single AG-UI servers say in a way of their own."""

import re

from toolcards.jsontext import Json, integer, load_object, member, string

AGNO = "agno"
# The tools with which ADK and Microsoft's Agent Framework ask about another call.
ADK_ASKS, MICROSOFT_ASKS = "adk_request_confirmation", "confirm_changes"
# What Agno says when it pauses, unless its model has said something.
AGNO_WANTS_INPUT = re.compile(r"I have tools to execute, but .*(user input|external execution)")
# ADK's default hint is for a programmer.
ADK_STOCK_HINT = re.compile(r"Please approve or reject the tool call \S+ by responding with a .*")

Tokens = tuple[int | None, int | None, int | None]


def failed_call(event: Json, handle: Json, last_result: str) -> str:
    """The call that this event says has failed. A result has no flag for that."""
    raw = member(event, "event")
    if string(raw, "event").endswith("ToolCallError"):  # Agno
        return string(member(raw, "tool"), "tool_call_id")
    if cancelled := member(raw, "tool_cancel_event"):  # Strands
        return string(member(cancelled, "tool_use"), "toolUseId")
    if "entityId" in event and event["entityId"] == member(handle, "results").get(last_result):
        notes = member(load_object(string(event, "encryptedValue")) or {}, "pydantic_ai")
        return "" if notes.get("outcome") in (None, "success") else last_result
    return ""


def only_asks(name: str, arguments: str) -> Json | None:
    """For a call that stands for the question about another call: that one's id, name and args."""
    if name not in (ADK_ASKS, MICROSOFT_ASKS):
        return None
    fields = load_object(arguments) or {}
    if string(call := member(fields, "originalFunctionCall"), "id"):
        return {**call, "hint": string(member(fields, "toolConfirmation"), "hint")}
    if call_id := string(fields, "function_call_id"):  # Microsoft's
        named = {"name": fields.get("function_name"), "args": fields.get("function_arguments")}
        return {"id": call_id, **named}
    return None


def tokens_of_request(event: Json) -> Tokens | None:
    """Agno's counts for one request to its model."""
    raw = member(event, "event")
    if event.get("source") != AGNO or not string(raw, "event").endswith("ModelRequestCompleted"):
        return None
    return tokens(raw, "input_tokens", "output_tokens", "cache_read_tokens")


def tokens_of_run(event: Json) -> Tokens | None:
    """Microsoft's counts for the run so far."""
    counts = member(event, "value")
    if event.get("name") != "usage" or "input_token_count" not in counts:
        return None
    return tokens(counts, "input_token_count", "output_token_count", "cache_read_input_token_count")


def tokens(counts: Json, new_input: str, output: str, cached: str) -> Tokens:
    return integer(counts, new_input), integer(counts, output), integer(counts, cached)
