"""Make the ledger follow :mod:`mmga.scp.policy.identity`: correct a patient or an order, and alert to stray images."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from sqlalchemy import select

from mmga.conf.settings import Settings
from mmga.scp.ledger.database import Ledger, Transaction
from mmga.scp.ledger.mapping import latest_analysis, stored_sides
from mmga.scp.ledger.tables import DeliveryRow, EventRow, InstanceRow, ReportState, SeriesRow, StudyRow, StudyState
from mmga.scp.policy.identity import Accessions, Copy, SeriesImages, overruled, share_images
from mmga.scp.policy.revision import source_series
from mmga.scp.workflow import hl7_retraction, signing, study_state

_STRAY = "details differ"
_SHARED = "UID shared"


def decide_patients(tx: Transaction, study_uid: str, settings: Settings) -> None:
    """Decide, from the images that are held, which of the studies with this UID are reported."""
    studies = {study.id: study for study in studies_with_uid(tx, study_uid)}
    if len(studies) == 1:
        return
    losers = overruled([_patient_copy(tx, study) for study in studies.values()])
    for number, study in studies.items():
        if number not in losers:
            _hold(tx, study, settings)
    for number, corrector in losers.items():
        study = studies[number]
        if study.state is StudyState.CORRECTED:
            continue
        if corrector is None or (corrector < number and not study.all_reports):  # There is nothing to correct.
            _close(tx, study)
            expect_rest(tx, study, settings)
        else:
            _correct_patient(tx, study, studies[corrector], settings)
    holders = [study for study in studies.values() if study.state is not StudyState.CORRECTED]
    for study in holders[1:]:
        if not tx.scalar(select(EventRow.id).filter_by(study_id=study.id, action=_SHARED).limit(1)):
            warn_of_shared_uid(tx, study, holders[0])


def studies_with_uid(tx: Transaction, study_uid: str) -> list[StudyRow]:
    """One study for each patient under whose details images with this UID came, the oldest first."""
    return list(tx.scalars(select(StudyRow).filter_by(uid=study_uid).order_by(StudyRow.id)))


def warn_of_shared_uid(tx: Transaction, study: StudyRow, other: StudyRow) -> None:
    """Both studies stay, since either may be the one that is right."""
    advice = f"study {other.id} ({other.uid}) has its study or series UID, under other patient details"
    is_sent = not all(each.backfill and each.claim and not each.claim.send_to for each in (study, other))
    tx.record(_SHARED, study, f"{advice}: check that both are reported in the right place", alert=is_sent)


def _patient_copy(tx: Transaction, study: StudyRow) -> Copy:
    analyses = filter(None, [latest_analysis(tx, study), study.issued.analysis if study.issued else None])
    used = [set(source_series(stored_sides(analysis))) for analysis in analyses]
    is_current = study.state is not StudyState.CORRECTED
    return Copy(
        study.id,
        {series.uid: SeriesImages(_sop_uids(tx, series), series.purged_count, series.id) for series in study.series},
        used_series=set.union(*used) if used else None,
        is_current=is_current,
        is_reported=is_current and study.issued is not None,
        is_anonymous=not study.patient.id,
        corrected_away=study.corrected_away,
    )


def _sop_uids(tx: Transaction, series: SeriesRow) -> frozenset[str]:
    return frozenset(tx.scalars(select(InstanceRow.uid).filter_by(series_id=series.id)))


def _hold(tx: Transaction, study: StudyRow, settings: Settings) -> None:
    """Open a study again that was overruled, if it has images to analyse."""
    if study.state is StudyState.CORRECTED and study.has_images:
        _end_stray_alerts(tx, study)
        study_state.reopen(tx, study)
        study_state.schedule(study, settings.timing)


def _close(tx: Transaction, study: StudyRow) -> None:
    study_state.drop_draft(study)
    study.revision += 1
    study.set_verdict(None)
    signing.make_void(tx, study)
    study_state.conclude(tx, study, StudyState.CORRECTED)


def _correct_patient(tx: Transaction, wrong: StudyRow, right: StudyRow, settings: Settings) -> None:
    if wrong.published and right.issued:  # Or a retraction would be the last word on an order that they share.
        right.reissue = True
        study_state.reopen(tx, right)
        study_state.schedule(right, settings.timing)
    _link(tx, wrong, right)
    wrong.corrected_away = wrong.issued is not None
    set_misfiled(tx, wrong, f"its images are another patient's, and are now study {right.id}", settings)
    if {series.uid for series in wrong.series} - {series.uid for series in right.series}:
        tx.record("study closed", wrong, f"some of its series have not come again as study {right.id}")
    _close(tx, wrong)


def _link(tx: Transaction, wrong: StudyRow, right: StudyRow) -> None:
    """Put ``wrong`` and what it corrected behind ``right``, which may itself have been among those."""
    chain = list(dict.fromkeys([right, *wrong.lineage, *right.lineage]))
    for study in chain:
        study.corrects = None
    tx.flush()  # SQLAlchemy cannot turn a link around in one step.
    for study, earlier in pairwise(chain):
        study.corrects = earlier


def accessions_of(study: StudyRow) -> Accessions:
    """The accession numbers that hold for the study's series."""
    series = [(each.uid, each.accession, each.image_count) for each in study.series]
    return Accessions.of(series, former=study.former_accessions)


