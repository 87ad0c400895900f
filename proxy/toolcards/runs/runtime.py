"""What the runs of one process share."""

from dataclasses import dataclass

from toolcards.model.limits import Limits
from toolcards.runs.activity import Activity
from toolcards.runs.approvals import Approvals
from toolcards.runs.recording import Recorder
from toolcards.runs.streams import Streams


@dataclass(frozen=True)
class Runtime(Recorder):
    activity: Activity
    limits: Limits
    streams: Streams
    approvals: Approvals
