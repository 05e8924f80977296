"""Every study of a range of dates, from an archive that may cap its replies without saying so.

A cap is a fixed number, so a reply that is shorter than some other is whole. One that is the longest so far is asked
again in parts: by date, then by time, then by the start of the patient ID or the accession number. Only the archive's
own values go into a query. Descriptions and modalities are matched here, since archives differ on case and wildcards,
and some cap a reply before they filter it.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from statistics import median_low

from mmga.scp.backfill.archive import Archive, Match, QueryRefusedError, is_uid, whole_number
from mmga.scp.net.errors import PeerError
from mmga.scp.policy.routing_rules import is_like, parse_date

_FIELDS = (
    "StudyInstanceUID",
    "StudyDate",
    "StudyTime",
    "StudyDescription",
    "ModalitiesInStudy",
    "NumberOfStudyRelatedSeries",
    "NumberOfStudyRelatedInstances",
    "PatientID",
    "PatientName",
    "AccessionNumber",
)
_DAYS_A_QUERY = 31
_DAYS_AROUND = 3
_ALL_DAY = range(86400)
_SHORTEST_REFUSED_S = 600
"""An archive that gives nothing and finds this too long has some other trouble."""
_SMALLEST_LIKELY_CAP = 10
_NOT_TEXT_IN_A_QUERY = frozenset("*?\\,")
_CHARACTERS = frozenset(map(chr, range(0x20, 0x7F))) - _NOT_TEXT_IN_A_QUERY
_TRIED_IF_SEEN = frozenset(" %_")
"""Some archives drop a space before a wildcard, and take the others for SQL's."""


@dataclass(frozen=True)
class Selection:
    """The CT studies that a backfill is for. Both days are included."""

    first: date
    last: date
    descriptions: tuple[str, ...] = ()
    """A Study Description must hold one of them, if there are any."""
    named: tuple[tuple[str, str], ...] = ()
    """If there are any, only these studies: each a keyword, the UID's or the accession number's, and its value."""

    def takes(self, match: Match) -> bool:
        """Whether a listed study is among them."""
        day = _day(match)
        modalities = re.findall(r"\w+", match["ModalitiesInStudy"].upper())
        is_described = (is_like(match["StudyDescription"], f"*{text.strip()}*") for text in self.descriptions or [""])
        return bool(day and self.first <= day <= self.last and "CT" in (modalities or ["CT"]) and any(is_described))


@dataclass(frozen=True, slots=True)
class StudyMatch:
    """A study, as the archive lists it."""

    uid: str
    day: date
    description: str
    patient_id: str
    patient_name: str
    accession: str
    series_count: int | None
    instance_count: int | None = None


@dataclass(frozen=True)
class IncompleteQuery:
    """A query that could be split no further, and whose reply may lack studies."""

    keys: str
    count: int
    is_likely: bool
    """False for a handful of studies that merely cannot be told apart, from an archive that showed no cap."""


@dataclass
class Listing:
    """What the archive has of a selection, and where its answers may be incomplete."""

    studies: list[StudyMatch]
    """The oldest first, so that a lesion is compared with its priors."""
    gaps: list[IncompleteQuery]
    absent: list[tuple[str, str]] = field(default_factory=list)
    """Those of the selection's named studies that were not found."""


@dataclass(frozen=True)
class _Query:
    days: range
    """Ordinals."""
    seconds: range = _ALL_DAY
    patterns: Mapping[str, str] = field(default_factory=dict)

    @property
    def keys(self) -> dict[str, str]:
        first, last = (f"{date.fromordinal(self.days[end]):%Y%m%d}" for end in (0, -1))
        keys = {"StudyDate": first if first == last else f"{first}-{last}"}
        if self.seconds != _ALL_DAY:  # Written so that 1200 and 115959.5 each fall in one range, even as text.
            start = re.sub(r"(?<=..)(00)+$", "", _clock(self.seconds[0]))
            keys["StudyTime"] = f"{start}-{_clock(self.seconds[-1])}.999999"
        return keys | dict(self.patterns)

    def is_ignored_by(self, match: Match) -> bool:
        day = _day(match)
        second = _second(match)
        if (day and day.toordinal() not in self.days) or (second is not None and second not in self.seconds):
            return True
        patterns = self.patterns.items()
        return any(
            match[key] and not match[key].casefold().startswith(like.rstrip("* ").casefold()) for key, like in patterns
        )


