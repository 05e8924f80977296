"""Slows the guessing of passwords, and locks nobody out for longer than the guessing lasts."""

import math
import threading
from collections import deque

from mmga.scp.ledger.node_state import Clock

WINDOW_S = 300
_FOR_BOTH, _FOR_ADDRESS, _FOR_NAME = 5, 30, 30
"""Failures within the window."""


class Throttle:
    """The limit for a name, which strangers can reach, spares the addresses that its user has logged in from."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._failures: deque[tuple[float, str, str]] = deque()
        self._known: set[tuple[str, str]] = set()

    def wait_s(self, address: str, name: str) -> int:
        """0 lets an attempt through, and counts it as failed until :meth:`forgive`. A refused one is not counted."""
        with self._lock:
            now, failures = self._clock(), self._failures
            while failures and failures[0][0] <= now - WINDOW_S:
                failures.popleft()
            limits = [
                (_FOR_BOTH, [at for at, *who in failures if who == [address, name]]),
                (_FOR_ADDRESS, [at for at, place, _ in failures if place == address]),
            ]
            if (address, name) not in self._known:
                limits.append((_FOR_NAME, [at for at, _, user in failures if user == name]))
            if ends := [times[-limit] + WINDOW_S for limit, times in limits if len(times) >= limit]:
                return math.ceil(max(ends) - now)
            failures.append((now, address, name))
            return 0

    def forgive(self, address: str, name: str) -> None:
        with self._lock:
            self._known.add((address, name))
            self._failures = deque(failure for failure in self._failures if failure[1:] != (address, name))