def decide_accession(tx: Transaction, series: SeriesRow, settings: Settings) -> None:
    """Decide, from the images that are held, which of the accession numbers under which ``series`` came holds."""
    study = series.study
    before = series.accession
    is_reported = bool(before) and before == study.accession and series.uid in reported_series(study)
    numbers = [number for number in series.accessions if number not in study.former_accessions]
    if len(numbers) > 1:
        losers = overruled(_accession_copies(tx, series, numbers, is_reported=is_reported))
        numbers = [number for index, number in enumerate(numbers) if index not in losers]
    if numbers and before not in numbers:
        series.accession = numbers[0]
        if is_reported:
            study.former_accessions = [*study.former_accessions, before]
        if before and study.state is not StudyState.CORRECTED:
            _end_stray_alerts(tx, study)
    _follow_accession(tx, study, settings)


def _accession_copies(tx: Transaction, series: SeriesRow, numbers: Sequence[str], *, is_reported: bool) -> list[Copy]:
    """A report was made from all the series' images, so only all of them correct its number."""
    sop_uids = defaultdict(set)
    for sop_uid, came_under in tx.execute(
        select(InstanceRow.uid, InstanceRow.accessions).filter_by(series_id=series.id)
    ):
        for number in came_under:
            sop_uids[number].add(sop_uid)
    copies = []
    for index, number in enumerate(numbers):
        is_current = number == series.accession
        held = _sop_uids(tx, series) if is_current and is_reported else frozenset(sop_uids[number])
        images = SeriesImages(held, series.purged_count if is_current else 0, index)
        copies.append(Copy(index, {series.uid: images}, is_current=is_current))
    return copies


def reported_series(study: StudyRow) -> list[str]:
    """The UIDs of the series that the study's report was made from. One that assessed nothing speaks for them all."""
    if not study.issued:
        return []
    return source_series(stored_sides(study.issued.analysis)) or [series.uid for series in study.series]


def _follow_accession(tx: Transaction, study: StudyRow, settings: Settings) -> None:
    report = study.issued
    used = source_series(stored_sides(report.analysis)) if report else []
    accession = accessions_of(study).for_report(used)
    if study.accession or not report:  # One that a report lacks is added by the next report.
        set_accession(tx, study, accession, settings)


def set_accession(tx: Transaction, study: StudyRow, accession: str, settings: Settings) -> None:
    """Give the study an accession number. A report that bears another is taken back."""
    report = study.issued
    if study.accession not in ("", accession) and report and report.state is ReportState.CURRENT:
        set_misfiled(tx, study, "its images have another accession number now", settings)
    study.accession = accession