def list_studies(archive: Archive, selection: Selection, *, before_query: Callable[[float, int], None]) -> Listing:
    """List the selected studies. Raises :class:`PeerError` if the archive refuses.

    ``before_query`` is told what share of the days is done, and how many studies are found.
    """
    if selection.named:
        return _list_named(archive, selection, before_query)
    days = range(selection.first.toordinal(), selection.last.toordinal() + 1)
    done = 0
    span = _DAYS_A_QUERY
    search = _ArchiveSearch(archive, selection, lambda found: before_query(done / len(days), found))
    while done < len(days):
        part = days[done : done + span]
        seen = search.cover(_Query(part), is_part=False)
        done += len(part)
        span = _DAYS_A_QUERY if seen else span * 2
    return Listing(_oldest_first(search.found), search.gaps())


def _list_named(archive: Archive, selection: Selection, before_query: Callable[[float, int], None]) -> Listing:
    """One query for each. Only an exact match is taken, since an archive may match loosely or ignore the key."""
    found: dict[str, StudyMatch] = {}
    absent = []
    for done, (keyword, value) in enumerate(selection.named):
        before_query(done / len(selection.named), len(found))
        is_literal = is_uid(value) if keyword == "StudyInstanceUID" else _CHARACTERS.issuperset(value)
        matches = archive.find("STUDY", {keyword: value}, _FIELDS).matches if is_literal else []
        studies = _taken([match for match in matches if match[keyword] == value], selection)
        found |= studies
        if not studies:
            absent.append((keyword, value))
    return Listing(_oldest_first(found), [], absent)


def _oldest_first(found: Mapping[str, StudyMatch]) -> list[StudyMatch]:
    return sorted(found.values(), key=lambda study: (study.day, study.uid))


def _taken(matches: Sequence[Match], selection: Selection) -> dict[str, StudyMatch]:
    """The selected ones, by UID."""
    studies = {}
    for match in filter(selection.takes, matches):
        day = _day(match)
        uid = match["StudyInstanceUID"]
        if day and uid:
            studies[uid] = StudyMatch(
                uid=uid,
                day=day,
                description=match["StudyDescription"],
                patient_id=match["PatientID"],
                patient_name=match["PatientName"],
                accession=match["AccessionNumber"],
                series_count=whole_number(match["NumberOfStudyRelatedSeries"]),
                instance_count=whole_number(match["NumberOfStudyRelatedInstances"]),
            )
    return studies


class _ArchiveSearch:
    def __init__(self, archive: Archive, selection: Selection, before_query: Callable[[int], None]) -> None:
        self._archive = archive
        self._selection = selection
        self._before_query = before_query
        self.found: dict[str, StudyMatch] = {}
        self._longest = 2
        self._has_cap = False
        self._has_few_keys = False
        """It refused a key, as Azure does, so a reply that cannot be split is no sign of a cap."""
        self._stuck: list[tuple[_Query, int, bool]] = []

    def cover(self, query: _Query, *, is_part: bool = True) -> set[str] | None:
        """The UIDs that match. None if the archive refuses or ignores the key by which a part was split off."""
        self._before_query(len(self.found))
        try:
            matches, is_cut = self._archive.find("STUDY", query.keys, _FIELDS)
        except QueryRefusedError:
            if not is_part or query.keys.keys() == {"StudyDate"}:
                raise
            self._has_few_keys = True
            return None
        self.found |= _taken(matches, self._selection)
        uids = {match["StudyInstanceUID"] for match in matches}
        if not is_cut and len(matches) < self._longest:
            return uids
        self._longest = max(self._longest, len(matches))
        is_ignored = any(map(query.is_ignored_by, matches))
        if is_ignored and is_part:
            return None
        for parts in () if is_ignored else _splits(query, matches):
            covered = self._cover_all(parts)
            if covered is not None and covered >= uids:
                self._has_cap |= covered > uids
                return covered
        if not (matches or query.patterns):
            raise PeerError("it refuses even the query for a few minutes' studies")
        if not (is_cut or self._has_cap):
            self._look_for_longer_reply(query)
        self._stuck.append((query, len(matches), is_cut))
        return uids

    def _look_for_longer_reply(self, query: _Query) -> None:
        """A reply that cannot be split is still shown to be whole if the days around it give a longer one."""
        around = _Query(range(query.days.start - _DAYS_AROUND, query.days.stop + _DAYS_AROUND))
        self._before_query(len(self.found))
        self._longest = max(self._longest, len(self._archive.find("STUDY", around.keys, _FIELDS).matches))

    def _cover_all(self, parts: Sequence[_Query]) -> set[str] | None:
        covered: set[str] = set()
        for part in parts:
            uids = self.cover(part)
            if uids is None:
                return None
            covered |= uids
        return covered

    def gaps(self) -> list[IncompleteQuery]:
        """A later and longer reply clears an earlier one. Patient IDs stay out of the words."""
        return [
            IncompleteQuery(
                " at ".join(replace(query, patterns={}).keys.values()).removesuffix(".999999"),
                count,
                is_cut or self._has_cap or (count >= _SMALLEST_LIKELY_CAP and not self._has_few_keys),
            )
            for query, count, is_cut in self._stuck
            if is_cut or count >= self._longest
        ]


