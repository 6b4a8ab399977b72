"""Ports for programs that must be told one before they start. Run as a script, it prints one.

The kernel may give a port that came from binding port 0 to the next socket that asks, before the program has bound it.
So these ports come from below the ephemeral range, where the kernel gives out none, and each is taken in turn.
"""

import random
import socket
from collections import deque
from contextlib import suppress

PORTS = deque(range(20000, 32768))
# Two runs on one machine start far apart.
PORTS.rotate(random.randrange(len(PORTS)))


def free_port() -> int:
    """Returns a port that nothing listens on, and that this process has not returned before."""
    while True:
        port = PORTS.popleft()
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


if __name__ == "__main__":
    print(free_port())
