"""Runs an agent that has no sandbox, and ends all that it started: reaper.py COMMAND...

That happens when the agent exits, when this is told to end, and when the proxy is killed. On Linux
it adopts orphans, so a command that left its parent's session is found too.
"""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.2


def main(command: list[str]) -> int:
    me, proxy = psutil.Process(), psutil.Process(os.getppid())
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        agent = subprocess.Popen(command)
        os.close(1)  # so that the proxy sees it if the agent closes its output
        while proxy.is_running() and os.getppid() == proxy.pid:
            with suppress(subprocess.TimeoutExpired):
                status = agent.wait(_POLL_SECONDS)
                return status if status >= 0 else 128 - status
        return 1
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while descendants := me.children(recursive=True):
            for process in descendants:
                with suppress(psutil.Error):
                    process.kill()
            if psutil.wait_procs(descendants, 5)[1]:
                break


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
