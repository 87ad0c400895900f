"""The routes of the team's page: usage, what is live, and the admin's ways to end it."""

import asyncio
import time
from functools import partial

import sqlalchemy as sa
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toolcards.backends.http import HttpBackend
from toolcards.display.text import one_line
from toolcards.jsontext import Json, timestamp
from toolcards.model.answers import runs_command
from toolcards.model.caller import Caller
from toolcards.model.request import RequestError, bad_request
from toolcards.server.services import Services
from toolcards.store import approvals, live, reads, usage
from toolcards.store.rows import CardRow, ReplyRow
from toolcards.store.writes import DAY
from toolcards.viewer import shapes
from toolcards.viewer.calls import as_json
from toolcards.viewer.query import parameters

_RANGES = ("1", "7", "30", "90")
_STOPPED = "The admin stopped the turn."


class Team:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._runs = services.runs
        self._store = services.store

    def routes(self) -> list[Route]:
        return [
            Route("/api/usage", self.usage),
            Route("/api/now", self.now),
            Route("/api/upstreams", self.upstreams),
            Route("/api/replies/{id}/stop", self.stop, methods=["POST"]),
            Route("/api/calls/{id}/revoke", self.revoke, methods=["POST"]),
        ]

    async def usage(self, request: Request) -> Response:
        if (days := parameters(request, ("days",)).get("days", "30")) not in _RANGES:
            raise bad_request(f"`days` must be one of: {', '.join(_RANGES)}.")
        today, limits = int(time.time() // DAY), self._services.config.limits
        about = {"today": today, "turns": limits.user_turns, "tokens": limits.user_tokens_per_day}

        def total(connection: sa.Connection) -> Response:
            found = usage.totals(connection, today - int(days) + 1)
            return as_json({**about, "data": [one._asdict() for one in found]})

        return await self._store.browse(total)

    async def now(self, request: Request) -> Response:
        here = [run.recording.reply for run in self._runs.live.values()][: live.MOST_LISTED]
        processes = await self._runs.agent_processes()

        def look(connection: sa.Connection) -> Response:
            running = {row.id: row for row in (*live.running(connection), *here)}
            turns = live.turns(connection, [one["turn"] for one in processes]) | running
            oldest_first = sorted(running.values(), key=lambda row: row.started_at)
            found = {
                "running": list(map(_turn, oldest_first)),
                "questions": list(map(self._call, live.questions(connection))),
                "grants": list(map(self._call, live.grants(connection))),
                "processes": [{**_turn(turns.get(one["turn"])), **one} for one in processes],
            }
            return as_json({**found, "most": live.MOST_LISTED})

        return await self._store.browse(look)

    async def upstreams(self, request: Request) -> Response:
        """Those that are down. Any answer but a server's error shows that one is up."""
        served = [one for one in self._services.backends.all if isinstance(one, HttpBackend)]
        listings = await asyncio.gather(*(backend.models(Caller({})) for backend in served))
        statuses = zip(served, (listing.status for listing in listings), strict=True)
        down = [b.settings.name for b, status in statuses if not status or 500 <= status != 501]
        return as_json({"down": down})

    async def stop(self, request: Request) -> Response:
        turn_id = request.path_params["id"]
        row = None
        if turn_id not in self._runs.live:
            row = await self._store.browse(partial(reads.reply, reply_id=turn_id))
            if not (row and row.state in ("open", "waiting")):
                raise RequestError(409, "turn_ended", "This turn is not under way.")
        if row and row.state == "waiting":
            await self._runs.answer(turn_id, None, "admin")
        else:
            await self._runs.cancel(turn_id, _STOPPED)
        return as_json({})

    async def revoke(self, request: Request) -> Response:
        card_id = request.path_params["id"]
        found = await self._store.card(card_id)
        revoked = await self._store.run(partial(approvals.revoke, card_id=card_id)) if found else 0
        if not (found and revoked):
            raise RequestError(404, "not_found", "This call has no grant that holds.")
        self._store.announce([found[1].id])
        return as_json({})

    def _call(self, row: CardRow) -> Json:
        ask = row.card.ask
        covers = "command" if ask and runs_command(ask) else "tool"
        return {**shapes.call(row, self._services.config.tools), "covers": covers}


def _turn(row: ReplyRow | None) -> Json:
    if not row:
        return {}
    who = {"user": row.user, "user_name": row.user_name, "model": row.model}
    where = {"reply_id": row.id, "conversation": row.conversation}
    return {**who, **where, "prompt": one_line(row.prompt), "started_at": timestamp(row.started_at)}
