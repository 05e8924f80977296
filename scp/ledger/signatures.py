"""Read and write what was signed."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import select

from mmga.inference.data.findings import Side, Verdict
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.signing_tables import SignatureRow
from mmga.scp.ledger.tables import StudyRow
from mmga.scp.policy.revision import StoredSideFinding

_SIDE = TypeAdapter(StoredSideFinding)


def signature_of(tx: Transaction, study: StudyRow) -> SignatureRow | None:
    """The signature that holds for the study, or None."""
    query = select(SignatureRow).filter_by(study_id=study.id, is_void=False)
    return tx.scalar(query.order_by(SignatureRow.id.desc()).limit(1))


def void_signature(tx: Transaction, study: StudyRow) -> SignatureRow | None:
    """The last signature that was given on the study's images under details that were corrected since, or None."""
    numbers = [each.id for each in study.lineage]
    query = select(SignatureRow).where(SignatureRow.study_id.in_(numbers), SignatureRow.is_void)
    return tx.scalar(query.order_by(SignatureRow.id.desc()).limit(1))


def signed_sides(signature: SignatureRow) -> dict[Side, StoredSideFinding]:
    """Both sides as they were signed."""
    return {Side(side): side_from_json(value) for side, value in signature.sides.items()}


def signed_lesions(sides: Mapping[str, Any]) -> dict[str, bool]:
    """From a signature's ``sides``, whether each has a lesion. One that nobody assessed or decided is left out."""
    findings = {side: stored["finding"] for side, stored in sides.items()}
    return {
        side: finding["verdict"] == Verdict.FLAGGED
        for side, finding in findings.items()
        if finding["verdict"] != Verdict.NOT_ASSESSED or finding.get("decision")
    }


def has_lesion(signature: SignatureRow) -> bool:
    """Whether it confirms or adds a lesion."""
    return any(side.is_flagged for side in signed_sides(signature).values())


def side_from_json(value: Any) -> StoredSideFinding:
    """The reverse of :func:`side_as_json`."""
    return _SIDE.validate_python(value)


def side_as_json(stored: StoredSideFinding) -> dict[str, Any]:
    """A side in plain values, for a JSON column."""
    plain: dict[str, Any] = _SIDE.dump_python(
        stored, mode="json", fallback=lambda value: value.tolist(), warnings=False
    )
    return plain
