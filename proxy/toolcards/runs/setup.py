"""What a waiting turn keeps of its request, so that the admin can resume it without the client."""

from toolcards.jsontext import Json
from toolcards.model.messages import SYSTEM_ROLES, Message, Text
from toolcards.model.request import Request, Tool
from toolcards.store.rows import ReplyRow


def dump(request: Request) -> Json:
    """A hosted tool can hold a key, so only its presence is noted."""
    messages = (message for message in request.messages if isinstance(message, Message))
    return {
        "instructions": [[m.role, m.text] for m in messages if m.role in SYSTEM_ROLES],
        "tools": [[t.name, t.description, t.schema] for t in request.tools if t.schema is not None],
        "hosted_tools": bool(hosted_tools(request)),
    }


def hosted_tools(request: Request) -> list[Tool]:
    return [tool for tool in request.tools if tool.schema is None]


def load(reply: ReplyRow) -> Request:
    """A request that follows this turn and adds nothing."""
    setup = reply.setup or {}
    return Request(
        protocol="",
        model=reply.model,
        stream=True,
        messages=[Message(role, [Text(text)]) for role, text in setup.get("instructions", ())],
        tools=[Tool(*tool) for tool in setup.get("tools", ())],
        conversation=reply.conversation,
        user=reply.user_id,
        previous=reply.id,
    )
