"""Take a radiologist's signature. The study is then analysed again, and the signature is one input of its report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from sqlalchemy import update

from mmga.common.errors import MmgaError
from mmga.inference.data.findings import Decision, Side
from mmga.scp.ledger.database import Transaction
from mmga.scp.ledger.mapping import stored_sides
from mmga.scp.ledger.signatures import has_lesion, side_as_json, side_from_json, signature_of
from mmga.scp.ledger.signing_tables import PointState, SignatureRow
from mmga.scp.ledger.tables import PENDING_STATES, ReportRow, ReportState, StudyRow, StudyState
from mmga.scp.policy import signature as policy
from mmga.scp.policy.follow_up_plan import Plan
from mmga.scp.policy.revision import StoredSideFinding
from mmga.scp.workflow import flag_queue, follow_ups, points, study_state

Action = Literal["confirm", "dismiss", "add"]
_OUT_OF_DATE = "nothing was signed, as the study has changed since you opened it: look at it again"


@dataclass(frozen=True)
class Decisions:
    """What a radiologist decides, and the state of the study that she saw."""

    report_id: int
    revision: int
    actions: Mapping[Side, Action]
    point_ids: Mapping[Side, int] = field(default_factory=dict)
    """Of the sides on which a lesion is added."""


def obstacle(study: StudyRow) -> str | None:
    """Why the study cannot be signed now, as a phrase. None if it can."""
    if study.state is StudyState.CORRECTED:
        return "its images are filed under other patient details"
    if study.state in PENDING_STATES:
        return "its report is being made. This takes a moment"
    if not (study.issued and study.issued.state is ReportState.CURRENT):
        return "it has no report"
    if not study.has_images:
        return "its images are deleted. Send the study to the node again"
    return None


def sides_to_sign(
    tx: Transaction, study: StudyRow, decisions: Decisions, *, actor: str
) -> dict[Side, StoredSideFinding]:
    """Give both sides as they would be signed. Nothing changes.

    Raises :class:`MmgaError` if the study has changed since she saw it or cannot be signed, if a flag is left
    undecided, or if an action does not fit its side.
    """
    shown = stored_sides(_report_seen(study, decisions).analysis)
    sides = {}
    for side in Side:
        stored = shown[side]
        action = decisions.actions.get(side)
        if stored.is_flagged and action not in ("confirm", "dismiss"):
            raise MmgaError(f"confirm or dismiss the flag on the {side} gland: a signature covers the whole report")
        if action == "add":
            sides[side] = policy.added(_marked(tx, study, side, decisions, actor), to=stored)
        elif action is None:
            sides[side] = stored
        elif stored.is_flagged:
            sides[side] = policy.confirmed(stored) if action == "confirm" else policy.dismissed(stored)
        else:
            raise MmgaError(f"the {side} gland has no flag to {action}")
    return sides


def _report_seen(study: StudyRow, decisions: Decisions) -> ReportRow:
    report = study.issued
    if report and (report.id, study.revision) != (decisions.report_id, decisions.revision):
        raise MmgaError(_OUT_OF_DATE)
    why_not = obstacle(study)
    if why_not or not report:
        raise MmgaError(f"the study cannot be signed, as {why_not}")
    return report


def _marked(tx: Transaction, study: StudyRow, side: Side, decisions: Decisions, actor: str) -> StoredSideFinding:
    point = points.open_points(tx, study, actor).get(side)
    if not (point and point.id == decisions.point_ids.get(side) and point.state is PointState.READY):
        raise MmgaError(f"that is not your latest measured point on the {side} gland: look at the study again")
    return side_from_json(point.finding)


def sign(
    tx: Transaction, study: StudyRow, decisions: Decisions, plans: Mapping[Side, Plan], *, actor: str, name: str
) -> SignatureRow:
    """Record the signature and the plans, and queue the study for its new report. ``name`` is a DICOM person name.

    Each signed lesion needs a plan, unless it has one already. Raises :class:`MmgaError` if one is missing or
    incomplete, and as :func:`sides_to_sign` does.
    """
    sides = sides_to_sign(tx, study, decisions, actor=actor)
    signature = SignatureRow(
        study_id=study.id,
        at=tx.now,
        actor=actor,
        name=name,
        sides={str(side): side_as_json(stored) for side, stored in sides.items()},
        flags_seen_mm=_flags_seen_mm(tx, study, sides),
    )
    tx.add(signature)
    tx.flush()
    said = ", ".join(f"{side} {stored.finding.decision or stored.finding.verdict}" for side, stored in sides.items())
    tx.record("signed", study, f"signature {signature.id} on report {decisions.report_id}: {said}", actor=actor)
    _plan(tx, study, sides, plans, actor)
    for side, point in points.open_points(tx, study, actor).items():
        if sides[side].finding.decision is Decision.ADDED:
            point.state = PointState.CLOSED
    study.failures = 0
    study_state.reopen(tx, study)
    study.due_at = tx.now
    flag_queue.refresh(tx, study)
    return signature


def _flags_seen_mm(
    tx: Transaction, study: StudyRow, sides: Mapping[Side, StoredSideFinding]
) -> dict[str, list[list[float]]]:
    """Those of the report and of the study's page, what is signed now, and what earlier signers saw."""
    assert study.issued
    earlier = signature_of(tx, study)
    views = [
        stored_sides(study.issued.analysis),
        sides,
        flag_queue.flags_elsewhere(tx, study, earlier) if earlier else {},
    ]
    seen_mm = {str(side): list(earlier.flags_seen_mm[side]) if earlier else [] for side in Side}
    for view in views:
        for side, stored in view.items():
            centres_mm = [list(lesion.centre_mm) for lesion in stored.lesions]
            seen_mm[side] += [centre_mm for centre_mm in centres_mm if centre_mm not in seen_mm[side]]
    return seen_mm


def _plan(
    tx: Transaction, study: StudyRow, sides: Mapping[Side, StoredSideFinding], plans: Mapping[Side, Plan], actor: str
) -> None:
    standing = follow_ups.standing(tx, study)
    for side, stored in sides.items():
        if not stored.is_flagged:
            if side in plans:
                raise MmgaError(f"the {side} gland has no lesion to follow up")
            if side in standing:
                follow_ups.cancel(tx, standing[side], actor=actor)
        elif side in standing:
            if side in plans:
                raise MmgaError(f"the {side} lesion has a plan already: change it in follow-up {standing[side].id}")
        elif side in plans:
            follow_ups.set_plan(tx, study, side, plans[side], actor=actor)
        else:
            raise MmgaError(f"the {side} lesion needs a plan: no follow-up, or what and by when")


def make_void(tx: Transaction, study: StudyRow) -> None:
    """The study's images are another patient's, who inherits neither its signatures nor its follow-ups."""
    newest = signature_of(tx, study)
    if newest is None:
        return
    detail = f"signature {newest.id} was given under other patient details: a radiologist must sign the corrected study"
    tx.record("signature void", study, detail, alert=has_lesion(newest))
    tx.execute(update(SignatureRow).filter_by(study_id=study.id).values(is_void=True))
    for row in follow_ups.standing(tx, study).values():
        follow_ups.cancel(tx, row)
