"""A program that ends an agent and all that it started, once its own input closes.

The proxy holds that input, so this also happens when the proxy is killed. Agents start commands in
sessions of their own, and a crash orphans them, so they are known by a variable that they inherit.
"""

import sys
from contextlib import suppress

import psutil

MARK = "TOOLCARDS_AGENT_ID"
_GRACE_SECONDS = 2.0


def marked(agent_id: str) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(MARK) == agent_id:
                found.update((process, *process.children(recursive=True)))
    return found


def reap(agent_id: str) -> None:
    processes = marked(agent_id)
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()
    _, alive = psutil.wait_procs(processes, _GRACE_SECONDS)
    for process in {*alive, *marked(agent_id)}:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    sys.stdin.buffer.read()
    reap(sys.argv[1])
