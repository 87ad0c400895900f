"""The base of the decoders of agent servers, whose calls have ids and come beside the text."""

from copy import deepcopy
from typing import Any, Literal

from toolcards.jsontext import as_input, as_text, well_formed
from toolcards.model.cards import Ask, State
from toolcards.model.events import (
    CallDelta,
    CallUpdate,
    Event,
    Failure,
    SessionUpdate,
    Start,
    Usage,
)
from toolcards.protocols.decoder import Decoder, DecoderOptions
from toolcards.protocols.prose import Prose
from toolcards.protocols.results import read_result


class AgentDecoder(Decoder):
    """A call of a tool that the client offered is the client's, unless a result comes for it."""

    dialect: str

    def __init__(self, options: DecoderOptions) -> None:
        super().__init__(options)
        self.handle = deepcopy(options.expected.handle)
        self.prose = Prose(self.dialect)
        # The calls that have a card and no result, including those of the reply that this resumes.
        self._resumed = dict.fromkeys(self.handle.pop("open", ()))
        self.running = {
            call_id: CallUpdate(dialect=self.dialect, state="running", tool_use_id=call_id)
            for call_id in self._resumed
        }
        self.for_client: dict[str, CallUpdate] = {}
        self.started = False
        self.usage = Usage()

    def start(self, reply_id: str = "", model: str = "") -> list[Event]:
        was_started, self.started = self.started, True
        return [] if was_started else [Start(reply_id, model)]

    def text(self, message: str, text: str) -> list[Event]:
        return self.prose.text(message, self.whole_characters(text))

    def call(
        self, call_id: str, name: str, arguments: Any, parent_id: str = "", *, hosted: bool = False
    ) -> list[Event]:
        update = CallUpdate(
            dialect=self.dialect,
            state="running",
            tool_use_id=call_id,
            name=well_formed(name),
            input=as_input(arguments) or {},
            parent_id=parent_id or None,
        )
        is_backends = hosted or parent_id or call_id in self.running
        if name in self.options.expected.client_tools and not is_backends:
            self.for_client[call_id] = update
            return []
        if call_id not in self.running:
            self.prose.note_card()
        self.running[call_id] = update
        return [update]

    def result(
        self, call_id: str, content: Any, state: State | Literal["done"], *, known: bool = True
    ) -> list[Event]:
        """A result for a call that this turn has not made is left out."""
        call = self.running.pop(call_id, None)
        if call is None and (call := self.for_client.pop(call_id, None)):
            self.prose.note_card()
        if call is None:
            return []
        text, files = read_result(content)
        ended = CallUpdate(
            dialect=self.dialect,
            state=state,
            tool_use_id=call_id,
            name=call.name,
            input=call.input,
            result=text if known else None,
            attachments=files,
            outcome_known=known,
        )
        return [ended]

    def ask(self, call_id: str, ask: Ask | None = None) -> list[Event]:
        """The backend wants permission for one of its calls."""
        if call_id in self.for_client:
            self.running[call_id] = self.for_client.pop(call_id)
        call = self.running[call_id]
        asked = CallUpdate(
            dialect=self.dialect,
            state="pending",
            tool_use_id=call_id,
            name=call.name,
            input=call.input,
            approval="asked",
            ask=ask,
        )
        self.handle.setdefault("open", [])
        return [asked]

    def unanswered(self) -> list[str]:
        """This reply's calls that have no result. One that was refused before may never get any."""
        return [call_id for call_id in self.running if call_id not in self._resumed]

    def count(self, new_input: int | None, output: int | None, cached: int | None) -> Usage:
        """Add the tokens of one call of the agent's model."""
        so_far = self.usage
        self.usage = Usage(
            input_tokens=(so_far.input_tokens or 0) + (new_input or 0),
            output_tokens=(so_far.output_tokens or 0) + (output or 0),
            cached_tokens=(so_far.cached_tokens or 0) + (cached or 0),
        )
        return self.usage

    def close(self, failure: Failure | None = None) -> list[Event]:
        events: list[Event] = []
        if "open" in self.handle:
            self.handle["open"] = [*self.running]
        # A reply that asks goes on later, and has no place for the client's results.
        calls = () if "open" in self.handle else self.for_client.items()
        for index, (call_id, call) in enumerate(calls):
            arguments = as_text(call.input)
            events += (
                CallDelta(index=index, id=call_id, name=call.name, arguments=arguments),
                CallUpdate(
                    dialect=self.dialect,
                    runner="client",
                    state="pending",
                    tool_use_id=call_id,
                    name=call.name,
                    input=call.input,
                ),
            )
        if events and self.reason == "stop":
            self.reason = "tool_calls"
        opening = [] if failure else self.start()
        return [*opening, *events, SessionUpdate(self.handle), *super().close(failure)]
