"""The limit on open files, and how many streams and connections fit in it."""

import sys
from contextlib import suppress
from typing import NamedTuple

# For the store, the log, name look-ups and the pipes of agents that are commands.
_RESERVED = 64
# For clients without a stream, which must get in to be told that there is no room for one.
_SPARE_CONNECTIONS = 64
# macOS calls its hard limit infinite, and refuses a soft limit above its own.
_FALLBACKS = (1024 * 1024, 24_576, 10_240)


class Capacity(NamedTuple):
    open_files: int
    streams: int
    connections: int


def claim_descriptors(wanted_streams: int) -> Capacity | None:
    """Raise the soft limit as far as it goes. None where the system has no such limit."""
    if sys.platform == "win32":
        return None
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, *_FALLBACKS):
        if wanted > soft >= 0:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
    if soft == resource.RLIM_INFINITY:
        return None
    # A stream has a socket to its client and one to its upstream.
    streams = max(1, min(wanted_streams, (soft - _RESERVED - _SPARE_CONNECTIONS) // 2))
    return Capacity(soft, streams, max(2, soft - _RESERVED - streams))
