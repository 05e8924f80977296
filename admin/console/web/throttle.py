"""Slows the guessing of passwords, and locks nobody out for longer than the guessing lasts."""

import math
import threading
from collections import deque
from typing import NamedTuple

from mmga.scp.ledger.node_state import Clock

WINDOW_S = 300
# The most failures within the window:
_FOR_BOTH = 5
_FOR_ADDRESS = 30
_FOR_NAME = 30


class _FailedLogin(NamedTuple):
    at: float
    address: str
    name: str


class Throttle:
    """The limit for a name, which strangers can reach, spares the addresses that its user has logged in from."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._failures: deque[_FailedLogin] = deque()
        self._known: set[tuple[str, str]] = set()

    def wait_s(self, address: str, name: str) -> int:
        """Return the seconds that this login must wait.

        0 lets the attempt through, and counts it as failed until :meth:`forgive`. A refused attempt is not
        counted.
        """
        with self._lock:
            now = self._clock()
            failures = self._failures
            while failures and failures[0].at <= now - WINDOW_S:
                failures.popleft()
            from_address = [failure for failure in failures if failure.address == address]
            for_name = [failure for failure in failures if failure.name == name]
            for_both = [failure for failure in from_address if failure.name == name]
            limits = [(_FOR_BOTH, for_both), (_FOR_ADDRESS, from_address)]
            if (address, name) not in self._known:
                limits.append((_FOR_NAME, for_name))
            blocked_until = [counted[-limit].at + WINDOW_S for limit, counted in limits if len(counted) >= limit]
            if blocked_until:
                return math.ceil(max(blocked_until) - now)
            failures.append(_FailedLogin(now, address, name))
            return 0

    def forgive(self, address: str, name: str) -> None:
        """Record a successful login: forget the failures of this name from this address."""
        with self._lock:
            self._known.add((address, name))
            self._failures = deque(each for each in self._failures if (each.address, each.name) != (address, name))
