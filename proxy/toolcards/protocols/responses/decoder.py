"""A reply from a Responses backend. Hermes lists its items in another order than they happened in,
so cards are anchored by the order of events.

The `Original` events are those of the items that a Responses client can have as they are. The
backend's own function calls are not among them, since a client would run them, and neither are
approvals, which the proxy has to decide.
"""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from toolcards.jsontext import (
    Json,
    as_text,
    integer,
    load_object,
    member,
    objects,
    present,
    string,
    well_formed,
    without,
)
from toolcards.model.cards import Ask
from toolcards.model.events import (
    CallDelta,
    CallUpdate,
    Event,
    Failure,
    Original,
    ProviderData,
    RefusalDelta,
)
from toolcards.model.messages import issued_by
from toolcards.protocols.arguments import is_cut
from toolcards.protocols.decoder import DecoderOptions, parse_frame, reported
from toolcards.protocols.responses import NAME, items
from toolcards.protocols.responses.items import ADDED, DONE, call_id_of, input_of, name_of
from toolcards.protocols.responses.messages import MessageDecoder
from toolcards.protocols.responses.repeats import Frames

_REASONING = ("reasoning_summary_text.delta", "reasoning_text.delta", "reasoning.delta")
_ENDINGS = ("completed", "incomplete", "failed", "done", "cancelled")
# The event that has a call's whole input before the call has run, and the field that it is in.
_INPUT_EVENTS = {"mcp_call_arguments.done": "arguments", "code_interpreter_call_code.done": "code"}
# The fields of a function call that must come back with it.
_CALL_FIELDS = ("caller", "namespace", "async")
_NO_ANSWER = Failure(
    "upstream_error",
    "Hermes ended the turn without an answer, as it does when its model fails. "
    "Whether it finished the work is unknown. Its log has the cause.",
)


class _Text(Struct, gc=False):
    type: str
    output_index: int
    delta: str
    sequence_number: int | None = None


_decode_text = msgspec.json.Decoder(_Text).decode


