"""When to analyse, report, retry and give up. Pure functions."""

from collections.abc import Mapping

from mmga.conf.schema import Timing

DAY_S = 86400
RETRY_S = 30
"""How long a study waits after a failure that was the node's fault."""
SERIES_TRIES = 3
"""A series is set aside after this many failed analyses."""
STUDY_TRIES = 6
"""After this many failed analyses of a study, every series that was tried is set aside."""
_LONGEST_BACK_OFF_S = 300


def analysis_delay_s(timing: Timing, *, released: bool, overtaken: bool) -> float:
    """From a study's last image to its analysis.

    ``released``: every association that brought it has ended, the last one cleanly. ``overtaken``: images came during
    its last analysis, as when each has an association of its own, so another at once would be wasted too.
    """
    if not released:
        return timing.wait_s
    return timing.quiet_s if overtaken else 0


def report_delay_s(timing: Timing, *, released: bool, seen_well: bool) -> float:
    """From a study's last image to its report."""
    return timing.quiet_s if released and seen_well else timing.wait_s


def back_off_s(failures: int) -> float:
    """1, 2, 4 ... seconds, up to five minutes."""
    return float(min(2 ** min(failures - 1, 16), _LONGEST_BACK_OFF_S))


def is_expired(timing: Timing, *, owed_s: float) -> bool:
    """Whether a delivery that has been pending for ``owed_s`` is to be given up."""
    return owed_s >= timing.give_up_days * DAY_S


def series_to_try(failures: Mapping[int, int]) -> list[int]:
    """All the series together, until they have failed twice. Then each alone, to find which is to blame.

    >>> series_to_try({1: 1, 2: 1}), series_to_try({1: 0, 2: 2})
    ([1, 2], [2])
    """
    suspects = [series for series, count in failures.items() if count >= SERIES_TRIES - 1]
    return suspects[:1] or list(failures)
