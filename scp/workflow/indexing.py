"""Enter instances in the ledger, under the details that they bear."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import insert, select

from mmga.common.files import make_folder, sync
from mmga.common.plural import counted
from mmga.conf.settings import Settings
from mmga.inference.dicom.identity import name_key_of
from mmga.inference.dicom.reader import read_studies
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import InstanceRow, SeriesRow, StudyRow, StudyState
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.storage.identifiers import SeriesIdentifiers, read_values
from mmga.scp.storage.spool import Instance
from mmga.scp.workflow import backfill_claims, corrections, study_state

_DESCRIPTIVE = (
    "SeriesDescription",
    "SeriesNumber",
    "PatientBirthDate",
    "Manufacturer",
    "ManufacturerModelName",
    "StationName",
)


@dataclass
class IndexResult:
    """What entering some instances did, and what is left to do on disk.

    Files leave the incoming folder only after the commit, so entering again what is still there mends any crash.
    """

    series: SeriesRow | None = None
    """None when all of them were in the ledger already."""
    moves: dict[Path, int] = field(default_factory=dict)
    """The study to which each file goes."""
    replaced: list[str] = field(default_factory=list)

    def move_files(self, folder: DataFolder) -> None:
        """Move the files to their studies, and delete the copies that they replace. Raises :class:`OSError`."""
        study_folders = {study: folder.study(study) for study in set(self.moves.values())}
        for study_folder in study_folders.values():
            make_folder(study_folder)
        for path, study in self.moves.items():
            with suppress(FileNotFoundError):
                path.rename(study_folders[study] / path.name)
        for study_folder in study_folders.values():
            sync(study_folder)  # Before the copies that they replace go.
        if self.series:
            for name in self.replaced:
                (folder.study(self.series.study_id) / name).unlink(missing_ok=True)


def index_instances(
    tx: Transaction, instances: Sequence[Instance], data: DataFolder, settings: Settings
) -> IndexResult:
    """Enter ``instances``, which share a header and a sender, and are in the order of their arrival.

    Then decide anew whose the study's images are. After the commit, call :meth:`IndexResult.move_files`.
    """
    header = instances[0].header
    sender = instances[0].sender
    paths = _latest(instances)
    indexed = IndexResult()
    studies_with_uid = corrections.studies_with_uid(tx, header.study_uid)
    known = _known(tx, studies_with_uid, paths)
    for row in known:
        if row.uid in paths and paths[row.uid].name == row.file:  # It was entered, and only its move is missing.
            indexed.moves[paths.pop(row.uid)] = row.series.study_id

    claim = backfill_claims.find(tx, header.study_uid)
    is_backfill = bool(claim and backfill_claims.claims(claim, sender=sender, series_uid=header.series_uid, now=tx.now))
    if sender == backfill_claims.SENDER and not is_backfill:
        # The study is live by now, or the archive sent another than was asked.
        for path in paths.values():
            path.unlink(missing_ok=True)
        return indexed
    if not paths:
        return indexed

    study = _study_of(header, studies_with_uid) or _new_study(tx, instances[0], backfill=is_backfill)
    study.patient = study.patient.completed_by(header.patient)
    study.patient_name = study.patient_name if name_key_of(study.patient_name) else header.patient_name
    if claim and not is_backfill:
        backfill_claims.go_live(tx, claim, study, sender=sender)
    series = _series(tx, study, header)
    _describe(series, sender, next(iter(paths.values())))
    resent = [row for row in known if row.series is series and row.uid in paths]
    indexed.series = series
    is_live = not settings.node.silent
    indexed.replaced = _enter(tx, series, paths, resent, accession=header.accession, is_live=is_live, data=data)
    indexed.moves |= dict.fromkeys(paths.values(), study.id)
    study.quiet_since = tx.now
    study.released = False
    study.failures = 0

    corrections.decide_accession(tx, series, settings)
    corrections.decide_patients(tx, study.uid, settings)
    is_overruled = study.state is StudyState.CORRECTED
    if is_overruled:
        study_state.settle(tx, study)
    else:
        study_state.reopen(tx, study)
    if is_overruled or header.accession not in ("", series.accession):
        corrections.expect_rest(tx, study, settings)
    return indexed


def _study_of(header: SeriesIdentifiers, studies: Sequence[StudyRow]) -> StudyRow | None:
    """The study whose patient the header does not contradict. Of several, the open one that has the series."""

    def fit(study: StudyRow) -> tuple[bool, bool, bool]:
        has_series = any(series.uid == header.series_uid for series in study.series)
        return study.state is not StudyState.CORRECTED, study.patient == header.patient, has_series

    return max((study for study in studies if study.patient.agrees_with(header.patient)), key=fit, default=None)


def _latest(instances: Sequence[Instance]) -> dict[str, Path]:
    """An instance that was sent twice counts once, as it came last, unless that copy alone is damaged."""
    paths: dict[str, Path] = {}
    for instance in instances:
        earlier = paths.get(instance.sop_uid)
        if not (earlier and _is_worse(instance.path, than=earlier)):
            paths[instance.sop_uid] = instance.path
    for path in {instance.path for instance in instances} - set(paths.values()):
        path.unlink(missing_ok=True)
    return paths


def _is_worse(path: Path, *, than: Path) -> bool:
    """It is cut short or its header is damaged, and the other is sound. No pixel is decoded."""
    return _is_damaged(path) and not _is_damaged(than)


def _is_damaged(path: Path) -> bool:
    _, problems = read_studies([path])
    return bool(problems)


def _describe(series: SeriesRow, sender: str, path: Path) -> None:
    """Note the sender and, from a series' first file, the values that the console shows."""
    if sender not in series.senders:
        series.senders = [*series.senders, sender]
    if series.instance_count:
        return
    values = read_values(path, _DESCRIPTIVE)
    text = {keyword: " ".join(values.get(keyword, ())) for keyword in _DESCRIPTIVE}
    series.description = text["SeriesDescription"]
    series.number = text["SeriesNumber"]
    study = series.study
    study.birth_date = study.birth_date or text["PatientBirthDate"]
    if not (study.manufacturer or study.model or study.station):
        study.manufacturer = text["Manufacturer"]
        study.model = text["ManufacturerModelName"]
        study.station = text["StationName"]


