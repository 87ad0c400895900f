"""ACP as an upstream's API. What it dumps is for `backends.acp`, which talks to the process."""

import re
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256

from toolcards.history.memory import hash_of
from toolcards.history.rebuild import History
from toolcards.jsontext import Json, as_text, dumps, load_object, member, string
from toolcards.model.events import Event, Start
from toolcards.model.messages import (
    Answer,
    AnyMessage,
    Attachment,
    Content,
    Message,
    Part,
    Text,
    plain_text,
)
from toolcards.model.request import Request, bad_request
from toolcards.model.session import Session
from toolcards.protocols.acp import NAME
from toolcards.protocols.acp.decoder import TurnDecoder
from toolcards.protocols.acp.job import Job, Upload
from toolcards.protocols.api import Api, Outgoing, refuse_for_agent
from toolcards.protocols.attachments import data_of, split_data_url
from toolcards.protocols.decoder import CUT, DecoderOptions, Expected, reported
from toolcards.protocols.recap import as_one_message, instructions
from toolcards.protocols.upstream import Upstream

PROMPT, ANSWERS = "session/prompt", "session/request_permission"
# The client's answer to a request of the agent's own invention, which ends nothing.
_NO_SUCH_METHOD = -32601
_MARKS = re.compile(rb'\A\s*\{.*"jsonrpc"')
_MEDIA = ("image", "audio")
_WEB = ("http://", "https://")


class AcpApi(Api):
    name = NAME
    keeps_cut_turns = has_workspace = True
    has_memory = resumes_alone = True
    tasks = "local"

    def dump_request(
        self, request: Request, history: History, upstream: Upstream, session: Session
    ) -> Outgoing:
        handle = session.handle if session.origin == "continued" else {}
        if history.decisions:
            return Outgoing(ANSWERS, dumps(history.decisions), expected=Expected(handle=handle))
        refuse_for_agent(request, NAME)
        steps = history.new_steps() if handle and not handle.get("untold") else history.steps
        said = [_without_files(step) for step in steps]
        uploads = list(_uploads(steps))
        if not ((parts := as_one_message(said)) or uploads):
            raise bad_request("An agent needs a new message from the user to answer.")
        # There is no system prompt, so it goes with the first message, and again when it changes.
        system, last = instructions(history.steps), history.steps[-1]
        is_told = not system or hash_of(system) == handle.get("instructions")
        words = last.said.strip() if isinstance(last, Message) else ""
        job = Job(
            turn=session.reply,
            user=request.user,
            parent=session.parent_handle or session.handle,
            chat=request.conversation and hash_of(repr((request.conversation, request.user))),
            instructions="" if is_told else f"Instructions for this conversation:\n\n{system}\n\n",
            instructions_hash=hash_of(system),
            blocks=list(map(_block, parts)),
            has_recap=any(isinstance(step, Answer) for step in steps),
            uploads=uploads,
            command=words if words.startswith("/") else "",
            choice=upstream.choice_in(request.model) or "",
            effort=as_text(request.settings.reasoning_effort or ""),
        )
        return Outgoing(PROMPT, dumps(job), expected=Expected(handle=handle))

    def needs_only_new(self, request: Request, handle: Json, history: History) -> bool:
        return "session" in handle and not handle.get("untold")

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


def fitted(blocks: list[Json], capabilities: Json) -> list[Json]:
    """Without the images and audio that this agent cannot take. It has them as files."""
    taken = member(capabilities, "promptCapabilities")
    return [one for one in blocks if one["type"] not in _MEDIA or taken.get(one["type"])]


def _file_of(part: Part) -> Attachment | None:
    return part.file if isinstance(part, Text) else part if isinstance(part, Attachment) else None


def _without_files(step: AnyMessage) -> AnyMessage:
    """Some agents drop a document in a prompt, and others fail at it in every later turn."""

    def stays(part: Content) -> bool:
        file = _file_of(part)
        return not file or file.url.startswith(_WEB) or _media(file) is not None

    if isinstance(step, Answer) or all(map(stays, step.parts)):
        return step
    return replace(step, parts=list(filter(stays, step.parts)))


def _media(file: Attachment) -> Json | None:
    media_type, data = split_data_url(file.url) or ("", "")
    kind = media_type.partition("/")[0]
    is_drawing = media_type == "image/svg+xml"  # no model takes one as an image
    return (
        {"type": kind, "mimeType": media_type, "data": data}
        if kind in _MEDIA and not is_drawing
        else None
    )


def _uploads(steps: list[AnyMessage]) -> Iterator[Upload]:
    for step in (step for step in steps if isinstance(step, Message)):
        is_new = step is steps[-1]
        for kept in step.kept_files:
            yield Upload(kept.file_id, kept.name, file_id=kept.file_id, is_new=is_new)
        for file in filter(None, map(_file_of, step.parts)):
            if file.url.startswith(_WEB):
                continue
            try:
                if not file.url.startswith("data:"):  # it could make the agent read a file unasked
                    raise ValueError
                data = data_of(file.url)
            except ValueError:
                if not is_new:  # it would fail every later message too
                    continue
                text = f"An agent needs this {file.kind} as base64 data or an http URL."
                raise bad_request(text) from None
            media_type = file.url[5:100].partition(",")[0].partition(";")[0]
            name = file.name or f"{file.kind}.{media_type.partition('/')[2].partition('+')[0]}"
            yield Upload(hash_of(name, sha256(data).hexdigest()), name, data, is_new=is_new)


def _block(part: Content) -> Json:
    if not isinstance(part, Attachment):
        return {"type": "text", "text": plain_text(part)}
    link = {"type": "resource_link", "uri": part.url, "name": part.name or part.kind}
    return _media(part) or link
