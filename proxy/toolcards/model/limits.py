"""The bounds on what one request or reply may cost."""

from typing import Annotated

from msgspec import Meta, Struct

MIB = 1024 * 1024
Count = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0)]


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    request_bytes: Count = 64 * MIB
    json_depth: Annotated[int, Meta(gt=0, le=400)] = 200
    frame_bytes: Count = 16 * MIB
    markup_chars: Count = 8 * MIB
    cards_per_reply: Count = 10_000
    attachment_bytes: Count = 8 * MIB
    open_streams: Count = 10_000
    store_queue: Count = 10_000
    store_queue_bytes: Count = 128 * MIB
    agent_processes: Count = 8
    user_turns: Annotated[int, Meta(ge=0)] = 0
    user_tokens_per_day: Annotated[int, Meta(ge=0)] = 0
    workspace_bytes: Count = 2048 * MIB
    idle_seconds: Seconds = 75.0
    header_seconds: Seconds = 60.0
    upload_silence_seconds: Seconds = 60.0
    connect_seconds: Seconds = 10.0
    upstream_silence_seconds: Seconds = 900.0
    agent_start_seconds: Seconds = 60.0
    agent_idle_seconds: Seconds = 300.0
    approval_seconds: Seconds = 86_400.0
    finish_seconds: Seconds = 3600.0
    heartbeat_seconds: Seconds = 15.0
    drain_seconds: Annotated[float, Meta(ge=0)] = 25.0
