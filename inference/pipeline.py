"""The MMGA pipeline: one study in, its findings out. The node, ``mmga analyze`` and evaluation all run this."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from mmga.inference.coverage import Coverage, check_coverage
from mmga.inference.detectors import SideDetections, best_boxes, detect
from mmga.inference.findings import Algorithm, OperatingPoint, Side, SideFinding, StudyFindings, Verdict
from mmga.inference.graph import score
from mmga.inference.grid import GLAND_GRID
from mmga.inference.localisation import localise
from mmga.inference.networks import Networks
from mmga.inference.runtime import CORES, Runtime
from mmga.inference.slices_of_interest import SlicesOfInterest, find_slices_of_interest
from mmga.inference.study import Stack, Study
from mmga.inference.volume import Volume
from mmga.weights.manifest import Bundle


@dataclass(frozen=True)
class Examination:
    """The findings on one stack, with the steps' outputs that led to them."""

    stack: Stack
    slices: SlicesOfInterest
    detections: dict[Side, SideDetections]
    coverage: dict[Side, Coverage]
    sides: dict[Side, SideFinding]

    @property
    def surely_abdomen(self) -> bool:
        """It shows a whole normal gland, or both glands whole with their lesions."""
        sides = self.coverage.values()
        return any(side.reason is None for side in sides) or all(side.whole_with_lesion for side in sides)


class Pipeline:
    """Holds warm networks. Analyse one study at a time with it.

    >>> findings = Pipeline(Bundle.open()).analyze(study, "A")  # doctest: +SKIP
    """

    def __init__(self, bundle: Bundle, *, device: str = "auto", threads: int | None = None) -> None:
        # Whole batches go to each thread. Torch's own threads spin on one another when the cores are shared.
        torch.set_num_threads(1)
        self.bundle = bundle
        self._runtime = Runtime.choose(device, threads=threads or CORES)
        self._networks = Networks.load(bundle, self._runtime)
        blank = np.zeros((1, GLAND_GRID.rows, GLAND_GRID.columns), np.float32)
        best_boxes(blank, self._networks.detectors, self._runtime)

    def analyze(self, study: Study, operating_point: OperatingPoint) -> StudyFindings:
        """Take each side from the stack that shows it best: coverage first, then the softest kernel."""
        algorithm = Algorithm.of(self.bundle, operating_point)
        best: dict[Side, Examination] = {}
        for stack in sorted(study.stacks, key=lambda stack: (stack.kernel, -len(stack.slices), stack.series_uid)):
            examination = self.examine(stack, algorithm.threshold)
            if stack.elsewhere and not examination.surely_abdomen:  # Body parts in headers are often wrong.
                continue
            for side in Side:
                best[side] = max(best.get(side, examination), examination, key=lambda it: it.sides[side].view_quality)
            if all(each.sides[side].seen_whole for side, each in best.items()):
                break
        if not best:
            return _without_abdomen(study, algorithm)
        left, right = (_with_cause(best[side].sides[side], study) for side in (Side.LEFT, Side.RIGHT))
        assumptions = tuple(dict.fromkeys(text for each in best.values() for text in each.stack.assumptions))
        return StudyFindings(study.uid, study.reference, algorithm, left, right, assumptions=assumptions)

    @torch.inference_mode()
    def examine(self, stack: Stack, threshold: float) -> Examination:
        """The four steps, on one stack."""
        volume, networks = Volume(stack, threads=self._runtime.threads), self._networks
        slices = find_slices_of_interest(volume, networks.classifier, self._runtime)
        detections = detect(volume, slices, networks.detectors, self._runtime)
        coverage = {side: check_coverage(detections.get(side), volume) for side in Side}

        def judge(side: Side) -> SideFinding:
            side_score = score(detections[side], networks.graph) if coverage[side].found else None
            verdict = decide(side_score, whole=coverage[side].reason is None, threshold=threshold)
            if verdict is Verdict.NOT_ASSESSED:
                reason = coverage[side].reason or "the networks gave no score"
                return SideFinding(verdict, reason, None, stack.series_uid, stack.kernel)
            lesion = localise(detections[side], volume) if verdict is Verdict.FLAGGED else None
            whole = lesion is None or coverage[side].whole_with_lesion
            return SideFinding(verdict, None, side_score, stack.series_uid, stack.kernel, whole, lesion)

        return Examination(stack, slices, detections, coverage, {side: judge(side) for side in Side})


def decide(side_score: float | None, *, whole: bool, threshold: float) -> Verdict:
    """A part of a gland is enough for a flag. Only a whole one, with a score that is a number, is called clear."""
    if side_score is not None and side_score >= threshold:
        return Verdict.FLAGGED
    if side_score is not None and side_score < threshold and whole:
        return Verdict.NOT_FLAGGED
    return Verdict.NOT_ASSESSED


def _with_cause(finding: SideFinding, study: Study) -> SideFinding:
    """Images that could not be placed in a stack may be why a gland was not seen."""
    if finding.reason and study.unreadable:
        return replace(finding, reason=f"{finding.reason}, and {study.unreadable[0]}")
    return finding


def _without_abdomen(study: Study, algorithm: Algorithm) -> StudyFindings:
    """Skipped, unless images that might have shown the glands could not be read."""
    if study.unreadable:
        return StudyFindings.unassessed(study, algorithm, reason=study.unreadable[0])
    if study.stacks:
        reason = f"the scan is of another body part: {study.stacks[0].elsewhere}"
    else:
        reason = f"there is no axial CT stack, only {', '.join(study.declined) or 'other objects'}"
    return StudyFindings.unassessed(study, algorithm, reason=reason, skipped=True)
