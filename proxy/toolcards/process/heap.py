"""Giving freed memory back to the system.

glibc keeps what a burst of large requests has used, wherever anything long-lived lies above it.
"""

import asyncio
import ctypes
import sys
import time

_M_ARENA_MAX = -8
_PERIOD_SECONDS = 0.5
_QUIET_CPU_SECONDS = 0.02
_LONGEST_BUSY_SECONDS = 30.0
_PAGES_WORTH_TRIMMING = 256


def _glibc() -> ctypes.CDLL | None:
    """Other allocators need no help."""
    library = ctypes.CDLL(None) if sys.platform == "linux" else None
    return library if hasattr(library, "malloc_trim") else None


def share_one_heap() -> None:
    """Call this before any thread starts. Each would get a heap whose top is never trimmed."""
    if glibc := _glibc():
        glibc.mallopt(_M_ARENA_MAX, 1)


async def trim_continually() -> None:
    """When a burst is over, or now and then if it goes on."""
    if not (glibc := _glibc()):
        return
    import resource

    pages_at_trim, time_at_trim = 0, time.monotonic()
    while True:
        cpu = time.process_time()
        await asyncio.sleep(_PERIOD_SECONDS)
        quiet = time.process_time() - cpu < _QUIET_CPU_SECONDS
        pages = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        overdue = time.monotonic() - time_at_trim > _LONGEST_BUSY_SECONDS
        if pages - pages_at_trim > _PAGES_WORTH_TRIMMING and (quiet or overdue):
            pages_at_trim, time_at_trim = pages, time.monotonic()
            await asyncio.to_thread(glibc.malloc_trim, 0)
