"""An HL7 message that went to the wrong patient or order is taken back there, through the outbox."""

from collections.abc import Iterator, Sequence

from mmga.conf.destinations import Destination, Hl7Destination
from mmga.scp import recipients, studies
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import DeliveryRow, DeliveryState, Edition, ReportRow, StudyRow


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
    for outlet in outlets:
        sent = [each.report for each in _messages(study, outlet, outlets) if each.report in misfiled]
        if sent and not recipients.obstacle(outlet, study):
            now, pending = ledger.now, DeliveryState.PENDING
            delivery = DeliveryRow(destination=outlet.name, state=pending, owed_since=now, due_at=now, retracts=order)
            sent[0].deliveries.append(delivery)
            ledger.record("retraction queued", study, f"report {sent[0].id} at {outlet.name}")


def taken_back(retraction: DeliveryRow, outlet: Destination, outlets: Sequence[Destination]) -> Edition | None:
    """None if the message was on its way when the correction came, and never left."""
    for each in _messages(retraction.report.study, outlet, outlets):
        if each.report_id <= retraction.report_id:
            return each.report.edition(each.destination)
    return None


def yield_to(ledger: Transaction, delivered: DeliveryRow) -> None:
    """A retraction that failed must not follow the right result to the same accession number, and wipe that out."""
    study = delivered.report.study
    for late in _owed(study, delivered.destination):
        if late.retracts and late.retracts["AccessionNumber"] == study.accession:
            late.state, wrong = DeliveryState.CANCELLED, late.report.study
            advice = f"{late.destination} took the corrected result first: check there for one under the old details"
            ledger.record("not retracted", wrong, f"report {late.report_id}: {advice}", alert=True)
            studies.settle(ledger, wrong)


def receiver_of(outlet: Destination) -> str | None:
    """One port may serve many receivers, as an integration engine's does."""
    if not isinstance(outlet, Hl7Destination):
        return None
    return f"{outlet.host}|{outlet.port}|{outlet.receiving_application}|{outlet.receiving_facility}"


def _messages(study: StudyRow, outlet: Destination, outlets: Sequence[Destination]) -> list[DeliveryRow]:
    """Those that may have reached it, the newest first. What took an image was no HL7 receiver.

    A retraction names the old patient, so what went under a name that has left the config counts only at its receiver.
    """
    if not (receiver := receiver_of(outlet)):
        return []
    own = (each for each in recipients.held_by(study, outlet, outlets) if each.report.study is study)
    messages = (each for each in own if all(each.report.kinds[file] == "sr" for file in each.stored))
    return [each for each in messages if each.destination == outlet.name or each.receiver == receiver]


def _owed(study: StudyRow | None, destination: str) -> Iterator[DeliveryRow]:
    while study:
        for delivery in (delivery for report in study.reports for delivery in report.deliveries):
            if delivery.destination == destination and delivery.state in (DeliveryState.PENDING, DeliveryState.EXPIRED):
                yield delivery
        study = study.corrects