class ResponseDecoder(MessageDecoder):
    """Items go by their index, since some backends give one another id in each event."""

    dialect = NAME

    def __init__(self, options: DecoderOptions) -> None:
        super().__init__(options)
        self._recent = Frames()
        # By index: the last item that ended, and the open ones whose events pass.
        self._done: dict[int, Json] = {}
        self._passed: set[int] = set()
        self._chains = True
        self._encrypted: list[Json] = []
        # The arguments of each call for the client, as the model wrote them.
        self._arguments: dict[str, str] = {}
        # A program may wait for the client's results, and end in a later reply. A card cannot.
        self._programs: dict[str, Json] = self.handle.pop("programs", {})
        self._last_search = ""

    def read_headers(self, headers: Mapping[str, str]) -> None:
        if "x-hermes-session-id" in headers and not self.handle.get("hermes"):
            # The request did not open its chain as Hermes needs, so the next one starts anew.
            self.handle["hermes"], self._chains = True, False

    def read_frame(self, name: str, data: bytes, frame: bytes | None) -> list[Event]:
        try:
            text = _decode_text(data)
        except (ValueError, RecursionError):
            pass
        else:
            if text.type == "response.output_text.delta" and text.output_index == self._message:
                is_repeat = self._recent.is_repeat(text.sequence_number, data)
                return [] if is_repeat else self._delta(self._message, text.delta)
        if (event := parse_frame(data)) is None:
            return self.unreadable(data)
        if self._recent.is_repeat(integer(event, "sequence_number"), data):
            return []
        kind, response = (string(event, "type") or name), member(event, "response")
        if kind in ("error", "response.error") or (not kind and event.get("error")):
            return self.close(
                reported(event.get("error") or without(event, "type", "sequence_number"))
            )
        events = self._open(response)
        return events + self._read_event(kind.removeprefix("response."), {**event, "type": kind})

    def read_document(self, reply: Json) -> list[Event]:
        if not isinstance(reply.get("output"), list):
            return super().read_document(reply)
        return self._open(reply) + self._finish(reply, "")

    def close(self, failure: Failure | None = None) -> list[Event]:
        events: list[Event] = []
        if self._arguments or "open" in self.handle:
            self.handle.update(programs=self._programs, owed=[*self._arguments])
        else:
            for call_id in [*self._programs]:
                events += self._show_program(call_id)
        if self.for_client:
            # A reasoning model wants its reasoning back with the results of its calls.
            events += (ProviderData(NAME, item) for item in self._encrypted)
            self.reason = "tool_calls" if self.reason == "stop" else self.reason
        # These go to the client even beside a request for approval, or the chain cannot go on.
        calls, self.for_client = self.for_client, {}
        for index, (call_id, call) in enumerate(calls.items()):
            arguments = self._arguments[call_id]
            events += (
                CallDelta(index=index, id=call_id, name=call.name, arguments=arguments),
                call,
            )
        return events + super().close(failure)

    def _open(self, response: Json) -> list[Event]:
        if self.started:
            return []
        created = Original({"type": "response.created", "response": response})
        return [created, *self.start(string(response, "id"), string(response, "model"))]

    def _read_event(self, kind: str, event: Json) -> list[Event]:
        index, item = integer(event, "output_index") or 0, member(event, "item")
        match kind:
            case "output_text.delta":
                is_late = index in self._done and index not in self._added  # the item had it all
                return [] if is_late else self._delta(index, string(event, "delta"))
            case "refusal.delta":
                self._streamed.add(index)
                return [*self._enter(index), RefusalDelta(well_formed(string(event, "delta")))]
            case "output_text.annotation.added":
                return self._cite([member(event, "annotation")])
            case "output_item.added":
                return self._begin_item(index, item) if item else []
            case "output_item.done":
                return self._end_item(index, item)
            case _ if kind in _ENDINGS:
                return self._finish(member(event, "response"), kind)
            case "created" | "queued" | "in_progress":
                return []  # they repeat the request
        passes = index in self._passed or "output_index" not in event
        return [*([Original(event)] if passes else []), *self._read_detail(kind, index, event)]

    def _read_detail(self, kind: str, index: int, event: Json) -> list[Event]:
        if kind in _REASONING:
            self._streamed.add(index)
            return self._reason((index, event.get("summary_index")), string(event, "delta"))
        if kind in _INPUT_EVENTS and index in self._added:
            key = _INPUT_EVENTS[kind]
            return self._announce({**self._added[index], key: event.get(key)})
        if kind == "shell_call_output_content.delta":
            call_id = string(self._added.get(index, {}), "call_id") or next(
                reversed(self.running), ""
            )
            text = "".join(string(member(event, "delta"), key) for key in ("stdout", "stderr"))
            return [self.prose.of_subagent(call_id, text)] if call_id in self.running else []
        # The other events are an item's status, its partial input or image, or the end of one of
        # its parts, and the finished item has all that. Audio comes only if a Responses client
        # has asked for it, and that client gets the original.
        return []

    def _begin_item(self, index: int, item: Json) -> list[Event]:
        """A card opens when its input is known. Hermes ends a call's item only after running it."""
        if self._has_ended(index, item):
            return []
        kind, self._added[index] = string(item, "type"), item
        events: list[Event] = []
        if self._passes(item):
            self._passed.add(index)
            events.append(Original({"type": ADDED, "output_index": index, "item": item}))
        whole = kind == "function_call" and load_object(string(item, "arguments"))
        return events + (self._announce(item) if whole or kind == "image_generation_call" else [])

    def _end_item(self, index: int, item: Json) -> list[Event]:
        if not item or (self._has_ended(index, item) and index not in self._added):
            return []
        ended = Original({"type": DONE, "output_index": index, "item": item})
        if item.get("type") == "message":
            self._added.setdefault(index, item)
            events = self._read_message(index, item, ended)
        else:
            passes = index in self._passed if index in self._added else self._passes(item)
            first = self._added.get(index, {}).get("id")
            events = [ended] if passes else []
            events += self._read_item(index, {**item, "id": first or item.get("id")})
        self._added.pop(index, None)
        self._passed.discard(index)
        self._streamed.discard(index)
        self._done[index] = {key: item.get(key) for key in ("type", "id", "call_id")}
        return events

    def _has_ended(self, index: int, item: Json) -> bool:
        known = self._done.get(index)
        return bool(known and known["id"] and all(item.get(k) == v for k, v in known.items()))

    def _passes(self, item: Json) -> bool:
        match item.get("type"):
            case "function_call":
                return self._is_clients(item)
            case "function_call_output":
                return call_id_of(item) in self._arguments
            case "message" | "mcp_approval_request":
                return False
        return not item.get("approval_request_id")

    def _is_clients(self, item: Json) -> bool:
        expected = self.options.expected
        if item.get("type") == "function_call":
            any_name = expected.forwarded and not expected.others_are_cards
            return any_name or string(item, "name") in expected.client_tools
        offered = string(item, "type") in expected.client_tools
        return expected.forwarded and (offered or items.is_run_by_client(item))

    def _announce(self, item: Json) -> list[Event]:
        call_id = call_id_of(item)
        if not self._is_clients(item):
            parent = string(member(item, "caller"), "caller_id")
            events = self._show_program(parent)
            return events + self.call(call_id, name_of(item), input_of(item), parent, hosted=True)
        self._arguments[call_id] = as_text(item.get("arguments") or "{}")
        if item.get("type") == "function_call":  # no other protocol has the other kinds
            self.for_client[call_id] = CallUpdate(
                dialect=NAME,
                runner="client",
                state="pending",
                tool_use_id=call_id,
                name=well_formed(name_of(item)),
                input=input_of(item),
                extra=issued_by(NAME, present(**{key: item.get(key) for key in _CALL_FIELDS})),
            )
        return []

    def _show_program(self, call_id: str) -> list[Event]:
        code = self._programs.pop(call_id, None)
        return [] if code is None else self.call(call_id, "program", code, hosted=True)

    def _read_item(self, index: int, item: Json) -> list[Event]:
        kind, call_id = string(item, "type"), call_id_of(item)
        match kind:
            case "reasoning":
                if item.get("encrypted_content"):
                    self._encrypted.append(without(item, "id", "status"))
                text = "" if index in self._streamed else items.reasoning_of(item)
                return self._reason((index, None), text)
            case "mcp_approval_request":
                self._announce(item)
                ask = Ask(arguments_known="arguments" in item)
                asked = (u for u in self.ask(call_id) if isinstance(u, CallUpdate))
                return [
                    ProviderData(NAME, item),
                    *(msgspec.structs.replace(u, ask=ask) for u in asked),
                ]
            case "program":
                self._programs[call_id] = input_of(item)
                may_wait = self.options.expected.client_tools
                return [
                    ProviderData(NAME, item),
                    *(() if may_wait else self._show_program(call_id)),
                ]
            case "program_output":
                shown = self._show_program(call_id)
                return [ProviderData(NAME, item), *shown, *self._end_call(call_id, item)]
            case "tool_search_call" if not item.get("call_id"):
                self._last_search = call_id
                return self._announce(item)
            case "tool_search_output" if not item.get("call_id"):
                return self._end_call(self._last_search, item)
            case "function_call" if item.get("status") == "incomplete":
                self.for_client.pop(call_id, None)
                return []
        if kind.endswith("_output"):
            return self._end_call(call_id, item)
        if kind.endswith("_call") or (kind == "mcp_list_tools" and item.get("error")):
            # A call that has an id of its own gets its result in another item.
            events = self._announce(item)
            return events + ([] if item.get("call_id") else self._end_call(call_id, item))
        # Lists of tools, compactions, reminders and changes of settings are notes for the model.
        return []

    def _end_call(self, call_id: str, item: Json) -> list[Event]:
        content, state, known = items.outcome_of(item)
        self._arguments.pop(call_id, None)
        return self.result(call_id, content, state, known=known)

    def _missed(self, output: list[Json]) -> list[tuple[int, Json]]:
        """The items of the final response that have not ended. Their ids may have changed."""
        kinds = {(string(one, "type"), string(one, "call_id")) for one in self._done.values()}
        ids = {"", *(string(one, "id") for one in self._done.values())}

        def is_new(item: Json) -> bool:
            if (string(item, "type"), string(item, "call_id")) not in kinds:
                return True
            return string(item, "id") not in ids and not self._texts.has(items.text_of(item))

        return [
            (index + len(output) * (index in self._done), item)
            for index, item in enumerate(output)
            if item.get("type") != "reasoning" or ("reasoning", "") not in kinds
            if is_new(item)
        ]

    def _finish(self, response: Json, ending: str) -> list[Event]:
        events: list[Event] = []
        for index, item in self._missed(objects(response.get("output"))):
            events += self._end_item(index, item)
        status = string(response, "status") or ending
        failed = response.get("error") or status not in ("completed", "incomplete", "done", "")
        if counts := member(response, "usage"):
            events.append(items.usage_of(counts, ended=not failed))
        if failed:
            error = response.get("error") or f"The response ended with the status {status!r}."
            return events + self.close(reported(error))
        cause = member(response, "incomplete_details").get("reason")
        cut = status == "incomplete" or any(map(is_cut, self._arguments.values()))
        self.reason = (
            ("content_filter" if cause == "content_filter" else "length") if cut else "stop"
        )
        # The backend refuses to go on from a call that has no result.
        dangling = (self.unanswered() and "open" not in self.handle) or (self.for_client and cut)
        kept = self._chains and response.get("store") is not False and not dangling
        self.handle["response"] = string(response, "id") if kept else ""
        self.tail = [Original(without(response, "output"))]
        unanswered = self.handle.get("hermes") and self.prose.message is None
        return events + self.close(_NO_ANSWER if unanswered else None)
