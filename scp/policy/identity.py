"""Whose a study's images are, and under which order they are reported. Pure functions.

The same images may come under several sets of details. Each set is a :class:`Copy`, and :func:`overruled` says which of
them do not hold. One rule serves patients and accession numbers: a copy corrects another only when it is whole.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class SeriesImages:
    """The images of one series that came under one set of details."""

    sop_uids: frozenset[str] = frozenset()
    """Of those that are held."""
    purged_count: int = 0
    """How many were deleted. Only their number is remembered."""
    arrival: int = 0
    """Of two copies of a series, it is higher for the one whose first image came later."""

    @property
    def count(self) -> int:
        return max(len(self.sop_uids), self.purged_count)

    def includes(self, other: "SeriesImages") -> bool:
        """Whether all of ``other`` is among the held images."""
        return bool(self.sop_uids) and other.sop_uids <= self.sop_uids and other.count <= len(self.sop_uids)

    def overlaps(self, other: "SeriesImages") -> bool:
        """Whether the two have an image in common, or may have had before a purge."""
        return bool(self.sop_uids & other.sop_uids or self.purged_count or other.purged_count)


@dataclass(frozen=True)
class Copy:
    """All that came of a study under one set of details."""

    number: int
    """It is higher for details that first came later."""
    series: Mapping[str, SeriesImages] = field(compare=False)
    used_series: Collection[str] | None = field(default=None, compare=False)
    """Those that its verdicts come from. None until it is analysed."""
    is_current: bool = True
    """It was not overruled before."""
    is_reported: bool = False
    is_anonymous: bool = False
    """It has no patient ID."""
    corrected_away: bool = False
    """It stays overruled until an admin says otherwise."""


def overruled(copies: Sequence[Copy]) -> dict[int, int | None]:
    """By number, the copies that do not hold: each with the copy that corrects it, or None if no copy does.

    A copy holds unless it was corrected, or is a stray part of one that holds. It stays a stray when that one is
    corrected. Copies with no image in common all hold.
    """
    former = [copy for copy in copies if copy.corrected_away]
    losers: dict[int, int | None] = {copy.number: None for copy in former}
    holders: list[Copy] = []
    for copy in sorted(copies, key=lambda copy: (not copy.is_reported, not copy.is_current, copy.number)):
        if copy.corrected_away:
            continue
        corrector = next((holder for holder in holders if corrects(holder, copy)), None)
        corrected = [holder for holder in holders if corrects(copy, holder)]
        origins = holders if copy.is_current else holders + former
        if corrector:
            losers[copy.number] = corrector.number
        elif not (corrected or copy.is_reported) and any(_is_stray(copy, of=origin) for origin in origins):
            losers[copy.number] = None
        else:
            losers |= {holder.number: copy.number for holder in corrected}
            former += corrected
            holders = [*(holder for holder in holders if holder not in corrected), copy]
    return losers


def corrects(new: Copy, old: Copy) -> bool:
    """Whether ``new`` takes the place of ``old``. A copy with no patient ID corrects no patient's."""
    return _repeats(new, old) and (old.is_anonymous or not new.is_anonymous)


def share_images(one: Copy, other: Copy) -> set[str]:
    """The series in which the two have images in common."""
    return {uid for uid in one.series if uid in other.series and one.series[uid].overlaps(other.series[uid])}


def _repeats(new: Copy, old: Copy) -> bool:
    """``new`` has the whole of a series that ``old`` was judged on, or else of all its series.

    Details under which a series came first need more images than later ones have, so a resend undoes nothing.
    A patient ID needs no more than a blank one has, whichever came first.
    """
    whole = {uid for uid, images in old.series.items() if new.series.get(uid, SeriesImages()).includes(images)}
    deciding = whole if len(whole) == len(old.series) else whole.intersection(old.used_series or ())
    is_later = all(new.series[uid].arrival > old.series[uid].arrival for uid in whole)
    wins_tie = is_later or (old.is_anonymous and not new.is_anonymous)
    return any(wins_tie or new.series[uid].count > old.series[uid].count for uid in deciding)


def _is_stray(copy: Copy, *, of: Copy) -> bool:
    """It has no series of its own, or has a part of one that the other's verdicts come from.

    A whole copy with more images than the other is no stray, even with no patient ID: a flag may be in those alone.
    """
    shared = share_images(copy, of)
    has_more = any(images.count > of.series.get(uid, SeriesImages()).count for uid, images in copy.series.items())
    if not shared or (has_more and _repeats(copy, of)):
        return False
    return len(shared) == len(copy.series) or of.used_series is None or not shared.isdisjoint(of.used_series)


@dataclass(frozen=True)
class Accessions:
    """The accession number that a report made from each series bears."""

    by_series: Mapping[str, str] = field(default_factory=dict)
    """Only of the series that have one."""
    otherwise: str = ""
    """For a series that has none: that of the longest series that has one."""

    @classmethod
    def of(cls, series: Collection[tuple[str, str, int]], *, former: Collection[str]) -> "Accessions":
        """From each series' UID, accession number and number of images. A ``former`` number counts as none."""
        longest_first = sorted(series, key=lambda each: (-each[2], each[0]))
        by_series = {uid: accession for uid, accession, _ in longest_first if accession and accession not in former}
        return cls(by_series, next(iter(by_series.values()), ""))

    def for_report(self, series_uids: Sequence[str]) -> str:
        """The number for a report that was made from these series, the deciding one first."""
        return next((self.by_series[uid] for uid in series_uids if uid in self.by_series), self.otherwise)