def set_misfiled(tx: Transaction, study: StudyRow, why: str, settings: Settings) -> None:
    """Cancel the study's unsent reports, retract its HL7 messages, and alert the admin to what was delivered."""
    reports = [report for report in study.reports if report.state in (ReportState.CURRENT, ReportState.REPLACED)]
    sent = [delivery for report in reports for delivery in report.deliveries if delivery.sends]
    tx.record("identity corrected", study, ". ".join([why, *_remedies(sent)]), alert=bool(sent))
    for report in reports:
        study_state.supersede(tx, report, ReportState.MISFILED)
    hl7_retraction.queue(tx, study, reports, settings.effective_destinations)


def _remedies(misfiled: Sequence[DeliveryRow]) -> list[str]:
    """What the admin must do about these deliveries. An HL7 receiver got a message, and has no SR to remove."""
    stored = [f"SR {_sr_uid(each)} at {each.destination}" for each in misfiled if not each.receiver]
    hl7_names = sorted({each.destination for each in misfiled if each.receiver})
    remedies = []
    if stored:
        remedies.append(f"Remove what was filed under the old details, with its images: {', '.join(stored)}")
    if hl7_names:
        remedies.append(f"Check that the HL7 result under the old details no longer shows at {', '.join(hl7_names)}")
    return remedies


def _sr_uid(delivery: DeliveryRow) -> str:
    return delivery.plain_uid or str(delivery.report.variant(delivery.destination).citation["sop_instance_uid"])


def confirm_patient(tx: Transaction, study: StudyRow, settings: Settings) -> None:
    """On an admin's word, report the images that ``study`` holds, and close each study that shares them."""
    own = _patient_copy(tx, study)
    study.corrected_away = False
    _hold(tx, study, settings)
    for other in studies_with_uid(tx, study.uid):
        if other is not study and share_images(own, _patient_copy(tx, other)):
            if other.state is not StudyState.CORRECTED:
                _correct_patient(tx, other, study, settings)
            other.corrected_away = True
            _end_stray_alerts(tx, other)


def confirm_accession(tx: Transaction, study: StudyRow, accession: str, settings: Settings) -> None:
    """On an admin's word, report the study under ``accession``, and under no other number that it has come with."""
    seen = {number for series in study.series for number in (series.accession, *series.accessions)}
    study.former_accessions = sorted({*study.former_accessions, *seen} - {accession, ""})
    for series in study.series:
        if accession in series.accessions:
            series.accession = accession
    _follow_accession(tx, study, settings)
    _end_stray_alerts(tx, study)


def expect_rest(tx: Transaction, study: StudyRow, settings: Settings) -> None:
    """Images came under details that do not hold. The admin is alerted, unless the rest comes and makes them hold."""
    study.stray_due_at = tx.now + settings.timing.wait_s


def alert_to_strays(ledger: Ledger) -> None:
    """Alert the admin to each study for which :func:`expect_rest` has waited in vain."""
    with ledger.begin_logging_errors("alert to stray images") as tx:
        for study in tx.scalars(select(StudyRow).where(StudyRow.stray_due_at <= tx.now)).all():
            _end_stray_alerts(tx, study)
            is_sent = not study.backfill or any(each.published for each in studies_with_uid(tx, study.uid))
            tx.record(_STRAY, study, _stray_advice(study), alert=is_sent)


def _stray_advice(study: StudyRow) -> str:
    command = f"mmga confirm-details {study.id}"
    if study.state is not StudyState.CORRECTED:
        what = "images came with another accession number than their series has"
        return f"{what}, and changed nothing. If that number is right, run `{command} --accession NUMBER`"
    if study.corrected_away:
        what = "images came under patient details that were corrected away"
        return f"{what}, and changed nothing. If those details are right, run `{command}`"
    what = "images of another study with this UID came under other patient details"
    return f"{what}, and changed nothing. If those details are right, send the whole study and run `{command}`"


def _end_stray_alerts(tx: Transaction, study: StudyRow) -> None:
    study.stray_due_at = None
    for event in tx.scalars(select(EventRow).filter_by(study_id=study.id, action=_STRAY, alert=True)):
        event.alert = False
