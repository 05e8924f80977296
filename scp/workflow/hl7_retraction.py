"""An HL7 message that went to the wrong patient or order is taken back there, through the outbox."""

from collections.abc import Iterator, Sequence

from mmga.conf.destinations import Destination, Hl7Destination
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import UNSENT_STATES, DeliveryRow, DeliveryState, ReportRow, StudyRow
from mmga.scp.policy.report_variant import ReportVariant
from mmga.scp.workflow import report_routing, study_state


def queue(tx: Transaction, study: StudyRow, misfiled: Sequence[ReportRow], destinations: Sequence[Destination]) -> None:
    """Queue a retraction for each HL7 destination that may have got one of the ``misfiled`` reports.

    Call it while ``study`` still bears the old details. They are copied, since the report's files may be gone.
    """
    order = {
        "PatientID": study.patient.id,
        "IssuerOfPatientID": study.patient.issuer,
        "PatientName": study.patient_name,
        "PatientBirthDate": study.birth_date,
        "AccessionNumber": study.accession,
        "StudyDate": study.study_date,
        "StudyInstanceUID": study.uid,
    }
    for destination in destinations:
        warn_if_too_old(tx, misfiled, destination)
        sent = [each.report for each in _messages(study, destination, destinations) if each.report in misfiled]
        if sent and not report_routing.obstacle(destination, study):
            delivery = DeliveryRow(
                destination=destination.name,
                state=DeliveryState.PENDING,
                owed_since=tx.now,
                due_at=tx.now,
                retracts=order | (sent[0].details or {}),
            )
            sent[0].deliveries.append(delivery)
            tx.record("retraction queued", study, f"report {sent[0].id} at {destination.name}")


def taken_back(
    retraction: DeliveryRow, destination: Destination, destinations: Sequence[Destination]
) -> ReportVariant | None:
    """The report that ``retraction`` takes back. None if the correction came before its message left."""
    for each in _messages(retraction.report.study, destination, destinations):
        if each.report_id <= retraction.report_id:
            return each.report.variant(each.destination)
    return None


def yield_to(tx: Transaction, delivered: DeliveryRow) -> None:
    """Cancel the unsent retractions for the accession number that ``delivered`` has just reached, and alert the admin.

    Sent after the right result, they would wipe it out.
    """
    study = delivered.report.study
    for late in _owed(study, delivered.destination):
        if late.retracts and late.retracts["AccessionNumber"] == study.accession:
            late.state = DeliveryState.CANCELLED
            wrong = late.report.study
            advice = f"{late.destination} took the corrected result first: check there for one under the old details"
            tx.record("not retracted", wrong, f"report {late.report_id}: {advice}", alert=True)
            study_state.settle(tx, wrong)


def receiver_of(destination: Destination) -> str | None:
    """What identifies an HL7 receiver, or None for another kind. One port may serve many, as an integration engine's
    does.
    """
    if not isinstance(destination, Hl7Destination):
        return None
    return f"{destination.host}|{destination.port}|{destination.receiving_application}|{destination.receiving_facility}"


def warn_if_too_old(tx: Transaction, reports: Sequence[ReportRow], destination: Destination) -> None:
    """Alert the admin to each report that went to an HL7 destination's name, with no record of the receiver."""
    if not isinstance(destination, Hl7Destination):
        return
    for report in reports:
        sent = [each for each in report.deliveries if each.destination == destination.name and each.sends]
        if sent and not any(each.receiver for each in sent):
            detail = (
                f"report {report.id} is too old to retract, as it went to {destination.name} before 0.3.0 or before"
                " that was an HL7 destination: check there for a result under the old details"
            )
            tx.record("not retracted", report.study, detail, alert=True)


def _messages(study: StudyRow, destination: Destination, destinations: Sequence[Destination]) -> list[DeliveryRow]:
    """The HL7 messages of ``study`` that may have reached ``destination``, the newest first.

    A retraction names the old patient, so what went under a name that has left the config counts only at its receiver.
    """
    receiver = receiver_of(destination)
    if not receiver:
        return []
    held = report_routing.held_by(study, destination, destinations)
    messages = [each for each in held if each.report.study is study and each.receiver]
    return [each for each in messages if each.destination == destination.name or each.receiver == receiver]


def _owed(study: StudyRow, destination: str) -> Iterator[DeliveryRow]:
    for delivery in (delivery for report in study.all_reports for delivery in report.deliveries):
        if delivery.destination == destination and delivery.state in UNSENT_STATES:
            yield delivery
