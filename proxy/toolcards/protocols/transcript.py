"""Turns, put together from the pieces of an app's conversation in their order."""

from typing import Any

from toolcards.history.pairing import pair
from toolcards.jsontext import Json, as_input
from toolcards.model.answers import decision_message
from toolcards.model.cards import Decision, is_card_id
from toolcards.model.messages import (
    Answer,
    AnyMessage,
    Call,
    Change,
    Content,
    Message,
    Result,
    Text,
)
from toolcards.model.request import Incoming, Request, Settings, Tool, bad_request
from toolcards.protocols.fields import model_in_url

# Settings that an app may add to its request. Apps add much else, which a backend would refuse.
_SETTINGS = ("max_tokens", "temperature", "top_p", "reasoning_effort")


class Transcript:
    def __init__(self) -> None:
        self._items: list[AnyMessage | Result] = []
        # The answer that can still grow, and the reasoning of its reply so far.
        self._answer: Answer | None = None
        self._reasoning: list[str] = []
        self._decisions: dict[str, Decision] = {}

    def message(self, role: str, parts: list[Content]) -> None:
        self.end_reply()
        if len(texts := [part.text for part in parts if isinstance(part, Text)]) == len(parts):
            parts = [Text("\n\n".join(texts))] if any(texts) else []
        if parts:
            self._items.append(Message(role, parts))

    def end_reply(self) -> None:
        self._answer, self._reasoning = None, []

    def decide(self, card_id: str, decision: Decision) -> None:
        """The user's answer on a call. It takes its place at the next `resume`."""
        self._decisions[card_id] = decision

    def resume(self, *, replied: bool) -> None:
        """The reply that asked is over. The one that resumes it may have no part of its own."""
        if self._decisions:
            self.end_reply()
            self._items += (decision_message(d, i) for i, d in sorted(self._decisions.items()))
            self._decisions.clear()
            if replied:
                self._growing()

    def reasoning(self, text: str) -> None:
        self._reasoning.append(text)

    def text(self, text: str) -> None:
        if not text:
            return
        if self._answer and self._answer.calls:
            self._answer = None
        if parts := self._growing().parts:
            text = self._growing().text + text
        parts[:] = [Text(text)]

    def call(self, call_id: str, name: str, arguments: Any) -> None:
        answer, is_card = self._growing(), is_card_id(call_id)
        call = Call(call_id, name, as_input(arguments) or {})
        call.runner = "backend" if is_card else "client"
        answer.parts.append(call)
        # Thinking models refuse a call of theirs that comes back without the reasoning behind it.
        if not is_card and any(self._reasoning):
            answer.reasoning, self._reasoning = "".join(self._reasoning), []

    def result(self, call_id: str, content: str | list[Content], *, failed: bool) -> None:
        self._items.append(Result(call_id, content, failed))

    def request(
        self, protocol: str, incoming: Incoming, conversation: str, tools: list[Tool], app: Json
    ) -> Request:
        """`app` holds whatever the app has added, among which may be settings."""
        model = model_in_url(incoming)
        if not self._items:
            raise bad_request("The conversation has no message with any content.")
        repairs: list[Change] = []
        return Request(
            protocol=protocol,
            body=incoming.body,
            model=model,
            stream=True,
            whole_chat=True,
            messages=pair(self._items, repairs),
            repairs=repairs,
            tools=tools,
            settings=Settings(**{key: app[key] for key in _SETTINGS if key in app}),
            conversation=incoming.conversation(conversation),
            user=incoming.user(),
        )

    def _growing(self) -> Answer:
        if self._answer is None:
            self._answer = Answer([])
            self._items.append(self._answer)
        return self._answer
