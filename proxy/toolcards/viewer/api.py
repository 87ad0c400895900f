"""The routes under /api. Only /api/cards is public. The rest belong to the page."""

import time
from collections.abc import Callable
from itertools import islice
from typing import cast, get_args

import sqlalchemy as sa
from sse_starlette import EventSourceResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toolcards.display.text import one_line
from toolcards.jsontext import Json, timestamp
from toolcards.model.cards import Decision, is_card_id
from toolcards.model.request import RequestError, bad_request
from toolcards.runs.activity import RebuildReport
from toolcards.runs.answering import answer_as_admin
from toolcards.runs.recording import Recording
from toolcards.server.services import Services
from toolcards.store import browse, reads, usage
from toolcards.store.browse import Conversation, Filters, Reply
from toolcards.store.rows import CardRow
from toolcards.store.schema import cards, replies
from toolcards.store.writes import DAY
from toolcards.viewer import shapes
from toolcards.viewer.calls import Painter, as_json, no_such_call
from toolcards.viewer.feed import Watcher
from toolcards.viewer.query import FILTERS, parameters, read_query
from toolcards.viewer.rebuilds import explain

_STALLED_SECONDS = 60
_NAMED_DAYS = 30
_MOST_MODELS = 300


def _page(data: list[Json], before: int | None) -> Response:
    return as_json({"data": data, "next": None if before is None else str(before)})


def _matches(recording: Recording, filters: Filters) -> bool:
    """Whether a reply that is under way meets the filters by itself. Its cards are in the store."""
    row, text = recording.reply, filters.text.lower()
    if filters.tool or filters.state not in ("", "running") or filters.model not in ("", row.model):
        return False
    if filters.user not in ("", row.user):
        return False
    if not text:
        return True
    row = recording.so_far()
    said = row.prompt, row.conversation, row.text, row.reasoning, row.refusal
    return any(text in words.lower() for words in said if words)


