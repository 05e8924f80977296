"""One side's verdict, from its coverage and its score."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from mmga.inference.coverage.checks import Coverage
from mmga.inference.data.findings import Evidence, Lesion, SideFinding, Verdict, decide
from mmga.inference.data.study import Stack
from mmga.inference.scoring.ensemble import DOUBTFUL, SideScores
from mmga.inference.steps.detectors import SideDetections
from mmga.weights.manifest import Scorer


def unseen(stack: Stack, coverage: Coverage) -> SideFinding:
    return SideFinding(Verdict.NOT_ASSESSED, coverage.reason, None, stack.series_uid, stack.kernel)


def judge(
    stack: Stack,
    coverage: Coverage,
    seen: SideDetections,
    said: SideScores,
    *,
    threshold: float,
    locate: Callable[[], Lesion],
    shown: Collection[Scorer],
) -> SideFinding:
    """Of a gland that was found. ``shown`` names the second opinions."""
    if np.isnan(said.score):
        return replace(unseen(stack, coverage), reason=coverage.reason or "the networks gave no score")
    reason = coverage.reason or (DOUBTFUL if said.doubtful else None)
    confidence = tuple(map(tuple, seen.lesion.confidence.T.round(3).tolist()))
    evidence = Evidence(said.score, not reason, tuple(seen.z_mm.round(1).tolist()), confidence)
    finding = replace(unseen(stack, coverage), evidence=evidence)
    verdict = decide(said.score, clearable=not reason, threshold=threshold)
    if verdict is Verdict.NOT_ASSESSED:  # If only for doubt, no worse stack may call it clear.
        return replace(finding, reason=reason, seen_whole=coverage.reason is None)
    lesion = locate() if verdict is Verdict.FLAGGED else None
    whole = lesion is None or coverage.whole_with_lesion
    return replace(
        finding,
        verdict=verdict,
        reason=None,
        score=said.score,
        seen_whole=whole,
        lesion=lesion,
        gland_ml=said.segmentation.sound_ml if whole and said.segmentation else None,
        opinions={name: said.scores[name] for name in shown},
    )
