"""An opened card, for the admin and for whoever has a link. Only a few are drawn at a time."""

import asyncio
import json

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from toolcards.display.text import uncoloured
from toolcards.jsontext import Json, dumps
from toolcards.model.request import RequestError
from toolcards.protocols import questions
from toolcards.store.rows import CardRow
from toolcards.viewer.colours import colour
from toolcards.viewer.panels import panels
from toolcards.viewer.shapes import Styles


def as_json(value: Json) -> Response:
    return Response(dumps(value), media_type="application/json")


def no_such_call() -> RequestError:
    return RequestError(404, "not_found", "There is no such call. It may have been deleted.")


class Painter:
    def __init__(self, styles: Styles) -> None:
        self.drawing = asyncio.Semaphore(1)
        self._colouring = asyncio.Semaphore(1)
        self._styles = styles

    async def call(self, row: CardRow) -> Response:
        def draw() -> Response:
            card = row.public(self._styles)
            # As text, because JavaScript would round a large number.
            spelled = json.dumps(card.pop("input"), indent=2, ensure_ascii=False)
            card["result"] = card["result"] and uncoloured(card["result"])
            drawn = panels(row.card, card["display"])
            asked = row.card.ask and {
                "sections": [section._asdict() for section in questions.sections(row.card)],
                "remarks": questions.remarks(row.card),
            }
            return as_json({"card": card, "input": spelled, "panels": drawn, "asked": asked})

        async with self.drawing:
            return await run_in_threadpool(draw)

    async def colours(self, row: CardRow, number: int) -> Response:
        def draw() -> Response:
            drawn = dict(enumerate(panels(row.card, row.card.display(self._styles))))
            panel = drawn.get(number, {})
            if panel.get("kind") != "code":
                raise RequestError(404, "not_found", "The call has no such panel of code.")
            return as_json(
                {"lines": colour(panel["filename"], [line for _, line in panel["rows"]])}
            )

        async with self._colouring:
            return await run_in_threadpool(draw)
