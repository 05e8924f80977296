"""Copied into a test installation, where every Python process imports it as it starts.

It writes down each host that the process looks up or sends to through the socket module, and refuses all but loopback.
"""

import os
import sys

_WITH_ADDRESS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_WITH_HOST = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")


def _watch(event, arguments):
    if event in _WITH_ADDRESS and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in _WITH_HOST and arguments[0] is not None:  # None asks for this machine's own wildcard address.
        host = arguments[0]
    else:
        return
    log = os.open(os.environ["NETWORK_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(log, f"{event} {host}\n".encode())
    os.close(log)
    if host != "127.0.0.1":
        raise OSError(f"this test has no network: {event} {host!r}")


sys.addaudithook(_watch)
