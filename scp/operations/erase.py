"""Remove a patient from the ledger and the data folder, whether the node is running or not."""

import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select

from mmga.common.errors import MmgaError
from mmga.common.os_user import local_user
from mmga.common.patient import Patient
from mmga.conf.destinations import FolderDestination
from mmga.conf.settings import Settings
from mmga.scp.ledger.connect import ledger_of
from mmga.scp.ledger.database import Ledger, Transaction, open_ledger
from mmga.scp.ledger.erased_studies import ErasedStudyRow, note_erased
from mmga.scp.ledger.node_state import Clock
from mmga.scp.ledger.signing_tables import FollowUpRow, FollowUpState
from mmga.scp.ledger.study_deletion import clear_deleted_rows, delete_studies, strike_from_audit_trail
from mmga.scp.ledger.tables import UNSENT_STATES, StudyRow, StudyState
from mmga.scp.storage.data_dir import SPOOLED, DataFolder
from mmga.scp.storage.identifiers import HeaderError
from mmga.scp.storage.pause import paused
from mmga.scp.storage.spool import read_instance
from mmga.scp.workflow.corrections import studies_with_uid


@dataclass(frozen=True)
class StudyToErase:
    id: int
    study_uid: str
    patient_id: str
    """It differs from the one that was asked for if the patient's images once came under other details."""
    patient_name: str
    study_date: str
    accession: str


@dataclass(frozen=True)
class Erasure:
    """What is held of a patient, or was until it was erased."""

    studies: list[StudyToErase]
    other_files: int
    """Received images that are not in the ledger yet, and reports in the results folder."""
    unsent: int
    """Deliveries that will never be made."""
    open_follow_ups: int
    out_of_reach: list[str]
    """The places from which someone else must remove the patient."""

    @property
    def is_empty(self) -> bool:
        return not (self.studies or self.other_files)


class _Owner(NamedTuple):
    """Whose a file is, by its header."""

    patient: Patient
    study_uid: str


class _ReportFolder(NamedTuple):
    """One state of a report's folder. Its time changes when a file comes or goes."""

    path: Path
    inode: int
    modified_ns: int


@dataclass(frozen=True)
class _Wanted:
    patient_id: str
    issuer: str | None

    def is_patient(self, patient_id: str, issuer: str) -> bool:
        """With no issuer named, any will do."""
        return patient_id == self.patient_id and self.issuer in (None, issuer)

    def require_one_person(self, found: Iterable[Patient]) -> None:
        """Raise :class:`MmgaError` if no issuer is named, and several among ``found`` use the ID."""
        issuers = sorted({patient.issuer for patient in found if patient.id == self.patient_id} - {""})
        if self.issuer is None and len(issuers) > 1:
            raise MmgaError(f"this Patient ID has several issuers, so it may be several people. Name one of {issuers}")


def preview_erasure(settings: Settings, patient_id: str, *, issuer: str | None = None) -> Erasure:
    """Return what :func:`erase` would remove, and change nothing. It raises as that does."""
    wanted = _wanted(patient_id, issuer)
    with _ledger(settings, time.time, writing=False) as ledger, ledger.begin() as tx:
        studies = _studies_of(tx, wanted)
        return _describe(tx, settings, studies, _other_files(settings, wanted, studies, {}))


