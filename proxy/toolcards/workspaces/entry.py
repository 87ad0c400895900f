"""The first program in a sandbox: entry.py DESCRIPTOR PORT,PORT COMMAND...

It listens on those ports of the sandbox's loopback, hands the sockets to the proxy, and becomes
the command. The proxy accepts on them from outside, and that is the only way out.
"""

import os
import resource
import signal
import socket
import sys

_MOST_TASKS = 4096


def main(descriptor: str, ports: str, *command: str) -> None:
    with socket.socket(fileno=int(descriptor)) as link:
        listeners = [socket.create_server(("127.0.0.1", int(port))) for port in ports.split(",")]
        socket.send_fds(link, [b"."], [listener.fileno() for listener in listeners])
    # When CPU or memory runs short, the agent gives way to the proxy.
    os.nice(5)
    os.write(os.open("/proc/self/oom_score_adj", os.O_WRONLY), b"1000")
    most = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    most = _MOST_TASKS if most == resource.RLIM_INFINITY else min(most, _MOST_TASKS)
    resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execv(command[0], command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")


if __name__ == "__main__":
    main(*sys.argv[1:])
