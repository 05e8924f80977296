"""What is signed of a study, and what one person could sign next."""

from dataclasses import dataclass
from datetime import date

from mmga.inference.data.findings import Decision, Side
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.signatures import side_from_json, signature_of, signed_sides, void_signature
from mmga.scp.ledger.signing_tables import FollowUpState, PointRow, PointState, SignatureRow
from mmga.scp.ledger.tables import StudyRow
from mmga.scp.policy.revision import StoredLesion, StoredSideFinding
from mmga.scp.workflow import flag_queue, follow_ups, points, signing


@dataclass(frozen=True)
class SignatureDetail:
    id: int
    study_id: int
    at: float
    actor: str
    name: str
    decisions: dict[Side, Decision]


@dataclass(frozen=True)
class PointDetail:
    id: int
    side: str
    state: PointState
    lesion: StoredLesion | None
    """Once it is ready. Without an outline it is the bare point, and `unmeasured` says why."""
    error: str | None


@dataclass(frozen=True)
class FollowUpBrief:
    id: int
    state: FollowUpState
    what: str
    due_on: date | None


@dataclass(frozen=True)
class SigningState:
    report_id: int | None
    revision: int
    """A signature quotes both, and is refused if either has changed."""
    obstacle: str | None
    """Why the study cannot be signed now."""
    signature: SignatureDetail | None
    is_reported: bool
    """The current report was made with that signature."""
    is_verified: bool
    """It also has no flag that came later."""
    void_signature: SignatureDetail | None
    """Given on these images under other patient details. Only until the study is signed."""
    flags_elsewhere: dict[Side, str | None]
    """The sentence on each later flag that lies apart from what was decided. No report has it."""
    points: dict[Side, PointDetail]
    """The caller's own, which are not signed yet."""
    follow_ups: dict[Side, FollowUpBrief]


def signing_state(tx: Transaction, study: StudyRow, actor: str) -> SigningState:
    """Return the study's signature and follow-ups, and the points that ``actor`` has marked."""
    report = study.issued
    signature = signature_of(tx, study)
    void = None if signature else void_signature(tx, study)
    elsewhere = flag_queue.flags_elsewhere(tx, study, signature) if signature else {}
    is_reported = bool(report and signature and report.signature_id == signature.id)
    return SigningState(
        report_id=report.id if report else None,
        revision=study.revision,
        obstacle=signing.obstacle(study),
        signature=describe_signature(signature) if signature else None,
        is_reported=is_reported,
        is_verified=is_reported and bool(report and report.verified),
        void_signature=describe_signature(void) if void else None,
        flags_elsewhere={side: stored.finding.report_sentence for side, stored in elsewhere.items()},
        points={side: describe_point(row) for side, row in points.open_points(tx, study, actor).items()},
        follow_ups={
            side: FollowUpBrief(row.id, row.state, row.what, row.due_on)
            for side, row in follow_ups.standing(tx, study).items()
        },
    )


def describe_signature(row: SignatureRow) -> SignatureDetail:
    """Return a signature as the API shows it."""
    decisions = {side: each.finding.decision for side, each in signed_sides(row).items() if each.finding.decision}
    return SignatureDetail(row.id, row.study_id, row.at, row.actor, row.name, decisions)


def describe_point(row: PointRow) -> PointDetail:
    """Return a point as the API shows it."""
    return PointDetail(
        row.id, row.side, row.state, side_from_json(row.finding).place if row.finding else None, row.error
    )


def marked_sides(tx: Transaction, study: StudyRow, actor: str) -> dict[Side, StoredSideFinding]:
    """Return each side on which ``actor`` has a measured point that is not signed yet."""
    rows = points.open_points(tx, study, actor)
    return {side: side_from_json(row.finding) for side, row in rows.items() if row.finding}
