"""Putting each result beside its call."""

from collections import defaultdict, deque

from toolcards.model.messages import Answer, AnyMessage, Call, Change, Message, Result, Text

# By call id, the answers that wait for such a result, each with its waiting calls.
_Waiting = defaultdict[str, list[tuple[Answer, deque[Call]]]]


def pair(
    items: list[AnyMessage | Result], repairs: list[Change], *, joins_answers: bool = False
) -> list[AnyMessage]:
    """Give each result to the latest message that still waits for its id.

    With `joins_answers`, the API takes assistant messages in a row for one.
    """
    turns: list[AnyMessage] = []
    # The identities of the messages whose results are in their place if they come now.
    due: set[int] = set()
    waiting: _Waiting = defaultdict(list)
    for at, item in enumerate(items):
        if not isinstance(item, Result):
            only_calls = isinstance(item, Answer) and item.parts and item.parts == item.calls
            if not (joins_answers and only_calls and at and isinstance(items[at - 1], Answer)):
                due.clear()
            due.add(id(item))
            turns.append(item)
            if isinstance(item, Answer):
                _wait_for_results(item, waiting)
        elif askers := waiting[item.call_id]:
            answer, calls = askers[-1]
            calls.popleft().result = item
            if not calls:
                askers.pop()
            if id(answer) not in due:
                note = f"Moved a result next to {item.call_id}."
                repairs.append(Change("misplaced_result", note))
        else:
            repairs.append(Change("orphan_result", f"Made text of the result of {item.call_id}."))
            turns.append(as_message(item))
            due.clear()
    return turns


def _wait_for_results(answer: Answer, waiting: _Waiting) -> None:
    for call in answer.calls:
        if call.result is None:
            askers = waiting[call.id]
            if not askers or askers[-1][0] is not answer:
                askers.append((answer, deque()))
            askers[-1][1].append(call)


def as_message(result: Result) -> Message:
    """For a result that cannot stand beside its call."""
    lead = f"{'Error from' if result.failed else 'Result of'} an earlier tool call:\n"
    if isinstance(result.content, str):
        return Message("user", [Text(lead + result.content)], synthetic=True)
    return Message("user", [Text(lead), *result.content], synthetic=True)
