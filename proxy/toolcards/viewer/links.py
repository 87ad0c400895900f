"""The links of a `changes` card. Each opens one download, or the conversation up to its turn."""

import asyncio
import time
from collections.abc import Iterator
from hmac import compare_digest
from tempfile import TemporaryFile
from typing import IO, NamedTuple
from urllib.parse import quote, unquote

import sqlalchemy as sa
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import FileResponse, Response, StreamingResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from toolcards.backends.acp.changes import DIALECT, REVIEW, download_name, write_download
from toolcards.backends.acp.folders import workspaces_folder
from toolcards.display.text import one_line
from toolcards.jsontext import Json, member
from toolcards.model.request import RequestError
from toolcards.server.services import Services
from toolcards.store import browse, reads
from toolcards.store.rows import CardRow, ReplyRow
from toolcards.viewer import shapes
from toolcards.viewer.calls import Painter, as_json, no_such_call
from toolcards.workspaces.programs import WorkspaceError

_BASE = "/links/{turn}/{token}"
_TURNS_PER_PAGE = 20
_PIECE_BYTES = 256 * 1024
_ADMINS_OWN = {"upstream": "", "session": "", "session_origin": "", "user": ""}


class _Link(NamedTuple):
    turn: ReplyRow
    card: CardRow
    target: str


def _ended() -> RequestError:
    return RequestError(404, "not_found", "There is no such link. Its turn may have been deleted.")


class Links:
    def __init__(self, services: Services, painter: Painter, static: StaticFiles) -> None:
        self._store = services.store
        self._styles = services.config.tools
        self._workspaces = workspaces_folder(services.config)
        self._painter = painter
        self._static = static
        self._writing = asyncio.Semaphore(2)

    def routes(self) -> list[BaseRoute]:
        return [
            Route(f"{_BASE}/", self.page),
            Mount(f"{_BASE}/static", self._static),
            Route(f"{_BASE}/api/replies", self.replies),
            Route(f"{_BASE}/api/calls/{{id}}", self.call),
            Route(f"{_BASE}/api/calls/{{id}}/colours/{{panel:int}}", self.colours),
            Route(f"{_BASE}/{{name}}", self.download),
        ]

    async def page(self, request: Request) -> Response:
        await self._link(request, is_review=True)
        return FileResponse(f"{self._static.directory}/linked.html")

    async def replies(self, request: Request) -> Response:
        link, read_at = await self._link(request, is_review=True), time.time()

        def page(connection: sa.Connection) -> Response:
            parents = reads.parents(connection, link.turn.tenant, link.turn.id)
            ids, last = list[str](), request.query_params.get("until") or link.turn.id
            while last in parents and len(ids) < _TURNS_PER_PAGE:
                ids.append(last)
                last = parents[last] or ""
            found = browse.replies_among(connection, link.turn.conversation, ids, ())
            found = [one._replace(cards=list(map(_without_user, one.cards))) for one in found]
            is_full = len(found) == _TURNS_PER_PAGE and last in parents
            earlier = [last if is_full else None, *(reply.row.id for reply in found)]
            data: list[Json] = [
                {**shapes.whole(reply, self._styles, read_at), **_ADMINS_OWN, "earlier": before}
                for reply, before in zip(found, earlier, strict=False)
            ]
            own = {"reply": link.turn.id, "card": link.card.card.id}
            return as_json({"title": one_line(link.turn.prompt), "data": data, **own})

        return await self._store.browse(page)

    async def call(self, request: Request) -> Response:
        return await self._painter.call(await self._card(request))

    async def colours(self, request: Request) -> Response:
        return await self._painter.colours(await self._card(request), request.path_params["panel"])

    async def download(self, request: Request) -> Response:
        link, file = await self._link(request, is_review=False), TemporaryFile()  # noqa: SIM115
        try:
            async with self._writing:
                span = link.card.card.extra
                await asyncio.to_thread(write_download, self._workspaces, span, link.target, file)
        except WorkspaceError as error:
            file.close()
            raise RequestError(404, "not_found", f"This cannot be downloaded. {error}") from None
        name = quote(download_name(link.target), safe="")
        headers = {
            "content-disposition": f"attachment; filename*=UTF-8''{name}",
            "content-length": str(file.seek(0, 2)),
        }
        return StreamingResponse(_pieces(file), 200, headers, "application/octet-stream")

    async def _card(self, request: Request) -> CardRow:
        turn = (await self._link(request, is_review=True)).turn

        def find(connection: sa.Connection) -> CardRow:
            found = reads.card_with_reply(connection, request.path_params["id"])
            is_here = found and found[1].conversation == turn.conversation
            if found and is_here and found[1].id in reads.parents(connection, turn.tenant, turn.id):
                return _without_user(found[0])
            raise no_such_call()

        return await self._store.browse(find)

    async def _link(self, request: Request, *, is_review: bool) -> _Link:
        turn_id, token = request.path_params["turn"], ascii(request.path_params["token"])

        def find(connection: sa.Connection) -> _Link:
            turn = reads.reply(connection, turn_id) if turn_id.isidentifier() else None
            for row in reads.cards_of(connection, [turn_id], DIALECT) if turn else ():
                for own, target in member(row.card.extra, "links").items():
                    if (
                        turn
                        and compare_digest(ascii(own), token)
                        and (target == REVIEW) == is_review
                    ):
                        return _Link(turn, row, unquote(target, errors="surrogateescape"))
            raise _ended()

        await self._store.queue.flush()
        return await self._store.browse(find)


def _without_user(row: CardRow) -> CardRow:
    return replace(row, user="")


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while piece := file.read(_PIECE_BYTES):
            yield piece
