"""ACP as an upstream's API. What it dumps is for `backends.acp`, which talks to the process."""

import re
from urllib.parse import quote

from toolcards.history.memory import hash_of
from toolcards.history.rebuild import History
from toolcards.jsontext import Json, dumps, load_object, member, string
from toolcards.model.events import Event, Start
from toolcards.model.messages import Answer, Attachment, Content, Text, plain_text
from toolcards.model.request import Request, bad_request
from toolcards.model.session import Session
from toolcards.protocols.acp import NAME
from toolcards.protocols.acp.decoder import TurnDecoder
from toolcards.protocols.api import Api, Outgoing, refuse_for_agent
from toolcards.protocols.attachments import attachment, split_data_url
from toolcards.protocols.decoder import CUT, DecoderOptions, Expected, reported
from toolcards.protocols.recap import as_one_message, instructions
from toolcards.protocols.upstream import Upstream

PROMPT, ANSWERS = "session/prompt", "session/request_permission"
# The client's answer to a request of the agent's own invention, which ends nothing.
_NO_SUCH_METHOD = -32601
_MARKS = re.compile(rb'\A\s*\{.*"jsonrpc"')
# For each kind of block, the capability that an agent must have, and what a user calls it.
_NEEDS = {
    "image": ("image", "images"),
    "audio": ("audio", "audio"),
    "resource": ("embeddedContext", "files"),
}
_LEFT_OUT = {"type": "text", "text": "[An attachment of an earlier message could not be sent.]"}


class AcpApi(Api):
    name = NAME
    keeps_cut_turns = has_workspace = True
    tasks = "local"

    def dump_request(
        self, request: Request, history: History, upstream: Upstream, session: Session
    ) -> Outgoing:
        handle = session.handle if session.origin == "continued" else {}
        if history.decisions:
            return Outgoing(ANSWERS, dumps(history.decisions), expected=Expected(handle=handle))
        refuse_for_agent(request, NAME)
        parts = as_one_message(history.new_steps() if handle else history.steps)
        if not parts:
            raise bad_request("An agent needs a new message from the user to answer.")
        # There is no system prompt, so it goes with the first message, and again when it changes.
        system = instructions(history.steps)
        if system and hash_of(system) != handle.get("instructions"):
            parts.insert(0, Text(f"Instructions for this conversation:\n\n{system}\n\n"))
            handle = {**handle, "instructions": hash_of(system)}
        last = history.steps[-1]
        earlier = len(parts) - (0 if isinstance(last, Answer) else len(last.parts))
        body = {
            "prompt": [_block(part, is_new=at >= earlier) for at, part in enumerate(parts)],
            # Where the user's last message begins in it.
            "new": earlier,
            # What a new session takes its files from, and what its branches have in common.
            "parent": session.parent_handle or session.handle,
            "chat": request.conversation and hash_of(repr((request.conversation, request.user))),
        }
        return Outgoing(PROMPT, dumps(body), expected=Expected(handle=handle))

    def recognises(self, reply: bytes) -> bool:
        return bool(_MARKS.match(reply)) and b'"session/' in reply

    def read_saved(self, reply: bytes, options: DecoderOptions) -> list[Event]:
        """The first turn in a log of messages, one a line, each bare or under `message`."""
        decoder, events = TurnDecoder(), list[Event]([Start()])
        for line in filter(None, map(load_object, reply.splitlines())):
            message = member(line, "message") or line
            result = member(message, "result")
            if "agentInfo" in result:
                decoder = TurnDecoder(string(member(result, "agentInfo"), "name"))
            elif message.get("method") in ("session/update", ANSWERS):
                events += decoder.read(message)
            elif "outcome" in result:
                decoder.overhear(message.get("id"), result)
            elif "stopReason" in result:
                return events + decoder.finish(result)
            elif message.get("error") and member(message, "error").get("code") != _NO_SUCH_METHOD:
                return events + decoder.finish({}, reported(message["error"]))
        return events + decoder.finish({}, CUT)


def fitted(prompt: list[Json], new: int, capabilities: Json) -> tuple[list[Json], str]:
    """The prompt for this agent, and what it cannot take of the blocks from `new` on, if any.

    An earlier file is replaced by a note, or else it would fail every later message too.
    """
    taken, blocks = member(capabilities, "promptCapabilities"), []
    for at, block in enumerate(prompt):
        capability, words = _NEEDS.get(block["type"], ("", ""))
        lacks = capability and not taken.get(capability)
        if lacks and at >= new:
            return [], words
        blocks.append(_LEFT_OUT if lacks else block)
    return blocks, ""


def _block(part: Content, *, is_new: bool) -> Json:
    if isinstance(part, Attachment) and (encoded := split_data_url(part.url)):
        part = attachment(part.url, encoded[0], part.name, "messages")
    if not isinstance(part, Attachment):
        return {"type": "text", "text": plain_text(part)}
    if not (encoded := split_data_url(part.url)):
        # Any other address could make the agent read a file without asking.
        if not part.url.startswith(("http://", "https://")):
            if not is_new:
                return _LEFT_OUT
            raise bad_request(f"An agent needs this {part.kind} as base64 data or an http URL.")
        return {"type": "resource_link", "uri": part.url, "name": part.name or part.kind}
    media_type, data = encoded
    if part.kind != "file":
        return {"type": part.kind, "mimeType": media_type, "data": data}
    file = {"uri": f"attachment:{quote(part.name)}", "mimeType": media_type, "blob": data}
    return {"type": "resource", "resource": file}
