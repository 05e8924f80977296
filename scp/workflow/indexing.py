"""Enter instances in the ledger under the right patient, and notice when an identity was corrected."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import insert, select

from mmga.common.files import make_folder, sync
from mmga.conf.destinations import Destination
from mmga.inference.dicom.reader import read_studies
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import DeliveryRow, InstanceRow, ReportState, SeriesRow, StudyRow, StudyState
from mmga.scp.storage.data_dir import DataFolder
from mmga.scp.storage.identifiers import SeriesIdentifiers, read_values
from mmga.scp.storage.spool import Instance
from mmga.scp.workflow import backfill_claims, hl7_retraction, study_state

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
    tx: Transaction, instances: Sequence[Instance], data: DataFolder, destinations: Sequence[Destination] = ()
) -> IndexResult:
    """Enter ``instances``, which share a header and a sender, and are in the order of their arrival.

    After the commit, call :meth:`IndexResult.move_files`. ``destinations`` get any retraction that a correction needs.
    """
    header = instances[0].header
    sender = instances[0].sender
    paths = _latest(instances)
    indexed = IndexResult()
    studies_with_uid = list(tx.scalars(select(StudyRow).filter_by(uid=header.study_uid)))
    known = _known(tx, studies_with_uid, paths)
    for row in known:
        if row.uid in paths and paths[row.uid].name == row.file:  # It was entered, and only its move is missing.
            indexed.moves[paths.pop(row.uid)] = row.series.study_id
    _drop_damaged_copies(tx, paths, known, header, data)

    claim = backfill_claims.find(tx, header.study_uid)
    is_backfill = bool(claim and backfill_claims.claims(claim, sender=sender, series_uid=header.series_uid, now=tx.now))
    if sender == backfill_claims.SENDER and not is_backfill:
        # The study is live by now, or the archive sent another than was asked.
        for path in paths.values():
            path.unlink(missing_ok=True)
        return indexed
    if not paths:
        return indexed

    known = [row for row in known if row.uid in paths]
    studies_with_uid = [study for study in studies_with_uid if study.state is not StudyState.CORRECTED]
    study = next((study for study in studies_with_uid if study.patient == header.patient), None)
    if study is None:
        study = _new_study(tx, instances[0], backfill=is_backfill)
    if claim and not is_backfill:
        backfill_claims.go_live(tx, claim, study, sender=sender)
    for other in studies_with_uid:
        loses_id = other.patient.id and not study.patient.id  # As in an anonymised copy, which corrects nothing.
        if other is not study and not loses_id and _had(other, known, header):
            _correct_patient(tx, other, study, destinations)
    if all(series.uid != header.series_uid for series in study.series):
        _warn_of_shared_uids(tx, study, header)

    series = _series(tx, study, header, destinations)
    _describe(series, sender, next(iter(paths.values())))
    indexed.series = series
    indexed.replaced = _enter(tx, series, paths, [row for row in known if row.series is series])
    indexed.moves |= dict.fromkeys(paths.values(), study.id)
    study.quiet_since = tx.now
    study.released = False
    study.failures = 0
    study_state.reopen(tx, study)
    return indexed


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


def _drop_damaged_copies(
    tx: Transaction,
    paths: dict[str, Path],
    known: Sequence[InstanceRow],
    header: SeriesIdentifiers,
    data: DataFolder,
) -> None:
    """A damaged copy replaces no sound one, unless it corrects the details."""
    kept_in = []
    for row in known:
        series = row.series
        study = row.series.study
        same = (study.patient, series.uid, series.accession) == (header.patient, header.series_uid, header.accession)
        resent = same and row.uid in paths and study.state is not StudyState.CORRECTED
        if resent and _is_worse(paths[row.uid], than=data.study(study.id) / row.file):
            paths.pop(row.uid).unlink(missing_ok=True)
            kept_in.append(study)
    if kept_in:
        detail = f"{len(kept_in)} instances of series {header.series_uid} came again damaged: the sound ones are kept"
        tx.record("copy dropped", kept_in[0], detail)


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


def _had(study: StudyRow, known: Sequence[InstanceRow], header: SeriesIdentifiers) -> bool:
    """Whether it had these very images. After a purge only its series are remembered."""
    if any(row.series.study is study for row in known):
        return True
    return study.purged_at is not None and any(series.uid == header.series_uid for series in study.series)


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


def _warn_of_shared_uids(tx: Transaction, study: StudyRow, header: SeriesIdentifiers) -> None:
    """Before its first image of a series. The other patient's study stays, since it may be the one that is right."""
    sharing = {*tx.scalars(select(StudyRow).join(SeriesRow).where(SeriesRow.uid == header.series_uid))}
    if not study.series:
        sharing.update(tx.scalars(select(StudyRow).filter_by(uid=study.uid)))
    for other in sorted(sharing, key=lambda other: other.id):
        if other.patient != study.patient and other.state is not StudyState.CORRECTED:
            advice = f"study {other.id} ({other.uid}) has its study or series UID, under other patient details"
            is_sent = not all(each.backfill and each.claim and not each.claim.send_to for each in (study, other))
            tx.record("UID shared", study, f"{advice}: check that both are reported in the right place", alert=is_sent)


