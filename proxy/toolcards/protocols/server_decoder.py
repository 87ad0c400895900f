"""What the decoders of AG-UI and LangGraph share: interrupts, sub-agents' text and token counts."""

import weakref

from msgspec.structs import replace

from toolcards.model.events import Event, Failure, Usage
from toolcards.protocols.agent_decoder import AgentDecoder
from toolcards.protocols.decoder import DecoderOptions
from toolcards.protocols.interrupts import Interrupts


class ServerDecoder(AgentDecoder):
    def __init__(self, options: DecoderOptions) -> None:
        super().__init__(options)
        self.interrupts = Interrupts(weakref.proxy(self))  # a cycle would delay freeing the turn
        # False once a model is known to have run whose tokens were not reported.
        self.counts_all = True

    def say(self, message_id: str, text: str, parent: str | None) -> list[Event]:
        """`parent` is None for the agent itself, or else the call within which a sub-agent runs."""
        if parent is None:
            return self.text(message_id, text)
        return [self.prose.of_subagent(parent, text)] if text and parent in self.running else []

    def close(self, failure: Failure | None = None) -> list[Event]:
        if self.usage == Usage() or (self.counts_all and not failure):
            return super().close(failure)
        return [replace(self.usage, complete=False), *super().close(failure)]