def _splits(query: _Query, matches: Sequence[Match]) -> Iterator[list[_Query]]:
    """The ways to ask for the same studies in parts, the best first."""
    if len(query.days) > 1:
        days = [day.toordinal() for day in map(_day, matches) if day]
        yield [replace(query, days=part) for part in _cut(query.days, days)]
        return
    seconds = [second for second in map(_second, matches) if second is not None]
    if (
        len(seconds) == len(matches)
        and len(query.seconds) > (1 if matches else _SHORTEST_REFUSED_S)
        and not query.patterns
    ):
        yield [replace(query, seconds=part) for part in _cut(query.seconds, seconds)]
    values = {key: [match[key] for match in matches] for key in ("PatientID", "AccessionNumber")}
    for key in sorted(values, key=lambda key: _shared_length(values[key])):
        longer = _longer_patterns(query.patterns.get(key, "*"), values[key])
        if longer:
            yield [replace(query, patterns={**query.patterns, key: pattern}) for pattern in longer]


def _shared_length(values: Sequence[str]) -> int:
    return next((index for index, column in enumerate(zip(*values, strict=False)) if len(set(column)) > 1), 64)


def _cut(whole: range, values: Sequence[int]) -> list[range]:
    """Before and after the middle one of ``values``. It stands alone if they are all the same."""
    middle = median_low(values) if values else whole[(len(whole) - 1) // 2]
    parts = [range(whole.start, middle + 1), range(middle + 1, whole.stop)]
    if values and middle == max(values):
        parts[:1] = range(whole.start, middle), range(middle, middle + 1)
    return [part for part in parts if part]


def _longer_patterns(pattern: str, values: Sequence[str]) -> list[str]:
    """One for each character that may come next, and one for none. Empty if that cannot tell ``values`` apart."""
    stem = pattern.removesuffix("*")
    if stem == pattern or not all(values) or len({value.casefold() for value in values}) < 2:
        return []
    following = {value[len(stem) : len(stem) + 1] for value in values} - {""}
    if following & _NOT_TEXT_IN_A_QUERY:
        return []
    characters = (_CHARACTERS | following) - (_TRIED_IF_SEEN - following)
    longer = [f"{stem}{character}*" for character in sorted(characters)]
    return [stem, *longer] if stem.strip() else longer


def _day(match: Match) -> date | None:
    return parse_date(re.sub(r"[-.]", "", match["StudyDate"]))


def _second(match: Match) -> int | None:
    found = re.fullmatch(r"([01][0-9]|2[0-3])([0-5][0-9])?([0-5][0-9])?(\.[0-9]*)?", match["StudyTime"])
    return int(found[1]) * 3600 + int(found[2] or 0) * 60 + int(found[3] or 0) if found else None


def _clock(second: int) -> str:
    return f"{second // 3600:02}{second // 60 % 60:02}{second % 60:02}"