def _known(tx: Transaction, studies_with_uid: Sequence[StudyRow], sop_uids: Iterable[str]) -> list[InstanceRow]:
    series_ids = [series.id for study in studies_with_uid for series in study.series]
    if not series_ids:
        return []
    query = select(InstanceRow).where(InstanceRow.series_id.in_(series_ids), InstanceRow.uid.in_(list(sop_uids)))
    return list(tx.scalars(query))


def _new_study(tx: Transaction, first: Instance, *, backfill: bool) -> StudyRow:
    header = first.header
    study = StudyRow(
        uid=header.study_uid,
        patient=header.patient,
        patient_name=header.patient_name,
        accession=header.accession,
        study_date=header.study_date,
        sender=first.sender,
        backfill=backfill,
        state=StudyState.WAITING,
        first_arrival_at=tx.now,
        quiet_since=tx.now,
    )
    tx.add(study)
    tx.flush()
    return study


def _series(tx: Transaction, study: StudyRow, header: SeriesIdentifiers) -> SeriesRow:
    series = next((series for series in study.series if series.uid == header.series_uid), None)
    if series is None:
        _warn_of_moved_series(tx, study, header.series_uid)
        series = SeriesRow(uid=header.series_uid, accession="")
        study.series.append(series)
        tx.flush()
    series.accessions = _with(_with(series.accessions, series.accession), header.accession)
    series.failures = 0
    series.set_aside = None
    return series


def _warn_of_moved_series(tx: Transaction, study: StudyRow, series_uid: str) -> None:
    """Another patient's study, with another Study Instance UID, has the series too."""
    query = select(StudyRow).join(SeriesRow).where(SeriesRow.uid == series_uid, StudyRow.uid != study.uid)
    for other in tx.scalars(query.where(StudyRow.state != StudyState.CORRECTED).order_by(StudyRow.id)).all():
        if other.patient != study.patient:
            corrections.warn_of_shared_uid(tx, study, other)


def _enter(
    tx: Transaction,
    series: SeriesRow,
    paths: Mapping[str, Path],
    resent: Sequence[InstanceRow],
    *,
    accession: str,
    is_live: bool,
    data: DataFolder,
) -> list[str]:
    """Returns the files that are not needed any more. A damaged copy replaces no sound one."""
    new = dict(paths)
    replaced = []
    damaged = []
    for row in resent:
        path = new.pop(row.uid)
        row.accessions = _with(row.accessions, accession)
        row.came_live = is_live
        if _is_worse(path, than=data.study(series.study_id) / row.file):
            damaged.append(path.name)
        else:
            replaced.append(row.file)
            row.file = path.name
    if damaged:
        detail = (
            f"{counted(len(damaged), 'instance')} of series {series.uid} came again damaged: the sound ones are kept"
        )
        tx.record("copy dropped", series.study, detail)
    if new:
        shared = {"series_id": series.id, "accessions": _with([], accession), "came_live": is_live}
        tx.execute(insert(InstanceRow), [{"uid": uid, "file": path.name, **shared} for uid, path in new.items()])
    series.instance_count += len(new)
    return replaced + damaged


def _with(accessions: list[str], accession: str) -> list[str]:
    return [*accessions, accession] if accession and accession not in accessions else accessions
