"""Finding a request's turns in the store, and making its history of them."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from toolcards.history.locate import Place, Seen
from toolcards.history.memory import UNKNOWN_LINEAGE, Wanted
from toolcards.history.rebuild import History, Rebuild
from toolcards.model.request import RequestError
from toolcards.runs.routed import RoutedRequest, work_on
from toolcards.runs.runs import Runs
from toolcards.store import reads, sessions

# A history of more calls is made in a thread, so that other streams keep flowing.
_MANY_CARDS = 500


@dataclass(frozen=True)
class Recalled:
    """Where a request stands. `is_sure` says that the store could be asked."""

    routed: RoutedRequest
    rebuild: Rebuild
    place: Place
    is_sure: bool = True

    @property
    def is_large(self) -> bool:
        turns = (one.turn for one in self.place.entries if isinstance(one, Seen) and one.turn)
        return self.routed.is_large or sum(len(turn.cards) for turn in turns) > _MANY_CARDS

    async def history(self, runs: Runs) -> History:
        history = await work_on(
            self.is_large, partial(self.rebuild.finish, self.place, runs.limits)
        )
        if history.finished:
            runs.store.fill_results(history.finished)
        return history

    async def whole(self, runs: Runs) -> "Recalled":
        return await _recall(runs, self.routed, recent=False) if self.rebuild.is_partial else self


async def recall(runs: Runs, routed: RoutedRequest) -> Recalled:
    """Only the last turns, if the backend remembers all up to there. Raises RequestError."""
    recent = routed.backend.api.has_memory and not routed.request.previous
    found = await _recall(runs, routed, recent=recent)
    last = found.place.last
    return found if last and found.rebuild.is_as_stored(last) else await found.whole(runs)


async def _recall(runs: Runs, routed: RoutedRequest, *, recent: bool) -> Recalled:
    def prepare() -> tuple[Rebuild, Wanted | None]:
        rebuild = Rebuild(routed.request, routed.backend.rules, routed.tenant, recent=recent)
        return rebuild, rebuild.wanted()

    path = []
    if previous := routed.request.previous:
        await runs.store.queue.flush()
        path = await runs.store.run_or_refuse(
            partial(reads.path, tenant=routed.tenant, last=previous)
        )
        if not path:
            message = f"There is no earlier reply {previous!r} for this key and user."
            raise RequestError(404, "previous_reply_not_found", message)
    rebuild, wanted = await work_on(routed.is_large, prepare)
    stored, is_sure = await runs.store.recall(wanted) if wanted else ([], True)
    is_large = routed.is_large or sum(len(turn.cards) for turn in stored) > _MANY_CARDS
    place = await work_on(is_large, partial(rebuild.locate, stored, path))
    if not is_sure:
        rebuild.disown()
    turns = (one.turn for one in place.entries if isinstance(one, Seen) and one.turn)
    for earlier, turn in pairwise(turns):
        if turn.lineage == UNKNOWN_LINEAGE and turn.parent != earlier.id != turn.id:
            runs.store.queue.submit(partial(sessions.adopt, reply_id=turn.id, parent=earlier.id))
    return Recalled(routed, rebuild, place, is_sure)
