"""When the archive may be asked for the next study."""

from datetime import datetime

from mmga.conf.backfill import Backfill, parse_hours
from mmga.scp.policy import timing


def is_within(hours: str, moment: datetime) -> bool:
    """Whether ``moment`` lies in ``hours``. It is local time, so the hours follow daylight saving.

    >>> is_within("19:00-07:00", datetime(2020, 1, 1, 6, 59)), is_within("19:00-07:00", datetime(2020, 1, 1, 7, 0))
    (True, False)
    """
    start, end = parse_hours(hours)
    minute = moment.hour * 60 + moment.minute
    return start <= minute < end if start < end else minute >= start or minute < end


class RateLimit:
    """The rate limit, which saves up no burst over a pause, and the back-off from an archive that is down."""

    def __init__(self, settings: Backfill) -> None:
        self._gap_s = 3600 / settings.studies_per_hour if settings.studies_per_hour else 0
        self._next_start_at = 0.0
        self._retry_at = 0.0
        self._back_off_s = 0.0
        self._failures = 0

    def may_start(self, now: float) -> bool:
        """Whether the rate allows another study."""
        return _is_over(self._next_start_at, length_s=self._gap_s, now=now)

    def note_start(self, now: float) -> None:
        """A study was started."""
        self._next_start_at = now + self._gap_s

    def may_ask(self, now: float) -> bool:
        """Whether any back-off is over."""
        return _is_over(self._retry_at, length_s=self._back_off_s, now=now)

    def note_answer(self) -> None:
        """The archive answered."""
        self._failures = 0

    def note_unreachable(self, now: float, *, at_least_s: float = 0) -> None:
        """The archive could not be reached: wait longer each time, and for as long as it asked."""
        self._failures += 1
        self._back_off_s = max(timing.back_off_s(self._failures), at_least_s)
        self._retry_at = now + self._back_off_s


def _is_over(ends_at: float, *, length_s: float, now: float) -> bool:
    """A wait that seems not to have begun was timed by a clock that was ahead."""
    return not now < ends_at <= now + length_s
