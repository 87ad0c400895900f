"""Replays recorded replies at a natural pace. Each recording is a model, whatever the prompt."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from importlib.resources import files

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from toolcards.demo import approval
from toolcards.jsontext import Json, load_object, member, objects, string
from toolcards.protocols import sse
from toolcards.protocols.openai_chat.chunks import chunk, new_envelope
from toolcards.protocols.upstream import Upstream
from toolcards.protocols.view import error_body

DEFAULT_MODEL = "coding"
# Answers title requests. It is not listed, because it makes no cards.
TASK_MODEL = "title"

_WORD_SECONDS = 0.04
_CALL_SECONDS = 0.25
_RESULT_SECONDS = 0.7
_SLEEP_SECONDS = 2.0


def recordings() -> dict[str, list[Json]]:
    """Each model's chunks, with the default model first."""
    folder = files(__package__) / "recordings"
    found = {f.name.removesuffix(".sse"): sse.objects_in(f.read_bytes()) for f in folder.iterdir()}
    return dict(sorted(found.items(), key=lambda item: (item[0] != DEFAULT_MODEL, item[0])))


def upstreams(origin: str) -> tuple[Upstream, ...]:
    """The settings for a demo backend at this address."""
    return (
        Upstream(name="demo", url=f"{origin}/v1"),
        Upstream(name="demo agent", url=f"{origin}/agent", api="ag-ui", models=(approval.MODEL,)),
    )


def _pause_before(whole: Json) -> float:
    text = string(member(objects(whole["choices"])[0], "delta"), "content")
    if not text.startswith("<tool"):
        return _WORD_SECONDS
    if 'state="start"' in text or '"status":"running"' in text:
        return _CALL_SECONDS
    return _SLEEP_SECONDS if ">sleep(" in text else _RESULT_SECONDS


def demo_backend(pace: float = 1.0) -> Starlette:
    """`pace` multiplies every pause."""
    models = recordings()
    title = [chunk({}, {"role": "assistant", "content": "Toolcards demo"}, finish="stop")]

    async def replay(model: str) -> AsyncIterator[bytes]:
        envelope = new_envelope(secrets.token_hex(6), int(time.time()), model)
        for whole in models.get(model, title):
            await asyncio.sleep(_pause_before(whole) * pace)
            yield sse.encode({**whole, **envelope})
        yield sse.DONE

    async def chat(request: Request) -> Response:
        model = string(load_object(await request.body()) or {}, "model")
        if model not in models and model != TASK_MODEL:
            message = f"The demo has no such model. It has: {', '.join(models)}."
            return JSONResponse(error_body("model_not_found", message), 404)
        return StreamingResponse(replay(model), media_type="text/event-stream")

    async def play(run: Json) -> AsyncIterator[bytes]:
        for event in approval.events(run):
            is_result = event["type"] == "TOOL_CALL_RESULT"
            await asyncio.sleep((_RESULT_SECONDS if is_result else _WORD_SECONDS) * pace)
            yield sse.encode(event)

    async def agent(request: Request) -> Response:
        run = load_object(await request.body()) or {}
        return StreamingResponse(play(run), media_type="text/event-stream")

    async def listing(request: Request) -> Response:
        data = [{"id": m, "object": "model", "created": 0, "owned_by": "demo"} for m in models]
        return JSONResponse({"object": "list", "data": data})

    return Starlette(
        routes=[
            Route("/v1/chat/completions", chat, methods=["POST"]),
            Route("/v1/models", listing),
            Route("/agent", agent, methods=["POST"]),
        ]
    )
