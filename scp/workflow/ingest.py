"""From the listener's events to the ledger, in batches: one transaction for all that came of a series meanwhile."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import groupby

from sqlalchemy import select

from mmga.common.plural import counted
from mmga.conf.settings import Settings
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.tables import SenderRow, SeriesRow, StudyRow
from mmga.scp.receive.store_handler import AssociationClosed, AssociationInfo, InstanceStored, too_long
from mmga.scp.storage import spool
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.workflow import corrections, study_state
from mmga.scp.workflow.indexing import index_instances
from mmga.scp.workflow.local_import import ImportWatcher

_BATCH = 500


class Ingest:
    """Enters received instances in the ledger, starting with those that an earlier run left in the spool."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings = settings
        self._ledger = ledger
        self._folder = DataFolder(settings.node.data_dir)
        self.events: deque[InstanceStored | AssociationClosed] = deque(
            InstanceStored(found, None) for found in spool.recover(self._folder.incoming)
        )
        """The listener's threads append to it."""
        self.imports = ImportWatcher(self._folder)
        self.full_series: set[str] = set()
        self.unindexed: list[InstanceStored] = []
        """Those that the ledger could not take yet. Their studies must wait for them."""
        self._open: dict[AssociationInfo, set[int]] = defaultdict(set)

    def reconfigure(self, settings: Settings) -> None:
        """Use ``settings`` from the next step on."""
        if settings.limits.series_instances > self._settings.limits.series_instances:
            self.full_series.clear()
        self._settings = settings

    def step(self) -> bool:
        """Index what has arrived since the last step. Returns whether an association has ended."""
        events = [self.events.popleft() for _ in range(len(self.events))] + self.imports.collect()
        arrivals = self.unindexed + [item for item in events if isinstance(item, InstanceStored)]
        self.unindexed = []
        ended = [item for item in events if isinstance(item, AssociationClosed)]
        stuck: set[str] = set()
        for batch in _batches(arrivals):
            study_uid = batch[0].instance.header.study_uid
            if study_uid in stuck or not self._index(batch):
                stuck.add(study_uid)
                self.unindexed += [InstanceStored(arrival.instance, None) for arrival in batch]
        self._release({study for end in ended for study in self._whole_after(end)})
        corrections.alert_to_strays(self._ledger)
        return bool(ended)

    def _index(self, batch: Sequence[InstanceStored]) -> bool:
        """Enter a batch in the ledger, and move its files. Returns whether both succeeded."""
        instances = [arrival.instance for arrival in batch]
        with self._ledger.begin_logging_errors("index instances", study_uid=instances[0].header.study_uid) as tx:
            instances = [instance for instance in instances if instance.path.exists()]  # The others were erased.
            if not instances:
                return True
            indexed = index_instances(tx, instances, self._folder, self._settings)
            if indexed.series:
                self._record_arrival(tx, indexed.series, batch)
            tx.commit()
            indexed.move_files(self._folder)
            return True
        return False

    def _record_arrival(self, tx: Transaction, series: SeriesRow, batch: Sequence[InstanceStored]) -> None:
        study = series.study
        association = batch[0].association
        sender = batch[0].instance.sender
        study_state.schedule(study, self._settings.timing)
        actor = f"{sender} at {association.address}" if association else sender
        tx.record("received", study, f"{counted(len(batch), 'instance')} of series {series.uid}", actor=actor)
        if (not association or association.watched) and not study.backfill:
            seen = tx.scalar(select(SenderRow).filter_by(ae_title=sender)) or SenderRow(ae_title=sender)
            seen.last_arrival_at = tx.now
            tx.add(seen)
        if series.instance_count > self._settings.limits.series_instances:
            self.full_series.add(series.uid)
            study_state.set_aside(tx, series, too_long(self._settings.limits))
        for arrival in batch:
            if arrival.association:
                self._open[arrival.association].add(study.id)

    def _whole_after(self, end: AssociationClosed) -> set[int]:
        """The studies for which it was the last association, and ended cleanly."""
        brought = self._open.pop(end.association, set())
        return brought.difference(*self._open.values()) if end.complete else set()

    def _release(self, numbers: set[int]) -> None:
        if numbers:
            with self._ledger.begin_logging_errors("release studies", studies=sorted(numbers)) as tx:
                for study in tx.scalars(select(StudyRow).where(StudyRow.id.in_(numbers))):
                    study.released = True
                    study_state.schedule(study, self._settings.timing)


def _batches(arrivals: list[InstanceStored]) -> Iterator[list[InstanceStored]]:
    """Runs that share a header and a source, in however many associations. A study's keep the order of arrival."""
    by_study = defaultdict(list)
    for arrival in arrivals:
        by_study[arrival.instance.header.study_uid].append(arrival)
    for of_study in by_study.values():
        for _, group in groupby(of_study, key=_batch_key):
            run = list(group)
            yield from (run[start : start + _BATCH] for start in range(0, len(run), _BATCH))


def _batch_key(arrival: InstanceStored) -> object:
    instance = arrival.instance
    association = arrival.association
    return instance.header, instance.sender, association and (association.address, association.watched)
