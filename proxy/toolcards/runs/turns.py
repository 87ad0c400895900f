"""What a request is, by where it stands: a new turn, an answer, or a call for the open question."""

from contextlib import suppress

from toolcards.model.request import NO_RETRY, RequestError
from toolcards.runs import answering
from toolcards.runs.launch import launch
from toolcards.runs.log import Subscriber
from toolcards.runs.recall import recall
from toolcards.runs.routed import RoutedRequest
from toolcards.runs.run import Run
from toolcards.runs.runs import Runs
from toolcards.runs.slots import Slot
from toolcards.store.store import store_unavailable

_ELSEWHERE = (
    "A request for approval can be answered only by the user who was asked, in that conversation "
    "and with the model that made it. Nothing was run."
)


async def take(runs: Runs, routed: RoutedRequest, slot: Slot, reader: Subscriber) -> Run | None:
    """Begin the reply for `reader`. Without a run, the proxy gives it. Raises RequestError."""
    request = routed.request
    if not request.task:
        await runs.quotas.admit(routed.user, routed.token, slot)
    while True:
        found = await recall(runs, routed)
        place, is_sure = found.place, found.is_sure
        turn = None if request.task else place.turn
        is_here = bool(turn and request.conversation in ("", turn.conversation))
        if not place.answers:  # a turn that has begun may finish
            await runs.quotas.check_tokens(routed.user)
        if request.task:
            break
        if place.answers or place.stray_answer:
            if not is_sure:
                raise store_unavailable()
            upstream = routed.backend.settings.name
            if not (place.answers and turn and is_here and turn.is_from(upstream, request.model)):
                raise RequestError(409, "approval_elsewhere", _ELSEWHERE, NO_RETRY)
            return await answering.answer(runs, found, slot, reader)
        if not is_sure and routed.backend.api.has_workspace:
            raise store_unavailable()
        if not (is_sure and turn and is_here and turn.showings):
            break
        if turn.state == "open":  # the user is to see what came of an answer
            await slot.unless_cancelled(answering.until_settled(runs, turn.id))
        elif turn.state != "waiting":
            break
        elif not place.has_prompt and place.last and place.last.showing:
            answering.ask_again(runs, turn, place.last.showing, request, slot, reader)
            return None
        else:
            with suppress(RequestError):
                await runs.answer(turn.id, None, "next message")
                continue
            if routed.backend.api.has_workspace:
                raise store_unavailable()
            break
    return await launch(runs, found, slot, reader)
