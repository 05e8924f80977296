"""One side's verdict, from its coverage and its score."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from mmga.inference.data.findings import Evidence, Side, SideFinding, Verdict, decide
from mmga.inference.data.geometry import Point
from mmga.inference.data.study import Stack
from mmga.inference.method import MethodResult
from mmga.inference.scoring.ensemble import DOUBTFUL
from mmga.inference.steps.detectors import SideDetections
from mmga.weights.manifest import Scorer


def judge(
    side: Side,
    result: MethodResult,
    stack: Stack,
    *,
    threshold: float,
    second_opinions: Collection[Scorer],
) -> SideFinding:
    """Give one side's finding, before any lesion is measured.

    ``result`` must come from a run at the same ``threshold``. The finding shows the scores of ``second_opinions``.
    """
    coverage = result.coverage[side]
    reason = coverage.reason
    finding = SideFinding(Verdict.NOT_ASSESSED, reason, None, stack.series_uid, stack.kernel)
    if coverage.seen_share != 1:  # A part is only told of where it is the reason.
        finding = replace(finding, seen_share=coverage.seen_share)
    if side not in result.scores:
        return finding
    scores = result.scores[side]
    if np.isnan(scores.score):
        return replace(finding, reason=reason or "the networks gave no score", seen_share=None)

    reason = reason or (DOUBTFUL if scores.doubtful else None)
    finding = replace(finding, evidence=_evidence(result.detections[side], stack, scores.score, clearable=not reason))
    verdict = decide(scores.score, clearable=not reason, threshold=threshold)
    if verdict is Verdict.NOT_ASSESSED:
        # A doubtful gland may still have been seen whole. Then no worse stack may call it clear.
        seen_share = None if scores.doubtful else finding.seen_share
        return replace(finding, reason=reason, seen_whole=coverage.reason is None, seen_share=seen_share)

    lesion = result.lesions[side] if verdict is Verdict.FLAGGED else None
    seen_whole = lesion is None or coverage.whole_with_lesion
    return replace(
        finding,
        verdict=verdict,
        reason=None,
        score=scores.score,
        seen_whole=seen_whole,
        seen_share=1.0 if seen_whole else finding.seen_share,
        lesion=lesion,
        gland_ml=scores.segmentation.sound_ml if seen_whole else None,
        opinions={name: scores.by_scorer[name] for name in second_opinions},
    )


def with_conflict(finding: SideFinding, conflict: str | None) -> SideFinding:
    """Give the finding where the anatomy contradicts the header. A flag stays, and nothing else is assessed."""
    if not conflict:
        return finding
    evidence = finding.evidence and replace(finding.evidence, clearable=False)
    finding = replace(finding, orientation_conflict=conflict, evidence=evidence)
    if finding.verdict is Verdict.FLAGGED:
        return finding if finding.seen_whole else replace(finding, seen_share=None)
    return replace(
        finding, verdict=Verdict.NOT_ASSESSED, reason=conflict, score=None, seen_share=None, gland_ml=None, opinions={}
    )


def _evidence(detections: SideDetections, stack: Stack, score: float, *, clearable: bool) -> Evidence:
    by_detector = detections.lesion.confidence.T.round(3).tolist()
    return Evidence(
        score=score,
        clearable=clearable,
        z_mm=tuple(detections.z_mm.round(1).tolist()),
        confidence=tuple(tuple(confidences) for confidences in by_detector),
        gland_centre_mm=_gland_centre_mm(detections),
        spectral_rank=stack.spectral_rank,
    )


def _gland_centre_mm(detections: SideDetections) -> Point:
    boxes = detections.either
    x, y = boxes.fused(slice(None)).centre
    z = np.average(detections.z_mm, weights=boxes.confidence.sum(axis=1) ** 2 + 1e-9)
    return round(x, 1), round(y, 1), round(float(z), 1)