def _series(
    tx: Transaction, study: StudyRow, header: SeriesIdentifiers, destinations: Sequence[Destination]
) -> SeriesRow:
    series = next((series for series in study.series if series.uid == header.series_uid), None)
    if series is None:
        series = SeriesRow(uid=header.series_uid, accession=header.accession)
        study.series.append(series)
        tx.flush()
    elif series.accession == study.accession and header.accession != study.accession:
        _set_misfiled(tx, study, "its images came again with another accession number", destinations)
        study.accession = header.accession
    series.accession = header.accession
    series.failures = 0
    series.set_aside = None
    return series


def _enter(tx: Transaction, series: SeriesRow, paths: Mapping[str, Path], resent: list[InstanceRow]) -> list[str]:
    """Returns the files that are replaced."""
    replaced = [row.file for row in resent]
    new = dict(paths)
    for row in resent:
        row.file = new.pop(row.uid).name
    if new:
        rows = [{"series_id": series.id, "uid": uid, "file": path.name} for uid, path in new.items()]
        tx.execute(insert(InstanceRow), rows)
    series.instance_count += len(new)
    return replaced


def _correct_patient(tx: Transaction, wrong: StudyRow, right: StudyRow, destinations: Sequence[Destination]) -> None:
    right.corrects = right.corrects or wrong
    study_state.drop_draft(wrong)
    wrong.revision += 1
    wrong.set_verdict(None)
    _set_misfiled(tx, wrong, f"its images came again as another patient's, and are now study {right.id}", destinations)
    if len(wrong.series) > 1:
        advice = "if only some of its series were another patient's, send the rest again to have them reported"
        tx.record("study closed", wrong, advice, alert=not wrong.backfill or wrong.published is not None)
    study_state.conclude(tx, wrong, StudyState.CORRECTED)


def _set_misfiled(tx: Transaction, study: StudyRow, why: str, destinations: Sequence[Destination]) -> None:
    reports = [report for report in study.reports if report.state in (ReportState.CURRENT, ReportState.REPLACED)]
    sent = [
        f"SR {_sr_uid(delivery)} at {delivery.destination}"
        for report in reports
        for delivery in report.deliveries
        if delivery.sends
    ]
    remedy = f". Remove what was filed under the old details, with its images: {', '.join(sent)}" if sent else ""
    tx.record("identity corrected", study, why + remedy, alert=bool(sent))
    for report in reports:
        study_state.supersede(tx, report, ReportState.MISFILED)
    hl7_retraction.queue(tx, study, reports, destinations)


def _sr_uid(delivery: DeliveryRow) -> str:
    return delivery.plain_uid or str(delivery.report.variant(delivery.destination).citation["sop_instance_uid"])