def erase(
    settings: Settings,
    patient_id: str,
    *,
    issuer: str | None = None,
    actor: str | None = None,
    clock: Clock = time.time,
) -> Erasure:
    """Remove all that is held of a patient, and return what that was. A running node pauses meanwhile.

    Running it again finishes an erasure that was cut short. Raises :class:`MmgaError` if the ID is blank, if several
    issuers use it and none is named, or if something could not be removed.
    """
    wanted = _wanted(patient_id, issuer)
    folder = DataFolder(settings.node.data_dir)
    known = dict(_reports(settings, {}))  # Before the pause, which then need read only the newer ones.
    with _ledger(settings, clock, writing=True) as ledger, paused(settings):
        with ledger.begin() as tx:
            studies = _studies_of(tx, wanted)
        files = _other_files(settings, wanted, studies, known)  # It may take long, so the ledger is not held.
        with ledger.begin() as tx:
            studies = _studies_of(tx, wanted)
            erasure = _describe(tx, settings, studies, files)
            _delete_rows(tx, studies)
            for uid in set(files.values()) - {study.uid for study in studies}:
                note_erased(tx, uid, None)
            if not erasure.is_empty:
                detail = f"studies: {len(studies)}, other files: {len(files)}, unsent deliveries: {erasure.unsent}"
                tx.record("patient erased", None, detail, actor=actor or local_user())
            numbers = set(tx.scalars(select(ErasedStudyRow.number)))
        try:
            _delete_files(folder, list(files), numbers)
            clear_deleted_rows(ledger)
            _erase_from_moved_ledger(folder, wanted)
        except (MmgaError, OSError) as error:
            raise MmgaError(f"the erasure is not complete: {error}. Put that right, and erase again") from None
    return erasure


def _wanted(patient_id: str, issuer: str | None) -> _Wanted:
    if not patient_id.strip() or not f"{patient_id.strip()}{issuer or ''}".isprintable():
        raise MmgaError("give the Patient ID as the console shows it")
    return _Wanted(patient_id.strip(), None if issuer is None else issuer.strip())


@contextmanager
def _ledger(settings: Settings, clock: Clock, *, writing: bool) -> Iterator[Ledger]:
    if not DataFolder(settings.node.data_dir).has_ledger():
        raise MmgaError(f"no node has run in data_dir {settings.node.data_dir}")
    with ledger_of(settings, clock=clock, writing=writing) as ledger:
        yield ledger


def _studies_of(tx: Transaction, wanted: _Wanted) -> list[StudyRow]:
    """The studies under the patient's ID, and those that hold the patient's images under wrong details."""
    with_id = tx.scalars(select(StudyRow).filter_by(patient_id=wanted.patient_id)).all()
    wanted.require_one_person(study.patient for study in with_id)
    own = [study for study in with_id if wanted.is_patient(study.patient.id, study.patient.issuer)]
    found = set(own)
    for study in own:
        if study.state is not StudyState.CORRECTED:
            others = [other for other in studies_with_uid(tx, study.uid) if other not in own]
            is_only_holder = all(other.state is StudyState.CORRECTED for other in others)
            found.update(others if is_only_holder else study.lineage)
    return sorted(found, key=lambda study: study.id)


def _other_files(
    settings: Settings, wanted: _Wanted, studies: Sequence[StudyRow], known: Mapping[_ReportFolder, _Owner]
) -> dict[Path, str]:
    """The patient's files that the ledger does not list, each with its Study Instance UID. Their headers tell."""
    filed_as = {(study.uid, study.patient.id) for study in studies}

    def is_wanted(owner: _Owner) -> bool:
        patient = owner.patient
        return wanted.is_patient(patient.id, patient.issuer) or (owner.study_uid, patient.id) in filed_as

    found: dict[Path, _Owner] = {}
    for path in _spooled(DataFolder(settings.node.data_dir)):
        owner = _owner([path])
        if owner and is_wanted(owner):
            found[path] = owner
    for report, owner in _reports(settings, known):
        if is_wanted(owner):
            found |= dict.fromkeys(report.path.iterdir(), owner)
    wanted.require_one_person([*(study.patient for study in studies), *(owner.patient for owner in found.values())])
    return {path: owner.study_uid for path, owner in found.items()}


