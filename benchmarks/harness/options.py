"""The sizes of a run. Each field is a flag."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

TOOLCARDS, BASELINE, DIRECT = "toolcards", "baseline", "direct"
PEERS = ("nginx", "portkey", "litellm", "ai-sdk-tool")


def _flag(default: object, about: str) -> Any:
    return field(default=default, metadata={"help": about})


@dataclass(frozen=True)
class Options:
    peers: tuple[str, ...] = PEERS
    baseline: Path | None = None
    pin: bool = True
    rounds: int = _flag(5, "rounds of each measurement")
    seconds: float = _flag(4.0, "how long the streams of a round flow")
    rate: int = _flag(50, "chunks per second in each stream")
    streams: int = _flag(100, "streams in `chunks`")
    few_streams: int = _flag(10, "streams in `few`")
    late_percent: float = _flag(0.1, "a round with more late chunks than this has lagged")
    concurrency: int = _flag(10, "requests at once in `requests` and `soak`")
    request_seconds: float = _flag(2.0, "length of a round in `requests`")
    idle_streams: int = _flag(2000, "streams held open in `memory` and `soak`")
    argument_kb: int = _flag(177, "size of the argument in `scanner`")
    stored_calls: int = _flag(1_000_000, "calls in the store in `history`")
    turns: int = _flag(200, "turns to restore in `history` and `agent`")
    shape_chars: int = _flag(20_000, "the smaller input in `shapes`")
    calls: int = _flag(50, "calls in each reply of `agent`")
    result_kb: int = _flag(4096, "the largest result in `agent` and `stalls`")
    many_calls: int = _flag(2000, "calls in one reply in `stalls` and `writes`")
    ending_streams: int = _flag(3000, "streams that end together in `loss`")
    long_streams: int = _flag(200, "streams held open after a long history in `waiting`")
    soak_requests: int = _flag(50_000, "requests in `soak`")
    soak_growth_mib: float = _flag(4.0, "growth of memory that fails `soak`")
