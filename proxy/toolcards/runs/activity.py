"""What this process did a moment ago, for those who watch. None of it is stored."""

import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from toolcards.model.messages import Change

_REBUILDS_KEPT = 50
_REBUILD_BYTES_KEPT = 32 * 1024 * 1024
_LARGEST_REBUILD = _REBUILD_BYTES_KEPT // 4
_REFUSALS_KEPT = 100
_FIELD_CHARS = 500


@dataclass(frozen=True)
class RebuildReport:
    """A request as it came and as it went upstream."""

    reply_id: str
    changes: list[Change]
    received: bytes
    sent: bytes

    @property
    def size(self) -> int:
        return len(self.received) + (0 if self.sent is self.received else len(self.sent))


class Refusal(NamedTuple):
    """A request that the proxy turned away."""

    status: int
    code: str
    message: str
    path: str
    model: str


class Activity:
    def __init__(self) -> None:
        self.rebuilds: OrderedDict[str, RebuildReport] = OrderedDict()
        # How often each has happened, and when it last did. Oldest first.
        self.refusals: OrderedDict[Refusal, tuple[int, float]] = OrderedDict()
        # Called when a run starts or ends, or a request is turned away.
        self.listeners: set[Callable[[], None]] = set()
        self._rebuild_bytes = 0

    def changed(self) -> None:
        for listener in self.listeners:
            listener()

    def note_rebuild(self, report: RebuildReport) -> None:
        if report.size > _LARGEST_REBUILD:
            return
        self.rebuilds[report.reply_id] = report
        self._rebuild_bytes += report.size
        while len(self.rebuilds) > _REBUILDS_KEPT or self._rebuild_bytes > _REBUILD_BYTES_KEPT:
            _, oldest = self.rebuilds.popitem(last=False)
            self._rebuild_bytes -= oldest.size

    def note_refusal(self, status: int, code: str, message: str, path: str, model: str) -> None:
        refusal = Refusal(
            status, code, message[:_FIELD_CHARS], path[:_FIELD_CHARS], model[:_FIELD_CHARS]
        )
        times, _ = self.refusals.pop(refusal, (0, 0))
        self.refusals[refusal] = times + 1, time.time()
        if len(self.refusals) > _REFUSALS_KEPT:
            self.refusals.popitem(last=False)
        self.changed()