class Api:
    """Answers are put together on threads, and only a few at a time."""

    def __init__(self, services: Services, painter: Painter) -> None:
        self._services = services
        self._runs = services.runs
        self._store = services.store
        self._activity = services.runs.activity
        self._styles = services.config.tools
        self._painter = painter

    @property
    def _live(self) -> list[Recording]:
        return [run.recording for run in self._runs.live.values()]

    def routes(self) -> list[Route]:
        return [
            Route("/api/cards", self.cards),
            Route("/api/calls", self.calls),
            Route("/api/calls/{id}", self.call),
            Route("/api/calls/{id}/colours/{panel:int}", self.colours),
            Route("/api/calls/{id}/answer", self.answer, methods=["POST"]),
            Route("/api/refusals", self.refusals),
            Route("/api/conversations", self.conversations),
            Route("/api/replies", self.replies),
            Route("/api/names", self.names),
            Route("/api/rebuilds/{id}", self.rebuild),
            Route("/api/rebuilds/{id}/{side}", self.body),
            Route("/api/feed", self.feed),
        ]

    async def cards(self, request: Request) -> Response:
        return await self._list(request, CardRow.public)

    async def calls(self, request: Request) -> Response:
        return await self._list(request, shapes.call)

    async def _list(
        self, request: Request, shape: Callable[[CardRow, shapes.Styles], Json]
    ) -> Response:
        query = read_query(request, (*FILTERS, "conversation"))

        def page(connection: sa.Connection) -> Response:
            rows, before = browse.find_cards(connection, *query, self._styles)
            return _page([shape(row, self._styles) for row in rows], before)

        return await self._store.browse(page)

    async def call(self, request: Request) -> Response:
        return await self._painter.call(await self._card(request.path_params["id"]))

    async def answer(self, request: Request) -> Response:
        decision = parameters(request, ("decision",)).get("decision")
        if decision not in get_args(Decision):
            raise bad_request("`decision` must be yes, always or no.")
        await answer_as_admin(self._runs, request.path_params["id"], cast(Decision, decision))
        return as_json({})

    async def refusals(self, request: Request) -> Response:
        data = [
            {**refusal._asdict(), "times": times, "at": timestamp(at)}
            for refusal, (times, at) in reversed(self._activity.refusals.items())
        ]
        return as_json({"data": data})

    async def colours(self, request: Request) -> Response:
        row = await self._card(request.path_params["id"])
        return await self._painter.colours(row, request.path_params["panel"])

    async def _card(self, card_id: str) -> CardRow:
        for recording in self._live:
            if row := recording.cards.get(card_id):
                return row
        if is_card_id(card_id) and (
            found := await self._store.browse(lambda c: reads.card_with_reply(c, card_id))
        ):
            return found[0]
        raise no_such_call()

    async def conversations(self, request: Request) -> Response:
        filters, before, limit = read_query(request, FILTERS)
        # A reply is not in the store before its first card.
        live: dict[str, Conversation] = {}
        live_hits: dict[str, str] = {}
        if before is None:
            matching = (one for one in reversed(self._live) if _matches(one, filters))
            for recording in islice(matching, limit):
                row = recording.reply
                live_hits.setdefault(row.conversation, row.id)
                about = row.prompt, row.model, "open", row.started_at, row.user, row.user_name
                started = Conversation(row.conversation, *about)
                live.setdefault(row.conversation, started)

        def page(connection: sa.Connection) -> Response:
            hits, cursor = browse.find_conversations(
                connection, filters, before, limit, self._styles
            )
            found = []
            for key in dict.fromkeys((*live, *hits)):
                stored, now = browse.conversation(connection, key), live.get(key)
                if stored and now:
                    now = now._replace(title=stored.title, calls=stored.calls, failed=stored.failed)
                if summary := now or stored:
                    hit = None if filters == Filters() else live_hits.get(key) or hits[key]
                    found.append({**shapes.conversation(summary), "hit": hit})
            return _page(found, cursor)

        return await self._store.browse(page)

    async def replies(self, request: Request) -> Response:
        """Stored replies, oldest first. The feed brings those that are under way.

        The title is null if the conversation has neither kind.
        """
        read_at = time.time()
        given = parameters(request, ("conversation", "until"))
        conversation = given.get("conversation", "")
        repairs = {key: len(report.changes) for key, report in self._activity.rebuilds.items()}
        live = (recording.reply for recording in self._live)
        asked = next((row.prompt for row in live if row.conversation == conversation), None)

        def load(connection: sa.Connection) -> tuple[str | None, list[Reply]]:
            found = browse.latest_replies(connection, conversation, given.get("until", ""))
            return browse.title(connection, conversation), found

        def draw(title: str | None, found: list[Reply]) -> Response:
            title = asked if title is None else title
            data = [
                {**shapes.whole(reply, self._styles, read_at), "repairs": repairs.get(reply.row.id)}
                for reply in found
            ]
            return as_json({"title": title and one_line(title), "data": data})

        return await run_in_threadpool(draw, *await self._store.browse(load))

    async def names(self, request: Request) -> Response:
        """For the filters. Only the totals have a model whose requests made no call."""

        def find(connection: sa.Connection) -> Response:
            recent = usage.totals(connection, int(time.time() // DAY) - _NAMED_DAYS)
            users = dict.fromkeys(browse.distinct(connection, replies.c.user), "")
            users |= {one.user: one.user_name for one in recent if one.user_name}
            models = {*browse.distinct(connection, cards.c.model), *(one.model for one in recent)}
            tools = browse.distinct(connection, cards.c.name)
            return as_json({"tool": tools, "model": sorted(models)[:_MOST_MODELS], "user": users})

        return await self._store.browse(find)

    async def rebuild(self, request: Request) -> Response:
        report = self._report(request)
        async with self._painter.drawing:
            return await run_in_threadpool(lambda: as_json(explain(report)))

    async def body(self, request: Request) -> Response:
        report = self._report(request)
        bodies = {"received": report.received, "sent": report.sent}
        if (body := bodies.get(request.path_params["side"])) is None:
            raise RequestError(404, "not_found", "Ask for the body `received` or `sent`.")
        return Response(body, media_type="application/json")

    def _report(self, request: Request) -> RebuildReport:
        if report := self._activity.rebuilds.get(request.path_params["id"]):
            return report
        message = (
            "Requests are never stored. The process that served one keeps it in memory, and only "
            "for a while: until newer ones take its place, or the proxy restarts. A very large one "
            "is not kept at all."
        )
        raise RequestError(404, "not_found", message)

    async def feed(self, request: Request) -> Response:
        conversation = parameters(request, ("conversation",)).get("conversation", "")
        events = Watcher(self._services, conversation).events()
        return EventSourceResponse(events, sep="\n", send_timeout=_STALLED_SECONDS)
