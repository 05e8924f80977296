"""An HL7 message that went to the wrong patient or order is taken back there, through the outbox."""

from collections.abc import Iterator, Sequence

from mmga.conf.destinations import Destination, Hl7Destination
from mmga.scp import studies
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import DeliveryRow, DeliveryState, ReportRow, StudyRow


def queue(ledger: Transaction, study: StudyRow, misfiled: Sequence[ReportRow], outlets: Sequence[Destination]) -> None:
    """While ``study`` still bears the old details. They are copied, since the report's files may be gone."""
    order = {
        "PatientID": study.patient.id,
        "IssuerOfPatientID": study.patient.issuer,
        "PatientName": study.patient_name,
        "PatientBirthDate": study.birth_date,
        "AccessionNumber": study.accession,
        "StudyDate": study.study_date,
        "StudyInstanceUID": study.uid,
    }
    for name in (outlet.name for outlet in outlets if isinstance(outlet, Hl7Destination)):
        if sent := [report for report in misfiled if _has_left(report, name)]:
            now, pending = ledger.now, DeliveryState.PENDING
            delivery = DeliveryRow(destination=name, state=pending, owed_since=now, due_at=now, retracts=order)
            sent[-1].deliveries.append(delivery)
            ledger.record("retraction queued", study, f"report {sent[-1].id} at {name}")


def is_needless(retraction: DeliveryRow) -> bool:
    """The message was on its way when the correction came, and never left."""
    return not any(_has_left(report, retraction.destination) for report in retraction.report.study.reports)


def yield_to(ledger: Transaction, delivered: DeliveryRow) -> None:
    """A retraction that failed must not follow the right result to the same accession number, and wipe that out."""
    study = delivered.report.study
    for late in _owed(study, delivered.destination):
        if late.retracts and late.retracts["AccessionNumber"] == study.accession:
            late.state, wrong = DeliveryState.CANCELLED, late.report.study
            advice = f"{late.destination} took the corrected result first: check there for one under the old details"
            ledger.record("not retracted", wrong, f"report {late.report_id}: {advice}", alert=True)
            studies.settle(ledger, wrong)


def _has_left(report: ReportRow, destination: str) -> bool:
    return any(each.sends and each.destination == destination and not each.retracts for each in report.deliveries)


def _owed(study: StudyRow | None, destination: str) -> Iterator[DeliveryRow]:
    while study:
        for delivery in (delivery for report in study.reports for delivery in report.deliveries):
            if delivery.destination == destination and delivery.state in (DeliveryState.PENDING, DeliveryState.EXPIRED):
                yield delivery
        study = study.corrects
