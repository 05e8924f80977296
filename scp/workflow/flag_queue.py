"""Keep the queue of studies that wait for a radiologist in step with their reports and signatures."""

from collections.abc import Collection

from sqlalchemy import select

from mmga.inference.data.findings import Side
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.mapping import latest_analysis, stored_sides
from mmga.scp.ledger.signatures import has_lesion, signature_of, signed_sides, void_signature
from mmga.scp.ledger.signing_tables import QueueReason, QueueRow, SignatureRow
from mmga.scp.ledger.tables import StudyRow, StudyState
from mmga.scp.policy.revision import StoredSideFinding
from mmga.scp.policy.signature import is_elsewhere


def refresh(tx: Transaction, study: StudyRow) -> None:
    """Enter the study in the queue, bring its entry up to date, or take it out."""
    entry = tx.scalar(select(QueueRow).filter_by(study_id=study.id))
    reason, flags = _undecided(tx, study)
    if reason is None:
        if entry:
            tx.delete(entry)
        return
    if reason is QueueReason.OTHER_PLACE and not entry:
        tx.record("flag after signature", study, "at another place than the signed one, so it is queued again")
    entry = entry or QueueRow(study_id=study.id)
    entry.reason = reason
    entry.has_images = study.has_images
    entry.arrived_at = study.first_arrival_at
    entry.size_mm = max((flag.place.size_mm or 0 for flag in flags if flag.place), default=0)
    tx.add(entry)


def _undecided(tx: Transaction, study: StudyRow) -> tuple[QueueReason | None, Collection[StoredSideFinding]]:
    report = study.issued
    if report is None or study.state is StudyState.CORRECTED:
        return None, ()
    signature = signature_of(tx, study)
    decided = {side for side, stored in signed_sides(signature).items() if stored.finding.decision} if signature else ()
    flags = [each for side, each in stored_sides(report.analysis).items() if each.is_flagged and side not in decided]
    if signature is None:
        void = void_signature(tx, study)
        if void and has_lesion(void):
            return QueueReason.CORRECTED, signed_sides(void).values()
    if flags:
        return QueueReason.FLAG, flags
    elsewhere = flags_elsewhere(tx, study, signature) if signature else {}
    return QueueReason.OTHER_PLACE if elsewhere else None, elsewhere.values()


def flags_elsewhere(tx: Transaction, study: StudyRow, signature: SignatureRow) -> dict[Side, StoredSideFinding]:
    """The flags of the latest analysis that ``signature`` keeps out of the report, and that no signer has seen."""
    analysis = latest_analysis(tx, study)
    signed = signed_sides(signature)
    return {
        side: stored
        for side, stored in (stored_sides(analysis) if analysis else {}).items()
        if signed[side].finding.decision and stored.place and is_elsewhere(stored.place, signature.flags_seen_mm[side])
    }
