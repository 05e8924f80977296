"""What a radiologist's signature does to a study's report. Pure functions.

A signature covers both sides. A side that was decided stays as it was signed, whatever is analysed later. The other
stays too, unless it gets a flag: then the next report has that flag, and is not verified until someone signs again.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from mmga.inference.data.findings import Decision, Side, SideFinding, Signer, StudyFindings, Verdict
from mmga.inference.data.study import Slice
from mmga.scp.policy.identity import Accessions
from mmga.scp.policy.revision import (
    MOVED_MM,
    Reported,
    Revision,
    StoredLesion,
    StoredSideFinding,
    differs,
    revise,
    source_series,
)
from mmga.scp.policy.stored_lesions import on_slices

_SEEN_IN_PART = "the scan shows only a part of it"


@dataclass(frozen=True)
class Signature:
    """Who signed, and both sides as they were signed."""

    signer: Signer
    sides: Mapping[Side, StoredSideFinding]


def confirmed(flag: StoredSideFinding) -> StoredSideFinding:
    """Give the side once its flag is confirmed. A lesion that was added stays one."""
    return replace(flag, finding=replace(flag.finding, decision=flag.finding.decision or Decision.CONFIRMED))


def dismissed(flag: StoredSideFinding) -> StoredSideFinding:
    """Give the side once its flag is dismissed. That does not clear a gland that was not seen whole."""
    finding = replace(flag.finding, decision=Decision.DISMISSED, gland_ml=None, report_sentence=None)
    reason = finding.orientation_conflict or (None if finding.seen_whole else _SEEN_IN_PART)
    if reason:
        finding = replace(finding, verdict=Verdict.NOT_ASSESSED, reason=reason, score=None)
    else:
        finding = replace(finding, verdict=Verdict.NOT_FLAGGED, reason=None)
    return replace(flag, finding=finding, place=None)


def added(marked: StoredSideFinding, to: StoredSideFinding) -> StoredSideFinding:
    """Give the side ``to`` with the lesion that was ``marked``. It keeps the score that the model gave it."""
    by_model = to.finding
    finding = replace(marked.finding, decision=Decision.ADDED, score=by_model.score, evidence=by_model.evidence)
    return replace(marked, finding=finding, scored_by=to.scored_by)


def shown_on(stored: StoredSideFinding, slices: Iterable[Slice]) -> SideFinding:
    """Give a signed side as a report shows it: with its lesion if that lies on ``slices``, or else as standing."""
    lesion = on_slices(stored.place, slices) if stored.place else None
    return replace(stored.finding, lesion=lesion, reason=None) if lesion else stored.without_images().finding


def revise_signed(
    findings: StudyFindings, reported: Reported, accessions: Accessions, signature: Signature, slices: Sequence[Slice]
) -> Revision:
    """As :func:`revise`, for a study that is signed. ``slices`` are all that are held.

    The model's own sides are always given too, so that its scores and any other flag are still stored. They follow
    the rules of an unsigned study, so images that show a gland less well take no flag out of the queue.
    """
    unsigned = revise(findings, replace(reported, owed=True), accessions)
    assert unsigned.report, "a report that is owed is made"
    sides = dict(unsigned.sides)
    by_model = dict(unsigned.sides)
    without_signature = revise(findings, replace(reported, sides=reported.model_sides)).sides
    shown = unsigned.report.sides
    changed = False
    for side, signed in signature.sides.items():
        old = reported.sides[side]
        new = unsigned.sides[side]
        if new.is_flagged and not signed.finding.decision:
            changed |= differs(new, old) or (old.is_undrawn and not new.is_undrawn)
            continue
        changed |= old.is_flagged != signed.is_flagged
        shown[side] = shown_on(signed, slices)
        sides[side] = replace(signed, finding=replace(shown[side], lesion=None))
        by_model[side] = without_signature[side]
    accession = accessions.for_report(source_series(sides))
    if not (changed or reported.owed or accession != reported.accession):
        return Revision(by_model, None, accession)
    report = replace(unsigned.report, left=shown[Side.LEFT], right=shown[Side.RIGHT], signer=signature.signer)
    return Revision(sides, report, accession, model_sides=by_model)


def is_elsewhere(flag: StoredLesion, seen_mm: Sequence[Sequence[float]]) -> bool:
    """Tell whether a flag, or its second lesion, lies apart from each of the places that a signer has seen."""
    if flag.second and is_elsewhere(flag.second, seen_mm):
        return True
    reach_mm = max(MOVED_MM, flag.size_mm or 0)
    return all(math.dist(flag.centre_mm, place_mm) > reach_mm for place_mm in seen_mm)
