"""Asking for an approval through `ask_user`, which is one of Open WebUI's own tools.

The reply shows the question as text, as it does in any chat client, and ends in a call of that
tool. Open WebUI returns the button that was pressed as the call's result. In a history the call is
taken out, and its result becomes the message that the user would otherwise have typed.
"""

from toolcards.jsontext import Json, as_text, load_object, member, objects, string, without
from toolcards.model.answers import decision_message, label_of
from toolcards.model.cards import Card, Decision, is_card_id
from toolcards.model.events import CallDelta
from toolcards.protocols.openai_chat.load import text_of
from toolcards.protocols.questions import tool_name

TOOL = "ask_user"
_ID_PREFIX = "ask_"
_QUESTION_ID = "approval"
# Open WebUI marks the first as recommended, and the proxy cannot know that a call is safe.
_OPTIONS: dict[Decision, Json] = {
    "no": {"label": "Refuse", "description": "Do not run this call"},
    "yes": {"label": "Allow", "description": "Run it this once"},
    "always": {"label": "Always allow", "description": "Run it, and stop asking as stated above"},
}
# The most that Open WebUI takes. It counts only in a temporary chat.
_TIMEOUT_MS = 240_000


def call_for(card: Card) -> CallDelta:
    """The box points to the call. It would cut a long one short, and not say so."""
    question = {
        "id": _QUESTION_ID,
        "header": "Approval needed",
        "question": f"Allow the call of {tool_name(card)} that is shown above {label_of(card.id)}?",
        "options": list(_OPTIONS.values()),
    }
    arguments = {"questions": [question], "allow_other": False, "timeout_ms": _TIMEOUT_MS}
    return CallDelta(index=0, id=_ID_PREFIX + card.id, name=TOOL, arguments=as_text(arguments))


def as_typed(message: Json) -> Json:
    """The message as it would be, had the question been asked and answered in text."""
    if message["role"] == "tool" and (card_id := _card_asked(string(message, "tool_call_id"))):
        answer = decision_message(_decision(text_of(message.get("content"))), card_id)
        return {"role": "user", "content": answer.text}
    calls = objects(message.get("tool_calls"))
    others = [call for call in calls if not _card_asked(string(call, "id"))]
    if len(others) == len(calls):
        return message
    return {**message, "tool_calls": others} if others else without(message, "tool_calls")


def is_answer(message: Json) -> bool:
    return message["role"] == "tool" and bool(_card_asked(string(message, "tool_call_id")))


def _card_asked(call_id: str) -> str:
    card_id = call_id.removeprefix(_ID_PREFIX)
    return card_id if card_id != call_id and is_card_id(card_id) else ""


def _decision(result: str) -> Decision:
    """Whatever is not a press on an allowing button refuses: Cancel, a time-out, an error."""
    outcome = load_object(result) or {}
    answer = member(member(outcome, "answers"), _QUESTION_ID)
    if outcome.get("status") != "answered" or answer.get("type") != "option":
        return "no"
    chosen = (key for key, option in _OPTIONS.items() if option["label"] == answer.get("label"))
    return next(chosen, "no")
