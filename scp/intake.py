"""From the listener's news to the ledger, in batches: one transaction for all that came of a series meanwhile."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import groupby

from sqlalchemy import select

from mmga.conf.settings import Settings
from mmga.scp import spool, studies
from mmga.scp.filing import enter_instances
from mmga.scp.folders import DataFolder
from mmga.scp.hand_in import Collector
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.tables import SenderRow, SeriesRow, StudyRow
from mmga.scp.reception import Arrived, Ended, Link, too_long

_BATCH = 500


class Intake:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings, self._ledger = settings, ledger
        self._folder = DataFolder(settings.node.data_dir)
        self.news: deque[Arrived | Ended] = deque(
            Arrived(found, None) for found in spool.recover(self._folder.incoming)
        )
        """The listener's threads append to it."""
        self.handed = Collector(self._folder)
        self.full_series: set[str] = set()
        self.unfiled: list[Arrived] = []
        """Those that the ledger could not take yet. Their studies must wait for them."""
        self._open: dict[Link, set[int]] = defaultdict(set)

    def step(self) -> bool:
        """Returns whether an association had ended."""
        news = [self.news.popleft() for _ in range(len(self.news))] + self.handed.collect()
        arrivals, self.unfiled = self.unfiled + [item for item in news if isinstance(item, Arrived)], []
        ended = [item for item in news if isinstance(item, Ended)]
        stuck: set[str] = set()
        for batch in _batches(arrivals):
            study_uid = batch[0].instance.header.study_uid
            if study_uid in stuck or not self._file(batch):
                stuck.add(study_uid)
                self.unfiled += [Arrived(arrival.instance, None) for arrival in batch]
        self._release({study for end in ended for study in self._whole_after(end)})
        return bool(ended)

    def _file(self, batch: Sequence[Arrived]) -> bool:
        with self._ledger.attempt() as ledger:
            instances = [arrival.instance for arrival in batch]
            filing = enter_instances(ledger, instances, self._folder, self._settings.outlets)
            if filing.series:
                self._note(ledger, filing.series, batch)
            ledger.commit()
            filing.move_files(self._folder)
            return True
        return False

    def _note(self, ledger: Transaction, series: SeriesRow, batch: Sequence[Arrived]) -> None:
        study, link, sender = series.study, batch[0].link, batch[0].instance.sender
        studies.schedule(study, self._settings.timing)
        actor = f"{sender} at {link.address}" if link else sender
        ledger.record("received", study, f"{len(batch)} instances of series {series.uid}", actor=actor)
        if (not link or link.watched) and not study.backfill:
            seen = ledger.scalar(select(SenderRow).filter_by(ae_title=sender)) or SenderRow(ae_title=sender)
            seen.last_arrival_at = ledger.now
            ledger.add(seen)
        if series.instance_count > self._settings.limits.series_instances:
            self.full_series.add(series.uid)
            studies.set_aside(ledger, series, too_long(self._settings.limits))
        for arrival in batch:
            if arrival.link:
                self._open[arrival.link].add(study.id)

    def _whole_after(self, end: Ended) -> set[int]:
        """The studies for which it was the last association, and ended cleanly."""
        brought = self._open.pop(end.link, set())
        return brought.difference(*self._open.values()) if end.complete else set()

    def _release(self, numbers: set[int]) -> None:
        if numbers:
            with self._ledger.attempt() as ledger:
                for study in ledger.scalars(select(StudyRow).where(StudyRow.id.in_(numbers))):
                    study.released = True
                    studies.schedule(study, self._settings.timing)


def _batches(arrivals: list[Arrived]) -> Iterator[list[Arrived]]:
    """Runs that share a header and a source, in however many associations. A study's keep the order of arrival."""
    by_study = defaultdict(list)
    for arrival in arrivals:
        by_study[arrival.instance.header.study_uid].append(arrival)
    for of_study in by_study.values():
        for _, group in groupby(of_study, key=_likeness):
            run = list(group)
            yield from (run[start : start + _BATCH] for start in range(0, len(run), _BATCH))


def _likeness(arrival: Arrived) -> object:
    instance, link = arrival.instance, arrival.link
    return instance.header, instance.sender, link and (link.address, link.watched)
