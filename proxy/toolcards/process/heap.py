"""Giving freed memory back to the system.

glibc keeps what a burst of large requests has used, wherever anything long-lived lies above it.
"""

import asyncio
import ctypes
import sys
import time

_PERIOD_SECONDS = 0.5
_QUIET_CPU_SECONDS = 0.02
_LONGEST_BUSY_SECONDS = 30.0
_PAGES_WORTH_TRIMMING = 256


async def trim_continually() -> None:
    """When a burst is over, or now and then if it goes on. Other allocators need no help."""
    if sys.platform != "linux" or not (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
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
            await asyncio.to_thread(trim, 0)
