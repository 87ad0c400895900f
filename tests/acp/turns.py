"""Plays an agent's messages to the decoder, and keeps the cards as a reply does."""

from itertools import count

from toolcards.model.events import CallUpdate, End, TextDelta, Usage
from toolcards.model.ledger import Ledger
from toolcards.model.limits import Limits
from toolcards.protocols.acp.decoder import TurnDecoder

KINDS = ("allow_always", "allow_once", "reject_always", "reject_once")


def text(words):
    return [{"type": "content", "content": {"type": "text", "text": words}}]


def command(line, **fields):
    return {"kind": "execute", "rawInput": {"command": line}, **fields}


class Turn:
    def __init__(self, agent=""):
        self.decoder, self.events = TurnDecoder(agent), []
        ids = count()
        self._ledger = Ledger(lambda: f"card {next(ids)}", Limits())

    def take(self, events):
        self.events += events
        for event in events:
            if isinstance(event, CallUpdate):
                self._ledger.note(event)
        return events

    def update(self, kind, /, **fields):
        params = {"update": {"sessionUpdate": kind, **fields}}
        self.take(self.decoder.read({"method": "session/update", "params": params}))

    def say(self, words, **fields):
        self.update("agent_message_chunk", content={"type": "text", "text": words}, **fields)

    def announce(self, **fields):
        self.update("tool_call", **{"toolCallId": "c", **fields})

    def call(self, **fields):
        self.update("tool_call_update", **{"toolCallId": "c", **fields})

    def request(self, request_id, kinds=KINDS, **fields):
        options = [{"optionId": kind, "kind": kind, "name": f"Named {kind}"} for kind in kinds]
        params = {"toolCall": {"toolCallId": "c", **fields}, "options": options}
        message = {"id": request_id, "method": "session/request_permission", "params": params}
        self.take(self.decoder.read(message))

    def wait(self):
        """Lets time pass, and gives what is asked."""
        events = []
        for _ in range(2):
            if self.decoder.holding and End("stop") not in events:
                events += self.take(self.decoder.tick())
        return [event for event in events if getattr(event, "approval", None) == "asked"]

    def answer(self, *decisions):
        """Takes pairs of a question and a decision, and gives the option for each request."""
        for asked, decision in decisions:
            state, approval = ("error", "denied") if decision == "no" else ("running", "allowed")
            call = {"dialect": "acp", "tool_use_id": asked.tool_use_id}
            self._ledger.note(CallUpdate(**call, state=state, approval=approval))
        responses = self.decoder.answer({one.tool_use_id: word for one, word in decisions})
        return {key: response["outcome"].get("optionId") for key, response in responses}

    def finish(self, reason="end_turn", **result):
        end = self.take(self.decoder.finish({"stopReason": reason, **result}))[-1]
        self._ledger.close()
        return end

    @property
    def cards(self):
        return self._ledger.cards

    @property
    def commands(self):
        return [(card.input.get("command"), card.state, card.result) for card in self.cards]

    @property
    def text(self):
        return "".join(event.text for event in self.events if isinstance(event, TextDelta))

    @property
    def usage(self):
        return next(event for event in self.events if isinstance(event, Usage))
