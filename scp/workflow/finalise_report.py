"""A draft becomes the study's one current report."""

from collections.abc import Sequence

from mmga.conf.destinations import Destination
from mmga.conf.settings import Settings
from mmga.conf.values import OperatingPoint
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.tables import DeliveryRow, DeliveryState, ReportRow, ReportState, StudyRow
from mmga.scp.workflow import corrections, report_routing, study_state


def finalise_report(tx: Transaction, study: StudyRow, settings: Settings, operating_point: OperatingPoint) -> None:
    """Make the study's draft its current report, and queue it for its destinations unless silent mode is on.

    If the draft was made at another ``operating_point``, or a report was sent since, the study is analysed again
    instead.
    """
    draft = study.draft
    destinations = settings.effective_destinations
    assert draft, "an analysed study has a draft"
    if draft.analysis.operating_point != str(operating_point) or _fails_to_cite(draft, destinations):
        study_state.reopen(tx, study)
        return
    if draft.details:
        corrections.set_accession(tx, study, draft.details["AccessionNumber"], settings)
    current = study.issued
    if current and current.state is ReportState.CURRENT:
        study_state.supersede(tx, current, ReportState.REPLACED)
    draft.state = ReportState.CURRENT
    draft.issued_at = tx.now
    study.reissue = False
    study_state.show_verdict(study, draft.analysis)
    replacing = f", replacing report {draft.replaces_id}" if draft.replaces_id else ""
    verified = f", verified by signature {draft.signature_id}" if draft.verified else ""
    tx.record("reported", study, f"report {draft.id}, SR {draft.citation['sop_instance_uid']}{replacing}{verified}")
    if draft.signature_id and not draft.verified:
        tx.record("flag after signature", study, f"report {draft.id} has a new flag, so it is not verified")
    if settings.node.silent:
        advice = ". It replaces one that was sent: resend this study after going live" if draft.replaces_id else ""
        tx.record("withheld", study, f"report {draft.id}, in silent mode{advice}", alert=bool(advice))
    else:
        for destination in destinations:
            if report_routing.takes(destination, draft):
                queue_delivery(tx, draft, destination)
            elif report_routing.misses_signed(destination, draft, destinations):
                why = "it gets what was signed only when a radiologist has decided the new flag too"
                tx.record("not sent", study, f"report {draft.id} to {destination.name}: {why}", alert=True)
    study_state.conclude(tx, study)


def _fails_to_cite(draft: ReportRow, destinations: Sequence[Destination]) -> bool:
    """A report left after the draft was built."""
    return any(
        held.report_id > (draft.variant(destination.name).replaces_id or 0)
        for destination in destinations
        for held in report_routing.held_by(draft.study, destination, destinations)
    )


def queue_delivery(tx: Transaction, report: ReportRow, destination: Destination) -> bool:
    """Queue ``report`` for ``destination``. Returns False, and tells the admin, if no try could succeed."""
    obstacle = report_routing.obstacle(destination, report.study)
    if obstacle:
        study = report.study
        tx.record("not sent", study, f"report {report.id} to {destination.name}: {obstacle}", alert=not study.backfill)
        return False
    delivery = DeliveryRow(destination=destination.name, state=DeliveryState.PENDING, owed_since=tx.now, due_at=tx.now)
    report.deliveries.append(delivery)
    return True