def _reports(settings: Settings, known: Mapping[_ReportFolder, _Owner]) -> Iterator[tuple[_ReportFolder, _Owner]]:
    """Each report in the results folders. No file is read of one that is ``known``, and has not changed since."""
    for results in _result_folders(settings):
        for path in results.glob("study-*/report-*/"):
            with suppress(FileNotFoundError):  # Whoever reads the results may take them away.
                status = path.stat()
                report = _ReportFolder(path, status.st_ino, status.st_mtime_ns)
                owner = known.get(report) or _owner(path.iterdir())
                if owner:
                    yield report, owner


def _spooled(folder: DataFolder) -> list[Path]:
    return [*folder.incoming.glob(SPOOLED), *folder.handed.glob(f"*/{SPOOLED}")]


def _result_folders(settings: Settings) -> set[Path]:
    """The default one may hold reports from before a destination was set."""
    root = settings.node.data_dir
    named = {each.path for each in settings.destinations if isinstance(each, FolderDestination)}
    return {root / "results", *(path for path in named if path.is_relative_to(root))}


def _owner(paths: Iterable[Path]) -> _Owner | None:
    """By the first of the files that has a header."""
    for path in paths:
        with suppress(HeaderError, FileNotFoundError, IsADirectoryError):
            header = read_instance(path).header
            return _Owner(header.patient, header.study_uid)
    return None


def _describe(tx: Transaction, settings: Settings, studies: Sequence[StudyRow], files: dict[Path, str]) -> Erasure:
    deliveries = [delivery for study in studies for report in study.reports for delivery in report.deliveries]
    inside = _result_folders(settings)
    erased_at = {
        each.name
        for each in settings.effective_destinations
        if isinstance(each, FolderDestination) and each.path in inside
    }
    sent_to = sorted({delivery.destination for delivery in deliveries if delivery.sends} - erased_at)
    out_of_reach = [f"the reports that were sent to {name}" for name in sent_to]
    out_of_reach += ["the images in the PACS", "backups and exports", "the node's log, which has the studies' UIDs"]
    if settings.cluster.database_url:
        out_of_reach.append("PostgreSQL's write-ahead log, its archive and any replica")
    follow_ups = select(FollowUpRow.id).where(FollowUpRow.study_id.in_([study.id for study in studies]))
    return Erasure(
        [StudyToErase(it.id, it.uid, it.patient.id, it.patient_name, it.study_date, it.accession) for it in studies],
        other_files=len(files),
        unsent=sum(delivery.state in UNSENT_STATES for delivery in deliveries),
        open_follow_ups=len(tx.scalars(follow_ups.filter_by(state=FollowUpState.OPEN)).all()),
        out_of_reach=out_of_reach,
    )


def _delete_rows(tx: Transaction, studies: Sequence[StudyRow]) -> None:
    delete_studies(tx, studies)
    strike_from_audit_trail(tx, {study.uid for study in studies})


def _delete_files(folder: DataFolder, files: Sequence[Path], erased_numbers: set[int | None]) -> None:
    for path in files:
        path.unlink(missing_ok=True)
    for report in {path.parent for path in files if path.parent.name.startswith("report-")}:
        report.rmdir()
        with suppress(OSError):  # It may have another patient's reports.
            report.parent.rmdir()
    for path in folder.study(0).parent.glob("*"):
        if path.name.isdecimal() and int(path.name) in erased_numbers:
            shutil.rmtree(path)
    for job in folder.jobs.glob("*/"):  # In a pause none is under way.
        shutil.rmtree(job)
    if not folder.is_locked():
        for path in _spooled(folder):
            if path.suffix == ".part" and not _owner([path]):  # It may be anyone's, and was never acknowledged.
                path.unlink(missing_ok=True)


def _erase_from_moved_ledger(folder: DataFolder, wanted: _Wanted) -> None:
    """The move to PostgreSQL leaves the old ledger behind."""
    path = Path(f"{folder.ledger}.moved")
    if path.exists():
        with open_ledger(path) as ledger:
            with ledger.begin() as tx:
                _delete_rows(tx, _studies_of(tx, wanted))
            clear_deleted_rows(ledger)
