"""One side's verdict, from its coverage and its score."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from mmga.inference.data.findings import Evidence, Side, SideFinding, Verdict, decide
from mmga.inference.data.study import Stack
from mmga.inference.method import MethodResult
from mmga.inference.scoring.ensemble import DOUBTFUL
from mmga.inference.steps.detectors import SideDetections
from mmga.weights.manifest import Scorer


def judge(
    side: Side, result: MethodResult, stack: Stack, *, threshold: float, second_opinions: Collection[Scorer]
) -> SideFinding:
    """Give one side's finding, before any lesion is measured.

    ``result`` must come from a run at the same ``threshold``. The finding shows the scores of ``second_opinions``.
    """
    coverage = result.coverage[side]
    finding = SideFinding(Verdict.NOT_ASSESSED, coverage.reason, None, stack.series_uid, stack.kernel)
    if side not in result.scores:
        return finding
    scores = result.scores[side]
    if np.isnan(scores.score):
        return replace(finding, reason=coverage.reason or "the networks gave no score")

    reason = coverage.reason or (DOUBTFUL if scores.doubtful else None)
    finding = replace(finding, evidence=_evidence(result.detections[side], scores.score, clearable=not reason))
    verdict = decide(scores.score, clearable=not reason, threshold=threshold)
    if verdict is Verdict.NOT_ASSESSED:
        # A doubtful gland may still have been seen whole. Then no worse stack may call it clear.
        return replace(finding, reason=reason, seen_whole=coverage.reason is None)

    lesion = result.lesions[side] if verdict is Verdict.FLAGGED else None
    seen_whole = lesion is None or coverage.whole_with_lesion
    return replace(
        finding,
        verdict=verdict,
        reason=None,
        score=scores.score,
        seen_whole=seen_whole,
        seen_share=1.0 if seen_whole else None,
        lesion=lesion,
        gland_ml=scores.segmentation.sound_ml if seen_whole else None,
        opinions={name: scores.by_scorer[name] for name in second_opinions},
    )


def _evidence(detections: SideDetections, score: float, *, clearable: bool) -> Evidence:
    by_detector = detections.lesion.confidence.T.round(3).tolist()
    return Evidence(
        score=score,
        clearable=clearable,
        z_mm=tuple(detections.z_mm.round(1).tolist()),
        confidence=tuple(tuple(confidences) for confidences in by_detector),
    )
